"""Round trips between tensors and buffers, needless clones, and unused outputs of scf.forall."""

from __future__ import annotations

from lowerdeck.dialects import bufferization, memref, scf, tensor
from lowerdeck.ir.interfaces import Channel
from lowerdeck.rewrite.channels import erase_channels
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter
from lowerdeck.rewrite.walk import Replacement

PATTERNS = GreedyPatterns()


@PATTERNS.on(bufferization.ToTensorOp)
def _to_tensor(op: bufferization.ToTensorOp, rewriter: GreedyRewriter) -> Replacement:
    """Folds a round trip through a buffer, if nothing can have written to the buffer in between."""
    maker = op.buffer.op
    if not isinstance(maker, bufferization.ToBufferOp) or maker.tensor.type is not op.result.type:
        return None
    return maker.tensor if maker.read_only or maker.next is op or len(op.buffer.uses) == 1 else None


@PATTERNS.on(bufferization.ToBufferOp)
def _to_buffer(op: bufferization.ToBufferOp, rewriter: GreedyRewriter) -> Replacement:
    """Folds a round trip through a tensor, if the tensor owns its buffer and no other user would see a write."""
    maker = op.tensor.op
    if not (isinstance(maker, bufferization.ToTensorOp) and maker.restrict and maker.buffer.type is op.buffer.type):
        return None
    is_last_user = len(op.tensor.uses) == 1 and maker.parent is op.parent
    return maker.buffer if is_last_user and (op.read_only or maker.writable) else None


@PATTERNS.on(bufferization.CloneOp)
def _clone(op: bufferization.CloneOp, rewriter: GreedyRewriter) -> Replacement:
    """Replaces a clone by its source, if the source is freed right after it."""
    free = op.next
    if not (isinstance(free, memref.DeallocOp) and free.operands == op.operands and op.input.type is op.output.type):
        return None
    rewriter.replace(free, ())
    return op.input


@PATTERNS.on(scf.ForallOp)
def _forall(op: scf.ForallOp, rewriter: GreedyRewriter) -> None:
    """Drops the shared outputs that nothing uses or that no trip writes."""
    dropped = []
    for each in op.shared():
        users = each.argument.uses
        writes = [user for user in users if isinstance(user, tensor.ParallelInsertSliceOp) and 1 in users[user]]
        if writes and each.result.uses:
            continue
        for write in writes:
            rewriter.replace(write, ())
        for value in (each.argument, each.result):
            rewriter.replace_uses(value, each.init.value)
        dropped.append(Channel([each.argument, each.result], [each.init]))
    if dropped:
        erase_channels(dropped)
        rewriter.modified(op)
