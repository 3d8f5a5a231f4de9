"""A stable sort: bottom-up merging, with n log n comparisons whatever the input.

Each row is copied into one half of a scratch array of 2n elements, and each pass merges its runs into the other half.
No index depends on the comparator being an order, so any comparator gives a permutation of the row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lowerdeck.passes.conversion.arrays.array import Array, Size
from lowerdeck.passes.conversion.arrays.builder import Arrays
from lowerdeck.passes.conversion.arrays.nests import for_each_position
from lowerdeck.passes.conversion.arrays.scalar import Scalar, where

# Takes an element of each array from one position, and one of each from another.
Precedes = Callable[[Sequence[Scalar], Sequence[Scalar]], Scalar]


def sort(a: Arrays, xs: Sequence[Array], dimension: int, precedes: Precedes) -> list[Array]:
    """Arrays of one shape, permuted alike along a dimension. Where neither precedes, elements keep their order."""
    if 0 in xs[0].static_shape or xs[0].static_shape[dimension] == 1:
        return list(xs)
    shape, count = xs[0].shape, len(xs)
    length, dimension = shape[dimension], dimension % len(shape)

    def sort_row(row: list[Size], *carried: Array) -> list[Any]:
        def at(i: Scalar) -> list[Size]:
            return [*row[:dimension], i, *row[dimension:]]

        scratch = a.for_loop(0, length, lambda i, *to: _copy(xs, at(i), to, [i]), *carried[count:])
        half, scratch = _merge_all(a, scratch, a.scalar(length), precedes)
        results = a.for_loop(0, length, lambda i, *to: _copy(scratch, [half + i], to, at(i)), *carried[:count])
        return [*results, *scratch]

    empties = [a.empty(sizes, x.dtype) for sizes in (shape, [length * 2]) for x in xs]
    return for_each_position(a, shape[:dimension] + shape[dimension + 1 :], sort_row, *empties)[:count]


def _copy(sources: Sequence[Array], start: list[Size], targets: Sequence[Array], end: list[Size]) -> list[Array]:
    return [target.with_element(end, source[start]) for source, target in zip(sources, targets, strict=True)]


def _merge_all(a: Arrays, scratch: list[Array], length: Scalar, precedes: Precedes) -> tuple[Scalar, list[Array]]:
    """Runs every merge pass. Also returns the offset of the half that ends up sorted."""

    def double_runs(run: Scalar, source: Scalar, *arrays: Array) -> list[Any]:
        target, end, pair = length - source, source + length, run * 2

        def merge_pair(low: Scalar, *arrays: Array) -> list[Array]:
            middle, high = (low + run).call("minimum", end), (low + pair).call("minimum", end)
            return _merge(a, arrays, (low, middle, high), target - source, precedes)

        return [pair, target, *a.for_loop(source, end, merge_pair, *arrays, step=pair)]

    _, half, *merged = a.while_loop(lambda run, *_: run < length, double_runs, a.scalar(1), a.scalar(0), *scratch)
    return half, merged


def _merge(
    a: Arrays, scratch: Sequence[Array], bounds: tuple[Scalar, Scalar, Scalar], shift: Scalar, precedes: Precedes
) -> list[Array]:
    """Two neighbouring runs become one, `shift` places away. There is no branch, as it would be mispredicted."""
    low, middle, high = bounds
    last = high - 1

    def take_one(k: Scalar, i: Scalar, j: Scalar, *arrays: Array) -> list[Any]:
        right = j.call("minimum", last)
        lefts, rights = [x[i] for x in arrays], [x[right] for x in arrays]
        is_right = (j < high) & ((i >= middle) | precedes(rights, lefts))
        taken = [where(is_right, *pair) for pair in zip(rights, lefts, strict=True)]
        written = [x.with_element([k + shift], element) for x, element in zip(arrays, taken, strict=True)]
        step = is_right.astype(i.dtype)
        return [i + 1 - step, j + step, *written]

    return a.for_loop(low, high, take_one, low, middle, *scratch)[2:]
