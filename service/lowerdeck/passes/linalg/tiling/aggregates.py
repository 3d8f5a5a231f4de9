"""One tile of tensor.pad, and of linalg.pack, unpack, softmax and the Winograd transforms."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.analysis.effects import is_observable
from lowerdeck.dialects import linalg, tensor
from lowerdeck.dialects.mixed import Mixed, split_mixed
from lowerdeck.dialects.tensor import building
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import TensorType, ranked_shape
from lowerdeck.passes.linalg import shaped
from lowerdeck.passes.linalg.overlaps import is_same_view, may_overlap
from lowerdeck.passes.linalg.tiling.indices import Box, Indices, Span, whole
from lowerdeck.passes.linalg.tiling.legality import Carrier
from lowerdeck.passes.linalg.tiling.structured import shift_uses
from lowerdeck.passes.linalg.tiling.tilers import Tile, Tiler, clone_on
from lowerdeck.passes.refusal import Unwise


class PadTiler(Tiler, of=tensor.PadOp):
    """A tile pads the part of the source that it overlaps, which may be empty."""

    op: tensor.PadOp

    def static_sizes(self) -> Sequence[int | None]:
        return ranked_shape(self.op.result.type)

    def sizes(self, builder: Indices) -> Sequence[Mixed]:
        op = self.op
        parts = zip(self.static_sizes(), op.mixed_low, builder.sizes(op.source), op.mixed_high, strict=True)
        return [builder.apply(lambda a, b, c: a + b + c, *rest) if size is None else size for size, *rest in parts]

    def outputs(self, builder: Indices) -> Sequence[Value]:
        return [building.empty_as(builder, self.sizes(builder), self.op.result.type_as(TensorType))]

    def check_cut(self, loop: int) -> None:
        if any(map(is_observable, self.op.walk())):
            raise Unwise("its body has an effect")

    def tile(self, builder: Indices, box: Box, outputs: Sequence[Value]) -> Tile:
        op = self.op
        lows: list[Mixed] = []
        highs: list[Mixed] = []
        inner = []
        for (offset, size, _), low, high, extent in zip(
            box, op.mixed_low, op.mixed_high, builder.sizes(op.source), strict=True
        ):
            start, length = offset, size
            if (low, high) != (0, 0):
                start = builder.clamp(extent, lambda offset, low: offset - low, offset, low)
                end = builder.clamp(extent, lambda offset, size, low: offset + size - low, offset, size, low)
                length = builder.apply(lambda end, start: end - start, end, start)
            inner.append(Span(0 if length == 0 else start, length))
            lows.append(0 if low == 0 else builder.clamp(size, lambda low, offset: low - offset, low, offset))
            highs.append(0 if high == 0 else builder.apply(lambda n, a, b: n - a - b, size, lows[-1], length))
        (static_low, low_values), (static_high, high_values) = split_mixed(lows), split_mixed(highs)
        source, body = builder.slice(op.source, inner), Cloner().region(op.body)
        sides = zip(lows, inner, highs, box, strict=True)
        sizes = [
            low + part.size + high
            if isinstance(low, int) and isinstance(part.size, int) and isinstance(high, int)
            else span.size
            for low, part, high, span in sides
        ]
        for index, span in zip(body.entry.args, box, strict=True):
            shift_uses(index, span.offset, Indices(body.entry.first or body.entry.terminator))
        tile = builder.build(
            tensor.PadOp,
            {key: attr for key, attr in op.attrs.items() if key not in ("static_low", "static_high")},
            source=source,
            low=low_values,
            high=high_values,
            static_low=static_low,
            static_high=static_high,
            result=TensorType(building.static_shape(sizes), shaped.element_of(source)),
            body=body,
        )
        type = TensorType(building.static_shape([span.size for span in box]), shaped.element_of(source))
        return Tile(tile, [building.cast(builder, tile.result, type)])

    def tile_into(self, builder: Indices, box: Box, outputs: Sequence[Value]) -> tuple[Tile, list[Box]]:
        return self.tile(builder, box, ()), [box]


class _AggregateTiler(Tiler, of=linalg.Aggregate):
    """The loops are the first dimensions of the destination."""

    op: linalg.SoftmaxOp | linalg.Relayout | linalg.WinogradOp

    def static_sizes(self) -> Sequence[int | None]:
        return ranked_shape(self.op.dest.type)[: len(self.op.iterators())]

    def sizes(self, builder: Indices) -> Sequence[Mixed]:
        return [builder.size(self.op.dest, dimension) for dimension in range(len(self.static_sizes()))]

    def outputs(self, builder: Indices) -> Sequence[Value]:
        return [self.op.dest]

    def _on(self, builder: Indices, source: Value, dest: Value) -> Tile:
        tile = clone_on(builder, self.op, [source, dest, *self.op.operands[2:]], [dest])
        return Tile(tile, tile.results)


class SoftmaxTiler(_AggregateTiler, of=linalg.SoftmaxOp):
    op: linalg.SoftmaxOp

    def check_cut(self, loop: int) -> None:
        if loop == self.op.dimension:
            raise Unwise(f"each result needs the whole of dimension {loop}")

    def carriers(self, dependences: Dependences) -> Sequence[Carrier]:
        source, dest = self.op.source, self.op.dest
        if self.op.results or (
            dependences.buffers.is_injective(dest)
            and (is_same_view(source, dest) or not may_overlap(source, dest, dependences))
        ):
            return ()
        raise Unwise("its destination may overlap its source, or itself")  # it sweeps several times, so no cut is safe

    def tile(self, builder: Indices, box: Box, outputs: Sequence[Value]) -> Tile:
        return self._on(builder, builder.slice(self.op.source, box), outputs[0])


class PackTiler(_AggregateTiler, of=linalg.PackOp):
    """The loops are the outer dimensions of the destination: a tile has whole inner tiles."""

    op: linalg.PackOp

    def output_box(self, builder: Indices, box: Box, number: int) -> Box:
        return [*box, *whole(list(self.op.tiles.values()))]

    def loops_of_output(self, number: int) -> Sequence[int] | None:
        return range(len(ranked_shape(self.op.dest.type)))

    def tile(self, builder: Indices, box: Box, outputs: Sequence[Value]) -> Tile:
        op = self.op
        source = [box[op.outer_dimensions.index(dimension)] for dimension in range(len(box))]
        for dimension, inner in op.tiles.items():
            offset, size = (builder.times(each, inner) for each in source[dimension][:2])
            if dimension in op.partial_dimensions:
                size = builder.clamp(size, lambda n, offset: n - offset, builder.size(op.source, dimension), offset)
            source[dimension] = Span(offset, size)
        return self._on(builder, builder.slice(op.source, source), outputs[0])


class UnPackTiler(_AggregateTiler, of=linalg.UnPackOp):
    """A tile that may start inside an inner tile unpacks all those that it touches, and takes its part."""

    op: linalg.UnPackOp

    def tile(self, builder: Indices, box: Box, outputs: Sequence[Value]) -> Tile:
        op = self.op
        outer, wanted = list(box), whole([span.size for span in box])
        sizes = [span.size for span in box]
        for dimension, inner in op.tiles.items():
            offset, size, alignment = box[dimension]
            first = builder.floordiv(offset, inner)
            if not (offset == 0 or (isinstance(inner, int) and alignment % inner == 0)):
                skipped = builder.apply(lambda a, b: a - b, offset, builder.times(first, inner))
                wanted[dimension] = Span(skipped, size)
                sizes[dimension] = builder.apply(lambda a, b: a + b, skipped, size)
            outer[dimension] = Span(first, builder.ceildiv(sizes[dimension], inner))
        packed = [*(outer[dimension] for dimension in op.outer_dimensions), *whole(list(op.tiles.values()))]
        source = builder.slice(op.source, packed)
        if all(span.offset == 0 for span in wanted):
            return self._on(builder, source, outputs[0])
        tile = self._on(builder, source, building.empty(builder, sizes, shaped.element_of(source)))
        return Tile(tile.op, [builder.slice(tile.results[0], wanted)])


class WinogradTiler(_AggregateTiler, of=linalg.WinogradOp):
    """The loops are the dimensions of the transformed tensor. Its first two, those of one Winograd tile, stay whole."""

    op: linalg.WinogradOp

    def check_cut(self, loop: int) -> None:
        if loop < 2:
            raise Unwise("a Winograd tile is transformed as a whole")

    def _image(self, builder: Indices, box: Box, *, with_halo: bool) -> Box:
        """The part of an NHWC tensor that the box's Winograd tiles cover."""
        sides = []
        for (offset, count, _), side in zip(box[2:4], self.op.side_tilings, strict=True):
            size = builder.apply(lambda a, b: a + b, builder.times(count, side.outputs), (side.taps - 1) * with_halo)
            sides.append(Span(builder.times(offset, side.outputs), size))
        return [box[4], *sides, box[5]]

    def tile(self, builder: Indices, box: Box, outputs: Sequence[Value]) -> Tile:
        source = self.op.source
        if isinstance(self.op, linalg.WinogradFilterOp):
            part: Box = [box[3], *whole(builder.sizes(source)[1:3]), box[2]]
        else:
            part = box if isinstance(self.op, linalg.WinogradOutputOp) else self._image(builder, box, with_halo=True)
        return self._on(builder, builder.slice(source, part), outputs[0])


class WinogradOutputTiler(WinogradTiler, of=linalg.WinogradOutputOp):
    """Here the transformed tensor is the source."""

    def static_sizes(self) -> Sequence[int | None]:
        return ranked_shape(self.op.source.type)

    def sizes(self, builder: Indices) -> Sequence[Mixed]:
        return builder.sizes(self.op.source)

    def output_box(self, builder: Indices, box: Box, number: int) -> Box:
        return self._image(builder, box, with_halo=False)

    def loops_of_output(self, number: int) -> Sequence[int] | None:
        return None
