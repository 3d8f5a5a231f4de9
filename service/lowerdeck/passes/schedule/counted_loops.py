"""The steps that reshape one loop or one nest, and the sets of patterns for scf and memref."""

from __future__ import annotations

from collections.abc import Callable

from lowerdeck.dialects import affine, scf
from lowerdeck.dialects.transform import counted_loops as ops
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import PASSES
from lowerdeck.passes.loops import extremes
from lowerdeck.passes.loops.coalesce import bands_from, coalesce
from lowerdeck.passes.loops.counted import Counted, Growth, known_trips, restore_affine_rules
from lowerdeck.passes.loops.forall import forall_to_for, forall_to_parallel
from lowerdeck.passes.loops.peel import peel_first, peel_last
from lowerdeck.passes.loops.subsets import hoist_invariant_subsets
from lowerdeck.passes.loops.to_function import outline
from lowerdeck.passes.loops.unroll import promote_single_trip, unroll
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.schedule.state import State, expect
from lowerdeck.passes.schedule.steps import Outcome, PatternSet, for_each, pattern_set, step
from lowerdeck.passes.transforms import fold_views
from lowerdeck.passes.transforms.stack import owns_stack_allocation


def _each(op: Operation, state: State, function: Callable[[Operation], Outcome]) -> Outcome:
    try:
        return for_each(op, state, function)
    finally:
        restore_affine_rules(state.root, state.context.symbols)


def _counted(target: Operation) -> Counted:
    return target if isinstance(target, affine.ForOp) else expect(target, scf.ForOp, "scf.for and affine.for")


@step(ops.UnrollOp)
def _unroll(op: ops.UnrollOp, state: State) -> Outcome:
    growth = Growth()

    def apply(target: Operation) -> None:
        trips = known_trips(loop := _counted(target))
        unroll(loop, op.factor if trips is None else min(op.factor, trips), growth)

    return _each(op, state, apply)


@step(ops.PeelOp)
def _peel(op: ops.PeelOp, state: State) -> Outcome:
    growth = Growth()

    def apply(target: Operation) -> Outcome:
        """The main loop comes first, even if it runs second."""
        loop = expect(target, scf.ForOp)
        return [peel_first(loop, growth), loop] if op.peel_front else [loop, peel_last(loop, growth)]

    return _each(op, state, apply)


@step(ops.CoalesceOp)
def _coalesce(op: ops.CoalesceOp, state: State) -> Outcome:
    def apply(target: Operation) -> Outcome:
        bands = [band for band in bands_from(_counted(target)) if len(band) > 1]
        if not bands:
            raise Refusal("the loop starts no perfect nest with independent bounds")
        for band in reversed(bands):
            coalesce(band)
        return [target]

    return _each(op, state, apply)


@step(ops.OutlineOp)
def _outline(op: ops.OutlineOp, state: State) -> Outcome:
    if not op.func_name:
        raise state.error("needs a name for the function")
    return _each(op, state, lambda target: outline(target, op.func_name, state.context.symbols))


def _as_for_nest(loop: scf.ForallOp) -> list[scf.ForOp]:
    loops, results = forall_to_for(loop, Builder.ahead_of(loop))
    loop.replace(results)
    return loops


@step(ops.ForallToForOp)
def _forall_to_for(op: ops.ForallToForOp, state: State) -> Outcome:
    def apply(target: Operation) -> Outcome:
        if (loop := expect(target, scf.ForallOp)).rank != len(op.results):
            raise Refusal(f"it has {count(len(op.results), 'result')}, but would make {count(loop.rank, 'loop')}")
        return _as_for_nest(loop)

    return _each(op, state, apply)


@step(ops.ForallToParallelOp)
def _forall_to_parallel(op: ops.ForallToParallelOp, state: State) -> Outcome:
    def apply(target: Operation) -> Outcome:
        loop = expect(target, scf.ForallOp)
        if len(op.results) != 1:
            raise Refusal(f"it has {count(len(op.results), 'result')}, but would make 1 loop")
        if loop.shared_outputs or not loop.rank:
            raise Refusal("an scf.parallel needs a dimension, and has no shared tensors: bufferize first")
        parallel = forall_to_parallel(loop, Builder.ahead_of(loop))
        loop.erase()
        return [parallel]

    return _each(op, state, apply)


@step(ops.PromoteIfOneIterationOp)
def _promote(op: ops.PromoteIfOneIterationOp, state: State) -> Outcome:
    def apply(target: Operation) -> None:
        if not isinstance(target, LoopLike):
            raise Refusal(f"it applies to loops, not to '{target.full_name}'")
        if isinstance(target, Counted):
            promote_single_trip(target)
        elif isinstance(target, scf.ForallOp) and target.constant_trip_count() == 1:
            for loop in () if owns_stack_allocation(target) else _as_for_nest(target):
                promote_single_trip(loop)

    return _each(op, state, apply)


@step(ops.HoistSubsetsOp)
def _hoist_subsets(op: ops.HoistSubsetsOp, state: State) -> Outcome:
    def apply(target: Operation) -> None:
        if isinstance(target, Counted):
            hoist_invariant_subsets(target)
        elif not isinstance(target, LoopLike):
            raise Refusal(f"it applies to loops, not to '{target.full_name}'")

    return _each(op, state, apply)


@pattern_set(ops.LoopCanonicalizationPatternsOp)
def _loop_canonicalization(op: Operation) -> PatternSet:
    return extremes.PATTERNS


@pattern_set(ops.FoldViewsPatternsOp)
def _fold_views(op: Operation) -> PatternSet:
    return fold_views.PATTERNS


@pattern_set(ops.ExpandMemRefPatternsOp)
def _expand_memref(op: Operation) -> PatternSet:
    return PASSES["memref-expand"]()


@pattern_set(ops.ExpandMetadataPatternsOp)
def _expand_metadata(op: Operation) -> PatternSet:
    return PASSES["expand-strided-metadata"]()
