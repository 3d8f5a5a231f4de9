"""Post-dominators: the blocks that control must pass through on its way out of a function."""

from __future__ import annotations

from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.cfg import immediate_dominators, predecessors
from lowerdeck.ir.operation import Block, Region


def immediate_post_dominators(body: Region) -> dict[Block, Block]:
    """For each block, the nearest other block that lies on every path from it to a return.

    Paths that trap or loop forever are ignored. A block is left out if it reaches no return, or if its paths reach
    different returns without meeting.
    """
    returns = [block for block in body.blocks if isinstance(block.last, ReturnLike)]
    end = Block()  # a virtual successor of every return
    backwards = {**predecessors(body), end: returns}
    forwards = {**{block: block.successors for block in backwards}, **dict.fromkeys(returns, (end,))}
    found = immediate_dominators(end, backwards.__getitem__, forwards.__getitem__)
    return {block: parent for block, parent in found.items() if parent is not end}
