"""The ops that make and release buffers: on the heap, on the stack, and as globals."""

from __future__ import annotations

from lowerdeck.dialects.memref import rules
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.attributes import UNIT, ElementsAttr, SymbolRefAttr, TypeAttr
from lowerdeck.ir.constraints import ANY_MEMREF, RANKED_MEMREF, Constraint
from lowerdeck.ir.diagnostics import Note, count
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, OptionalAttr, OptionalOperand, Result, Results
from lowerdeck.ir.interfaces import AllocationLike, RegionBranch, RegionExit
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX, MemRefType, TensorType, spell_types
from lowerdeck.syntax.formats import Element, OpState, ensure_terminator
from lowerdeck.syntax.kinds import ALIGNMENT, ANY_ATTR, FLAG, FLAT_SYMBOL, STRING, SYMBOL_NAME, TypeOf
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_LINEAR = Constraint("a memref of rank 1", lambda type: isinstance(type, MemRefType) and type.rank == 1)
_STATIC = Constraint("a memref of static shape", lambda type: isinstance(type, MemRefType) and type.has_static_shape)


class AllocLike(Op, AllocationLike):
    dynamic_sizes = Operands(INDEX)
    symbol_operands = Operands(INDEX)
    alignment = OptionalAttr(ALIGNMENT)
    memref = Result(RANKED_MEMREF, Effect.ALLOCATE)
    format = "( $dynamic_sizes ) (? [ $symbol_operands ] ?) attr-dict : type($memref)"

    @property
    def type(self) -> MemRefType:
        return rules.ranked(self.memref)

    def verify(self) -> None:
        rules.verify_dynamic_sizes(self, self.type, len(self.dynamic_sizes))
        layout = self.type.layout
        if layout is None:
            due = 0
        else:
            due = layout.symbols if isinstance(layout, AffineMap) else (layout.offset, *layout.strides).count(None)
        if len(self.symbol_operands) != due:
            given = count(len(self.symbol_operands), "symbol operand")
            hint = "give the layout's run-time values in square brackets, after the sizes"
            raise self.error(f"has {given}, but the layout of {self.type} takes {due}", hint=hint)


class AllocOp(AllocLike, name="memref.alloc"):
    """A new buffer on the heap."""

    printed_as = ("alloc",)


class AllocaOp(AllocLike, name="memref.alloca"):
    """A new buffer on the stack, which lasts until its function or alloca_scope ends."""

    is_on_stack = True
    printed_as = ("alloca",)

    def verify(self) -> None:
        if not any(op.is_allocation_scope or not op.is_registered for op in self.ancestors()):
            raise self.error("must be inside a function or a memref.alloca_scope")
        super().verify()


class ReallocOp(Op, name="memref.realloc"):
    """A buffer of another length that starts with the same elements; the old one is no longer valid."""

    source = Operand(_LINEAR, Effect.READ | Effect.FREE)
    dynamic_result_size = OptionalOperand(INDEX)
    alignment = OptionalAttr(ALIGNMENT)
    result = Result(_LINEAR, Effect.ALLOCATE | Effect.WRITE)
    format = "$source (? ( $dynamic_result_size ) ?) attr-dict : type($source) to type($result)"

    def verify(self) -> None:
        if len(self.operands) > 2:
            raise self.error(f"takes at most one size, but has {len(self.operands) - 1}")
        source, result = rules.ranked(self.source), rules.ranked(self.result)
        rules.verify_identity_layouts(self, source, result)
        rules.verify_same_space(self, source, result)
        rules.verify_same_element(self, source, result)
        rules.verify_dynamic_sizes(self, result, len(self.operands) - 1)


class DeallocOp(Op, name="memref.dealloc"):
    """Frees a buffer that is on the heap."""

    memref = Operand(ANY_MEMREF, Effect.FREE)
    format = "$memref attr-dict : type($memref)"


class AllocaScopeOp(Op, RegionBranch, name="memref.alloca_scope"):
    """Runs its region, and then releases the stack buffers made in it."""

    outputs = Results()
    body = Body()  # has several blocks once the structured control flow in it is lowered
    is_allocation_scope = True

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        types = parser.optional_arrow_types()
        body = parser.region()
        ensure_terminator(body, AllocaScopeReturnOp.name, loc)
        return cls(loc, (), types, parser.attr_dict(), [body])

    def print(self, printer: Printer) -> str:
        arrow = f" -> ({spell_types(self.result_types)})" if self.results else ""
        is_implicit = self.body.first is self.body.last
        return f"{arrow} {printer.region(self.body, elide_terminator=is_implicit)}{printer.attr_dict(self)}"

    def verify(self) -> None:
        if self.body.is_empty or self.body.entry.args:
            raise self.error("needs a region with a block that takes no arguments")

    def verify_regions(self) -> None:
        for end in (block.terminator for block in self.body.blocks if not block.successors):
            notes = [Note("it ends here", end.loc)]
            if not isinstance(end, AllocaScopeReturnOp):
                raise self.error(f"has a region that must end with {AllocaScopeReturnOp.name}", notes=notes)
            if end.operand_types != self.result_types:
                given, due = spell_types(end.operand_types), spell_types(self.result_types)
                raise self.error(f"has the results ({due}), but its region returns ({given})", notes=notes)


class AllocaScopeReturnOp(Op, RegionExit, name="memref.alloca_scope.return"):
    """Ends an alloca_scope, and gives its results."""

    values = Operands()
    format = "attr-dict (? $values : type($values) ?)"
    parents = ("memref.alloca_scope",)


class _TypeAndInitialValue(Element):
    keys = ("type", "initial_value")

    def parse(self, parser: Parser, state: OpState) -> None:
        at = parser.pos
        type = parser.type()
        if not (isinstance(type, MemRefType) and type.has_static_shape):
            raise parser.error(f"a global must be {_STATIC.description}, not {type}", at)
        state.attrs["type"] = TypeAttr(type)
        if parser.accept("="):
            is_blank = parser.accept("uninitialized")
            state.attrs["initial_value"] = UNIT if is_blank else parser.attribute(TensorType(type.shape, type.element))

    def print(self, printer: Printer, op: GlobalOp) -> str:
        value = op.initial_value
        if value is None:
            return op.type.text
        return f"{op.type} = {value.literal if isinstance(value, ElementsAttr) else 'uninitialized'}"


class GlobalOp(Op, name="memref.global"):
    """A buffer that lasts as long as the program. One with no initial value is defined elsewhere."""

    sym_name = Attr(SYMBOL_NAME)
    sym_visibility = OptionalAttr(STRING)
    type = Attr(TypeOf(MemRefType, "a ranked memref type"))
    initial_value = OptionalAttr(ANY_ATTR)
    constant = Attr(FLAG, default=False)
    alignment = OptionalAttr(ALIGNMENT)
    format = ("(? $sym_visibility ?) (? constant $constant ?) $sym_name :", _TypeAndInitialValue(), "attr-dict")
    is_symbol = True

    def verify(self) -> None:
        if not self.type.has_static_shape:
            raise self.error(f"must be {_STATIC.description}, not {self.type}")
        value = self.initial_value
        if value is None or value is UNIT:
            return
        if not isinstance(value, ElementsAttr):
            raise self.error(f"takes dense elements or 'uninitialized' as its value, not {value.text[:80]}")
        if value.shape != self.type.shape or value.element is not self.type.element:
            raise self.error(f"is a {self.type}, but its initial value is a {value.type}")


class GetGlobalOp(Op, name="memref.get_global"):
    """The buffer of a global."""

    global_name = Attr(FLAT_SYMBOL, key="name")
    result = Result(_STATIC)
    format = "$global_name : type($result) attr-dict"
    effects = Effect.NONE

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        found = symbols.require(self, self.global_name, GlobalOp)
        if found.type is not self.result.type:
            message = f"has the type {self.result.type}, but {SymbolRefAttr(self.global_name)} is a {found.type}"
            raise self.error(message, notes=[Note("it is defined here", found.loc)])
