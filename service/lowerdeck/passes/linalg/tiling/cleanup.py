"""Patterns for the slices that tiling and fusion leave. All are always legal."""

from __future__ import annotations

from lowerdeck.dialects import tensor
from lowerdeck.dialects.tensor import building
from lowerdeck.ir.types import TensorType
from lowerdeck.passes.linalg.tiling.indices import Indices
from lowerdeck.rewrite.greedy import GreedyRewriter
from lowerdeck.rewrite.walk import Replacement


def slice_of_empty(op: tensor.ExtractSliceOp, rewriter: GreedyRewriter, *, only_use: bool = False) -> Replacement:
    if not isinstance(op.source.op, tensor.EmptyOp) or (only_use and len(op.source.uses) > 1):
        return None
    return building.empty_as(rewriter, op.result_sizes(), op.result.type_as(TensorType))


def slice_of_slice(op: tensor.ExtractSliceOp, rewriter: GreedyRewriter) -> Replacement:
    outer = op.source.op
    if not isinstance(outer, tensor.ExtractSliceOp):
        return None
    builder = Indices(op)
    offsets, sizes, strides = outer.mixed_offsets, outer.mixed_sizes, outer.mixed_strides
    inner = zip(outer.kept_dimensions, op.mixed_offsets, op.mixed_sizes, op.mixed_strides, strict=True)
    for dimension, offset, size, stride in inner:
        skipped = builder.times(offset, strides[dimension])
        offsets[dimension] = builder.apply(lambda a, b: a + b, offsets[dimension], skipped)
        sizes[dimension], strides[dimension] = size, builder.times(stride, strides[dimension])
    return tensor.ExtractSliceOp.create(rewriter, outer.source, offsets, sizes, strides, op.result.type)
