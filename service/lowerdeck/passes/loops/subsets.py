"""Hoists the reads and writes of a fixed part of a carried tensor out of a loop, which then carries the part.

It is legal if the loop uses the tensor only through such parts, of which any two are the same or disjoint. The part
is read even if the loop does not run, so that must be in bounds.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import NamedTuple

from lowerdeck.analysis.bounds import IndexBounds
from lowerdeck.dialects import tensor, vector
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.interfaces import Carried
from lowerdeck.ir.operation import Operation, Use, Value
from lowerdeck.ir.types import TensorType
from lowerdeck.passes.loops.counted import Counted, known_trips
from lowerdeck.rewrite.channels import append_operands

_MAX_PARTS = 256  # they are compared in pairs


class _Part(NamedTuple):
    starts: tuple[Mixed, ...]
    spans: tuple[int | None, ...]
    form: Hashable  # all else that two accesses of the same part share


def hoist_invariant_subsets(loop: Counted) -> None:
    position = 0
    while position < len(loop.results):  # a hoisted slice may have fixed parts of its own
        carried = loop.carried()[position]
        parts = _accesses(carried)
        if len(parts) <= _MAX_PARTS and all(_are_disjoint(*pair) for pair in combinations(parts, 2)):
            for part, ops in parts.items():
                if _can_hoist(loop, part, ops, carried):
                    _hoist(loop, position, ops)
        position += 1


def _accesses(carried: Carried) -> dict[_Part, list[Operation]]:
    """The accesses to each part, in the order of the tensor's versions. Empty if the tensor has any other use."""
    version = carried.argument
    parts: dict[_Part, list[Operation]] = {}
    while True:
        uses = [use for use in version.operand_uses() if use != carried.yielded]
        writes = [use.op for use in uses if _is_write(use.op)]
        for use in sorted(uses, key=lambda use: _is_write(use.op)):
            if use.op.parent is not carried.argument.block or (part := _part(use)) is None:
                return {}
            parts.setdefault(part, []).append(use.op)
        if len(writes) != (version is not carried.yielded.value):
            return {}
        if not writes:
            return parts
        version = writes[0].results[0]


def _is_write(op: Operation) -> bool:
    return isinstance(op, tensor.InsertSliceOp | vector.TransferWriteOp)


def _part(use: Use) -> _Part | None:
    op = use.op
    if use.position != _is_write(op) or not isinstance(use.value.type, TensorType):
        return None
    moved = (op.operands if _is_write(op) else op.results)[:1]
    if isinstance(op, tensor.ExtractSliceOp | tensor.InsertSliceOp):
        sizes, strides = tuple(map(known, op.mixed_sizes)), tuple(map(known, op.mixed_strides))
        pairs = zip(sizes, strides, strict=True)
        spans = tuple(size if isinstance(size, int) and stride == 1 else None for size, stride in pairs)
        return _Part(tuple(map(known, op.mixed_offsets)), spans, (sizes, strides, moved[0].type))
    if isinstance(op, vector.TransferReadOp | vector.TransferWriteOp) and op.mask is None and all(op.in_bounds):
        lanes = dict(zip(op.memref_dims, op.vector_type.shape, strict=False))
        spans = tuple(lanes.get(dimension, 1) for dimension in range(len(op.indices)))
        return _Part(tuple(map(known, op.indices)), spans, (op.permutation_map, moved[0].type))
    return None


def _are_disjoint(one: _Part, other: _Part) -> bool:
    def ends_before(first: _Part, second: _Part) -> bool:
        return any(
            isinstance(start, int) and isinstance(limit, int) and span is not None and start + span <= limit
            for start, span, limit in zip(first.starts, first.spans, second.starts, strict=True)
        )

    return ends_before(one, other) or ends_before(other, one)


def _can_hoist(loop: Counted, part: _Part, ops: Sequence[Operation], carried: Carried) -> bool:
    reads, writes = [op for op in ops if not _is_write(op)], [op for op in ops if _is_write(op)]
    if not reads or not writes:
        return False
    inputs = [*reads[0].operands[1:], *writes[0].operands[2:]]
    if any(value.block is loop.body.entry and value.constant is None for value in inputs):
        return False
    bounds, shape = IndexBounds(), carried.argument.type_as(TensorType).shape or ()
    return bool(known_trips(loop)) or all(
        span is not None and size is not None and bounds.of(start).low >= 0 and bounds.of(start).high + span <= size
        for start, span, size in zip(part.starts, part.spans, shape, strict=True)
    )


def _hoist(loop: Counted, position: int, ops: Sequence[Operation]) -> None:
    assert loop.parent is not None
    body, carried = loop.body.entry, loop.carried()[position]
    read = next(op for op in ops if not _is_write(op))
    write = next(op for op in ops if _is_write(op))
    for value in (*read.operands[1:], *write.operands[2:]):
        if value.op is not None and value.block is body:  # a constant
            value.op.detach()
            loop.parent.insert(value.op, loop)
    before, after = Cloner().op(read), Cloner().op(write)
    Use(before, 0).set(carried.init.value)
    loop.parent.insert(before, loop)
    current = body.add_argument(before.results[0].type)
    for op in ops:
        if _is_write(op):
            current = op.operands[0]
            op.replace([op.operands[1]])
        else:
            op.replace([current])
    append_operands(loop, before.results)
    append_operands(body.terminator, [current])
    loop.results += (Value(current.type, loop),)
    carried.result.replace_uses(after.results[0])
    after.set_operands([loop.results[-1], carried.result, *after.operands[2:]])
    loop.parent.insert(after, loop.next)
