"""Producer fusion on tensors: a slice of an op's result becomes a tile of that op, computed where the slice was.

It is legal if the producer is pure, and the slice is the whole of what some tile writes. A producer of a loop's
destination may also stop running ahead of the loop, but only if the loop is known to write each element exactly once.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from lowerdeck.analysis.effects import is_pure
from lowerdeck.analysis.reductions import reduction_of
from lowerdeck.dialects import linalg, scf, tensor
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.tensor import building
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.interfaces import LoopLike, Tileable, destination_of
from lowerdeck.ir.operation import Operation, Use, Value
from lowerdeck.ir.types import TensorType, ranked_shape
from lowerdeck.passes.linalg.tiling.indices import Indices, Span, whole
from lowerdeck.passes.linalg.tiling.legality import carrying_loops
from lowerdeck.passes.linalg.tiling.nests import Tiled
from lowerdeck.passes.linalg.tiling.tilers import Tiler
from lowerdeck.passes.refusal import Refusal, Unwise
from lowerdeck.rewrite.channels import append_operands

MAX_TILES = 8  # of one producer in `fuse_producers`; without a limit, a chain of diamonds grows exponentially


def _loops_of_slice(tiler: Tiler, number: int, slice: tensor.ExtractSliceOp) -> Sequence[int]:
    """The producer's loop along each dimension of the slice. Raises unless a tile can give the slice."""
    op, loops, static = tiler.op, tiler.loops_of_output(number), tiler.static_sizes()
    if not is_pure(op):
        raise Unwise("it has an effect, or reads memory")
    if loops is None or any(known(stride) != 1 for stride in slice.mixed_strides):
        raise Unwise("the slice is not what one tile of it writes")
    windows = zip(loops, slice.mixed_offsets, slice.mixed_sizes, ranked_shape(op.results[number].type), strict=True)
    for loop, offset, size, extent in windows:
        if size == 0:
            raise Unwise("the slice is empty")
        if (known(offset), known(size)) == (0, extent):
            continue
        if loop >= len(static):
            raise Unwise("the slice cuts a dimension that a tile has whole")
        tiler.check_cut(loop)
        for other in range(len(op.results)) if isinstance(op, linalg.Structured) else ():
            is_read = op.body.entry.args[op.input_count + other].uses and reduction_of(op, other) is None
            if is_read and loop in carrying_loops(op, other):
                raise Unwise(f"its body reads output {other}, which it builds up along loop d{loop}")
    return loops


def fuse_slice(result: Value, slice: tensor.ExtractSliceOp, into: Value | None = None) -> Operation:
    """Replaces a slice of `result`, or of a tensor equal to it, by a tile of its producer. Returns the tile.

    With `into`, the tile writes into its slice of that tensor and not of the producer's destination.
    """
    assert result.op is not None
    tiler, number = Tiler.of(result.op), result.op.results.index(result)
    loops = _loops_of_slice(tiler, number, slice)
    builder = Indices(slice)
    builder.loc = result.op.loc
    box = whole(tiler.sizes(builder))
    for loop, offset, size in zip(loops, slice.mixed_offsets, slice.mixed_sizes, strict=True):
        if loop < len(box):
            box[loop] = Span(known(offset), size)
    outputs = [each.value if each else result for each in map(destination_of, result.op.results)]
    outputs[number] = into or outputs[number]
    tile, _ = tiler.tile_into(builder, box, outputs)
    part = tile.results[number]
    if len(slice.kept_dimensions) < len(loops):
        part = builder.slice(part, whole(slice.mixed_sizes), slice.kept_dimensions)
    slice.replace([building.cast(builder, part, slice.result.type)])
    return tile.op


def _bounds(loop: Operation) -> object:
    assert isinstance(loop, LoopLike)
    return [[each if each is None else known(each) for each in span[1:]] for span in loop.ranges()]


@dataclass
class Cover:
    """The fact that a nest writes each element of one result exactly once. It lapses if the loops' bounds change."""

    loops: Sequence[Operation]
    result: Value

    def __post_init__(self) -> None:
        self._made_with = list(map(_bounds, self.loops))

    @property
    def number(self) -> int:
        return self.loops[0].results.index(self.result)

    @property
    def init(self) -> Use:
        return _tied(self.loops[0])[self.number][0]

    def only_slice(self) -> tensor.ExtractSliceOp | None:
        """The slice of the result that each iteration starts from, if that is all that the nest reads of it."""
        is_there = self.result in self.loops[0].results and all(loop.parent is not None for loop in self.loops)
        if not is_there or list(map(_bounds, self.loops)) != self._made_with:
            return None
        carried = self.init.value
        for loop in self.loops:
            tied = _tied(loop)[self.number :]
            if not tied or tied[0][0].value is not carried or (loop is not self.loops[0] and len(carried.uses) != 1):
                return None
            carried = tied[0][1]
        slices = [user for user in carried.uses if isinstance(user, tensor.ExtractSliceOp)]
        writes = [user for user in carried.uses if isinstance(user, tensor.SliceInsertion) and user.dest is carried]
        is_plain = len(slices) == len(writes) == 1 and len(carried.operand_uses()) == 2
        return slices[0] if is_plain and slices[0].has_window_of(writes[0]) else None


def _tied(loop: Operation) -> list[tuple[Use, Value]]:
    """The init and the block argument of each result."""
    if not isinstance(loop, LoopLike):
        return []
    return [(each.init, each.argument) for each in loop.carried() or loop.shared()]


def covers_of(tiled: Tiled) -> list[Cover]:
    return [Cover(tiled.loops, tiled.loops[0].results[number]) for number in tiled.written_once]


def _fuse_destination(cover: Cover) -> Operation | None:
    """Computes the nest's init tile by tile. The nest then starts from the destination of the init's producer."""
    if (slice := cover.only_slice()) is None:
        return None
    init = cover.init.value
    tile = fuse_slice(init, slice, into=slice.source)
    if (destination := destination_of(init)) is not None:
        cover.init.set(destination.value)
    else:
        assert init.op is not None
        cover.init.set(Tiler.of(init.op).outputs(Indices(cover.loops[0]))[0])
    return tile


def _uses_inside(producer: Operation, container: Operation) -> list[Use]:
    return [use for result in producer.results for use in result.operand_uses() if container in use.op.ancestors()]


def is_used_by(producer: Operation, container: Operation) -> bool:
    return any(container in result.uses for result in producer.results) or bool(_uses_inside(producer, container))


def fuse_into(producer: Operation, container: Operation, covers: Sequence[Cover] = ()) -> list[Operation]:
    """Makes `container` compute what it uses of the producer: a tile for each slice, and a copy for any other use.

    Returns those. The producer itself stays for its other users, unless the loop can hand them its tiles.
    """
    if not is_pure(producer):
        raise Unwise("it has an effect, or reads memory")
    fused: list[Operation | None] = []
    refusal = Unwise("the loop does not slice it, or may not write each of its elements exactly once")
    for slice in _merge_equal_slices(producer, container):
        for cover in covers:
            if isinstance(container, scf.ForallOp) and list(cover.loops) == [container]:
                _yield_slices(slice, container, cover)
    for use in _uses_inside(producer, container):
        if isinstance(use.op, tensor.DimOp) and (destination := destination_of(use.value)) is not None:
            use.set(destination.value)
            continue
        with suppress(Refusal):
            if isinstance(use.op, tensor.ExtractSliceOp) and use.position == 0:
                fused.append(fuse_slice(use.value, use.op))
                continue
        fused.append(_copy_for(use, producer))
    for number, (init, argument) in enumerate(_tied(container)):
        if (result := init.value).op is not producer or not isinstance(result.type, TensorType):
            continue
        try:
            mine = (cover for cover in covers if cover.result is container.results[number])
            if (tile := next(filter(None, map(_fuse_destination, mine)), None)) is not None:
                fused.append(tile)
            elif isinstance(container, scf.ForallOp):  # its iterations see a shared output as it was at the start
                slices = [user for user in argument.uses if isinstance(user, tensor.ExtractSliceOp)]
                fused += [fuse_slice(result, slice) for slice in slices]
        except Refusal as why:
            refusal = Unwise(why.reason, why.notes)
    if not fused:
        raise refusal
    return [op for op in fused if op is not None]


def _yield_slices(slice: tensor.ExtractSliceOp, loop: scf.ForallOp, cover: Cover) -> None:
    """If the slices make up a tensor whose other users all come after the loop, those take it from the loop."""
    whole_tensor, body, covered = slice.source, loop.body.entry, cover.only_slice()
    type = whole_tensor.type_as(TensorType)
    if covered is None or slice.parent is not body or not slice.has_window_of(covered):
        return
    if not type.has_static_shape or type.shape != ranked_shape(cover.result.type):
        return
    (write,) = (user for user in covered.source.uses if user is not covered)
    later = [use for use in whole_tensor.operand_uses() if loop not in use.op.ancestors()]
    if not later or not all(_comes_after(use.op, loop) for use in later):
        return
    if ranked_shape(write.operands[0].type) != ranked_shape(slice.result.type):
        return
    append_operands(loop, [Indices(loop).value(tensor.EmptyOp, (), type)])
    loop.results += (Value(type, loop),)
    insertion = Cloner({write.operands[0]: slice.result, covered.source: body.add_argument(type)}).op(write)
    Builder.ahead_of(write).insert(insertion)
    for use in later:
        use.set(loop.results[-1])


def _comes_after(op: Operation, anchor: Operation) -> bool:
    return any(up.parent is anchor.parent and anchor.is_before(up) for up in (op, *op.ancestors()))


def _copy_for(use: Use, producer: Operation) -> Operation:
    user = use.op.parent_op if isinstance(use.op.parent_op, scf.InParallelOp) else use.op
    assert user is not None
    copy = Indices(user).insert(Cloner().op(producer))
    use.set(copy.results[producer.results.index(use.value)])
    return copy


def fuse_producers(tiled: Tiled) -> list[Operation]:
    """Fuses every producer that it can into a nest that was just made, and theirs in turn. Returns the new tiles.

    Producers are taken last to first, so that all the slices of one are known, and equal ones share a tile.
    """
    body, covers = tiled.loops[-1].regions[0].entry, covers_of(tiled)
    block = tiled.loops[0].parent
    assert block is not None
    order = {op: -position for position, op in enumerate(block.ops)}
    pending: list[tuple[int, int, Operation]] = []
    seen: set[Operation] = set()

    def add(values: Sequence[Value]) -> None:
        for producer in (value.op for value in values):
            if isinstance(producer, Tileable) and producer not in seen and producer.parent is not body:
                seen.add(producer)
                heapq.heappush(pending, (order.get(producer, 1), len(seen), producer))

    add([*(op.source for op in body.ops if isinstance(op, tensor.ExtractSliceOp)), *(c.init.value for c in covers)])
    tiles: list[Operation] = []
    while pending:
        producer, made = heapq.heappop(pending)[-1], len(tiles)
        slices = _merge_equal_slices(producer, tiled.loops[-1])
        for slice in slices if len(slices) <= MAX_TILES else ():
            with suppress(Refusal):
                tiles.append(fuse_slice(slice.source, slice))
        for cover in covers:
            with suppress(Refusal):
                if cover.init.value.op is producer and (tile := _fuse_destination(cover)) is not None:
                    tiles.append(tile)
        if len(tiles) > made:
            add(producer.operands)
            if not any(result.uses for result in producer.results):
                producer.erase()
    return tiles


def _merge_equal_slices(producer: Operation, container: Operation) -> list[tensor.ExtractSliceOp]:
    """Returns the slices of the producer's results that are left inside the container."""
    firsts: dict[object, tensor.ExtractSliceOp] = {}
    for slice in (use.op for use in _uses_inside(producer, container)):
        if isinstance(slice, tensor.ExtractSliceOp) and slice.source.op is producer and slice.parent is not None:
            key = slice.parent, slice.operands, slice.result.type, frozenset(slice.attrs.items())
            if (same := firsts.setdefault(key, slice)) is not slice:
                firsts[key], later = (same, slice) if same.is_before(slice) else (slice, same)
                later.replace(firsts[key].results)
    return list(firsts.values())
