"""Builds and reads memref descriptors, whose layout codegen/abi.py defines."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from lowerdeck.codegen.abi import ALIGNED, ALLOCATED, OFFSET, RANK, RANKED, SIZES, STRIDES, split_extents
from lowerdeck.dialects import llvm
from lowerdeck.dialects.llvm.attributes import GEP_FLAGS
from lowerdeck.dialects.memref.geometry import Arithmetic, Geometry
from lowerdeck.ir.interning import Type
from lowerdeck.ir.layouts import StridedLayout
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I8, I64, IntegerType, MemRefType, UnrankedMemRefType
from lowerdeck.passes.conversion.to_llvm.converter import Converter, Position

# A size, stride or offset: a number where it is known now, else a value of the converted index type.
Extent = int | Value

_SLOT_RANK = 16  # an unranked descriptor up to this rank fits in a reusable stack slot
_IN_BOUNDS = {"noWrapFlags": GEP_FLAGS.wrap(frozenset({"inbounds"}))}
_IN_BOUNDS_FORWARDS = {"noWrapFlags": GEP_FLAGS.wrap(frozenset({"inbounds", "nuw"}))}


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


def resize(cv: Converter, value: Value, type: IntegerType, *, signed: bool = True) -> Value:
    """Extends or truncates an integer."""
    width = value.type_as(IntegerType).width
    if width == type.width:
        return value
    return cv.value(llvm.TruncOp if width > type.width else llvm.SExtOp if signed else llvm.ZExtOp, (value,), type)


def size_type(cv: Converter) -> IntegerType:
    """The allocators' size type: a 32-bit index as upstream has it, unless the target is known to be wider."""
    return cv.index_type if cv.index_type.width == 32 and cv.context.pointer_width != 64 else I64


def cast_pointer(cv: Converter, pointer: Value, type: Type) -> Value:
    return pointer if pointer.type is type else cv.value(llvm.AddrSpaceCastOp, (pointer,), type)


class IndexArithmetic(Arithmetic[Value]):
    """Computes offsets, sizes and strides with llvm ops."""

    def __init__(self, cv: Converter) -> None:
        self.cv = cv

    def operand(self, value: Value) -> Value:
        return self.cv.get(value)

    def dynamic_add(self, lhs: Extent, rhs: Extent) -> Value:
        return self.cv.like(llvm.AddOp, self.cv.index(lhs), self.cv.index(rhs))

    def dynamic_mul(self, lhs: Extent, rhs: Extent) -> Value:
        return self.cv.like(llvm.MulOp, self.cv.index(lhs), self.cv.index(rhs))

    def dynamic_if_one(self, size: Value, then: Extent, otherwise: Extent) -> Value:
        cv = self.cv
        return cv.like(llvm.SelectOp, cv.compare("eq", size, cv.index(1)), cv.index(then), cv.index(otherwise))


class MemRefDescriptor:
    """`{allocated, aligned, offset, sizes, strides}`. Static fields come from the type, not from the struct."""

    def __init__(self, cv: Converter, type: MemRefType, value: Value) -> None:
        self.cv, self.type, self.value = cv, type, value

    @staticmethod
    def of(cv: Converter, memref: Value) -> MemRefDescriptor:
        """The descriptor of an unconverted operand."""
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
    def from_geometry(
        cv: Converter, type: MemRefType, allocated: Value, aligned: Value, geometry: Geometry[Value]
    ) -> MemRefDescriptor:
        known = geometry.refined(type)
        return MemRefDescriptor.pack(cv, type, allocated, aligned, known.offset, known.sizes, known.strides)

    @staticmethod
    def from_static(
        cv: Converter, type: MemRefType, aligned: Value, allocated: Value | None = None
    ) -> MemRefDescriptor:
        """Builds a descriptor around a pointer. Strides must be static, except the unused ones of an empty memref."""
        assert type.strided is not None and type.has_static_shape
        sizes, strides = [size or 0 for size in type.shape], [stride or 0 for stride in type.strided.strides]
        return MemRefDescriptor.pack(cv, type, allocated or aligned, aligned, type.strided.offset or 0, sizes, strides)

    @staticmethod
    def from_parameters(cv: Converter, type: MemRefType, values: Sequence[Value]) -> MemRefDescriptor:
        sizes, strides = split_extents(values, type.rank)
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

    def geometry(self) -> Geometry[Value]:
        return Geometry(self.offset(), self.sizes(), self.strides())

    def address(self, indices: Sequence[Extent] = (), *, in_bounds: bool = False) -> Value:
        """The address of the element at converted `indices`; with none, of the first element.

        `in_bounds` promises that the element exists, which is so where it is certain to be read or written.
        """
        cv, base, position = self.cv, self.aligned(), self.offset()
        for dimension, index in enumerate(indices):
            position = add(cv, position, multiply(cv, index, self.stride(dimension)))
        if position == 0:
            return base
        if not in_bounds:
            return cv.gep(base, self.element, position)
        flags = _IN_BOUNDS_FORWARDS if self.type.layout is None else _IN_BOUNDS  # a stride may be negative
        return cv.gep(base, self.element, position, attrs=flags)


class UnrankedDescriptor:
    """`{rank, pointer to a ranked descriptor}`."""

    def __init__(self, cv: Converter, type: UnrankedMemRefType, value: Value) -> None:
        self.cv, self.type, self.value = cv, type, value

    @staticmethod
    def of(cv: Converter, memref: Value) -> UnrankedDescriptor:
        """The descriptor of an unconverted operand."""
        return UnrankedDescriptor(cv, memref.type_as(UnrankedMemRefType), cv.get(memref))

    @staticmethod
    def pack(cv: Converter, type: UnrankedMemRefType, rank: Extent, ranked: Value) -> UnrankedDescriptor:
        return UnrankedDescriptor(cv, type, cv.pack(cv.types.convert(type), {(RANK,): rank, (RANKED,): ranked}))

    @staticmethod
    def allocate(cv: Converter, written: Value, rank: Extent) -> UnrankedDescriptor:
        """Allocates stack space for the ranked descriptor of the result `written`, without filling it."""
        type = written.type_as(UnrankedMemRefType)
        ranked = cv.types.descriptor(cv.types.pointer(type), rank if isinstance(rank, int) else _SLOT_RANK)
        slot = _reusable_slot(cv, written, ranked)
        if isinstance(rank, int):
            return UnrankedDescriptor.pack(cv, type, rank, slot or cv.alloca(ranked))
        size = _ranked_bytes(cv, type, rank)
        if slot is None:
            return UnrankedDescriptor.pack(cv, type, rank, cv.alloca(I8, size, alignment=16))
        fits = cv.compare("ule", rank, cv.index(_SLOT_RANK))
        overflow = cv.alloca(I8, cv.like(llvm.SelectOp, fits, cv.index(0), size), alignment=16)
        return UnrankedDescriptor.pack(cv, type, rank, cv.like(llvm.SelectOp, fits, slot, overflow))

    def rank(self) -> Value:
        return self.cv.extract(self.value, RANK)

    def ranked(self) -> Value:
        """The pointer to the ranked descriptor."""
        return self.cv.extract(self.value, RANKED)

    def parameters(self) -> list[Value]:
        return [self.rank(), self.ranked()]

    def as_ranked(self, type: MemRefType) -> MemRefDescriptor:
        """The ranked descriptor, for a caller that knows the rank."""
        return MemRefDescriptor(self.cv, type, self.cv.load(self.ranked(), self.cv.types.convert(type)))

    def field_address(self, field: int) -> Value:
        """The address of the ALLOCATED, ALIGNED or OFFSET field."""
        return self.cv.gep(self.ranked(), _header(self.cv, self.type), 0, field)

    def size_address(self, dimension: Extent) -> Value:
        return self.cv.gep(self.ranked(), _header(self.cv, self.type), 0, SIZES, dimension)

    def stride_address(self, dimension: Extent) -> Value:
        return self.size_address(add(self.cv, self.rank(), dimension))

    def allocated(self) -> Value:
        return self.cv.load(self.field_address(ALLOCATED), self.cv.types.pointer(self.type))

    def aligned(self) -> Value:
        return self.cv.load(self.field_address(ALIGNED), self.cv.types.pointer(self.type))

    def offset(self) -> Value:
        return self.cv.load(self.field_address(OFFSET), self.cv.index_type)

    def size(self, dimension: Extent) -> Value:
        return self.cv.load(self.size_address(dimension), self.cv.index_type)

    def stride(self, dimension: Extent) -> Value:
        return self.cv.load(self.stride_address(dimension), self.cv.index_type)

    def set_buffer(self, source: MemRefDescriptor | UnrankedDescriptor) -> None:
        """Store the source's pointers, cast to this memory space, and its offset."""
        cv, pointer = self.cv, self.cv.types.pointer(self.type)
        cv.store(cast_pointer(cv, source.allocated(), pointer), self.field_address(ALLOCATED))
        cv.store(cast_pointer(cv, source.aligned(), pointer), self.field_address(ALIGNED))
        cv.store(cv.index(source.offset()), self.field_address(OFFSET))

    def ranked_bytes(self) -> Value:
        """The size of the ranked descriptor."""
        return _ranked_bytes(self.cv, self.type, self.rank())


def _header(cv: Converter, type: UnrankedMemRefType) -> Type:
    """A ranked descriptor whose sizes run on into its strides."""
    return cv.types.descriptor(cv.types.pointer(type), 1)


def _ranked_bytes(cv: Converter, type: UnrankedMemRefType, rank: Value) -> Value:
    return cv.size_of(_header(cv, type), 0, SIZES, multiply(cv, rank, 2))


def descriptor_of(cv: Converter, memref: Value) -> MemRefDescriptor | UnrankedDescriptor:
    """The descriptor of an unconverted operand, ranked or not."""
    return MemRefDescriptor.of(cv, memref) if isinstance(memref.type, MemRefType) else UnrankedDescriptor.of(cv, memref)


def _reusable_slot(cv: Converter, unranked: Value, type: Type) -> Value | None:
    """A frame slot for the descriptor of the result `unranked`. None if each execution needs a new alloca."""
    carriers = cv.unranked_lifetimes.still_in_use(unranked)
    if carriers is None:
        return None
    # A loop may start with poison as its argument.
    taken = [cv.like(llvm.FreezeOp, cv.extract(cv.get(carrier), 1)) for carrier in carriers]
    slot = cv.stack_slot(type)
    for _ in taken:
        is_taken = reduce(lambda a, b: cv.like(llvm.OrOp, a, b), [cv.compare("eq", slot, other) for other in taken])
        slot = cv.like(llvm.SelectOp, is_taken, cv.stack_slot(type), slot)
    return slot
