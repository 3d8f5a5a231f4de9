"""The ml_program dialect: the state of a model, as globals that hold values."""

from __future__ import annotations

from lowerdeck.dialects import func
from lowerdeck.dialects.function_like import VISIBILITIES, ReturnLike
from lowerdeck.ir.attributes import StringAttr, SymbolRefAttr, TypeAttr
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.fields import Attr, Operand, OptionalAttr, Result
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.symbols import SymbolTables, visibility
from lowerdeck.syntax.attribute_parser import AttributeParser
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import ANY_ATTR, FLAG, STRING, SYMBOL_NAME, SYMBOL_REF, TYPE
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS, UNSUPPORTED

UNSUPPORTED.update(
    dict.fromkeys(
        (f"ml_program.{op}" for op in ("subgraph", "output", "token", "global_load_graph", "global_store_graph")),
        "use func.func, with ml_program.global_load and global_store in the order in which they should run",
    )
)


class ExternAttr(Attribute):
    """The initial value of a global that is defined elsewhere."""

    type: Type | None

    def spell(self) -> str:
        return "#ml_program.extern" + ("" if self.type is None else f" : {self.type}")


def _parse_extern(parser: AttributeParser) -> Attribute:
    type = None
    if parser.accept("<"):
        type = parser.type()
        parser.expect(">")
    return ExternAttr(parser.type() if parser.accept(":") else type)


ATTRIBUTE_PARSERS["ml_program.extern"] = _parse_extern


class _Visibility(Element):
    keys = ("sym_visibility",)

    def parse(self, parser: Parser, state: OpState) -> None:
        state.attrs["sym_visibility"] = StringAttr(parser.one_of(VISIBILITIES))

    def print(self, printer: Printer, op: GlobalOp) -> str:
        return visibility(op)


class _Definition(Element):
    """`@name(value) : type`"""

    keys = ("sym_name", "value", "type")

    def parse(self, parser: Parser, state: OpState) -> None:
        state.attrs["sym_name"] = StringAttr(parser.symbol_name())
        if parser.accept("("):
            state.attrs["value"] = parser.attribute()
            parser.expect(")")
        state.attrs["type"] = TypeAttr(parser.colon_type())

    def print(self, printer: Printer, op: GlobalOp) -> str:
        return f"{SymbolRefAttr(op.sym_name)}{'' if op.value is None else f'({op.value})'} : {op.type}"


class GlobalOp(Op, name="ml_program.global"):
    """A value that lasts as long as the program."""

    sym_name = Attr(SYMBOL_NAME)
    sym_visibility = OptionalAttr(STRING)
    type = Attr(TYPE)
    is_mutable = Attr(FLAG, default=False)
    value = OptionalAttr(ANY_ATTR)
    format = (_Visibility(), "(? mutable $is_mutable ?)", _Definition(), "attr-dict")
    is_symbol = True

    def verify(self) -> None:
        if not self.is_mutable and self.value is None:
            raise self.error("is not mutable, so it needs an initial value")


class GlobalAccess(Op):
    symbol = Attr(SYMBOL_REF, key="global")

    def target(self, symbols: SymbolTables) -> GlobalOp:
        return symbols.require(self, self.symbol, GlobalOp)

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        found, (value,) = self.target(symbols), self.operands + self.results
        problem = f"is a {found.type}, not a {value.type}" if found.type is not value.type else self.refusal(found)
        if problem:
            raise self.error(f"cannot use {self.symbol}: it {problem}", notes=[Note("it is defined here", found.loc)])

    def refusal(self, target: GlobalOp) -> str:
        return ""


class GlobalLoadOp(GlobalAccess, name="ml_program.global_load"):
    """The value that a global has now. A later store does not change it."""

    result = Result()
    format = "$symbol : type($result) attr-dict"
    effects = Effect.READ

    def result_names(self) -> tuple[str, ...]:
        return ((self.symbol.root, *self.symbol.nested)[-1],)


class GlobalLoadConstOp(GlobalLoadOp, name="ml_program.global_load_const"):
    """The value of a global that is not mutable."""

    effects = Effect.NONE

    def refusal(self, target: GlobalOp) -> str:
        return "is mutable" * target.is_mutable


class GlobalStoreOp(GlobalAccess, name="ml_program.global_store"):
    """Gives a mutable global a new value."""

    value = Operand(effect=Effect.READ)
    format = "$symbol = $value : type($value) attr-dict"
    effects = Effect.WRITE

    def refusal(self, target: GlobalOp) -> str:
        return "is not mutable" * (not target.is_mutable)


class FuncOp(func.Function, name="ml_program.func"):
    """An entry point of a model."""


class ReturnOp(ReturnLike, name="ml_program.return"):
    """Returns from an ml_program.func."""

    parents = ("ml_program.func",)
