"""lower-vector-multi-reduction."""

from __future__ import annotations

import functools
import math

from lowerdeck.dialects import arith, vector
from lowerdeck.dialects.vector.base import shape_of
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import IntegerType, VectorType, scalar_of
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.vector.kinds import combiner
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
    """Both strategies combine the elements in row-major order, so floats round alike."""
    shape, kept, reduced = shape_of(op.source), op.kept_dims, tuple(sorted(op.reduction_dims))
    element, masking = scalar_of(op.source.type), op.parent_op
    if isinstance(element, IntegerType) and element.signedness != "signless":
        return None  # arith has no ops for these
    limit_shape(shape, op.loc)
    mask = None
    if isinstance(masking, vector.MaskOp):
        assert masking.parent is not None
        mask = masking.mask
        rewriter.move_to(masking.parent, masking)
    if not reduced or (kept and by_slices and math.prod(shape) // shape[kept[-1]] <= MAX_ROWS):
        result = _combine_slices(op, rewriter, reduced + kept, mask)
    else:
        result = _reduce_rows(op, rewriter, kept + reduced, mask)
    if not isinstance(masking, vector.MaskOp):
        return result
    masking.replace([result])
    return None


def _transposed(rewriter: Rewriter, value: Value, order: tuple[int, ...]) -> Value:
    if list(order) == sorted(order):
        return value
    type = VectorType(tuple(shape_of(value)[dim] for dim in order), scalar_of(value.type))
    limit_shape(type.shape, rewriter.loc)
    return rewriter.build(vector.TransposeOp, source=value, permutation=order, result=type).result


def _combine_slices(
    op: vector.MultiReductionOp, rewriter: Rewriter, order: tuple[int, ...], mask: Value | None
) -> Value:
    source, result = _transposed(rewriter, op.source, order), op.acc
    mask = mask and _transposed(rewriter, mask, order)
    for at in positions(shape_of(source)[: len(op.reduction_dims)]):
        combined = rewriter.like(combiner(op.kind, result.type), result, vector.extract(rewriter, source, at))
        if mask is not None:
            combined = rewriter.like(arith.SelectOp, vector.extract(rewriter, mask, at), combined, result)
        result = combined
    return result


def _reduce_rows(op: vector.MultiReductionOp, rewriter: Rewriter, order: tuple[int, ...], mask: Value | None) -> Value:
    source, result = _transposed(rewriter, op.source, order), op.acc
    mask = mask and _transposed(rewriter, mask, order)
    for at in positions(shape_of(op.acc)):
        total = vector.extract(rewriter, op.acc, at)
        for rest in positions(shape_of(source)[len(at) : -1]):
            row = vector.extract(rewriter, source, at + rest)
            step: Operation = vector.ReductionOp.build(op.loc, kind=op.kind, source=row, acc=total)
            if mask is not None:
                body = Block()
                body.insert(step)
                body.insert(vector.YieldOp(op.loc, step.results))
                lanes = vector.extract(rewriter, mask, at + rest)
                step = vector.MaskOp(op.loc, (lanes,), step.result_types, regions=(Region(body),))
            total = rewriter.insert(step).results[0]
        result = vector.insert(rewriter, total, result, at)
    return result
