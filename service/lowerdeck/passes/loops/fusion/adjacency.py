"""Brings two ops of a block together, so that they can become one."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.dependences import Access, Dependences, accesses_in
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.loops.nests import refuse_if, used_values
from lowerdeck.passes.refusal import Refusal


def followers(first: Operation, second: Operation, dependences: Dependences) -> list[Operation]:
    """The ops between the two that must stay after `first`. Refuses unless `second` may go ahead of them."""
    found: list[Operation] = []
    results, accesses = set(first.results), accesses_in(first)
    op = first.next
    while op is not second:
        assert op is not None
        own = accesses_in(op)
        is_guarded = _may_stop(accesses) and not op.is_speculatable()
        if (
            is_guarded
            or not results.isdisjoint(used_values(op))
            or dependences.find(accesses, own, (first, op, *found))
        ):
            found.append(op)
            results.update(op.results)
            accesses += own
        op = op.next
    for value in results.intersection(used_values(second)):
        assert value.op is not None
        notes = [Note("it is made here", value.op.loc)]
        raise Refusal(f"the later loop uses {value.name or 'a value'}, which needs the earlier one to finish", notes)
    between = accesses_in(*found)
    refuse_if(dependences.find(between, accesses_in(second), (second, *found)))
    if _may_stop(between) and not second.is_speculatable():
        raise Refusal("an op between the loops may end the program")
    return found


def _may_stop(accesses: Sequence[Access]) -> bool:
    """An assertion or a call may be what keeps a later op from trapping."""
    return any(access.buffer is None for access in accesses)


def move_after(ops: Sequence[Operation], anchor: Operation) -> None:
    block, before = anchor.parent, anchor.next
    assert block is not None
    for op in ops:
        op.detach()
        block.insert(op, before)
