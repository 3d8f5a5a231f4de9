"""Fits the polynomials of passes/numerics/, and prints coefficients.py.

Run it from the repository's root:
    python scripts/fit_polynomials.py > fitted.py && mv fitted.py service/lowerdeck/passes/numerics/coefficients.py

Each is a weighted minimax fit on a grid, found as a linear program. The coefficients are rounded one at a time, lowest
first, and the rest are fitted again, so that they make up for the rounding.
"""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from scipy.optimize import linprog

mp.mp.dps = 50
POINTS = 300
HALF_LN2 = 0.3467  # with a margin, since the quotient that picks the power of two is itself rounded


class Fit(NamedTuple):
    name: str
    meaning: str
    function: Callable
    weight: Callable  # the relative error of the final result, for a unit of error in the polynomial
    low: float
    high: float
    terms: dict[int, int]  # by the width of the float type


def exp_tail(r):
    return (mp.expm1(r) - r) / r**2


def log_tail(z):
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


def erfc_root(a):
    return mp.root(mp.erfc(a), 8)


def erfc_factor(q):
    a = 3 * (1 + q) / (1 - q)
    return mp.erfc(a) * (1 + 2 * a) * mp.exp(a * a) - 1


def over_root(function):
    return lambda z: function(mp.sqrt(z)) / mp.sqrt(z)


def tail_of(function):
    return lambda z: (over_root(function)(z) - 1) / z


def relative(name, meaning, function, low, high, terms):
    return Fit(name, meaning, function, lambda x: 1 / function(x), low, high, terms)


def exp_weight(r):
    return r * r / mp.exp(r)


def expm1_weight(r):
    return r * r / mp.expm1(r)


FITS = [
    Fit("EXP", "exp(r) = 1 + r + r^2 P(r)", exp_tail, exp_weight, -HALF_LN2, HALF_LN2, {32: 4, 64: 10}),
    Fit("EXPM1", "expm1(r) = r + r^2 P(r)", exp_tail, expm1_weight, -HALF_LN2, HALF_LN2, {32: 5, 64: 11}),
    Fit("EXP2", "2^r = 1 + r P(r)", lambda r: (2**r - 1) / r, lambda r: r / 2**r, -0.5, 0.5, {32: 5, 64: 11}),
    Fit("LOG", "2 atanh(s) = 2s + s^3 P(s^2)", log_tail, lambda z: z / 2, 0, 0.02944, {32: 3, 64: 7}),
    Fit("ERF", "erf(x) = x + x P(x^2)", lambda z: over_root(mp.erf)(z) - 1, lambda z: 1, 0, 1, {32: 6, 64: 12}),
    Fit("ERFC_ROOT", "erfc(a) = P(a)^8", erfc_root, lambda a: 8 * erfc_root(a) ** 7, 1, 4, {32: 7}),
    Fit("ERFC", "erfcx(a) (1 + 2a) = 1 + P((a-3) / (a+3))", erfc_factor, lambda q: 1, -1, 0.81, {32: 12, 64: 25}),
    relative("SIN_PI", "sin(pi f) = f P(f^2), in f64 for a result in f32", over_root(mp.sinpi), 0, 0.2501, {64: 5}),
    Fit("ATAN", "atan(x) = x + x^3 P(x^2)", tail_of(mp.atan), lambda z: z, 0, 1, {32: 8, 64: 20}),
    Fit("ASIN", "asin(x) = x + x^3 P(x^2)", tail_of(mp.asin), lambda z: z, 0, 0.25, {32: 5, 64: 12}),
]


def minimax_step(basis, residual):
    """The combination of the columns of `basis` that is nearest to `residual` at its worst point."""
    orthogonal, triangular = np.linalg.qr(basis)
    scale, ones = np.abs(residual).max(), np.ones((len(residual), 1))
    solution = linprog(
        [0] * basis.shape[1] + [1],
        A_ub=np.block([[orthogonal, -ones], [-orthogonal, -ones]]),
        b_ub=np.concatenate([residual, -residual]) / scale,
        bounds=(None, None),
    )
    return np.linalg.solve(triangular, solution.x[:-1] * scale)


def fitted(fit, width):
    """The coefficients, lowest first, and the largest weighted error."""
    middle, radius = mp.mpf(fit.low + fit.high) / 2, mp.mpf(fit.high - fit.low) / 2
    grid = [middle + radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * POINTS)) for i in range(POINTS)]
    weights, terms = [abs(fit.weight(x)) for x in grid], fit.terms[width]
    basis = np.array([[weight * x**power for power in range(terms)] for x, weight in zip(grid, weights, strict=True)])
    residual = np.array([weight * fit.function(x) for x, weight in zip(grid, weights, strict=True)])
    coefficients = np.array([mp.mpf(0)] * terms)
    for first in range(terms):
        for _ in range(1 if first else 3):  # A step in f64 gains only so many digits.
            step = minimax_step(basis[:, first:].astype(float), residual.astype(float))
            coefficients[first:] += step
            residual -= basis[:, first:] @ step
        rounded = mp.mpf(float(np.dtype(f"f{width // 8}").type(float(coefficients[first]))))
        residual -= basis[:, first] * (rounded - coefficients[first])
        coefficients[first] = rounded
    return list(map(float, coefficients)), float(np.abs(residual).max())


def main():
    print('"""Polynomials by float width, lowest power first. scripts/fit_polynomials.py writes this."""')
    print("\n# fmt: off")
    for fit in FITS:
        print(f"\n# {fit.meaning}, on [{fit.low}, {fit.high}]\n{fit.name} = {{")
        for width in fit.terms:
            coefficients, error = fitted(fit, width)
            numbers = textwrap.indent(textwrap.fill(", ".join(map(repr, coefficients)) + ",", 112), " " * 8)
            print(f"    {width}: (  # error {error:.1e}\n{numbers}\n    ),")
        print("}")
    with mp.workprec(256):
        print(f"\nINVERSE_PI = {int(mp.floor(2**192 / mp.pi)):#x}  # times 2^192")


if __name__ == "__main__":
    main()
