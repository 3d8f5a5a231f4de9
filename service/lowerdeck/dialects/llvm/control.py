"""The llvm dialect's branches and calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from lowerdeck.dialects.branches import Branch, CondBranch, Switch
from lowerdeck.dialects.function_like import (
    DICTIONARIES,
    ReturnLike,
    parse_signature,
    print_inputs,
    print_results,
    verify_call,
)
from lowerdeck.dialects.llvm.arithmetic import WithFastMath
from lowerdeck.dialects.llvm.attributes import ASM_DIALECT, CALLING_CONVENTION, TAIL_CALL
from lowerdeck.dialects.llvm.symbols import FuncOp, Keywords, parse_keywords, print_keywords
from lowerdeck.dialects.llvm.types import POINTER, VALUE, FuncType
from lowerdeck.ir.attributes import SymbolRefAttr
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, OptionalResult, Result
from lowerdeck.ir.interfaces import CallLike
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import NO_ATTRS, Attrs, Operation, Value, types_of
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.syntax.kinds import ARRAY, FLAG, FLAT_SYMBOL, I32_ARRAY, STRING, TYPE, TypeOf
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import OperandRef, Parser
from lowerdeck.syntax.printer import Printer


class BrOp(Branch, name="llvm.br"):
    """Branches to a block."""


class CondBrOp(CondBranch, name="llvm.cond_br"):
    """Branches to one of two blocks."""


class SwitchOp(Switch, name="llvm.switch"):
    """Branches to the block whose case equals an integer, or else to the default."""

    branch_weights = OptionalAttr(I32_ARRAY)
    default_in_brackets = False

    def verify(self) -> None:
        super().verify()
        self._verify_weights(self.branch_weights)

    def verify_strictly(self, symbols: SymbolTables) -> None:
        self._verify_some_weight(self.branch_weights)


class ReturnOp(ReturnLike, name="llvm.return"):
    """Returns from a function, or gives a global's value."""

    values = Operands(VALUE)

    def verify(self) -> None:
        if len(self.operands) > 1:
            raise self.error("returns at most one value", hint="return a struct")
        super().verify()


class UnreachableOp(Op, name="llvm.unreachable"):
    """Marks code that is never reached."""

    format = "attr-dict"
    is_terminator = True


NO_BUNDLES: Attrs = {"op_bundle_sizes": I32_ARRAY.wrap(())}


class _Call(WithFastMath, CallLike):
    callee_operands = Operands(VALUE)
    op_bundle_operands = Operands()
    op_bundle_sizes = Attr(I32_ARRAY)
    arg_attrs = OptionalAttr(DICTIONARIES)
    res_attrs = OptionalAttr(DICTIONARIES)
    result = OptionalResult(VALUE)

    @property
    def arguments(self) -> Sequence[Value]:
        return self.operands

    @classmethod
    def of(cls, loc: Location, operands: Sequence[Value], results: Sequence[Type], attrs: Attrs) -> Self:
        return cls(loc, operands, results, {**NO_BUNDLES, **attrs}, segments=(len(operands), 0))

    @classmethod
    def parse_types(
        cls, parser: Parser, loc: Location, refs: list[OperandRef], attrs: dict[str, Attribute], indirect: bool = False
    ) -> Self:
        attrs.update(parser.attr_dict())
        parser.expect(":")
        pointer = [parser.type()] if indirect else []
        if indirect:
            parser.expect(",", "and the function's type")
        written = parse_signature(parser)
        operands = parser.resolve_all(refs, pointer + written.inputs, loc)
        return cls.of(loc, operands, written.results, {**attrs, **written.attrs})

    def print_types(self, printer: Printer, shown: Sequence[str], pointer: str = "") -> str:
        attrs = printer.attr_dict(self, (*shown, "op_bundle_sizes", "arg_attrs", "res_attrs"))
        inputs = print_inputs(types_of(self.arguments), self.arg_attrs)
        return f"{attrs} : {pointer}{inputs} -> {print_results(self.result_types, self.res_attrs)}"

    def verify(self) -> None:
        if self.op_bundle_operands or self.op_bundle_sizes:
            raise self.error("has operand bundles, which are not supported", code="unsupported")
        for dictionaries, values in ((self.arg_attrs, self.arguments), (self.res_attrs, self.results)):
            if dictionaries is not None and len(dictionaries) != len(values):
                raise self.error("needs one dictionary in 'arg_attrs' or 'res_attrs' for each value")


_CALL_KEYWORDS: Keywords = {"CConv": CALLING_CONVENTION, "TailCallKind": TAIL_CALL}


class CallOp(_Call, name="llvm.call"):
    """Calls a function by name, or through the pointer that is its first operand."""

    callee = OptionalAttr(FLAT_SYMBOL)
    variadic_type = OptionalAttr(TypeOf(FuncType, "an !llvm.func type"), key="var_callee_type")
    convention = Attr(CALLING_CONVENTION, default="ccc", key="CConv")
    tail_call = Attr(TAIL_CALL, default="none", key="TailCallKind")
    no_inline = Attr(FLAG, default=False)
    always_inline = Attr(FLAG, default=False)
    convergent = Attr(FLAG, default=False)

    @classmethod
    def to(
        cls, loc: Location, callee: str, type: FuncType, arguments: Sequence[Value], attrs: Attrs = NO_ATTRS
    ) -> Self:
        variadic = {"var_callee_type": TYPE.wrap(type)} if type.variadic else {}
        return cls.of(loc, arguments, type.results, {**attrs, **variadic, "callee": SymbolRefAttr(callee)})

    @property
    def arguments(self) -> Sequence[Value]:
        return self.operands if "callee" in self.attrs else self.operands[1:]

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        attrs = parse_keywords(parser, _CALL_KEYWORDS)
        pointer = [parser.operand()] if parser.at_operand() else []
        if not pointer:
            attrs["callee"] = parser.symbol_ref()
        refs = pointer + parser.delimited("(", parser.operand)
        if parser.accept("vararg"):
            parser.expect("(")
            attrs["var_callee_type"] = TYPE.parse(parser)
            parser.expect(")")
        return cls.parse_types(parser, loc, refs, attrs, indirect=bool(pointer))

    def print(self, printer: Printer) -> str:
        direct = self.callee is not None
        callee = self.attrs["callee"].text if direct else printer.name(self.operands[0])
        variadic = "" if self.variadic_type is None else f" vararg({self.variadic_type})"
        pointer = "" if direct else f"{self.operands[0].type}, "
        types = self.print_types(printer, (*_CALL_KEYWORDS, "callee", "var_callee_type"), pointer)
        return f"{print_keywords(self, _CALL_KEYWORDS)} {callee}({printer.names(self.arguments)}){variadic}{types}"

    def verify(self) -> None:
        if self.callee is None and not (self.operands and POINTER.accepts(self.operands[0].type)):
            raise self.error("needs a callee, or a pointer as its first operand")
        super().verify()
        type = self.variadic_type
        if type is not None:
            fixed = types_of(self.arguments[: len(type.inputs)])
            if not type.variadic or (fixed, self.result_types) != (type.inputs, type.results):
                raise self.error(f"is not a call of a variadic function of the type {type}")

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        if self.callee is None:
            return
        callee = symbols.require(self, self.callee, FuncOp)
        notes = [Note("the function is declared here", callee.loc)]
        if callee.function_type.variadic or self.variadic_type is not None:
            if self.variadic_type is not callee.function_type:
                hint = f"write vararg({callee.function_type})" if callee.function_type.variadic else "drop the vararg"
                raise self.error(f"does not match its callee's type, {callee.function_type}", hint=hint, notes=notes)
        else:
            verify_call(self, self.arguments, callee)
        if self.convention != callee.convention:
            message = f"uses the {self.convention} convention, but its callee is {callee.convention}"
            raise self.error(message, hint=f"write llvm.call {callee.convention}", notes=notes)


class CallIntrinsicOp(_Call, name="llvm.call_intrinsic"):
    """Calls any of LLVM's intrinsics by name."""

    intrinsic = Attr(STRING, key="intrin")

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        attrs = {"intrin": STRING.parse(parser)}
        return cls.parse_types(parser, loc, parser.delimited("(", parser.operand), attrs)

    def print(self, printer: Printer) -> str:
        return f" {self.attrs['intrin']}({printer.names(self.operands)}){self.print_types(printer, ['intrin'])}"

    def verify(self) -> None:
        super().verify()
        if not self.intrinsic.startswith("llvm."):
            raise self.error("needs a name that starts with 'llvm.'")


class InlineAsmOp(Op, name="llvm.inline_asm"):
    """Assembly text, with constraints that bind its operands."""

    inputs = Operands(VALUE)
    asm_string = Attr(STRING)
    constraints = Attr(STRING)
    has_side_effects = Attr(FLAG, default=False)
    is_align_stack = Attr(FLAG, default=False)
    tail_call_kind = Attr(TAIL_CALL, default="none")
    asm_dialect = OptionalAttr(ASM_DIALECT)
    operand_attrs = OptionalAttr(ARRAY)
    result = OptionalResult(VALUE)
    format = (
        "(? has_side_effects $has_side_effects ?) (? is_align_stack $is_align_stack ?)"
        " (? tail_call_kind = $tail_call_kind ?) (? asm_dialect = $asm_dialect ?) (? operand_attrs = $operand_attrs ?)"
        " attr-dict $asm_string , $constraints $inputs : functional-type(operands,results)"
    )


class VaArgOp(Op, name="llvm.va_arg"):
    """The next variadic argument."""

    list_address = Operand(POINTER)
    result = Result(VALUE)
    format = "$list_address attr-dict : functional-type(operands,results)"
