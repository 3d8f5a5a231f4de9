"""The natural loops of a control-flow graph, as a forest."""

from __future__ import annotations

from dataclasses import dataclass, field

from lowerdeck.ir.cfg import dominance_scopes, predecessors
from lowerdeck.ir.operation import Block, Region


@dataclass(eq=False)
class NaturalLoop:
    """The blocks that reach a back edge without passing the header, which dominates them all."""

    header: Block
    own_blocks: list[Block] = field(default_factory=list)
    """The header first. Those of the inner loops are not listed."""
    children: list[NaturalLoop] = field(default_factory=list)
    parent: NaturalLoop | None = None

    @property
    def blocks(self) -> list[Block]:
        nest = [self]
        for loop in nest:
            nest += loop.children
        return [block for loop in nest for block in loop.own_blocks]


def natural_loops(region: Region) -> list[NaturalLoop]:
    """The loops, inner ones first. An irreducible cycle is not a natural loop."""
    latches: dict[Block, list[Block]] = {}  # In preorder of the dominator tree.
    dominators: set[Block] = set()
    for block, entering in dominance_scopes(region):
        if not entering:
            dominators.remove(block)
            continue
        dominators.add(block)
        latches[block] = []
        for successor in block.successors:
            if successor in dominators:
                latches[successor].append(block)

    incoming = predecessors(region)
    loops: dict[Block, NaturalLoop] = {}
    absorbed: dict[Block, Block] = {}  # A union-find forest, whose roots are the headers of the outermost loops so far.
    for header in (block for block in reversed(latches) if latches[block]):
        loops[header] = loop = NaturalLoop(header, [header])
        pending = latches[header].copy()
        while pending:
            block = _root(absorbed, pending.pop())
            if block is header or block not in latches:
                continue
            absorbed[block] = header
            pending += incoming[block]
            if block in loops:
                loop.children.append(loops[block])
                loops[block].parent = loop
            else:
                loop.own_blocks.append(block)
    return list(loops.values())


def _root(parents: dict[Block, Block], block: Block) -> Block:
    path = []
    while block in parents:
        path.append(block)
        block = parents[block]
    parents.update(dict.fromkeys(path, block))
    return block
