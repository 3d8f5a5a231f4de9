"""Constants and special functions."""

from __future__ import annotations

from typing import ClassVar

from lowerdeck.dialects.chlo.base import ChloOp
from lowerdeck.dialects.complex import NumberAttr
from lowerdeck.dialects.stablehlo import creation
from lowerdeck.dialects.stablehlo.types import BOOLEAN_TENSOR, INEXACT, INTEGERS, TENSOR, ElementKind, tensor_of
from lowerdeck.ir.attributes import FloatAttr, IntegerAttr
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.interning import Attribute
from lowerdeck.syntax.kinds import Instance
from lowerdeck.syntax.op import define


class ConstantOp(creation.ConstantOp, name="chlo.constant"):
    """A constant tensor."""


class ConstantLikeOp(ChloOp, name="chlo.constant_like"):
    """One number, in the shape of the operand."""

    operand = Operand(TENSOR)
    value = Attr(Instance(Attribute, "a number", lambda attr: isinstance(attr, IntegerAttr | FloatAttr | NumberAttr)))
    result = Result(TENSOR)

    def verify(self) -> None:
        assert isinstance(self.value, IntegerAttr | FloatAttr | NumberAttr)
        self.require_same_shape("", self.operand, self.result)
        self.require_element("", self.result, self.value.type)


class FunctionOp(ChloOp):
    """`function` names its row in the table of elementwise functions."""

    function: ClassVar[str]

    def verify(self) -> None:
        self.require_same_type("", *self.operands, *self.results)


class UnaryOp(FunctionOp):
    operand = Operand(TENSOR)
    result = Result(TENSOR)
    format = "$operand attr-dict : type($operand) -> type($result)"


class PredicateOp(UnaryOp):
    result = Result(BOOLEAN_TENSOR)

    def verify(self) -> None:
        self.require_same_shape("", self.operand, self.result)


class BinaryOp(FunctionOp):
    lhs = Operand(TENSOR)
    rhs = Operand(TENSOR)
    result = Result(TENSOR)
    format = "$lhs , $rhs attr-dict : type($lhs) , type($rhs) -> type($result)"


_FLOAT: tuple[ElementKind, ...] = ("float",)
_TABLE: dict[str, tuple[type[FunctionOp], tuple[ElementKind, ...], str]] = {
    "acos": (UnaryOp, INEXACT, "The inverse cosine."),
    "acosh": (UnaryOp, INEXACT, "The inverse hyperbolic cosine."),
    "asin": (UnaryOp, INEXACT, "The inverse sine."),
    "asinh": (UnaryOp, INEXACT, "The inverse hyperbolic sine."),
    "atan": (UnaryOp, INEXACT, "The inverse tangent."),
    "atanh": (UnaryOp, INEXACT, "The inverse hyperbolic tangent."),
    "_asin_acos_kernel": (UnaryOp, ("complex",), "What the complex asin, acos, asinh and acosh have in common."),
    "cosh": (UnaryOp, INEXACT, "The hyperbolic cosine."),
    "sinh": (UnaryOp, INEXACT, "The hyperbolic sine."),
    "tan": (UnaryOp, INEXACT, "The tangent."),
    "conj": (UnaryOp, INEXACT, "The complex conjugate."),
    "square": (UnaryOp, (*INTEGERS, *INEXACT), "The square."),
    "bessel_i1e": (UnaryOp, INEXACT, "The modified Bessel function of order 1, times exp(-|x|)."),
    "lgamma": (UnaryOp, _FLOAT, "The logarithm of the gamma function's absolute value."),
    "digamma": (UnaryOp, _FLOAT, "The derivative of lgamma."),
    "erf": (UnaryOp, _FLOAT, "The error function."),
    "erfc": (UnaryOp, _FLOAT, "1 - erf(x), accurate for large x."),
    "erf_inv": (UnaryOp, _FLOAT, "The inverse of the error function."),
    "is_inf": (PredicateOp, _FLOAT, "Whether a float is infinite."),
    "is_neg_inf": (PredicateOp, _FLOAT, "Whether a float is negative infinity."),
    "is_pos_inf": (PredicateOp, _FLOAT, "Whether a float is positive infinity."),
    "polygamma": (BinaryOp, _FLOAT, "Derivative number lhs of digamma, at rhs."),
    "zeta": (BinaryOp, _FLOAT, "Hurwitz's zeta function: the sum of (rhs + k) ** -lhs over all k >= 0."),
    "next_after": (BinaryOp, _FLOAT, "The float next to lhs in the direction of rhs."),
    "mulhi": (BinaryOp, INTEGERS, "The high half of the full product."),
}
_RENAMED = {"conj": "conjugate", "mulhi": "multiply_high", "_asin_acos_kernel": "asin_acos_kernel"}


def _define(name: str, family: type[FunctionOp], kinds: tuple[ElementKind, ...], summary: str) -> type[FunctionOp]:
    operands = {field.name: Operand(tensor_of(*kinds)) for field in family.signature.operands}
    return define(family, f"chlo.{name}", summary, function=_RENAMED.get(name, name), **operands)


FUNCTION_OPS = {name: _define(name, *row) for name, row in _TABLE.items()}
