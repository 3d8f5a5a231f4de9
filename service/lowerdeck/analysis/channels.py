"""The channels of an op or a region: block arguments, loop-carried values and the results of regions."""

from __future__ import annotations

from collections.abc import Iterator

from lowerdeck.dialects.branches import BranchLike
from lowerdeck.ir.interfaces import Channel, RegionBranch
from lowerdeck.ir.operation import Block, Operation, Region, Use, Value


def op_channels(op: Operation) -> list[Channel]:
    return list(op.channels()) if isinstance(op, RegionBranch) else []


def block_channels(region: Region) -> list[Channel]:
    """The arguments of the blocks that only known branches lead to."""
    if region.first is region.last:
        return []
    blocks = region.blocks
    channels = {block: [Channel([arg]) for arg in block.args] for block in blocks[1:]}
    unknown: set[Block] = set()
    for block in blocks:
        branch = block.terminator
        if not isinstance(branch, BranchLike):
            unknown.update(branch.successors)
            continue
        position = branch.first_passed
        for successor in branch.successors:
            for channel in channels[successor]:
                channel.sources.append(Use(branch, position))
                position += 1
    return [channel for block, group in channels.items() if block not in unknown for channel in group]


def invariant_channels(op: Operation) -> Iterator[tuple[Channel, Value]]:
    """The channels that only ever receive one value from outside `op`, each with that value."""
    channels = op_channels(op)
    copies = {
        target: source
        for channel in channels
        if len(channel.sources) == 1
        for source in channel.incoming()
        for target in channel.targets
    }
    for channel in channels:
        incoming = {copies.get(value, value) for value in channel.incoming()}.difference(channel.targets)
        if len(incoming) == 1:
            value = incoming.pop()
            if value.block is not None and value.block.parent_op is not op:
                yield channel, value
