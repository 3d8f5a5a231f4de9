"""The form that each op on tensors has on buffers."""

from __future__ import annotations

import itertools

from lowerdeck.dialects import arith, bufferization, memref, tensor, ub, vector
from lowerdeck.dialects.branches import BranchLike
from lowerdeck.dialects.memref.rules import any_memref
from lowerdeck.dialects.tensor.building import as_index
from lowerdeck.ir.attributes import ElementsAttr
from lowerdeck.ir.interfaces import (
    DestinationStyle,
    LoopLike,
    RegionBranch,
    RegionExit,
)
from lowerdeck.ir.operation import Operation, Use
from lowerdeck.ir.types import I1, MemRefType, ranked_shape
from lowerdeck.passes.bufferize.buffer_builder import BufferBuilder
from lowerdeck.passes.bufferize.plan import Copy
from lowerdeck.rewrite.walk import Patterns, Replacement

# When a pattern runs, the op's tensor operands already have their memref types.
PATTERNS = Patterns[BufferBuilder]()
_SAME_ON_BUFFERS = (arith.SelectOp, vector.TransferReadOp, vector.GatherOp)


def has_buffer_form(op: Operation) -> bool:
    if isinstance(op, RegionExit):
        return op.parent_op is not None and has_buffer_form(op.parent_op)
    if isinstance(op, LoopLike) and op.is_parallel:
        return len(op.shared()) == len(op.results)
    if isinstance(op, arith.SelectOp):
        return op.condition.type is I1
    return type(op) in PATTERNS or isinstance(op, (DestinationStyle, RegionBranch, BranchLike, *_SAME_ON_BUFFERS))


@PATTERNS.on(tensor.EmptyOp, ub.PoisonOp)
def _empty(op: Operation, builder: BufferBuilder) -> Replacement:
    type = op.results[0].type
    sizes = op.operands or [as_index(builder, 0) for size in ranked_shape(type) if size is None]
    return builder.allocate(type, sizes)


@PATTERNS.on(bufferization.AllocTensorOp)
def _alloc_tensor(op: bufferization.AllocTensorOp, builder: BufferBuilder) -> Replacement:
    if op.copy is None:
        return builder.allocate(op.result.type, op.dynamic_sizes)
    return builder.copy_of(op.copy, Copy("", space_of=any_memref(op.result)))


@PATTERNS.on(bufferization.DeallocTensorOp)
def _dealloc_tensor(op: bufferization.DeallocTensorOp, builder: BufferBuilder) -> Replacement:
    builder.insert(memref.DeallocOp(op.loc, op.operands))
    return ()


@PATTERNS.on(bufferization.ToTensorOp, bufferization.ToBufferOp)
def _same_buffer(op: Operation, builder: BufferBuilder) -> Replacement:
    return op.operands[0]


@PATTERNS.on(bufferization.MaterializeInDestinationOp)
def _materialize(op: bufferization.MaterializeInDestinationOp, builder: BufferBuilder) -> Replacement:
    if Use(op, 0) not in builder.plan.in_place_insertions and op.source is not op.dest:
        builder.copy(op.source, op.dest)
    return (op.dest,) * len(op.results)


@PATTERNS.on(arith.ConstantOp)
def _constant(op: arith.ConstantOp, builder: BufferBuilder) -> Replacement:
    if not isinstance(op.value, ElementsAttr):
        raise op.error(f"cannot put {op.value.text[:80]} in a buffer", code="unsupported", hint="write dense<...>")
    return builder.constant(op, op.value, op.result.type_as(MemRefType))


@PATTERNS.on(tensor.FromElementsOp)
def _from_elements(op: tensor.FromElementsOp, builder: BufferBuilder) -> Replacement:
    buffer, shape = builder.allocate(op.result.type, ()), [size or 0 for size in ranked_shape(op.result.type)]
    numbers = [as_index(builder, number) for number in range(max(shape, default=0) if op.operands else 0)]
    for element, position in zip(op.operands, itertools.product(*map(range, shape)), strict=True):
        builder.insert(memref.StoreOp(op.loc, (element, buffer, *(numbers[i] for i in position))))
    return buffer


@PATTERNS.on(tensor.InsertOp)
def _insert(op: tensor.InsertOp, builder: BufferBuilder) -> Replacement:
    builder.insert(memref.StoreOp(op.loc, op.operands))
    return op.dest


@PATTERNS.on(tensor.ExtractSliceOp)
def _extract_slice(op: tensor.ExtractSliceOp, builder: BufferBuilder) -> Replacement:
    return builder.subview(op)


@PATTERNS.on(tensor.InsertSliceOp, tensor.ParallelInsertSliceOp)
def _insert_slice(op: tensor.SliceInsertion, builder: BufferBuilder) -> Replacement:
    if Use(op, 0) not in builder.plan.in_place_insertions:
        builder.copy(op.source, builder.subview(op))
    return (op.dest,) * len(op.results)


@PATTERNS.on(tensor.CastOp)
def _cast(op: tensor.CastOp, builder: BufferBuilder) -> Replacement:
    return op.source if op.source.type is op.dest.type else builder.value(memref.CastOp, op.operands, op.dest.type)


_COUNTERPARTS: dict[type[Operation], type[Operation]] = {
    tensor.ExtractOp: memref.LoadOp,
    tensor.DimOp: memref.DimOp,
    tensor.RankOp: memref.RankOp,
    tensor.ExpandShapeOp: memref.ExpandShapeOp,
    tensor.CollapseShapeOp: memref.CollapseShapeOp,
    tensor.ReshapeOp: memref.ReshapeOp,
}


@PATTERNS.on(*_COUNTERPARTS)
def _counterpart(op: Operation, builder: BufferBuilder) -> Replacement:
    attrs = {key: attr for key, attr in op.attrs.items() if key in op.signature.attrs}
    return builder.value(_COUNTERPARTS[type(op)], op.operands, op.results[0].type, attrs)
