"""The elementwise functions of StableHLO and TOSA, as one table.

Each is defined for every operand. Where TOSA requires an operand to be in range, and where StableHLO leaves the result
to the implementation, the result is XLA's.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from lowerdeck.dialects import arith
from lowerdeck.ir.types import I1, INDEX, ComplexType
from lowerdeck.passes.conversion.arrays.conversions import integer_range
from lowerdeck.passes.conversion.arrays.scalar import FUNCTIONS, Function, Scalar, where

__all__ = ["FUNCTIONS"]

Formula = Callable[..., Scalar]


def _same(x: Scalar) -> Scalar:
    return x


def _comparison(predicate: str) -> Formula:
    return lambda x, y: Scalar(x.builder, arith.compare(x.builder, predicate, x.value, y.value), I1)


def _lexicographic(strict: str, last: str) -> Formula:
    def compare(x: Scalar, y: Scalar) -> Scalar:
        a, b = x.call("real"), y.call("real")
        return a.call(strict, b) | (a.eq(b) & x.call("imag").call(last, y.call("imag")))

    return compare


def _ordering(name: str) -> Function:
    unsigned, signed, ordered = (_comparison(prefix + name) for prefix in "uso")
    return Function(unsigned, signed, unsigned, ordered, _lexicographic(name[0] + "t", name))


def _equality(name: str, on_floats: str) -> Function:
    on_integers = _comparison(name)
    on_complex = "complex.eq" if name == "eq" else "complex.neq"
    return Function(
        on_integers, on_integers, None, _comparison(on_floats), lambda x, y: x.emit(on_complex, y, dtype=I1)
    )


def _division(signed: str, unsigned: str, by_zero: Formula) -> tuple[Formula, Formula]:
    """Dividing by 1 instead gives what overflow should: the lowest value, with no remainder."""

    def divide(x: Scalar, y: Scalar) -> Scalar:
        op = signed if x.kind == "signed" else unsigned
        if x.dtype is INDEX or y.value.constant_int not in (None, 0, -1):
            return x.emit(op, y)
        is_zero = y.eq(0)
        traps = is_zero | (x.eq(integer_range(x.dtype)[0]) & y.eq(-1)) if x.kind == "signed" else is_zero
        return where(is_zero, by_zero(x), x.emit(op, where(traps, 1, y)))

    return divide, divide


def _shift(op: str) -> Formula:
    """By the width or more, or by a negative amount, every bit is shifted out."""

    def shift(x: Scalar, amount: Scalar) -> Scalar:
        if x.dtype is INDEX or amount.value.constant_int in range(x.width):
            return x.emit(op, amount)
        fits = amount.bits < x.width
        shifted = x.emit(op, where(fits, amount, x.width - 1))
        return shifted if op == "arith.shrsi" else where(fits, shifted, 0)

    return shift


def _integer_power(x: Scalar, n: Scalar) -> Scalar:
    """By squaring. A negative exponent truncates the reciprocal, which leaves only 1 and -1 as they are."""
    result, square = x.like(1), x
    for bit in range(x.width - (x.kind == "signed")):
        result = where((n & (1 << bit)).ne(0), result * square, result)
        square = square * square
    if x.kind == "unsigned":
        return result
    reciprocal = where(x.eq(1) | x.eq(-1), where((n & 1).eq(0), 1, x), 0)
    return where(n < 0, reciprocal, result)


def _float_sign(x: Scalar) -> Scalar:
    return where(x.eq(0) | x.ne(x), x, x.like(1.0).call("copysign", x))


def _logistic(x: Scalar) -> Scalar:
    return 1 / (1 + (-x).call("exp"))


def _part(op: str) -> Formula:
    def part(z: Scalar) -> Scalar:
        assert isinstance(z.dtype, ComplexType)
        return z.emit(op, dtype=z.dtype.element)

    return part


def _real_or_complex(name: str) -> Function:
    return Function(float=f"math.{name}", complex=f"complex.{name}")


FUNCTIONS.update(
    add=Function("arith.ori", "arith.addi", None, "arith.addf", "complex.add"),
    subtract=Function(None, "arith.subi", None, "arith.subf", "complex.sub"),
    multiply=Function("arith.andi", "arith.muli", None, "arith.mulf", "complex.mul"),
    divide=Function(None, *_division("arith.divsi", "arith.divui", lambda x: x.like(-1)), "arith.divf", "complex.div"),
    remainder=Function(None, *_division("arith.remsi", "arith.remui", _same), "arith.remf"),
    power=Function(None, _integer_power, None, "math.powf", "complex.pow"),
    negate=Function(None, lambda x: 0 - x, None, "arith.negf", "complex.neg"),
    abs=Function(None, lambda x: where(x < 0, -x, x), _same, "math.absf", _part("complex.abs")),
    sign=Function(
        None,
        lambda x: x.call("minimum", 1).call("maximum", -1),
        lambda x: x.call("minimum", 1),
        _float_sign,
        "complex.sign",
    ),
    maximum=Function("arith.ori", "arith.maxsi", "arith.maxui", "arith.maximumf", lambda x, y: where(x > y, x, y)),
    minimum=Function("arith.andi", "arith.minsi", "arith.minui", "arith.minimumf", lambda x, y: where(x < y, x, y)),
    maximum_number=Function("arith.ori", "arith.maxsi", "arith.maxui", "arith.maxnumf"),
    minimum_number=Function("arith.andi", "arith.minsi", "arith.minui", "arith.minnumf"),
    eq=_equality("eq", "oeq"),
    ne=_equality("ne", "une"),
    shift_left=Function(integer=_shift("arith.shli")),
    shift_right=Function(integer=_shift("arith.shrsi"), unsigned=_shift("arith.shrui")),
    shift_right_arithmetic=Function(integer=_shift("arith.shrsi")),
    shift_right_logical=Function(integer=_shift("arith.shrui")),
    count_leading_zeros=Function(integer="math.ctlz"),
    popcount=Function(integer="math.ctpop"),
    logistic=Function(float=_logistic, complex=_logistic),
    is_finite=Function(float=lambda x: abs(x) < math.inf),
    copysign=Function(float="math.copysign"),
    complex=Function(
        float=lambda x, y: x.emit("complex.create", y, dtype=ComplexType(x.dtype)), keeps_narrow_floats=True
    ),
    real=Function(float=_same, complex=_part("complex.re"), keeps_narrow_floats=True),
    imag=Function(float=lambda x: x.like(0.0), complex=_part("complex.im"), keeps_narrow_floats=True),
    conjugate=Function(_same, _same, None, _same, "complex.conj", keeps_narrow_floats=True),
)
FUNCTIONS["not"] = Function(lambda x: x ^ True, lambda x: x ^ -1)
FUNCTIONS.update({name: Function(f"arith.{name}i", f"arith.{name}i") for name in ("and", "or", "xor")})
FUNCTIONS.update({name: _ordering(name) for name in ("lt", "le", "gt", "ge")})
FUNCTIONS["cbrt"] = Function(float="math.cbrt", complex=lambda z: z ** (1 / 3))
FUNCTIONS.update({name: Function(float=f"math.{name}") for name in ("ceil", "floor", "round", "roundeven", "erf")})
FUNCTIONS.update(
    (name, _real_or_complex(name))
    for name in ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "tan", "tanh", "atan2")
)
