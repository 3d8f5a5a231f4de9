"""Sorts the blocks of a shader by control flow, as the cpu device lets diverged lanes reconverge in block order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lowerdeck.analysis.call_graph import bottom_up
from lowerdeck.dialects import spirv
from lowerdeck.ir.cfg import reverse_postorder
from lowerdeck.ir.operation import Block, Operation, Region


def sort_blocks(root: Operation) -> None:
    for op in root.walk():
        for region in op.regions:
            if region.first is not region.last:
                for block in _loop_order(region) if isinstance(op, spirv.LoopOp) else _order(reverse_postorder(region)):
                    block.detach()
                    region.insert(block)


def _order(blocks: Sequence[Block]) -> list[Block]:
    """A topological order in which each cycle is contiguous. The blocks come in reverse postorder."""
    rank = {block: index for index, block in enumerate(blocks)}
    order, pending = list[Block](), [list(blocks)]
    while pending:
        head, *rest = sorted(pending.pop(), key=rank.__getitem__)
        order.append(head)
        members = set(rest)
        graph: dict[Any, Any] = {block: [to for to in block.successors if to in members] for block in rest}
        components: list[Any] = list(bottom_up(graph))
        pending += components
    return order


def _loop_order(body: Region) -> list[Block]:
    """The blocks that break out are still part of a trip, so they go before the back edge and the merge."""
    entry, *blocks = reverse_postorder(body)
    merges = [block for block in blocks if isinstance(block.last, spirv.MergeOp)]
    trip = [block for block in blocks if not isinstance(block.last, spirv.MergeOp)]
    if len(entry.successors) != 1 or not trip:
        return _order([entry, *blocks])
    header, ends = trip[0], {trip[0], *merges}
    latches = dict.fromkeys(b for b in trip[1:] if header in b.successors and ends.issuperset(b.successors))
    return [entry, *(block for block in _order(trip) if block not in latches), *latches, *merges]
