"""Brings two ops of a block together, so that they can become one."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.captures import used_values
from lowerdeck.analysis.dependences import Access, Dependences, accesses_in
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.passes.loops.nests import refuse_if
from lowerdeck.passes.refusal import Refusal


def followers(first: Operation, second: Operation, dependences: Dependences) -> list[Operation]:
    """The ops between the two that must stay after `first`. Refuses unless `second` may go ahead of them."""
    found: list[Operation] = []
    results, accesses = set(first.results), accesses_in(first)
    needed, later = set(used_values(second)), accesses_in(second)
    _refuse_if_used(first, needed)
    op = first.next
    while op is not second:
        assert op is not None
        own = accesses_in(op)
        is_tied = not results.isdisjoint(used_values(op)) or (_may_stop(accesses) and not op.is_speculatable())
        if is_tied or dependences.find(accesses, own, (first, op, *found)):
            _refuse_if_used(op, needed)
            refuse_if(dependences.find(own, later, (op, second)))
            if _may_stop(own) and not second.is_speculatable():
                raise Refusal("an op between the loops may end the program", [Note("it is here", op.loc)])
            found.append(op)
            results.update(op.results)
            accesses += own
        op = op.next
    return found


def _refuse_if_used(op: Operation, needed: set[Value]) -> None:
    if used := next((result for result in op.results if result in needed), None):
        reason = f"the later loop uses {used.name or 'a value'}, which needs the earlier one to finish"
        raise Refusal(reason, [Note("it is made here", op.loc)])


def _may_stop(accesses: Sequence[Access]) -> bool:
    """An assertion or a call may be what keeps a later op from trapping."""
    return any(access.buffer is None for access in accesses)


def move_after(ops: Sequence[Operation], anchor: Operation) -> None:
    block, before = anchor.parent, anchor.next
    assert block is not None
    for op in ops:
        op.detach()
        block.insert(op, before)
