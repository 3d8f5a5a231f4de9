"""The values that control flow hands on: block arguments, loop-carried values and the results of regions.

Removing the unused ones and replacing the invariant ones then needs no knowledge of any op.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

from lowerdeck.dialects import affine, memref, scf
from lowerdeck.dialects.branches import BranchLike, Edge
from lowerdeck.ir.operation import Block, Operation, Region, Value


@dataclass(eq=False, slots=True)
class Channel:
    """Each of `targets` holds a value that came from one of `sources`, which are operands: an op and a position.

    Removing all of them together leaves the IR valid.
    """

    targets: list[Value]
    sources: list[tuple[Operation, int]] = field(default_factory=list)

    def incoming(self) -> set[Value]:
        """What arrives, other than what the channel already held."""
        return {op.operands[position] for op, position in self.sources}.difference(self.targets)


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
        edges = branch.edges
        position = _first_passed(branch, edges)
        for edge in edges:
            for channel in channels[edge.block]:
                channel.sources.append((branch, position))
                position += 1
    return [channel for block, group in channels.items() if block not in unknown for channel in group]


def _first_passed(branch: BranchLike, edges: Iterable[Edge]) -> int:
    return len(branch.operands) - sum(len(edge.values) for edge in edges)


def _yielded(op: Operation) -> Iterator[Channel]:
    ends = [block.terminator for region in op.regions for block in region.blocks]
    yields = [end for end in ends if isinstance(end, scf.YieldOp | affine.YieldOp | memref.AllocaScopeReturnOp)]
    for position, result in enumerate(op.results):
        yield Channel([result], [(end, position) for end in yields])


def _carried(loop: Operation) -> Iterator[Channel]:
    body = loop.regions[0].entry
    first_init = len(loop.operands) - len(loop.results)
    for position, result in enumerate(loop.results):
        yield Channel([body.args[1 + position], result], [(loop, first_init + position), (body.terminator, position)])


def _carried_by_while(loop: scf.WhileOp) -> Iterator[Channel]:
    before, after = loop.before.entry, loop.after.entry
    for position, arg in enumerate(before.args):
        yield Channel([arg], [(loop, position), (after.terminator, position)])
    for position, result in enumerate(loop.results):
        yield Channel([after.args[position], result], [(before.terminator, 1 + position)])


OP_CHANNELS: dict[type[Operation], Callable[[Any], Iterable[Channel]]] = {
    scf.IfOp: _yielded,
    scf.IndexSwitchOp: _yielded,
    scf.ExecuteRegionOp: _yielded,
    scf.ForOp: _carried,
    scf.WhileOp: _carried_by_while,
    affine.IfOp: _yielded,
    affine.ForOp: _carried,
    memref.AllocaScopeOp: _yielded,
}


def op_channels(op: Operation) -> list[Channel]:
    describe = OP_CHANNELS.get(type(op))
    return [] if describe is None else list(describe(op))


def replace_invariant_channels(op: Operation) -> bool:
    """A channel that only ever receives one value from outside `op` is that value. Returns whether any was in use."""
    channels = op_channels(op)
    copies = {
        target: source
        for channel in channels
        if len(channel.sources) == 1
        for source in channel.incoming()
        for target in channel.targets
    }
    changed = False
    for channel in channels:
        incoming = {copies.get(value, value) for value in channel.incoming()}.difference(channel.targets)
        if len(incoming) != 1:
            continue
        value = incoming.pop()
        if value.block is not None and value.block.parent_op is not op:
            for target in channel.targets:
                changed |= bool(target.uses)
                target.replace_uses(value)
    return changed


def erase_channels(channels: Iterable[Channel]) -> None:
    """Nothing that stays may use their targets."""
    dropped: defaultdict[Operation, set[int]] = defaultdict(set)
    targets: set[Value] = set()
    for channel in channels:
        targets.update(channel.targets)
        for op, position in channel.sources:
            dropped[op].add(position)
    for op, positions in dropped.items():
        if op.parent is not None:
            _drop_operands(op, positions)
    for owner in {target.op or target.block for target in targets}:
        if isinstance(owner, Operation):
            owner.results = tuple(result for result in owner.results if result not in targets)
        elif owner is not None:
            owner.args = [arg for arg in owner.args if arg not in targets]


def _drop_operands(op: Operation, positions: Collection[int]) -> None:
    def kept(sizes: Iterable[int], first: int = 0) -> list[list[Value]]:
        spans = pairwise(accumulate(sizes, initial=first))
        return [[op.operands[i] for i in range(*span) if i not in positions] for span in spans]

    if isinstance(op, BranchLike):
        edges = op.edges
        groups = kept((len(edge.values) for edge in edges), _first_passed(op, edges))
        op.set_edges(list(map(Edge, op.successors, groups)))
    else:
        op.segments = tuple(map(len, kept(op.segments)))
        op.set_operands(*kept([len(op.operands)]))
