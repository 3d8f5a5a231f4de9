"""Tiling of affine loop nests.

A band may be tiled if it is fully permutable: no two conflicting executions are in one order by one of its loops and in
the other order by another. A band of one loop always is, since its iterations keep their order.

Where a bound uses another variable of the band, as in a triangle, the tiles cover its range over that variable's tile.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from lowerdeck.analysis.dependences import Conflict, Dependences, Instance, accesses_in, disjunction
from lowerdeck.dialects import affine
from lowerdeck.ir.affine import ANY_INDEX, AffineConstant, AffineExpr, AffineMap, Simplifier
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.diagnostics import CompileError, count
from lowerdeck.ir.interfaces import IndexedAccess
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import INDEX, ScalarType, bit_width
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.loops import counted
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.passes.loops.nests import (
    branch_on,
    empty_body,
    outermost_affine_loops,
    perfect_nest,
    rectangular_band,
    refuse_if,
)
from lowerdeck.passes.refusal import Refusal

MAX_DEPTH = 8  # loops of one band that the pass tiles
_UNLISTED_SIZE = 4  # for the loops that `tile-sizes` does not reach
_CHOSEN_SIZES = (256, 128, 64, 32, 16, 8, 4, 2)

_Spans = dict[AffineExpr, tuple[AffineExpr, AffineExpr]]  # the first and the last value of each variable in a tile


def tile(
    band: Sequence[affine.ForOp], sizes: Sequence[int], dependences: Dependences, *, separate: bool = False
) -> list[affine.ForOp]:
    """Tiles the start of a `perfect_nest`, whose loops then run over one tile. Returns the loops over the tiles.

    With `separate`, full tiles get a copy of the nest that has constant trip counts.
    """
    terms = AffineTerms()
    bounds = [terms.bounds(loop) for loop in band]
    trips = [counted.known_trips(loop) for loop in band]
    sizes = [min(size, total or size) for size, total in zip(sizes, trips, strict=True)]
    variables = {terms.dim(counted.variable_of(loop)) for loop in band}
    for loop, size, (lowers, uppers) in zip(band, sizes, bounds, strict=True):
        _check_bounds(loop, lowers, uppers, variables)
        length = loop.step * size
        reach = max(terms.constant(lower) or 0 for lower in lowers) + 2 * length
        if length > counted.largest_step(INDEX) or reach > ANY_INDEX.high:
            raise Refusal(f"tiles of {size} steps would overflow an index")
    if len(rectangular_band(band[0])) < len(band) and not all(loop.is_speculatable_itself() for loop in band):
        raise Refusal("a bound may divide by zero in a tile that holds no iteration")
    refuse_if(_against_permuting(band, dependences))

    builder, outer = Builder.ahead_of(band[0]), []
    tile_ends: list[AffineExpr] = []
    room: list[AffineExpr] = []  # not negative in a full tile
    spans: _Spans = {}
    for loop, size, total, (lowers, uppers) in zip(band, sizes, trips, bounds, strict=True):
        outer.append(_empty_loop(builder, loop, loop.step * size))
        builder.move_to(outer[-1].body.entry, outer[-1].body.entry.terminator)
        firsts, ends = (
            [_over_tile(each, spans, is_max=is_max) for each in side]
            for side, is_max in ((lowers, False), (uppers, True))
        )
        terms.set_bounds(outer[-1], firsts, ends)
        start = terms.dim(counted.variable_of(outer[-1]))
        tile_ends.append(end := start + loop.step * size)
        moving = [lower for lower, first in zip(lowers, firsts, strict=True) if lower is not first]
        limits = [] if total is not None and total % size == 0 and not moving and ends == uppers else uppers
        terms.set_bounds(loop, [start, *moving], [end, *limits])
        room += [_over_tile(limit - end + (loop.step - 1), spans, is_max=False) for limit in limits]
        room += [_over_tile(start - lower, spans, is_max=False) for lower in moving]
        spans[terms.dim(counted.variable_of(loop))] = start, end - loop.step
    band[0].detach()
    if separate and room:
        branch = branch_on(builder, terms, room, has_else=True)
        full = Cloner().op(band[0])
        branch.then_region.entry.insert(full, branch.then_region.entry.terminator)
        copies = [op for op in full.walk() if isinstance(op, affine.ForOp)]
        for loop, tiles, end in zip(copies, outer, tile_ends, strict=False):
            terms.set_bounds(loop, [terms.dim(counted.variable_of(tiles))], [end])
        builder.move_to(branch.else_region.entry, branch.else_region.entry.terminator)
    builder.insert(band[0])
    return outer


def _check_bounds(
    loop: affine.ForOp, lowers: Sequence[AffineExpr], uppers: Sequence[AffineExpr], variables: set[AffineExpr]
) -> None:
    for bound in (*lowers, *uppers):
        atoms = Simplifier().flatten(bound).terms
        if not all(atom in variables or variables.isdisjoint(atom.walk()) for atom in atoms):
            raise Refusal("a bound is not linear in the variables of the loops around it")
    if loop.step != 1 and not all(variables.isdisjoint(lower.walk()) for lower in lowers):
        raise Refusal("its step is not 1, and its start moves with a loop around it")


def _over_tile(expr: AffineExpr, spans: _Spans, *, is_max: bool) -> AffineExpr:
    """The least or the greatest value in a tile, of an expression that is linear in the band's variables."""
    if spans.keys().isdisjoint(expr.walk()):
        return expr
    linear = Simplifier().flatten(expr)
    total: AffineExpr = AffineConstant(linear.constant)
    for atom, factor in linear.terms.items():
        total += (spans[atom][(factor > 0) == is_max] if atom in spans else atom) * factor
    return total


def _against_permuting(band: Sequence[affine.ForOp], dependences: Dependences) -> Conflict | None:
    def crossed(one: Instance, other: Instance) -> str:
        pairs = zip(one.iteration(*band), other.iteration(*band), strict=True)
        return disjunction([f"{a} < {b} and {c} > {d}" for (a, b), (c, d) in combinations(pairs, 2)])

    accesses = accesses_in(band[0]) if len(band) > 1 else []
    return dependences.find(accesses, accesses, band[:1], crossed)


def _empty_loop(builder: Builder, like: affine.ForOp, step: int) -> affine.ForOp:
    builder.loc = like.loc
    unset = AffineMap(0, 0, ())
    return builder.build(
        affine.ForOp, lower_bound_map=unset, upper_bound_map=unset, step=step, body=empty_body(like.loc, 1)
    )


def size_for_cache(band: Sequence[affine.ForOp], cache_bytes: int) -> int:
    """The largest size at which the elements that one tile touches are estimated to fit."""
    variables = {counted.variable_of(loop) for loop in band}
    footprints = {}  # bytes an element, and how many of the band's loops move over the buffer
    for op in band[0].walk():
        if isinstance(op, IndexedAccess):
            moving = frozenset(variables.intersection(op.index_operands))
            width = bit_width(op.moved.type) if isinstance(op.moved.type, ScalarType) else 256
            footprints[op.buffer.value, moving] = (max(width // 8, 1), len(moving))
    fitting = (
        size for size in _CHOSEN_SIZES if sum(bytes * size**rank for bytes, rank in footprints.values()) <= cache_bytes
    )
    return next(fitting, _CHOSEN_SIZES[-1])


class TileAffineLoops(Pass, name="affine-loop-tile"):
    """Tiles each outermost band of affine loops, as deep as its dependences allow."""

    cache_size: int = option(default=512, help="The cache that a tile should fit if no size is given, in KiB.")
    separate: bool = option(default=False, help="Give full tiles their own nest, with constant trip counts.")
    tile_size: int = option(default=0, help="One size for all loops.")
    tile_sizes: tuple[str, ...] = option(default=(), help="A size for each loop of a band, outermost first.")

    def run(self, root: Operation, context: Context) -> None:
        listed = [int(size) if size.isdecimal() and len(size) < 19 else 0 for size in self.tile_sizes]
        if self.tile_size < 0 or self.cache_size < 0 or 0 in listed:
            raise CompileError("invalid_option", f"the sizes of {self.name} must be positive integers")
        dependences = Dependences(context.symbols)
        for loop in list(outermost_affine_loops(root)):
            band = perfect_nest(loop)[:MAX_DEPTH]
            if not band:
                context.remark("not_tiled", f"'{loop.name}' was not tiled: it carries values", loop.loc)
            elif self.tile_size or not listed:
                size = self.tile_size or size_for_cache(band, self.cache_size << 10)
                self._tile(band, [size] * len(band), dependences, context)
            else:
                self._tile(band, [*listed, *[_UNLISTED_SIZE] * len(band)], dependences, context)
        counted.restore_affine_rules(root, context.symbols)

    def _tile(self, band: list[affine.ForOp], sizes: list[int], dependences: Dependences, context: Context) -> None:
        """Tiles the longest start of the band that may be."""
        for depth in range(len(band), 0, -1):
            last = band[depth - 1]
            try:
                tile(band[:depth], sizes[:depth], dependences, separate=self.separate)
            except Refusal as refusal:
                context.remark("not_tiled", f"'{last.name}' was not tiled: {refusal.reason}", last.loc, refusal.notes)
            else:
                shape = " x ".join(map(str, sizes[:depth]))
                context.remark("tiled", f"a band of {count(depth, 'loop')} was tiled by {shape}", band[0].loc)
                return
