"""Gathers and scatter. An index may have any value of its type, so it is clamped before any arithmetic."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from lowerdeck.dialects.stablehlo import gathers
from lowerdeck.dialects.stablehlo.types import element_of
from lowerdeck.ir.affine import AffineConstant
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I1, I64, INDEX, IntegerType
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size
from lowerdeck.passes.conversion.arrays.nests import for_each_position
from lowerdeck.passes.conversion.arrays.shapes import at_least, at_most
from lowerdeck.passes.conversion.from_stablehlo.known_sizes import refined, size_at
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS


def _clamped(a: FrontEnd, index: Scalar, low: Size, high: Size) -> Scalar:
    """`low` is not positive, and `high` is not negative."""
    if index.kind == "unsigned":
        wide = index.astype(IntegerType(64, "unsigned"))
        return wide.call("minimum", a.scalar(high, wide.dtype)).astype(INDEX)
    return index.astype(I64).call("maximum", a.scalar(low, I64)).call("minimum", a.scalar(high, I64)).astype(INDEX)


@LOWERINGS.on(gathers.GatherOp)
def _gather(op: gathers.GatherOp, a: FrontEnd, x: Array, indices: Array) -> Array:
    return _take_slices(a, x, indices, op.slicing, op.slice_sizes, op.result)


@LOWERINGS.on(gathers.DynamicGatherOp)
def _dynamic_gather(op: gathers.DynamicGatherOp, a: FrontEnd, x: Array, indices: Array, sizes: Array) -> Array:
    return _take_slices(a, x, indices, op.slicing, [size_at(sizes, i) for i in range(x.rank)], op.result)


@LOWERINGS.on(gathers.TorchIndexSelectOp)
def _torch_index_select(op: gathers.TorchIndexSelectOp, a: FrontEnd, x: Array, indices: Array) -> Array:
    return _take_slices(a, x, indices, op.slicing, x.shape, op.result)


def _take_slices(
    a: FrontEnd, x: Array, indices: Array, slicing: gathers.Slicing, slice_sizes: Sequence[Size], result: Value
) -> Array:
    """Only the slice sizes of the dimensions that are kept count: in the others, one element is read."""
    shape, limits = refined(slicing.shape(indices.shape, slice_sizes), result), x.shape
    windows, batches = slicing.windows(x.rank), slicing.batches(indices.rank)
    batching = {i: batches[j] for i, j in zip(slicing.operand_batching, slicing.indices_batching, strict=True)}

    def element(*vector: Scalar) -> Scalar:
        loops = a.indices(len(shape))
        position: list[Size] = [0] * x.rank
        for i, place in (windows | batching).items():
            position[i] = loops[place]
        for i, start in zip(slicing.starts, vector, strict=True):
            last = at_least(limits[i] - (shape[windows[i]] if i in windows else 1), 0)
            position[i] = _clamped(a, start, 0, last) + position[i]
        return x[position]

    def gather() -> Array:
        components = [
            [batches.get(i, AffineConstant(n)) for i in range(indices.rank)] for n in range(len(slicing.starts))
        ]
        return a.compute(shape, element, [(indices, subscripts) for subscripts in components])[0]

    def zeros() -> Array:
        """As in XLA, where a collapsed dimension is empty."""
        return a.full(shape, a.scalar(0, x.dtype))

    if 0 in shape or 0 in limits or 0 in (indices.static_shape[i] for i in batches):
        return zeros()
    unknown = [size for i in slicing.collapsed if isinstance(size := limits[i], Scalar)]
    return a.cond(_all(a, [size > 0 for size in unknown]), gather, zeros)[0] if unknown else gather()


def _all(a: FrontEnd, conditions: Sequence[Scalar]) -> Scalar:
    return functools.reduce(operator.and_, conditions) if conditions else a.scalar(True, I1)


@LOWERINGS.on(gathers.ScatterOp)
def _scatter(op: gathers.ScatterOp, a: FrontEnd, *operands: Array) -> list[Array]:
    """In place, one slice after another. Each element that falls outside is dropped, and the rest of its slice kept."""
    count, slicing, combine = len(op.outputs), op.slicing, a.on_elements(op.update_computation)
    inputs = [x.astype(element_of(output)) for x, output in zip(operands, op.outputs, strict=False)]
    indices, updates = operands[count], operands[count + 1 :]
    limits, shape = inputs[0].shape, updates[0].shape
    windows, batches = slicing.windows(len(limits)), slicing.batches(indices.rank)
    sizes = [shape[windows[i]] if i in windows else 1 for i in range(len(limits))]
    if 0 in shape or 0 in limits:
        return inputs

    def one_slice(batch: list[Size], *results: Array) -> Any:
        of_indices = dict(zip(batches, batch, strict=True))
        starts: list[Size] = [0] * len(limits)
        for i, j in zip(slicing.operand_batching, slicing.indices_batching, strict=True):
            starts[i] = of_indices[j]
        firsts, lengths, is_inside = [*starts], [*sizes], []
        for n, i in enumerate(slicing.starts):
            start = _clamped(a, indices[[of_indices.get(j, n) for j in range(indices.rank)]], -sizes[i], limits[i])
            starts[i], firsts[i] = start, at_least(start, 0)
            length = a.scalar(at_most(start + sizes[i], limits[i]) - firsts[i])
            lengths[i] = 1 if sizes[i] == 1 else length
            is_inside.append(length > 0)

        def one_element(offsets: list[Size], *results: Array) -> list[Array]:
            target = list(map(operator.add, firsts, offsets))
            source = slicing.shape(
                [of_indices.get(j, 0) for j in range(indices.rank)], list(map(operator.sub, target, starts))
            )
            combined = combine(*(x[target] for x in results), *(x[source] for x in updates))
            return [x.with_element(target, element) for x, element in zip(results, combined, strict=True)]

        return a.cond(_all(a, is_inside), lambda: for_each_position(a, lengths, one_element, *results), lambda: results)

    return for_each_position(a, [shape[place] for place in batches.values()], one_slice, *inputs)
