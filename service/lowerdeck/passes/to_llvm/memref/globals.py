"""Buffers that last as long as the program."""

from __future__ import annotations

from lowerdeck.dialects import llvm, memref
from lowerdeck.dialects.llvm.attributes import ZERO
from lowerdeck.dialects.memref.geometry import is_contiguous
from lowerdeck.ir.attributes import ArrayAttr, DenseElementsAttr, SymbolRefAttr, wrap_integer
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.rewriter import Patterns, Replacement
from lowerdeck.ir.symbols import visibility
from lowerdeck.ir.types import I64, IntegerType, MemRefType, VectorType, bit_width
from lowerdeck.passes.to_llvm.converter import Converter
from lowerdeck.passes.to_llvm.descriptors import MemRefDescriptor
from lowerdeck.passes.to_llvm.memref.sizes import buffer_alignment, measure
from lowerdeck.passes.to_llvm.type_converter import SHARED_SPACE

PATTERNS = Patterns[Converter]()

_NOT_ALLOCATED = 0xDEADBEEF  # as a global's allocated pointer, so that freeing it faults
_LARGE_SPLAT = 4096  # elements
_SPLAT_ALIGNMENT = 16


@PATTERNS.on(memref.GlobalOp)
def _global(op: memref.GlobalOp, cv: Converter) -> Replacement:
    type, written = op.type, op.initial_value
    _require_dense(op, type)
    stored = element = measure(cv, MemRefType(type.shape, type.element), dynamic_sizes=()).element
    for size in reversed(type.shape):
        stored = llvm.ArrayType(size or 0, stored)
    is_public = visibility(op) == "public"
    value: Attribute | None = None if written is None and is_public else ZERO
    alignment = op.alignment
    if isinstance(written, DenseElementsAttr) and _is_large_splat(written, element):
        (stored, value), alignment = _as_vectors(written, element), alignment or _SPLAT_ALIGNMENT
    elif isinstance(written, DenseElementsAttr) and written.size:
        value = written if type.rank else written.at(0)
    space = cv.types.pointer(type).space
    if space == SHARED_SPACE and value is ZERO and not isinstance(written, DenseElementsAttr):
        value, is_public = None, False  # a GPU's shared memory can have no first value
    table = cv.table  # before there are two symbols of this name
    lowered = cv.build(
        llvm.GlobalOp,
        sym_name=op.sym_name,
        global_type=stored,
        linkage="external" if is_public else "private",
        constant=op.constant,
        value=value,
        alignment=alignment and buffer_alignment(op, alignment, element),
        addr_space=space,
    )
    table.add(lowered)
    return ()


def _is_large_splat(value: DenseElementsAttr, element: Type) -> bool:
    """Zeros are short in any form. At other widths, a vector's lanes lie closer than an array's elements."""
    return value.size > _LARGE_SPLAT and value.is_splat and any(value.values) and bit_width(element) in (8, 16, 32, 64)


def _as_vectors(splat: DenseElementsAttr, element: Type) -> tuple[Type, Attribute]:
    """LLVM IR can spell a splat only as a vector, and only one whose length is a power of two has no padding."""
    raw = wrap_integer(splat.values[0], element) if isinstance(element, IntegerType) else splat.values[0]
    lengths = [1 << bit for bit in reversed(range(splat.size.bit_length())) if splat.size >> bit & 1]
    parts = tuple(VectorType((length,), element) for length in lengths)
    return llvm.StructType(parts, packed=True), ArrayAttr(tuple(DenseElementsAttr(part, (raw,)) for part in parts))


def _require_dense(op: Operation, type: MemRefType) -> None:
    if not is_contiguous(type) or type.strided is None or type.strided.offset != 0:
        hint = "give the global the identity layout, and take a view of it"
        raise op.error(f"cannot be laid out as {type.text[:200]}", code="unsupported", hint=hint)


@PATTERNS.on(memref.GetGlobalOp)
def _get_global(op: memref.GetGlobalOp, cv: Converter) -> Replacement:
    type = op.result.type_as(MemRefType)
    _require_dense(op, type)
    pointer = cv.types.pointer(type)
    address = cv.value(llvm.AddressOfOp, (), pointer, {"global_name": SymbolRefAttr(op.global_name)})
    allocated = cv.value(llvm.IntToPtrOp, (cv.constant(_NOT_ALLOCATED, I64),), pointer)
    return MemRefDescriptor.from_static(cv, type, address, allocated).value
