"""The ops that read a descriptor's fields."""

from __future__ import annotations

from lowerdeck.dialects import llvm, memref
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.descriptors import MemRefDescriptor, UnrankedDescriptor, descriptor_of
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()


@PATTERNS.on(memref.DimOp)
def _dim(op: memref.DimOp, cv: Converter) -> Replacement:
    source = descriptor_of(cv, op.source)
    if isinstance(source, UnrankedDescriptor):
        return source.size(cv.get(op.index))
    known = op.index.constant_int
    known = cv.get(op.index).constant_int if known is None else known
    if known is not None and 0 <= known < source.type.rank:
        return cv.index(source.size(known))
    index, size = cv.get(op.index), cv.index(source.size(0))
    for dimension in range(1, source.type.rank):
        is_chosen = cv.compare("eq", index, cv.index(dimension))
        size = cv.like(llvm.SelectOp, is_chosen, cv.index(source.size(dimension)), size)
    return size


@PATTERNS.on(memref.RankOp)
def _rank(op: memref.RankOp, cv: Converter) -> Replacement:
    type = op.memref.type
    return cv.index(type.rank) if isinstance(type, MemRefType) else UnrankedDescriptor.of(cv, op.memref).rank()


@PATTERNS.on(memref.ExtractAlignedPointerAsIndexOp)
def _aligned_pointer(op: memref.ExtractAlignedPointerAsIndexOp, cv: Converter) -> Replacement:
    return cv.value(llvm.PtrToIntOp, (descriptor_of(cv, op.source).aligned(),), cv.index_type)


@PATTERNS.on(memref.ExtractStridedMetadataOp)
def _strided_metadata(op: memref.ExtractStridedMetadataOp, cv: Converter) -> Replacement:
    source = MemRefDescriptor.of(cv, op.source)
    base = MemRefDescriptor.from_static(cv, op.parts[0].type_as(MemRefType), source.aligned(), source.allocated())
    return [base.value, *map(cv.index, source.geometry().flat)]
