"""The part of an op's iteration space that one set of vectors covers, and values that vary over it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Value
from lowerdeck.passes.vector import building


class Lanes(NamedTuple):
    """A value at every point of the tile. It has a dimension only for the loops that it varies along."""

    value: Value  # a scalar if there are none
    loops: tuple[int, ...] = ()
    first: Value | None = None  # set if the lanes are this index, and those that follow it


@dataclass
class Tile:
    builder: Builder
    widths: Sequence[int]  # the lanes for each loop
    starts: Sequence[Mixed]
    counts: Sequence[Mixed]  # the iterations that are left; lanes past them are masked off
    _masks: dict[tuple[int, ...], Value | None] = field(default_factory=dict)

    def shape(self, loops: Iterable[int]) -> tuple[int, ...]:
        return tuple(self.widths[loop] for loop in loops)

    def mask(self, loops: Sequence[int]) -> Value | None:
        key = tuple(loops)
        if key not in self._masks:
            self._masks[key] = building.mask_below(self.builder, [self.counts[i] for i in key], self.shape(key))
        return self._masks[key]

    def along(self, lanes: Lanes, loops: Sequence[int]) -> Value:
        """As a vector with a dimension for each of `loops`, or as a scalar if there are none."""
        if not loops:
            return lanes.value
        return building.align(self.builder, lanes.value, lanes.loops, loops, self.shape(loops))


def joint_loops(items: Iterable[Lanes]) -> tuple[int, ...]:
    """All the loops that the items vary along, in an order that needs no transposition if there is one."""
    orders = {lanes.loops for lanes in items} - {()}
    return orders.pop() if len(orders) == 1 else tuple(sorted({loop for order in orders for loop in order}))
