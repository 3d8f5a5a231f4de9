"""The math functions whose result is the same on every target. None stands for a result that must not fold."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from lowerdeck.dialects.semantics.floats import Number, maximum, minimum
from lowerdeck.dialects.semantics.integers import unsigned

_MAX_POWER_BITS = 128  # a longer exponent would make one fold slow


def whole(rounding: Callable[[float], int]) -> Callable[[float], float]:
    """Wraps a rounding function so that it keeps infinities and the sign of zero."""
    return lambda number: math.copysign(rounding(number), number) if math.isfinite(number) else number


def round_half_away(number: float) -> int:
    return math.floor(abs(Fraction(number)) + Fraction(1, 2)) * (-1 if number < 0 else 1)


def square_root(number: float) -> float | None:
    return math.sqrt(number) if number >= 0 else None


def copy_sign(magnitude: float, sign: float) -> float | None:
    return None if math.isnan(sign) else math.copysign(magnitude, sign)


def clamp(number: float, lowest: float, highest: float) -> float:
    return maximum(minimum(number, highest), lowest)


def fused_multiply_add(a: float, b: float, c: float) -> Number | None:
    if not all(map(math.isfinite, (a, b, c))):
        return None
    return Fraction(a) * Fraction(b) + Fraction(c) or a * b + c  # a Fraction's zero has no sign


def absolute(width: int, value: int) -> int:
    return abs(value)


def leading_zeros(width: int, value: int) -> int:
    return width - unsigned(value, width).bit_length()


def trailing_zeros(width: int, value: int) -> int:
    return (value & -value).bit_length() - 1 if value else width


def set_bits(width: int, value: int) -> int:
    return unsigned(value, width).bit_count()


def integer_power(width: int, base: int, exponent: int) -> int | None:
    """A negative power is the reciprocal, rounded towards zero."""
    if exponent >= 0:
        return pow(base, exponent, 1 << width) if exponent.bit_length() <= _MAX_POWER_BITS else None
    if abs(base) == 1:
        return base if exponent % 2 else 1
    return 0 if base else None
