"""Whether the buffers of a structured op overlap, so that the order of its iterations shows."""

from __future__ import annotations

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects import linalg, memref
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.interfaces import ViewLike
from lowerdeck.ir.operation import Value
from lowerdeck.passes.refusal import Unwise


def is_same_view(first: Value, second: Value) -> bool:
    """Whether the two are one buffer, or are made from one buffer in the same way."""
    one, other = first.op, second.op
    if first is second or not isinstance(one, ViewLike) or other is None or type(one) is not type(other):
        return first is second
    is_alike = (one.attrs, one.result_types, one.operands[1:]) == (other.attrs, other.result_types, other.operands[1:])
    return is_alike and is_same_view(one.operands[0], other.operands[0])


def _are_apart(first: Value, second: Value) -> bool:
    """Whether they are static windows of one buffer, of which one ends before the other starts."""
    one, other = first.op, second.op
    if not (isinstance(one, memref.SubViewOp) and isinstance(other, memref.SubViewOp) and one.source is other.source):
        return False
    return {*one.static_strides, *other.static_strides} == {1} and any(
        isinstance(offset, int) and isinstance(size, int) and isinstance(start, int) and offset + size <= start
        for before, after in ((one, other), (other, one))
        for offset, size, start in zip(before.mixed_offsets, before.mixed_sizes, after.mixed_offsets, strict=True)
    )


def may_overlap(first: Value, second: Value, dependences: Dependences) -> bool:
    if not dependences.may_overlap(first, second):
        return False
    return not (_are_apart(first, second) and dependences.buffers.is_injective(dependences.buffers.base(first)))


def check_overlaps(op: linalg.Structured, dependences: Dependences) -> None:
    """Refuses an op in which one iteration may touch, by other subscripts, an element that another writes."""
    for written, output in enumerate(() if op.results else op.outs, op.input_count):
        if not dependences.buffers.is_injective(output):
            raise Unwise(f"two elements of operand {written} may have one address")
        for position, other in enumerate(op.operands[:written]):
            if not (op.effect_on(position) and may_overlap(output, other, dependences)):
                continue
            if position >= op.input_count or not (is_same_view(output, other) and op.is_elementwise(position, written)):
                notes = [Note("this buffer is an operand", each.op.loc) for each in (other, output) if each.op]
                raise Unwise(f"it writes operand {written}, which may overlap operand {position}", notes=notes)
