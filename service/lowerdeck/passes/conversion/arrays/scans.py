"""Running totals in linear time, for any associative function.

Elements are combined as a tree, in place: first within blocks, then within blocks of the blocks' totals, and so on up;
then each level takes the total of what precedes its block. So rounding errors grow with log n, as XLA's do, where a
sum from left to right would stall: in f16, at 2048 ones.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lowerdeck.passes.conversion.arrays.array import Array, Size
from lowerdeck.passes.conversion.arrays.builder import Arrays
from lowerdeck.passes.conversion.arrays.loops import Elements, as_list
from lowerdeck.passes.conversion.arrays.nests import for_each_position
from lowerdeck.passes.conversion.arrays.scalar import Scalar

BLOCK = 16

# Maps an element's number within its level to whether it is combined with an earlier one, and that one's number.
_Partner = Callable[[Scalar], tuple[Scalar, Scalar]]


def scan(a: Arrays, combine: Elements, xs: Sequence[Array], dimension: int, *, reverse: bool = False) -> list[Array]:
    """Each element is combined with all before it, or after it. `combine` takes the lower positions first."""
    shape = xs[0].shape
    length = a.scalar(shape[dimension])

    def sweep(stride: Scalar, partner: _Partner, xs: Sequence[Array]) -> list[Any]:
        """A level has every `stride`th element."""

        def update(position: list[Size], *xs: Array) -> list[Any]:
            def at(number: Scalar) -> list[Size]:
                end = (number + 1) * stride
                return [*position[:dimension], length - end if reverse else end - 1, *position[dimension + 1 :]]

            def take_in() -> list[Array]:
                here, there = at(number), at(earlier)
                first, second = (here, there) if reverse else (there, here)
                totals = as_list(combine(*(x[first] for x in xs), *(x[second] for x in xs)))
                return [x.with_element(here, total) for x, total in zip(xs, totals, strict=True)]

            number = a.scalar(position[dimension])
            applies, earlier = partner(number)
            return a.cond(applies, take_in, lambda: xs)

        return for_each_position(a, [*shape[:dimension], length // stride, *shape[dimension + 1 :]], update, *xs)

    def up(stride: Scalar, *xs: Array) -> list[Any]:
        return [stride * BLOCK, *sweep(stride, _previous_in_block, xs)]

    def down(stride: Scalar, *xs: Array) -> list[Any]:
        return [stride // BLOCK, *sweep(stride // BLOCK, _end_of_previous_block, xs)]

    totals = a.while_loop(lambda stride, *_: stride < length, up, a.scalar(1), *xs)
    return a.while_loop(lambda stride, *_: stride > 1, down, *totals)[1:]


def _previous_in_block(number: Scalar) -> tuple[Scalar, Scalar]:
    return (number % BLOCK).ne(0), number - 1


def _end_of_previous_block(number: Scalar) -> tuple[Scalar, Scalar]:
    """The last element of a block also belongs to the level above, which has already computed it."""
    offset = number % BLOCK
    return (number >= BLOCK) & offset.ne(BLOCK - 1), number - offset - 1
