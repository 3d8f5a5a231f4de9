"""Decides affine.min and affine.max from what the loops around them say of their variables."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import affine, scf
from lowerdeck.ir.affine import AffineExpr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter

PATTERNS = GreedyPatterns()

Extreme = affine.MinOp | affine.MaxOp

_MAX_RESULTS = 8  # they are compared in pairs


def has_affine_bounds(loop: scf.ForOp) -> bool:
    return loop.step.type is INDEX and not loop.unsigned_cmp


def decide(op: Extreme, terms: AffineTerms, naturals: Sequence[AffineExpr], builder: Builder) -> Value | None:
    """The op's value without the results that cannot win, given expressions that are not negative. None if all can."""
    if len(op.map.results) > _MAX_RESULTS:
        return None
    is_max = isinstance(op, affine.MaxOp)
    kept = terms.simplifier().extreme(terms.results(op.map, op.operands), is_max=is_max)
    for loser in list(kept):
        margins = [winner - loser if is_max else loser - winner for winner in kept if winner is not loser]
        excesses = (terms.constant(margin - natural) for margin in margins for natural in naturals)
        if any(excess is not None and excess >= 0 for excess in excesses):
            kept.remove(loser)
    return terms.value(builder, *kept, is_max=is_max) if len(kept) < len(op.map.results) else None


@PATTERNS.on(affine.MinOp, affine.MaxOp)
def _by_loop_bounds(op: Extreme, rewriter: GreedyRewriter) -> Value | None:
    terms, naturals = AffineTerms(), []
    terms.results(op.map, op.operands)
    for loop in op.ancestors():
        if isinstance(loop, scf.LoopNest) or (isinstance(loop, scf.ForOp) and has_affine_bounds(loop)):
            for variable, lower, upper, _ in loop.ranges():
                assert lower is not None and upper is not None
                naturals += [
                    terms.dim(variable) - terms.composed(lower),
                    terms.composed(upper) - terms.dim(variable) - 1,
                ]
    return decide(op, terms, naturals, rewriter)
