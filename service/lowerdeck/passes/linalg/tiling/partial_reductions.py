"""Reductions in parts, on tensors: partial results start from the identity, and a last op combines them.

Each output must only accumulate. The order of the terms changes, so a float sum may round differently.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lowerdeck.analysis.combiners import allow_regrouping, neutral
from lowerdeck.analysis.effects import is_observable
from lowerdeck.analysis.reductions import Accumulation, reduction_of
from lowerdeck.dialects import arith, bufferization, linalg
from lowerdeck.dialects.linalg import building as linalg_ops
from lowerdeck.dialects.linalg.structured import PARALLEL, REDUCTION, rank_of
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor import building
from lowerdeck.ir.affine import AffineDim, AffineExpr, AffineMap, dim_exprs
from lowerdeck.ir.attributes import ArrayAttr
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import INDEX, TensorType
from lowerdeck.passes.linalg import shaped
from lowerdeck.passes.linalg.generalize import as_generic, reindex
from lowerdeck.passes.linalg.tiling import nests
from lowerdeck.passes.linalg.tiling.indices import Box, Indices, Span, whole
from lowerdeck.passes.linalg.tiling.legality import carrying_loops
from lowerdeck.passes.linalg.tiling.tilers import Tile, Tiler
from lowerdeck.passes.refusal import Refusal, Unwise


class Parts(NamedTuple):
    empties: Sequence[Operation]
    fills: Sequence[Operation]
    partial: Operation
    combiners: Sequence[Operation]
    loops: Sequence[Operation] = ()


class _Accumulators:
    """The partial results of an op whose loops `split` are reduced in parts."""

    def __init__(self, op: linalg.Structured, split: Sequence[int]) -> None:
        if not op.results:
            raise Refusal("it applies to ops on tensors")
        if not split:
            raise Refusal("it cuts no reduction loop")
        if any(map(is_observable, op.walk())):
            raise Unwise("its body has an effect")
        self.op, self.builder = op, Indices(op)
        self.reductions = [self._reduction(output, split) for output in range(len(op.outs))]
        self.empties: list[Value] = []
        self.fills: list[Value] = []

    def _reduction(self, output: int, split: Sequence[int]) -> Accumulation:
        op = self.op
        if (reduction := reduction_of(op, output)) is None or reduction.total.type is INDEX:
            raise Unwise(f"output {output} is not accumulated by one op that has an identity, such as arith.addf")
        if not (
            op.maps()[op.input_count + output].is_projected_permutation and {*split} <= {*carrying_loops(op, output)}
        ):
            raise Unwise(f"output {output} is not reduced along each loop that is cut, or has a compound subscript")
        return reduction

    def start(self, extra: Sequence[Mixed], position: int | None = None, *, allocates: bool = False) -> None:
        """Each has the dimensions of its output, with `extra` ones at the position or at the end."""
        builder = self.builder
        for output, reduction in zip(self.op.outs, self.reductions, strict=True):
            allow_regrouping(reduction.combiner)
            sizes, element = builder.sizes(output), reduction.total.type
            at = len(sizes) if position is None else position
            sizes[at:at] = extra
            if allocates:
                type, dynamic = (
                    TensorType(building.static_shape(sizes), element),
                    [n for n in sizes if isinstance(n, Value)],
                )
                self.empties.append(
                    builder.build(bufferization.AllocTensorOp, dynamic_sizes=dynamic, result=type).result
                )
            else:
                self.empties.append(building.empty(builder, sizes, element))
            identity = arith.constant(builder, neutral(reduction.kind, element), element)
            self.fills.append(linalg_ops.fill(builder, identity, self.empties[-1]))

    def finish(
        self, partial: Operation, results: Sequence[Value], position: int | None = None, loops: Sequence[Operation] = ()
    ) -> Parts:
        """Combines the partial results into the outputs, and replaces the op."""
        builder, combiners = self.builder, []
        for result, output, reduction in zip(results, self.op.outs, self.reductions, strict=True):
            first = rank_of(output) if position is None else position
            element, block = reduction.total.type, Block([reduction.total.type] * 2)
            with builder.at(block):
                total = builder.value(type(reduction.combiner), block.args, element, reduction.combiner.attrs)
                builder.insert(linalg.YieldOp(builder.loc, (total,)))
            dimensions = tuple(range(first, first + rank_of(result) - rank_of(output)))
            fields = {"buffers": (result, output), "tensors": (output.type,), "dimensions": dimensions}
            combiners.append(builder.build(linalg.ReduceOp, body=Region(block), **fields))
        self.op.replace([each.results[0] for each in combiners])
        empties, fills = ([value.op for value in values if value.op] for values in (self.empties, self.fills))
        return Parts(empties, fills, partial, combiners, loops)


def _reduction_loops(op: linalg.Structured, cuts: Mapping[int, Mixed], chosen: Sequence[int]) -> list[int]:
    return [loop for loop in cuts if (loop in chosen if chosen else op.iterators()[loop] == REDUCTION)]


def tile_reduction_using_for(op: linalg.Structured, tile_sizes: Sequence[Mixed], chosen: Sequence[int] = ()) -> Parts:
    """Keeps a partial result for each position in a tile of the `chosen` loops, by default all reduction loops."""
    tiler = Tiler.of(op)
    cuts = nests.cuts_of(tiler, tile_sizes)
    split = _reduction_loops(op, cuts, chosen)
    parts = _Accumulators(op, split)
    builder, maps = parts.builder, list(op.maps())
    sizes = tiler.sizes(builder)
    parts.start([builder.positive(cuts[loop]) for loop in split])
    maps[op.input_count :] = [
        each.with_results([*each.results, *map(AffineDim, split)]) for each in maps[op.input_count :]
    ]
    iterators = [PARALLEL if loop in split else kind for loop, kind in enumerate(op.iterators())]

    def body(box: Box, partials: Sequence[Value], _: Sequence[Value]) -> tuple[Tile, Sequence[Box]]:
        extra = whole([box[loop].size for loop in split])
        boxes = [[*tiler.output_box(builder, box, number), *extra] for number in range(len(partials))]
        tile = tiler.tile(builder, box, list(map(builder.slice, partials, boxes))).op
        assert isinstance(tile, linalg.Structured)
        made = as_generic(Indices(tile), tile, maps=maps, iterators=iterators)
        tile.erase()
        return Tile(made, made.results), boxes

    tiled = nests.build_for(builder, sizes, cuts, parts.fills, body)
    return parts.finish(tiled.op, tiled.loops[0].results, loops=tiled.loops)


def tile_reduction_using_forall(
    op: linalg.Structured,
    amounts: Sequence[Mixed],
    chosen: Sequence[int] = (),
    *,
    is_threads: bool,
    mapping: ArrayAttr | None = None,
) -> Parts:
    """Each thread reduces a run of the terms into a partial result of its own."""
    tiler = Tiler.of(op)
    cuts = nests.cuts_of(tiler, amounts)
    nests.check_mapping(mapping, len(cuts))
    split = [loop for loop in cuts if any(loop in carrying_loops(op, output) for output in range(len(op.outs)))]
    if chosen and not {*split} <= {*chosen}:
        raise Unwise("it cuts a reduction loop that reduction_dims leaves out")
    parts = _Accumulators(op, split)
    builder = parts.builder
    sizes = tiler.sizes(builder)
    shares = {loop: nests.share(builder, sizes[loop], amount, is_threads=is_threads) for loop, amount in cuts.items()}
    parts.start([shares[loop].threads for loop in split])

    def body(box: Box, partials: Sequence[Value], threads: Sequence[Value]) -> tuple[Tile, Sequence[Box]]:
        own = [Span(thread, 1) for loop, thread in zip(cuts, threads, strict=True) if loop in split]
        boxes = [[*tiler.output_box(builder, box, number), *own] for number in range(len(partials))]
        slices = [builder.slice(each, at, range(len(at) - len(own))) for each, at in zip(partials, boxes, strict=True)]
        return tiler.tile(builder, box, slices), boxes

    tiled = nests.build_forall(builder, sizes, shares, parts.fills, mapping, body)
    return parts.finish(tiled.op, tiled.loops[0].results, loops=tiled.loops)


def split_reduction(
    op: linalg.Structured,
    factor: int,
    position: int = 0,
    *,
    inner_parallel: bool = False,
    scales: bool = False,
    allocates: bool = False,
) -> Parts:
    """Splits the first reduction loop into a parallel loop of `factor` iterations and a shorter reduction.

    The parallel loop takes the low digit of the position if `inner_parallel` or `scales`, and else the high one. With
    `scales` the subscripts are scaled, where otherwise the inputs are reshaped.
    """
    iterators = list(op.iterators())
    if REDUCTION not in iterators or factor <= 1:
        raise Refusal("it needs a reduction loop, and a split_factor above 1")
    loop = iterators.index(REDUCTION)
    if (size := Tiler.of(op).static_sizes()[loop]) is None or size % factor:
        raise Refusal(f"the size of loop d{loop} must be a static multiple of {factor}")
    if not all(0 <= position <= rank_of(output) for output in op.outs):
        raise Refusal(f"insert_split_dimension is {position}, which is beyond the rank of an output")
    parts = _Accumulators(op, [loop])
    builder, is_inner = parts.builder, inner_parallel or scales
    parts.start([factor], position, allocates=allocates)
    new = loop + 1 if is_inner else position
    iterators.insert(new, PARALLEL)
    dims: list[AffineExpr] = [dim for dim in dim_exprs(len(iterators)) if dim is not AffineDim(new)]
    digits = [(dims[loop], size // factor), (AffineDim(new), factor)][:: 1 if is_inner else -1]
    (high, _), (low, base) = digits
    dims[loop] = high * base + low
    inputs, maps, is_sized = [], [], False
    for value, old in zip(op.ins, op.maps(), strict=False):
        subscripts = [subscript.substitute(dims) for subscript in old.results]
        if not scales and loop in old.result_dims:
            at, sizes, is_sized = old.result_dims.index(loop), builder.sizes(value), True
            subscripts[at : at + 1], sizes[at : at + 1] = [high, low], [length for _, length in digits]
            groups = [(d,) if d < at else (d, d + 1) if d == at else (d + 1,) for d in range(rank_of(value))]
            value = shaped.expand(builder, value, tuple(groups), sizes)
        inputs.append(value)
        maps.append(AffineMap(len(iterators), 0, tuple(subscripts)))
    if not is_sized:  # an input that is never read gives the two loops their sizes
        inputs.append(building.empty(builder, [length for _, length in digits], parts.reductions[0].total.type))
        maps.append(AffineMap(len(iterators), 0, (high, low)))
        block = op.body.entry
        block.add_argument(parts.reductions[0].total.type)
        block.args.insert(op.input_count, block.args.pop())
    for old in op.maps()[op.input_count :]:
        subscripts = [subscript.substitute(dims) for subscript in old.results]
        maps.append(AffineMap(len(iterators), 0, (*subscripts[:position], AffineDim(new), *subscripts[position:])))
    partial = as_generic(builder, op, inputs, parts.fills, maps, iterators)
    reindex(partial, dims)
    return parts.finish(partial, partial.results, position)
