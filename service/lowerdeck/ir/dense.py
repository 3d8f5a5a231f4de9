"""Constants of vector and tensor types.

A small constant is an interned tuple of integers. A large one is one `bytes`, laid out as `packing` says, that is
never hashed and lives only as long as the IR that uses it. Both have the same interface, and the constructors choose.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from lowerdeck.ir import packing
from lowerdeck.ir.attributes import (
    ArrayAttr,
    ElementsAttr,
    FloatAttr,
    IntegerAttr,
    ScalarAttr,
    scalar_attr,
    spell_name,
    spell_scalar,
)
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import TRANSIENT, Attribute, Type
from lowerdeck.ir.packing import Array
from lowerdeck.ir.types import (
    F32,
    F64,
    ComplexType,
    FloatType,
    IndexType,
    IntegerType,
    ScalarType,
    TensorType,
    VectorType,
)

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from lowerdeck.ir.location import Location

DenseType = VectorType | TensorType

MAX_INTERNED = 1024  # scalars
_SAMPLE = 64  # bytes


class DenseElementsAttr(ElementsAttr):
    """`values` are wrapped integers or float bits, row-major, two to a complex number.

    A splat holds one element, however large its shape. For a large constant `values` is built on demand, and is
    slow: use `array`, `bits` or `data`.
    """

    values: tuple[int, ...]

    def __new__(cls, type: DenseType, values: tuple[int, ...]) -> Any:
        if len(values) > MAX_INTERNED:
            return DenseElementsAttr.from_data(type, packing.from_raws(values, scalar_in(type)))
        return super().__new__(cls, type, values)

    @classmethod
    def canonical(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        type, raws = values
        if 0 in type.shape:
            return type, ()
        parts = parts_in(type)
        return type, raws[:parts] if raws[parts:] == raws[:-parts] else raws

    @staticmethod
    def of(type: DenseType, elements: Iterable[ScalarAttr]) -> DenseElementsAttr:
        return DenseElementsAttr(type, tuple(element.raw for element in elements))

    @staticmethod
    def from_data(type: DenseType, data: bytes) -> DenseElementsAttr:
        """From every element, or from one for a splat, laid out as `packing` says. The bytes are not copied."""
        data = _without_repeats(type, data)
        if len(data) <= MAX_INTERNED * packing.storage_bytes(scalar_in(type)):
            return DenseElementsAttr(type, packing.to_raws(data, scalar_in(type)))
        # Equal constants are one object, as small ones are, unless a different one with the same ends came between.
        key = (type, data[:_SAMPLE], data[-_SAMPLE:])
        found: DenseElementsAttr | None = TRANSIENT.get(key)
        if found is None or found.data != data:
            found = TRANSIENT[key] = _LargeAttr.holding(type, data)
        return found

    @staticmethod
    def from_bits(type: DenseType, bits: ArrayLike) -> DenseElementsAttr:
        """The inverse of `bits`. The integers are broadcast to the shape and truncated to the width."""
        parts = parts_in(type)
        array = _spread(np.asarray(bits), _shape_of(type), (parts,) * (parts > 1))
        return DenseElementsAttr.from_data(type, packing.from_bits(array, scalar_in(type)))

    @staticmethod
    def from_array(type: DenseType, numbers: ArrayLike) -> DenseElementsAttr:
        """The inverse of `array`. The numbers are broadcast to the shape; floats are rounded and integers wrapped."""
        array, scalar = _spread(np.asarray(numbers), _shape_of(type), ()), scalar_in(type)
        if parts_in(type) > 1:
            array = np.stack([array.real, array.imag], axis=-1)
        elif array.dtype.kind == "c":
            raise TypeError(f"an array of {array.dtype} cannot fill a {type}")
        return DenseElementsAttr.from_data(type, packing.from_bits(packing.numbers_to_bits(array, scalar), scalar))

    @property
    def scalar(self) -> ScalarType:
        """The element type, or that of a complex element's parts."""
        return scalar_in(self.type)

    @property
    def element(self) -> ScalarType | ComplexType:
        assert isinstance(self.type.element, ScalarType | ComplexType)
        return self.type.element

    @property
    def is_splat(self) -> bool:
        return len(self.values) == parts_in(self.type)

    @property
    def is_large(self) -> bool:
        """Whether it holds more than `MAX_INTERNED` scalars. A splat never does."""
        return False

    @property
    def is_zero(self) -> bool:
        """Whether no bit is set."""
        return not self.is_large and not any(self.values)

    @property
    def data(self) -> bytes:
        """The bytes of every element, or of one for a splat."""
        return packing.from_raws(self.values, self.scalar)

    @property
    def bits(self) -> Array:
        """Read-only unsigned integers of the type's shape, with a last axis of 2 for complex elements.

        It is a view of the constant's own bytes, and a splat is broadcast. Past 64 bits it holds Python integers.
        """
        return self._shaped(packing.to_bits(self.data, self.scalar), (2,) * (parts_in(self.type) > 1))

    @property
    def array(self) -> Array:
        """The numbers, read-only and of the type's shape: a view as `bits` is, if NumPy has the element type.

        Otherwise it is an exact copy in a wider dtype: float32 for bf16, tf32 and the small floats, int8 for i4.
        Signless integers are signed, and i1 is bool. f80 and f128, also as complex parts, raise TypeError.
        """
        numbers = packing.bits_to_numbers(packing.to_bits(self.data, self.scalar), self.scalar)
        if parts_in(self.type) > 1:
            if not isinstance(self.scalar, FloatType):
                raise TypeError(f"NumPy has no dtype for {self.element}")
            part, whole = ("<f8", "<c16") if self.scalar is F64 else ("<f4", "<c8")
            numbers = (numbers if self.scalar in (F32, F64) else numbers.astype(part)).view(whole)
        return self._shaped(numbers, ())

    def _shaped(self, flat: Array, inner: tuple[int, ...]) -> Array:
        shape = (*self.shape, *inner)
        return np.broadcast_to(flat.reshape(inner if self.is_splat else shape), shape)

    def reshaped(self, type: DenseType) -> DenseElementsAttr:
        """The same elements in another shape of the same size. A large constant shares its bytes."""
        return DenseElementsAttr(type, self.values)

    def at(self, index: int) -> ScalarAttr:
        """The element at a row-major position, for a type whose elements are not complex."""
        assert self.element is self.scalar
        return scalar_attr(self._raw(0 if self.is_splat else index), self.scalar)

    def complex_at(self, index: int) -> ArrayAttr:
        """The real and the imaginary part at a row-major position, as complex.constant holds them."""
        first = 0 if self.is_splat else 2 * index
        return ArrayAttr(tuple(scalar_attr(self._raw(first + part), self.scalar) for part in range(2)))

    def _raw(self, position: int) -> int:
        return self.values[position]

    @property
    def literal(self) -> str:
        scalar = self.scalar
        spelled = {raw: spell_scalar(raw, scalar) for raw in set(self.values)}
        items = [spelled[raw] for raw in self.values]
        if parts_in(self.type) > 1:
            items = [f"({real},{imaginary})" for real, imaginary in zip(items[::2], items[1::2], strict=True)]
        if len(items) > 1:
            for size in reversed(self.shape):
                items = [f"[{', '.join(items[i : i + size])}]" for i in range(0, len(items), size)]
        return f"dense<{''.join(items)}>"


class _LargeAttr(DenseElementsAttr):
    """Held as bytes, outside the intern table."""

    is_transient: ClassVar[bool] = True

    @classmethod
    def holding(cls, type: DenseType, data: bytes, **fields: object) -> Self:
        instance = object.__new__(cls)
        vars(instance).update(fields, type=type, _data=data)
        TRANSIENT[(id(instance),)] = instance  # While the table is empty, interning looks for no transient parts.
        return instance

    @property
    def data(self) -> bytes:
        data: bytes = vars(self)["_data"]
        return data

    @cached_property  # type: ignore[misc]  # in the base class it is a field
    def values(self) -> tuple[int, ...]:
        return packing.to_raws(self.data, self.scalar)

    @property
    def is_splat(self) -> bool:
        return len(self.data) == parts_in(self.type) * packing.storage_bytes(self.scalar)

    @property
    def is_large(self) -> bool:
        return len(self.data) > MAX_INTERNED * packing.storage_bytes(self.scalar)

    def reshaped(self, type: DenseType) -> DenseElementsAttr:
        return DenseElementsAttr.from_data(type, self.data)

    def _raw(self, position: int) -> int:
        size = packing.storage_bytes(self.scalar)
        return packing.to_raws(self.data[position * size : (position + 1) * size], self.scalar)[0]

    @property
    def literal(self) -> str:
        if self.scalar.width == 1 and self.element is self.scalar:
            packed = np.packbits(np.frombuffer(self.data, np.uint8), bitorder="little").tobytes()
        else:
            packed = packing.to_packed(self.data, self.scalar)
        return f'dense<"0x{packed.hex().upper()}">'


class Resource:
    """A blob of a module's `dialect_resources` section."""

    def __init__(self, name: str, alignment: int, contents: bytes) -> None:
        self.name, self.alignment, self.contents = name, alignment, contents

    def spell(self) -> str:
        return f'{spell_name(self.name)}: "0x{self.alignment.to_bytes(4, "little").hex()}{self.contents.hex().upper()}"'


class DenseResourceAttr(_LargeAttr):
    """`dense_resource<name>`: dense elements like any others, which are printed by the name of their blob."""

    @staticmethod
    def of_resource(resource: Resource, type: DenseType, data: bytes) -> DenseResourceAttr:
        """`data` is the blob's contents, laid out as `packing` says."""
        return DenseResourceAttr.holding(type, _without_repeats(type, data), _resource=resource)

    @property
    def resource(self) -> Resource:
        resource: Resource = vars(self)["_resource"]
        return resource

    @property
    def literal(self) -> str:
        return f"dense_resource<{spell_name(self.resource.name)}>"


class MissingResourceAttr(ElementsAttr):
    """`dense_resource<name>` with no blob of that name, as `__elided__`. It can be printed, but not lowered."""

    name: str

    @property
    def literal(self) -> str:
        return f"dense_resource<{spell_name(self.name)}>"


def require_data(attr: Attribute | None, loc: Location) -> None:
    """Raises an error if the constant has no data. For lowerings that need its elements."""
    if not isinstance(attr, MissingResourceAttr):
        return
    if attr.name == "__elided__":
        message = f"the elements of this {attr.type.text[:200]} were left out when the module was printed"
        hint = "print it again without --mlir-elide-elementsattrs-if-larger (in Python, large_elements_limit)"
    else:
        message = f"the resource '{attr.name[:80]}' has no data"
        hint = "send the whole file, with the {-# dialect_resources: ... #-} section at its end"
    raise CompileError("missing_resource", message, loc, hint=hint)


def scalar_in(type: DenseType) -> ScalarType:
    scalar = type.element.element if isinstance(type.element, ComplexType) else type.element
    assert isinstance(scalar, ScalarType)
    return scalar


def parts_in(type: DenseType) -> int:
    """The number of scalars in one element."""
    return 2 if isinstance(type.element, ComplexType) else 1


def _shape_of(type: DenseType) -> tuple[int, ...]:
    return tuple(size or 0 for size in type.shape or ())


def _without_repeats(type: DenseType, data: bytes) -> bytes:
    """One element, if all are equal. The comparison copies nothing, and stops at the first difference."""
    size, step = math.prod(_shape_of(type)), parts_in(type) * packing.storage_bytes(scalar_in(type))
    if len(data) not in (step, step * size):
        raise ValueError(f"{len(data)} bytes cannot fill a {type}")
    return b"" if not size else data[:step] if data.startswith(memoryview(data)[step:]) else data


def _spread(array: Array, shape: tuple[int, ...], inner: tuple[int, ...]) -> Array:
    """Broadcast to `shape + inner` and flatten, but keep only one element of what is broadcast from one."""
    array = np.broadcast_to(array, (*shape, *inner))
    if array.size and all(size == 1 or not stride for size, stride in zip(shape, array.strides, strict=False)):
        array = array[tuple(slice(1) for _ in shape) or ...]
    return array.reshape(-1)


def constant_attr(number: int | float, type: Type) -> ScalarAttr | DenseElementsAttr:
    """`number` as a constant of a scalar type, or as a splat of a vector or tensor type."""
    if isinstance(type, VectorType | TensorType):
        element = constant_attr(number, scalar_in(type))
        assert isinstance(element, ScalarAttr)
        return DenseElementsAttr(type, (element.raw, 0)[: parts_in(type)])
    if isinstance(type, FloatType):
        return FloatAttr.of(number, type)
    assert isinstance(type, IntegerType | IndexType) and isinstance(number, int)
    return IntegerAttr(number, type)
