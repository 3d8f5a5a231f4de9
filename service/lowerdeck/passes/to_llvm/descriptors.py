"""Memref descriptors: the one place that knows their layout."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import llvm
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.interning import Type
from lowerdeck.ir.layouts import StridedLayout
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import MemRefType, UnrankedMemRefType
from lowerdeck.passes.to_llvm.converter import Converter, Position

# A size, stride or offset: a number where it is known now, else a value of the converted index type.
Extent = int | Value

ALLOCATED, ALIGNED, OFFSET, SIZES, STRIDES = range(5)


def add(cv: Converter, lhs: Extent, rhs: Extent) -> Extent:
    if isinstance(lhs, int) and isinstance(rhs, int):
        return lhs + rhs
    if lhs == 0 or rhs == 0:
        return rhs if lhs == 0 else lhs
    return cv.like(llvm.AddOp, cv.index(lhs), cv.index(rhs))


def multiply(cv: Converter, lhs: Extent, rhs: Extent) -> Extent:
    if isinstance(lhs, int) and isinstance(rhs, int):
        return lhs * rhs
    if lhs == 0 or rhs == 0:
        return 0
    if lhs == 1 or rhs == 1:
        return rhs if lhs == 1 else lhs
    return cv.like(llvm.MulOp, cv.index(lhs), cv.index(rhs))


class MemRefDescriptor:
    """`{allocated, aligned, offset, sizes, strides}`. What the type says is not read from the struct."""

    def __init__(self, cv: Converter, type: MemRefType, value: Value) -> None:
        self.cv, self.type, self.value = cv, type, value

    @staticmethod
    def of(cv: Converter, memref: Value) -> MemRefDescriptor:
        """Of an operand as written."""
        return MemRefDescriptor(cv, memref.type_as(MemRefType), cv.get(memref))

    @staticmethod
    def pack(
        cv: Converter,
        type: MemRefType,
        allocated: Value,
        aligned: Value,
        offset: Extent,
        sizes: Sequence[Extent],
        strides: Sequence[Extent],
    ) -> MemRefDescriptor:
        members: dict[Position, Extent] = {(ALLOCATED,): allocated, (ALIGNED,): aligned, (OFFSET,): offset}
        for dimension, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
            members[SIZES, dimension], members[STRIDES, dimension] = size, stride
        return MemRefDescriptor(cv, type, cv.pack(cv.types.convert(type), members))

    @staticmethod
    def from_static(
        cv: Converter, type: MemRefType, aligned: Value, allocated: Value | None = None
    ) -> MemRefDescriptor:
        """Around a pointer. The only strides that may be dynamic are those of an empty memref, which are unused."""
        assert type.strided is not None and type.has_static_shape
        sizes, strides = [size or 0 for size in type.shape], [stride or 0 for stride in type.strided.strides]
        return MemRefDescriptor.pack(cv, type, allocated or aligned, aligned, type.strided.offset or 0, sizes, strides)

    @staticmethod
    def from_parameters(cv: Converter, type: MemRefType, values: Sequence[Value]) -> MemRefDescriptor:
        sizes, strides = values[SIZES : SIZES + type.rank], values[SIZES + type.rank :]
        return MemRefDescriptor.pack(cv, type, values[ALLOCATED], values[ALIGNED], values[OFFSET], sizes, strides)

    def parameters(self) -> list[Value]:
        """Every field, in the order in which a call passes them."""
        extents = [(field, dimension) for field in (SIZES, STRIDES) for dimension in range(self.type.rank)]
        return [self.cv.extract(self.value, *at) for at in [(ALLOCATED,), (ALIGNED,), (OFFSET,), *extents]]

    @property
    def _layout(self) -> StridedLayout:
        assert self.type.strided is not None
        return self.type.strided

    def _field(self, static: int | None, *position: int) -> Extent:
        return self.cv.extract(self.value, *position) if static is None else static

    @property
    def element(self) -> Type:
        return self.cv.types.convert(self.type.element)

    def allocated(self) -> Value:
        return self.cv.extract(self.value, ALLOCATED)

    def aligned(self) -> Value:
        return self.cv.extract(self.value, ALIGNED)

    def offset(self) -> Extent:
        return self._field(self._layout.offset, OFFSET)

    def size(self, dimension: int) -> Extent:
        return self._field(self.type.shape[dimension], SIZES, dimension)

    def stride(self, dimension: int) -> Extent:
        return self._field(self._layout.strides[dimension], STRIDES, dimension)

    def sizes(self) -> list[Extent]:
        return [self.size(dimension) for dimension in range(self.type.rank)]

    def strides(self) -> list[Extent]:
        return [self.stride(dimension) for dimension in range(self.type.rank)]

    def address(self, indices: Sequence[Extent] = ()) -> Value:
        """Of the element at converted `indices`; with none, of the first element."""
        cv, base, position = self.cv, self.aligned(), self.offset()
        for dimension, index in enumerate(indices):
            position = add(cv, position, multiply(cv, index, self.stride(dimension)))
        return base if position == 0 else cv.gep(base, self.element, position)


class UnrankedDescriptor:
    """`{rank, pointer to a ranked descriptor}`."""

    def __init__(self, cv: Converter, type: UnrankedMemRefType, value: Value) -> None:
        self.cv, self.type, self.value = cv, type, value

    @staticmethod
    def of(cv: Converter, memref: Value) -> UnrankedDescriptor:
        """Of an operand as written."""
        return UnrankedDescriptor(cv, memref.type_as(UnrankedMemRefType), cv.get(memref))

    @staticmethod
    def pack(cv: Converter, type: UnrankedMemRefType, rank: Extent, ranked: Value) -> UnrankedDescriptor:
        return UnrankedDescriptor(cv, type, cv.pack(cv.types.convert(type), {(0,): rank, (1,): ranked}))

    def rank(self) -> Value:
        return self.cv.extract(self.value, 0)

    def ranked(self) -> Value:
        """The pointer to the ranked descriptor."""
        return self.cv.extract(self.value, 1)

    def parameters(self) -> list[Value]:
        return [self.rank(), self.ranked()]

    @property
    def _header(self) -> Type:
        """A ranked descriptor whose sizes run on into its strides."""
        return self.cv.types.descriptor(self.cv.types.pointer(self.type), 1)

    def field_address(self, field: int) -> Value:
        """Of ALLOCATED, ALIGNED or OFFSET."""
        return self.cv.gep(self.ranked(), self._header, 0, field)

    def size_address(self, dimension: Extent) -> Value:
        return self.cv.gep(self.ranked(), self._header, 0, SIZES, dimension)

    def stride_address(self, dimension: Extent) -> Value:
        return self.size_address(add(self.cv, self.rank(), dimension))

    def ranked_bytes(self) -> Value:
        """The size of the ranked descriptor."""
        return self.cv.size_of(self._header, 0, SIZES, multiply(self.cv, self.rank(), 2))


def is_carried(unranked: Value) -> bool:
    """Whether an unranked memref may still be in use when the op that made it runs again.

    If not, every pass of a loop can keep the ranked descriptor in the same stack slot.
    """
    pending = [unranked]
    while pending:
        value = pending.pop()
        for user in value.uses:
            is_reader = user.dialect == "memref" and not (user.name == "memref.store" and user.operands[0] is value)
            if isinstance(user, CastOp) or (is_reader and user.results and user.results[0].type is value.type):
                pending += user.results
            elif not (is_reader or isinstance(user, ReturnLike | llvm.ExtractValueOp) or ".call" in user.name):
                return True
    return False
