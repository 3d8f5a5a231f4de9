"""math-expand-ops: math ops in terms of more basic ones, by the textbook identities that upstream uses.

Rounding and ctlz stay exact. The functions lose digits where their identity cancels, as sinh does near zero.
"""

from __future__ import annotations

from collections.abc import Collection

from lowerdeck.dialects import arith, math
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError, did_you_mean
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import INDEX, FloatType, scalar_of
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.numerics import powers
from lowerdeck.passes.numerics.approximate import Formula, has_fixed_shape, replace_by_formula, replace_by_products
from lowerdeck.passes.numerics.exponentials import LN2
from lowerdeck.passes.numerics.steps import round_to_even
from lowerdeck.passes.transforms.expand.formulas import FormulaEmitter, leading_zeros
from lowerdeck.passes.transforms.expand.reals import Real, copysign, cos, exp, log, sin, sqrt, where


def _tanh(x: Real) -> Real:
    decay = exp(-2 * abs(x))
    return copysign((1 - decay) / (1 + decay), x)


def _ceil(x: Real) -> Real:
    nearest = round_to_even(x)
    return copysign(where(nearest < x, nearest + 1, nearest), x)


def _round(x: Real) -> Real:
    nearest = round_to_even(abs(x))
    return copysign(where((abs(x) - nearest).equals(0.5), nearest + 1, nearest), x)


def _clamp(x: Real, lowest: Real, highest: Real) -> Real:
    return x.arithmetic.apply(arith.MaximumFOp, x.arithmetic.apply(arith.MinimumFOp, x, highest), lowest)


def _power(x: Real, y: Real) -> Real:
    return powers.signed_power(x, y, exp(y * log(abs(x))))


_IDENTITIES: dict[type[Operation], Formula] = {
    math.SinhOp: lambda x: (exp(x) - exp(-x)) * 0.5,
    math.CoshOp: lambda x: (exp(x) + exp(-x)) * 0.5,
    math.TanhOp: _tanh,
    math.TanOp: lambda x: sin(x) / cos(x),
    math.AsinhOp: lambda x: copysign(log(abs(x) + sqrt(x * x + 1)), x),
    math.AcoshOp: lambda x: log(x + sqrt(x * x - 1)),
    math.AtanhOp: lambda x: log((1 + x) / (1 - x)) * 0.5,
    math.Exp2Op: lambda x: exp(x * LN2),
    math.RsqrtOp: lambda x: 1 / sqrt(x),
    math.FmaOp: lambda a, b, c: a * b + c,
    math.PowFOp: _power,
    math.CeilOp: _ceil,
    math.RoundOp: _round,
    math.RoundEvenOp: round_to_even,
    math.ClampFOp: _clamp,
}
_ALL: list[type[Operation]] = [*_IDENTITIES, math.FPowIOp, math.CountLeadingZerosOp]
_EXPANDED = {op.name.removeprefix("math."): op for op in _ALL}


def expand(op: Operation) -> None:
    e, scalar = FormulaEmitter(Builder.ahead_of(op)), scalar_of(op.results[0].type)
    if not isinstance(scalar, FloatType):
        if scalar is not INDEX:  # whose width is not known yet
            op.replace([leading_zeros(e, op.operands[0])])
    elif not replace_by_products(op):
        operands = op.operands
        if isinstance(op, math.FPowIOp):
            operands = op.lhs, e.cast(arith.SIToFPOp, op.rhs, scalar)
        replace_by_formula(op, _IDENTITIES.get(type(op), _power), operands, scalar)


class MathExpandOps(Pass, name="math-expand-ops"):
    """Rewrites hyperbolic functions, powers, rounding and others as more basic ops."""

    ops: tuple[str, ...] = option(default=(), help="The ops to expand, without 'math.'. None means all.")

    def run(self, root: Operation, context: Context) -> None:
        chosen = self._chosen()
        for op in root.walk():
            if type(op) in chosen and has_fixed_shape(op):
                expand(op)

    def _chosen(self) -> Collection[type[Operation]]:
        for name in self.ops:
            if name not in _EXPANDED:
                hint = did_you_mean(name, _EXPANDED) or f"those with one are {', '.join(_EXPANDED)}"
                raise CompileError("invalid_option", f"'{name[:80]}' is no math op with an expansion", hint=hint)
        return {_EXPANDED[name] for name in self.ops or _EXPANDED}


class ExpandAllMath(Pass, name="test-expand-math"):
    """The name of math-expand-ops until MLIR 21."""

    def expansion(self) -> str:
        return "math-expand-ops"
