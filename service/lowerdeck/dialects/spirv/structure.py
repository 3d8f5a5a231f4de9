"""SPIR-V's modules, with their global variables and entry points."""

from __future__ import annotations

from typing import Any

from lowerdeck.dialects.spirv.attributes import (
    ADDRESSING_MODEL,
    EXECUTION_MODE,
    EXECUTION_MODEL,
    LINKAGE,
    MEMORY_MODEL,
    VCE,
    Bare,
    parse_binding,
)
from lowerdeck.dialects.spirv.base import Pure, verify_type
from lowerdeck.dialects.spirv.composites import INDICES
from lowerdeck.dialects.spirv.constants import SpecSymbol
from lowerdeck.dialects.spirv.control import FuncOp
from lowerdeck.dialects.spirv.types import POINTER, PointerType
from lowerdeck.ir.attributes import SymbolRefAttr
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, OptionalAttr, Result
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import FLAT_SYMBOL, I32_ATTR, STRING, SYMBOL_NAME, SYMBOL_REF, ArrayOf, TypeOf
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_SYMBOLS = ArrayOf(FLAT_SYMBOL)
_MODULES = ("spirv.module", "builtin.module")


class ModuleOp(Op, name="spirv.module"):
    """A container of SPIR-V functions, global variables and entry points."""

    sym_name = OptionalAttr(SYMBOL_NAME)
    addressing_model = Attr(Bare(ADDRESSING_MODEL))
    memory_model = Attr(Bare(MEMORY_MODEL))
    vce_triple = OptionalAttr(VCE)
    body = Body("one")
    format = "(? $sym_name ?) $addressing_model $memory_model (? requires $vce_triple ?) attr-dict-with-keyword $body"
    is_isolated = is_symbol_table = has_graph_regions = True

    def verify_regions(self) -> None:
        if self.body.entry.args:
            raise self.error("takes no block arguments")
        seen: dict[tuple[str, str], Operation] = {}
        for op in self.body.entry.ops:
            if op.dialect != "spirv":
                raise op.error("cannot be directly inside a spirv.module, which holds only spirv ops")
            if isinstance(op, EntryPointOp) and (first := seen.setdefault((op.fn, op.execution_model), op)) is not op:
                raise op.error("repeats an entry point", notes=[Note("the first is here", first.loc)])


class _Binding(Element):
    """`bind(set, binding)`. A variable that has only one of the two shows it as an attribute."""

    def parse(self, parser: Parser, state: OpState) -> None:
        if parser.accept("bind"):
            numbers = map(I32_ATTR.wrap, parse_binding(parser))
            state.attrs.update(zip(("descriptor_set", "binding"), numbers, strict=True))
        elif parser.accept("built_in"):
            parser.expect("(")
            state.attrs["built_in"] = STRING.parse(parser)
            parser.expect(")")
        state.attrs.update(parser.attr_dict())

    def print(self, printer: Printer, op: Any) -> str:
        shown, text = ["sym_name", "type", "initializer"], ""
        if op.descriptor_set is not None and op.binding is not None:
            shown += ["descriptor_set", "binding"]
            text = f"bind({op.descriptor_set % 2**32}, {op.binding % 2**32})"
        elif op.built_in is not None:
            shown.append("built_in")
            text = f"built_in({op.attrs['built_in']})"
        return (text + printer.attr_dict(op, shown)).lstrip()


class GlobalVariableOp(Op, name="spirv.GlobalVariable"):
    """A buffer, a built-in, or memory that a workgroup or an invocation keeps."""

    sym_name = Attr(SYMBOL_NAME)
    type = Attr(TypeOf(PointerType, "a !spirv.ptr"))
    initializer = OptionalAttr(FLAT_SYMBOL)
    location = OptionalAttr(I32_ATTR)
    descriptor_set = OptionalAttr(I32_ATTR)
    binding = OptionalAttr(I32_ATTR)
    built_in = OptionalAttr(STRING)
    linkage_attributes = OptionalAttr(LINKAGE)
    format = ("$sym_name (? initializer ( $initializer ) ?)", _Binding(), ": $type")
    is_symbol = True

    def verify(self) -> None:
        if self.type.storage_class in ("Function", "Generic"):
            raise self.error(f"cannot have the {self.type.storage_class} storage class", hint="use Private")

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        if self.initializer is None:
            return
        source = symbols.lookup(self, self.initializer)
        if not isinstance(source, GlobalVariableOp):
            constant = symbols.require(self, self.initializer, SpecSymbol, "a specialization constant or a variable")
            verify_type(self, "initializer", constant.value_type, self.type.pointee)
        elif self.type.pointee not in (source.type, source.type.pointee):
            raise self.error(f"holds {self.type.pointee}, so it cannot start from a {source.type}")


class AddressOfOp(Pure, name="spirv.mlir.addressof"):
    """A pointer to a global variable."""

    variable = Attr(FLAT_SYMBOL)
    result = Result(POINTER)
    format = "$variable attr-dict : type($result)"

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        verify_type(self, "result", self.result.type, symbols.require(self, self.variable, GlobalVariableOp).type)

    def result_names(self) -> tuple[str, ...]:
        return (f"{self.variable}_addr",)


class EntryPointOp(Op, name="spirv.EntryPoint"):
    """Makes a function a shader or a kernel."""

    execution_model = Attr(EXECUTION_MODEL)
    fn = Attr(FLAT_SYMBOL)
    interface = Attr(_SYMBOLS)
    parents = _MODULES

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        model, function = parser.one_of(EXECUTION_MODEL.cases), parser.symbol_name()
        interface = parser.separated(parser.symbol_name) if parser.accept(",") else []
        return cls.build(loc, execution_model=model, fn=function, interface=interface)

    def print(self, printer: Printer) -> str:
        symbols = ", ".join(SymbolRefAttr(name).text for name in (self.fn, *self.interface))
        return f' "{self.execution_model}" {symbols}'

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        symbols.require(self, self.fn, FuncOp)
        for name in self.interface:
            symbols.require(self, name, GlobalVariableOp)


class ExecutionModeOp(Op, name="spirv.ExecutionMode"):
    """Says how an entry point runs, such as the size of its workgroups."""

    fn = Attr(FLAT_SYMBOL)
    execution_mode = Attr(EXECUTION_MODE)
    values = Attr(INDICES)
    parents = _MODULES

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        function, mode = parser.symbol_name(), parser.one_of(EXECUTION_MODE.cases)
        values = parser.separated(lambda: parser.integer(bits=32)) if parser.accept(",") else []
        return cls.build(loc, fn=function, execution_mode=mode, values=values)

    def print(self, printer: Printer) -> str:
        return f' {SymbolRefAttr(self.fn)} "{self.execution_mode}"' + "".join(f", {value}" for value in self.values)

    def verify(self) -> None:
        if self.execution_mode == "LocalSize" and (len(self.values) != 3 or min(self.values) < 1):
            raise self.error("needs three positive sizes after LocalSize")

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        symbols.require(self, self.fn, FuncOp)


class DispatchOp(Op, name="spirv.mlir.dispatch"):
    """Runs an entry point on a grid of workgroups, from host code. Upstream has no such op."""

    kernel = Attr(SYMBOL_REF)
    x = Operand(INDEX)
    y = Operand(INDEX)
    z = Operand(INDEX)
    arguments = Operands()
    format = "$kernel [ $x , $y , $z ] (? ( $arguments : type($arguments) ) ?) attr-dict"

    @property
    def sizes(self) -> tuple[Value, ...]:
        return self.operands[:3]

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        if len(self.kernel.nested) != 1:
            raise self.error(f"names its entry point as @module::@function, not as {self.kernel}")
        symbols.require(self, self.kernel.root, ModuleOp)
        symbols.require(self, self.kernel, FuncOp)
