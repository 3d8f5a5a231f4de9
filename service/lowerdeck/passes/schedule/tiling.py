"""The steps that tile, fuse and split."""

from __future__ import annotations

from collections.abc import Callable

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects import linalg
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor.building import as_index
from lowerdeck.dialects.transform import tiling
from lowerdeck.dialects.transform.types import PARAM, ParamType, Payload
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I64, IntegerType
from lowerdeck.passes.linalg.generalize import generalize
from lowerdeck.passes.linalg.loops import lower_in_order
from lowerdeck.passes.linalg.permute import permute_loops
from lowerdeck.passes.linalg.tiling import fusion, nests, partial_reductions
from lowerdeck.passes.linalg.tiling.indices import Indices
from lowerdeck.passes.linalg.tiling.tilers import Tiler
from lowerdeck.passes.refusal import Refusal, Unwise
from lowerdeck.passes.schedule.patterns import erase_unused
from lowerdeck.passes.schedule.state import State, as_size, expect
from lowerdeck.passes.schedule.steps import Outcome, for_each, shown, step, step_on_each


def _structured(target: Operation) -> linalg.Structured:
    return expect(target, linalg.Structured, "linalg ops that have a body")


def _dependences(state: State) -> Dependences:
    return Dependences(state.context.symbols)


def _tiled(op: Operation, target: Operation, state: State, tile: Callable[[], nests.Tiled]) -> nests.Tiled:
    try:
        tiled = tile()
    except Unwise as why:
        state.decline(target, why)
        return nests.Tiled(target, ())
    for each in tiled.left_whole:
        message = f"'{op.name}' gave a loop of '{target.full_name}' one thread: {each.reason}"
        state.context.warn("transform_declined", message, op.loc)
        state.context.remark("transform_declined", message, target.loc, each.notes)
    state.covers += fusion.covers_of(tiled)
    return tiled


def _with_loops(op: Operation, tiled: nests.Tiled) -> Outcome:
    """A parameter of 0 makes no loop, so the last handles may be empty."""
    return [tiled.op, *(tiled.loops[position : position + 1] for position in range(len(op.results) - 1))]


@step_on_each(tiling.TileUsingForOp)
def _tile_using_for(op: tiling.TileUsingForOp, target: Operation, state: State) -> Outcome:
    if op.scalable_sizes is not None and any(op.scalable_sizes.values):
        raise Refusal("scalable sizes are not supported")
    sizes = state.sizes(op.static_sizes, op.dynamic_sizes, target)
    tiled = _tiled(op, target, state, lambda: nests.tile_using_for(target, sizes, _dependences(state), op.interchange))
    return _with_loops(op, tiled)


@step_on_each(tiling.TileUsingForallOp)
def _tile_using_forall(op: tiling.TileUsingForallOp, target: Operation, state: State) -> Outcome:
    if (packed := op.packed_num_threads or op.packed_tile_sizes) is not None:
        amounts = [as_size(item) for item in state.items(packed)]
    else:
        amounts = state.sizes(op.static_num_threads or op.static_tile_sizes, op.operands[1:], target)
    is_threads = bool(op.static_num_threads or op.packed_num_threads)

    def tile() -> nests.Tiled:
        return nests.tile_using_forall(target, amounts, _dependences(state), is_threads=is_threads, mapping=op.mapping)

    return _with_loops(op, _tiled(op, target, state, tile))


@step_on_each(tiling.FuseOp)
def _fuse(op: tiling.FuseOp, target: Operation, state: State) -> Outcome:
    sizes = state.sizes(op.static_tile_sizes, op.tile_sizes, target)
    given = state.sizes(op.static_tile_interchange, op.tile_interchange, target)
    if len(order := [loop for loop in given if isinstance(loop, int)]) != len(given):
        raise Refusal("its interchange must be numbers or parameters")
    tile = nests.tile_using_forall if op.use_forall else nests.tile_using_for
    tiled = _tiled(op, target, state, lambda: tile(target, sizes, _dependences(state), order=order))
    if tiled.loops:
        fusion.fuse_producers(tiled)
        erase_unused(tiled.loops[0])
    return _with_loops(op, tiled)


@step(tiling.FuseIntoContainingOp)
def _fuse_into_containing_op(op: tiling.FuseIntoContainingOp, state: State) -> Outcome:
    pending, fused = list(dict.fromkeys(state.ops(op.producers))), []
    if not pending or not state.ops(op.container):  # an earlier step has declined, or there was nothing to match
        return [pending, state.ops(op.container)]
    container = state.only(op.container)
    while pending:
        # A producer goes after those that use it, so that it sees all the slices that their tiles take.
        used = [each for each in pending if fusion.is_used_by(each, container)]
        if not used:
            raise Refusal("the containing op does not use this producer", shown(pending[0]))
        last = (each for each in used if not any(user in pending for result in each.results for user in result.uses))
        pending.remove(producer := next(last, used[0]))
        try:
            fused += fusion.fuse_into(producer, container, state.covers)
        except Unwise as why:
            state.decline(producer, why)
            fused.append(producer)
    erase_unused(container)
    return [fused, container]


def _in_parts(
    target: Operation, state: State, make: Callable[[], partial_reductions.Parts]
) -> partial_reductions.Parts:
    try:
        return make()
    except Unwise as why:
        state.decline(target, why)
        return partial_reductions.Parts((), (), target, ())


@step_on_each(tiling.TileReductionUsingForOp, tiling.TileReductionUsingForallOp)
def _tile_reduction(
    op: tiling.TileReductionUsingForOp | tiling.TileReductionUsingForallOp, target: Operation, state: State
) -> Outcome:
    def make() -> partial_reductions.Parts:
        if isinstance(op, tiling.TileReductionUsingForOp):
            return partial_reductions.tile_reduction_using_for(_structured(target), op.tile_sizes, op.reduction_dims)
        amounts, is_threads = op.num_threads or op.tile_sizes, bool(op.num_threads)
        return partial_reductions.tile_reduction_using_forall(
            _structured(target), amounts, op.reduction_dims, is_threads=is_threads, mapping=op.mapping
        )

    parts = _in_parts(target, state, make)
    fills = [parts.fills] if len(op.fills) == 1 else [parts.fills[n : n + 1] for n in range(len(op.fills))]
    return [*fills, parts.partial, parts.combiners, parts.loops[:1]]


@step_on_each(tiling.SplitReductionOp)
def _split_reduction(op: tiling.SplitReductionOp, target: Operation, state: State) -> Outcome:
    def make() -> partial_reductions.Parts:
        return partial_reductions.split_reduction(
            _structured(target),
            op.split_factor,
            op.insert_split_dimension,
            inner_parallel=op.inner_parallel,
            scales=op.use_scaling_algorithm,
            allocates=op.use_alloc,
        )

    parts = _in_parts(target, state, make)
    return [parts.empties, parts.fills, parts.partial, [generalize(_structured(each)) for each in parts.combiners]]


@step(tiling.SplitOp)
def _split(op: tiling.SplitOp, state: State) -> Outcome:
    rests: list[Operation] = []

    def split(target: Operation) -> Outcome:
        if op.multiway and op.dynamic_chunk_sizes is not None:
            points = [as_size(item) for item in state.items(op.dynamic_chunk_sizes)]
        else:
            points = state.sizes([op.static_chunk_sizes], op.operands[1:], target)
        firsts, rest = [], [target]
        try:
            for point in points:
                if rest:
                    first, *rest = nests.split(rest[0], op.dimension, point, _dependences(state))
                    firsts.append(first)
        except Unwise as why:
            state.decline(target, why)
        rests.extend(rest)
        return [firsts]

    (firsts,) = for_each(op, state, split)
    return [[*firsts, *rests]]


@step_on_each(tiling.MultiTileSizesOp)
def _multitile_sizes(op: tiling.MultiTileSizesOp, target: Operation, state: State) -> Outcome:
    tiler, builder, unit = Tiler.of(target), Indices(target), op.divisor
    if not 0 <= op.dimension < len(tiler.static_sizes()):
        raise Refusal(f"the op has no loop number {op.dimension}")
    static = tiler.static_sizes()[op.dimension]
    if static is None and PARAM.accepts(op.low_size.type):
        raise Refusal("a parameter cannot hold a size that is computed at run time")
    units = builder.positive(builder.floordiv(static or tiler.sizes(builder)[op.dimension], unit))
    tiles = builder.ceildiv(units, -(-op.target_size // unit))
    low = builder.floordiv(units, tiles)
    small_tiles = builder.apply(
        lambda tiles, units, even: tiles - units + even, tiles, units, builder.times(low, tiles)
    )
    sizes = [low, builder.apply(lambda low: low + 1, low), builder.times(small_tiles, low)]
    return [_as_payload(builder.times(size, unit), op.low_size, builder) for size in sizes]


def _as_payload(size: Mixed, handle: Value, builder: Indices) -> Payload:
    if isinstance(handle.type, ParamType) and isinstance(size, int):
        return IntegerAttr(size, handle.type.holds if isinstance(handle.type.holds, IntegerType) else I64)
    value = as_index(builder, size)
    return value.op or value


@step_on_each(tiling.ScalarizeOp)
def _scalarize(op: tiling.ScalarizeOp, target: Operation, state: State) -> Outcome:
    def tile() -> nests.Tiled:
        sizes = [int(size is None) for size in Tiler.of(target).static_sizes()]
        return nests.tile_using_for(target, sizes, _dependences(state))

    return [_tiled(op, target, state, tile).op]


@step_on_each(tiling.GeneralizeOp)
def _generalize(op: tiling.GeneralizeOp, target: Operation, state: State) -> Outcome:
    return [generalize(_structured(target))]


@step_on_each(tiling.InterchangeOp)
def _interchange(op: tiling.InterchangeOp, target: Operation, state: State) -> Outcome:
    try:
        if op.iterator_interchange:
            return [permute_loops(_structured(target), op.iterator_interchange, _dependences(state))]
    except Unwise as why:
        state.decline(target, why)
    return [target]


@step_on_each(tiling.ConvertToLoopsOp)
def _convert_to_loops(op: tiling.ConvertToLoopsOp, target: Operation, state: State) -> Outcome:
    if target.results:
        raise Refusal("it applies to ops on buffers: bufferize first")
    return [lower_in_order(_structured(target), state.context.symbols)]
