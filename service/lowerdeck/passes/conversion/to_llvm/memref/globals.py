"""Buffers that last as long as the program."""

from __future__ import annotations

from lowerdeck.dialects import gpu, llvm, memref
from lowerdeck.dialects.llvm.attributes import ZERO
from lowerdeck.dialects.memref.geometry import is_contiguous
from lowerdeck.dialects.semantics.integers import unsigned
from lowerdeck.ir.attributes import ArrayAttr, SymbolRefAttr, wrap_integer
from lowerdeck.ir.dense import DenseElementsAttr, require_data
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import visibility
from lowerdeck.ir.types import BF16, F16, I64, IntegerType, MemRefType, TensorType, VectorType, bit_width
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.descriptors import MemRefDescriptor
from lowerdeck.passes.conversion.to_llvm.memref.sizes import buffer_alignment, max_bytes, measure
from lowerdeck.passes.conversion.to_llvm.type_converter import SHARED_SPACE
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()

_NOT_ALLOCATED = 0xDEADBEEF  # as a global's allocated pointer, so that freeing it faults
_LARGE_SPLAT = 4096  # elements
_SPLAT_ALIGNMENT = 16
_WIDEST_WORD = 128  # bits; beyond it, targets pad differently


@PATTERNS.on(memref.GlobalOp)
def _global(op: memref.GlobalOp, cv: Converter) -> Replacement:
    type, written = op.type, op.initial_value
    _require_dense(op, type)
    require_data(written, op.loc)
    stored = element = measure(cv, MemRefType(type.shape, type.element), dynamic_sizes=()).element
    for size in reversed(type.shape):
        stored = llvm.ArrayType(size or 0, stored)
    is_public = visibility(op) == "public"
    value: Attribute | None = None if written is None and is_public else ZERO
    alignment = op.alignment
    if isinstance(written, DenseElementsAttr) and _is_large_splat(written, element):
        (stored, value), alignment = _as_vectors(written, element), alignment or _SPLAT_ALIGNMENT
    elif isinstance(written, DenseElementsAttr) and written.size and _is_awkward_in_ptx(op, element):
        stored, value = _as_words(op, written, element)
    elif isinstance(written, DenseElementsAttr) and written.size:
        value = written if type.rank else written.at(0) if written.element is written.scalar else written.complex_at(0)
    space = cv.types.pointer(type).space
    if space == SHARED_SPACE and value is ZERO and not isinstance(written, DenseElementsAttr):
        value, is_public = None, False  # a GPU's shared memory cannot have an initializer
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
    is_packed = value.element is value.scalar and bit_width(element) in (8, 16, 32, 64)
    return value.size > _LARGE_SPLAT and value.is_splat and not value.is_zero and is_packed


def _as_vectors(splat: DenseElementsAttr, element: Type) -> tuple[Type, Attribute]:
    """LLVM IR can spell a splat only as a vector, and only one whose length is a power of two has no padding."""
    raw = wrap_integer(splat.values[0], element) if isinstance(element, IntegerType) else splat.values[0]
    lengths = [1 << bit for bit in reversed(range(splat.size.bit_length())) if splat.size >> bit & 1]
    parts = tuple(VectorType((length,), element) for length in lengths)
    return llvm.StructType(parts, packed=True), ArrayAttr(tuple(DenseElementsAttr(part, (raw,)) for part in parts))


def _is_awkward_in_ptx(op: memref.GlobalOp, element: Type) -> bool:
    """LLVM writes an array of i24, say, without its padding, and has no spelling for a lone i24 or f16."""
    is_odd = isinstance(element, IntegerType) and element.width != 8 * max_bytes(element)
    return (is_odd or (element in (F16, BF16) and not op.type.rank)) and op.enclosing(gpu.ModuleOp) is not None


def _as_words(op: Operation, value: DenseElementsAttr, element: Type) -> tuple[Type, Attribute]:
    """The same bits, as a flat array of integers that have no padding."""
    word, width = IntegerType(8 * max_bytes(element)), bit_width(element)
    if word.width > _WIDEST_WORD:
        hint = f"use elements of at most {_WIDEST_WORD} bits"
        raise op.error(f"cannot give {element} a first value on a GPU", code="unsupported_type", hint=hint)
    raws = tuple(wrap_integer(unsigned(raw, width), word) for raw in value.values)
    return llvm.ArrayType(value.size, word), DenseElementsAttr(TensorType((value.size,), word), raws)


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
