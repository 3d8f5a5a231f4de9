"""Escape analysis by nesting depth: the outermost region that an alias of each buffer can reach."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from lowerdeck.analysis.buffer_flow import BufferFlow, closure, is_buffer, local_flows
from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.cfg import reverse_postorder
from lowerdeck.ir.interfaces import CallLike, LoopLike
from lowerdeck.ir.operation import Block, Operation, Region, Value


class BufferExtents:
    """A snapshot of a module. A block's depth is the number of regions around it.

    A value that a loop carries counts as outside that loop, and the result of a call as an alias of each argument.
    """

    def __init__(self, root: Operation, flow: BufferFlow) -> None:
        self.depth: dict[Block | None, int] = {}
        self.reachable: set[Block] = set()
        self.in_cycle: set[Block] = set()  # blocks in a CFG cycle; may include some that only lie between cycles
        self._sources: defaultdict[Value, list[Value]] = defaultdict(list)
        self._targets: defaultdict[Value, list[Value]] = defaultdict(list)
        self._by_depth: defaultdict[int, list[Value]] = defaultdict(list)
        self._block_arguments: list[Value] = []
        self._returned: list[Value] = []
        self._visit(root, 0)
        self.escaping = flow.origins((*flow.escaping, *flow.addresses))
        self.freed = flow.origins(use.value for use in flow.frees)
        self.returned = closure(self._returned, self._sources)
        self.passed_to_blocks = closure(self._block_arguments, self._sources)
        self._outermost: dict[Value, int] = {}
        for depth in sorted(self._by_depth):
            for value in closure(self._by_depth[depth], self._sources, self._outermost.__contains__):
                self._outermost.setdefault(value, depth)

    def is_tracked(self, buffer: Value) -> bool:
        """Whether all uses of the buffer are known, and none frees it."""
        return buffer not in self.escaping and buffer not in self.freed

    def stays_inside(self, buffer: Value, block: Block) -> bool:
        """Whether no alias of a buffer that is made inside `block` leaves that block's region."""
        return self._outermost[buffer] >= self.depth[block]

    def aliases(self, buffer: Value, stops_at: Callable[[Value], bool] | None = None) -> set[Value]:
        return closure((buffer,), self._targets, stops_at)

    def _visit(self, op: Operation, depth: int) -> None:
        flows = [(use.value, target) for use, target in local_flows(op)]
        if isinstance(op, CallLike):
            flows = [(argument, result) for result in filter(is_buffer, op.results) for argument in op.operands]
        for source, target in flows:
            if is_buffer(source):
                self._sources[target].append(source)
                self._targets[source].append(target)
        self._by_depth[depth] += filter(is_buffer, op.results)
        if isinstance(op, ReturnLike):
            self._returned += op.operands
        for region in op.regions:
            self._find_cycles(region)
            for block in region.blocks:
                self.depth[block] = depth + 1
                self._by_depth[depth + (not isinstance(op, LoopLike))] += filter(is_buffer, block.args)
                self._block_arguments += block.args if block.prev is not None else ()
                for inner in block.ops:
                    self._visit(inner, depth + 1)

    def _find_cycles(self, region: Region) -> None:
        order = reverse_postorder(region)
        position = {block: number for number, block in enumerate(order)}
        self.reachable.update(order)
        earliest = len(order)  # the earliest block that this block or a later one branches to
        for block in reversed(order):
            earliest = min((earliest, *(position[successor] for successor in block.successors)))
            if earliest <= position[block]:
                self.in_cycle.add(block)
