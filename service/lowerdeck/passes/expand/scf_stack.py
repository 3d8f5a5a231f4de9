"""Keeps a loop's stack from growing: a memref.alloca in a counted loop lasts for one trip."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowerdeck.dialects import llvm, memref, scf
from lowerdeck.dialects.loops import LoopLike
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Operation, Region, Value, types_of
from lowerdeck.ir.types import ScalarType, VectorType, scalar_of

# A slot in the function's frame is taken even when its loop never runs, so a large buffer gets none.
MAX_HOISTED_ELEMENTS = 1024


def plan_stack(root: Operation) -> set[Operation]:
    """Give small buffers one slot for all trips. Returns the loops that must free the others after each trip."""
    allocations = [op for op in root.walk() if isinstance(op, memref.AllocaOp | llvm.AllocaOp)]
    must_free: set[Operation] = set()
    must_keep: set[Operation] = set()
    for op in allocations:
        if not isinstance(op, memref.AllocaOp):
            must_keep.update(op.ancestors())  # an llvm.alloca lasts until its function returns
            continue
        loop = next((parent for parent in op.ancestors() if parent.is_allocation_scope), None)
        if not isinstance(loop, scf.ForOp | scf.LoopNest) or _may_carry_addresses(loop):
            continue
        frame = _frame(loop)
        if frame is not None and _is_small(op) and _runs_once_a_trip(op, loop):
            op.detach()
            frame.insert(op, frame.first)
        else:
            must_free.add(loop)
    return must_free - must_keep


def _may_carry_addresses(loop: Operation) -> bool:
    """Passing a stack buffer to the next trip is not allowed, but it works upstream, so it must not break here."""
    return not all(isinstance(scalar_of(type), ScalarType) for type in loop.result_types)


def _is_small(op: memref.AllocaOp) -> bool:
    type = op.type
    lanes = type.element.size if isinstance(type.element, VectorType) else 1
    elements = lanes * math.prod(size or 0 for size in type.shape)
    return not op.operands and type.layout is None and elements <= MAX_HOISTED_ELEMENTS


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


def free_after(builder: Builder, values: Sequence[Value]) -> Sequence[Value]:
    """Put all of the builder's block in a memref.alloca_scope. Returns what stands for `values` after it."""
    inside = Block()
    builder.block.move_ops(inside)
    with builder.at(inside):
        builder.build(memref.AllocaScopeReturnOp, values=list(values))
    return builder.build(memref.AllocaScopeOp, outputs=types_of(values), body=Region(inside)).results
