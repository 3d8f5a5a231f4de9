"""Loop-invariant code motion that moves loads and stores too.

An op that touches memory or can trap moves only out of a loop that is known to run. A load moves if nothing in the loop
may write its element. A store moves if, besides that, nothing ahead of it in the body may read the element.
"""

from __future__ import annotations

from lowerdeck.analysis.captures import used_values
from lowerdeck.analysis.dependences import Access, Conflict, Dependences, accesses_in
from lowerdeck.dialects import affine
from lowerdeck.ir.interfaces import IndexedAccess
from lowerdeck.ir.operation import Effect, Operation
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.loops import counted
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.passes.loops.nests import refuse_if
from lowerdeck.passes.refusal import Refusal, remarking


def hoist_invariants(loop: affine.ForOp, dependences: Dependences, context: Context) -> None:
    body, runs = loop.body.entry, _runs_at_least_once(loop)
    assert loop.parent is not None
    writes = [access for access in accesses_in(loop) if access.writes]
    ahead: list[Access] = []  # of the ops that stay
    for op in body.ops[:-1]:
        own = accesses_in(op)
        if all(value.block is not body for value in used_values(op)) and all(map(_may_move, op.walk())):
            if op.is_speculatable():
                _hoist(op, loop)
                continue
            with remarking(context, "hoisted", op):
                if not runs:
                    raise Refusal("its loop may not run at all")
                if any(access.buffer is None for access in ahead):
                    raise Refusal("an op ahead of it in the loop may end the program")
                others = [write for write in writes if write not in own]
                refuse_if(_in_the_way(own, [*ahead, *others], loop, dependences))
                _hoist(op, loop)
                writes, own = others, []
        ahead += own


def _in_the_way(own: list[Access], others: list[Access], loop: Operation, dependences: Dependences) -> Conflict | None:
    """An op that may read what it writes is not idempotent, so it is in its own way."""
    reads = [access for access in own if not access.writes]
    return dependences.find(own, others, (loop,)) or dependences.find(reads, own, (loop,))


def _may_move(op: Operation) -> bool:
    if isinstance(op, IndexedAccess):
        return op.effects in (Effect.READ, Effect.WRITE)
    return op.effects in (Effect.NONE, Effect.NESTED) and not op.successors


def _hoist(op: Operation, loop: Operation) -> None:
    assert loop.parent is not None
    op.detach()
    loop.parent.insert(op, loop)


def _runs_at_least_once(loop: affine.ForOp) -> bool:
    if (trips := counted.known_trips(loop)) is not None:
        return trips > 0
    terms = AffineTerms()
    lowers, uppers = terms.bounds(loop)
    return all(terms.exact_range(upper - lower).low > 0 for upper in uppers for lower in lowers)


class HoistAffineInvariants(Pass, name="affine-loop-invariant-code-motion"):
    """Hoists loop-invariant ops out of affine loops, with the loads and stores that dependences allow."""

    def run(self, root: Operation, context: Context) -> None:
        dependences = Dependences(context.symbols)
        for loop in reversed(root.walk()):
            if isinstance(loop, affine.ForOp):
                hoist_invariants(loop, dependences, context)
        counted.restore_affine_rules(root, context.symbols)
