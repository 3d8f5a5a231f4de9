"""Powers: products for a small constant exponent, and for f32 any other by way of f64."""

from __future__ import annotations

import math

from lowerdeck.ir.types import F32, F64, FloatType
from lowerdeck.passes.numerics.exponentials import exp2
from lowerdeck.passes.numerics.logarithms import log2
from lowerdeck.passes.numerics.steps import resized, round_to_even, times_sign
from lowerdeck.passes.transforms.expand.reals import Real, copysign, sqrt, where

# x^5 has four roundings. A reciprocal of a product could be 0 where the power is a subnormal number.
_IN_OWN_TYPE = range(-1, 6)
_IN_F64 = range(-64, 65)


def is_by_products(exponent: float, type: FloatType) -> bool:
    """Whether `constant_power` is accurate enough."""
    return abs(exponent) == 0.5 or exponent in (_IN_F64 if type is F32 else _IN_OWN_TYPE)


def constant_power(x: Real, exponent: float) -> Real:
    if abs(exponent) == 0.5:
        root = where(x.equals(-math.inf), math.inf, abs(sqrt(x)))
        return root if exponent > 0 else 1 / root
    return _product(x if exponent in _IN_OWN_TYPE else resized(x, F64), int(exponent))


def _product(x: Real, count: int) -> Real:
    if count <= 1:
        return x if count == 1 else 1 / _product(x, -count) if count else x.arithmetic.real(1)
    half = _product(x, count // 2)
    return half * half * x if count % 2 else half * half


def power(x: Real, y: Real) -> Real:
    size = exp2(resized(y, F64) * log2(resized(abs(x), F64)))
    return signed_power(x, y, resized(size, F32))


def signed_power(x: Real, y: Real, size: Real) -> Real:
    """x^y from exp(y log|x|), with the special cases of C's pow."""
    size = where(x.equals(1) | (x.equals(-1) & y.is_infinite) | y.equals(0), 1, size)
    is_odd = abs(y - 2 * round_to_even(y * 0.5)).equals(1)
    has_no_root = (x < 0) & x.is_finite & round_to_even(y).differs(y)
    return where(has_no_root, math.nan, where(is_odd, copysign(size, x), size))


def cbrt(x: Real) -> Real:
    x = resized(x, F64)
    return times_sign(exp2(log2(abs(x)) * (1 / 3)), x)
