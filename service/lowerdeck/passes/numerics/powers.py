"""Powers: products for a small constant exponent, and for f32 any other by way of f64."""

from __future__ import annotations

import math

from lowerdeck.ir.types import F32, F64, FloatType
from lowerdeck.passes.numerics.exponentials import exp2
from lowerdeck.passes.numerics.logarithms import log2
from lowerdeck.passes.numerics.steps import at_most, nearest_integer, resized, times_sign
from lowerdeck.passes.transforms.expand.reals import Real, sqrt, where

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
    """With the special cases of C's pow."""
    x, y = resized(x, F64), resized(y, F64)
    size = where(abs(x).equals(1), where(x.equals(1) | y.equals(y), 1, y), exp2(y * log2(abs(x))))
    bounded = at_most(abs(y), 2.0**30)  # Every larger f32 is even too.
    is_odd = abs(bounded - 2 * nearest_integer(bounded * 0.5)).equals(1)
    has_no_root = (x < 0) & x.is_finite & nearest_integer(bounded).differs(bounded)
    return where(y.equals(0), 1, where(has_no_root, math.nan, where(is_odd, times_sign(size, x), size)))


def cbrt(x: Real) -> Real:
    x = resized(x, F64)
    return times_sign(exp2(log2(abs(x)) * (1 / 3)), x)
