"""Simplifies the control-flow graph of a region. Each step is one linear sweep."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from lowerdeck.analysis.channels import block_channels
from lowerdeck.dialects.branches import Branch, BranchLike, Edge
from lowerdeck.ir.cfg import erase_unreachable
from lowerdeck.ir.operation import Block, Region

# Skipping a block copies its branch's operands to each edge that led to it, so the gain in operands is bounded.
_MAX_EXTRA_OPERANDS = 8


def simplify_blocks(region: Region) -> bool:
    """Returns whether anything changed."""
    count = len(region.blocks)
    order = erase_unreachable(region)
    changed = _replace_invariant_arguments(region, order)
    _merge_chains(order)
    changed |= _skip_forwarding_blocks(erase_unreachable(region))
    return len(erase_unreachable(region)) < count or changed


def _replace_invariant_arguments(region: Region, order: Sequence[Block]) -> bool:
    """An argument that only ever receives one value is that value, which then dominates the block."""
    channels = {channel.targets[0]: channel for channel in block_channels(region)}
    changed = False
    for arg in (arg for block in order for arg in block.args if arg.uses and arg in channels):
        incoming = channels[arg].incoming()
        if len(incoming) == 1:
            arg.replace_uses(incoming.pop())
            changed = True
    return changed


def _plain_branch(block: Block) -> Branch | None:
    """The block's unconditional branch, unless it carries hints that would be lost with it."""
    end = block.last
    return end if isinstance(end, Branch) and not end.attrs and end.destination is not block else None


def _merge_chains(order: Sequence[Block]) -> None:
    """Append each block to its only predecessor. A chain's head comes first in `order`, so ops move once."""
    entries = Counter(successor for block in order for successor in block.successors)
    for block in order:
        while (branch := _plain_branch(block)) and entries[branch.destination] == 1:
            following = branch.destination
            branch.erase()
            for arg, value in zip(following.args, branch.operands, strict=True):
                arg.replace_uses(value)
            following.move_ops(block)
            following.detach()


def _skip_forwarding_blocks(order: Sequence[Block]) -> bool:
    """Later blocks come first, so one step takes an edge to the end of a chain. A cycle shrinks to one block."""
    changed = False
    for block in reversed(order):
        branch = block.last
        if isinstance(branch, BranchLike):
            edges = branch.edges
            skipped = [_forwarded(edge) or edge for edge in edges]
            if skipped != edges:
                branch.set_edges(skipped)
                changed = True
    return changed


def _forwarded(edge: Edge) -> Edge | None:
    """The edge's final target, if its block only branches."""
    branch = _plain_branch(edge.block)
    if branch is None or branch.prev is not None or len(branch.operands) > len(edge.values) + _MAX_EXTRA_OPERANDS:
        return None
    if any(user is not branch for arg in edge.block.args for user in arg.uses):
        return None
    passed = dict(zip(edge.block.args, edge.values, strict=True))
    return Edge(branch.destination, [passed.get(value, value) for value in branch.operands])
