"""The innermost code of every matrix product: a strip of a few rows, times a block, one register tile at a time.

A module has one such function for each element type and tile height, whatever its products' shapes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from lowerdeck.dialects import arith, memref, vector
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import FloatType, VectorType, bit_width
from lowerdeck.passes.kernels.bodies import allow
from lowerdeck.passes.kernels.emitter import Emitter, Values
from lowerdeck.passes.kernels.pairs import multiply_pairs
from lowerdeck.passes.vector.widening import spread

LINE_BYTES = 64
_UNROLL = 4
_ROWS_AHEAD = 8  # of the second matrix, on their way from the second-level cache to the first


class Tile(NamedTuple):
    element: Type
    rows: int
    vectors: int
    lanes: int
    is_fused: bool  # whether a multiply-add may round once
    is_paired: bool = False  # whether each element holds two 16-bit factors

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


class Matrix(NamedTuple):
    """Its columns are consecutive within a panel, which is as wide as a tile."""

    memory: Value
    offset: Mixed
    row_stride: Mixed
    panel_stride: Mixed = 0

    def below(self, builder: Emitter, rows: Mixed) -> Matrix:
        return self._replace(offset=builder.add(self.offset, builder.multiply(rows, self.row_stride)))

    def values(self, builder: Emitter) -> list[Value]:
        return [self.memory, *map(builder.index, (self.offset, self.row_stride, self.panel_stride))]


class Strip(NamedTuple):
    """`sums += lhs @ rhs`. `ahead` is prefetched meanwhile: one address for each row of `rhs` in each panel."""

    lhs: Matrix
    rhs: Matrix
    sums: Matrix
    ahead: Matrix
    rows: Mixed  # of `lhs` and `sums`. The tile's other rows repeat the last one
    depth: Mixed
    vectors: Mixed  # the width of `rhs`
    start: Value  # what each sum starts from, unless it `continues` from `sums`
    continues: Value

    def values(self, builder: Emitter) -> list[Value]:
        matrices = (value for matrix in (self.lhs, self.rhs, self.sums, self.ahead) for value in matrix.values(builder))
        return [*matrices, *map(builder.index, (self.rows, self.depth, self.vectors)), self.start, self.continues]

    @staticmethod
    def of_values(values: Sequence[Value]) -> Strip:
        lhs, rhs, sums, ahead = (Matrix(*values[first : first + 4]) for first in range(0, 16, 4))
        rows, depth, vectors, start, continues = values[16:]
        return Strip(lhs, rhs, sums, ahead, rows, depth, vectors, start, continues)


def emit_strip(builder: Emitter, tile: Tile, strip: Strip) -> None:
    """Whole panels, and then narrower tiles for what is left."""

    def emit_tile(panel: Mixed, first: Mixed, vectors: int) -> None:
        _TileEmitter(builder, tile, strip, panel, first, vectors).emit()

    panels = builder.quotient(strip.vectors, tile.vectors)
    builder.each(0, panels, lambda panel: emit_tile(panel, 0, tile.vectors))
    rest = builder.subtract(strip.vectors, builder.multiply(panels, tile.vectors))
    done: Mixed = 0
    for vectors in (1 << power for power in reversed(range((tile.vectors - 1).bit_length()))):
        taken = builder.emit(arith.AndIOp, rest, vectors)
        builder.when(builder.is_less(0, taken), partial(emit_tile, panels, done, vectors))
        done = builder.add(done, taken)


class _TileEmitter:
    """Takes `vectors` of one panel's vectors, from the `first` on."""

    def __init__(self, builder: Emitter, tile: Tile, strip: Strip, panel: Mixed, first: Mixed, vectors: int) -> None:
        self.builder, self.tile, self.strip, self.vectors = builder, tile, strip, vectors
        # LLVM would regroup the integer sums of several steps, and run out of registers.
        self.unroll = _UNROLL if isinstance(tile.element, FloatType) else 1
        self.type = VectorType((tile.lanes,), tile.element)
        self.rhs, self.sums, self.ahead = (
            self._part(each, panel, first) for each in (strip.rhs, strip.sums, strip.ahead)
        )
        rows = [builder.least(builder.subtract(strip.rows, 1), row) for row in range(tile.rows)]
        self.lhs_rows = [strip.lhs.below(builder, row).offset for row in rows]
        self.homes = [place for row in rows for place in self._places(self.sums, row)]

    def emit(self) -> None:
        builder, strip = self.builder, self.strip
        sums = builder.choose(
            strip.continues,
            lambda: [builder.value(vector.LoadOp, home, self.type) for home in self.homes],
            lambda: [spread(builder, strip.start, self.type.shape)] * len(self.homes),
        )
        is_full = self.vectors == self.tile.vectors
        whole = builder.multiply(builder.quotient(strip.depth, self.unroll), self.unroll) if is_full else 0
        sums = builder.loop(0, whole, self.unroll, self._several_steps, sums)
        sums = sums if whole is strip.depth else builder.loop(whole, strip.depth, 1, self._step, sums)
        for home, total in zip(self.homes, sums, strict=True):
            builder.insert(vector.StoreOp(builder.loc, (total, *home)))

    def _part(self, matrix: Matrix, panel: Mixed, first: Mixed) -> Matrix:
        builder = self.builder
        skipped = builder.add(builder.multiply(panel, matrix.panel_stride), builder.multiply(first, self.tile.lanes))
        return matrix._replace(offset=builder.add(matrix.offset, skipped))

    def _places(self, matrix: Matrix, row: Mixed) -> list[tuple[Value, Value]]:
        builder, start = self.builder, matrix.below(self.builder, row).offset
        return [
            (matrix.memory, builder.index(builder.add(start, each * self.tile.lanes))) for each in range(self.vectors)
        ]

    def _prefetch(self, place: tuple[Value, Value], *, level: int) -> None:
        hints = {"is_write": False, "locality_hint": 4 - level, "is_data_cache": True}
        self.builder.build(memref.PrefetchOp, memref=place[0], indices=[place[1]], **hints)

    def _several_steps(self, first: Mixed, sums: Values) -> Values:
        vectors_in_line = max(LINE_BYTES * 8 // bit_width(self.tile.element) // self.tile.lanes, 1)
        for number in range(self.unroll):
            position = self.builder.add(first, number)
            lines = self._places(self.rhs, self.builder.add(position, _ROWS_AHEAD))[::vectors_in_line]
            for line in lines:
                self._prefetch(line, level=1)
            if number < len(lines):
                self._prefetch(self._places(self.ahead, position)[0], level=2)
            sums = self._step(position, sums)
        return sums

    def _step(self, position: Mixed, sums: Values) -> Values:
        builder, totals = self.builder, iter(sums)
        columns = [builder.value(vector.LoadOp, place, self.type) for place in self._places(self.rhs, position)]
        updated: list[Value] = []
        for row in self.lhs_rows:
            place = self.strip.lhs.memory, builder.index(builder.add(row, position))
            repeated = spread(builder, builder.value(memref.LoadOp, place, self.tile.element), self.type.shape)
            updated += [self._multiply_add(next(totals), repeated, column) for column in columns]
        return updated

    def _multiply_add(self, total: Value, lhs: Value, rhs: Value) -> Value:
        builder = self.builder
        if self.tile.is_paired:
            return builder.like(arith.AddIOp, total, multiply_pairs(builder, lhs, rhs))
        if not isinstance(self.tile.element, FloatType):
            return builder.like(arith.AddIOp, total, builder.like(arith.MulIOp, lhs, rhs))
        product = builder.insert(arith.MulFOp(builder.loc, (lhs, rhs), (self.type,)))
        result = builder.insert(arith.AddFOp(builder.loc, (total, *product.results), (self.type,)))
        for op in (product, result) if self.tile.is_fused else ():
            allow(op, "contract")
        return result.results[0]
