"""The trigonometric functions and their inverses."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

from lowerdeck.ir.types import F32, F64
from lowerdeck.passes.numerics import coefficients
from lowerdeck.passes.numerics.steps import Bits, multiply_add, polynomial, resized, rounder, times_sign
from lowerdeck.passes.transforms.expand.reals import Real, copysign, sqrt, where

_PIECE = 29  # bits of 1/pi whose product with an f32 is exact in f64
_WINDOW = 30  # binades that three pieces serve


def _pieces_of_inverse_pi(skipped: int) -> list[float]:
    """The bits of 1/pi after the first `skipped`: two exact pieces, and the rest."""
    bits, left = coefficients.INVERSE_PI, 192 - skipped
    ends = left, left - _PIECE, left - 2 * _PIECE, 0
    return [(bits % 2**start - bits % 2**end) / 2**192 for start, end in pairwise(ends)]


def _half_turns(x: Real, offset: float) -> tuple[Real, Real]:
    """|x| / pi + offset as n + f, in f64: f, and a number whose sign is that of (-1)^n. x is an f32.

    This is Payne and Hanek's reduction. The larger x is, the more leading bits of 1/pi give only whole turns.
    """
    a = resized(abs(x), F64)
    pieces = [a.arithmetic.real(each) for each in _pieces_of_inverse_pi(0)]
    for skipped in range(_WINDOW, x.format.bias - x.format.fraction_bits, _WINDOW):
        is_below = a < 2.0 ** (skipped + x.format.fraction_bits + 1)
        pieces = [where(is_below, *pair) for pair in zip(pieces, _pieces_of_inverse_pi(skipped), strict=True)]
    high, middle, low = (a * piece for piece in pieces)
    high -= (high + 256 * rounder(a)) - 256 * rounder(a)  # less whole turns
    rough = high + middle + low
    shifted = (rough + offset if offset else rough) + rounder(a)
    n = shifted - rounder(a)
    return (high - (n - offset if offset else n)) + middle + low, (Bits.of(shifted) << 63).as_float()


def sin_pi(f: Real) -> Real:
    return f * polynomial(f * f, coefficients.SIN_PI)


def _odd(result: Real, x: Real) -> Real:
    return times_sign(resized(result, F32), x)


def sin(x: Real) -> Real:
    f, sign = _half_turns(x, 0)
    return _odd(times_sign(sin_pi(f), sign), x)


def cos(x: Real) -> Real:
    f, sign = _half_turns(x, 0.5)
    return resized(times_sign(sin_pi(f), sign), F32)


def tan(x: Real) -> Real:
    f, _ = _half_turns(x, 0)
    return _odd(sin_pi(f) / sin_pi(0.5 - abs(f)), x)


def _odd_series(x: Real, square: Real, table: Mapping[int, Sequence[float]]) -> Real:
    return multiply_add(polynomial(square, table) * square, x, x)


def _first_quadrant(y: Real, x: Real) -> Real:
    """atan(y / x) for positive operands."""
    is_steep = y > x
    ratio = where(is_steep, x, y) / where(is_steep, y, x)
    angle = _odd_series(ratio, ratio * ratio, coefficients.ATAN)
    return where(is_steep, math.pi / 2 - angle, angle)


def atan(x: Real) -> Real:
    return times_sign(_first_quadrant(abs(x), x.arithmetic.real(1)), x)


def atan2(y: Real, x: Real) -> Real:
    # 0 / 0 and inf / inf have angles too.
    angle = where(abs(y).equals(abs(x)), where(y.equals(0), 0, math.pi / 4), _first_quadrant(abs(y), abs(x)))
    return times_sign(where(copysign(1, x) < 0, math.pi - angle, angle), y)


def _reduced_asin(a: Real) -> Real:
    """asin(a) up to 1/2, and beyond that acos(a) / 2, which is asin(sqrt((1 - a) / 2))."""
    square = where(a > 0.5, multiply_add(a, -0.5, 0.5), a * a)
    return _odd_series(where(a > 0.5, sqrt(square), a), square, coefficients.ASIN)


def asin(x: Real) -> Real:
    angle = _reduced_asin(abs(x))
    return times_sign(where(abs(x) > 0.5, multiply_add(angle, -2, math.pi / 2), angle), x)


def acos(x: Real) -> Real:
    angle = times_sign(_reduced_asin(abs(x)), x)
    return where(abs(x) > 0.5, multiply_add(angle, 2, where(x < 0, math.pi, 0)), math.pi / 2 - angle)
