"""Gives each edge of a conditional branch a block of its own, where the frees for that edge can go."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lowerdeck.dialects import cf
from lowerdeck.dialects.branches import BranchLike, Edge
from lowerdeck.ir.cfg import erase_unreachable, predecessors
from lowerdeck.ir.operation import Block, Operation, Region


@contextmanager
def split_edges(function: Operation) -> Iterator[None]:
    """Unreachable blocks are erased. The new blocks that are still empty afterwards are removed again."""
    made: dict[BranchLike, set[Block]] = {}
    for op in function.walk():
        for region in op.regions if op.parent is not None else ():
            if region.first is not region.last:
                _split(region, made)
    yield
    for branch, blocks in made.items():
        branch.set_edges([_bypass(edge) if edge.block in blocks else edge for edge in branch.edges])


def _split(region: Region, made: dict[BranchLike, set[Block]]) -> None:
    blocks = erase_unreachable(region)
    incoming = predecessors(region)
    for block in blocks:
        branch = block.terminator
        if branch.successors and not isinstance(branch, BranchLike):
            raise branch.error("is not a known branch, so buffers cannot be followed through it", code="unsupported")
        if isinstance(branch, BranchLike) and len(branch.successors) > 1:
            edges = branch.edges
            for number, (target, values) in enumerate(edges):
                if values or len(incoming[target]) > 1:
                    between = region.insert(Block(), block.next)
                    between.insert(cf.BranchOp.to(branch.loc, target, values))
                    edges[number] = Edge(between)
                    made.setdefault(branch, set()).add(between)
            branch.set_edges(edges)


def _bypass(edge: Edge) -> Edge:
    jump = edge.block.terminator
    if jump is not edge.block.first:
        return edge
    edge.block.erase()
    return Edge(jump.successors[0], jump.operands)
