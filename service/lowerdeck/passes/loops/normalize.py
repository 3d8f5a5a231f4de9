"""Makes an affine loop count from 0 in steps of 1.

The trips keep their order. It is refused where the trip count is not affine, or might overflow.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import affine
from lowerdeck.ir.affine import ANY_INDEX, AffineConstant, AffineExpr
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I32, INDEX, TensorType
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.passes.loops.counted import restore_affine_rules
from lowerdeck.passes.loops.unroll import promote_single_trip
from lowerdeck.passes.refusal import Refusal, remarking
from lowerdeck.syntax.kinds import I64_ATTR, ArrayOf

AffineLoop = affine.ForOp | affine.ParallelOp
_ZERO = AffineConstant(0)


def is_normalized(loop: AffineLoop) -> bool:
    return all(each.lower == 0 and each.step == 1 for each in loop.ranges())


def normalize(loop: AffineLoop) -> None:
    terms, builder = AffineTerms(), Builder.ahead_of(loop)
    steps = [loop.step] if isinstance(loop, affine.ForOp) else loop.steps
    bounds = [terms.bounds(loop, dimension) for dimension in range(len(steps))]
    for lowers, uppers in bounds:
        _check(terms, lowers, uppers)
    firsts = [_greatest(terms, builder, lowers) for lowers, _ in bounds]
    trips = [
        [_trips(terms, builder, first, upper, step) for upper in uppers]
        for first, (_, uppers), step in zip(firsts, bounds, steps, strict=True)
    ]
    if isinstance(loop, affine.ForOp):
        terms.set_bounds(loop, [_ZERO], trips[0])
        loop.set_attr("step", IntegerAttr(1, INDEX))
    else:
        _set_parallel_bounds(terms, loop, trips)
    body = loop.body.entry
    builder.move_to(body, body.first)
    for variable, first, step in zip(body.args, firsts, steps, strict=False):
        if uses := variable.operand_uses():
            original: Value = terms.value(builder, first + terms.dim(variable) * step)
            for use in uses:
                use.set(original)


def _check(terms: AffineTerms, lowers: Sequence[AffineExpr], uppers: Sequence[AffineExpr]) -> None:
    is_symbolic = all(lower.is_symbolic for lower in lowers)
    if len(lowers) > 1 and not is_symbolic:
        raise Refusal("its lower bound is a max of other loops' variables, so its trip count is not affine")
    for upper in uppers:
        can_clamp = upper.is_symbolic and (is_symbolic or terms.exact_range(lowers[0]).low >= 0)
        if not can_clamp and any(_may_underflow(terms, upper - lower) for lower in lowers):
            raise Refusal("the distance between its bounds might overflow")


def _may_underflow(terms: AffineTerms, span: AffineExpr) -> bool:
    """Whether the span of a loop that does not run could wrap, and so look like that of a long one."""
    return terms.exact_range(span).low < ANY_INDEX.low


def _greatest(terms: AffineTerms, builder: Builder, exprs: Sequence[AffineExpr]) -> AffineExpr:
    return exprs[0] if len(exprs) == 1 else terms.symbol(terms.value(builder, *exprs, is_max=True))


def _trips(terms: AffineTerms, builder: Builder, lower: AffineExpr, upper: AffineExpr, step: int) -> AffineExpr:
    if step > 1 and not terms.cannot_wrap(upper - lower):
        return upper // step - lower // step + (upper % step - lower % step).ceildiv(step)
    if upper.is_symbolic and _may_underflow(terms, upper - lower):
        upper = _greatest(terms, builder, [upper, lower if lower.is_symbolic else _ZERO])
    return (upper - lower).ceildiv(step)


def _set_parallel_bounds(terms: AffineTerms, loop: affine.ParallelOp, trips: Sequence[Sequence[AffineExpr]]) -> None:
    rank = len(trips)
    lower, _ = terms.bind([_ZERO] * rank)
    upper, inputs = terms.bind([expr for group in trips for expr in group])
    groups = TensorType((rank,), I32)
    loop.attrs = {
        **loop.attrs,
        "lowerBoundsMap": lower,
        "lowerBoundsGroups": DenseElementsAttr(groups, (1,) * rank),
        "upperBoundsMap": upper,
        "upperBoundsGroups": DenseElementsAttr(groups, tuple(map(len, trips))),
        "steps": ArrayOf(I64_ATTR).wrap([1] * rank),
    }
    loop.set_operands(inputs)


class NormalizeAffineLoops(Pass, name="affine-loop-normalize"):
    """Makes affine loops count from 0 in steps of 1."""

    promote_single_iter: bool = option(default=False, help="Replace a loop that runs once by its body.")

    def run(self, root: Operation, context: Context) -> None:
        # Inner loops first, while the ranges of the variables in their bounds are still plain.
        for loop in reversed(root.walk()):
            if self.promote_single_iter and isinstance(loop, affine.ForOp) and promote_single_trip(loop):
                continue
            if isinstance(loop, AffineLoop) and not is_normalized(loop):
                with remarking(context, "normalized", loop):
                    normalize(loop)
        restore_affine_rules(root, context.symbols)
