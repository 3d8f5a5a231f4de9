"""Decides whether a kernel is a matrix product, and its blocks: see docs/kernels.md for the scheme."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import F32, F64, I16, I32, I64
from lowerdeck.passes.fusion.nests import Loop, likely_trips, static_trips
from lowerdeck.passes.fusion.policy import element_bytes
from lowerdeck.passes.kernels.blocking import Blocking
from lowerdeck.passes.kernels.microkernel import Tile
from lowerdeck.passes.kernels.processors import Processor
from lowerdeck.passes.kernels.streams import FlatKernel, Stage, Stream
from lowerdeck.passes.kernels.summing import sum_of_products

_SUM_TYPES = (F32, F64, I16, I32, I64)
_MIN_DEPTH, _MIN_TRIPS = 4, 512
_WANTED_TASKS = 8
_MAX_COLUMNS, _MIN_COLUMNS = 256, 64  # of a block
_MAX_ROWS = 1024  # whose partial sums a task keeps
_ROWS_TO_PAY_FOR_PACKING = 120
_SMALL_BYTES = 16 * 1024


class Operand(NamedTuple):
    """One factor. `stream` is set if it is an element as it lies in memory, with nothing computed on it."""

    value: Value
    loops: list[Loop]
    stream: Stream | None
    is_constant: bool


@dataclass(frozen=True)
class Product:
    kernel: FlatKernel
    stage: Stage
    lhs: Operand
    rhs: Operand
    batch: list[Loop]
    tile: Tile
    depth: Blocking
    columns: Blocking
    rows_in_block: int
    reads_rhs_in_place: bool

    @property
    def reads_lhs_in_place(self) -> bool:
        return _lies_in_rows(self.lhs, self.stage)

    @property
    def sums_in_place(self) -> bool:
        """Whether the microkernel can keep its sums in the output itself."""
        (total,) = self.stage.nest.writes
        stream, width = self.stage.streams[total], static_trips(self.rhs.loops)
        is_whole_vectors = width is not None and width % self.tile.lanes == 0 and len(self.rhs.loops) == 1
        is_plain = stream.is_run(self.lhs.loops) and _is_dense(stream, self.rhs.loops)
        return self.stage is self.kernel.stages[-1] and is_whole_vectors and is_plain

    def describe(self) -> str:
        def spell(loops: Sequence[Loop]) -> str:
            return str(static_trips(loops) or "?")

        shape = " x ".join(map(spell, (self.lhs.loops, self.rhs.loops, self.stage.reductions)))
        times = f", {spell(self.batch)} times," if self.batch else ""
        packing = "packed at compile time" if self.rhs.is_constant else "packed a block at a time"
        return (
            f"a product of {shape} (rows, columns, depth){times} in register tiles of {self.tile.rows} x"
            f" {self.tile.columns} and blocks of {self.rows_in_block} x {self.columns.size} x {self.depth.size};"
            f" its second matrix is {'read in place' if self.reads_rhs_in_place else packing}"
        )


def _is_dense(stream: Stream, loops: Sequence[Loop]) -> bool:
    return stream.is_run(loops) and stream.stride(loops[-1]) == 1


def _lies_in_rows(lhs: Operand, stage: Stage) -> bool:
    return lhs.stream is not None and lhs.stream.is_run(lhs.loops) and _is_dense(lhs.stream, stage.reductions)


def plan_product(kernel: FlatKernel, processor: Processor, is_constant: Callable[[Stream], bool]) -> Product | None:
    if (found := sum_of_products(kernel)) is None:
        return None
    stage, depth, element = found.stage, found.stage.reductions, found.factors[0].value
    if element.type not in _SUM_TYPES:
        return None
    if likely_trips(depth) < _MIN_DEPTH or likely_trips(kernel.rows + depth) < _MIN_TRIPS:
        return None

    def operand(value: Value, loops: list[Loop]) -> Operand:
        stream = stage.streams.get(value)
        stream = stream if stream is not None and stream.memory is not None else None
        is_fixed = stream is not None and is_constant(stream) and static_trips(loops + depth) is not None
        is_alike = stream is not None and all(stream.stride(loop) == 0 for loop in kernel.rows if loop not in loops)
        return Operand(value, loops, stream, is_fixed and is_alike)

    lhs, rhs = (operand(*factor) for factor in found.factors)
    lanes = processor.vector_bytes // element_bytes(element)
    if _should_swap(kernel, lhs, rhs, lanes):
        lhs, rhs = rhs, lhs
    if not rhs.loops or not (lhs.loops or (rhs.is_constant and likely_trips(rhs.loops) >= lanes)):
        return None
    rows = min(likely_trips(lhs.loops), processor.tile_rows)
    tile = Tile(element.type, rows, processor.tile_vectors, lanes, kernel.is_relaxed)
    batch = [loop for loop in kernel.rows if loop not in lhs.loops + rhs.loops]
    return _blocked(kernel, stage, lhs, rhs, batch, tile, processor)


def _should_swap(kernel: FlatKernel, lhs: Operand, rhs: Operand, lanes: int) -> bool:
    """The columns should lie along the output's rows, unless those are too short to fill a vector."""
    height, width = likely_trips(lhs.loops), likely_trips(rhs.loops)
    if 2 * min(height, width) <= lanes and max(height, width) > 2 * min(height, width):
        longer = lhs if height > width else rhs
        if longer.is_constant or (longer.stream is not None and longer.stream.stride(longer.loops[-1]) == 1):
            return longer is lhs
        return min(height, width) > 1 and longer is rhs
    return kernel.rows[-1] in lhs.loops if kernel.rows else False


def _blocked(
    kernel: FlatKernel, stage: Stage, lhs: Operand, rhs: Operand, batch: list[Loop], tile: Tile, processor: Processor
) -> Product:
    size, height = element_bytes(lhs.value), likely_trips(lhs.loops)
    # The first matrix is packed again for each block of columns, so where it needs that, blocks are wide and shallow.
    packs_lhs = not (lhs.is_constant or _lies_in_rows(lhs, stage)) and likely_trips(rhs.loops) > 2 * _MIN_COLUMNS
    depth = Blocking.of(stage.reductions, processor.depth_bytes // size // (3 if packs_lhs else 1), tile.lanes)
    width = static_trips(rhs.loops)
    is_in_place = (
        rhs.stream is not None
        and not rhs.is_constant
        and width is not None
        and width % tile.lanes == 0
        and len(rhs.loops) == 1
        and _is_dense(rhs.stream, rhs.loops)
        and rhs.stream.is_run(stage.reductions)
        and (height <= 3 * tile.rows or width * likely_trips(stage.reductions) * size <= _SMALL_BYTES)
    )
    # A constant block is prefetched while the one before it is in use, so two must fit.
    most = processor.block_bytes * 2 // (3 if rhs.is_constant else 2) // size // depth.size
    most = min(most, max(_MAX_COLUMNS, _SMALL_BYTES // size // depth.size))
    batches = likely_trips(batch)
    most = min(
        most, max(likely_trips(rhs.loops) * batches // _WANTED_TASKS, _MIN_COLUMNS * (1 if rhs.is_constant else 2))
    )
    columns = _column_blocks(rhs.loops, max(most, tile.columns), tile, batches)
    fewest_rows = 4 * tile.rows if rhs.is_constant or is_in_place else _ROWS_TO_PAY_FOR_PACKING
    blocks = batches * columns.likely_count
    parts = min(math.ceil(_WANTED_TASKS / blocks), max(height // fewest_rows, 1))
    parts = max(parts, math.ceil(height / _MAX_ROWS))
    parts += blocks * parts % 2 and blocks * parts < 2 * _WANTED_TASKS and height >= 4 * tile.rows
    rows = math.ceil(height / parts / tile.rows) * tile.rows
    return Product(kernel, stage, lhs, rhs, batch, tile, depth, columns, rows, is_in_place)


def _column_blocks(loops: Sequence[Loop], most: int, tile: Tile, batches: int) -> Blocking:
    """The step that wastes the fewest lanes, and gives two threads equal shares."""
    widest = Blocking.of(loops, most, tile.columns)
    if not isinstance(size := loops[widest.cut].size, int):
        return widest
    unit, inner = tile.columns if widest.cut == len(loops) - 1 else 1, widest.inner_size

    def cycles(columns: int) -> float:
        panels, rest = divmod(math.ceil(columns / tile.lanes), tile.vectors)
        return panels * tile.vectors + (rest + 0.4 if rest else 0) + 0.5 * bool(columns)

    def cost(step: int) -> float:
        full, rest = divmod(size, step)
        total = (full * cycles(step * inner) + cycles(rest * inner)) * batches * likely_trips(loops[: widest.cut])
        count = widest.with_step(step).likely_count * batches
        return total + (cycles(step * inner) if count % 2 and count > 1 else 0)

    steps = [widest.step, *range(widest.step // unit * unit, widest.step // 2, -unit)]
    return widest.with_step(min(steps, key=cost))
