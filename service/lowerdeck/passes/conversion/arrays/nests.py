"""Sequential loops over every position of a shape, for work that no linalg op can express."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lowerdeck.passes.conversion.arrays.array import Size
from lowerdeck.passes.conversion.arrays.builder import Arrays, Item, Step
from lowerdeck.passes.conversion.arrays.loops import as_list


def for_each_position(a: Arrays, shape: Sequence[Size], body: Step, *carried: Item) -> list[Any]:
    """In row-major order. `body` takes a list of indices and the carried items, and gives their next values."""

    def nest(position: list[Size], items: Sequence[Item]) -> list[Any]:
        if len(position) == len(shape):
            return as_list(body(position, *items))
        size = shape[len(position)]
        if size == 1:
            return nest([*position, 0], items)
        return a.for_loop(0, size, lambda index, *inner: nest([*position, index], inner), *items)

    return list(carried) if 0 in shape else nest([], carried)
