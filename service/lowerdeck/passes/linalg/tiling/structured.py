"""One tile of a structured op."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects import linalg, memref
from lowerdeck.dialects.linalg.building import loop_indices
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor import building
from lowerdeck.ir.affine import AffineDim, AffineExpr, AffineMap, Simplifier
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.linalg.generalize import generalize
from lowerdeck.passes.linalg.tiling.indices import Box, Indices, Span
from lowerdeck.passes.linalg.tiling.legality import Carrier, carriers
from lowerdeck.passes.linalg.tiling.tilers import Tile, Tiler, clone_on
from lowerdeck.passes.refusal import Unwise


def _rises_linearly(subscript: AffineExpr) -> bool:
    """Whether a tile's part of the dimension starts at the tile's first iteration, whatever its offset."""
    sum = Simplifier().flatten(subscript)
    return sum.constant >= 0 and all(isinstance(atom, AffineDim) and factor > 0 for atom, factor in sum.terms.items())


def _loops_in(subscript: AffineExpr) -> set[int]:
    return {expr.position for expr in subscript.walk() if isinstance(expr, AffineDim)}


class StructuredTiler(Tiler, of=linalg.Structured):
    """A tile is the same op on slices, with the same maps.

    That is right only for subscripts that rise linearly. With another, such as `d0 floordiv 2` or `7 - d0`, the body
    reads the input itself, at the position that the iteration has in the whole op.
    """

    op: linalg.Structured

    def __init__(self, op: linalg.Structured) -> None:
        super().__init__(op)
        rules = linalg.shape_rules(op)
        known = {first: other for first, other in rules.equal if first.size is None and other.size is not None}
        self._axes = [known.get(axis, axis) for axis in rules.loops]

    def static_sizes(self) -> Sequence[int | None]:
        return [axis.size for axis in self._axes]

    def sizes(self, builder: Indices) -> Sequence[Mixed]:
        return [builder.size(axis.array, axis.dimension) for axis in self._axes]

    def outputs(self, builder: Indices) -> Sequence[Value]:
        return self.op.outs

    def carriers(self, dependences: Dependences) -> Sequence[Carrier]:
        return list(carriers(self.op, dependences))

    def check_cut(self, loop: int) -> None:
        for map in self.op.maps()[self.op.input_count :]:
            for subscript in map.results:
                if loop in _loops_in(subscript) and not _rises_linearly(subscript):
                    raise Unwise(f"a tile of loop d{loop} is no slice of an output that has the subscript {subscript}")

    def loops_of_output(self, number: int) -> Sequence[int] | None:
        return self.op.maps()[self.op.input_count + number].projected_dims

    def output_box(self, builder: Indices, box: Box, number: int) -> Box:
        return self._operand_box(builder, box, self.op.input_count + number)

    def _operand_box(self, builder: Indices, box: Box, position: int) -> Box:
        def span(dimension: int, subscript: AffineExpr) -> Span:
            if isinstance(subscript, AffineDim):
                return box[subscript.position]
            if not (_loops_in(subscript) and _rises_linearly(subscript)):
                return Span(0, builder.size(self.op.operands[position], dimension))
            first = subscript.substitute([AffineDim(0) * 0] * len(box))
            offset = builder.apply(lambda *at: subscript.substitute(at) - first, *(each.offset for each in box))
            sizes = [each.size for each in box]
            return Span(offset, builder.at_least(0, lambda *n: subscript.substitute([i - 1 for i in n]) + 1, *sizes))

        return [span(*pair) for pair in enumerate(self.op.maps()[position].results)]

    def tile(self, builder: Indices, box: Box, outputs: Sequence[Value]) -> Tile:
        op, maps = self.op, self.op.maps()
        inputs = [builder.slice(value, self._operand_box(builder, box, at)) for at, value in enumerate(op.ins)]
        tile: linalg.Structured = clone_on(builder, op, [*inputs, *outputs], outputs)
        moved = {loop for loop, span in enumerate(box) if span.offset != 0}
        for position, map in enumerate(maps[: op.input_count]):
            if any(moved & _loops_in(subscript) and not _rises_linearly(subscript) for subscript in map.results):
                tile = generalize(tile)
                _read_in_body(tile, position, op.operands[position], map)
        for index in tile.body.entry.ops:
            if isinstance(index, linalg.IndexOp) and index.dim in moved:
                shift_uses(index.result, box[index.dim].offset, Indices(index.next or index))
        return Tile(tile, tile.results)


def _read_in_body(tile: linalg.Structured, position: int, array: Value, map: AffineMap) -> None:
    """The operand stays, since it may give a loop its size."""
    block = tile.body.entry
    if block.args[position].uses:
        builder = Indices(block.first or block.terminator)
        loops = loop_indices(builder, map.dims)
        at = [builder.apply(lambda *dims, each=each: each.substitute(dims), *loops) for each in map.results]
        indices = [building.as_index(builder, index) for index in at]
        if isinstance(array.type, MemRefType):
            element = builder.build(memref.LoadOp, memref=array, indices=indices).result
        else:
            element = building.extract(builder, array, indices)
        block.args[position].replace_uses(element)
        for index in loops:
            if index.op is not None and not index.uses:
                index.op.erase()


def shift_uses(index: Value, offset: Mixed, builder: Indices) -> None:
    if uses := index.operand_uses():
        shifted = building.as_index(builder, builder.apply(operator.add, index, offset))
        for use in uses:
            use.set(shifted)
