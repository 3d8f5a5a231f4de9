"""Keeps the lanes of a warp in the same trip of each loop that asks which lanes are active.

The scheduler resumes the lanes at the earliest suspension first, in the order of the kernel's blocks. That makes lanes
reconverge after a branch. In a loop, though, a lane that skips a suspension would join the others at it a trip later,
so such a loop gets one more at its end.
"""

from __future__ import annotations

from itertools import accumulate

from lowerdeck.ir.operation import Block, Region
from lowerdeck.passes.conversion.gpu_to_cpu.intrinsics import gather_active_lanes
from lowerdeck.passes.conversion.gpu_to_cpu.primitives import CpuEmitter, SuspendActiveLanes


def reconverge_loops(body: Region, e: CpuEmitter) -> None:
    blocks = body.blocks
    # How many of the blocks before each position ask for the active lanes.
    asked = [0, *accumulate(any(isinstance(op, SuspendActiveLanes) for op in block.ops) for block in blocks)]
    if not asked[-1]:
        return
    position = {block: index for index, block in enumerate(blocks)}
    back_edges: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for header in dict.fromkeys(block.successors):
            if position[header] <= position[block]:
                back_edges[header].append(block)
    # Outer loops come first, so of two that end in one block the inner one's latch is the earlier.
    for header, sources in back_edges.items():
        if sources and asked[position[header]] < asked[position[sources[-1]] + 1]:
            latch = body.insert(Block(header.arg_types), sources[-1].next)
            for branch in (source.terminator for source in sources):
                branch.successors = tuple(latch if target is header else target for target in branch.successors)
            e.move_to(latch)
            e.loc = sources[-1].terminator.loc
            gather_active_lanes(e)
            e.jump(header, *latch.args)
