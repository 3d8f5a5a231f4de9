"""Builds allocations and copies on either side."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import arith, gpu, memref
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.marks import Mark, marked
from lowerdeck.ir.operation import OpT, Value
from lowerdeck.ir.types import INDEX, MemRefType

_ALIGNMENT = 64


def queued(op: OpT) -> OpT:
    """The host need not wait for it. The next copy to the host waits for all that is queued."""
    op.loc = marked(op.loc, Mark.QUEUED)
    return op


def allocate_on_device(builder: Builder, type: MemRefType, sizes: Sequence[Value] = ()) -> Value:
    return queued(builder.build(gpu.AllocOp, dynamic_sizes=list(sizes), memref=type)).memref


def free_on_device(builder: Builder, buffer: Value) -> None:
    queued(builder.build(gpu.DeallocOp, memref=buffer))


def _shape_of(builder: Builder, buffer: Value) -> tuple[MemRefType, list[Value]]:
    type = buffer.type_as(MemRefType)
    dimensions = [arith.constant(builder, number, INDEX) for number, size in enumerate(type.shape) if size is None]
    sizes = [builder.value(memref.DimOp, (buffer, dimension), INDEX) for dimension in dimensions]
    return MemRefType(type.shape, type.element), sizes


def device_twin(builder: Builder, buffer: Value) -> Value:
    """A new row-major buffer of the same shape."""
    return allocate_on_device(builder, *_shape_of(builder, buffer))


def host_twin(builder: Builder, buffer: Value) -> Value:
    type, sizes = _shape_of(builder, buffer)
    return builder.build(memref.AllocOp, dynamic_sizes=sizes, alignment=_ALIGNMENT, memref=type).memref


def transfer(builder: Builder, source: Value, target: Value) -> gpu.MemcpyOp:
    return builder.build(gpu.MemcpyOp, source=source, target=target)


def has_gaps(buffer: Value) -> bool:
    """Whether it may be other than one run in row-major order, so that the driver would copy it piece by piece."""
    type = buffer.type_as(MemRefType)
    own, dense = type.strided, MemRefType(type.shape, type.element).strided
    is_run = own is not None and dense is not None and own.strides == dense.strides and None not in own.strides
    return type.layout is not None and not is_run


def upload(builder: Builder, source: Value, target: Value) -> None:
    if not has_gaps(source):
        transfer(builder, source, target)
        return
    builder.insert(memref.CopyOp(builder.loc, (source, packed := host_twin(builder, source))))
    transfer(builder, packed, target)
    builder.insert(memref.DeallocOp(builder.loc, (packed,)))


def download(builder: Builder, source: Value, target: Value) -> None:
    if not has_gaps(target):
        transfer(builder, source, target)
        return
    transfer(builder, source, packed := host_twin(builder, target))
    builder.insert(memref.CopyOp(builder.loc, (packed, target)))
    builder.insert(memref.DeallocOp(builder.loc, (packed,)))
