"""Dead code elimination. Everything is assumed dead until shown to be live, so dead cycles go too."""

from __future__ import annotations

from collections import defaultdict

from lowerdeck.analysis.channels import block_channels, op_channels
from lowerdeck.analysis.effects import is_observable
from lowerdeck.ir.interfaces import AllocationLike, Channel, ElementAccess, RegionBranch
from lowerdeck.ir.operation import Effect, Operation, Region, Value
from lowerdeck.rewrite.channels import erase_channels


def remove_dead_code(root: Operation) -> bool:
    """Removes dead code in `root`, except inside nested isolated ops. Returns whether anything was removed."""
    liveness = _Liveness(root)
    dead_ops = [op for op in liveness.ops if op not in liveness.live]
    dead_channels = [channel for channel in liveness.channels if channel not in liveness.live]
    for op in dead_ops:
        if op.parent is not None:
            op.erase()
    erase_channels(dead_channels)
    return bool(dead_ops or dead_channels)


def erase_unused_ops(root: Operation) -> None:
    """Erases just the ops, loops and conditionals whose results are unused and that do nothing observable."""
    needed: set[Operation | None] = set()
    for op in reversed(root.walk()[1:]):
        if op in needed or is_observable(op):
            needed.add(op.parent_op)
        elif op.is_terminator:
            continue
        elif not any(result.uses for result in op.results) and (op.results or isinstance(op, RegionBranch)):
            op.erase()


def _filled_or_freed(op: Operation) -> Operation | None:
    """The allocation that `op` only stores an element to, or frees. Such an op is live only if the allocation is."""
    if isinstance(op, ElementAccess) and op.effects is Effect.WRITE:
        source = op.accessed.value.op
    else:
        source = op.operands[0].op if op.effects is Effect.FREE and len(op.operands) == 1 else None
    return source if isinstance(source, AllocationLike) and source.effects is Effect.ALLOCATE else None


class _Liveness:
    def __init__(self, root: Operation) -> None:
        self.root = root
        self.ops: list[Operation] = []
        self.channels: list[Channel] = []
        self.live: set[Operation | Channel] = {root}
        self._pending: list[Operation | Channel] = []
        # Ops that are live if their key is.
        self._followers: defaultdict[Operation, list[Operation]] = defaultdict(list)
        self._channel_of: dict[Value, Channel] = {}
        self._passed_on: defaultdict[Operation, set[int]] = defaultdict(set)
        for region in root.regions:
            self._collect(root, region)
        self._pending += self._followers[root]
        self._index_channels()
        self._propagate()

    def _collect(self, parent: Operation, region: Region) -> None:
        self.channels += block_channels(region)
        for block in region.blocks:
            for op in block.ops:
                self.ops.append(op)
                if is_observable(op):
                    self._followers[_filled_or_freed(op) or self.root].append(op)
                elif op.is_terminator:
                    self._followers[parent].append(op)
                if op.regions and op.is_isolated:
                    self._pending.append(op)
                elif op.regions:
                    self.channels += op_channels(op)
                    for inner in op.regions:
                        self._collect(op, inner)

    def _index_channels(self) -> None:
        for channel in self.channels:
            for target in channel.targets:
                self._channel_of[target] = channel
            for op, position in channel.sources:
                self._passed_on[op].add(position)

    def _propagate(self) -> None:
        pending, live, channel_of = self._pending, self.live, self._channel_of
        while pending:
            item = pending.pop()
            if item in live:
                continue
            live.add(item)
            if isinstance(item, Channel):
                needed = tuple([op.operands[position] for op, position in item.sources])
                pending += [op for op, _ in item.sources]
                pending += [target.op for target in item.targets if target.op is not None]
            else:
                needed = item.operands
                if passed_on := self._passed_on.get(item):
                    needed = tuple([value for position, value in enumerate(needed) if position not in passed_on])
                pending.append(item.parent_op or self.root)
                pending += self._followers.get(item, ())
            for value in needed:
                source = channel_of.get(value) or value.op
                if source is not None:
                    pending.append(source)
