"""Numbers the ops of a block for `Operation.is_before`. The gaps between numbers leave room for later insertions."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lowerdeck.ir.operation import Operation

_ORDER_STRIDE = 1 << 32


def number_around(op: Operation) -> None:
    """Number `op` and its neighbours evenly. The window doubles until the numbers at its ends leave enough room."""
    window, below, above = [op], op.prev, op.next
    while True:
        earlier: list[Operation] = []
        while below is not None and (below.block_order is None or len(earlier) < len(window) // 2):
            earlier.append(below)
            below = below.prev
        window = earlier[::-1] + window
        goal = len(window) * 3 // 2
        while above is not None and (above.block_order is None or len(window) < goal):
            window.append(above)
            above = above.next
        gaps = len(window) + 1
        low, high = (None if end is None else end.block_order for end in (below, above))
        if low is None:
            low = (high or 0) - gaps * _ORDER_STRIDE
        stride = _ORDER_STRIDE if high is None else (high - low) // gaps
        if stride >= min(len(window), _ORDER_STRIDE):
            break
        if len(window) == 1 and above is not None:
            window.append(above)
            above = above.next
    for number, each in enumerate(window, 1):
        each.block_order = low + number * stride
