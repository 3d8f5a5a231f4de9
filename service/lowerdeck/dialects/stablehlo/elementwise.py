"""The ops that compute each element of the result from the same element of their operands."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from lowerdeck.dialects.stablehlo.base import HloOp
from lowerdeck.dialects.stablehlo.syntax import FUNCTIONAL, SAME_TYPE, ShortTypes, kept_as_written
from lowerdeck.dialects.stablehlo.types import (
    BOOLEAN_TENSOR,
    COMPLEX_TENSOR,
    ELEMENTS,
    FLOAT_TENSOR,
    INEXACT,
    INTEGERS,
    TENSOR,
    ElementKind,
    element_kind,
    element_of,
    rank_of,
    real_type,
    shape_of,
    tensor_of,
)
from lowerdeck.ir.fields import Attr, Operand, OptionalAttr, Result
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import ComplexType, FunctionType, TensorType, bit_width
from lowerdeck.syntax.formats import Element, FormatSpec, OpState
from lowerdeck.syntax.kinds import I32_ATTR, Enum
from lowerdeck.syntax.op import define

if TYPE_CHECKING:
    from lowerdeck.syntax.parser import Parser
    from lowerdeck.syntax.printer import Printer

_ACCURACY = kept_as_written("stablehlo.result_accuracy")
kept_as_written("stablehlo.result_accuracy_mode")


class TableOp(HloOp):
    """`function` names its row in the table of elementwise functions."""

    function: ClassVar[str]

    def verify(self) -> None:
        self.require_same_type("C1", *self.operands, *self.results)


class UnaryOp(TableOp):
    operand = Operand(TENSOR)
    result = Result(TENSOR)
    format: ClassVar[FormatSpec] = ("$operand attr-dict :", SAME_TYPE)


class ApproximateOp(UnaryOp):
    result_accuracy = OptionalAttr(_ACCURACY)


class RealValuedOp(UnaryOp):
    def verify(self) -> None:
        self.require_same_shape("C1", self.operand, self.result)
        self.require_element("C2", self.result, real_type(element_of(self.operand)))


class PredicateOp(UnaryOp):
    result = Result(BOOLEAN_TENSOR)
    format = f"$operand {FUNCTIONAL}"

    def verify(self) -> None:
        self.require_same_shape("C1", self.operand, self.result)


class BinaryOp(TableOp):
    lhs = Operand(TENSOR)
    rhs = Operand(TENSOR)
    result = Result(TENSOR)
    format = ("$lhs , $rhs attr-dict :", SAME_TYPE)


_FLOAT: tuple[ElementKind, ...] = ("float",)
_BITS: tuple[ElementKind, ...] = ("boolean", *INTEGERS)
_NUMBERS: tuple[ElementKind, ...] = (*INTEGERS, *INEXACT)
_SIGNED: tuple[ElementKind, ...] = ("signed", *INEXACT)
_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")

# name: family, function, elements, summary
_TABLE: dict[str, tuple[type[TableOp], str, tuple[ElementKind, ...], str]] = {
    "abs": (RealValuedOp, "abs", _SIGNED, "The absolute value, or the modulus."),
    "real": (RealValuedOp, "real", INEXACT, "The real part."),
    "imag": (RealValuedOp, "imag", INEXACT, "The imaginary part."),
    "is_finite": (PredicateOp, "is_finite", _FLOAT, "Whether a float is neither infinite nor NaN."),
    "negate": (UnaryOp, "negate", _NUMBERS, "The negation."),
    "sign": (UnaryOp, "sign", _SIGNED, "The number divided by its absolute value; zero and NaN stay."),
    "not": (UnaryOp, "not", _BITS, "The bitwise complement."),
    "popcnt": (UnaryOp, "popcount", INTEGERS, "The number of set bits."),
    "count_leading_zeros": (UnaryOp, "count_leading_zeros", INTEGERS, "The number of zeros above the highest set bit."),
    "ceil": (UnaryOp, "ceil", _FLOAT, "Rounds up."),
    "floor": (UnaryOp, "floor", _FLOAT, "Rounds down."),
    "round_nearest_afz": (UnaryOp, "round", _FLOAT, "Rounds to the nearest integer, ties away from zero."),
    "round_nearest_even": (UnaryOp, "roundeven", _FLOAT, "Rounds to the nearest integer, ties to even."),
    "cbrt": (ApproximateOp, "cbrt", INEXACT, "The cube root."),
    "sqrt": (ApproximateOp, "sqrt", INEXACT, "The square root."),
    "rsqrt": (ApproximateOp, "rsqrt", INEXACT, "The reciprocal of the square root."),
    "exponential": (ApproximateOp, "exp", INEXACT, "e to the power x."),
    "exponential_minus_one": (ApproximateOp, "expm1", INEXACT, "exp(x) - 1, accurate near zero."),
    "log": (ApproximateOp, "log", INEXACT, "The natural logarithm."),
    "log_plus_one": (ApproximateOp, "log1p", INEXACT, "log(1 + x), accurate near zero."),
    "logistic": (ApproximateOp, "logistic", INEXACT, "1 / (1 + exp(-x))."),
    "sine": (ApproximateOp, "sin", INEXACT, "The sine."),
    "cosine": (ApproximateOp, "cos", INEXACT, "The cosine."),
    "tan": (ApproximateOp, "tan", INEXACT, "The tangent."),
    "tanh": (ApproximateOp, "tanh", INEXACT, "The hyperbolic tangent."),
    "add": (BinaryOp, "add", ELEMENTS, "The sum; of booleans, their or."),
    "subtract": (BinaryOp, "subtract", _NUMBERS, "The difference."),
    "multiply": (BinaryOp, "multiply", ELEMENTS, "The product; of booleans, their and."),
    "divide": (BinaryOp, "divide", _NUMBERS, "The quotient, truncated for integers."),
    "remainder": (BinaryOp, "remainder", _NUMBERS, "The remainder, with the sign of the dividend."),
    "power": (BinaryOp, "power", _NUMBERS, "lhs to the power rhs."),
    "atan2": (BinaryOp, "atan2", INEXACT, "The angle of the point (rhs, lhs)."),
    "maximum": (BinaryOp, "maximum", ELEMENTS, "The greater; NaN if either is."),
    "minimum": (BinaryOp, "minimum", ELEMENTS, "The lesser; NaN if either is."),
    "and": (BinaryOp, "and", _BITS, "The bitwise and."),
    "or": (BinaryOp, "or", _BITS, "The bitwise or."),
    "xor": (BinaryOp, "xor", _BITS, "The bitwise exclusive or."),
    "shift_left": (BinaryOp, "shift_left", INTEGERS, "Shifts left."),
    "shift_right_arithmetic": (BinaryOp, "shift_right_arithmetic", INTEGERS, "Shifts right, repeating the top bit."),
    "shift_right_logical": (BinaryOp, "shift_right_logical", INTEGERS, "Shifts right, filling with zeros."),
}


def _define(name: str, family: type[TableOp], function: str, kinds: Sequence[ElementKind], doc: str) -> type[TableOp]:
    operands = {field.name: Operand(tensor_of(*kinds)) for field in family.signature.operands}
    return define(family, f"stablehlo.{name}", doc, function=function, is_commutative=name in _COMMUTATIVE, **operands)


TABLE_OPS = {name: _define(name, *row) for name, row in _TABLE.items()}


def _of_complex(types: Sequence[Type], operands: int) -> FunctionType | None:
    whole = types[0]
    if len(types) > 1 or not isinstance(whole, TensorType) or not isinstance(whole.element, ComplexType):
        return None
    return FunctionType((TensorType(whole.shape, whole.element.element, whole.encoding),) * 2, (whole,))


class ComplexOp(BinaryOp, name="stablehlo.complex"):
    """Makes complex numbers from their real and imaginary parts."""

    lhs = Operand(FLOAT_TENSOR)
    rhs = Operand(FLOAT_TENSOR)
    result = Result(COMPLEX_TENSOR)
    format = ("$lhs , $rhs attr-dict :", ShortTypes(_of_complex))
    function = "complex"

    def verify(self) -> None:
        self.require_same_type("C1", self.lhs, self.rhs)
        self.require_same_shape("C2", self.lhs, self.rhs, self.result)
        self.require_element("C3", self.result, ComplexType(element_of(self.lhs)))


_COMPARE_TYPES: dict[ElementKind | None, tuple[str, ...]] = {
    # torch-mlir writes SIGNED for every integer. The element type decides.
    **dict.fromkeys(_BITS, ("SIGNED", "UNSIGNED")),
    "float": ("FLOAT", "TOTALORDER"),
    "complex": ("FLOAT",),
}


class CompareOp(HloOp, name="stablehlo.compare"):
    """Compares elements. Floats may be compared in IEEE 754's total order."""

    lhs = Operand(TENSOR)
    rhs = Operand(TENSOR)
    comparison_direction = Attr(Enum("stablehlo.comparison_direction", ("EQ", "NE", "GE", "GT", "LE", "LT"), False))
    compare_type = OptionalAttr(
        Enum("stablehlo.comparison_type", ("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"), False)
    )
    result = Result(BOOLEAN_TENSOR)
    format = f"$comparison_direction , $lhs , $rhs (? , $compare_type ?) {FUNCTIONAL}"

    def verify(self) -> None:
        self.require_same_element("C1", self.lhs, self.rhs)
        self.require_same_shape("C2", self.lhs, self.rhs, self.result)
        allowed = _COMPARE_TYPES[element_kind(element_of(self.lhs))]
        if self.compare_type not in (None, "NOTYPE", *allowed):
            message = f"compares {element_of(self.lhs)} as {' or '.join(allowed)}, not as {self.compare_type}"
            raise self.broken("C3", message)


def _of_select(types: Sequence[Type], operands: int) -> FunctionType | None:
    return FunctionType((types[0], types[1], types[1]), (types[1],)) if len(types) == 2 else None


class SelectOp(HloOp, name="stablehlo.select"):
    """Chooses between two tensors, element by element or as a whole."""

    pred = Operand(BOOLEAN_TENSOR)
    on_true = Operand(TENSOR)
    on_false = Operand(TENSOR)
    result = Result(TENSOR)
    format = (
        "$pred , $on_true , $on_false attr-dict :",
        ShortTypes(_of_select, lambda op: (op.operands[0].type, op.results[0].type)),
    )

    def verify(self) -> None:
        if rank_of(self.pred):
            self.require_same_shape("C1", self.pred, self.on_true, self.on_false, self.result)
        self.require_same_type("C2", self.on_true, self.on_false, self.result)


class ClampOp(HloOp, name="stablehlo.clamp"):
    """minimum(maximum(operand, min), max). Either bound may be a scalar."""

    min = Operand(TENSOR)
    operand = Operand(TENSOR)
    max = Operand(TENSOR)
    result = Result(TENSOR)
    format = ("$min , $operand , $max attr-dict :", SAME_TYPE)

    def verify(self) -> None:
        for constraint, bound in (("C1", self.min), ("C2", self.max)):
            if rank_of(bound):
                self.require_same_shape(constraint, bound, self.operand, self.result)
        self.require_same_element("C3", *self.operands)
        self.require_same_type("C4", self.operand, self.result)


class ConvertOp(HloOp, name="stablehlo.convert"):
    """Converts each element to another type."""

    operand = Operand(TENSOR)
    result = Result(TENSOR)
    format = ("$operand attr-dict :", SAME_TYPE)

    def verify(self) -> None:
        self.require_same_shape("C1", self.operand, self.result)


def element_bits(element: Type) -> int:
    return bit_width(real_type(element)) * (2 if isinstance(element, ComplexType) else 1)


class BitcastConvertOp(HloOp, name="stablehlo.bitcast_convert"):
    """The same bits as another element type. The side with narrower elements has one more dimension."""

    operand = Operand(TENSOR)
    result = Result(TENSOR)
    format = f"$operand {FUNCTIONAL}"

    def verify(self) -> None:
        narrow, wide = sorted((self.operand, self.result), key=lambda value: element_bits(element_of(value)))
        is_complex = {isinstance(element_of(value), ComplexType) for value in (narrow, wide)}
        self.require(len(is_complex) == 1, "C2", "cannot convert between complex and real elements")
        pieces, rest = divmod(element_bits(element_of(wide)), element_bits(element_of(narrow)))
        self.require(not rest, "C1", f"cannot cut {element_of(wide)} into whole {element_of(narrow)} elements")
        name = "the operand" if narrow is self.operand else "the result"
        self.require_shape("C1", narrow, (*shape_of(wide), *[pieces] * (pieces > 1)), name)


class _FloatFormat(Element):
    """`e5m10`"""

    keys = ("exponent_bits", "mantissa_bits")

    def parse(self, parser: Parser, state: OpState) -> None:
        match = re.fullmatch(r"e(\d{1,9})m(\d{1,9})", parser.token)
        if match is None:
            raise parser.expected("a format such as e5m10", follows=False)
        parser.advance()
        state.attrs.update(zip(self.keys, (I32_ATTR.wrap(int(bits)) for bits in match.groups()), strict=True))

    def print(self, printer: Printer, op: Any) -> str:
        return f"e{op.exponent_bits}m{op.mantissa_bits}"


class ReducePrecisionOp(HloOp, name="stablehlo.reduce_precision"):
    """Rounds each float to a format with fewer bits, and keeps its type."""

    operand = Operand(FLOAT_TENSOR)
    exponent_bits = Attr(I32_ATTR)
    mantissa_bits = Attr(I32_ATTR)
    result = Result(FLOAT_TENSOR)
    format = ("$operand , format =", _FloatFormat(), "attr-dict :", SAME_TYPE)

    def verify(self) -> None:
        self.require_same_type("C1", self.operand, self.result)
        self.require(self.exponent_bits >= 1, "C2", "needs at least 1 exponent bit")
        self.require(self.mantissa_bits >= 0, "C3", "cannot have a negative number of mantissa bits")
