"""How a memref's elements lie in SPIR-V's memory, and how one is read, written and updated atomically.

Memory that the host sees has the host's layout. Where the target cannot address 8 or 16 bits, those share words.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowerdeck.dialects import arith, spirv
from lowerdeck.dialects.memref.geometry import Arithmetic, Geometry, static_geometry
from lowerdeck.dialects.spirv.attributes import MEMORY_SEMANTICS, SCOPE
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I1, I32, I64, INDEX, FloatType, IntegerType, MemRefType, VectorType, bit_width, scalar_of
from lowerdeck.passes.conversion.to_spirv.constructs import iterate, raw_extent
from lowerdeck.passes.conversion.to_spirv.target import NARROW_STORAGE
from lowerdeck.passes.conversion.to_spirv.writer import Buffer, View, Writer
from lowerdeck.rewrite.conversion import UnconvertibleType

Extent = int | Value | None

OWN_STORAGE = ("Function", "Private", "Workgroup")
_RELAXED = MEMORY_SEMANTICS.wrap(frozenset())


class Extents(Arithmetic[Value | None]):
    def __init__(self, w: Writer) -> None:
        self._w = w

    def operand(self, value: Value) -> int | Value:
        raw = self._w.raw(value)
        return raw if raw.constant_int is None else raw.constant_int

    def _make(self, name: str, lhs: Extent, rhs: Extent) -> Value | None:
        if lhs is None or rhs is None:
            return None
        return self._w.make(name, raw_extent(self._w, lhs), raw_extent(self._w, rhs))

    def dynamic_add(self, lhs: Extent, rhs: Extent) -> Value | None:
        return self._make("IAdd", lhs, rhs)

    def dynamic_mul(self, lhs: Extent, rhs: Extent) -> Value | None:
        return self._make("IMul", lhs, rhs)

    def dynamic_if_one(self, size: Value | None, then: Extent, otherwise: Extent) -> Value | None:
        if size is None or then is None or otherwise is None:
            return None
        is_one = self._w.test("IEqual", size, raw_extent(self._w, 1))
        return self._w.make("Select", is_one, raw_extent(self._w, then), raw_extent(self._w, otherwise), type=size.type)


def _power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def scalars_in(element: Type) -> int:
    """The number of scalars in a memref's element, including a vector's padding on the host."""
    if not isinstance(element, VectorType):
        return 1
    if element.rank != 1 or element.scalable or bit_width(element) not in (8, 16, 32, 64):
        hint = "use a memref of scalars, with vector.load and vector.store"
        raise UnconvertibleType(element, "cannot be the element of a memref in SPIR-V", hint)
    return _power_of_two(element.size)


class Storage(NamedTuple):
    """The array for a memref. Its length is None if only the host knows it."""

    type: MemRefType
    cell: Type
    length: int | None
    packed_width: int

    @staticmethod
    def of(w: Writer, type: MemRefType, storage_class: str) -> Storage:
        if type.strided is None:
            raise UnconvertibleType(type, "has a layout that is no strides and offset", "use a strided layout")
        cell, packed_width = _cell(w, scalar_of(type.element), storage_class)
        per_element, reach = scalars_in(type.element), _reach(type)
        if reach is None:
            return Storage(type, cell, None, packed_width)
        scalars = max(reach * per_element, 1)
        if scalars >= 1 << 31:
            raise UnconvertibleType(type, "has too many elements for a SPIR-V array", "make its first size dynamic")
        return Storage(type, cell, -(-scalars * packed_width // I32.width) if packed_width else scalars, packed_width)

    def bound_pointer(self, storage_class: str, *, is_kernel: bool) -> spirv.PointerType:
        """The type of a parameter for memory that the host sees."""
        stride = 0 if is_kernel else bit_width(self.cell) // 8
        pointee: Type
        if self.length is not None:
            pointee = spirv.ArrayType(self.length, self.cell, stride)
        else:
            pointee = self.cell if is_kernel else spirv.RuntimeArrayType(self.cell, stride)
        return spirv.PointerType(pointee if is_kernel else spirv.StructType((pointee,), (0,)), storage_class)

    def view(self, pointer: Value) -> View:
        buffer = Buffer(pointer, scalar_of(self.type.element), self.cell, self.packed_width)
        static = static_geometry(self.type)
        return View(buffer, Geometry(static.offset, static.sizes, static.strides))


def _reach(type: MemRefType) -> int | None:
    """The number of elements that the memref spans, including its offset; None if that is dynamic."""
    geometry = static_geometry(type)
    if 0 in geometry.sizes:
        return 0
    if geometry.offset is None:
        return None
    last = geometry.offset
    for size, stride in zip(geometry.sizes, geometry.strides, strict=True):
        if size is None or stride is None:
            return None
        last += (size - 1) * max(stride, 0)
    return last + 1


def _cell(w: Writer, scalar: Type, storage_class: str) -> tuple[Type, int]:
    target, carrier = w.target, w.target.carrier(scalar)
    needs_words = storage_class != "Function" and scalar in w.unit.updated_in_words
    if storage_class in OWN_STORAGE:
        return (target.carrier(IntegerType(max(bit_width(carrier), I32.width))) if needs_words else carrier), 0
    width = max(_power_of_two(bit_width(scalar)), 8)
    if width == I64.width and scalar is INDEX and not target.has("Int64"):
        hint = "use a memref of i32, or add Int64 to the capabilities of the spirv.target_env"
        raise UnconvertibleType(scalar, "takes 64 bits in the host's memory, which needs the capability Int64", hint)
    if width < I32.width:
        is_float = isinstance(scalar, FloatType)
        capability = NARROW_STORAGE.get((storage_class, width), "Float16" if is_float else f"Int{width}")
        if needs_words or not target.has(capability):
            return I32, width
        return (scalar if is_float else IntegerType(width)), 0
    return (scalar if isinstance(scalar, FloatType) and not needs_words else target.carrier(IntegerType(width))), 0


class Place:
    """One scalar of a buffer."""

    def __init__(self, w: Writer, buffer: Buffer, position: Extent) -> None:
        self._w, self._buffer = w, buffer
        index, self._shift = raw_extent(w, position), None
        if buffer.packed_width:
            per_word = I32.width // buffer.packed_width
            within = w.resize(w.with_number("BitwiseAnd", index, per_word - 1), I32, is_signed=False)
            self._shift = w.with_number("IMul", within, buffer.packed_width)
            index = w.with_number("ShiftRightLogical", index, per_word.bit_length() - 1)
        base = buffer.pointer.type_as(spirv.PointerType)
        self.storage_class = base.storage_class
        path = (w.number(0), index) if isinstance(base.pointee, spirv.StructType) else (index,)
        chain = "PtrAccessChain" if base.pointee is buffer.cell else "AccessChain"
        self.pointer = w.make(chain, buffer.pointer, *path, type=spirv.PointerType(buffer.cell, base.storage_class))

    @staticmethod
    def of_element(w: Writer, memref: Value, indices: Sequence[Value], count: int) -> list[Place]:
        """`count` scalars in a row, from the start of an element."""
        view, math = view_of(w, memref), Extents(w)
        first = math.dot(view.geometry.offset, math.operands(indices), view.geometry.strides)
        first = math.mul(first, scalars_in(memref.type_as(MemRefType).element))
        return [Place(w, view.buffer, math.add(first, lane)) for lane in range(count)]

    def _decode(self, cell: Value) -> Value:
        w, scalar = self._w, self._buffer.scalar
        if self._shift is not None:
            cell = w.make("ShiftRightLogical", cell, self._shift)
        elif cell.type is w.target.carrier(scalar) and (cell.type is scalar or self.storage_class in OWN_STORAGE):
            return w.wrap(cell, scalar)
        if isinstance(scalar, FloatType):
            return w.cast(arith.BitcastOp, w.fit(cell, IntegerType(scalar.width)), scalar)
        return w.fit(cell, scalar)

    def _encode(self, value: Value) -> Value:
        """The value's bits, shifted into position in a cell that is otherwise zero."""
        w, cell = self._w, self._buffer.cell
        if self._shift is None and w.raw(value).type is cell:
            return w.raw(value)
        if value.type is INDEX:
            return w.resize(w.raw(value), cell, is_signed=True)
        integer = w.bits(value) if isinstance(value.type, FloatType) else value
        bits = w.resize(w.unsigned(integer), cell, is_signed=False)
        return bits if self._shift is None else w.make("ShiftLeftLogical", bits, self._shift)

    def _neighbours(self) -> Value:
        """The mask of the other scalars in the word."""
        w = self._w
        assert self._shift is not None
        return w.make("Not", w.make("ShiftLeftLogical", w.number((1 << self._buffer.packed_width) - 1), self._shift))

    def read(self) -> Value:
        return self._decode(self._w.load(self.pointer))

    def write(self, value: Value) -> None:
        if self._shift is None:
            self._w.store(self.pointer, self._encode(value))
        else:  # other invocations may be writing the rest of the word
            self._atomic("AtomicAnd", self._neighbours(), semantics=_RELAXED)
            self._atomic("AtomicOr", self._encode(value), semantics=_RELAXED)

    def _atomic(self, name: str, *operands: Value, **semantics: Attribute) -> Value:
        if self._buffer.cell is I64:
            self._w.require("Int64Atomics")
        scope = SCOPE.wrap("Workgroup" if self.storage_class == "Workgroup" else "Device")
        attrs = {"memory_scope": scope, **semantics}
        return self._w.make(name, self.pointer, *operands, type=self._buffer.cell, attrs=attrs)

    def _ordered(self) -> Attribute:
        memory = self.storage_class if self.storage_class.endswith("Workgroup") else "Uniform"
        return MEMORY_SEMANTICS.wrap(frozenset(("AcquireRelease", f"{memory}Memory")))

    def update(self, compute: Callable[[Value], Value], instruction: tuple[str, Value] | None = None) -> Value:
        """An atomic update, which returns the old value. `instruction` is an equivalent atomic op and its operand."""
        w = self._w
        if self.storage_class == "Function":
            old = self.read()
            self.write(compute(old))
            return old
        if instruction is not None and self._shift is None:
            name, operand = instruction
            is_whole = bit_width(self._buffer.cell) == w.target.width(operand.type)
            if is_whole and w.raw(operand).type is self._buffer.cell:
                return self._decode(self._atomic(name, w.raw(operand), semantics=self._ordered()))
        return self._swap_until_unchanged(compute)

    def _swap_until_unchanged(self, compute: Callable[[Value], Value]) -> Value:
        """A compare-and-swap loop. It compares bits, so that it terminates for a NaN."""
        w, cell = self._w, self._buffer.cell

        def attempt(state: Sequence[Value]) -> Sequence[Value]:
            expected = w.raw(state[0])
            new = self._encode(compute(self._decode(expected)))
            if self._shift is not None:
                new = w.make("BitwiseOr", new, w.make("BitwiseAnd", expected, self._neighbours()))
            semantics = {"equal_semantics": self._ordered(), "unequal_semantics": _RELAXED}
            found = w.wrap(self._atomic("AtomicCompareExchange", new, expected, **semantics), cell)
            return found, w.compare("ne", found, state[0])

        first = w.wrap(self._atomic("AtomicOr", w.number(0, cell), semantics=_RELAXED), cell)
        return self._decode(w.raw(iterate(w, (first, w.constant(1, I1)), lambda state: state[1], attempt)[0]))


def view_of(w: Writer, memref: Value) -> View:
    view = w.held[memref]
    assert isinstance(view, View)
    return view


def read(w: Writer, memref: Value, indices: Sequence[Value], type: Type) -> Value:
    """A scalar, or a vector of the scalars that follow one another."""
    return w.from_lanes(type, [place.read() for place in Place.of_element(w, memref, indices, w.lane_count(type))])


def write(w: Writer, memref: Value, indices: Sequence[Value], value: Value) -> None:
    lanes = w.lanes(value)
    for place, lane in zip(Place.of_element(w, memref, indices, len(lanes)), lanes, strict=True):
        place.write(lane)
