"""The loops of a matrix product around the microkernel.

A task takes a block of rows and columns. For each block of the depth it packs the second matrix, and passes over it
with strips of the first. After the last, a strip's sums go through the epilogue while they are still in the cache.
Each sum adds its products in the program's order, so no result depends on the blocks or on the threads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from lowerdeck.dialects import arith
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.operation import Value
from lowerdeck.passes.fusion.nests import likely_trips, static_trips
from lowerdeck.passes.fusion.policy import element_bytes
from lowerdeck.passes.kernels.blocking import Point, Span, visit
from lowerdeck.passes.kernels.costs import Costs
from lowerdeck.passes.kernels.emitter import Condition, Emitter, Scratch
from lowerdeck.passes.kernels.evaluation import Evaluator
from lowerdeck.passes.kernels.microkernel import Matrix, Strip, Tile
from lowerdeck.passes.kernels.packing import Block, Left, Right, dense, lanes_along, padded_stride
from lowerdeck.passes.kernels.rows import Row
from lowerdeck.passes.kernels.streams import Stream
from lowerdeck.passes.kernels.summing import Ends
from lowerdeck.passes.kernels.tiling import Product
from lowerdeck.passes.kernels.weights import Packer

_SHORT_TILE = 4  # a lower tile leaves the multipliers idle, so it is no faster
_EPILOGUE_DEPTH = 8  # an epilogue costs about as much as this many more products


class Library(Protocol):
    def call_microkernel(self, builder: Emitter, tile: Tile, strip: Strip) -> None: ...

    def pack_constant(self, stream: Stream, packer: Packer) -> Value: ...


class _Pass(NamedTuple):
    """One block of the depth."""

    spans: list[Span]
    depth: Mixed
    rhs: Matrix
    has_earlier: Condition
    has_later: Condition


class ProductEmitter:
    def __init__(self, builder: Emitter, product: Product, costs: Costs, library: Library) -> None:
        self.builder, self.product, self.costs, self.library = builder, product, costs, library
        self.evaluator, self.tile, self.stage = Evaluator(builder), product.tile, product.stage
        self.ends = Ends(product.kernel, self.stage)
        self.sum, self.output = self.ends.sum, self.ends.output
        self.height = builder.product(loop.size for loop in product.lhs.loops)
        self.depth = builder.product(loop.size for loop in self.stage.reductions)
        self.left = Left(builder, product, library.pack_constant)
        self.right = Right(builder, product, library.pack_constant, self.depth)
        self.start = self.evaluator.uniform_value(self.ends.before, self.output)
        self.is_one_pass = static_trips(self.stage.reductions) == product.depth.size
        self.buffer: Value | None = None  # of the sums, unless the output itself holds them
        self.stride = padded_stride(product.columns.size, self.sum)

    def emit(self) -> None:
        builder, product = self.builder, self.product
        counts = [loop.size for loop in product.batch]
        counts += product.columns.count(builder), builder.pieces(self.height, product.rows_in_block)
        rows = builder.least(self.height, product.rows_in_block)
        products = builder.product([rows, product.columns.size, builder.add(self.depth, _EPILOGUE_DEPTH)])

        def task(first: Mixed, end: Mixed) -> None:
            scratch = Scratch(builder)
            if not product.sums_in_place or (self.start is None and self.ends.before):
                count = builder.multiply(self.tile.rows if self.is_one_pass else rows, self.stride)
                self.buffer = scratch.allocate(count, self.sum.type, element_bytes(self.sum))
            self.left.allocate(scratch)
            self.right.allocate(scratch)
            builder.each(first, end, lambda number: self._block(self._block_at(builder.digits(number, counts))))
            scratch.free()

        builder.tasks(builder.product(counts), builder.quotient(products, 2 * self.tile.lanes), task)

    def _block_at(self, position: Sequence[Mixed]) -> Block:
        builder, product = self.builder, self.product
        *batch, column_block, row_block = position
        columns = product.columns.spans(builder, column_block)
        first = builder.multiply(row_block, product.rows_in_block)
        end = builder.least(builder.add(first, product.rows_in_block), self.height)
        width = builder.product(span.length for span in columns)
        return Block(Point(dict(zip(product.batch, batch, strict=True))), first, end, column_block, columns, width)

    def _block(self, block: Block) -> None:
        builder, blocking = self.builder, self.product.depth
        passes = builder.greatest(blocking.count(builder), 1)  # an empty sum still has its epilogue

        def one_pass(number: Mixed) -> None:
            spans = blocking.spans(builder, number)
            if not isinstance(self.depth, int):
                cut = spans[blocking.cut]
                spans[blocking.cut] = cut._replace(length=builder.least(cut.length, self.depth))
            depth = builder.product(span.length for span in spans)
            has_later = builder.is_less(builder.add(number, 1), passes)
            rhs = self.right.prepare(block, spans, depth)
            self._pass(block, _Pass(spans, depth, rhs, builder.is_less(0, number), has_later))

        builder.each(0, passes, one_pass)

    def _pass(self, block: Block, current: _Pass) -> None:
        builder, at_once = self.builder, self.left.rows_at_once

        def some_strips(first: Mixed) -> None:
            rows = builder.least(builder.subtract(block.end_row, first), at_once)
            lhs = self.left.prepare(block, current.spans, first, rows)

            def strip(row: Mixed) -> None:
                self._strip(block, current, lhs.below(builder, row), builder.add(first, row))

            builder.each(0, rows if at_once > self.tile.rows else 1, strip, self.tile.rows)

        builder.each(block.first_row, block.end_row, some_strips, at_once)

    def _strip(self, block: Block, current: _Pass, lhs: Matrix, first: Mixed) -> None:
        builder, tile, sums = self.builder, self.tile, self._sums(block, first)
        rows = builder.least(builder.subtract(block.end_row, first), tile.rows)
        if self.buffer is not None and self.start is None:
            builder.unless(current.has_earlier, lambda: self._each_sum(block, first, rows, sums, self._prologue))
        start = arith.constant(builder, 0, self.sum.type) if self.start is None else self.start
        continues = builder.boolean(self.start is None or current.has_earlier)
        ahead, vectors = self._ahead(block, lhs, current.rhs, first), builder.pieces(block.width, tile.lanes)
        strip = Strip(lhs, current.rhs, sums, ahead, rows, current.depth, vectors, start, continues)
        has_short_strip = not isinstance(self.height, int) or 0 < self.height % tile.rows <= _SHORT_TILE
        builder.when(
            has_short_strip and tile.rows > _SHORT_TILE and builder.is_less(rows, _SHORT_TILE + 1),
            lambda: self.library.call_microkernel(builder, tile._replace(rows=_SHORT_TILE), strip),
            lambda: self.library.call_microkernel(builder, tile, strip),
        )
        if self.buffer is not None:
            builder.unless(current.has_later, lambda: self._each_sum(block, first, rows, sums, self._epilogue))

    def _sums(self, block: Block, first: Mixed) -> Matrix:
        builder, loops = self.builder, self.product.lhs.loops
        if self.buffer is not None:
            row = 0 if self.is_one_pass else builder.subtract(first, block.first_row)
            return Matrix(self.buffer, 0, self.stride, self.tile.columns).below(builder, row)
        assert self.output.memory is not None
        corner = self.output.address(builder, block.corner([]).positions)
        stride = self.output.stride(loops[-1] if loops else None)
        return Matrix(self.output.memory, corner, stride, self.tile.columns).below(builder, first)

    def _ahead(self, block: Block, lhs: Matrix, rhs: Matrix, first: Mixed) -> Matrix:
        """What comes from memory next: this strip's share of the next constant block, or else the next strip."""
        builder, product, tile = self.builder, self.product, self.tile
        if self.right.constant is None:
            return Matrix(lhs.memory, lhs.below(builder, tile.rows).offset, 1, lhs.row_stride)
        strips = -(-min(product.rows_in_block, likely_trips(product.lhs.loops)) // tile.rows)
        step, rows = -(-tile.columns // strips), builder.quotient(rhs.panel_stride, tile.columns)
        all_rows = builder.multiply(rows, builder.pieces(block.width, tile.columns))
        done = builder.multiply(builder.quotient(builder.subtract(first, block.first_row), tile.rows), step)
        offset = builder.add(rhs.offset, builder.multiply(all_rows, builder.add(done, tile.columns)))
        return Matrix(rhs.memory, offset, step, builder.multiply(rows, step))

    def _each_sum(
        self, block: Block, first: Mixed, rows: Mixed, sums: Matrix, action: Callable[[Row, Stream], None]
    ) -> None:
        builder = self.builder
        streams = [each for stage in (*self.ends.before, *self.ends.after) for each in stage.streams.values()]
        lanes = lanes_along(self.product, block.columns[-1].loop, [*streams, self.output], 2)

        def one_row(number: Mixed) -> None:
            stream = dense(builder, sums.memory, sums.below(builder, number).offset, (block.columns, 1))

            def at(point: Point) -> None:
                row = Row(builder, self.costs, point, {}, point.width)
                for stage in self.ends.before:
                    row.run(stage)
                action(row, stream)

            point = block.row(builder, self.product.lhs.loops, builder.add(first, number))
            visit(builder, block.columns, lanes, point, at)

        builder.each(0, rows, one_row)
        builder.loc = self.stage.nest.loc

    def _prologue(self, row: Row, sums: Stream) -> None:
        self.evaluator.write(sums, row.point, self.ends.start(row))

    def _epilogue(self, row: Row, sums: Stream) -> None:
        self.ends.finish(row, self.evaluator.read(sums, row.point, self.sum.type))
