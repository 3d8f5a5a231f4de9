"""Moves the independent loops of a nest outwards, where a producer can be fused into them.

A loop is independent if any two executions that conflict are in the same trip of it. The other loops keep their order,
so each conflict does too.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.dependences import Dependences, accesses_in, differ
from lowerdeck.dialects import affine
from lowerdeck.passes.loops.counted import variable_of


def independent_first(band: Sequence[affine.ForOp], dependences: Dependences) -> list[int]:
    """For a `rectangular_band`: the position from which each loop of the new order comes."""
    if len(band) < 2 or not all(loop.is_speculatable_itself() for loop in band):  # a bound may divide by zero
        return list(range(len(band)))
    accesses = accesses_in(band[0])

    def is_dependent(position: int) -> bool:
        loop = band[position]
        found = dependences.find(
            accesses, accesses, band[:1], lambda a, b: differ(a.iteration(loop), b.iteration(loop))
        )
        return found is not None

    return sorted(range(len(band)), key=is_dependent)


def permute(band: Sequence[affine.ForOp], order: Sequence[int]) -> None:
    """The ops stay where they are, and exchange their ranges and the uses of their variables."""
    parts = [(loop.attrs, loop.segments, loop.operands, variable_of(loop).operand_uses()) for loop in band]
    for loop, position in zip(band, order, strict=True):
        loop.attrs, loop.segments, operands, uses = parts[position]
        loop.set_operands(operands)
        for use in uses:
            use.set(variable_of(loop))
