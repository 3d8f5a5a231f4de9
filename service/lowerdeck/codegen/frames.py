"""What LLVM needs of a coroutine's allocas, which it moves into the coroutine's frame."""

from __future__ import annotations

from lowerdeck.dialects import llvm
from lowerdeck.dialects.llvm import coroutines
from lowerdeck.ir.operation import Effect, Operation


def create_frame_first(function: llvm.FuncOp) -> None:
    """Passes put stack slots at a function's start, and an address taken before the frame exists would be stale."""
    entry = function.body.entry
    ops = entry.ops
    needed: set[Operation | None] = {op for op in ops if isinstance(op, coroutines.BeginOp)}
    for op in reversed(ops):
        needed.update([operand.op for operand in op.operands] if op in needed else ())
    creation = [op for op in ops if op in needed]
    if all(map(_is_movable, creation)):
        for op in reversed(creation):
            op.detach()
            entry.insert(op, entry.first)


def _is_movable(op: Operation) -> bool:
    allocates = isinstance(op, llvm.CallOp) and op.callee in ("aligned_alloc", "malloc")
    return allocates or op.effects is Effect.NONE or isinstance(op, coroutines.Intrinsic | llvm.AllocaOp)


def stays_off_frame(op: llvm.AllocaOp) -> bool:
    """LLVM aborts on a dynamic alloca in a coroutine, unless it is told that no suspension follows."""
    if op.size.constant is not None or op.parent is None or not coroutines.is_coroutine(op.parent_op):
        return False
    pending, seen = [op.parent], {op.parent}
    while pending:
        block = pending.pop()
        if any(isinstance(each, coroutines.SuspendOp) for each in block.ops):
            return False
        pending += set(block.successors) - seen
        seen.update(block.successors)
    return True
