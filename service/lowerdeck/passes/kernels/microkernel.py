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
from lowerdeck.ir.types import FloatType, VectorType
from lowerdeck.passes.kernels.bodies import allow
from lowerdeck.passes.kernels.emitter import Emitter, Values
from lowerdeck.passes.vector.widening import spread


class Tile(NamedTuple):
    element: Type
    rows: int
    vectors: int
    lanes: int
    is_fused: bool  # whether a multiply-add may round once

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
    rows = [builder.least(builder.subtract(strip.rows, 1), row) for row in range(tile.rows)]
    panels = builder.quotient(strip.vectors, tile.vectors)
    builder.each(0, panels, lambda panel: _emit_tile(builder, tile, strip, rows, panel, 0, tile.vectors))
    rest = builder.subtract(strip.vectors, builder.multiply(panels, tile.vectors))
    done: Mixed = 0
    for vectors in (1 << power for power in reversed(range((tile.vectors - 1).bit_length()))):
        taken = builder.emit(arith.AndIOp, rest, vectors)
        builder.when(builder.is_less(0, taken), partial(_emit_tile, builder, tile, strip, rows, panels, done, vectors))
        done = builder.add(done, taken)


def _emit_tile(
    builder: Emitter, tile: Tile, strip: Strip, rows: Sequence[Mixed], panel: Mixed, first: Mixed, vectors: int
) -> None:
    """Takes `vectors` of the panel's vectors, from the `first` on."""
    type = VectorType((tile.lanes,), tile.element)

    def places(matrix: Matrix, row: Mixed) -> list[tuple[Value, Value]]:
        start = builder.add(matrix.offset, builder.multiply(panel, matrix.panel_stride))
        start = builder.add(
            builder.add(start, builder.multiply(first, tile.lanes)), builder.multiply(row, matrix.row_stride)
        )
        return [(matrix.memory, builder.index(builder.add(start, each * tile.lanes))) for each in range(vectors)]

    def multiply_add(total: Value, lhs: Value, rhs: Value) -> Value:
        if not isinstance(tile.element, FloatType):
            return builder.like(arith.AddIOp, total, builder.like(arith.MulIOp, lhs, rhs))
        product = builder.insert(arith.MulFOp(builder.loc, (lhs, rhs), (type,)))
        result = builder.insert(arith.AddFOp(builder.loc, (total, *product.results), (type,)))
        for op in (product, result) if tile.is_fused else ():
            allow(op, "contract")
        return result.results[0]

    def step(position: Mixed, sums: Values) -> Values:
        memory, address = places(strip.ahead, position)[0]
        builder.build(
            memref.PrefetchOp, memref=memory, indices=[address], is_write=False, locality_hint=2, is_data_cache=True
        )
        columns, totals = (
            [builder.value(vector.LoadOp, place, type) for place in places(strip.rhs, position)],
            iter(sums),
        )
        updated: list[Value] = []
        for row in lhs_rows:
            element = builder.value(
                memref.LoadOp, (strip.lhs.memory, builder.index(builder.add(row, position))), tile.element
            )
            repeated = spread(builder, element, type.shape)
            updated += [multiply_add(next(totals), repeated, column) for column in columns]
        return updated

    lhs_rows = [strip.lhs.below(builder, row).offset for row in rows]
    homes = [place for row in rows for place in places(strip.sums, row)]
    starts = builder.choose(
        strip.continues,
        lambda: [builder.value(vector.LoadOp, home, type) for home in homes],
        lambda: [spread(builder, strip.start, type.shape)] * len(homes),
    )
    for home, total in zip(homes, builder.loop(0, strip.depth, 1, step, starts), strict=True):
        builder.insert(vector.StoreOp(builder.loc, (total, *home)))
