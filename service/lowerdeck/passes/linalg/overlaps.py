"""Whether the buffers of a structured op overlap, so that the order of its iterations shows."""

from __future__ import annotations

from lowerdeck.analysis.aliasing import Aliasing
from lowerdeck.dialects import linalg, memref
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.interfaces import AllocationLike, ViewLike
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.refusal import Refusal


def is_same_view(first: Value, second: Value) -> bool:
    """Whether the two are one buffer, or are made from one buffer in the same way."""
    one, other = first.op, second.op
    if first is second or not isinstance(one, ViewLike) or other is None or type(one) is not type(other):
        return first is second
    is_alike = (one.attrs, one.result_types, one.operands[1:]) == (other.attrs, other.result_types, other.operands[1:])
    return is_alike and is_same_view(one.operands[0], other.operands[0])


def _are_apart(first: Value, second: Value) -> bool:
    one, other = first.op, second.op
    if not (isinstance(one, memref.SubViewOp) and isinstance(other, memref.SubViewOp) and one.source is other.source):
        return False
    for before, after in ((one, other), (other, one)):
        sides = zip(before.mixed_offsets, before.mixed_sizes, before.mixed_strides, after.mixed_offsets, strict=True)
        for (offset, size, stride, start), step in zip(sides, after.mixed_strides, strict=True):
            if isinstance(offset, int) and isinstance(size, int) and isinstance(start, int):
                if stride == step == 1 and offset + size <= start:
                    return True
    return False


def _origin(base: Value) -> object:
    """Buffers with different origins are distinct. None if the buffer could be any other."""
    if isinstance(base.op, memref.GetGlobalOp):
        return base.op.global_name
    owner = base.block.parent_op if base.op is None and base.block and base.block.prev is None else None
    return base if isinstance(base.op, AllocationLike) or (owner is not None and owner.is_isolated) else None


def may_overlap(first: Value, second: Value) -> bool:
    aliasing = Aliasing()
    one, other = _origin(aliasing.base(first)), _origin(aliasing.base(second))
    return (one is None or other is None or one == other) and not _are_apart(first, second)


def check_overlaps(op: linalg.Structured) -> None:
    """Refuses an op in which one iteration may touch, through another operand, an element that another writes."""
    maps = op.maps()
    for written in range(op.input_count, len(op.operands)):
        for position, other in enumerate(op.operands[:written]):
            output = op.operands[written]
            if not (isinstance(other.type, MemRefType) and op.effect_on(position) and may_overlap(output, other)):
                continue
            if position >= op.input_count or not (is_same_view(output, other) and op.is_elementwise(position, written)):
                notes = [Note("this buffer is an operand", each.op.loc) for each in (other, output) if each.op]
                raise Refusal(f"it writes operand {written}, which may overlap operand {position}", notes)
