"""Upstream's passes that move allocations and frees."""

from __future__ import annotations

from collections import Counter
from functools import cache

from lowerdeck.dialects import memref
from lowerdeck.ir.cfg import predecessors
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.operation import Block, Operation
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.base import Context, option
from lowerdeck.passes.bufferize.module_pass import WholeModulePass
from lowerdeck.passes.bufferize.placement.moves import (
    Placement,
    is_speculatable,
    move_before,
    put_on_stack,
    static_bytes,
)


class BufferHoisting(WholeModulePass, name="buffer-hoisting"):
    """Moves an allocation out of the branches that its buffer outlives."""

    def run_on_module(self, module: Operation, context: Context) -> None:
        placement, incoming = Placement(module, context.symbols), cache(predecessors)
        extents = placement.extents
        for op in placement.allocations():
            while isinstance(op, memref.AllocOp) and (block := op.parent) is not None:
                leaves_region = not extents.stays_inside(op.memref, block)
                if block.prev is None:
                    if not (leaves_region and placement.may_leave(op, block) and placement.hoist(op)):
                        break
                    continue
                earlier = set(incoming(block.parent)[block])
                is_wanted = leaves_region or op.memref in extents.passed_to_blocks
                is_free = is_speculatable(op) and all(size.block is not block for size in op.operands)
                if not (is_wanted and is_free and len(earlier) == 1 and block in extents.reachable):
                    break
                move_before(op, earlier.pop().terminator)


class BufferLoopHoisting(WholeModulePass, name="buffer-loop-hoisting"):
    """Hoists an allocation out of sequential loops, if its buffer is not carried between iterations."""

    def run_on_module(self, module: Operation, context: Context) -> None:
        placement = Placement(module, context.symbols)
        for op in placement.allocations():
            while (block := op.parent) is not None and isinstance(loop := block.parent_op, LoopLike):
                if op.is_on_stack and not _releases_stack(loop.parent):
                    break
                if not (placement.may_leave(op, block) and placement.hoist(op)):
                    break


def _releases_stack(block: Block | None) -> bool:
    """Whether a stack buffer in the block is made once for each entry into its allocation scope."""
    return block is not None and block.prev is None and bool(block.parent_op and block.parent_op.is_allocation_scope)


class PromoteBuffersToStack(WholeModulePass, name="promote-buffers-to-stack"):
    """Turns a small memref.alloc into a memref.alloca, where the buffer does not outlive its allocation scope."""

    max_alloc_size_in_bytes: int = option(default=1024, help="The size of the largest buffer that is promoted.")
    max_rank_of_allocated_memref: int = option(
        default=1, help="The highest rank of a promoted buffer whose sizes come from memref.rank."
    )

    def run_on_module(self, module: Operation, context: Context) -> None:
        placement = Placement(module, context.symbols)
        for op in placement.allocations():
            if isinstance(op, memref.AllocOp) and self._is_small(op) and placement.may_use_stack(op):
                put_on_stack(op)

    def _is_small(self, op: memref.AllocOp) -> bool:
        if not op.operands:
            return static_bytes(op.type) <= self.max_alloc_size_in_bytes
        are_ranks = all(isinstance(size.op, memref.RankOp) for size in op.operands)
        fixed = MemRefType(tuple(size or 1 for size in op.type.shape), op.type.element, op.type.layout)
        is_narrow = op.type.rank <= self.max_rank_of_allocated_memref
        return are_ranks and is_narrow and static_bytes(fixed) <= self.max_alloc_size_in_bytes


class OptimizeAllocationLiveness(WholeModulePass, name="optimize-allocation-liveness"):
    """Moves a memref.dealloc up to the last use of its buffer, where the allocation is in the same block."""

    def run_on_module(self, module: Operation, context: Context) -> None:
        placement = Placement(module, context.symbols)
        frees = Counter(use.value for use in placement.flow.frees)
        for free, _ in placement.flow.frees:
            buffer = free.operands[0]
            is_whole = isinstance(free, memref.DeallocOp) and isinstance(buffer.op, memref.AllocOp)
            if is_whole and buffer.block is free.parent and buffer not in placement.extents.escaping:
                aliases = placement.extents.aliases(buffer)
                users = [
                    _ancestor_in(free.parent, user) for alias in aliases for user in alias.uses if user is not free
                ]
                if sum(frees[alias] for alias in aliases) == 1 and None not in users:
                    _move_after_all(free, [each for each in (buffer.op, *users) if each is not None])


def _ancestor_in(block: Block | None, op: Operation) -> Operation | None:
    return next((each for each in (op, *op.ancestors()) if each.parent is block), None)


def _move_after_all(free: Operation, users: list[Operation]) -> None:
    last = users[0]
    for user in users:
        last = user if last.is_before(user) else last
    if last.is_before(free) and last.next is not None and last.next is not free:
        move_before(free, last.next)
