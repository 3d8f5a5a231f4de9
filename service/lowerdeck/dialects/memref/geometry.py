"""The arithmetic of offsets, sizes and strides, written once for verifiers, folders and lowerings.

A quantity is an int if it is static, and a `T` if it is dynamic: None in a type, a value in a lowering.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from lowerdeck.ir.attributes import wrap_integer
from lowerdeck.ir.layouts import Extent, StridedLayout
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import INDEX, MemRefType

T = TypeVar("T")


class Arithmetic(ABC, Generic[T]):
    """Folds what is static, and leaves the rest to a subclass."""

    @abstractmethod
    def operand(self, value: Value) -> int | T:
        """The quantity that an index operand holds."""

    @abstractmethod
    def dynamic_add(self, lhs: int | T, rhs: int | T) -> T: ...

    @abstractmethod
    def dynamic_mul(self, lhs: int | T, rhs: int | T) -> T: ...

    @abstractmethod
    def dynamic_if_one(self, size: T, then: int | T, otherwise: int | T) -> T: ...

    def operands(self, items: Iterable[int | Value]) -> list[int | T]:
        return [item if isinstance(item, int) else self.operand(item) for item in items]

    def shape(self, type: MemRefType, dynamic_sizes: Iterable[Value]) -> list[int | T]:
        values = iter(dynamic_sizes)
        return [self.operand(next(values)) if size is None else size for size in type.shape]

    def add(self, lhs: int | T, rhs: int | T) -> int | T:
        if isinstance(lhs, int) and isinstance(rhs, int):
            return wrap_integer(lhs + rhs, INDEX)
        return rhs if lhs == 0 else lhs if rhs == 0 else self.dynamic_add(lhs, rhs)

    def mul(self, lhs: int | T, rhs: int | T) -> int | T:
        if isinstance(lhs, int) and isinstance(rhs, int):
            return wrap_integer(lhs * rhs, INDEX)
        if lhs == 0 or rhs == 0:
            return 0
        return rhs if lhs == 1 else lhs if rhs == 1 else self.dynamic_mul(lhs, rhs)

    def if_one(self, size: int | T, then: int | T, otherwise: int | T) -> int | T:
        if isinstance(size, int):
            return then if size == 1 else otherwise
        return then if then == otherwise else self.dynamic_if_one(size, then, otherwise)

    def product(self, factors: Iterable[int | T]) -> int | T:
        total: int | T = 1
        for factor in sorted(factors, key=lambda factor: not isinstance(factor, int)):
            total = self.mul(total, factor)
        return total

    def dot(self, start: int | T, left: Sequence[int | T], right: Sequence[int | T]) -> int | T:
        terms = [start, *(self.mul(a, b) for a, b in zip(left, right, strict=True))]
        total: int | T = 0
        for term in sorted(terms, key=lambda term: not isinstance(term, int)):
            total = self.add(term, total)
        return total

    def row_major(self, sizes: Sequence[int | T], innermost: int | T = 1) -> list[int | T]:
        """The strides of dimensions that follow one another with no gap."""
        strides = [innermost] if sizes else []
        for size in reversed(sizes[1:]):
            strides.append(self.mul(strides[-1], size))
        return strides[::-1]


class _Static(Arithmetic[None]):
    """What a type can say."""

    def operand(self, value: Value) -> None:
        return None

    def dynamic_add(self, lhs: Extent, rhs: Extent) -> None:
        return None

    def dynamic_mul(self, lhs: Extent, rhs: Extent) -> None:
        return None

    def dynamic_if_one(self, size: None, then: Extent, otherwise: Extent) -> None:
        return None


STATIC = _Static()


@dataclass(frozen=True)
class Geometry(Generic[T]):
    """Where a memref's elements lie, counted in elements from its aligned pointer."""

    offset: int | T
    sizes: Sequence[int | T]
    strides: Sequence[int | T]

    def select(self, dimensions: Sequence[int]) -> Geometry[T]:
        return Geometry(self.offset, [self.sizes[i] for i in dimensions], [self.strides[i] for i in dimensions])

    def refined(self, type: MemRefType) -> Geometry[T]:
        """The geometry with each quantity replaced by the type's static value, where it has one."""
        static = static_geometry(type)
        (offset,) = _prefer([static.offset], [self.offset])
        return Geometry(offset, _prefer(static.sizes, self.sizes), _prefer(static.strides, self.strides))

    @property
    def flat(self) -> tuple[int | T, ...]:
        return (self.offset, *self.sizes, *self.strides)


def _prefer(static: Sequence[Extent], computed: Sequence[int | T]) -> list[int | T]:
    return [other if number is None else number for number, other in zip(static, computed, strict=True)]


def static_geometry(type: MemRefType) -> Geometry[None]:
    assert type.strided is not None
    return Geometry(type.strided.offset, type.shape, type.strided.strides)


def strided_type(geometry: Geometry[None], like: MemRefType) -> MemRefType:
    layout = StridedLayout(tuple(geometry.strides), geometry.offset)
    return MemRefType(tuple(geometry.sizes), like.element, layout, like.space)


def is_contiguous(type: MemRefType) -> bool:
    """Whether the type alone shows that the elements lie in row-major order with no gap."""
    if type.layout is None:
        return True
    if type.strided is None:
        return False
    dense = STATIC.row_major(type.shape)
    return all(
        size == 1 or (stride is not None and stride == due)
        for size, stride, due in zip(type.shape, type.strided.strides, dense, strict=True)
    )
