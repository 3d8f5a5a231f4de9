"""Maps async tokens to streams: finds where each stream is created and where it can be destroyed."""

from __future__ import annotations

from collections import defaultdict

from lowerdeck.dialects import gpu
from lowerdeck.ir.operation import Operation


def starts_stream(op: gpu.AsyncOp) -> bool:
    """Any other op with a token runs on the stream of its first dependency."""
    return op.token is not None and (isinstance(op, gpu.WaitOp) or not op.dependencies)


class StreamPlan:
    """A stream whose tokens stay in one block is created there, and destroyed after their last use.

    A token that escapes its block has no known last use, so it gets the default stream.
    """

    def __init__(self, root: Operation) -> None:
        self.owners: set[gpu.AsyncOp] = set()
        self.ends_at: defaultdict[Operation, list[gpu.AsyncOp]] = defaultdict(list)
        ops = {op: position for position, op in enumerate(root.walk()) if isinstance(op, gpu.AsyncOp)}
        for start in filter(starts_stream, ops):
            users = _users(start)
            if users is not None:
                self.owners.add(start)
                self.ends_at[max(users, key=ops.__getitem__)].append(start)


def _users(start: gpu.AsyncOp) -> list[gpu.AsyncOp] | None:
    """The ops that run on the stream or wait for it. None if a token escapes the block."""
    on_stream, waiting = [start], []
    for op in on_stream:
        for user in op.token.uses if op.token else ():
            if not isinstance(user, gpu.AsyncOp) or user.parent is not start.parent:
                return None
            if user.dependencies[:1] == (op.token,) and not isinstance(user, gpu.WaitOp):
                on_stream.append(user)
            else:
                waiting.append(user)
    return on_stream + waiting
