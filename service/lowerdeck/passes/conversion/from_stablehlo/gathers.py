"""Gathers and scatter. An index may have any value of its type, so it is clamped before any arithmetic."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from lowerdeck.dialects.stablehlo import gathers
from lowerdeck.dialects.stablehlo.gathers import Slicing
from lowerdeck.dialects.stablehlo.types import element_of
from lowerdeck.ir.affine import AffineConstant
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I1
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size
from lowerdeck.passes.conversion.arrays.nests import for_each_position
from lowerdeck.passes.conversion.arrays.shapes import at_least, at_most, equal
from lowerdeck.passes.conversion.from_stablehlo.constraints import (
    all_of,
    clamped,
    require,
    require_one_shape,
    result_shape,
)
from lowerdeck.passes.conversion.from_stablehlo.known_sizes import size_at
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS


@LOWERINGS.on(gathers.GatherOp)
def _gather(op: gathers.GatherOp, a: FrontEnd, x: Array, indices: Array) -> Array:
    return _take_slices(op, a, x, indices, op.slicing, op.slice_sizes)


@LOWERINGS.on(gathers.DynamicGatherOp)
def _dynamic_gather(op: gathers.DynamicGatherOp, a: FrontEnd, x: Array, indices: Array, sizes: Array) -> Array:
    slice_sizes = [size_at(sizes, i) for i in range(x.rank)]
    require(op, a, all_of(size >= 0 for size in slice_sizes), "has a negative slice size (constraint C12)")
    return _take_slices(op, a, x, indices, op.slicing, slice_sizes)


@LOWERINGS.on(gathers.TorchIndexSelectOp)
def _torch_index_select(op: gathers.TorchIndexSelectOp, a: FrontEnd, x: Array, indices: Array) -> Array:
    kept = op.slicing.windows(x.rank)
    slice_sizes = [size if i in kept else at_most(size, 1) for i, size in enumerate(x.shape)]
    return _take_slices(op, a, x, indices, op.slicing, slice_sizes)


def _require_indices(op: Operation, a: FrontEnd, x: Array, indices: Array, slicing: Slicing) -> None:
    pairs = zip(slicing.operand_batching, slicing.indices_batching, strict=True)
    holds = all_of(equal(x.size(i), indices.size(j)) for i, j in pairs)
    require(op, a, holds, "needs batching dimensions of equal sizes")
    if slicing.vector < indices.rank:
        holds = equal(indices.size(slicing.vector), len(slicing.starts))
        require(op, a, holds, f"needs index vectors of length {len(slicing.starts)}")


def _take_slices(
    op: Operation, a: FrontEnd, x: Array, indices: Array, slicing: Slicing, slice_sizes: Sequence[Size]
) -> Array:
    limits, windows, batches = x.shape, slicing.windows(x.rank), slicing.batches(indices.rank)
    batching = {i: batches[j] for i, j in zip(slicing.operand_batching, slicing.indices_batching, strict=True)}
    _require_indices(op, a, x, indices, slicing)
    fit = all_of(size <= limits[i] for i, size in enumerate(slice_sizes) if i not in batching)
    require(op, a, fit, "has slices that are larger than its operand")
    shape = result_shape(op, a, slicing.shape(indices.shape, slice_sizes))

    def element(*vector: Scalar) -> Scalar:
        loops = a.indices(len(shape))
        position: list[Size] = [0] * x.rank
        for i, place in (windows | batching).items():
            position[i] = loops[place]
        for i, start in zip(slicing.starts, vector, strict=True):
            last = at_least(limits[i] - (shape[windows[i]] if i in windows else 1), 0)
            position[i] = clamped(start, 0, last) + position[i]
        return x[position]

    def gather() -> Array:
        columns = map(AffineConstant, range(len(slicing.starts)))
        components = [(indices, [batches.get(i, column) for i in range(indices.rank)]) for column in columns]
        return a.compute(shape, element, components)[0]

    def zeros() -> Array:
        return a.full(shape, a.scalar(0, x.dtype))

    if 0 in shape or 0 in limits or 0 in (indices.static_shape[i] for i in batches):
        return zeros()
    # A collapsed dimension may have the slice size 0, and so be empty. XLA then gives zeros.
    has_elements = all_of(limits[i] > 0 for i in slicing.collapsed if slice_sizes[i] != 1)
    return gather() if isinstance(has_elements, bool) else a.cond(has_elements, gather, zeros)[0]


@LOWERINGS.on(gathers.ScatterOp)
def _scatter(op: gathers.ScatterOp, a: FrontEnd, *operands: Array) -> list[Array]:
    """In place, one slice after another. Each element that falls outside is dropped, and the rest of its slice kept."""
    count, slicing, combine = len(op.outputs), op.slicing, a.on_elements(op.update_computation)
    inputs, indices = require_one_shape(op, a, operands[:count], "C1"), operands[count]
    updates = require_one_shape(op, a, operands[count + 1 :], "C3")
    inputs = [x.astype(element_of(output)) for x, output in zip(inputs, op.outputs, strict=True)]
    limits, shape = inputs[0].shape, updates[0].shape
    windows, batches = slicing.windows(len(limits)), slicing.batches(indices.rank)
    sizes = [shape[windows[i]] if i in windows else 1 for i in range(len(limits))]
    _require_indices(op, a, inputs[0], indices, slicing)
    fit = [sizes[i] <= limits[i] for i in windows] + [equal(indices.size(j), shape[at]) for j, at in batches.items()]
    require(op, a, all_of(fit), "needs a slice of updates that fits its input for each index vector (constraint C4)")
    if 0 in shape or 0 in limits:
        return inputs

    if not batches and (corner := _known_corner(indices, slicing, sizes, limits)) is not None:
        olds, news = [a.slice(x, corner, sizes) for x in inputs], [a.reshape(x, sizes) for x in updates]
        return [
            a.update_slice(x, new, corner) for x, new in zip(inputs, a.map_many(combine, *olds, *news), strict=True)
        ]

    def one_slice(batch: list[Size], *results: Array) -> Any:
        place = dict(zip(batches, batch, strict=True))
        starts: list[Size] = [0] * len(limits)
        for i, j in zip(slicing.operand_batching, slicing.indices_batching, strict=True):
            starts[i] = place[j]
        firsts, lengths = [*starts], [*sizes]  # of the part of the slice that is inside
        for column, i in enumerate(slicing.starts):
            starts[i] = clamped(indices[[place.get(j, column) for j in range(indices.rank)]], -sizes[i], limits[i])
            firsts[i] = at_least(starts[i], 0)
            lengths[i] = at_most(starts[i] + sizes[i], limits[i]) - firsts[i]

        def one_element(offsets: list[Size], *results: Array) -> list[Array]:
            target = list(map(operator.add, firsts, offsets))
            within = list(map(operator.sub, target, starts))
            source = slicing.shape([place.get(j, 0) for j in range(indices.rank)], within)
            combined = combine(*(x[target] for x in results), *(x[source] for x in updates))
            return [x.with_element(target, element) for x, element in zip(results, combined, strict=True)]

        # An inserted dimension that no index moves along may be empty too.
        is_inside = all_of([*(lengths[i] > 0 for i in slicing.starts), *(limits[i] > 0 for i in slicing.collapsed)])
        loops = [1 if size == 1 else length for size, length in zip(sizes, lengths, strict=True)]
        update = functools.partial(for_each_position, a, loops, one_element, *results)
        return a.cond(a.scalar(is_inside, I1), update, lambda: results)

    return for_each_position(a, [shape[at] for at in batches.values()], one_slice, *inputs)


def _known_corner(indices: Array, slicing: Slicing, sizes: Sequence[Size], limits: Sequence[Size]) -> list[int] | None:
    """Where the only slice starts, if constants show that all of it is inside: `x.at[1:-1].set(y)`."""
    corner = [0] * len(limits)
    if not limits or (starts := indices.elements) is None or len(starts) != len(slicing.starts):
        return None
    for i, start in zip(slicing.starts, starts, strict=True):
        corner[i] = -1 if start.value.constant_int is None else start.value.constant_int
    bounds = zip(corner, sizes, limits, strict=True)
    fits = (isinstance(size, int) and isinstance(limit, int) and 0 <= at <= limit - size for at, size, limit in bounds)
    return corner if all(fits) else None
