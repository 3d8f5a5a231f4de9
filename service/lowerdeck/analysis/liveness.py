"""Where each buffer is last used. A use of a view counts as a use of its base."""

from __future__ import annotations

from collections.abc import Callable, Collection

from lowerdeck.analysis.buffer_flow import is_buffer
from lowerdeck.ir.cfg import predecessors
from lowerdeck.ir.operation import Block, Operation, Region, Value

Buffers = dict[Value, None]  # a set that keeps its order


class BufferLiveness:
    """Buffer liveness in one function. A `pinned` base stays live until the end of each block that uses it."""

    def __init__(self, function: Operation, base: Callable[[Value], Value], pinned: Collection[Value] = ()) -> None:
        self._base, self._pinned = base, pinned
        self.last_use: dict[Block, dict[Value, Operation]] = {}  # the terminator, for what a successor needs
        self.live_in: dict[Block, Buffers] = {}
        self.captured: dict[Operation, Buffers] = {}  # what an op's regions use from outside
        self._region(function.regions[0])

    def _region(self, region: Region) -> Buffers:
        for block in region.blocks:
            self._block(block)
        if region.first is not region.last:
            self._propagate(region)
        return {} if region.first is None else self.live_in[region.first]

    def _block(self, block: Block) -> None:
        last = self.last_use[block] = {}
        for op in block.ops:
            used = [self._base(value) for value in op.operands if is_buffer(value)]
            if op.regions and not op.is_isolated:
                self.captured[op] = {value: None for region in op.regions for value in self._region(region)}
                used += self.captured[op]
            for value in used:
                last[value] = block.terminator if value in self._pinned else op
        self.live_in[block] = {value: None for value in last if value.block is not block}

    def _propagate(self, region: Region) -> None:
        incoming = predecessors(region)
        pending = [(block, value) for block in incoming for value in self.live_in[block]]
        while pending:
            block, value = pending.pop()
            for predecessor in incoming[block]:
                self.last_use[predecessor][value] = predecessor.terminator
                if value.block is not predecessor and value not in self.live_in[predecessor]:
                    self.live_in[predecessor][value] = None
                    pending.append((predecessor, value))
