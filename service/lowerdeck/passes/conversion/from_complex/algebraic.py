"""Complex arithmetic and roots. No formula branches, so a loop of them can be vectorised.

Infinities, NaNs and the signs of zeros follow Annex G of the C standard.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from math import inf, nan

from lowerdeck.passes.transforms.expand import reals
from lowerdeck.passes.transforms.expand.reals import Condition, Real, Term, copysign, larger, where

_TWO = Fraction(2)


@dataclass(frozen=True, eq=False)
class Complex:
    re: Real
    im: Real

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Complex) -> Complex:
        """The plain product, as in NumPy and XLA: an infinite factor may give NaNs."""
        return Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def conjugate(self) -> Complex:
        return Complex(self.re, -self.im)

    def times_i(self) -> Complex:
        return Complex(-self.im, self.re)

    def over_i(self) -> Complex:
        return Complex(self.im, -self.re)

    def scaled(self, factor: Term) -> Complex:
        return Complex(self.re * factor, self.im * factor)

    def over(self, divisor: Real) -> Complex:
        return Complex(self.re / divisor, self.im / divisor)

    def unless(self, condition: Condition, re: Term, im: Term) -> Complex:
        """Selects `re + i im` where the condition holds, and this number elsewhere."""
        return Complex(where(condition, re, self.re), where(condition, im, self.im))

    def equals(self, other: Complex) -> Condition:
        return self.re.equals(other.re) & self.im.equals(other.im)

    def differs(self, other: Complex) -> Condition:
        return self.re.differs(other.re) | self.im.differs(other.im)

    @property
    def norm(self) -> Real:
        """The square of the modulus."""
        return self.re * self.re + self.im * self.im

    @property
    def larger_part(self) -> Real:
        return larger(abs(self.re), abs(self.im))

    @property
    def is_zero(self) -> Condition:
        return self.re.equals(0) & self.im.equals(0)

    @property
    def is_infinite(self) -> Condition:
        """Whether either part is infinite, even if the other is NaN."""
        return self.re.is_infinite | self.im.is_infinite

    @property
    def is_finite(self) -> Condition:
        return self.re.is_finite & self.im.is_finite


def safe_scale(size: Real) -> Real:
    """A power of four that brings `size` to where its square neither overflows nor underflows."""
    eighth = (size.format.bias + 1) // 8
    bound, step = _TWO ** (3 * eighth), _TWO ** (6 * eighth)
    return where(size > bound, 1 / step, where(size < 1 / bound, step, 1))


def scaled_modulus(z: Complex) -> tuple[Real, Real]:
    """|z| times a power of four, and that power."""
    scale = safe_scale(z.larger_part)
    return where(z.is_infinite, inf, reals.sqrt(z.scaled(scale).norm)), scale


def modulus(z: Complex) -> Real:
    size, scale = scaled_modulus(z)
    return size / scale


def angle(z: Complex) -> Real:
    return reals.atan2(z.im, z.re)


def _direction(z: Complex) -> Complex:
    """The direction of an infinite number: 1 for each infinite part and 0 for the other, with their signs."""
    return Complex(*(copysign(where(part.is_infinite, 1, 0), part) for part in (z.re, z.im)))


def sign(z: Complex) -> Complex:
    size, scale = scaled_modulus(z)
    on_axis = z.is_zero | (z.is_infinite & (z.re.is_finite | z.im.is_finite))
    axis = _direction(z)
    return z.scaled(scale).over(size).unless(on_axis, axis.re, axis.im)


def divide_plainly(z: Complex, w: Complex) -> Complex:
    return (z * w.conjugate()).over(w.norm)


def divide(z: Complex, w: Complex) -> Complex:
    """Smith's method, with the operands scaled away from both ends of the range as Baudin and Smith propose."""
    z_scale, w_scale = _division_scale(z), _division_scale(w)
    quotient = _smith(z.scaled(z_scale), w.scaled(w_scale)).scaled(w_scale / z_scale)
    by_zero = z.scaled(copysign(inf, w.re))
    infinite = (_direction(z) * w.conjugate()).scaled(inf)
    toward = z * _direction(w).conjugate()
    is_lost = quotient.re.is_nan & quotient.im.is_nan
    return (
        quotient.unless(w.is_zero, by_zero.re, by_zero.im)
        .unless(is_lost & z.is_infinite & w.is_finite & (w.larger_part > 0), infinite.re, infinite.im)
        .unless(z.is_finite & w.is_infinite, copysign(0, toward.re), copysign(0, toward.im))
    )


def _division_scale(z: Complex) -> Real:
    size, format = z.larger_part, z.re.format
    lift = _TWO ** (2 * (format.fraction_bits + 1))
    return where(size > _TWO ** (format.bias - 1), 0.25, where(size < lift * _TWO**-format.bias, lift, 1))


def _smith(z: Complex, w: Complex) -> Complex:
    is_steep = abs(w.re) < abs(w.im)  # then both are divided by i, so that the ratio is at most 1
    z, w = z.unless(is_steep, z.im, -z.re), w.unless(is_steep, w.im, -w.re)
    ratio = w.im / w.re
    has_underflowed = abs(ratio) < _TWO**ratio.format.min_exponent

    def times_ratio(x: Real) -> Real:
        return where(has_underflowed, x * w.im / w.re, x * ratio)

    return Complex(z.re + times_ratio(z.im), z.im - times_ratio(z.re)).over(w.re + w.im * ratio)


def sqrt(z: Complex) -> Complex:
    """The larger part of the root comes from a sum, and the smaller from a quotient, so that nothing cancels."""
    size, scale = scaled_modulus(z)
    large = reals.sqrt((abs(z.re) * scale + size) * 0.5) / reals.sqrt(scale)
    small = abs(z.im) / (2 * large)
    is_left = z.re < 0
    root = Complex(where(is_left, small, large), copysign(where(is_left, large, small), z.im))
    return root.unless(z.is_zero, 0, z.im).unless(z.im.is_infinite, inf, z.im)


def rsqrt(z: Complex) -> Complex:
    size, scale = scaled_modulus(z)
    root_size = reals.sqrt(size) / reals.sqrt(scale)
    inverse = sqrt(z).conjugate().over(root_size).over(root_size)
    return inverse.unless(z.is_zero, inf, nan).unless(z.is_infinite, 0, copysign(0, -z.im))
