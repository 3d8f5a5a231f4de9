"""The math dialect.

Only ops with an exact answer fold. The last digit of the others depends on the library that the target calls.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar

from lowerdeck.dialects.arith import FASTMATH, FASTMATH_FORMAT, Elementwise, FloatBinary, FloatUnary
from lowerdeck.dialects.semantics import functions
from lowerdeck.dialects.semantics.constants import Constants
from lowerdeck.dialects.semantics.floats import Number, fold_floats
from lowerdeck.dialects.semantics.integers import fold_integers
from lowerdeck.ir.constraints import FLOAT_LIKE, INTEGER_LIKE, bool_like, same_as
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.operation import Folded
from lowerdeck.ir.types import F32, F64, FloatType, scalar_of
from lowerdeck.syntax.kinds import NO_FLAGS


class _Exact(Elementwise):
    exactly: ClassVar[Callable[..., Number | None]]

    def fold(self, constants: Constants) -> Folded:
        return fold_floats(constants, self, type(self).exactly)


class _OnIntegers(Elementwise):
    exactly: ClassVar[Callable[..., int | None]]

    def fold(self, constants: Constants) -> Folded:
        result = self.results[0].type
        return fold_integers(constants, result, result, type(self).exactly)


class IntegerUnary(_OnIntegers):
    operand = Operand(INTEGER_LIKE)
    result = Result(same_as("operand"))
    format = "$operand attr-dict : type($operand)"


class Classification(Elementwise):
    operand = Operand(FLOAT_LIKE)
    fastmath = Attr(FASTMATH, default=NO_FLAGS)
    result = Result(bool_like("operand"))
    format = "$operand attr-dict : type($operand)"


class AbsIOp(IntegerUnary, name="math.absi"):
    """The magnitude of a signed integer. The most negative one stays as it is."""

    exactly = staticmethod(functions.absolute)


class CountLeadingZerosOp(IntegerUnary, name="math.ctlz"):
    """The number of leading zero bits."""

    exactly = staticmethod(functions.leading_zeros)


class CountTrailingZerosOp(IntegerUnary, name="math.cttz"):
    """The number of trailing zero bits."""

    exactly = staticmethod(functions.trailing_zeros)


class CtPopOp(IntegerUnary, name="math.ctpop"):
    """The number of set bits."""

    exactly = staticmethod(functions.set_bits)


class IPowIOp(_OnIntegers, name="math.ipowi"):
    """An integer to a signed integer power, wrapping around."""

    exactly = staticmethod(functions.integer_power)
    lhs = Operand(INTEGER_LIKE)
    rhs = Operand(same_as("lhs"))
    result = Result(same_as("lhs"))
    format = "$lhs , $rhs attr-dict : type($lhs)"


class IsFiniteOp(Classification, _Exact, name="math.isfinite"):
    """Whether a float is neither infinite nor NaN."""

    exactly = staticmethod(math.isfinite)


class IsInfOp(Classification, _Exact, name="math.isinf"):
    """Whether a float is an infinity of either sign."""

    exactly = staticmethod(math.isinf)


class IsNaNOp(Classification, _Exact, name="math.isnan"):
    """Whether a float is NaN."""

    exactly = staticmethod(math.isnan)


class IsNormalOp(Classification, name="math.isnormal"):
    """Whether a float is finite, and neither zero nor subnormal."""

    def fold(self, constants: Constants) -> Folded:
        scalar = scalar_of(self.operand.type)
        assert isinstance(scalar, FloatType)
        smallest = 2.0 ** (1 - scalar.format.bias)
        return fold_floats(constants, self, lambda number: smallest <= abs(number) < math.inf)


class FmaOp(Elementwise, name="math.fma"):
    """a * b + c, rounded once."""

    a = Operand(FLOAT_LIKE)
    b = Operand(same_as("a"))
    c = Operand(same_as("a"))
    fastmath = Attr(FASTMATH, default=NO_FLAGS)
    result = Result(same_as("a"))
    format = f"$a , $b , $c {FASTMATH_FORMAT} attr-dict : type($a)"

    def fold(self, constants: Constants) -> Folded:
        if scalar_of(self.a.type) not in (F32, F64):
            return None  # LLVM may compute a narrower one in a wider type, and so round twice
        return fold_floats(constants, self, functions.fused_multiply_add)


class ClampFOp(_Exact, name="math.clampf"):
    """Clamps a float between two bounds; NaN if any of the three is."""

    exactly = staticmethod(functions.clamp)
    value = Operand(FLOAT_LIKE)
    min = Operand(same_as("value"))
    max = Operand(same_as("value"))
    fastmath = Attr(FASTMATH, default=NO_FLAGS)
    result = Result(same_as("value"))
    format = f"$value to [ $min , $max ] {FASTMATH_FORMAT} attr-dict : type($value)"


class FPowIOp(Elementwise, name="math.fpowi"):
    """A float to a signed integer power."""

    lhs = Operand(FLOAT_LIKE)
    rhs = Operand(INTEGER_LIKE)
    fastmath = Attr(FASTMATH, default=NO_FLAGS)
    result = Result(same_as("lhs"))
    format = f"$lhs , $rhs {FASTMATH_FORMAT} attr-dict : type($lhs) , type($rhs)"

    def verify(self) -> None:
        self.verify_same_shape(self.lhs.type, self.rhs.type)


class SincosOp(Elementwise, name="math.sincos"):
    """The sine and the cosine of one angle in radians."""

    operand = Operand(FLOAT_LIKE)
    fastmath = Attr(FASTMATH, default=NO_FLAGS)
    sin = Result(same_as("operand"))
    cos = Result(same_as("operand"))
    format = FloatUnary.format
    printed_as = ("sin", "cos")


class AbsFOp(FloatUnary, _Exact, name="math.absf"):
    """A float with its sign cleared."""

    exactly = staticmethod(math.fabs)


class CopySignOp(FloatBinary, _Exact, name="math.copysign"):
    """The first float with the sign of the second."""

    exactly = staticmethod(functions.copy_sign)


class CeilOp(FloatUnary, _Exact, name="math.ceil"):
    """Rounds up to a whole number."""

    exactly = staticmethod(functions.whole(math.ceil))


class FloorOp(FloatUnary, _Exact, name="math.floor"):
    """Rounds down to a whole number."""

    exactly = staticmethod(functions.whole(math.floor))


class TruncOp(FloatUnary, _Exact, name="math.trunc"):
    """Rounds towards zero to a whole number."""

    exactly = staticmethod(functions.whole(math.trunc))


class RoundOp(FloatUnary, _Exact, name="math.round"):
    """Rounds to the nearest integer, ties away from zero."""

    exactly = staticmethod(functions.whole(functions.round_half_away))


class RoundEvenOp(FloatUnary, _Exact, name="math.roundeven"):
    """Rounds to the nearest integer, ties to even."""

    exactly = staticmethod(functions.whole(round))


class SqrtOp(FloatUnary, _Exact, name="math.sqrt"):
    """The square root."""

    exactly = staticmethod(functions.square_root)


class RsqrtOp(FloatUnary, name="math.rsqrt"):
    """One over the square root."""


class CbrtOp(FloatUnary, name="math.cbrt"):
    """The cube root."""


class PowFOp(FloatBinary, name="math.powf"):
    """A float to a float power."""


class ExpOp(FloatUnary, name="math.exp"):
    """e to the power x."""


class Exp2Op(FloatUnary, name="math.exp2"):
    """2 to the power x."""


class ExpM1Op(FloatUnary, name="math.expm1"):
    """exp(x) - 1, accurate near zero."""


class LogOp(FloatUnary, name="math.log"):
    """The natural logarithm."""


class Log2Op(FloatUnary, name="math.log2"):
    """The logarithm to base 2."""


class Log10Op(FloatUnary, name="math.log10"):
    """The logarithm to base 10."""


class Log1pOp(FloatUnary, name="math.log1p"):
    """log(1 + x), accurate near zero."""


class SinOp(FloatUnary, name="math.sin"):
    """The sine of an angle in radians."""


class CosOp(FloatUnary, name="math.cos"):
    """The cosine of an angle in radians."""


class TanOp(FloatUnary, name="math.tan"):
    """The tangent of an angle in radians."""


class AsinOp(FloatUnary, name="math.asin"):
    """The arcsine."""


class AcosOp(FloatUnary, name="math.acos"):
    """The arccosine."""


class AtanOp(FloatUnary, name="math.atan"):
    """The arctangent."""


class Atan2Op(FloatBinary, name="math.atan2"):
    """The angle of the point (x, y), given y and then x."""


class SinhOp(FloatUnary, name="math.sinh"):
    """The hyperbolic sine."""


class CoshOp(FloatUnary, name="math.cosh"):
    """The hyperbolic cosine."""


class TanhOp(FloatUnary, name="math.tanh"):
    """The hyperbolic tangent."""


class AsinhOp(FloatUnary, name="math.asinh"):
    """The inverse of the hyperbolic sine."""


class AcoshOp(FloatUnary, name="math.acosh"):
    """The inverse of the hyperbolic cosine."""


class AtanhOp(FloatUnary, name="math.atanh"):
    """The inverse of the hyperbolic tangent."""


class ErfOp(FloatUnary, name="math.erf"):
    """The error function."""


class ErfcOp(FloatUnary, name="math.erfc"):
    """1 - erf(x), accurate for large x."""
