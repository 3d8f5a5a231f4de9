"""Edits channels: the operands that feed them, and the results and block arguments that they fill."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import accumulate, pairwise

from lowerdeck.analysis.channels import invariant_channels
from lowerdeck.dialects.branches import BranchLike, Edge
from lowerdeck.ir.interfaces import Channel
from lowerdeck.ir.operation import Operation, Value


def erase_channels(channels: Iterable[Channel]) -> None:
    """Erases the channels. No remaining op may use their targets."""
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
        groups = kept((len(edge.values) for edge in edges), op.first_passed)
        op.set_edges(list(map(Edge, op.successors, groups)))
    else:
        op.segments = tuple(map(len, kept(op.segments)))
        op.set_operands(*kept([len(op.operands)]))


def append_operands(op: Operation, values: Iterable[Value]) -> None:
    """Feeds new channels: the operands join the op's last group."""
    before = len(op.operands)
    op.set_operands([*op.operands, *values])
    if op.segments:
        op.segments = (*op.segments[:-1], op.segments[-1] + len(op.operands) - before)


def erase_invariant_channels(op: Operation, is_wanted: Callable[[Value], bool]) -> None:
    """Replaces each invariant channel by the one value that it passes, if its first target is wanted."""
    found = [(channel, value) for channel, value in invariant_channels(op) if is_wanted(channel.targets[0])]
    for channel, value in found:
        for target in channel.targets:
            target.replace_uses(value)
    erase_channels(channel for channel, _ in found)
