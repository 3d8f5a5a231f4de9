"""Rewrites memref.realloc as an allocation, a copy and a deallocation."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from lowerdeck.dialects import arith, memref, scf
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, MemRefType
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.rewrite.walk import Rewriter


class ExpandRealloc(Pass, name="expand-realloc"):
    """Rewrites memref.realloc as an allocation and a copy, or as a view where the buffer does not grow."""

    emit_deallocs: bool = option(default=True, help="Free the old buffer once its elements have moved.")

    def run(self, root: Operation, context: Context) -> None:
        Rewriter(root, context.symbols).apply({memref.ReallocOp: self._expand})

    def lowers(self) -> Collection[type[Operation]]:
        return (memref.ReallocOp,)

    def _expand(self, op: memref.ReallocOp, builder: Builder) -> Value:
        type = op.result.type_as(MemRefType)
        old, new = _length(builder, op.source), op.dynamic_result_size or type.shape[0] or 0
        move = partial(self._move, op, builder)
        shrink = partial(memref.ReinterpretCastOp.create, builder, op.source, [0], [new], [1], type)
        # The old buffer may lack the alignment that is asked for, so then it is never kept.
        if isinstance(old, int) and isinstance(new, int):
            return shrink() if new <= old and op.alignment is None else move(min(old, new))
        lengths = _as_value(builder, old), _as_value(builder, new)
        grows = arith.compare(builder, "ult", *lengths)
        if op.alignment is not None:
            return move(builder.like(arith.SelectOp, grows, *lengths))
        choice = builder.insert(scf.IfOp.on(op.loc, grows, [type]))
        with builder.at(choice.then_region.entry):
            builder.build(scf.YieldOp, values=[move(old)])
        with builder.at(choice.else_region.entry):
            builder.build(scf.YieldOp, values=[shrink()])
        return choice.results[0]

    def _move(self, op: memref.ReallocOp, builder: Builder, length: Mixed) -> Value:
        """Allocates a new buffer and copies the first `length` elements of the old one into it."""
        type = op.result.type_as(MemRefType)
        fresh = builder.build(memref.AllocOp, dynamic_sizes=op.dynamic_result_size, alignment=op.alignment, memref=type)
        prefix = MemRefType((length if isinstance(length, int) else None,), type.element, None, type.space)
        source, target = (
            memref.ReinterpretCastOp.create(builder, buffer, [0], [length], [1], prefix)
            for buffer in (op.source, fresh.memref)
        )
        builder.build(memref.CopyOp, source=source, target=target)
        if self.emit_deallocs:
            builder.build(memref.DeallocOp, memref=op.source)
        return fresh.memref


def _length(builder: Builder, buffer: Value) -> Mixed:
    (length,) = buffer.type_as(MemRefType).shape
    if length is not None:
        return length
    return builder.build(memref.DimOp, source=buffer, index=arith.constant(builder, 0, INDEX)).result


def _as_value(builder: Builder, length: Mixed) -> Value:
    return arith.constant(builder, length, INDEX) if isinstance(length, int) else length
