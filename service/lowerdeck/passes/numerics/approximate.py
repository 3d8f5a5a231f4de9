"""approximate-math: math functions as branch-free formulas, which vectorise where a library call does not.

Legal where a result may be off by 4 ULP. Every argument is served, NaN and the infinities included.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.dialects import math, vector
from lowerdeck.dialects.semantics.constants import splat_of
from lowerdeck.ir.attributes import FloatAttr, IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import BF16, F16, F32, F64, FloatType, scalar_of
from lowerdeck.passes.base import Context
from lowerdeck.passes.numerics import angles, exponentials, logarithms, powers
from lowerdeck.passes.numerics.scope import RelaxingPass
from lowerdeck.passes.numerics.steps import resized
from lowerdeck.passes.transforms.expand.reals import Arithmetic, Real

Formula = Callable[..., Real | Sequence[Real]]

_IN_F64: dict[type[Operation], Formula] = {
    math.ExpOp: exponentials.exp,
    math.Exp2Op: exponentials.exp2,
    math.ExpM1Op: exponentials.expm1,
    math.SinhOp: exponentials.sinh,
    math.CoshOp: exponentials.cosh,
    math.TanhOp: exponentials.tanh,
    math.ErfOp: exponentials.erf,
    math.ErfcOp: exponentials.erfc,
    math.LogOp: logarithms.log,
    math.Log2Op: logarithms.log2,
    math.Log10Op: logarithms.log10,
    math.Log1pOp: logarithms.log1p,
    math.AsinhOp: logarithms.asinh,
    math.AcoshOp: logarithms.acosh,
    math.AtanhOp: logarithms.atanh,
    math.AsinOp: angles.asin,
    math.AcosOp: angles.acos,
    math.AtanOp: angles.atan,
    math.Atan2Op: angles.atan2,
}
# The further ones compute in f64, and would need a wider type still for an f64 result.
_IN_F32: dict[type[Operation], Formula] = {
    **_IN_F64,
    math.SinOp: angles.sin,
    math.CosOp: angles.cos,
    math.SincosOp: lambda x: (angles.sin(x), angles.cos(x)),
    math.TanOp: angles.tan,
    math.PowFOp: powers.power,
    math.CbrtOp: powers.cbrt,
}
APPROXIMATED = frozenset((*_IN_F32, math.FPowIOp))


def approximate(op: Operation) -> bool:
    """Replaces a math op on scalars or vectors, if there is a formula for its type."""
    written = scalar_of(op.results[0].type)
    if written not in (F16, BF16, F32, F64):
        return False
    assert isinstance(written, FloatType)
    working = F64 if written is F64 else F32
    formula = (_IN_F64 if working is F64 else _IN_F32).get(type(op))
    exponent = _constant(op.operands[1]) if isinstance(op, math.PowFOp | math.FPowIOp) else None
    if exponent is not None and powers.is_by_products(exponent, working):
        formula, operands = lambda x: powers.constant_power(x, exponent), op.operands[:1]
    elif formula is not None:
        operands = op.operands
    else:
        return False
    arithmetic = Arithmetic(Builder.ahead_of(op), written, shaped=op.results[0].type)
    results = formula(*(resized(Real(arithmetic, operand), working) for operand in operands))
    op.replace([resized(each, written).value for each in ([results] if isinstance(results, Real) else results)])
    return True


def _constant(value: Value) -> float | None:
    while isinstance(value.op, vector.BroadcastOp):
        value = value.op.operands[0]
    constant = splat_of(value.constant)
    return constant.value if isinstance(constant, FloatAttr | IntegerAttr) else None


class ApproximateMath(RelaxingPass, name="approximate-math"):
    """Rewrites math functions as polynomials that vectorise, and are off by at most 4 ULP."""

    relaxes = APPROXIMATED

    def relax(self, op: Operation, context: Context) -> None:
        if not approximate(op):
            message = f"'{op.name}' on {scalar_of(op.results[0].type)} stays a library call, one element at a time"
            context.remark("not_approximated", message, op.loc)
