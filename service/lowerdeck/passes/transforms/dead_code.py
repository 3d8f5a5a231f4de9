"""Removes what cannot matter. Everything is dead until shown to be needed, so dead cycles go too."""

from __future__ import annotations

from collections import defaultdict

from lowerdeck.dialects import affine, memref
from lowerdeck.ir.operation import Operation, Region, Value
from lowerdeck.passes.transforms.channels import Channel, block_channels, erase_channels, op_channels
from lowerdeck.passes.transforms.effects import may_be_noticed


def remove_dead_code(root: Operation) -> bool:
    """Inside `root`, but not inside the isolated ops that it holds. Returns whether anything went."""
    liveness = _Liveness(root)
    dead_ops = [op for op in liveness.ops if op not in liveness.live]
    dead_channels = [channel for channel in liveness.channels if channel not in liveness.live]
    for op in dead_ops:
        if op.parent is not None:
            op.erase()
    erase_channels(dead_channels)
    return bool(dead_ops or dead_channels)


def _serviced_allocation(op: Operation) -> Operation | None:
    """The allocation that `op` only fills or frees. Such an op matters only if the allocation does."""
    if isinstance(op, memref.StoreOp | memref.DeallocOp | affine.StoreOp):
        source = op.memref.op
        if isinstance(source, memref.AllocOp | memref.AllocaOp):
            return source
    return None


class _Liveness:
    def __init__(self, root: Operation) -> None:
        self.root = root
        self.ops: list[Operation] = []
        self.channels: list[Channel] = []
        self.live: set[Operation | Channel] = {root}
        self._pending: list[Operation | Channel] = []
        self._followers: defaultdict[Operation, list[Operation]] = defaultdict(list)  # live once their key is
        self._channel_of: dict[Value, Channel] = {}
        self._handed_on: defaultdict[Operation, set[int]] = defaultdict(set)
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
                if may_be_noticed(op):
                    self._followers[_serviced_allocation(op) or self.root].append(op)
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
                self._handed_on[op].add(position)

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
                if handed_on := self._handed_on.get(item):
                    needed = tuple([value for position, value in enumerate(needed) if position not in handed_on])
                pending.append(item.parent_op or self.root)
                pending += self._followers.get(item, ())
            for value in needed:
                source = channel_of.get(value) or value.op
                if source is not None:
                    pending.append(source)
