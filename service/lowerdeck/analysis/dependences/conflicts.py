"""Two accesses conflict if they may touch the same element and one of them writes it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from lowerdeck.analysis.dependences import solver
from lowerdeck.analysis.dependences.accesses import Access, accesses_in, without_repeats
from lowerdeck.analysis.dependences.buffers import Buffers
from lowerdeck.analysis.dependences.instances import Instance, System, equal, precedes
from lowerdeck.dialects import memref
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.interfaces import AllocationLike, ElementAccess, IndexedAccess, LoopLike
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import MemRefType

_MAX_PAIRS = 1000  # put to isl for one answer

_SAME_ELEMENT = "may touch the same element"
_MAY_OVERLAP = "may touch the same memory"
_UNKNOWN = "may affect each other"
_TOO_HARD = "are too costly to tell apart"

Order = Callable[[Instance, Instance], str]
"""The condition, in isl's notation, on the executions of two accesses that a transform would reorder."""


class Conflict(NamedTuple):
    first: Access
    second: Access
    reason: str

    def __str__(self) -> str:
        first, second = (f"{access} on line {access.op.loc.position.line}" for access in (self.first, self.second))
        both = f"two executions of {first}" if self.first == self.second else f"{first} and {second}"
        return f"{both} {self.reason}"

    @property
    def notes(self) -> list[Note]:
        accesses = dict.fromkeys((self.first, self.second))
        return [Note(f"{access} {'writes' if access.writes else 'reads'} here", access.op.loc) for access in accesses]


class Dependences:
    """Valid while no view and no call changes; loops may.

    A pass gives `context.symbols`, so that the module is searched for calls once and not once for each function.
    """

    def __init__(self, symbols: SymbolTables | None = None, *, trusts_callers: bool = True) -> None:
        self.buffers = Buffers(symbols or SymbolTables(), trusts_callers=trusts_callers)

    def carried_by(self, loop: LoopLike, accesses: Sequence[Access] | None = None) -> Conflict | None:
        """A conflict between two iterations of one run of the loop. With none, memory lets them run at once.

        The values that the loop carries are the caller's matter: see `analysis/reductions.py`.
        """
        inside = accesses_in(loop) if accesses is None else accesses
        return self.find(inside, inside, (loop,), lambda a, b: precedes(a.iteration(loop), b.iteration(loop)))

    def find(
        self,
        firsts: Sequence[Access],
        seconds: Sequence[Access],
        scopes: Collection[Operation],
        order: Order | None = None,
        *,
        by_position: bool = False,
    ) -> Conflict | None:
        """A conflict between an execution of one of `firsts` and one of `seconds`, of which `order` is true.

        `scopes` are ops that are, or hold, the accesses. Each of them runs once, in the same iteration of all the
        loops around them. Set `by_position` if `order` tells the ops of one block apart.
        """
        if not by_position:
            firsts, seconds = without_repeats(firsts), without_repeats(seconds)
        for asked, (first, second) in enumerate(self.suspects(firsts, seconds)):
            if reason := _TOO_HARD if asked > _MAX_PAIRS else self._reason(first, second, System(scopes), order):
                return Conflict(first, second, reason)
        return None

    def may_overlap(self, first: Value | None, second: Value | None) -> bool:
        if first is None or second is None:
            return True
        return self.buffers.base(first) is self.buffers.base(second) or not self.buffers.are_separate(first, second)

    def suspects(self, firsts: Sequence[Access], seconds: Sequence[Access]) -> Iterator[tuple[Access, Access]]:
        """The pairs that conflict if their subscripts are not looked at."""
        groups: dict[tuple[Value | None, bool], list[Access]] = {}
        for second in seconds:
            groups.setdefault((second.buffer, second.writes), []).append(second)
        written = {key: group for key, group in groups.items() if key[1]}
        for first in firsts:
            for (buffer, _), group in (groups if first.writes else written).items():
                if self.may_overlap(first.buffer, buffer):
                    yield from ((first, second) for second in group)

    def _reason(self, first: Access, second: Access, system: System, order: Order | None) -> str | None:
        one, other = Instance(system, first.op), Instance(system, second.op)
        reason = self.equate(first, one, second, other)
        if order is not None:
            system.constraints.append(order(one, other))
        is_empty = solver.is_empty(system.relation())
        return None if is_empty else _TOO_HARD if is_empty is None else reason

    def equate(self, first: Access, one: Instance, second: Access, other: Instance) -> str:
        """Adds what must be true if the two executions touch the same element, and says how much is known."""
        if first.buffer is None or second.buffer is None:
            return _UNKNOWN
        system, base = one.system, self.buffers.base(first.buffer)
        is_fresh = base is self.buffers.base(second.buffer) and isinstance(base.op, AllocationLike)
        if is_fresh and base.op is not None and system.varies(base):  # each iteration has a buffer of its own
            loops = [up for up in base.op.ancestors() if isinstance(up, LoopLike)]
            system.constraints.append(equal(one.iteration(*loops), other.iteration(*loops)))
        if self._may_wrap(first) or self._may_wrap(second):
            return _MAY_OVERLAP
        others = {_identity(place.buffer): place for place in other.places(second)}
        for buffer, subscripts in one.places(first):
            place = others.get(_identity(buffer))
            if place is None or (system.varies(buffer) and not (is_fresh and buffer is base)):
                continue
            if subscripts is not None and place.subscripts is not None and self.buffers.is_injective(buffer):
                system.constraints.append(equal(subscripts, place.subscripts))
                return _SAME_ELEMENT
        return _MAY_OVERLAP

    def _may_wrap(self, access: Access) -> bool:
        """Whether a vector that starts inside a row may run on into the next one."""
        op, type = access.op, access.buffer and access.buffer.type
        if isinstance(op, ElementAccess) or not isinstance(op, IndexedAccess) or not isinstance(type, MemRefType):
            return False
        if op.moved.type is type.element:
            return False
        system = System((op,))
        subscripts = Instance(system, op).places(access)[0].subscripts
        if subscripts is None:
            return True
        beyond = [
            f"{at} >= {size}" for at, size in zip(subscripts[1:], type.shape[1:], strict=True) if size is not None
        ]
        system.constraints.append(" or ".join(beyond))
        return bool(beyond) and not solver.is_empty(system.relation())


def _identity(buffer: Value) -> Value | str:
    """Two values that name one global are the same buffer."""
    return buffer.op.global_name if isinstance(buffer.op, memref.GetGlobalOp) else buffer
