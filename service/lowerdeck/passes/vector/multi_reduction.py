"""lower-vector-multi-reduction."""

from __future__ import annotations

import functools
import math

from lowerdeck.analysis.combiners import combiner
from lowerdeck.dialects import arith, vector
from lowerdeck.dialects.vector.base import shape_of
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import IntegerType, scalar_of
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.vector.building import transpose, under_mask
from lowerdeck.passes.vector.limits import MAX_ROWS, limit_shape, positions
from lowerdeck.rewrite.walk import Replacement, Rewriter


class LowerVectorMultiReduction(Pass, name="lower-vector-multi-reduction"):
    """Rewrites vector.multi_reduction as arith ops on slices, or as 1-D reductions."""

    lowering_strategy: str = option(
        default="inner-parallel",
        choices=("inner-parallel", "inner-reduction"),
        help="inner-parallel combines whole slices; inner-reduction makes a vector.reduction of each row",
    )

    def run(self, root: Operation, context: Context) -> None:
        pattern = functools.partial(_lower, by_slices=self.lowering_strategy == "inner-parallel")
        Rewriter(root, context.symbols).apply({vector.MultiReductionOp: pattern})


def _lower(op: vector.MultiReductionOp, rewriter: Rewriter, *, by_slices: bool) -> Replacement:
    masking = op.parent_op
    if not isinstance(masking, vector.MaskOp):
        return lower(op, rewriter, None, by_slices=by_slices)
    if (result := lower(op, Builder.ahead_of(masking), masking.mask, by_slices=by_slices)) is not None:
        masking.replace([result])
    return None


def lower(op: vector.MultiReductionOp, builder: Builder, mask: Value | None, *, by_slices: bool) -> Value | None:
    """Both strategies combine the elements in row-major order, so floats round alike."""
    shape, kept, reduced = shape_of(op.source), op.kept_dims, tuple(sorted(op.reduction_dims))
    element, builder.loc = scalar_of(op.source.type), op.loc
    if isinstance(element, IntegerType) and element.signedness != "signless":
        return None  # arith has no ops for these
    limit_shape(shape, op.loc)
    if not reduced or (kept and by_slices and math.prod(shape) // shape[kept[-1]] <= MAX_ROWS):
        return _combine_slices(op, builder, reduced + kept, mask)
    return _reduce_rows(op, builder, kept + reduced, mask)


def _transposed(builder: Builder, value: Value, order: tuple[int, ...]) -> Value:
    limit_shape([shape_of(value)[dim] for dim in order], builder.loc)
    return transpose(builder, value, order)


def _combine_slices(op: vector.MultiReductionOp, builder: Builder, order: tuple[int, ...], mask: Value | None) -> Value:
    source, result = _transposed(builder, op.source, order), op.acc
    mask = mask and _transposed(builder, mask, order)
    for at in positions(shape_of(source)[: len(op.reduction_dims)]):
        combined = builder.like(combiner(op.kind, result.type), result, vector.extract(builder, source, at))
        if mask is not None:
            combined = builder.like(arith.SelectOp, vector.extract(builder, mask, at), combined, result)
        result = combined
    return result


def _reduce_rows(op: vector.MultiReductionOp, builder: Builder, order: tuple[int, ...], mask: Value | None) -> Value:
    source, result = _transposed(builder, op.source, order), op.acc
    mask = mask and _transposed(builder, mask, order)
    for at in positions(shape_of(op.acc)):
        total = vector.extract(builder, op.acc, at)
        for rest in positions(shape_of(source)[len(at) : -1]):
            row = vector.extract(builder, source, at + rest)
            step = vector.ReductionOp.build(op.loc, kind=op.kind, source=row, acc=total)
            total = under_mask(builder, step, mask and vector.extract(builder, mask, at + rest))
        result = vector.insert(builder, total, result, at)
    return result
