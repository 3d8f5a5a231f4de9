"""Owners and borrowers of allocations.

At any point of a run, exactly one memref owns each managed allocation: its flag is true. Any other memref that may
reach the allocation borrows from the owner, which is not freed while a borrower is live.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.passes.bufferize.deallocation.flags import Flag, Formula


@dataclass(eq=False, slots=True)
class Holder:
    """One memref, or several that may borrow from each other and so share a lifetime."""

    flags: dict[Value, Flag] = field(default_factory=dict)
    lenders: list[Holder] = field(default_factory=list)
    inside: Operation | None = None  # set on a placeholder for a holder that enters this op from outside


def with_lenders(start: Iterable[Holder], looks_into: Callable[[Holder], bool]) -> list[Holder]:
    found = dict.fromkeys(start)
    pending = list(found)
    while pending:
        holder = pending.pop()
        for lender in holder.lenders if looks_into(holder) else ():
            if lender not in found:
                found[lender] = None
                pending.append(lender)
    return list(found)


def lenders_outside(op: Operation, start: Iterable[Holder]) -> list[Holder]:
    """The lenders, with `op`'s placeholders resolved. Valid once all the regions of `op` are analysed."""
    return [holder for holder in with_lenders(start, lambda each: each.inside is op) if holder.inside is not op]


class Scope:
    """The holders that one block must free or forward, each with a count of its live memrefs and borrowers."""

    def __init__(self, last_use: Mapping[Value, Operation]) -> None:
        self.counts: dict[Holder, int] = {}
        self._last_use = last_use
        self._ending: defaultdict[Operation, list[Holder]] = defaultdict(list)

    def add(self, holder: Holder, *, is_used: bool = True) -> None:
        """Adds a holder. Lenders must be added before their borrowers."""
        ends = [self._last_use[value] for value in holder.flags if is_used and value in self._last_use]
        self.counts[holder] = len(ends)
        for op in ends:
            self._ending[op].append(holder)
        for lender in holder.lenders:
            if lender in self.counts:
                self.counts[lender] += 1

    def pass_op(self, op: Operation) -> list[Holder]:
        """Steps past `op`, and removes the holders that are dead after it."""
        ending = self._ending.pop(op, [])
        for holder in ending:
            self.counts[holder] -= 1
        return self.take_dead(ending)

    def take_dead(self, candidates: Iterable[Holder]) -> list[Holder]:
        """Removes and returns the dead holders, lenders before their borrowers."""
        dead, pending = [], list(candidates)
        while pending:
            holder = pending.pop()
            if self.counts.get(holder) == 0:
                del self.counts[holder]
                dead.append(holder)
                for lender in holder.lenders:
                    if lender in self.counts:
                        self.counts[lender] -= 1
                        pending.append(lender)
        return dead[::-1]


@dataclass(eq=False)
class Slot:
    """The ownership flag that accompanies one memref into block arguments or results. It may never be materialized."""

    receivers: Mapping[Block | Operation, Value]
    outside: Holder
    incoming: list[tuple[Operation, Flag, list[Holder]]] = field(default_factory=list)  # by branch, with the lenders
    phis: dict[Block | Operation, Formula] = field(default_factory=dict)


@dataclass(eq=False)
class Join:
    """The memrefs that control flow passes to one place. Those at the `tied` positions may borrow from each other."""

    slots: list[Slot]
    tied: set[int]
    is_open: bool = False  # the code after it was analysed assuming that no more positions are tied
