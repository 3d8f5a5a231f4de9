"""Constants and elementwise ops."""

from __future__ import annotations

from lowerdeck.dialects.stablehlo import creation, elementwise
from lowerdeck.dialects.stablehlo.types import element_of, shape_of
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.types import IntegerType
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, where
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS


@LOWERINGS.on(creation.ConstantOp)
def _constant(op: creation.ConstantOp, a: FrontEnd) -> Array:
    assert isinstance(op.value, DenseElementsAttr)
    return a.constant(op.value)


@LOWERINGS.on(creation.IotaOp)
def _iota(op: creation.IotaOp, a: FrontEnd) -> Array:
    return a.iota([size or 0 for size in shape_of(op.output)], op.iota_dimension, element_of(op.output))


@LOWERINGS.on(*elementwise.TABLE_OPS.values(), elementwise.ComplexOp)
def _function(op: elementwise.TableOp, a: FrontEnd, x: Array, *others: Array) -> Array:
    return x.call(op.function, *others)


def total_order_key(x: Scalar) -> Scalar:
    """A signed integer that orders floats as -NaN < -inf < -0 < 0 < inf < NaN."""
    bits = x.view(IntegerType(x.width))
    return where(bits < 0, bits ^ ((1 << x.width - 1) - 1), bits)


@LOWERINGS.on(elementwise.CompareOp)
def _compare(op: elementwise.CompareOp, a: FrontEnd, lhs: Array, rhs: Array) -> Array:
    direction = op.comparison_direction.lower()
    if op.compare_type == "TOTALORDER":
        return a.map(lambda x, y: total_order_key(x).call(direction, total_order_key(y)), lhs, rhs)
    return lhs.call(direction, rhs)


@LOWERINGS.on(elementwise.SelectOp)
def _select(op: elementwise.SelectOp, a: FrontEnd, pred: Array, on_true: Array, on_false: Array) -> Array:
    return a.where(pred, on_true, on_false)


@LOWERINGS.on(elementwise.ClampOp)
def _clamp(op: elementwise.ClampOp, a: FrontEnd, *operands: Array) -> Array:
    return a.map(lambda low, x, high: x.call("maximum", low).call("minimum", high), *operands)


@LOWERINGS.on(elementwise.ConvertOp)
def _convert(op: elementwise.ConvertOp, a: FrontEnd, x: Array) -> Array:
    return x.astype(element_of(op.result))
