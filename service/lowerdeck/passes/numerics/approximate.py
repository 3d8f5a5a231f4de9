"""approximate-math: math functions as branch-free formulas, which vectorise where a library call does not.

Legal where a result may be off by 4 ULP. Every argument is served, NaN and the infinities included.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.dialects import math, vector
from lowerdeck.dialects.semantics.constants import splat_of
from lowerdeck.ir.attributes import FloatAttr, IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import BF16, F16, F32, F64, FloatType, TensorType, scalar_of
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
IN_F32: dict[type[Operation], Formula] = {
    **_IN_F64,
    math.SinOp: angles.sin,
    math.CosOp: angles.cos,
    math.SincosOp: lambda x: (angles.sin(x), angles.cos(x)),
    math.TanOp: angles.tan,
    math.PowFOp: powers.power,
    math.CbrtOp: powers.cbrt,
}
_WORKING_TYPES: dict[Type, FloatType] = {F16: F32, BF16: F32, F32: F32, F64: F64}


def approximate(op: Operation) -> bool:
    """Replaces a math op, if there is a formula for its type."""
    working = _WORKING_TYPES.get(scalar_of(op.results[0].type))
    if working is None:
        return False
    if replace_by_products(op):
        return True
    formula = (_IN_F64 if working is F64 else IN_F32).get(type(op))
    if formula is not None:
        replace_by_formula(op, formula, op.operands, working)
    return formula is not None


def replace_by_products(op: Operation) -> bool:
    """Replaces a power, if its exponent is a constant that products serve."""
    working = _WORKING_TYPES.get(scalar_of(op.results[0].type))
    exponent = splat_number(op.operands[1]) if isinstance(op, math.PowFOp | math.FPowIOp) else None
    if working is None or exponent is None or not powers.is_by_products(exponent, working):
        return False
    replace_by_formula(op, lambda x: powers.constant_power(x, exponent), op.operands[:1], working)
    return True


def replace_by_formula(op: Operation, formula: Formula, operands: Sequence[Value], working: FloatType) -> None:
    written = scalar_of(op.results[0].type)
    assert isinstance(written, FloatType)
    arithmetic = Arithmetic(Builder.ahead_of(op), written, shaped=op.results[0].type)
    results = formula(*(resized(Real(arithmetic, operand), working) for operand in operands))
    op.replace([resized(each, written).value for each in ([results] if isinstance(results, Real) else results)])


def has_fixed_shape(op: Operation) -> bool:
    """Whether there are constants of the op's type."""
    type = op.results[0].type
    return not isinstance(type, TensorType) or (type.shape is not None and None not in type.shape)


def splat_number(value: Value) -> float | None:
    while isinstance(value.op, vector.BroadcastOp):
        value = value.op.operands[0]
    constant = splat_of(value.constant)
    return constant.value if isinstance(constant, FloatAttr | IntegerAttr) else None


class ApproximateMath(RelaxingPass, name="approximate-math"):
    """Rewrites math functions as polynomials that vectorise, and are off by at most 4 ULP."""

    relaxes = frozenset((*IN_F32, math.FPowIOp))

    def relax(self, op: Operation, context: Context) -> None:
        if not approximate(op):
            message = f"'{op.name}' on {scalar_of(op.results[0].type)} stays a library call, one element at a time"
            context.remark("not_approximated", message, op.loc)
