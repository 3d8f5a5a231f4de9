"""The size of an allocation, and the layout of its elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lowerdeck.dialects import gpu, llvm
from lowerdeck.dialects.llvm.memory import MAX_ALIGNMENT
from lowerdeck.dialects.memref.geometry import Geometry, static_geometry
from lowerdeck.ir.affine import (
    DIVISIONS,
    AffineMap,
    AffineOperator,
)
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import NO_ATTRS, Attrs, Operation, Value
from lowerdeck.ir.types import I1, I64, FloatType, IntegerType, MemRefType, VectorType
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.descriptors import Extent, IndexArithmetic, resize, size_type
from lowerdeck.syntax.kinds import I64_ATTR

_POINTER_BYTES = 8
_MAX_SCALAR_ALIGNMENT = 16


def max_bytes(type: Type) -> int:
    """An upper bound on the size of an LLVM type, on any target."""
    if isinstance(type, llvm.ArrayType):
        return type.size * max_bytes(type.element)
    if isinstance(type, llvm.StructType):
        alignment = natural_alignment(type)
        return sum(-(-max_bytes(field) // alignment) * alignment for field in type.fields)
    lanes, scalar = (type.size, type.element) if isinstance(type, VectorType) else (1, type)
    bits = lanes * (scalar.width if isinstance(scalar, IntegerType | FloatType) else 8 * _POINTER_BYTES)
    return 1 << ((bits - 1) // 8).bit_length()


def natural_alignment(type: Type) -> int:
    """The largest alignment that a load or a store of an LLVM type assumes, on any target."""
    if isinstance(type, llvm.ArrayType):
        return natural_alignment(type.element)
    if isinstance(type, llvm.StructType):
        return max(map(natural_alignment, type.fields), default=1)
    return max_bytes(type) if isinstance(type, VectorType) else min(max_bytes(type), _MAX_SCALAR_ALIGNMENT)


def buffer_alignment(op: Operation, asked: int | None, element: Type) -> int:
    """The buffer's alignment, which is at least what accesses to its elements assume."""
    alignment = max(asked or 1, natural_alignment(element))
    if alignment > MAX_ALIGNMENT:
        raise op.error(f"needs an alignment of {alignment} bytes; the most is {MAX_ALIGNMENT}", code="unsupported")
    return alignment


def is_device_code(cv: Converter) -> bool:
    """Whether the insertion point is in a function of a gpu.module."""
    owner = cv.block.parent_op
    return owner is not None and owner.enclosing(gpu.ModuleOp) is not None


def element_access(cv: Converter, element: Type) -> Attrs:
    """The attributes of a load or a store of one element of a memref.

    A vector.type_cast or a memref.view puts vectors wherever their scalars lie, so the host assumes only a scalar's
    alignment. A GPU is fast only with whole, aligned vectors, and reports a misaligned access.
    """
    row = element
    while isinstance(row, llvm.ArrayType):
        row = row.element
    if not isinstance(row, VectorType) or is_device_code(cv):
        return NO_ATTRS
    row_alignment = natural_alignment(row)  # lower still for lanes of less than a byte
    return {"alignment": I64_ATTR.wrap(min(natural_alignment(row.element), row_alignment, _POINTER_BYTES))}


def bytes_of(cv: Converter, element: Type, count: Extent) -> Value:
    """The bytes of that many elements, in the size type. The element size depends on the target."""
    end = cv.gep(cv.value(llvm.ZeroOp, (), llvm.PTR), element, count)
    return cv.value(llvm.PtrToIntOp, (end,), size_type(cv))


@dataclass(frozen=True)
class Footprint:
    """An allocation's size. A count that overflows saturates, so that the allocation fails instead of shrinking."""

    cv: Converter
    geometry: Geometry[Value]
    element: Type
    elements: Extent  # a number, or a value of the size type

    def bytes(self) -> Value:
        if isinstance(self.elements, int):
            return bytes_of(self.cv, self.element, self.elements)
        return _saturating_product(self.cv, self.elements, bytes_of(self.cv, self.element, 1))


def measure(
    cv: Converter, type: MemRefType, *, dynamic_sizes: Sequence[Value], symbols: Sequence[Value] = ()
) -> Footprint:
    """The sizes, strides and bytes of any allocation. `dynamic_sizes` and the layout's `symbols` are as written."""
    cv.types.convert(type)
    element, arithmetic = cv.types.convert(type.element), IndexArithmetic(cv)
    sizes = arithmetic.shape(type, dynamic_sizes)
    if type.layout is None:
        fixed = math.prod(size for size in sizes if isinstance(size, int))
        _require_fit(cv, type, fixed)
        elements: Extent = fixed
        for size in sizes:
            if isinstance(size, Value):
                factor = resize(cv, size, size_type(cv))
                elements = factor if elements == 1 else _saturating_product(cv, elements, factor)
        return Footprint(cv, Geometry(0, sizes, arithmetic.row_major(sizes)), element, _indexable(cv, elements))
    geometry = _layout(cv, type, sizes, cv.get_all(symbols))
    return Footprint(cv, geometry, element, _indexable(cv, _span(cv, type, geometry)))


def _indexable(cv: Converter, elements: Extent) -> Extent:
    """Treats a count that a narrow index cannot address as an overflow, although the allocator could provide it."""
    if isinstance(elements, int) or cv.index_type.width >= I64.width:
        return elements
    is_beyond = cv.compare("uge", elements, _size(cv, 1 << (cv.index_type.width - 1)))
    return cv.like(llvm.SelectOp, is_beyond, _size(cv, -1), elements)


def _require_fit(cv: Converter, type: MemRefType, elements: int) -> None:
    width = size_type(cv).width
    if (elements * max_bytes(cv.types.convert(type.element))) >> width or elements >> (cv.index_type.width - 1):
        message = f"{type.text[:200]} is too large to address with an index of {cv.index_type.width} bits"
        raise CompileError("index_overflow", message, cv.loc)


def _layout(cv: Converter, type: MemRefType, sizes: Sequence[Extent], symbols: Sequence[Value]) -> Geometry[Value]:
    """The symbols of a strided layout stand for its offset and then its strides, where those are dynamic."""
    layout, arithmetic = type.layout, IndexArithmetic(cv)
    assert layout is not None
    if not isinstance(layout, AffineMap):
        values = iter(symbols)
        offset, *strides = (next(values) if known is None else known for known in (layout.offset, *layout.strides))
        return Geometry(offset, sizes, strides)

    def binary(operator: AffineOperator, lhs: Extent, rhs: Extent) -> Extent:
        if operator in DIVISIONS:
            raise _cannot_allocate(cv, type, "its layout divides")
        return arithmetic.add(lhs, rhs) if operator == "+" else arithmetic.mul(lhs, rhs)

    def position(moved: int | None) -> Extent:
        """One step along the dimension `moved` from the first element."""
        dims: list[Extent] = [int(dimension == moved) for dimension in range(type.rank)]
        return layout.results[0].evaluate(dims, symbols, int, binary)

    first = position(None)
    strides = [
        arithmetic.dot(position(dimension), [first], [-1]) if stride is None else stride
        for dimension, stride in enumerate(static_geometry(type).strides)
    ]
    return Geometry(first, sizes, strides).refined(type)


def _span(cv: Converter, type: MemRefType, geometry: Geometry[Value]) -> Extent:
    """The elements from the start of the buffer to the last that the layout reaches."""
    if 0 in geometry.sizes:
        return 0
    numbers = [extent for extent in geometry.flat if isinstance(extent, int)]
    if len(numbers) < len(geometry.flat):
        return _dynamic_span(cv, geometry)
    offset, sizes, strides = numbers[0], numbers[1 : 1 + type.rank], numbers[1 + type.rank :]
    reaches = [(size - 1) * stride for size, stride in zip(sizes, strides, strict=True)]
    if offset + sum(min(reach, 0) for reach in reaches) < 0:
        raise _cannot_allocate(cv, type, "some of its elements lie ahead of the buffer")
    span = offset + sum(max(reach, 0) for reach in reaches) + 1
    _require_fit(cv, type, span)
    return span


def _dynamic_span(cv: Converter, geometry: Geometry[Value]) -> Value:
    """The span at run time. A layout that reaches before the start of the buffer counts as an overflow."""
    offset, zero, one = _size(cv, cv.index(geometry.offset)), _size(cv, 0), _size(cv, 1)
    ahead, span = zero, saturating_sum(cv, offset, one)
    for size, stride in zip(geometry.sizes, geometry.strides, strict=True):
        steps = cv.intrinsic("usub.sat", (_size(cv, cv.index(size)), one), one.type)
        step = _size(cv, cv.index(stride))
        forwards = cv.intrinsic("smax", (step, zero), one.type)
        span = saturating_sum(cv, span, _saturating_product(cv, steps, forwards))
        ahead = saturating_sum(cv, ahead, _saturating_product(cv, steps, cv.like(llvm.SubOp, forwards, step)))
    return cv.like(llvm.SelectOp, cv.compare("ugt", ahead, offset), _size(cv, -1), span)


def _cannot_allocate(cv: Converter, type: MemRefType, reason: str) -> CompileError:
    hint = "allocate a memref with the identity layout, and take a memref.reinterpret_cast or a memref.subview of it"
    return CompileError("unsupported", f"cannot allocate {type.text[:200]}: {reason}", cv.loc, hint=hint)


def _size(cv: Converter, number: Extent) -> Value:
    return cv.constant(number, size_type(cv)) if isinstance(number, int) else resize(cv, number, size_type(cv))


def saturating_sum(cv: Converter, lhs: Extent, rhs: Extent) -> Value:
    return cv.intrinsic("uadd.sat", (_size(cv, lhs), _size(cv, rhs)), size_type(cv))


def _saturating_product(cv: Converter, lhs: Extent, rhs: Value) -> Value:
    checked = cv.intrinsic("umul.with.overflow", (_size(cv, lhs), rhs), llvm.StructType((rhs.type, I1)))
    return cv.like(llvm.SelectOp, cv.extract(checked, 1), _size(cv, -1), cv.extract(checked, 0))
