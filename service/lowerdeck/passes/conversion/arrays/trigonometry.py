"""The hyperbolic and the inverse trigonometric functions, as rows of the table.

The complex ones take and give the parts of a number in f64. They follow W. Kahan, "Branch cuts for complex elementary
functions" (1987), except that, as in XLA, the cuts of asin, acos, asinh and acosh take -0 for +0.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf, log, pi

from lowerdeck.ir.types import F64
from lowerdeck.passes.conversion.arrays.scalar import FUNCTIONS, Function, Scalar, where

Parts = tuple[Scalar, Scalar]

_HUGE = 2.0**500  # 1 is negligible beside it, and its square is still finite


def _on_parts(formula: Callable[[Scalar, Scalar], Parts]) -> Callable[[Scalar], Scalar]:
    def function(z: Scalar) -> Scalar:
        real, imag = formula(z.call("real").astype(F64), z.call("imag").astype(F64))
        return real.call("complex", imag).astype(z.dtype)

    return function


def _root(x: Scalar, y: Scalar) -> Parts:
    root = x.call("complex", y).call("sqrt")
    return root.call("real"), root.call("imag")


def _is_huge(x: Scalar, y: Scalar) -> Scalar:
    return (abs(x) > _HUGE) | (abs(y) > _HUGE)


def _half_modulus(x: Scalar, y: Scalar) -> Scalar:
    return abs((x / 2).call("complex", y / 2))


def _signed_as(sign: Scalar, x: Scalar) -> Scalar:
    return where(sign < 0, -x, x)


def _asin_acos_kernel(x: Scalar, y: Scalar) -> Parts:
    """The real part of sqrt(1 - z^2), and the size of the imaginary part of asin z."""
    x, y = abs(x), abs(y)
    (a, b), (c, d) = _root(1 - x, y), _root(1 + x, y)
    is_huge = _is_huge(x, y)
    far = _half_modulus(x, y).call("log") + log(4)
    return where(is_huge, y, a * c + b * d), where(is_huge, far, (a * d + b * c).call("asinh"))


def _asin(x: Scalar, y: Scalar) -> Parts:
    adjacent, height = _asin_acos_kernel(x, y)
    return x.call("atan2", adjacent), _signed_as(y, height)


def _acos(x: Scalar, y: Scalar) -> Parts:
    adjacent, height = _asin_acos_kernel(x, y)
    return adjacent.call("atan2", x), _signed_as(y, -height)


def _asinh(x: Scalar, y: Scalar) -> Parts:
    return _asin(y, x)[::-1]


def _acosh(x: Scalar, y: Scalar) -> Parts:
    adjacent, height = _asin_acos_kernel(x, y)
    return height, _signed_as(y, adjacent.call("atan2", x))


def _atanh(x: Scalar, y: Scalar) -> Parts:
    size, half, is_huge = abs(x), _half_modulus(x, y), _is_huge(x, y)
    real = (4 * size / ((1 - size) * (1 - size) + y * y)).call("log1p") / 4
    real = where(size.eq(1) & (abs(y) < 1 / _HUGE), (log(2) - abs(y).call("log")) / 2, real)
    real = where(is_huge, where(half.eq(inf), 0, size / half / half / 4), real)
    imag = (2 * y).call("atan2", (1 - size) * (1 + size) - y * y) / 2
    return real.call("copysign", x), where(is_huge & y.eq(y), y.like(pi / 2).call("copysign", y), imag)


def _atan(x: Scalar, y: Scalar) -> Parts:
    return _atanh(y, x)[::-1]


def _times(name: str, x: Scalar, factor: Scalar) -> Scalar:
    """sinh x or cosh x times a sine or a cosine. The product may be finite where the first factor overflows."""
    root = (abs(x) / 2).call("exp")
    large = (root.call("copysign", x) if name == "sinh" else root) / 2 * factor * root
    return where(
        factor.eq(0),
        _signed_as(x, factor) if name == "sinh" else factor,
        where(abs(x) > 700, large, x.call(name) * factor),
    )


def _sinh(x: Scalar, y: Scalar) -> Parts:
    return _times("sinh", x, y.call("cos")), _times("cosh", x, y.call("sin"))


def _cosh(x: Scalar, y: Scalar) -> Parts:
    return _times("cosh", x, y.call("cos")), _times("sinh", x, y.call("sin"))


_FORMULAS = {
    "asin": _asin,
    "acos": _acos,
    "atan": _atan,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    "sinh": _sinh,
    "cosh": _cosh,
}
FUNCTIONS.update({name: Function(float=f"math.{name}", complex=_on_parts(each)) for name, each in _FORMULAS.items()})
FUNCTIONS["asin_acos_kernel"] = Function(complex=_on_parts(_asin_acos_kernel))
