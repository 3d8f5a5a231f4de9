"""Views and casts: a new descriptor for the same buffer."""

from __future__ import annotations

from lowerdeck.dialects import llvm, memref
from lowerdeck.dialects.llvm.control import NO_BUNDLES
from lowerdeck.dialects.memref.geometry import Geometry, static_geometry
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I8, I64, MemRefType
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.descriptors import (
    Extent,
    IndexArithmetic,
    MemRefDescriptor,
    UnrankedDescriptor,
    cast_pointer,
    descriptor_of,
    multiply,
    resize,
)
from lowerdeck.passes.conversion.to_llvm.memref.loops import Loop, with_branches
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()


def _view(source: MemRefDescriptor | UnrankedDescriptor, result: Value, geometry: Geometry[Value]) -> Value:
    cv, type = source.cv, result.type_as(MemRefType)
    allocated, aligned = (cast_pointer(cv, p, cv.types.pointer(type)) for p in (source.allocated(), source.aligned()))
    return MemRefDescriptor.from_geometry(cv, type, allocated, aligned, geometry).value


@PATTERNS.on(memref.SubViewOp, memref.TransposeOp, memref.ExpandShapeOp, memref.CollapseShapeOp)
def _strided_view(op: memref.StridedView, cv: Converter) -> Replacement:
    source = MemRefDescriptor.of(cv, op.source)
    return _view(source, op.result, op.geometry(IndexArithmetic(cv), source.geometry()))


@PATTERNS.on(memref.ReinterpretCastOp)
def _reinterpret_cast(op: memref.ReinterpretCastOp, cv: Converter) -> Replacement:
    return _view(descriptor_of(cv, op.source), op.result, op.geometry(IndexArithmetic(cv)))


@PATTERNS.on(memref.ViewOp)
def _byte_view(op: memref.ViewOp, cv: Converter) -> Replacement:
    source, type, math = MemRefDescriptor.of(cv, op.source), op.result.type_as(MemRefType), IndexArithmetic(cv)
    start, sizes = cv.gep(source.aligned(), I8, cv.get(op.byte_shift)), math.shape(type, op.sizes)
    geometry = Geometry[Value](0, sizes, math.row_major(sizes))
    return MemRefDescriptor.from_geometry(cv, type, source.allocated(), start, geometry).value


@PATTERNS.on(memref.ReshapeOp)
def _reshape(op: memref.ReshapeOp, cv: Converter) -> Replacement:
    source, shape, type = descriptor_of(cv, op.source), MemRefDescriptor.of(cv, op.shape), op.result.type

    def load_size(dimension: Extent) -> Value:
        return resize(cv, cv.load(shape.address([dimension], in_bounds=True), shape.element), cv.index_type)

    if isinstance(type, MemRefType):
        sizes = [load_size(dimension) if size is None else size for dimension, size in enumerate(type.shape)]
        return _view(source, op.result, Geometry(0, sizes, IndexArithmetic(cv).row_major(sizes)))
    result = UnrankedDescriptor.allocate(cv, op.result, shape.size(0))
    result.set_buffer(source)

    def fill_extents() -> tuple[()]:
        last = cv.like(llvm.SubOp, result.rank(), cv.index(1))
        loop = Loop(cv, result.rank(), cv.index(1))
        dimension, (stride,) = cv.like(llvm.SubOp, last, loop.index), loop.carried
        size = load_size(dimension)
        cv.store(size, result.size_address(dimension))
        cv.store(stride, result.stride_address(dimension))
        loop.end(cv.like(llvm.MulOp, stride, size))
        return ()

    with_branches(cv, "reshape", fill_extents)
    return result.value


@PATTERNS.on(memref.CastOp)
def _cast(op: memref.CastOp, cv: Converter) -> Replacement:
    source, type = descriptor_of(cv, op.source), op.dest.type
    cv.types.convert(type)
    if isinstance(source, UnrankedDescriptor):
        return source.as_ranked(op.dest.type_as(MemRefType)).value
    if isinstance(type, MemRefType):
        return source.value
    result = UnrankedDescriptor.allocate(cv, op.dest, source.type.rank)
    cv.store(source.value, result.ranked())
    return result.value


@PATTERNS.on(memref.MemorySpaceCastOp)
def _memory_space_cast(op: memref.MemorySpaceCastOp, cv: Converter) -> Replacement:
    source = descriptor_of(cv, op.source)
    if isinstance(source, MemRefDescriptor):
        return _view(source, op.dest, source.geometry())
    result = UnrankedDescriptor.allocate(cv, op.dest, source.rank())
    result.set_buffer(source)
    # The two kinds of pointer may differ in size, so the sizes and strides are copied apart from them.
    extents = cv.size_of(cv.index_type, multiply(cv, source.rank(), 2))
    cv.copy_bytes(result.size_address(0), source.size_address(0), extents)
    return result.value


@PATTERNS.on(memref.AssumeAlignmentOp)
def _assume_alignment(op: memref.AssumeAlignmentOp, cv: Converter) -> Replacement:
    source = MemRefDescriptor.of(cv, op.memref)
    # With an offset, the alignment could refer to the buffer or to the first element, so it is not assumed.
    if static_geometry(source.type).offset == 0:
        address = cv.value(llvm.PtrToIntOp, (source.aligned(),), I64)
        low_bits = cv.like(llvm.AndOp, address, cv.constant(op.alignment - 1, I64))
        condition = cv.compare("eq", low_bits, cv.constant(0, I64))
        cv.build(llvm.INTRINSICS["assume"], NO_BUNDLES, condition=condition)
    return source.value


@PATTERNS.on(memref.DistinctObjectsOp)
def _distinct_objects(op: memref.DistinctObjectsOp, cv: Converter) -> Replacement:
    """Drops the no-alias assumption, which changes no result."""
    return cv.get_all(op.inputs)
