"""Complex exponentials, logarithms and trigonometry, under the same rules as `algebraic`."""

from __future__ import annotations

import math
from math import inf, nan

from lowerdeck.passes.conversion.from_complex.algebraic import Complex, angle, safe_scale, scaled_modulus, sqrt
from lowerdeck.passes.transforms.expand import reals
from lowerdeck.passes.transforms.expand.reals import Condition, Real, copysign, fma, larger, where

_LN_2 = math.log(2)


def _product(x: Real, y: Real) -> Real:
    """x y, but a zero factor gives zero even when the other is infinite or NaN."""
    return where(x.equals(0) | y.equals(0), copysign(0, x) * copysign(1, y), x * y)


def _exp_may_overflow(x: Real) -> Condition:
    return x > math.floor(x.format.bias * _LN_2)


def _times_exp(factor: Real, x: Real, share: float = 1) -> Real:
    """factor * share * e^x, which may be finite where e^x is not."""
    is_large = _exp_may_overflow(x)
    power = reals.exp(where(is_large, x * 0.25, x))
    first = _product(factor, power if share == 1 else power * share)
    return where(is_large & factor.differs(0), first * power * power * power, first)


def exp(z: Complex) -> Complex:
    x, y = z.re, z.im
    has_no_angle = y.is_not_finite
    result = Complex(_times_exp(reals.cos(y), x), _times_exp(reals.sin(y), x)).unless(has_no_angle, nan, nan)
    return result.unless(has_no_angle & x.equals(inf), inf, nan).unless(has_no_angle & x.equals(-inf), 0, 0)


def expm1(z: Complex) -> Complex:
    power, half_sine = exp(z), reals.sin(z.im * 0.5)
    near_zero = reals.expm1(z.re) * reals.cos(z.im) - 2 * half_sine * half_sine
    return Complex(where(abs(z.re) < 1, near_zero, power.re - 1), power.im)


def _plus_norm(first: Real, z: Complex) -> Real:
    """first + |z|^2 in twice the precision, for when they nearly cancel."""
    total, errors = first, []
    for part in (z.re, z.im):
        square = part * part
        previous, total = total, total + square
        added = total - previous
        errors.append((previous - (total - added)) + (square - added) + fma(part, part, -square))
    return total + (errors[0] + errors[1])


def _log(z: Complex, norm_less_one: Real) -> Complex:
    size, scale = scaled_modulus(z)
    is_near_one = abs(norm_less_one) < 0.5
    return Complex(where(is_near_one, reals.log1p(norm_less_one) * 0.5, reals.log(size) - reals.log(scale)), angle(z))


def log(z: Complex) -> Complex:
    return _log(z, _plus_norm(z.re.arithmetic.real(-1), z))


def log1p(z: Complex) -> Complex:
    return _log(Complex(1 + z.re, z.im), _plus_norm(2 * z.re, z))


def power(z: Complex, w: Complex) -> Complex:
    """exp(w log z). For a real exponent the modulus is a real power, which is exact more often."""
    logarithm = log(z)
    turn = _product(w.re, logarithm.im) + _product(w.im, logarithm.re)
    result = exp(Complex(_product(w.re, logarithm.re) - _product(w.im, logarithm.im), turn))
    size, scale = scaled_modulus(z)
    length = reals.power(size, w.re)
    is_plain = w.im.equals(0) & scale.equals(1) & length.is_finite & turn.is_finite
    at_zero = where(w.re > 0, z.re.arithmetic.real(0), nan)
    return (
        result.unless(is_plain, length * reals.cos(turn), length * reals.sin(turn))
        .unless(z.is_zero, at_zero, at_zero)
        .unless(w.is_zero | (z.re.equals(1) & z.im.equals(0)), 1, 0)
    )


def _times_cosh(factor: Real, x: Real) -> Real:
    return where(_exp_may_overflow(abs(x)), _times_exp(factor, abs(x), 0.5), _product(factor, reals.cosh(x)))


def _times_sinh(factor: Real, x: Real) -> Real:
    far = _times_exp(factor, abs(x), 0.5) * copysign(1, x)
    return where(_exp_may_overflow(abs(x)), far, _product(factor, reals.sinh(x)))


def sin(z: Complex) -> Complex:
    x, y = z.re, z.im
    result = Complex(_times_cosh(reals.sin(x), y), _times_sinh(reals.cos(x), y))
    return result.unless(x.is_not_finite & y.is_infinite, nan, inf)


def cos(z: Complex) -> Complex:
    x, y = z.re, z.im
    result = Complex(_times_cosh(reals.cos(x), y), -_times_sinh(reals.sin(x), y))
    return result.unless(x.is_not_finite & y.is_infinite, inf, nan)


def tanh(z: Complex) -> Complex:
    """Kahan's formula. Far from the imaginary axis the real part rounds to 1, and sinh would overflow."""
    x, y = z.re, z.im
    tangent, sine = reals.tan(y), reals.sinh(x)
    secant_squared = 1 + tangent * tangent
    divisor = 1 + secant_squared * sine * sine
    result = Complex(secant_squared * reals.sqrt(1 + sine * sine) * sine, tangent).over(divisor)
    decay = reals.exp(-abs(x))
    is_far = (abs(x) > math.ceil((x.format.fraction_bits + 5) * _LN_2 / 2)) & y.is_finite
    result = result.unless(is_far, copysign(1, x), 4 * tangent / secant_squared * decay * decay)
    result = result.unless(x.is_infinite & y.is_not_finite, copysign(1, x), copysign(0, y))
    return Complex(where(x.equals(0), x, result.re), where(y.equals(0), y, result.im))


def tan(z: Complex) -> Complex:
    return tanh(z.times_i()).over_i()


def atan2(y: Complex, x: Complex) -> Complex:
    """-i log(u / sqrt(u v)), where u = x + iy and v = x - iy. For real operands it is the real function."""
    is_real, real_angle = y.im.equals(0) & x.im.equals(0), reals.atan2(y.re, x.re)
    scale = safe_scale(larger(x.larger_part, y.larger_part))
    x, y = x.scaled(scale), y.scaled(scale)
    u, v = x + y.times_i(), x - y.times_i()
    turn = angle(u * sqrt(x * x + y * y).conjugate())
    # A small angle is half that of u / v, whose parts do not cancel.
    small_turn = reals.atan2(2 * (x.re * y.re + x.im * y.im), x.norm - y.norm) * 0.5
    gap = 4 * (x.re * y.im - x.im * y.re)  # |v|^2 - |u|^2
    stretch = copysign(reals.log1p(abs(gap) / where(gap < 0, v.norm, u.norm)) * 0.25, gap)
    return Complex(where(abs(turn) < 0.5, small_turn, turn), stretch).unless(is_real, real_angle, 0)
