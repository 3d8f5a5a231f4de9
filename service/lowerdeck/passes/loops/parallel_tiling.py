"""Tiles scf.parallel: a loop over the tiles around a loop over one tile.

The iterations are independent, so it is legal unless the loop reduces, where it would regroup the terms.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from lowerdeck.analysis.bounds import IndexBounds
from lowerdeck.dialects import arith, scf
from lowerdeck.dialects.loops import trip_count
from lowerdeck.dialects.semantics.integers import portable_int
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.base import Context, Pass, integers, option
from lowerdeck.passes.loops import counted
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.passes.loops.unroll import innermost
from lowerdeck.passes.refusal import Refusal, remarking


class _Dimension(NamedTuple):
    lower: Value
    upper: Value
    step: Value
    size: int

    @property
    def has_whole_tiles(self) -> bool:
        trips = trip_count(*map(portable_int, (self.lower, self.upper, self.step)))
        return self.size == 1 or (trips is not None and trips % self.size == 0)


def tile_parallel(
    loop: scf.ParallelOp, sizes: Sequence[int], *, guards: bool = False
) -> tuple[scf.ParallelOp, scf.ParallelOp]:
    """Returns the outer and the inner loop. A missing size is 1. With `guards`, each tile is whole and tests bounds."""
    if loop.results:
        raise Refusal("it has reductions")
    padded = [*sizes, *[1] * len(loop.step)]
    dimensions = list(map(_Dimension, loop.lower_bound, loop.upper_bound, loop.step, padded))
    if any((portable_int(each.step) or 1) * each.size > counted.largest_step(INDEX) for each in dimensions):
        raise Refusal("the step of its tiles would not fit in 32 bits")
    builder, body = Builder.ahead_of(loop), loop.body.entry
    zero, spans = arith.constant(builder, 0, INDEX), [_tile_span(builder, each) for each in dimensions]
    tile = Block(body.arg_types)
    outer = builder.build(
        scf.ParallelOp, lower_bound=loop.lower_bound, upper_bound=loop.upper_bound, step=spans, body=Region(tile)
    )
    builder.move_to(tile)
    extents = [
        span if each.has_whole_tiles else _extent(builder, each, span, start)
        for each, span, start in zip(dimensions, spans, tile.args, strict=True)
    ]
    loop.detach()
    loop.set_operands([*[zero] * len(spans), *(spans if guards else extents), *loop.step])
    builder.insert(loop)
    builder.insert(scf.ReduceOp(loop.loc))

    ops = body.ops
    builder.move_to(body, body.first)
    for offset, start in zip(body.args, tile.args, strict=True):
        uses = offset.operand_uses()
        index = builder.like(arith.AddIOp, offset, start)
        for use in uses:
            use.set(index)
    limits = [(offset, end) for offset, end, span in zip(body.args, extents, spans, strict=True) if end is not span]
    if guards and limits:
        tests = [arith.compare(builder, "ult", offset, end) for offset, end in limits]
        guard = builder.insert(
            scf.IfOp.on(loop.loc, reduce(partial(builder.like, arith.AndIOp), tests), has_else=False)
        )
        body.move_ops(guard.then_region.entry, start=ops[0])
        ops[-1].detach()
        body.insert(ops[-1])
        guard.then_region.entry.insert(scf.YieldOp(loop.loc))
    return outer, loop


def _tile_span(builder: Builder, dimension: _Dimension) -> Value:
    """A step so large that the span would overflow makes tiles of one iteration."""
    if dimension.size == 1:
        return dimension.step
    if (step := portable_int(dimension.step)) is not None:
        return arith.constant(builder, step * dimension.size, INDEX)
    return counted.scaled_step(builder, dimension.step, dimension.size)[1]


def _extent(builder: Builder, dimension: _Dimension, span: Value, start: Value) -> Value:
    if IndexBounds().of(dimension.lower).low < 0:  # what is left of the range is exact only as an unsigned number
        return builder.like(arith.MinUIOp, span, builder.like(arith.SubIOp, dimension.upper, start))
    terms = AffineTerms()
    return terms.value(builder, terms.dim(span), terms.dim(dimension.upper) - terms.dim(start))


class TileParallelLoops(Pass, name="scf-parallel-loop-tiling"):
    """Tiles the innermost scf.parallel loops."""

    parallel_loop_tile_sizes: tuple[str, ...] = option(default=(), help="The tile's size in each dimension; else 1.")
    no_min_max_bounds: bool = option(default=False, help="Give each tile the same bounds, and test each index.")

    def run(self, root: Operation, context: Context) -> None:
        sizes = integers(self, "parallel-loop-tile-sizes", self.parallel_loop_tile_sizes, least=1)
        for loop in innermost(root, scf.ParallelOp):
            with remarking(context, "tiled", loop):
                tile_parallel(loop, sizes, guards=self.no_min_max_bounds)
        counted.restore_affine_rules(root, context.symbols)
