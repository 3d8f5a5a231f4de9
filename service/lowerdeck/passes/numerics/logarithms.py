"""log and the functions that are made of it. Each splits its argument as 2^e m, with m within a factor √2 of 1."""

from __future__ import annotations

import math
from fractions import Fraction

from lowerdeck.passes.numerics import coefficients
from lowerdeck.passes.numerics.exponentials import LN2
from lowerdeck.passes.numerics.steps import Bits, keeping_tiny, multiply_add, polynomial, times_sign
from lowerdeck.passes.transforms.expand.reals import Real, sqrt, where

_LN10 = Fraction("2.302585092994045684017991454684364208")


def _split_normal(x: Real) -> tuple[Real, Real]:
    """e and m - 1, both exact."""
    format, bits = x.format, Bits.of(x)
    offset = bits - format.encode(math.sqrt(0.5))
    m = (bits - (offset & -(1 << format.fraction_bits))).as_float()
    return (offset >> format.fraction_bits).converted(), m - 1


def split(x: Real) -> tuple[Real, Real]:
    shift, is_subnormal = x.format.fraction_bits, x < 2.0**x.format.min_exponent
    e, f = _split_normal(where(is_subnormal, x * 2.0**shift, x))
    return e - where(is_subnormal, shift, 0), f


def _excess(f: Real) -> Real:
    """log(1 + f) - f. The logarithm is 2 atanh(s) for s = f / (2 + f), and 2s is f - sf."""
    s = f / (f + 2)
    return multiply_add(s * s, polynomial(s * s, coefficients.LOG), -f) * s


def at_the_ends(x: Real, result: Real) -> Real:
    """`result` where x is positive and finite, and elsewhere what every logarithm gives."""
    return where(x > 0, where(x < math.inf, result, x), where(x.equals(0), -math.inf, math.nan))


def log(x: Real) -> Real:
    e, f = split(x)
    return at_the_ends(x, multiply_add(e, LN2, f + _excess(f)))


def log2(x: Real) -> Real:
    e, f = split(x)
    return at_the_ends(x, multiply_add(f + _excess(f), 1 / LN2, e))


def log10(x: Real) -> Real:
    """Each constant is a short head and a tail, so that little but the last sum is rounded: log10(1000) is 3."""
    e, f = split(x)
    of_e, of_f = Fraction(1233, 4096), Fraction(7, 16)
    tails = multiply_add(e, LN2 / _LN10 - of_e, multiply_add(f, 1 / _LN10 - of_f, _excess(f) * (1 / _LN10)))
    return at_the_ends(x, multiply_add(e, of_e, multiply_add(f, of_f, tails)))


def log1p(x: Real) -> Real:
    """log(1 + x), and to first order what the rounding of that sum lost."""
    total = x + 1
    e, f = _split_normal(total)
    lost = (x - (total - 1)) / total
    return keeping_tiny(x, at_the_ends(total, multiply_add(e, LN2, f + (_excess(f) + lost))))


def _log_of_sum(x: Real, less_one: Real) -> Real:
    """log(1 + less_one), where that sum tends to 2x. Far out it is taken to be 2x, since `less_one` overflows."""
    is_far = x > 2.0 ** (x.format.fraction_bits + 2)
    return log1p(where(is_far, x, less_one)) + where(is_far, LN2, 0)


def asinh(x: Real) -> Real:
    a = abs(x)
    return times_sign(_log_of_sum(a, a + a * a / (1 + sqrt(multiply_add(a, a, 1)))), x)


def acosh(x: Real) -> Real:
    t = x - 1
    return where(x < 1, math.nan, _log_of_sum(x, t + sqrt(multiply_add(t, t, t + t))))


def atanh(x: Real) -> Real:
    a = abs(x)
    return times_sign(0.5 * log1p((a + a) / (1 - a)), x)
