"""Tiles an op: a nest of scf.for, or one scf.forall, around one tile of it.

`legality.py` says which loops may be cut.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects import scf, tensor
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.mixed import Mixed, split_mixed
from lowerdeck.dialects.tensor.building import as_index
from lowerdeck.dialects.windows import window_fields
from lowerdeck.ir.attributes import ArrayAttr
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.operation import Block, Operation, Region, Value, types_of
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.linalg.tiling import aggregates, structured  # noqa: F401  (they register the tilers)
from lowerdeck.passes.linalg.tiling.indices import Box, Indices, Span, whole
from lowerdeck.passes.linalg.tiling.legality import check_cuts
from lowerdeck.passes.linalg.tiling.tilers import Tile, Tiler
from lowerdeck.passes.refusal import Refusal, Unwise

MAX_SIZE = 2**31 - 1  # a loop's step must fit in the narrowest index

# Takes the tile's box, the outputs as they then are, and the loops' variables. Returns the tile, and where each of its
# results goes.
Body = Callable[[Box, Sequence[Value], Sequence[Value]], tuple[Tile, Sequence[Box]]]


class Tiled(NamedTuple):
    op: Operation  # the one tile
    loops: Sequence[Operation]  # outermost first
    written_once: Sequence[int] = ()  # the results of which each element is in exactly one tile
    left_whole: Sequence[Unwise] = ()  # why a loop has just one tile, though more were asked for


def cuts_of(tiler: Tiler, sizes: Sequence[Mixed], order: Sequence[int] = ()) -> dict[int, Mixed]:
    """The sizes that are not 0, by loop, in the given order. Loops that `order` leaves out come after the others."""
    loops = len(tiler.static_sizes())
    if any(size != 0 for size in sizes[loops:]):
        raise Refusal(f"it has {count(len(sizes), 'size')} for an op with {count(loops, 'loop')}")
    if sorted(order) != list(range(len(order))):
        raise Refusal(f"the interchange {list(order)} is not a permutation")
    if any(isinstance(number := known(size), int) and not 0 <= number <= MAX_SIZE for size in sizes):
        raise Refusal(f"a size is negative, or above the fixed limit of {MAX_SIZE:,}")
    if not all(isinstance(size, int) or is_available(size, tiler.op) for size in sizes):
        raise Refusal("a size is a value that does not dominate the op")
    ordered = [*order, *range(len(order), loops)]
    return {loop: known(sizes[loop]) for loop in ordered if loop < len(sizes) and sizes[loop] != 0}


def is_available(value: Value, op: Operation) -> bool:
    """Whether the value is defined ahead of `op`, in a block around it or in the entry block of a region around it."""
    for each in (op, *op.ancestors()):
        if each.parent is None or (each is not op and each.is_isolated):
            break
        if value.block is each.parent:
            return value.op is None or value.op.is_before(each)
        if each.parent.parent is not None and value.block is each.parent.parent.first:
            return True
    return False


def check_sequential(tiler: Tiler, cuts: Mapping[int, Mixed], dependences: Dependences) -> None:
    sizes = tiler.static_sizes()
    real = {loop: size for loop, size in cuts.items() if not _is_whole(size, sizes[loop])}
    for loop in real:
        tiler.check_cut(loop)
    check_cuts(tiler.carriers(dependences), real, [size == 1 for size in sizes])


def _is_whole(tile: Mixed, size: Mixed | None) -> bool:
    return isinstance(tile, int) and isinstance(size, int) and tile >= size


def _span(builder: Indices, offset: Mixed, tile: Mixed, size: Mixed) -> Span:
    """The tile at an offset below `size`."""
    if _is_whole(tile, size):
        return Span(0, size)
    if isinstance(tile, int) and (tile == 1 or (isinstance(size, int) and size % tile == 0)):
        return Span(offset, tile, tile)
    length = builder.least(lambda offset, tile, size: [size - offset, tile], offset, tile, size)
    return Span(offset, length, tile if isinstance(tile, int) else 1)


def _window(box: Box) -> dict[str, object]:
    return window_fields([span.offset for span in box], [span.size for span in box], [1] * len(box))


def insert_tile(builder: Indices, part: Value, into: Value, box: Box) -> Value:
    return builder.build(tensor.InsertSliceOp, source=part, dest=into, **_window(box)).result


def build_for(
    builder: Indices, sizes: Sequence[Mixed], cuts: Mapping[int, Mixed], inits: Sequence[Value], body: Body
) -> Tiled:
    steps = {loop: builder.positive(tile) for loop, tile in cuts.items()}
    zero = as_index(builder, 0)
    bounds = [(zero, as_index(builder, sizes[loop]), as_index(builder, step)) for loop, step in steps.items()]
    box, loops = whole(sizes), list[scf.ForOp]()
    with builder.at(builder.block, builder.before):
        for (loop, step), limits in zip(steps.items(), bounds, strict=True):
            loops.append(builder.insert(scf.ForOp.over(builder.loc, *limits, inits)))
            inits = loops[-1].iter_args
            builder.move_to(loops[-1].body.entry)
            box[loop] = _span(builder, loops[-1].induction_variable, step, sizes[loop])
        tile, boxes = body(box, inits, [each.induction_variable for each in loops])
        yielded: Sequence[Value] = [
            insert_tile(builder, *each) for each in zip(tile.results, inits, boxes, strict=False)
        ]
    for each in reversed(loops):
        each.body.entry.insert(scf.YieldOp(builder.loc, yielded))
        yielded = each.results
    return Tiled(tile.op, loops)


class Share(NamedTuple):
    """How one loop is shared out. Unless it `is_tight`, the last threads may have nothing to do."""

    threads: Mixed
    tile: Mixed
    is_tight: bool


def share(builder: Indices, size: Mixed, amount: Mixed, *, is_threads: bool) -> Share:
    amount = builder.positive(amount)
    other = builder.ceildiv(size, amount)
    if not is_threads:
        return Share(other, amount, True)
    is_static = isinstance(size, int) and isinstance(amount, int) and isinstance(other, int)
    return Share(amount, other, is_static and (amount - 1) * other < size)  # type: ignore[operator]


def build_forall(
    builder: Indices,
    sizes: Sequence[Mixed],
    shares: Mapping[int, Share],
    inits: Sequence[Value],
    mapping: ArrayAttr | None,
    body: Body,
) -> Tiled:
    static, dynamic = split_mixed([each.threads for each in shares.values()])
    block = Block([*[INDEX] * len(shares), *types_of(inits)])
    loop = builder.build(
        scf.ForallOp,
        dynamic_upper_bound=dynamic,
        shared_outputs=list(inits),
        static_lower_bound=[0] * len(shares),
        static_upper_bound=static,
        static_step=[1] * len(shares),
        mapping=mapping,
        outputs=types_of(inits),
        body=Region(block),
    )
    box, variables, shared = whole(sizes), block.args[: len(shares)], block.args[len(shares) :]
    with builder.at(block):
        for variable, (position, (threads, tile, is_tight)) in zip(variables, shares.items(), strict=True):
            if threads == 1:
                continue
            offset, size = builder.times(variable, tile), sizes[position]
            if not is_tight:
                offset = builder.least(lambda a, b: [a, b], offset, size)
                box[position] = Span(offset, builder.least(lambda a, b, n: [n - a, b], offset, tile, size))
            else:
                box[position] = _span(builder, offset, tile, size)
        made, boxes = body(box, shared, variables)
        builder.move_to(builder.insert(scf.InParallelOp(builder.loc, regions=(Region(Block()),))).body.entry)
        for part, into, where in zip(made.results, shared, boxes, strict=False):
            builder.build(tensor.ParallelInsertSliceOp, source=part, dest=into, **_window(where))
    return Tiled(made.op, [loop])


def check_mapping(mapping: ArrayAttr | None, rank: int) -> None:
    items = [item.text for item in mapping.items if not item.text.startswith("#gpu.mask")] if mapping else []
    if items and (len(items) != rank or not all(item.startswith("#") for item in items)):
        raise Refusal(f"its mapping must list {count(rank, 'processor')}, such as #gpu.block<x>: one for each size")


def _replace(
    tiler: Tiler, cut: Sequence[int], build: Callable[[Indices, Sequence[Mixed], Sequence[Value], Body], Tiled]
) -> Tiled:
    op, builder = tiler.op, Indices(tiler.op)
    sizes, outputs = tiler.sizes(builder), tiler.outputs(builder)

    def body(box: Box, tensors: Sequence[Value], _: Sequence[Value]) -> tuple[Tile, Sequence[Box]]:
        return tiler.tile_into(builder, box, tensors or outputs)

    tiled = build(builder, sizes, outputs if op.results else (), body)
    along = [tiler.loops_of_output(number) for number in range(len(op.results))]
    op.replace(tiled.loops[0].results)
    return tiled._replace(written_once=[n for n, loops in enumerate(along) if loops is not None and {*cut} <= {*loops}])


def tile_using_for(op: Operation, sizes: Sequence[Mixed], dependences: Dependences, order: Sequence[int] = ()) -> Tiled:
    """A size of 0 leaves its loop whole. `order` permutes the loops over the tiles."""
    tiler = Tiler.of(op)
    if not (cuts := cuts_of(tiler, sizes, order)):
        return Tiled(op, ())
    check_sequential(tiler, cuts, dependences)
    return _replace(tiler, list(cuts), lambda builder, all, inits, body: build_for(builder, all, cuts, inits, body))


def tile_using_forall(
    op: Operation,
    amounts: Sequence[Mixed],
    dependences: Dependences,
    *,
    is_threads: bool = False,
    mapping: ArrayAttr | None = None,
    order: Sequence[int] = (),
) -> Tiled:
    """`amounts` are tile sizes, or numbers of threads. A loop that carries a dependence gets one thread."""
    tiler = Tiler.of(op)
    if not (cuts := cuts_of(tiler, amounts, order)):
        return Tiled(op, ())
    check_mapping(mapping, len(cuts))
    static, carriers = tiler.static_sizes(), tiler.carriers(dependences)
    real = [loop for loop, n in cuts.items() if not (n == 1 if is_threads else _is_whole(n, static[loop]))]
    unsafe: dict[int, Unwise] = {}
    for loop in real:
        try:
            tiler.check_cut(loop)
            for carrier in carriers:
                if loop in carrier.loops:
                    raise carrier.why
        except Unwise as why:
            unsafe[loop] = Unwise(f"loop d{loop} cannot run in parallel: {why.reason}", why.notes)

    def build(builder: Indices, sizes: Sequence[Mixed], inits: Sequence[Value], body: Body) -> Tiled:
        shares = {
            loop: Share(1, sizes[loop], True)
            if loop in unsafe
            else share(builder, sizes[loop], n, is_threads=is_threads)
            for loop, n in cuts.items()
        }
        return build_forall(builder, sizes, shares, inits, mapping, body)

    return _replace(tiler, [loop for loop in real if loop not in unsafe], build)._replace(left_whole=[*unsafe.values()])


def split(op: Operation, loop: int, point: Mixed, dependences: Dependences) -> Sequence[Operation]:
    """Two ops, for the loop's iterations below `point` and for the rest; or the op itself, if one would have none."""
    tiler = Tiler.of(op)
    static = tiler.static_sizes()
    if not 0 <= loop < len(static):
        raise Refusal(f"the op has {count(len(static), 'loop')}, so none is number {loop}")
    cuts = cuts_of(tiler, [0] * loop + [point])
    if not cuts or cuts[loop] == 0 or _is_whole(cuts[loop], static[loop]):
        return [op]
    check_sequential(tiler, cuts, dependences)
    builder = Indices(op)
    sizes, outputs, parts = tiler.sizes(builder), tiler.outputs(builder), []
    first = builder.clamp(sizes[loop], lambda point: point, point)
    for span in (Span(0, first), Span(first, builder.apply(lambda n, first: n - first, sizes[loop], first))):
        tile, boxes = tiler.tile_into(builder, [*whole(sizes[:loop]), span, *whole(sizes[loop + 1 :])], outputs)
        parts.append(tile.op)
        if op.results:
            outputs = [insert_tile(builder, *each) for each in zip(tile.results, outputs, boxes, strict=True)]
    op.replace(outputs if op.results else ())
    return parts
