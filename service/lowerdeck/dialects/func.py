"""The func dialect: functions and calls."""

from __future__ import annotations

from lowerdeck.dialects.function_like import (
    DICTIONARIES,
    SIGNATURE_KEYS,
    FunctionLike,
    ReturnLike,
    parse_function,
    verify_call,
)
from lowerdeck.ir.attributes import SymbolRefAttr
from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, Result, Results
from lowerdeck.ir.interfaces import CallLike
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation, types_of
from lowerdeck.ir.symbols import SymbolTables, visibility
from lowerdeck.ir.types import FunctionType
from lowerdeck.syntax.kinds import FLAG, FLAT_SYMBOL, FUNCTION_TYPE
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_FUNCTION = Constraint("a function", lambda type: isinstance(type, FunctionType))


class Function(FunctionLike):
    """The syntax and the rules of func.func."""

    function_type = Attr(FUNCTION_TYPE)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        return parse_function(cls, parser, loc)

    def print(self, printer: Printer) -> str:
        prefix = "" if self.sym_visibility is None else f" {self.sym_visibility}"
        signature = self.print_signature(printer)
        return f"{prefix} {signature}{printer.attr_dict(self, SIGNATURE_KEYS, keyword=True)}{self.print_body(printer)}"

    def verify(self) -> None:
        if self.is_declaration and visibility(self) == "public":
            hint = f"write {self.name} private {SymbolRefAttr(self.sym_name)}"
            raise self.error("has no body, so it cannot be public", hint=hint)
        super().verify()


class FuncOp(Function, name="func.func"):
    """Defines a function, or declares one that has no body."""

    no_inline = Attr(FLAG, default=False)
    default_dialect = "func"


class ReturnOp(ReturnLike, name="func.return"):
    """Returns from a function."""

    parents = ("func.func",)


class _Call(Op, CallLike):
    arg_attrs = OptionalAttr(DICTIONARIES)
    res_attrs = OptionalAttr(DICTIONARIES)
    outputs = Results()


class CallOp(_Call, name="func.call"):
    """Calls a function by name."""

    callee = Attr(FLAT_SYMBOL)
    arguments = Operands()
    no_inline = Attr(FLAG, default=False)
    format = "$callee ( $arguments ) attr-dict : functional-type($arguments,$outputs)"

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        verify_call(self, self.arguments, symbols.require(self, self.callee, FuncOp))


class CallIndirectOp(_Call, name="func.call_indirect"):
    """Calls a function value."""

    callee = Operand(_FUNCTION)
    arguments = Operands()

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        callee = parser.operand()
        arguments = parser.delimited("(", parser.operand)
        attrs = parser.attr_dict()
        type = parser.colon_type()
        if not isinstance(type, FunctionType):
            raise parser.error(f"the callee must be a function, not {type}", callee)
        return cls(loc, parser.resolve_all([callee, *arguments], [type, *type.inputs], loc), type.results, attrs)

    def print(self, printer: Printer) -> str:
        call = f"{printer.name(self.callee)}({printer.names(self.arguments)})"
        return f" {call}{printer.attr_dict(self)} : {self.callee.type}"

    def verify(self) -> None:
        actual = FunctionType(types_of(self.arguments), self.result_types)
        if actual is not self.callee.type:
            raise self.error(f"calls a {self.callee.type} as {actual}")


class ConstantOp(Op, name="func.constant"):
    """A function as a value."""

    value = Attr(FLAT_SYMBOL)
    result = Result()
    format = "attr-dict $value : type($result)"
    effects = Effect.NONE
    printed_as = ("f",)

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        function = symbols.require(self, self.value, FuncOp)
        if function.type is not self.result.type:
            raise self.error(f"has the type {self.result.type}, but {SymbolRefAttr(self.value)} is a {function.type}")
