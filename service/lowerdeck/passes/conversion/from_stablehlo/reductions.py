"""map, reduce and the batch normalizations."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.stablehlo import reductions
from lowerdeck.dialects.stablehlo.types import element_of
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import F32, F64, ComplexType, FloatType
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar
from lowerdeck.passes.conversion.arrays.shapes import product
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS

_LONG_SUM = 4096  # elements. The error of an f32 sum taken in order grows with its length, and stalls it at 2^24.


@LOWERINGS.on(reductions.MapOp)
def _map(op: reductions.MapOp, a: FrontEnd, *xs: Array) -> list[Array]:
    return a.map_many(a.on_elements(op.computation), *xs)


@LOWERINGS.on(reductions.ReduceOp)
def _reduce(op: reductions.ReduceOp, a: FrontEnd, *operands: Array) -> list[Array]:
    xs, inits = operands[: len(op.outputs)], operands[len(op.outputs) :]
    firsts = [init.item().astype(element_of(output)) for init, output in zip(inits, op.outputs, strict=True)]
    if op.applied is not None and op.applied.function == "add":
        return [_sum(a, xs[0], firsts[0], op.dimensions)]
    return a.reduce_many(a.on_elements(op.body), xs, firsts, op.dimensions)


def _sum(a: FrontEnd, x: Array, init: Scalar, dimensions: Sequence[int]) -> Array:
    """XLA adds in a tree. A sum in order is as accurate if it has a wider accumulator."""
    length = product([x.size(dimension) for dimension in dimensions])
    wide = _accumulator(init.dtype, is_long=not isinstance(length, int) or length > _LONG_SUM)
    totals = a.reduce_many(lambda total, element: total + element.astype(wide), [x], [init.astype(wide)], dimensions)
    return totals[0].astype(init.dtype)


def _accumulator(dtype: Type, *, is_long: bool) -> Type:
    if isinstance(dtype, ComplexType):
        return ComplexType(_accumulator(dtype.element, is_long=is_long))
    if not isinstance(dtype, FloatType):
        return dtype
    return F32 if dtype.width < F32.width else F64 if is_long else dtype


class _Features:
    """Moves between a tensor and the vectors that have one element for each of its features."""

    def __init__(self, op: reductions.BatchNormOp, a: FrontEnd, x: Array) -> None:
        self.a, self.x, self.epsilon, self.feature = a, x, op.epsilon.value, op.feature_index
        self.others = [dimension for dimension in range(x.rank) if dimension != self.feature]

    def spread(self, vector: Array) -> Array:
        return self.a.broadcast(vector, self.x.shape, [self.feature])

    def sum(self, y: Array) -> Array:
        return _sum(self.a, y, self.a.scalar(0, y.dtype), self.others)

    def average(self, total: Array) -> Array:
        wide = _accumulator(total.dtype, is_long=False)
        count = self.a.scalar(product([self.x.size(dimension) for dimension in self.others]), wide)
        return self.a.map(lambda element: (element.astype(wide) / count).astype(total.dtype), total)

    def deviation(self, variance: Array) -> Array:
        return (variance + self.epsilon).call("sqrt")

    def normalized(self, mean: Array, variance: Array) -> Array:
        return (self.x - self.spread(mean)) / self.spread(self.deviation(variance))


@LOWERINGS.on(reductions.BatchNormInferenceOp)
def _batch_norm_inference(op: reductions.BatchNormOp, a: FrontEnd, x: Array, *vectors: Array) -> Array:
    features, (scale, offset, mean, variance) = _Features(op, a, x), vectors
    return features.spread(scale) * features.normalized(mean, variance) + features.spread(offset)


@LOWERINGS.on(reductions.BatchNormTrainingOp)
def _batch_norm_training(op: reductions.BatchNormOp, a: FrontEnd, x: Array, scale: Array, offset: Array) -> list[Array]:
    features = _Features(op, a, x)
    mean = features.average(features.sum(x))
    centered = x - features.spread(mean)
    variance = features.average(features.sum(centered * centered))
    return [_batch_norm_inference(op, a, x, scale, offset, mean, variance), mean, variance]


@LOWERINGS.on(reductions.BatchNormGradOp)
def _batch_norm_grad(op: reductions.BatchNormOp, a: FrontEnd, x: Array, *operands: Array) -> list[Array]:
    features, (scale, mean, variance, grad) = _Features(op, a, x), operands
    normalized = features.normalized(mean, variance)
    grad_scale, grad_offset = features.sum(grad * normalized), features.sum(grad)
    explained = features.spread(features.average(grad_offset)) + normalized * features.spread(
        features.average(grad_scale)
    )
    return [features.spread(scale / features.deviation(variance)) * (grad - explained), grad_scale, grad_offset]
