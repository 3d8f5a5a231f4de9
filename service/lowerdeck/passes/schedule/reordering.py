"""The steps that change the order of a loop's iterations. One that could change a result is declined."""

from __future__ import annotations

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects import affine, scf
from lowerdeck.dialects.transform.reordering import FuseSiblingOp, UnrollAndJamOp
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.loops.counted import Growth, restore_affine_rules
from lowerdeck.passes.loops.fusion.siblings import fuse_siblings
from lowerdeck.passes.loops.jam import unroll_and_jam
from lowerdeck.passes.loops.nests import Conflicting
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.schedule.state import State
from lowerdeck.passes.schedule.steps import Outcome, for_each, step


@step(UnrollAndJamOp)
def _unroll_and_jam(op: UnrollAndJamOp, state: State) -> None:
    dependences, growth = Dependences(state.context.symbols), Growth.of(state.root)

    def jam(target: Operation) -> None:
        if isinstance(target, affine.ForOp | scf.ForOp):  # as the op's documentation says, others are ignored
            try:
                unroll_and_jam(target, op.factor, dependences, growth)
            except Refusal as refusal:
                state.decline(target, refusal)

    for_each(op, state, jam)
    restore_affine_rules(state.root, state.context.symbols)


@step(FuseSiblingOp)
def _fuse_sibling(op: FuseSiblingOp, state: State) -> Outcome:
    target, source = state.only(op.target), state.only(op.source)
    if not isinstance(target, LoopLike) or not isinstance(source, LoopLike):
        raise Refusal(f"it applies to two loops, not to '{target.full_name}' and '{source.full_name}'")
    try:
        return [fuse_siblings(target, source, Dependences(state.context.symbols))]
    except Conflicting as refusal:
        state.decline(target, refusal)
        return [source]
