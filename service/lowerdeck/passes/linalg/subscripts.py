"""The subscripts of an indexing map, where they are those of a block or a sliding window."""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.ir.affine import AffineDim, AffineMap, Simplifier


class Subscript(NamedTuple):
    """A constant plus a positive multiple of each of some loops."""

    strides: dict[int, int]
    constant: int


def linear_subscripts(map: AffineMap) -> list[Subscript] | None:
    """None unless every subscript is linear and increasing, and no loop is in two of them."""
    subscripts = []
    for result in map.results:
        total = Simplifier().flatten(result)
        strides = {atom.position: by for atom, by in total.terms.items() if isinstance(atom, AffineDim) and by > 0}
        if len(strides) != len(total.terms):
            return None
        subscripts.append(Subscript(strides, total.constant))
    loops = [loop for subscript in subscripts for loop in subscript.strides]
    return subscripts if len(set(loops)) == len(loops) else None
