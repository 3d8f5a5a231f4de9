"""test-math-polynomial-approximation: polynomials for the ops and types that upstream's pass takes.

Programs that were written for it print its results, so it follows upstream's methods where those show in six digits.
The other functions are those of approximate-math.
"""

from __future__ import annotations

from functools import partial
from math import nan, pi

from lowerdeck.dialects import math
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import BF16, F16, F32, F64, scalar_of
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.numerics import angles, exponentials, logarithms
from lowerdeck.passes.numerics.approximate import IN_F32, Formula, has_fixed_shape, replace_by_formula
from lowerdeck.passes.numerics.exponentials import LN2
from lowerdeck.passes.numerics.steps import multiply_add, polynomial, resized, round_to_even, times_sign
from lowerdeck.passes.transforms.expand.reals import Real, where

# log(1 + f) = f - f^2 / 2 + f^3 P(f), with the coefficients that the Cephes library published.
_CEPHES_LOG = {
    32: (
        *(3.3333331174e-1, -2.4999993993e-1, 2.0000714765e-1, -1.6668057665e-1, 1.4249322787e-1),
        *(-1.2420140846e-1, 1.1676998740e-1, -1.1514610310e-1, 7.0376836292e-2),
    )
}


def _logarithm(x: Real, *, is_binary: bool) -> Real:
    e, f = logarithms.split(x)
    of_fraction = f + multiply_add(f * f, -0.5, polynomial(f, _CEPHES_LOG) * (f * f * f))
    result = multiply_add(of_fraction, 1 / LN2, e) if is_binary else multiply_add(e, LN2, of_fraction)
    return logarithms.at_the_ends(x, result)


def _atan2(y: Real, x: Real) -> Real:
    return where(x.equals(0) & y.equals(0), nan, angles.atan2(y, x))


def _flushed_exp(x: Real) -> Real:
    result = exponentials.exp(x)
    return where(result < 2.0**x.format.min_exponent, 0, result)


def _rough_sine(x: Real, offset: float) -> Real:
    """sin(x + offset pi), with x / pi rounded to f32: the f32 nearest to pi has the sine 0."""
    turns = resized(x * (1 / pi), F64) + offset
    n = round_to_even(turns)
    sign = 0.25 - abs(n * 0.5 - round_to_even(n * 0.5))  # negative for an odd n
    return times_sign(angles.sin_pi(turns - n), sign)


_AS_THEY_ARE = (
    *(math.ExpM1Op, math.TanhOp, math.ErfOp, math.ErfcOp, math.Log1pOp, math.CbrtOp),
    *(math.AsinOp, math.AcosOp, math.AtanOp),
)
_FORMULAS: dict[type[Operation], Formula] = {
    **{op: IN_F32[op] for op in _AS_THEY_ARE},
    math.LogOp: partial(_logarithm, is_binary=False),
    math.Log2Op: partial(_logarithm, is_binary=True),
    math.Atan2Op: _atan2,
    math.ExpOp: _flushed_exp,
    math.SinOp: lambda x: _rough_sine(x, 0),
    math.CosOp: lambda x: _rough_sine(x, 0.5),
}


class PolynomialApproximation(Pass, name="test-math-polynomial-approximation"):
    """Rewrites math functions on f32 and narrower as polynomials, with upstream's results at the edges."""

    ignored_options = ("enable-avx2",)  # It picks an estimate for rsqrt, which stays exact here.

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            if type(op) in _FORMULAS and scalar_of(op.results[0].type) in (F16, BF16, F32) and has_fixed_shape(op):
                replace_by_formula(op, _FORMULAS[type(op)], op.operands, F32)
