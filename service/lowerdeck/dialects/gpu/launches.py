"""Launches: of a region in place, or of a kernel by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeVar

from lowerdeck.dialects import llvm
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.dialects.gpu.attributes import TOKEN
from lowerdeck.dialects.gpu.host import AsyncOp, parse_async
from lowerdeck.dialects.gpu.modules import (
    CONTAINER_MODULE,
    KERNEL,
    BinaryOp,
    FuncOp,
    ModuleOp,
    WithAttributions,
    parse_attributions,
)
from lowerdeck.dialects.llvm.types import VALUE
from lowerdeck.ir.attributes import ArrayAttr, DictionaryAttr, IntegerAttr, SymbolRefAttr, TypeAttr
from lowerdeck.ir.constraints import Constraint, same_as
from lowerdeck.ir.diagnostics import Note, count, did_you_mean
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, OptionalAttr, OptionalOperand, OptionalResult
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import NO_ATTRS, Attrs, Effect, Operation, Value, types_of
from lowerdeck.ir.symbols import SymbolTables, nearest_table
from lowerdeck.ir.types import I32, I64, INDEX, spell_types
from lowerdeck.syntax.kinds import FLAT_SYMBOL, SYMBOL_REF
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Argument, OperandRef, Parser
from lowerdeck.syntax.printer import Printer

T = TypeVar("T")

_SIZE = Constraint("an index, i32 or i64", lambda type: type in (INDEX, I32, I64))
_SIZE_FIELDS = ("grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "cluster_x", "cluster_y", "cluster_z")


class Launch(AsyncOp):
    grid_x = Operand(_SIZE)
    grid_y = Operand(same_as("grid_x"))
    grid_z = Operand(same_as("grid_x"))
    block_x = Operand(same_as("grid_x"))
    block_y = Operand(same_as("grid_x"))
    block_z = Operand(same_as("grid_x"))
    cluster_x = OptionalOperand(same_as("grid_x"))
    cluster_y = OptionalOperand(same_as("grid_x"))
    cluster_z = OptionalOperand(same_as("grid_x"))
    shared_bytes = OptionalOperand(I32)
    async_token = OptionalResult(TOKEN)

    @classmethod
    def over(cls, loc: Location, sizes: Sequence[Value], attrs: Attrs = NO_ATTRS, /, **fields: object) -> Self:
        """`sizes` are the grid's and the block's, and then the cluster's if it has any."""
        return cls.build(loc, attrs, **dict(zip(_SIZE_FIELDS, sizes, strict=False)), **fields)

    @property
    def sizes(self) -> Sequence[Value]:
        """The grid's sizes, then the block's: x, y and z of each."""
        return self.operands[self.segments[0] : self.segments[0] + 6]

    @property
    def cluster(self) -> Sequence[Value]:
        """How many blocks a cluster has in x, y and z; or nothing, for a launch with no clusters."""
        return [size for size in (self.cluster_x, self.cluster_y, self.cluster_z) if size is not None]

    def print_shared_bytes(self, printer: Printer) -> str:
        return "" if self.shared_bytes is None else f" dynamic_shared_memory_size {printer.name(self.shared_bytes)}"

    def verify(self) -> None:
        if len(self.cluster) not in (0, 3):
            raise self.error("needs three cluster sizes, or none")


def _triple(parser: Parser, item: Callable[[], T]) -> list[T]:
    at, items = parser.pos, parser.delimited("(", item)
    if len(items) != 3:
        raise parser.error(f"expected three values, for x, y and z, found {len(items)}", at)
    return items


def _levels(parser: Parser) -> tuple[str, ...]:
    """The clusters are written first, and come last among the operands."""
    return ("clusters", "blocks", "threads") if parser.token == "clusters" else ("blocks", "threads")


def _parse_shared_bytes(parser: Parser) -> Value | None:
    return parser.resolve(parser.operand(), I32) if parser.accept("dynamic_shared_memory_size") else None


class LaunchOp(Launch, WithAttributions, name="gpu.launch"):
    """Runs its region on a grid of blocks of threads."""

    grid_x = Operand(INDEX)
    module = OptionalAttr(FLAT_SYMBOL)
    function = OptionalAttr(FLAT_SYMBOL)
    body = Body()
    is_affine_scope = is_allocation_scope = keeps_constants = True

    @property
    def parameter_count(self) -> int:
        """The block's id, the thread's id, the grid's size and the block's size: x, y and z of each.

        With clusters, the cluster's id and its size follow.
        """
        return 18 if self.cluster else 12

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        def assignment() -> tuple[OperandRef, OperandRef]:
            name = parser.argument_name()
            parser.expect("=")
            return name, parser.operand()

        token, dependencies = parse_async(parser)
        ids, assigned = [], []
        for keyword in _levels(parser):
            parser.expect(keyword)
            ids += _triple(parser, parser.argument_name)
            parser.expect("in")
            assigned += _triple(parser, assignment)
        names = [name for name, _ in assigned]
        names = [*ids[-6:], *names[-6:], *ids[:-6], *names[:-6]]
        sizes = parser.resolve_all([size for _, size in assigned[-6:] + assigned[:-6]], INDEX, loc)
        shared_bytes = _parse_shared_bytes(parser)
        attrs: dict[str, Attribute] = {}
        for key in ("module", "function"):
            if parser.accept(key):
                parser.expect("(")
                attrs[key] = parser.symbol_ref()
                parser.expect(")")
        workgroup = parse_attributions(parser, "workgroup", attrs)
        private = parse_attributions(parser, "private", attrs)
        indices = [Argument(name, INDEX) for name in names]
        fields = {"dependencies": parser.resolve_all(dependencies, TOKEN, loc), "async_token": token}
        body = parser.region([*indices, *workgroup, *private])
        attrs = {**parser.attr_dict(), **attrs, "workgroup_attributions": IntegerAttr(len(workgroup))}
        return cls.over(loc, sizes, attrs, shared_bytes=shared_bytes, body=body, **fields)

    def print(self, printer: Printer) -> str:
        text, args = self.print_async(printer), self.body.entry.args
        if self.cluster:
            text += f" clusters({printer.names(args[12:15])}) in {printer.assignments(args[15:18], self.cluster)}"
        for keyword, start in (("blocks", 0), ("threads", 3)):
            sizes = printer.assignments(args[start + 6 : start + 9], self.sizes[start : start + 3])
            text += f" {keyword}({printer.names(args[start : start + 3])}) in {sizes}"
        text += self.print_shared_bytes(printer)
        text += "".join(f" {key}({self.attrs[key]})" for key in ("module", "function") if key in self.attrs)
        text += f"{self.print_attributions(printer)} {printer.region(self.body, arguments=False)}"
        return text + printer.attr_dict(self, ("module", "function", *self.ATTRIBUTION_KEYS))

    def verify(self) -> None:
        super().verify()
        if self.body.is_empty or self.body.entry.arg_types[: self.parameter_count] != (INDEX,) * self.parameter_count:
            raise self.error(f"needs a region that takes {self.parameter_count} indices: the ids and the sizes")
        self.verify_attributions()

    def verify_regions(self) -> None:
        for last in (block.terminator for block in self.body.blocks):
            if not last.successors and not isinstance(last, TerminatorOp | llvm.UnreachableOp):
                notes = [Note("the launch is here", self.loc)]
                raise last.error("cannot end the region of a gpu.launch", hint="use gpu.terminator", notes=notes)


class TerminatorOp(Op, name="gpu.terminator"):
    """Ends a thread of a gpu.launch."""

    format = "attr-dict"
    parents = ("gpu.launch",)
    effects = Effect.NONE
    is_terminator = True


class LaunchFuncOp(Launch, name="gpu.launch_func"):
    """Runs a kernel on a grid of blocks of threads. Once lowered, it may name a stream in place of tokens."""

    kernel = Attr(SYMBOL_REF)
    arguments = Operands()
    stream = OptionalOperand()

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        def typed_operand() -> Value:
            return parser.resolve(parser.operand(), parser.colon_type())

        token, dependencies = parse_async(parser)
        fields: dict[str, object] = {"dependencies": parser.resolve_all(dependencies, TOKEN, loc), "async_token": token}
        if parser.accept("<"):
            fields["stream"] = typed_operand()
            parser.expect(">")
        fields["kernel"] = parser.symbol_ref()
        refs = []
        for keyword in _levels(parser):
            parser.expect(keyword)
            parser.expect("in")
            refs += _triple(parser, parser.operand)
        sizes = parser.resolve_all(refs[-6:] + refs[:-6], parser.type() if parser.accept(":") else INDEX, loc)
        fields["shared_bytes"] = _parse_shared_bytes(parser)
        fields["arguments"] = parser.delimited("(", typed_operand) if parser.accept("args") else []
        return cls.over(loc, sizes, parser.attr_dict(), **fields)

    def print(self, printer: Printer) -> str:
        text = self.print_async(printer) + ("" if self.stream is None else f" <{printer.typed([self.stream])}>")
        text += f" {self.kernel}" + (f" clusters in ({printer.names(self.cluster)})" if self.cluster else "")
        text += f" blocks in ({printer.names(self.sizes[:3])}) threads in ({printer.names(self.sizes[3:])})"
        text += "" if self.grid_x.type is INDEX else f" : {self.grid_x.type}"
        arguments = ", ".join(printer.typed([argument]) for argument in self.arguments)
        text += self.print_shared_bytes(printer) + (f" args({arguments})" if arguments else "")
        return text + printer.attr_dict(self, ("kernel",))

    def verify(self) -> None:
        super().verify()
        if len(self.kernel.nested) != 1:
            raise self.error(f"names its kernel as @module::@kernel, not as {self.kernel}")
        if CONTAINER_MODULE not in nearest_table(self).attrs:
            hint = f"write module attributes {{{CONTAINER_MODULE}}} {{ ... }} around the program"
            raise self.error(f"must be in a module that is marked {CONTAINER_MODULE}", hint=hint)

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        kernel = self.find_kernel(symbols)
        given = types_of(self.arguments)
        # If the kernel is already lowered, the arguments are checked only once they are lowered too.
        if kernel is not None and (isinstance(kernel.op, FuncOp) or all(map(VALUE.accepts, given))):
            self.check_arguments(given, kernel)

    def find_kernel(self, symbols: SymbolTables) -> Kernel | None:
        """None for a binary that does not list its kernels."""
        binary, name = symbols.lookup(self, self.kernel.root), self.kernel.nested[0]
        if isinstance(binary, BinaryOp):
            listed = {kernel.name: kernel for kernel in binary.selected.kernels}
            if listed and name not in listed:
                message = f"refers to {self.kernel}, which is no kernel of that binary"
                raise self.error(message, code="undefined_symbol", hint=did_you_mean(name, listed))
            found = listed.get(name)
            if found is None or not isinstance(found.type, llvm.FuncType):
                return None
            return Kernel(binary, _as_passed(found.type.inputs, found.extras.mapping))
        symbols.require(self, self.kernel.root, ModuleOp)
        function = symbols.require(self, self.kernel, FunctionLike, "a gpu.func")
        if KERNEL not in function.attrs:
            hint = "write 'kernel' after its signature" if isinstance(function, FuncOp) else f"mark it {KERNEL}"
            notes = [Note("it is defined here", function.loc)]
            raise self.error(f"launches {SymbolRefAttr(name)}, which is not a kernel", hint=hint, notes=notes)
        return Kernel(function, _as_passed(function.type.inputs, function.attrs))

    def check_arguments(self, given: Sequence[Type], kernel: Kernel, hint: str | None = None) -> None:
        """Pointers match whatever their address spaces, since the host does not number address spaces."""

        def loosely(types: Sequence[Type]) -> list[Type]:
            return [llvm.PTR if isinstance(type, llvm.PointerType) else type for type in types]

        if loosely(given) != loosely(kernel.parameters):
            message = f"passes {count(len(given), 'value')} ({spell_types(given)[:300]}), but {self.kernel} takes"
            message += f" {len(kernel.parameters)} ({spell_types(kernel.parameters)[:300]})"
            raise self.error(message, hint=hint, notes=[Note("the kernel is here", kernel.op.loc)])


def _as_passed(parameters: Sequence[Type], attrs: Attrs) -> list[Type]:
    """For a pointer that is marked llvm.byval, a launch passes the value that it points to."""
    passed, marks = list(parameters), attrs.get("arg_attrs")
    for position, mark in enumerate(marks.items[: len(passed)] if isinstance(marks, ArrayAttr) else ()):
        pointee = mark.mapping.get("llvm.byval") if isinstance(mark, DictionaryAttr) else None
        if isinstance(pointee, TypeAttr) and isinstance(passed[position], llvm.PointerType):
            passed[position] = pointee.value
    return passed


class Kernel(NamedTuple):
    """`op` is a function, or the binary that holds the kernel."""

    op: Operation
    parameters: Sequence[Type]
