"""The special functions of real numbers, as rows of the table. At a pole, each gives what XLA does.

Those that sum a series work in f64 whatever the operand's type. The series are those of the NIST Digital Library of
Mathematical Functions (DLMF), and their coefficients are worked out here, exactly, when they are first needed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from math import inf, nan, pi

from lowerdeck.ir.types import F32, F64, FloatType, IntegerType
from lowerdeck.passes.conversion.arrays.builder import Arrays
from lowerdeck.passes.conversion.arrays.scalar import FUNCTIONS, Function, Scalar, where

_EULER = 0.5772156649015329
_DIGAMMA_ROOT = Fraction("1.461632144968362341262659542325721328468")
_LARGE = 10  # from here on, ten terms of an asymptotic series reach f64's precision

# M. Giles, "Approximating the erfinv function" (2010): the two polynomials for f32, from the constant term up.
_GILES_CENTRE = (
    *(1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087),
    *(-4.39150654e-06, -3.5233877e-06, 3.43273939e-07, 2.81022636e-08),
)
_GILES_TAIL = (
    *(2.83297682, 1.00167406, 0.00943887047, -0.0076224613, 0.00573950773),
    *(-0.00367342844, 0.00134934322, 0.000100950558, -0.000200214257),
)


@functools.cache
def _bernoulli(n: int) -> Fraction:
    return -sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction()) / (n + 1) if n else Fraction(1)


@functools.cache
def _zeta_constant(s: int, q: Fraction) -> float:
    """Hurwitz's zeta function, by the same summation as `_zeta_of_positive`."""
    a = q + 20
    tail = (_bernoulli(k) / math.factorial(k) * math.perm(s + k - 2, k - 1) / a ** (s + k - 1) for k in range(2, 16, 2))
    return math.fsum([*((q + k) ** -s for k in range(20)), a ** (1 - s) / (s - 1), a**-s / 2, *tail])


def _polynomial(x: Scalar, coefficients: Sequence[float | Fraction]) -> Scalar:
    """The constant term comes first."""
    *lower, highest = map(float, coefficients)
    return functools.reduce(lambda total, each: total * x + each, reversed(lower), x.like(highest))


def _in_f64(formula: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda *xs: formula(*(x.astype(F64) for x in xs)).astype(xs[0].dtype)


def _is_integer(x: Scalar) -> Scalar:
    return x.eq(x.call("floor"))


def _lgamma(x: Scalar) -> Scalar:
    size = where(x <= -0.5, -x, x)
    direct = where(size < _LARGE, _lgamma_of_small(size), _stirling(size))
    sine = abs((pi * (x - x.call("roundeven"))).call("sin"))
    reflected = (pi / (size * sine)).call("log") - direct  # DLMF 5.5.3
    return where(abs(x).eq(inf) | ((x <= 0) & _is_integer(x)), inf, where(x <= -0.5, reflected, direct))


def _lgamma_of_small(x: Scalar) -> Scalar:
    """The series about 2 (DLMF 5.7.3), moved by whole steps. It keeps its relative accuracy at the zeros, 1 and 2."""
    n = x.call("roundeven")
    z = x - n
    series = [1 - _EULER, *((-1) ** k * _zeta_constant(k, Fraction(2)) / k for k in range(2, 28))]
    steps = where(n > 1, 1, where(n > 0, x, abs(x) * (1 + x)))
    for i in range(2, _LARGE):
        steps = where(n > i, steps * (z + i), steps)
    return z * _polynomial(z, series) + where(n > 1, x.like(1), -1) * steps.call("log")


def _stirling(x: Scalar) -> Scalar:
    """DLMF 5.11.1."""
    series = _polynomial(1 / (x * x), [_bernoulli(k) / (k * (k - 1)) for k in range(2, 18, 2)]) / x
    return (x - 0.5) * (x.call("log") - 1) + ((math.log(2 * pi) - 1) / 2 + series)


def _digamma(x: Scalar) -> Scalar:
    size = where(x < 0, 1 - x, x)
    series = _polynomial(1 / (size * size), [0, *(_bernoulli(k) / k for k in range(2, 18, 2))])  # DLMF 5.11.2
    direct = where(size < _LARGE, _digamma_of_small(size), size.call("log") - (0.5 / size + series))
    reflected = direct - pi / (pi * (x - x.call("roundeven"))).call("tan")  # DLMF 5.5.4
    return where((x <= 0) & _is_integer(x), nan, where(x < 0, reflected, direct))


def _digamma_of_small(x: Scalar) -> Scalar:
    """Taylor's series about the positive zero, moved by whole steps."""
    steps = x.call("floor") - 1
    root = float(_DIGAMMA_ROOT)
    distance = (x - steps - root) - float(_DIGAMMA_ROOT - Fraction(root))
    total = distance * _polynomial(distance, [(-1) ** k * _zeta_constant(k, _DIGAMMA_ROOT) for k in range(2, 40)])
    for i in range(1, _LARGE - 1):
        total = where(steps >= i, total + 1 / (x - i), total)
    return where(x < 1, total - 1 / x, total)


def _zeta(s: Scalar, q: Scalar, unit: Scalar | None = None) -> Scalar:
    """The sum of ((q + k) / unit) ** -s over all k >= 0."""
    unit = s.like(1) if unit is None else unit
    is_even = _is_integer(s / 2)

    def of_negative() -> Scalar:
        """The terms below zero are the difference of two sums."""
        below = _zeta_of_positive(s, q.call("ceil") - q, unit) - _zeta_of_positive(s, 1 - q, unit)
        total = _zeta_of_positive(s, q - q.call("floor"), unit) + where(is_even, below, -below)
        return where(_is_integer(s), total, nan)

    (total,) = Arrays(s.builder).cond(q <= 0, of_negative, lambda: _zeta_of_positive(s, q, unit))
    is_pole = (q <= 0) & _is_integer(q)
    return where(s.eq(1) | (is_pole & is_even), inf, where((s < 1) | is_pole, nan, total))


def _zeta_of_positive(s: Scalar, q: Scalar, unit: Scalar) -> Scalar:
    """The first terms one by one, and the rest by Euler and Maclaurin's formula (DLMF 25.11.5)."""
    a = q + _LARGE
    series = s.like(0)
    for k in range(20, 0, -2):
        higher = series * ((s + (k - 1)) / a) * ((s + k) / a)
        series = higher + float(_bernoulli(k) / math.factorial(k))
    power = (a / unit) ** (1 - s)
    rest = where(power.eq(0), 0, power * unit * (1 / (s - 1) + (0.5 + s / a * series) / a))

    def add_term(i: Scalar, total: Scalar) -> Scalar:
        return total + ((q + (_LARGE - 1 - i).astype(F64)) / unit) ** -s

    total: Scalar = Arrays(s.builder).for_loop(0, _LARGE, add_term, rest)[0]
    return total


def _polygamma(n: Scalar, x: Scalar) -> Scalar:
    def of_higher_order() -> Scalar:
        """DLMF 25.11.12. Spreading n! over the terms keeps it from overflowing where the sum underflows."""
        size = _zeta(n + 1, x, (_lgamma(n + 1) / (n + 1)).call("exp"))
        return where(_is_integer(n / 2), -size, size)

    (result,) = Arrays(x.builder).cond(n.eq(0), lambda: _digamma(x), of_higher_order)
    return where(_is_integer(n) & (n >= 0), result, nan)


def _bessel_i1e(x: Scalar) -> Scalar:
    """The power series (DLMF 10.25.2), whose terms are all positive, or the asymptotic one (DLMF 10.40.1)."""
    size = abs(x)
    near = _polynomial(x * x, [Fraction(1, 2 * 4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(36)])
    terms = [math.prod(Fraction((2 * j - 1) ** 2 - 4, 8 * j) for j in range(1, k + 1)) for k in range(24)]
    far = _polynomial(1 / size, terms) / math.sqrt(2 * pi) / size.call("sqrt")
    return where(size < 20, near * size * (-size).call("exp"), far).call("copysign", x)


def _erf_inv(x: Scalar) -> Scalar:
    size = abs(x)
    w = -((1 - size) * (1 + size)).call("log")
    y = size * where(w < 5, _polynomial(w - 2.5, _GILES_CENTRE), _polynomial(w.call("sqrt") - 3, _GILES_TAIL))
    if x.dtype is not F32:
        t = -(1 - size).call("log")
        y = where(w < 16, y, (t - 0.5 * (pi * t).call("log")).call("sqrt"))  # Giles's range ends where f32's does
        for _ in range(2):  # Halley's method
            excess = where(size < 0.5, y.call("erf") - size, (1 - size) - y.call("erfc"))
            step = excess * (y * y).call("exp") * (math.sqrt(pi) / 2)
            y = y - step / (1 + y * step)
    return where(size.eq(1), inf, y).call("copysign", x)


def _next_after(x: Scalar, y: Scalar) -> Scalar:
    assert isinstance(x.dtype, FloatType)
    format = x.dtype.format
    wide, target = (each.astype(F32) if x.width < F32.width else each for each in (x, y))
    bits = where((wide < target).eq(wide > 0), x.bits + 1, x.bits - 1)
    if format.is_signed:
        bits = where(wide.eq(0), where(target < 0, bits.like(format.sign_bit + 1), 1), bits)
    if format.specials == "nan_at_minus_zero":
        bits = where(bits.eq(format.sign_bit), 0, bits)
    return where(wide.ne(wide), x, where(wide.eq(target) | target.ne(target), y, bits.view(x.dtype)))


def _multiply_high(x: Scalar, y: Scalar) -> Scalar:
    wide = IntegerType(2 * x.width, "unsigned")
    return ((x.astype(wide) * y.astype(wide)) >> x.width).astype(x.dtype)


def _square(x: Scalar) -> Scalar:
    return x * x


def _complex_square(z: Scalar) -> Scalar:
    """Factored, so that the real part neither cancels nor overflows early."""
    x, y = z.call("real"), z.call("imag")
    return where(x.call("is_finite") & abs(x).eq(abs(y)), 0, (x - y) * (x + y)).call("complex", 2 * (x * y))


FUNCTIONS.update(
    lgamma=Function(float=_in_f64(_lgamma)),
    digamma=Function(float=_in_f64(_digamma)),
    polygamma=Function(float=_in_f64(_polygamma)),
    zeta=Function(float=_in_f64(_zeta)),
    bessel_i1e=Function(float=_in_f64(_bessel_i1e)),
    erfc=Function(float="math.erfc"),
    erf_inv=Function(float=_erf_inv),
    next_after=Function(float=_next_after, keeps_narrow_floats=True),
    multiply_high=Function(integer=_multiply_high),
    square=Function(None, _square, None, _square, _complex_square),
    is_inf=Function(float=lambda x: abs(x).eq(inf)),
    is_pos_inf=Function(float=lambda x: x.eq(inf)),
    is_neg_inf=Function(float=lambda x: x.eq(-inf)),
)
