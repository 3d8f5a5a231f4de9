"""Permutes the loops of a structured op. It is legal if the loops that carry a dependence keep their order."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects import linalg
from lowerdeck.ir.affine import AffineDim
from lowerdeck.ir.builder import Builder
from lowerdeck.passes.linalg.generalize import as_generic, reindex
from lowerdeck.passes.linalg.tiling.legality import carriers
from lowerdeck.passes.refusal import Refusal


def permute_loops(op: linalg.Structured, order: Sequence[int], dependences: Dependences) -> linalg.GenericOp:
    """Loop i of the new op is loop `order[i]` of the old one."""
    iterators = op.iterators()
    if sorted(order) != list(range(len(iterators))):
        raise Refusal(f"{list(order)} is not a permutation of the op's {len(iterators)} loops")
    for carrier in carriers(op, dependences):
        if not carrier.accumulates and [loop for loop in order if loop in carrier.loops] != list(carrier.loops):
            raise carrier.why
    dims = [AffineDim(order.index(loop)) for loop in range(len(order))]
    maps = [map.substitute(dims, len(dims)) for map in op.maps()]
    made = as_generic(Builder.ahead_of(op), op, maps=maps, iterators=[iterators[loop] for loop in order])
    reindex(made, dims)
    op.replace(made.results)
    return made
