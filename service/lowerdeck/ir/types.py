"""The builtin types."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal

from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.floats import FORMATS, FloatFormat
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.layouts import Extent, StridedLayout, row_major, spell_extent, strides_of_map

Signedness = Literal["signless", "signed", "unsigned"]
Shape = tuple[Extent, ...]
INTEGER_PREFIXES: dict[Signedness, str] = {"signless": "i", "signed": "si", "unsigned": "ui"}


class IntegerType(Type):
    width: int
    signedness: Signedness = "signless"

    def spell(self) -> str:
        return f"{INTEGER_PREFIXES[self.signedness]}{self.width}"


class IndexType(Type):
    @property
    def width(self) -> int:
        """The width of an index constant. A lowering may choose a narrower integer."""
        return 64

    def spell(self) -> str:
        return "index"


class FloatType(Type):
    name: str

    @cached_property
    def format(self) -> FloatFormat:
        return FORMATS[self.name]

    @cached_property
    def width(self) -> int:
        return self.format.width

    def spell(self) -> str:
        return self.name


class NoneType(Type):
    def spell(self) -> str:
        return "none"


class ComplexType(Type):
    element: Type

    def spell(self) -> str:
        return f"complex<{self.element}>"


class TupleType(Type):
    elements: tuple[Type, ...]

    def spell(self) -> str:
        return f"tuple<{spell_types(self.elements)}>"


class FunctionType(Type):
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def spell(self) -> str:
        return f"({spell_types(self.inputs)}) -> {spell_results(self.results)}"


class VectorType(Type):
    """`scalable` holds the positions of the dimensions written in brackets."""

    shape: tuple[int, ...]
    element: Type
    scalable: tuple[int, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def spell(self) -> str:
        scalable = set(self.scalable)
        dims = "".join(f"[{size}]x" if i in scalable else f"{size}x" for i, size in enumerate(self.shape))
        return f"vector<{dims}{self.element}>"


class TensorType(Type):
    """Unranked when `shape` is None."""

    shape: Shape | None
    element: Type
    encoding: Attribute | None = None

    @property
    def rank(self) -> int:
        assert self.shape is not None
        return len(self.shape)

    @property
    def has_static_shape(self) -> bool:
        return self.shape is not None and None not in self.shape

    def spell(self) -> str:
        encoding = "" if self.encoding is None else f", {self.encoding}"
        return f"tensor<{'*x' if self.shape is None else _spell_shape(self.shape)}{self.element}{encoding}>"


class MemRefType(Type):
    """The identity layout and the default memory space are None."""

    shape: Shape
    element: Type
    layout: StridedLayout | AffineMap | None = None
    space: Attribute | None = None

    @classmethod
    def canonical(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        shape, element, layout, space = values
        return shape, element, None if isinstance(layout, AffineMap) and layout.is_identity else layout, space

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def has_static_shape(self) -> bool:
        return None not in self.shape

    @cached_property
    def strided(self) -> StridedLayout | None:
        """The layout as strides and an offset; None for a map that has no such form."""
        if isinstance(self.layout, AffineMap):
            return strides_of_map(self.layout)
        return self.layout or row_major(self.shape)

    def strides_and_offset(self) -> tuple[tuple[Extent, ...], Extent] | None:
        return None if self.strided is None else (self.strided.strides, self.strided.offset)

    def spell(self) -> str:
        extras = "".join(f", {extra.short_text}" for extra in (self.layout, self.space) if extra is not None)
        return f"memref<{_spell_shape(self.shape)}{self.element}{extras}>"


class UnrankedMemRefType(Type):
    element: Type
    space: Attribute | None = None

    def spell(self) -> str:
        return f"memref<*x{self.element}{'' if self.space is None else f', {self.space.short_text}'}>"


class OpaqueType(Type):
    """A type of a dialect that we do not know, kept as written."""

    written: str

    def spell(self) -> str:
        return self.written


ShapedType = VectorType | TensorType | MemRefType | UnrankedMemRefType
AnyMemRefType = MemRefType | UnrankedMemRefType
ScalarType = IntegerType | IndexType | FloatType

I1, I8, I16, I32, I64 = (IntegerType(width) for width in (1, 8, 16, 32, 64))
F16, BF16, F32, F64 = (FloatType(name) for name in ("f16", "bf16", "f32", "f64"))
INDEX = IndexType()


def scalar_of(type: Type) -> Type:
    """The element of a vector or tensor; any other type itself."""
    return type.element if isinstance(type, VectorType | TensorType) else type


def with_scalar(type: Type, scalar: Type) -> Type:
    """A vector or tensor like `type` that holds `scalar`; `scalar` itself for any other type."""
    if isinstance(type, VectorType):
        return VectorType(type.shape, scalar, type.scalable)
    return TensorType(type.shape, scalar, type.encoding) if isinstance(type, TensorType) else scalar


def ranked_shape(type: Type) -> Shape:
    """The shape of a type that is verified to be a ranked memref, a ranked tensor or a vector."""
    assert isinstance(type, MemRefType | TensorType | VectorType) and type.shape is not None
    return type.shape


def bit_width(type: Type) -> int:
    """The bit width of a scalar, or of each element of a vector or tensor."""
    scalar = scalar_of(type)
    assert isinstance(scalar, ScalarType)
    return scalar.width


def spell_types(types: Iterable[Type]) -> str:
    return ", ".join([type.text for type in types])


def spell_results(types: Sequence[Type]) -> str:
    """What follows an arrow: in parentheses, unless it is one type that is not a function."""
    if len(types) == 1 and not isinstance(types[0], FunctionType):
        return types[0].text
    return f"({spell_types(types)})"


def _spell_shape(shape: Shape) -> str:
    return "".join(f"{spell_extent(size)}x" for size in shape)
