"""The loops of a matrix product around the microkernel.

A task takes a block of rows and columns. For each block of the depth it packs the second matrix, and passes over it
with strips of the first. After the last, a strip's sums go through the epilogue while they are still in the cache.
Each sum adds its products in the program's order, so no result depends on the blocks or on the threads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from lowerdeck.dialects import arith
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.operation import Value
from lowerdeck.passes.fusion.nests import Loop, likely_trips, static_trips
from lowerdeck.passes.fusion.policy import element_bytes
from lowerdeck.passes.kernels import weights
from lowerdeck.passes.kernels.blocking import Lanes, Point, Span, visit
from lowerdeck.passes.kernels.costs import Costs, has_lane_types
from lowerdeck.passes.kernels.emitter import Condition, Emitter, Scratch
from lowerdeck.passes.kernels.evaluation import Evaluator
from lowerdeck.passes.kernels.microkernel import Matrix, Strip, Tile
from lowerdeck.passes.kernels.rows import Row, crossing_loop
from lowerdeck.passes.kernels.streams import Stream
from lowerdeck.passes.kernels.tiling import Operand, Product
from lowerdeck.passes.kernels.transposing import copy_transposed

_LINE_BYTES = 64
_STRIPS_TRANSPOSED = 8  # at once, so that whole cache lines of the source are used
_MAX_SQUARE = 8
_SHORT_TILE = 4  # a lower tile leaves the multipliers idle, so it is no faster


class Library(Protocol):
    def call_microkernel(self, builder: Emitter, tile: Tile, strip: Strip) -> None: ...

    def packed(self, stream: Stream, packer: weights.Packer) -> Value:
        """Flat memory that holds a constant operand as `packer` arranges it."""


class _Block(NamedTuple):
    batch: Point
    first_row: Mixed
    end_row: Mixed
    columns: list[Span]
    width: Mixed


def _dense(builder: Emitter, spans: Sequence[Span], unit: int) -> tuple[Mixed, dict[Loop, Mixed]]:
    """The offset and the strides that number a block's trips from 0, `unit` apart."""
    offset: Mixed = 0
    strides: dict[Loop, Mixed] = {}
    for span in reversed(spans):
        strides[span.loop], offset = unit, builder.subtract(offset, builder.multiply(span.start, unit))
        if not isinstance(span.length, int) or span.length != span.loop.size:
            break  # each loop outside this one has a single trip
        unit *= span.length
    return offset, strides


class ProductEmitter:
    def __init__(self, builder: Emitter, product: Product, costs: Costs, library: Library) -> None:
        self.builder, self.product, self.costs, self.library = builder, product, costs, library
        self.evaluator, self.tile, self.stage = Evaluator(builder), product.tile, product.stage
        place = product.kernel.stages.index(self.stage)
        self.before, self.after = product.kernel.stages[:place], product.kernel.stages[place + 1 :]
        (self.sum,) = self.stage.nest.writes
        self.height = builder.product(loop.size for loop in product.lhs.loops)
        self.depth = builder.product(loop.size for loop in self.stage.reductions)
        self.is_one_pass = static_trips(self.stage.reductions) == product.depth.size
        # An odd number of lines, so that the rows of a block do not compete for the same cache sets.
        line = _LINE_BYTES // element_bytes(self.sum)
        self.row_stride, self.lhs_stride = (
            (-(-each.size // line) | 1) * line for each in (product.columns, product.depth)
        )
        lhs_streams = self.stage.streams_behind(product.lhs.value)
        self.transposes_lhs = len(product.lhs.loops) == 1 and self._crosses(
            lhs_streams, product.lhs.loops[0], product.depth.loops[-1]
        )
        self.rows_packed = self.tile.rows * (_STRIPS_TRANSPOSED if self.transposes_lhs else 1)
        self.start = self._uniform_start()
        self.lhs = self._lhs_in_memory()
        rhs = product.rhs
        self.packed_rhs = None
        if rhs.is_constant and rhs.stream is not None:
            packer = weights.in_panels(rhs.stream, product.depth, product.columns, self.tile.columns)
            self.packed_rhs = library.packed(rhs.stream, packer)

    def _uniform_start(self) -> Value | None:
        for stage in self.before:
            for argument, value in zip(stage.nest.writes, stage.nest.yielded, strict=True):
                if stage.streams[argument].array is self.stage.streams[self.sum].array:
                    return (
                        None
                        if stage.streams_behind(value)
                        else self.evaluator.evaluate(stage, Point({}), [value], {})[0]
                    )
        return None

    def _lhs_in_memory(self) -> Stream | None:
        """Where the microkernel can read the first matrix with no copy."""
        lhs, loops = self.product.lhs, self.product.lhs.loops + self.stage.reductions
        if self.product.reads_lhs_in_place or lhs.stream is None or not lhs.is_constant:
            return lhs.stream if self.product.reads_lhs_in_place else None
        memory = self.library.packed(lhs.stream, weights.in_rows(lhs.stream, lhs.loops, self.stage.reductions))
        return Stream(None, memory, *_dense(self.builder, list(map(Span.whole, loops)), 1))

    def emit(self) -> None:
        builder, product = self.builder, self.product
        counts = [*(loop.size for loop in product.batch), product.columns.count(builder)]
        counts.append(builder.pieces(self.height, product.rows_in_block))
        lanes_of_block = builder.multiply(builder.least(self.height, product.rows_in_block), product.columns.size)
        cycles = builder.quotient(builder.multiply(lanes_of_block, builder.add(self.depth, 8)), 2 * self.tile.lanes)

        def task(first: Mixed, end: Mixed) -> None:
            scratch = Scratch(builder)
            self._allocate(scratch)
            builder.each(first, end, lambda number: self._block(builder.digits(number, counts)))
            scratch.free()

        builder.tasks(builder.product(counts), cycles, task)

    def _allocate(self, scratch: Scratch) -> None:
        builder, product = self.builder, self.product

        def allocate(count: Mixed) -> Value:
            return scratch.allocate(count, self.sum.type, element_bytes(self.sum))

        rows = builder.add(builder.least(self.height, product.rows_in_block), self.tile.rows)
        self.sums = allocate(builder.multiply(self.tile.rows if self.is_one_pass else rows, self.row_stride))
        if self.lhs is None:
            self.lhs_buffer = allocate(self.rows_packed * self.lhs_stride)
        if self.packed_rhs is None and not product.reads_rhs_in_place:
            self.rhs_buffer = allocate(builder.multiply(builder.least(self.depth, product.depth.size), self.row_stride))

    def _block(self, position: Sequence[Mixed]) -> None:
        builder, product = self.builder, self.product
        *batch, column_block, row_block = position
        first, columns = (
            builder.multiply(row_block, product.rows_in_block),
            product.columns.spans(builder, column_block),
        )
        end = builder.least(builder.add(first, product.rows_in_block), self.height)
        width = builder.product(span.length for span in columns)
        block = _Block(Point(dict(zip(product.batch, batch, strict=True))), first, end, columns, width)
        passes = builder.greatest(product.depth.count(builder), 1)  # an empty sum still has its epilogue

        def one_pass(number: Mixed) -> None:
            spans = product.depth.spans(builder, number)
            if not isinstance(self.depth, int):
                cut = product.depth.cut
                spans[cut] = spans[cut]._replace(length=builder.least(spans[cut].length, self.depth))
            self._pass(block, spans, builder.is_less(0, number), builder.is_less(builder.add(number, 1), passes))

        builder.each(0, passes, one_pass)

    def _pass(self, block: _Block, spans: list[Span], has_earlier: Condition, has_later: Condition) -> None:
        builder, tile = self.builder, self.tile
        depth = builder.product(span.length for span in spans)
        rhs, vectors = self._rhs(block, spans, depth), builder.pieces(block.width, tile.lanes)
        start = arith.constant(builder, 0, self.sum.type) if self.start is None else self.start
        continues = builder.boolean(self.start is None or has_earlier)

        def strip(first: Mixed, first_packed: Mixed) -> None:
            rows = builder.least(builder.subtract(block.end_row, first), tile.rows)
            home = (
                0 if self.is_one_pass else builder.multiply(builder.subtract(first, block.first_row), self.row_stride)
            )
            lhs, sums = (
                self._lhs(block, spans, first, first_packed),
                Matrix(self.sums, home, self.row_stride, tile.columns),
            )
            if self.start is None:
                builder.when(has_earlier, tuple, lambda: self._each_sum(block, first, rows, home, self._prologue))
            ahead = self._ahead(block, lhs, rhs, first)
            self._multiply(Strip(lhs, rhs, sums, ahead, rows, depth, vectors, start, continues))
            builder.when(has_later, tuple, lambda: self._each_sum(block, first, rows, home, self._epilogue))

        def group(first: Mixed) -> None:
            end = builder.least(builder.add(first, self.rows_packed), block.end_row)
            if self.lhs is None:
                self._pack_lhs(block, spans, first, builder.subtract(end, first))
            if self.rows_packed == tile.rows:
                strip(first, first)
            else:
                builder.each(first, end, lambda row: strip(row, first), tile.rows)

        builder.each(block.first_row, block.end_row, group, self.rows_packed)

    def _multiply(self, strip: Strip) -> None:
        builder, tile = self.builder, self.tile
        has_short_strip = not isinstance(self.height, int) or 0 < self.height % tile.rows <= _SHORT_TILE
        builder.when(
            has_short_strip and tile.rows > _SHORT_TILE and builder.is_less(strip.rows, _SHORT_TILE + 1),
            lambda: self.library.call_microkernel(builder, tile._replace(rows=_SHORT_TILE), strip),
            lambda: self.library.call_microkernel(builder, tile, strip),
        )

    def _ahead(self, block: _Block, lhs: Matrix, rhs: Matrix, first: Mixed) -> Matrix:
        """What comes from memory next: this strip's share of the next constant block, or else the next strip."""
        builder, product, tile = self.builder, self.product, self.tile
        if self.packed_rhs is None:
            return Matrix(
                lhs.memory, builder.add(lhs.offset, builder.multiply(lhs.row_stride, tile.rows)), 1, lhs.row_stride
            )
        strips = -(-min(product.rows_in_block, likely_trips(product.lhs.loops)) // tile.rows)
        step, rows = -(-tile.columns // strips), builder.quotient(rhs.panel_stride, tile.columns)
        all_rows = builder.multiply(rows, builder.pieces(block.width, tile.columns))
        done = builder.multiply(builder.quotient(builder.subtract(first, block.first_row), tile.rows), step)
        offset = builder.add(rhs.offset, builder.multiply(all_rows, builder.add(done, tile.columns)))
        return Matrix(rhs.memory, offset, step, builder.multiply(rows, step))

    def _rhs(self, block: _Block, spans: list[Span], depth: Mixed) -> Matrix:
        builder, product, tile = self.builder, self.product, self.tile
        corner = block.batch.at({span.loop: span.start for span in (*spans, *block.columns)})
        if self.packed_rhs is not None:
            top = Stream(None, None, *_dense(builder, list(map(Span.whole, self.stage.reductions)), 1))
            padded = builder.multiply(builder.pieces(block.width, tile.columns), tile.columns)
            above = builder.multiply(top.address(builder, corner.positions), padded)
            offset = builder.add(builder.multiply(block.columns[0].start, self.depth), above)
            return Matrix(self.packed_rhs, offset, tile.columns, builder.multiply(depth, tile.columns))
        if product.reads_rhs_in_place and (stream := product.rhs.stream) is not None and stream.memory is not None:
            return Matrix(
                stream.memory, stream.address(builder, corner.positions), stream.stride(spans[-1].loop), tile.columns
            )
        self._clear_last_vector(block, depth)
        self._pack(product.rhs, block.batch, spans, block.columns, self.rhs_buffer, 0, self.row_stride)
        return Matrix(self.rhs_buffer, 0, self.row_stride, tile.columns)

    def _clear_last_vector(self, block: _Block, depth: Mixed) -> None:
        """No result depends on the lanes past a block's width, but a subnormal number there would be slow."""
        builder, lanes, cut = self.builder, self.tile.lanes, block.columns[self.product.columns.cut]
        lengths = (cut.length,) if isinstance(cut.length, int) else cut.lengths
        if lengths and not any(length * self.product.columns.inner_size % lanes for length in lengths):
            return
        row, lane = Loop(depth), Loop(lanes)
        last = builder.multiply(builder.subtract(builder.pieces(block.width, lanes), 1), lanes)
        stream, zero = (
            Stream(None, self.rhs_buffer, last, {row: self.row_stride, lane: 1}),
            arith.constant(builder, 0, self.sum.type),
        )
        builder.each(0, depth, lambda number: self.evaluator.write(stream, Point({row: number}, lane, lanes), zero))

    def _lhs(self, block: _Block, spans: list[Span], first: Mixed, first_packed: Mixed) -> Matrix:
        builder, lhs = self.builder, self.product.lhs
        if self.lhs is not None and self.lhs.memory is not None:
            stride = self.lhs.stride(lhs.loops[-1] if lhs.loops else None)
            corner = self.lhs.address(builder, block.batch.at({span.loop: span.start for span in spans}).positions)
            return Matrix(self.lhs.memory, builder.add(corner, builder.multiply(first, stride)), stride)
        skipped = 0 if first is first_packed else builder.subtract(first, first_packed)
        return Matrix(self.lhs_buffer, builder.multiply(skipped, self.lhs_stride), self.lhs_stride)

    def _pack_lhs(self, block: _Block, spans: list[Span], first: Mixed, rows: Mixed) -> None:
        builder, lhs, stride = self.builder, self.product.lhs, self.lhs_stride

        def pack_row(row: Mixed) -> None:
            point = self._row(block, builder.add(first, row))
            self._pack(lhs, point, [], spans, self.lhs_buffer, builder.multiply(row, stride), 0)

        if self.transposes_lhs:
            self._pack(lhs, block.batch, [Span(lhs.loops[0], first, rows)], spans, self.lhs_buffer, 0, stride)
        else:
            builder.each(0, rows, pack_row)

    def _crosses(self, sources: Sequence[Stream], down: Loop, along: Loop) -> bool:
        return crossing_loop(sources, [down], self._lanes(along, sources, 1)) is not None

    def _row(self, block: _Block, number: Mixed) -> Point:
        loops = self.product.lhs.loops
        return block.batch.at(dict(zip(loops, self.builder.digits(number, [loop.size for loop in loops]), strict=True)))

    def _packed(
        self, rows: Sequence[Span], columns: Sequence[Span], memory: Value, start: Mixed, stride: int
    ) -> Stream:
        (top, down), (left, along) = _dense(self.builder, rows, stride), _dense(self.builder, columns, 1)
        return Stream(None, memory, self.builder.add(start, self.builder.add(top, left)), down | along)

    def _lanes(self, loop: Loop, streams: Sequence[Stream], registers: int) -> Lanes | None:
        if not all(map(has_lane_types, self.product.kernel.stages)):
            return None
        is_plain = all(stream.stride(loop) in (0, 1) for stream in streams)
        return Lanes(loop, self.tile.lanes * (registers if is_plain else 1), self.tile.lanes)

    def _pack(
        self,
        operand: Operand,
        point: Point,
        rows: list[Span],
        columns: list[Span],
        memory: Value,
        start: Mixed,
        stride: int,
    ) -> None:
        target, sources = self._packed(rows, columns, memory, start, stride), self.stage.streams_behind(operand.value)
        evaluator, side = self.evaluator, min(self.tile.lanes, _MAX_SQUARE)

        def read(at: Point) -> Value:
            return evaluator.evaluate(self.stage, at, [operand.value], {})[0]

        if rows and likely_trips([rows[-1].loop]) >= side and self._crosses(sources, rows[-1].loop, columns[-1].loop):
            squares = partial(
                copy_transposed, evaluator, down=rows[-1], along=columns[-1], side=side, read=read, target=target
            )
            visit(self.builder, rows[:-1] + columns[:-1], None, point, squares)
        else:
            lanes = self._lanes(columns[-1].loop, sources, 4)
            visit(self.builder, rows + columns, lanes, point, lambda at: evaluator.write(target, at, read(at)))

    def _each_sum(
        self, block: _Block, first: Mixed, rows: Mixed, home: Mixed, action: Callable[[Row, Stream], None]
    ) -> None:
        builder = self.builder
        streams = [each for stage in (*self.before, *self.after) for each in stage.streams.values()]
        lanes = self._lanes(block.columns[-1].loop, [*streams, self.stage.streams[self.sum]], 2)

        def one_row(number: Mixed) -> None:
            sums = self._packed(
                [], block.columns, self.sums, builder.add(home, builder.multiply(number, self.row_stride)), 0
            )

            def at(point: Point) -> None:
                row = Row(builder, self.costs, point, {}, point.width)
                for stage in self.before:
                    row.run(stage)
                action(row, sums)

            visit(builder, block.columns, lanes, self._row(block, builder.add(first, number)), at)

        builder.each(0, rows, one_row)
        builder.loc = self.stage.nest.loc

    def _prologue(self, row: Row, sums: Stream) -> None:
        stream = self.stage.streams[self.sum]
        start = row.registers.get(stream.array) or self.evaluator.read(stream, row.point, self.sum.type)
        self.evaluator.write(sums, row.point, start)

    def _epilogue(self, row: Row, sums: Stream) -> None:
        stream = self.stage.streams[self.sum]
        row.registers[stream.array] = total = self.evaluator.read(sums, row.point, self.sum.type)
        for stage in self.after:
            row.run(stage)
        if not self.after:
            self.evaluator.write(stream, row.point, total)
