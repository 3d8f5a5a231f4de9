"""Matrix products and convolutions: each block of threads computes one tile of the result.

For each slice of the depth, the threads put both factors' elements in shared memory and multiply them from there, while
the next slice is on its way to registers. A convolution's windows are read in place. Past the edge of the result, a
tile repeats the last row or column and drops those sums; past the end of the depth, its products change no sum.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lowerdeck.dialects import arith
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import F16, F32, F64, I8, I16, I32, I64, FloatType
from lowerdeck.passes.fusion.contractions import Factor
from lowerdeck.passes.fusion.nests import Loop, likely_trips
from lowerdeck.passes.fusion.policy import element_bytes
from lowerdeck.passes.kernels.blocking import Point
from lowerdeck.passes.kernels.emitter import Values
from lowerdeck.passes.kernels.evaluation import Evaluator
from lowerdeck.passes.kernels.streams import FlatKernel, Stage
from lowerdeck.passes.kernels.summing import Ends, sum_of_products
from lowerdeck.passes.offload.launching import BLOCK, DeviceEmitter
from lowerdeck.passes.offload.rows import Row, point_of, scattering
from lowerdeck.passes.offload.tensor_cores import TensorCoreTile, narrow_factors
from lowerdeck.passes.offload.tiles import COLUMNS, ROWS, SIDE, ScalarTile, Tile

_SUM_TYPES = (F16, F32, F64, I8, I16, I32, I64)
_MIN_SIDE, _MIN_RESULTS = 4, 256  # with fewer, most of a tile would be waste
_ENOUGH_BLOCKS = 100  # about the processors of a large card
_SUM_BYTES = 256  # of one thread: a quarter of its registers
_SHAPES = ((8, 8), (8, 4), (4, 8), (4, 4), (4, 2), (2, 4), (2, 2), (2, 1), (1, 2), (1, 1))


@dataclass(frozen=True)
class Product:
    kernel: FlatKernel
    stage: Stage
    batch: list[Loop]
    factors: Sequence[Factor]  # for the rows, and for the columns
    tile: Tile

    def describe(self) -> str:
        tile = self.tile
        shape = f"{tile.extent(ROWS)} x {tile.extent(COLUMNS)} x {tile.depth}"
        where = " on tensor cores" * isinstance(tile, TensorCoreTile)
        return f"a product{where} in tiles of {shape}, with {math.prod(tile.counts)} of the sums in each thread"


def plan_product(kernel: FlatKernel, *, has_tensor_cores: bool) -> Product | None:
    if (found := sum_of_products(kernel)) is None:
        return None
    stage, values, (total,) = found.stage, [each.value for each in found.factors], found.stage.nest.yielded
    if total.type not in _SUM_TYPES:
        return None
    narrow = narrow_factors(values) if has_tensor_cores and kernel.is_relaxed else None
    factors = [Factor(value, each.loops) for value, each in zip(narrow or values, found.factors, strict=True)]
    if not all(factor.loops for factor in factors):
        return None
    factors.sort(key=lambda factor: kernel.rows.index(factor.loops[-1]))  # the columns lie side by side in the output
    sizes = [likely_trips(factor.loops) for factor in factors]
    if min(sizes) < _MIN_SIDE or math.prod(sizes) < _MIN_RESULTS:
        return None
    batch = [loop for loop in kernel.rows if not any(loop in factor.loops for factor in factors)]
    counts = _counts(sizes, likely_trips(batch), element_bytes(total))
    if narrow is not None:
        tile = TensorCoreTile((max(counts[ROWS], 2), max(counts[COLUMNS], 2)), narrow[0].type)
        return Product(kernel, stage, batch, factors, tile)
    assert total.op is not None
    (product,) = (each.op for each in total.op.operands if each.op is not None)
    return Product(kernel, stage, batch, factors, ScalarTile(counts, total.type, (product, total.op)))


def _counts(sizes: Sequence[int], batch: int, sum_bytes: int) -> tuple[int, int]:
    """The largest tile that wastes little and leaves a block for each processor."""
    for counts in _SHAPES:
        tiles = [-(-size // (count * SIDE)) for size, count in zip(sizes, counts, strict=True)]
        is_full = all(
            count == 1 or 4 * size >= 3 * each * count * SIDE
            for size, each, count in zip(sizes, tiles, counts, strict=True)
        )
        if (
            is_full
            and math.prod(counts) * max(sum_bytes, 4) <= _SUM_BYTES
            and batch * math.prod(tiles) >= _ENOUGH_BLOCKS
        ):
            return counts
    return _SHAPES[-1]


class _Element(NamedTuple):
    """One that a thread moves to shared memory, in each slice."""

    side: int
    point: Point
    depth: Mixed
    slot: Mixed


class _Thread:
    def __init__(self, builder: DeviceEmitter, product: Product, block: Value, thread: Value) -> None:
        self.builder, self.product, self.thread, self.evaluator = builder, product, thread, Evaluator(builder)
        self.tile, self.stage = product.tile, product.stage
        self.ends = Ends(product.kernel, self.stage)
        self.sum, self.output = self.ends.sum, self.ends.output
        self.sizes = [builder.product(loop.size for loop in factor.loops) for factor in product.factors]
        self.depth = builder.product(loop.size for loop in self.stage.reductions)
        *batch, row, column = builder.digits(block, _grid(builder, product))
        self.origin = Point(dict(zip(product.batch, batch, strict=True)))
        self.corner = [builder.multiply(each, self.tile.extent(side)) for side, each in enumerate((row, column))]

    def run(self) -> None:
        builder, tile = self.builder, self.tile
        memory = [builder.shared(tile.size(side), tile.element) for side in (ROWS, COLUMNS)]
        elements = [each for side in (ROWS, COLUMNS) for each in self._elements(side)]
        sums = self._starts()

        def one_slice(start: Mixed, carried: Values) -> Values:
            for element, value in zip(elements, carried, strict=False):
                builder.store(value, memory[element.side], element.slot)
            builder.barrier()
            following = self._fetch(elements, builder.add(start, tile.depth))
            added = tile.multiply(builder, self.thread, memory, carried[len(elements) :])
            builder.barrier()
            return [*following, *added]

        def all_slices() -> Values:
            return builder.loop(0, self.depth, tile.depth, one_slice, [*self._fetch(elements, 0), *sums])[
                len(elements) :
            ]

        self._each_sum(builder.choose(builder.is_less(0, self.depth), all_slices, lambda: sums), self._finish)

    def _is_exact(self, size: Mixed, step: int) -> bool:
        return isinstance(size, int) and size % step == 0

    def _elements(self, side: int) -> list[_Element]:
        """Neighbouring threads read neighbouring addresses, along the depth or across it."""
        builder, tile, factor = self.builder, self.tile, self.product.factors[side]
        streams, extent, found = self.stage.streams_behind(factor.value), tile.extent(side), []
        is_along_depth = scattering(streams, self.stage.reductions) < scattering(streams, factor.loops)
        inner = tile.depth if is_along_depth else extent
        slow, fast = builder.digits(self.thread, [BLOCK // inner, inner])
        for number in range(extent * tile.depth // BLOCK):
            stepped = builder.add(slow, number * BLOCK // inner)
            position, depth = (stepped, fast) if is_along_depth else (fast, stepped)
            place = builder.add(self.corner[side], position)
            if not self._is_exact(self.sizes[side], extent):
                place = builder.least(place, builder.subtract(self.sizes[side], 1))
            point = self.origin.at(point_of(builder, factor.loops, place))
            found.append(_Element(side, point, depth, tile.slot(builder, side, position, depth)))
        return found

    def _fetch(self, elements: Sequence[_Element], start: Mixed) -> Values:
        """Reads only elements that the program reads, wherever `start` is."""
        builder, tile, values = self.builder, self.tile, []
        if is_exact := self._is_exact(self.depth, tile.depth):
            start = builder.least(start, builder.subtract(self.depth, tile.depth))
        for element in elements:
            depth = builder.add(start, element.depth)
            inside = depth if is_exact else builder.least(depth, builder.subtract(self.depth, 1))
            point = element.point.at(point_of(builder, self.stage.reductions, inside))
            (value,) = self.evaluator.evaluate(self.stage, point, [self.product.factors[element.side].value], {})
            if not is_exact:  # -0 times 0 is -0, which leaves every sum as it is
                zero = -0.0 if isinstance(value.type, FloatType) and element.side == ROWS else 0
                is_inside = builder.boolean(builder.is_less(depth, self.depth))
                value = builder.like(arith.SelectOp, is_inside, value, arith.constant(builder, zero, value.type))
            values.append(value)
        return values

    def _starts(self) -> Values:
        start = self.evaluator.uniform_value(self.ends.before, self.output)
        sums = [start or arith.constant(self.builder, 0, self.sum.type)] * math.prod(self.tile.counts)
        return sums if start else self._each_sum(sums, lambda row, _: self.ends.start(row))

    def _finish(self, row: Row, total: Value) -> Value:
        self.ends.finish(row, total)
        return total

    def _each_sum(self, sums: Values, action: Callable[[Row, Value], Value]) -> Values:
        """Replaces each sum that is inside the result. Registers cannot be indexed, so the loops rotate them."""
        builder, (height, width) = self.builder, self.tile.counts

        def inside(side: int, number: Mixed, point: Point, then: Callable[[Point], Values], old: Values) -> Values:
            place = builder.add(self.corner[side], self.tile.position(builder, side, self.thread, number))
            is_inside = self._is_exact(self.sizes[side], self.tile.extent(side)) or builder.is_less(
                place, self.sizes[side]
            )
            loops = self.product.factors[side].loops
            return builder.choose(is_inside, lambda: then(point.at(point_of(builder, loops, place))), lambda: old)

        def one_sum(point: Point, old: Value) -> Values:
            row = Row(builder, self.product.kernel, point)
            for stage in self.ends.before:
                row.run(stage)
            return [action(row, old)]

        def columns(point: Point, olds: Values) -> Values:
            def column(number: Mixed, rest: Values) -> Values:
                return [*rest[1:], *inside(COLUMNS, number, point, lambda at: one_sum(at, rest[0]), rest[:1])]

            return builder.loop(0, width, 1, column, olds)

        def one_row(number: Mixed, rest: Values) -> Values:
            return [
                *rest[width:],
                *inside(ROWS, number, self.origin, lambda at: columns(at, rest[:width]), rest[:width]),
            ]

        results = builder.loop(0, height, 1, one_row, sums)
        builder.loc = self.stage.nest.loc
        return results


def _grid(builder: DeviceEmitter, product: Product) -> list[Mixed]:
    sizes = (builder.product(loop.size for loop in factor.loops) for factor in product.factors)
    tiles = (builder.pieces(size, product.tile.extent(side)) for side, size in enumerate(sizes))
    return [*(loop.size for loop in product.batch), *tiles]


def emit_product(builder: DeviceEmitter, product: Product) -> None:
    blocks = builder.product(_grid(builder, product))
    builder.launch(blocks, BLOCK, lambda block, thread: _Thread(builder, product, block, thread).run())
