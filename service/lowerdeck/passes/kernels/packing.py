"""Brings a product's two matrices into the form that the microkernel reads, or finds them in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from lowerdeck.dialects import arith
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.operation import Value
from lowerdeck.passes.fusion.nests import Loop, likely_trips
from lowerdeck.passes.fusion.policy import element_bytes
from lowerdeck.passes.kernels import weights
from lowerdeck.passes.kernels.blocking import Lanes, Point, Span, visit
from lowerdeck.passes.kernels.costs import has_lane_types
from lowerdeck.passes.kernels.emitter import Emitter, Scratch
from lowerdeck.passes.kernels.evaluation import Evaluator
from lowerdeck.passes.kernels.microkernel import LINE_BYTES, Matrix
from lowerdeck.passes.kernels.rows import crossing_loop
from lowerdeck.passes.kernels.streams import Stream
from lowerdeck.passes.kernels.tiling import Operand, Product
from lowerdeck.passes.kernels.transposing import copy_transposed

# Gives flat memory that holds a constant operand as the packer arranges it.
ConstantPacker = Callable[[Stream, weights.Packer], Value]

_STRIPS_TRANSPOSED = 8  # at once, so that whole cache lines of the source are used
_MAX_SQUARE = 8


class Block(NamedTuple):
    """The part of the result that one task computes at a time."""

    batch: Point
    first_row: Mixed
    end_row: Mixed
    column_block: Mixed
    columns: list[Span]
    width: Mixed

    def row(self, builder: Emitter, loops: Sequence[Loop], number: Mixed) -> Point:
        return self.batch.at(dict(zip(loops, builder.digits(number, [loop.size for loop in loops]), strict=True)))

    def corner(self, depth: Sequence[Span]) -> Point:
        return self.batch.at({span.loop: span.start for span in (*depth, *self.columns)})


def padded_stride(length: int, element: Value) -> int:
    """An odd number of cache lines, so that the rows of a buffer do not compete for the same sets."""
    line = LINE_BYTES // element_bytes(element)
    return (-(-length // line) | 1) * line


def dense(builder: Emitter, memory: Value | None, start: Mixed, *axes: tuple[Sequence[Span], int]) -> Stream:
    """A block in a buffer. Each axis numbers the trips of its spans from 0, a stride apart."""
    stream = Stream(None, memory, start, {})
    for spans, stride in axes:
        for span in reversed(spans):
            stream.strides[span.loop] = stride
            stream.offset = builder.subtract(stream.offset, builder.multiply(span.start, stride))
            if not isinstance(span.length, int) or span.length != span.loop.size:
                break  # each loop outside this one has a single trip
            stride *= span.length
    return stream


def lanes_along(product: Product, loop: Loop, streams: Sequence[Stream], registers: int) -> Lanes | None:
    if not all(map(has_lane_types, product.kernel.stages)):
        return None
    is_plain = all(stream.stride(loop) in (0, 1) for stream in streams)
    return Lanes(loop, product.tile.lanes * (registers if is_plain else 1), product.tile.lanes)


class _Side:
    def __init__(self, builder: Emitter, product: Product, operand: Operand) -> None:
        self.builder, self.product, self.operand = builder, product, operand
        self.evaluator, self.sources = Evaluator(builder), product.stage.streams_behind(operand.value)
        self.buffer: Value | None = None

    def _allocate(self, scratch: Scratch, count: Mixed) -> None:
        self.buffer = scratch.allocate(count, self.operand.value.type, element_bytes(self.operand.value))

    def _is_transposed(self, down: Loop, along: Loop) -> bool:
        lanes = lanes_along(self.product, along, self.sources, 1)
        return likely_trips([down]) >= _MAX_SQUARE and crossing_loop(self.sources, [down], lanes) is not None

    def _pack(self, point: Point, rows: list[Span], columns: list[Span], start: Mixed, stride: int) -> None:
        builder, evaluator = self.builder, self.evaluator
        target = dense(builder, self.buffer, start, (rows, stride), (columns, 1))

        def read(at: Point) -> Value:
            return evaluator.evaluate(self.product.stage, at, [self.operand.value], {})[0]

        if rows and self._is_transposed(rows[-1].loop, columns[-1].loop):
            side = min(self.product.tile.lanes, _MAX_SQUARE)
            squares = partial(copy_transposed, evaluator, rows[-1], columns[-1], side, read, target)
            visit(builder, rows[:-1] + columns[:-1], None, point, squares)
        else:
            lanes = lanes_along(self.product, columns[-1].loop, self.sources, 4)
            visit(builder, rows + columns, lanes, point, lambda at: evaluator.write(target, at, read(at)))


class Left(_Side):
    """The first matrix, a few strips at a time."""

    def __init__(self, builder: Emitter, product: Product, pack_constant: ConstantPacker) -> None:
        super().__init__(builder, product, product.lhs)
        lhs, depth = product.lhs, product.stage.reductions
        self.in_memory = lhs.stream if product.reads_lhs_in_place else None
        if self.in_memory is None and lhs.is_constant and lhs.stream is not None:
            memory = pack_constant(lhs.stream, weights.in_rows(lhs.stream, lhs.loops, depth))
            self.in_memory = dense(builder, memory, 0, (list(map(Span.whole, lhs.loops + depth)), 1))
        is_one_loop = self.in_memory is None and len(lhs.loops) == 1
        self.is_transposed = is_one_loop and self._is_transposed(lhs.loops[0], depth[-1])
        self.rows_at_once = product.tile.rows * (_STRIPS_TRANSPOSED if self.is_transposed else 1)
        self.stride = padded_stride(product.depth.size, lhs.value)

    def allocate(self, scratch: Scratch) -> None:
        if self.in_memory is None:
            self._allocate(scratch, self.rows_at_once * self.stride)

    def prepare(self, block: Block, depth: list[Span], first: Mixed, rows: Mixed) -> Matrix:
        """The rows from `first` on."""
        builder, loops = self.builder, self.operand.loops
        if self.in_memory is not None and self.in_memory.memory is not None:
            stride = self.in_memory.stride(loops[-1] if loops else None)
            corner = self.in_memory.address(builder, block.corner(depth).positions)
            return Matrix(self.in_memory.memory, corner, stride).below(builder, first)

        def pack_row(row: Mixed) -> None:
            point = block.row(builder, loops, builder.add(first, row))
            self._pack(point, [], depth, builder.multiply(row, self.stride), 0)

        if self.is_transposed:
            self._pack(block.batch, [Span(loops[0], first, rows)], depth, 0, self.stride)
        else:
            builder.each(0, rows, pack_row)
        assert self.buffer is not None
        return Matrix(self.buffer, 0, self.stride)


class Right(_Side):
    """The second matrix, a block at a time."""

    def __init__(self, builder: Emitter, product: Product, pack_constant: ConstantPacker, depth: Mixed) -> None:
        super().__init__(builder, product, product.rhs)
        self.whole_depth, self.stride = depth, padded_stride(product.columns.size, product.rhs.value)
        self.constant: Value | None = None
        if product.rhs.is_constant and (stream := product.rhs.stream) is not None:
            packer = weights.in_panels(stream, product.depth, product.columns, product.tile.columns)
            self.constant = pack_constant(stream, packer)

    def allocate(self, scratch: Scratch) -> None:
        if self.constant is None and not self.product.reads_rhs_in_place:
            rows = self.builder.least(self.whole_depth, self.product.depth.size)
            self._allocate(scratch, self.builder.multiply(rows, self.stride))

    def prepare(self, block: Block, spans: list[Span], depth: Mixed) -> Matrix:
        builder, panel, corner = self.builder, self.product.tile.columns, block.corner(spans).positions
        if self.constant is not None:
            top = dense(builder, None, 0, (list(map(Span.whole, self.product.stage.reductions)), 1))
            above = builder.product([top.address(builder, corner), builder.pieces(block.width, panel), panel])
            room = weights.block_elements(self.product.depth, self.product.columns, panel)
            offset = builder.add(builder.multiply(block.column_block, room), above)
            return Matrix(self.constant, offset, panel, builder.multiply(depth, panel))
        if self.buffer is not None:
            self._clear_last_vector(block, depth)
            self._pack(block.batch, spans, block.columns, 0, self.stride)
            return Matrix(self.buffer, 0, self.stride, panel)
        stream = self.operand.stream
        assert stream is not None and stream.memory is not None
        return Matrix(stream.memory, stream.address(builder, corner), stream.stride(spans[-1].loop), panel)

    def _clear_last_vector(self, block: Block, depth: Mixed) -> None:
        """No result depends on the lanes past a block's width, but a subnormal number there would be slow."""
        builder, lanes, cut = self.builder, self.product.tile.lanes, block.columns[self.product.columns.cut]
        lengths = (cut.length,) if isinstance(cut.length, int) else cut.lengths
        if lengths and not any(length * self.product.columns.inner_size % lanes for length in lengths):
            return
        row, lane, zero = Loop(depth), Loop(lanes), arith.constant(builder, 0, self.operand.value.type)
        last = builder.multiply(builder.subtract(builder.pieces(block.width, lanes), 1), lanes)
        stream = Stream(None, self.buffer, last, {row: self.stride, lane: 1})
        builder.each(0, depth, lambda number: self.evaluator.write(stream, Point({row: number}, lane, lanes), zero))
