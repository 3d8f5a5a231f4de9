"""Keeps a loop's stack from growing: a memref.alloca in a counted loop lasts for one trip."""

from __future__ import annotations

import math
from collections import defaultdict

from lowerdeck.dialects import gpu, llvm, memref, scf
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.ir.types import ScalarType, VectorType, scalar_of

# A slot in the function's frame is taken even when its loop never runs, so a large buffer gets none.
# In a kernel it does: not every GPU can move its stack pointer.
MAX_HOISTED_ELEMENTS = 1024


def plan_stack(root: Operation) -> set[Operation]:
    """Give small buffers one slot for all trips. Returns the loops that must free the others after each trip."""
    buffers: defaultdict[Operation | None, list[memref.AllocaOp]] = defaultdict(list)
    must_keep: set[Operation] = set()  # an llvm.alloca lasts until its function returns
    for op in root.walk():
        if isinstance(op, memref.AllocaOp):
            buffers[next((parent for parent in op.ancestors() if parent.is_allocation_scope), None)].append(op)
        elif isinstance(op, llvm.AllocaOp) and op.parent_op not in must_keep:
            must_keep.update(op.ancestors())
    must_free: set[Operation] = set()
    for loop, allocations in buffers.items():
        if not isinstance(loop, scf.ForOp | scf.LoopNest) or may_carry_addresses(loop):
            continue
        frame = _frame(loop)
        for op in allocations:
            if frame is not None and _fits_a_slot(op) and _runs_once_a_trip(op, loop):
                op.detach()
                frame.insert(op, frame.first)
            else:
                must_free.add(loop)
    return must_free - must_keep


def may_carry_addresses(loop: Operation) -> bool:
    """Whether the loop may carry a stack buffer to its next iteration.

    That is invalid, but it works upstream, so it must work here.
    """
    return not all(isinstance(scalar_of(type), ScalarType) for type in loop.result_types)


def _fits_a_slot(op: memref.AllocaOp) -> bool:
    type = op.type
    lanes = type.element.size if isinstance(type.element, VectorType) else 1
    elements = lanes * math.prod(size or 0 for size in type.shape)
    if op.operands or type.layout is not None:
        return False
    return elements <= MAX_HOISTED_ELEMENTS or any(isinstance(up, gpu.LaunchOp | gpu.ModuleOp) for up in op.ancestors())


def _runs_once_a_trip(op: Operation, loop: Operation) -> bool:
    parent = op.parent_op
    while isinstance(parent, scf.IfOp | scf.IndexSwitchOp):
        parent = parent.parent_op
    return parent is loop


def _frame(loop: Operation) -> Block | None:
    """The entry block of the function, or of the explicit scope, around the loop."""
    inner = loop
    for op in loop.ancestors():
        if op.is_allocation_scope and not isinstance(op, LoopLike):
            assert inner.parent is not None and inner.parent.parent is not None
            return inner.parent.parent.entry
        if op.dialect != "scf":
            return None
        inner = op
    return None


def save_stack(builder: Builder) -> Value:
    """Saves the stack pointer. A memref.alloca_scope will not do: upstream cannot parse one with several blocks."""
    return builder.value(llvm.INTRINSICS["stacksave"], (), llvm.PTR)


def restore_stack(builder: Builder, saved: Value) -> None:
    builder.insert(llvm.INTRINSICS["stackrestore"](builder.loc, (saved,)))
