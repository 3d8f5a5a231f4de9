"""Constants of the llvm dialect."""

from __future__ import annotations

from lowerdeck.dialects.llvm.attributes import PlaceholderAttr
from lowerdeck.dialects.llvm.types import VALUE, ArrayType, PointerType, StructType
from lowerdeck.ir.attributes import (
    ArrayAttr,
    ElementsAttr,
    FloatAttr,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    string_bytes,
    wrap_integer,
)
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.fields import Attr, Result
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.types import I8, ComplexType, FloatType, IntegerType, VectorType
from lowerdeck.syntax.kinds import ANY_ATTR
from lowerdeck.syntax.op import Op


def flatten(type: Type) -> tuple[int, Type]:
    """How many scalars nested arrays and vectors hold, and of what type."""
    size = 1
    while isinstance(type, ArrayType | VectorType):
        size, type = size * type.size, type.element
    return size, type


def part_of(type: Type) -> Type | None:
    """The type of both fields of a struct that can hold a complex number."""
    is_pair = isinstance(type, StructType) and len(type.fields) == 2 and type.fields[0] is type.fields[1]
    return type.fields[0] if isinstance(type, StructType) and is_pair else None


def can_initialize(value: Attribute, type: Type) -> bool:
    """Whether `value` is a valid constant of `type`.

    An integer may have another width; a float may be given as bits.
    """
    if isinstance(value, ElementsAttr):
        size, element = flatten(type)
        return element is not type and size == value.size and _holds(element, value.element)
    if isinstance(value, IntegerAttr | FloatAttr):
        return _holds(type, value.type)
    if isinstance(value, StringAttr):
        return type is ArrayType(len(string_bytes(value.value)), I8)
    if isinstance(value, ArrayAttr) and isinstance(type, StructType):
        return len(value.items) == len(type.fields) and all(map(can_initialize, value.items, type.fields))
    if isinstance(value, ArrayAttr) and isinstance(type, ArrayType):
        return len(value.items) == type.size and all(can_initialize(item, type.element) for item in value.items)
    return isinstance(value, PlaceholderAttr) or (isinstance(value, SymbolRefAttr) and isinstance(type, PointerType))


def resized(raw: int, written: Type, type: IntegerType) -> int:
    """The integer of `type` that a constant written with another type stands for. `true` is 1."""
    return wrap_integer(raw & 1 if isinstance(written, IntegerType) and written.width == 1 else raw, type)


def _holds(type: Type, written: Type) -> bool:
    if isinstance(written, ComplexType):
        part = part_of(type)
        return part is not None and _holds(part, written.element)
    if isinstance(written, FloatType):
        return type is written or type is IntegerType(written.width)
    return isinstance(type, IntegerType)


class ConstantOp(Op, name="llvm.mlir.constant"):
    """A number, a string, or dense elements."""

    value = Attr(ANY_ATTR)
    result = Result(VALUE)
    format = "( $value ) attr-dict : type($result)"
    effects = Effect.NONE

    def verify(self) -> None:
        value, type = self.attrs["value"], self.results[0].type
        if type.__class__ is IntegerType and value.__class__ is IntegerAttr:
            return
        if isinstance(value, PlaceholderAttr | SymbolRefAttr) or not can_initialize(value, type):
            raise self.error(f"cannot make a {type} from {value.text[:80]}")

    def constant_value(self) -> Attribute | None:
        value, type = self.attrs["value"], self.results[0].type
        if isinstance(value, IntegerAttr) and isinstance(type, IntegerType):
            return IntegerAttr(resized(value.value, value.type, type), type)
        return value if isinstance(value, FloatAttr | DenseElementsAttr) and value.type is type else None


class _Nullary(Op):
    result = Result(VALUE)
    format = "attr-dict : type($result)"
    effects = Effect.NONE


class ZeroOp(_Nullary, name="llvm.mlir.zero"):
    """All bits zero: the null pointer, or a zeroed aggregate."""


class UndefOp(_Nullary, name="llvm.mlir.undef"):
    """An unspecified value."""


class PoisonOp(_Nullary, name="llvm.mlir.poison"):
    """A value that must not affect the program."""
