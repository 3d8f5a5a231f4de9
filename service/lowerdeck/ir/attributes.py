"""The builtin attributes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import cached_property
from typing import Any

from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.types import F64, I1, I64, FloatType, IndexType, IntegerType, ScalarType, TensorType, VectorType

BARE_NAME = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
_ESCAPES = {byte: f"\\{byte:02X}" for byte in range(256) if not 32 <= byte < 127 or byte in b'"\\'}


def string_bytes(text: str) -> bytes:
    """Strings are bytes. Those that are not UTF-8 are held as lone surrogates."""
    return text.encode("utf-8", "surrogateescape")


def quote(text: str) -> str:
    """A string literal that MLIR and LLVM both read back as the same bytes."""
    return f'"{string_bytes(text).decode("latin-1").translate(_ESCAPES)}"'


def spell_name(name: str) -> str:
    return name if BARE_NAME.fullmatch(name) else quote(name)


def wrap_integer(value: int, type: IntegerType | IndexType) -> int:
    """Reduce to the type's range: signed, unless the type is unsigned."""
    width = type.width
    if isinstance(type, IntegerType) and (type.signedness == "unsigned" or width == 0):
        return value & ((1 << width) - 1)
    if value.bit_length() < width:
        return value
    half = 1 << (width - 1)
    return ((value + half) & (2 * half - 1)) - half


def spell_scalar(raw: int, type: Type) -> str:
    """`raw` is an integer's value or a float's bits."""
    if isinstance(type, FloatType):
        return type.format.spell(raw)
    return ("true" if raw else "false") if type is I1 else str(raw)


class IntegerAttr(Attribute):
    """`value` is wrapped to the type and signed unless the type is unsigned, so `true` is -1."""

    value: int
    type: IntegerType | IndexType = I64

    @classmethod
    def canonical(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        value, type = values
        return wrap_integer(int(value), type), type

    @property
    def unsigned(self) -> int:
        return self.value if self.value >= 0 else self.value + (1 << self.type.width)

    @property
    def raw(self) -> int:
        return self.value

    @property
    def short_text(self) -> str:
        return str(self.value) if self.type is I64 else self.text

    def spell(self) -> str:
        return spell_scalar(self.value, I1) if self.type is I1 else f"{self.value} : {self.type}"


class FloatAttr(Attribute):
    """Held as bits, so that zeros keep their sign and NaNs their payload."""

    bits: int
    type: FloatType

    @staticmethod
    def of(number: float | Fraction, type: FloatType) -> FloatAttr:
        return FloatAttr(type.format.encode(number), type)

    @cached_property
    def value(self) -> float:
        return self.type.format.decode(self.bits)

    @property
    def raw(self) -> int:
        return self.bits

    @property
    def short_text(self) -> str:
        return spell_scalar(self.bits, F64) if self.type is F64 and math.isfinite(self.value) else self.text

    def spell(self) -> str:
        return f"{spell_scalar(self.bits, self.type)} : {self.type}"


ScalarAttr = IntegerAttr | FloatAttr


def scalar_attr(raw: int, type: ScalarType) -> ScalarAttr:
    return FloatAttr(raw, type) if isinstance(type, FloatType) else IntegerAttr(raw, type)


class StringAttr(Attribute):
    value: str
    type: Type | None = None

    def spell(self) -> str:
        return quote(self.value) + ("" if self.type is None else f" : {self.type}")


class UnitAttr(Attribute):
    def spell(self) -> str:
        return "unit"


class TypeAttr(Attribute):
    value: Type

    def spell(self) -> str:
        return self.value.text


class ArrayAttr(Attribute):
    items: tuple[Attribute, ...]

    def spell(self) -> str:
        return f"[{', '.join(item.short_text for item in self.items)}]"


class DictionaryAttr(Attribute):
    entries: tuple[tuple[str, Attribute], ...] = ()

    @staticmethod
    def of(entries: Mapping[str, Attribute]) -> DictionaryAttr:
        return DictionaryAttr(tuple(sorted(entries.items())))

    @cached_property
    def mapping(self) -> Mapping[str, Attribute]:
        return dict(self.entries)

    def spell(self) -> str:
        return spell_dictionary(self.entries)


def spell_dictionary(entries: Iterable[tuple[str, Attribute]], spell: Callable[[Attribute], str] = str) -> str:
    items = (spell_name(key) if value is UNIT else f"{spell_name(key)} = {spell(value)}" for key, value in entries)
    return f"{{{', '.join(items)}}}"


class SymbolRefAttr(Attribute):
    root: str
    nested: tuple[str, ...] = ()

    def spell(self) -> str:
        return "::".join(f"@{spell_name(name)}" for name in (self.root, *self.nested))


class DenseArrayAttr(Attribute):
    """`values` are integers, or the bits of floats."""

    element: IntegerType | FloatType
    values: tuple[int, ...]

    def spell(self) -> str:
        values = ", ".join(spell_scalar(raw, self.element) for raw in self.values)
        return f"array<{self.element}: {values}>" if values else f"array<{self.element}>"


class ElementsAttr(Attribute):
    """A constant of a vector or tensor type. The kinds are in `lowerdeck.ir.dense`."""

    type: VectorType | TensorType

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size or 0 for size in self.type.shape or ())

    @property
    def element(self) -> Type:
        return self.type.element

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def literal(self) -> str:
        """The spelling without the type."""
        raise NotImplementedError  # not abstract, since the class is passed as a type to check against

    def spell(self) -> str:
        return f"{self.literal} : {self.type}"


class LocationAttr(Attribute):
    """A `loc(...)`. `origin` is the first file position that it names."""

    body: str
    origin: str | None = None

    def spell(self) -> str:
        return f"loc({self.body})"


class DistinctAttr(Attribute):
    identifier: int
    value: Attribute

    def spell(self) -> str:
        return f"distinct[{self.identifier}]<{'' if self.value is UNIT else self.value}>"


class OpaqueAttr(Attribute):
    """An attribute whose meaning we do not need, kept as written."""

    written: str
    type: Type | None = None

    def spell(self) -> str:
        return self.written if self.type is None else f"{self.written} : {self.type}"


UNIT = UnitAttr()
TRUE, FALSE = IntegerAttr(1, I1), IntegerAttr(0, I1)


def type_of(attr: Attribute) -> Type | None:
    return attr.type if isinstance(attr, ScalarAttr | ElementsAttr | StringAttr | OpaqueAttr) else None
