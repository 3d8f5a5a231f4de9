"""Alias analysis for buffers, based on the views between them and on where their memory is allocated."""

from __future__ import annotations

from collections.abc import Iterator

from lowerdeck.ir.interfaces import AllocationLike, ViewLike, viewed
from lowerdeck.ir.operation import Value


class Aliasing:
    """Memoizes, so that a long chain of views is followed once. Valid while no view that it has seen changes."""

    def __init__(self) -> None:
        self._bases: dict[Value, Value] = {}

    def base(self, buffer: Value) -> Value:
        """The value at the start of the chain of views that leads to `buffer`."""
        chain: dict[Value, None] = {}  # an unreachable block may hold a cycle
        while buffer not in self._bases and buffer not in chain and (source := viewed(buffer)) is not None:
            chain[buffer] = None
            buffer = source
        base = self._bases.get(buffer, buffer)
        self._bases.update(dict.fromkeys(chain, base))
        return base

    def may_alias(self, first: Value, second: Value) -> bool:
        """Whether two buffers that are both visible to one op may overlap."""
        one, other = self.base(first), self.base(second)
        return one is other or not (_is_newer(one, other) or _is_newer(other, one))


def _is_newer(buffer: Value, other: Value) -> bool:
    """Whether `buffer` is an allocation that `other` cannot have come from."""
    return isinstance(buffer.op, AllocationLike) and (isinstance(other.op, AllocationLike) or _is_parameter(other))


def _is_parameter(value: Value) -> bool:
    block = value.block
    owner = None if block is None or value.op is not None or block.prev is not None else block.parent_op
    return owner is not None and owner.is_isolated


def views_of(buffer: Value) -> Iterator[Value]:
    """`buffer` and all its transitive views."""
    seen, pending = {buffer}, [buffer]
    while pending:
        current = pending.pop()
        yield current
        for user in current.uses:
            for view, source in user.views() if isinstance(user, ViewLike) else ():
                if source.value is current and view not in seen:
                    seen.add(view)
                    pending.append(view)
