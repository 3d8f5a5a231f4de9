"""Peeling: the first trip of an scf.for, or its last and partial one, moves to a loop of its own.

The trips keep their order, so it is always legal. An affine.min that sizes a tile is decided in each of the loops.
"""

from __future__ import annotations

from lowerdeck.dialects import arith, scf
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.loops import counted
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.passes.loops.counted import Growth
from lowerdeck.passes.loops.extremes import Extreme, decide, has_affine_bounds
from lowerdeck.passes.refusal import Refusal, remarking
from lowerdeck.passes.transforms.dead_code import erase_unused_ops


def peel_last(loop: scf.ForOp, growth: Growth | None = None) -> scf.ForOp:
    """Leaves the loop its whole steps. Returns the loop after it, which runs at most once."""
    lower, upper, _ = loop.constant_bounds()
    step, original_upper = counted.constant_step(loop), loop.upper_bound
    span = None if lower is None or upper is None else upper - lower
    if span is None and has_affine_bounds(loop):
        terms = AffineTerms()
        length = terms.composed(loop.upper_bound) - terms.composed(loop.lower_bound)
        span = 0 if step and terms.constant(length % step) == 0 else None
    if step == 1 or (span is not None and (span <= 0 or (step and span % step == 0))):
        raise Refusal("it has no partial step")
    (growth or Growth()).spend(loop, 1)
    builder = Builder.ahead_of(loop)
    if span is not None and step:
        point = counted.advanced(builder, loop, loop.lower_bound, step, span // step)
    else:
        point = counted.from_lower_bound(builder, loop, counted.whole_blocks(builder, loop, loop.step))
    partial = counted.split_at(loop, point)
    if has_affine_bounds(loop):
        _decide_extremes(loop, original_upper, is_whole=True)
        _decide_extremes(partial, original_upper, is_whole=False)
    return partial


def _decide_extremes(loop: scf.ForOp, upper: Value, *, is_whole: bool) -> None:
    """At least a step is left before `upper` in a whole trip, and less in a partial one."""
    for op in loop.walk():
        if isinstance(op, Extreme):
            terms = AffineTerms()
            terms.results(op.map, op.operands)
            slack = terms.composed(upper) - terms.dim(loop.induction_variable) - terms.composed(loop.step)
            if (value := decide(op, terms, [slack if is_whole else -slack], Builder.ahead_of(op))) is not None:
                op.replace([value])


def peel_first(loop: scf.ForOp, growth: Growth | None = None) -> scf.ForOp:
    """Leaves the loop at most its first trip. Returns the loop after it, over the other trips."""
    trips, step = counted.known_trips(loop), counted.constant_step(loop)
    if trips is not None and trips <= 1:
        raise Refusal("it has no second trip")
    (growth or Growth()).spend(loop, 1)
    builder = Builder.ahead_of(loop)
    if trips is not None and step:
        return counted.split_at(loop, counted.advanced(builder, loop, loop.lower_bound, step, 1))
    span = counted.distance(builder, loop.lower_bound, loop.upper_bound, is_unsigned=loop.unsigned_cmp)
    return counted.split_at(loop, counted.from_lower_bound(builder, loop, builder.like(arith.MinUIOp, span, loop.step)))


class PeelLoops(Pass, name="scf-for-loop-peeling"):
    """Moves the last, partial step of each scf.for to a loop of its own."""

    peel_front: bool = option(default=False, help="Peel the first trip instead.")
    skip_partial: bool = option(default=True, help="Peel no loop inside the partial step of another.")

    def run(self, root: Operation, context: Context) -> None:
        erase_unused_ops(root)
        growth, pending = Growth.of(root), root.children()[::-1]
        while pending:
            op = pending.pop()
            if isinstance(op, scf.ForOp):
                with remarking(context, "peeled", op):
                    rest = (peel_first if self.peel_front else peel_last)(op, growth)
                    if self.peel_front or not self.skip_partial:
                        pending += reversed(rest.children())
            pending += reversed(op.children())
        counted.restore_affine_rules(root, context.symbols)
