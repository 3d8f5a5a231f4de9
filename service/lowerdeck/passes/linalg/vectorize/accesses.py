"""Reading and writing the operands of a structured op, a tile at a time."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import arith, vector
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I1, INDEX, VectorType
from lowerdeck.passes.linalg import shaped
from lowerdeck.passes.linalg.subscripts import Subscript
from lowerdeck.passes.linalg.vectorize.tile import Lanes, Tile, joint_loops
from lowerdeck.passes.vector import building
from lowerdeck.passes.vector.limits import positions


def window_loops(subscripts: Sequence[Subscript]) -> list[int]:
    """Where loops share a subscript, the first runs across the lanes. Each step of the others is a read of its own."""
    return [loop for subscript in subscripts for loop in sorted(subscript.strides)[1:]]


def _offset(tile: Tile, subscript: Subscript, steps: dict[int, int]) -> Mixed:
    offset: Mixed = subscript.constant
    for loop, stride in subscript.strides.items():
        position = build.add_sizes(tile.builder, tile.starts[loop], steps.get(loop, 0))
        offset = build.add_sizes(tile.builder, offset, build.multiply_sizes(tile.builder, position, stride))
    return offset


def read(tile: Tile, source: Value, subscripts: Sequence[Subscript]) -> Lanes:
    builder, windows = tile.builder, window_loops(subscripts)
    running = {dim: min(subscript.strides) for dim, subscript in enumerate(subscripts) if subscript.strides}
    loops, element = tuple(running.values()), shaped.element_of(source)
    strides = [subscripts[dim].strides[running[dim]] if dim in running else 1 for dim in range(len(subscripts))]

    def block(steps: dict[int, int]) -> Value:
        base, offsets = source, [_offset(tile, subscript, steps) for subscript in subscripts]
        counts = [_live(tile, loop, steps) for loop in loops]
        if any(stride != 1 for stride in strides):
            live = iter(counts)
            sizes = [_clamped(tile, next(live), running[dim]) if dim in running else 1 for dim in range(len(offsets))]
            base, offsets = shaped.slice_of(builder, source, offsets, sizes, strides), [0] * len(offsets)
        shape = tile.shape(loops)
        mask = building.mask_below(builder, counts, shape) if steps else tile.mask(loops)
        return building.read(builder, base, offsets, list(running), VectorType(shape, element), mask=mask)

    if not windows:
        return Lanes(block({}), loops) if loops else Lanes(building.only_element(builder, block({})))
    whole = building.filler(builder, VectorType(tile.shape((*windows, *loops)), element))
    steps = [count if isinstance(count := tile.counts[loop], int) else tile.widths[loop] for loop in windows]
    for at in positions(steps):
        whole = vector.insert(builder, block(dict(zip(windows, at, strict=True))), whole, at)
    return Lanes(whole, (*windows, *loops))


def _live(tile: Tile, loop: int, steps: dict[int, int]) -> Mixed:
    """The loop's count; or 0, if one of the steps is past the end of its own loop."""
    builder, count = tile.builder, tile.counts[loop]
    for window, step in steps.items():
        if isinstance(end := tile.counts[window], Value):
            is_live = arith.compare(builder, "sgt", end, build.as_index(builder, step))
            count = builder.like(arith.SelectOp, is_live, *(build.as_index(builder, each) for each in (count, 0)))
    return count


def _clamped(tile: Tile, count: Mixed, loop: int) -> Mixed:
    if isinstance(count, int):
        return count
    return tile.builder.like(arith.MinSIOp, count, build.as_index(tile.builder, tile.widths[loop]))


def write(tile: Tile, lanes: Lanes, dest: Value, subscripts: Sequence[Subscript]) -> Sequence[Value]:
    """Each subscript has at most one loop, with a stride of 1. A loop that is in none has one iteration."""
    running = {dim: loop for dim, subscript in enumerate(subscripts) for loop in subscript.strides}
    loops = list(running.values())
    if single := [loop for loop in lanes.loops if loop not in loops]:
        rest = tuple(loop for loop in lanes.loops if loop in loops)
        lanes = Lanes(vector.extract(tile.builder, tile.along(lanes, (*single, *rest)), [0] * len(single)), rest)
    value = building.broadcast(tile.builder, tile.along(lanes, loops), tile.shape(loops))
    offsets = [_offset(tile, subscript, {}) for subscript in subscripts]
    return building.write(tile.builder, value, dest, offsets, list(running), mask=tile.mask(loops))


def extract(tile: Tile, source: Value, indices: Sequence[Lanes]) -> Lanes:
    """The elements of a tensor at any indices: one transfer if they are a block, and else a gather."""
    builder, element = tile.builder, shaped.element_of(source)
    running = {dim: index.loops[0] for dim, index in enumerate(indices) if index.loops}
    firsts = [index.first if index.loops else index.value for index in indices]
    loops = tuple(running.values())
    if None not in firsts and len(set(loops)) == len(loops):
        starts, type = [first for first in firsts if first is not None], VectorType(tile.shape(loops), element)
        block = building.read(builder, source, starts, list(running), type, mask=tile.mask(loops))
        return Lanes(block, loops) if loops else Lanes(building.only_element(builder, block))
    loops = joint_loops(indices)
    shape = tile.shape(loops)
    offsets, starts = tile.along(indices[-1], loops), [index.value for index in indices[:-1]]
    if any(index.loops for index in indices[:-1]):  # a gather stays in one row, so make the tensor one row
        offsets, starts = tile.along(indices[0], loops), []
        for dim, index in enumerate(indices[1:], 1):
            size = building.broadcast(builder, build.as_index(builder, build.size(builder, source, dim)), shape)
            offsets = builder.like(arith.AddIOp, builder.like(arith.MulIOp, offsets, size), tile.along(index, loops))
        source = shaped.collapse(builder, source, [range(len(indices))])
    type = VectorType(shape, element)
    gather = builder.build(
        vector.GatherOp,
        base=source,
        indices=[*starts, arith.constant(builder, 0, INDEX)],
        offsets=offsets,
        mask=tile.mask(loops) or arith.constant(builder, 1, VectorType(shape, I1)),
        pass_thru=building.filler(builder, type),
        result=type,
    )
    return Lanes(gather.result, loops)
