"""gpu-async-region: makes GPU ops asynchronous, so that the host waits only before its own side effects."""

from __future__ import annotations

from lowerdeck.dialects import gpu
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Effect, Operation, Value
from lowerdeck.passes.base import Context, Pass


class AsyncRegion(Pass, name="gpu-async-region"):
    """Chains the GPU ops of each block with tokens, and waits ahead of the next op that has an effect."""

    anchor = "func.func"

    def run(self, root: Operation, context: Context) -> None:
        for block in [block for op in root.walk() for region in op.regions for block in region.blocks]:
            _chain(block)


def _chain(block: Block) -> None:
    pending: Value | None = None  # the token of the work that was synchronous and has not been awaited yet
    for op in block.ops:
        builder = Builder.ahead_of(op)
        if not isinstance(op, gpu.AsyncOp):
            if pending is not None and (op.effects is not Effect.NONE or op.is_terminator):
                builder.build(gpu.WaitOp, dependencies=pending)
                pending = None
        elif op.token is None and not isinstance(op, gpu.WaitOp):
            start = pending or builder.build(gpu.WaitOp, async_token=gpu.TOKEN).results[0]
            pending = _after(op, start, is_async=True).token
        elif pending is not None:
            _after(op, pending, is_async=op.token is not None)
            pending = None if op.token is None else pending


def _after(op: gpu.AsyncOp, token: Value, *, is_async: bool) -> gpu.AsyncOp:
    """Replaces the op with one that has one more dependency."""
    types = op.result_types + (gpu.TOKEN,) * (is_async and op.token is None)
    segments = (op.segments[0] + 1, *op.segments[1:]) if op.segments else ()
    regions = [region.take() for region in op.regions]
    new = Builder.ahead_of(op).insert(type(op)(op.loc, (token, *op.operands), types, op.attrs, regions, (), segments))
    op.replace(new.results[: len(op.results)])
    return new
