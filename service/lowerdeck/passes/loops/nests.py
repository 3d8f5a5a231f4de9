"""What the transforms that reorder iterations share: bands, guards, and loops that carry more values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import TypeVar

from lowerdeck.analysis.dependences import Conflict
from lowerdeck.dialects import affine
from lowerdeck.ir.affine import AffineConstraint, AffineExpr, IntegerSet
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Operation, Region, Value, types_of
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.passes.refusal import Refusal

LoopT = TypeVar("LoopT", bound=LoopLike)


class Conflicting(Refusal):
    """The transform fits the loops, but two accesses are in its way."""


def refuse_if(conflict: Conflict | None) -> None:
    if conflict is not None:
        raise Conflicting(str(conflict), conflict.notes)


def outermost_affine_loops(root: Operation) -> Iterator[affine.ForOp]:
    for op in root.children():
        if isinstance(op, affine.ForOp):
            yield op
        else:
            yield from outermost_affine_loops(op)


def rectangular_band(outer: affine.ForOp) -> list[affine.ForOp]:
    """The start of the `perfect_nest` in which no bound uses another loop's variable."""
    nest = perfect_nest(outer)
    variables = {loop.body.entry.args[0] for loop in nest}
    return list(takewhile(lambda loop: variables.isdisjoint(loop.operands), nest))


def perfect_nest(outer: affine.ForOp) -> list[affine.ForOp]:
    """The perfectly nested loops from `outer` inwards that carry no values."""
    band: list[affine.ForOp] = []
    loop: Operation = outer
    while isinstance(loop, affine.ForOp) and not loop.results:
        band.append(loop)
        body = loop.body.entry
        if body.terminator.prev is None or body.terminator.prev is not body.first:
            break
        loop = body.terminator.prev
    return band


def empty_body(loc: Location, arguments: int = 0) -> Region:
    block = Block([INDEX] * arguments)
    block.insert(affine.YieldOp(loc))
    return Region(block)


def branch_on(builder: Builder, terms: AffineTerms, naturals: Sequence[AffineExpr], *, has_else: bool) -> affine.IfOp:
    """An empty affine.if, which tests that none of the expressions is negative."""
    sides, inputs = terms.bind(naturals)
    condition = IntegerSet(sides.dims, sides.symbols, tuple(AffineConstraint(side, False) for side in sides.results))
    regions = empty_body(builder.loc), empty_body(builder.loc) if has_else else Region()
    return builder.insert(affine.IfOp(builder.loc, inputs, (), {"condition": condition}, regions))


def with_inits(loop: LoopT, inits: Sequence[Value]) -> LoopT:
    """A loop that has these initial values in place of its own, and takes its body. It goes ahead of the old one.

    The caller gives the body its arguments and yields, and replaces the old loop.
    """
    assert loop.parent is not None
    bounds = loop.operands[: len(loop.operands) - len(loop.results)]
    segments = (*loop.segments[:-1], len(inits)) if loop.segments else ()
    new = type(loop)(loop.loc, (*bounds, *inits), types_of(inits), loop.attrs, (loop.regions[0].take(),), (), segments)
    loop.parent.insert(new, loop)
    return new
