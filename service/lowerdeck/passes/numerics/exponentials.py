"""exp and the functions that are made of it. Each splits its argument as n ln 2 + r, and takes a polynomial of r."""

from __future__ import annotations

import math
from fractions import Fraction

from lowerdeck.ir.types import F32
from lowerdeck.passes.numerics import coefficients
from lowerdeck.passes.numerics.steps import (
    Bits,
    at_most,
    clamp,
    keeping_tiny,
    multiply_add,
    polynomial,
    rounder,
    times_sign,
)
from lowerdeck.passes.transforms.expand.reals import Real, where

LN2 = Fraction("0.693147180559945309417232121458176568")


def _reduce(x: Real, bias: int, tail: Real | None = None) -> tuple[Real, Bits]:
    """r, and bits that end in n + bias. The argument is x + tail, unrounded."""
    shifted = multiply_add(x if tail is None else x + tail, 1 / LN2, rounder(x, bias))
    n = shifted - rounder(x, bias)
    # Few enough bits that the product with n is exact, fused or not.
    unit = 1 << (x.format.fraction_bits - x.format.exponent_bits)
    head = Fraction(round(LN2 * unit), unit)
    rough = multiply_add(n, -head, x)
    r = multiply_add(n, head - LN2, rough) if tail is None else rough + multiply_add(n, head - LN2, tail)
    return r, Bits.of(shifted)


def _power_of_two(biased: Bits) -> Real:
    return (biased << biased.arithmetic.type.format.fraction_bits).as_float()


def _scale(x: Real, twice_biased: Bits) -> Real:
    """x 2^n. Two factors reach past the exponent's range, so that the product overflows or underflows as it should."""
    half = twice_biased >> 1
    return x * _power_of_two(half) * _power_of_two(twice_biased - half)


def _exponent_range(x: Real) -> tuple[float, float]:
    """Beyond these powers of two, a result is 0 or infinite.

    The lower is far past the subnormal numbers, which some processors are slow to make: a masked softmax lands there.
    """
    return -1.75 * x.format.bias, x.format.bias + 3.0


def exp(x: Real, *, doublings: int = 0) -> Real:
    lowest, highest = _exponent_range(x)
    r, n = _reduce(clamp(x, lowest * math.log(2), highest * math.log(2)), 2 * x.format.bias + doublings)
    return _scale(polynomial(r, coefficients.EXP, 1, 1), n)


def exp2(x: Real) -> Real:
    x, shift = clamp(x, *_exponent_range(x)), rounder(x, 2 * x.format.bias)
    shifted = x + shift
    return _scale(polynomial(x - (shifted - shift), coefficients.EXP2, 1), Bits.of(shifted))


def _small_expm1(r: Real) -> Real:
    return multiply_add(r * r, polynomial(r, coefficients.EXPM1), r)


def _scaled_expm1(x: Real, halvings: int) -> Real:
    """expm1(x) / 2^halvings, where 2^(n - halvings) is a normal number."""
    r, n = _reduce(x, x.format.bias - halvings)
    power = _power_of_two(n)
    return multiply_add(power, _small_expm1(r), power - 0.5**halvings)


def _saturation(x: Real) -> float:
    """Where exp(-x) is too small to change 1."""
    return (x.format.fraction_bits + 4) * math.log(2)


def expm1(x: Real) -> Real:
    return keeping_tiny(x, 2 * _scaled_expm1(clamp(x, -_saturation(x), (x.format.bias + 1.25) * math.log(2)), 1))


def sinh(x: Real) -> Real:
    """(t + t / (t + 1)) / 2 for t = expm1|x|, from a quarter of t, which stays finite for as long as the result."""
    quarter = _scaled_expm1(at_most(abs(x), (x.format.bias + 2.25) * math.log(2)), 2)
    return keeping_tiny(x, times_sign(multiply_add(quarter / (quarter + 0.25), 0.5, quarter + quarter), x))


def cosh(x: Real) -> Real:
    half = exp(abs(x), doublings=-1)
    return half + 0.25 / half


def tanh(x: Real) -> Real:
    """h / (h + 1) for h = expm1(2|x|) / 2. Where n is large the result hardly depends on r, so one step finds r."""
    a, shift = at_most(abs(x), _saturation(x) / 2), rounder(x, x.format.bias)
    shifted = multiply_add(a, 2 / LN2, shift)
    r, power = multiply_add(shifted - shift, -LN2 / 2, a), _power_of_two(Bits.of(shifted))
    doubled = {width: [each * 2 ** (k + 1) for k, each in enumerate(row)] for width, row in coefficients.EXPM1.items()}
    h = multiply_add(power, multiply_add(r * r, polynomial(r, doubled), r), multiply_add(power, 0.5, -0.5))
    return times_sign(h / (h + 1), x)


def _positive_erfc(a: Real) -> Real:
    """exp(-a^2) times a smooth factor. The square is taken in two parts, since exp would magnify its rounding."""
    format = a.format
    a = at_most(a, math.sqrt((format.bias + format.fraction_bits + 2) * math.log(2)))
    head = (Bits.of(a) & -(1 << (format.fraction_bits // 2 + 1))).as_float()
    r, n = _reduce(-head * head, 2 * format.bias, tail=(head - a) * (head + a))
    # (a - 3) / (a + 3), in a form that is accurate near -1, where the polynomial is steep.
    factor = polynomial(multiply_add(a / (a + 3), 2, -1), coefficients.ERFC)
    growth, inverse = _small_expm1(r), 1 / multiply_add(a, 2, 1)
    return _scale(multiply_add(multiply_add(factor, growth, factor) + growth, inverse, inverse), n)


def erfc(x: Real) -> Real:
    positive = _positive_erfc(abs(x))
    return where(x < 0, 2 - positive, positive)


def erf(x: Real) -> Real:
    if x.arithmetic.type is F32:
        a = at_most(abs(x), 4)
        root = polynomial(a, coefficients.ERFC_ROOT)
        fourth = (root * root) * (root * root)
        far = multiply_add(-fourth, fourth, 1)
    else:
        a = abs(x)
        far = 1 - _positive_erfc(a)
    return times_sign(where(a > 1, far, multiply_add(polynomial(a * a, coefficients.ERF), a, a)), x)
