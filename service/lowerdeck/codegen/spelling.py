"""How LLVM IR spells types, symbols and constants."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence

from lowerdeck.dialects.llvm.attributes import PlaceholderAttr
from lowerdeck.dialects.llvm.constants import flatten, part_of, resized
from lowerdeck.dialects.llvm.types import FLOAT_NAMES, TOKEN, VOID, ArrayType, FuncType, PointerType, StructType
from lowerdeck.ir.attributes import ArrayAttr, ScalarAttr, StringAttr, SymbolRefAttr, quote, spell_name
from lowerdeck.ir.dense import DenseElementsAttr, DenseResourceAttr, require_data
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.types import BF16, F16, F32, F64, I1, FloatType, IntegerType, VectorType

PLACEHOLDERS = {"zero": "zeroinitializer", "undef": "undef", "poison": "poison"}
_LONGEST_DECIMAL = 256  # bits; decimal conversion takes quadratic time


class Untranslatable(Exception):
    """An op or a type that no pass has lowered."""


class TooManyElements(Exception):
    """A module's constants exceed the element limit."""


def spell_symbol(name: str) -> str:
    return f"@{spell_name(name)}"


def address_space(space: int) -> str:
    return f" addrspace({space})" if space else ""


class TypeNames(dict[Type, str]):
    """Spells each type once. `named` gathers the definitions of the named structs that were met."""

    def __init__(self) -> None:
        self.named: dict[str, str] = {}

    def __missing__(self, type: Type) -> str:
        self[type] = text = self._spell(type)
        return text

    def _spell(self, type: Type) -> str:
        if isinstance(type, IntegerType) and type.signedness == "signless":
            return type.text
        if isinstance(type, FloatType) and type.name in FLOAT_NAMES:
            return FLOAT_NAMES[type.name]
        if isinstance(type, PointerType):
            return "ptr" + address_space(type.space)
        if isinstance(type, VectorType) and type.rank == 1:
            return f"<{'vscale x ' * bool(type.scalable)}{type.size} x {self[type.element]}>"
        if isinstance(type, ArrayType):
            return f"[{type.size} x {self[type.element]}]"
        if isinstance(type, StructType):
            body = "opaque" if type.opaque else _braces(type, [self[field] for field in type.fields])
            return body if type.name is None else self._define(type.name, body)
        if isinstance(type, FuncType):
            return f"{self[type.result]} ({', '.join([self[t] for t in type.inputs] + ['...'] * type.variadic)})"
        if type is VOID:
            return "void"
        if type is TOKEN:
            return "token"
        raise Untranslatable

    def _define(self, name: str, body: str) -> str:
        spelled = "%" + spell_name(name.replace("\0", "") or "struct")
        return spelled if self.named.setdefault(spelled, body) == body else body


def _braces(type: StructType, members: Sequence[str]) -> str:
    text = f"{{ {', '.join(members)} }}" if members else "{}"
    return f"<{text}>" if type.packed else text


def mangle(type: Type) -> str:
    """The type as a suffix of an overloaded intrinsic's name."""
    if isinstance(type, VectorType):
        return f"{'nx' * bool(type.scalable)}v{type.size}{mangle(type.element)}"
    return f"p{type.space}" if isinstance(type, PointerType) else type.text


def spell_integer(value: int, type: IntegerType) -> str:
    if type is I1:
        return "true" if value else "false"
    return str(value) if value.bit_length() <= _LONGEST_DECIMAL else f"u0x{value & ((1 << type.width) - 1):X}"


def spell_float(bits: int, type: FloatType) -> str:
    if type in (F16, BF16):
        return f"0x{'H' if type is F16 else 'R'}{bits:04X}"
    if type not in (F32, F64):
        return f"0xK{bits:020X}" if type.width == 80 else f"0xL{bits & (2**64 - 1):016X}{bits >> 64:016X}"
    (number,) = struct.unpack("<f" if type is F32 else "<d", (bits % 2**type.width).to_bytes(type.width // 8, "little"))
    if math.isfinite(number) and float(decimal := f"{number:e}") == number:
        return decimal
    if type is F32:  # it is written as the double of the same value, NaN payloads included
        special = (bits >> 31 << 63) | (0x7FF << 52) | ((bits & 0x7F_FFFF) << 29)
        bits = int.from_bytes(struct.pack("<d", number), "little") if math.isfinite(number) else special
    return f"0x{bits:016X}"


class Constants:
    """Spells constants, and counts the elements that splats and repeated uses of resources expand to."""

    def __init__(
        self, types: TypeNames, symbol: Callable[[str], str], loc: Callable[[], Location], max_elements: int
    ) -> None:
        self._loc = loc
        self._written: set[object] = set()
        self._types = types
        self._symbol = symbol
        self._room = max_elements

    def expand(self, elements: int) -> None:
        self._room -= elements
        if self._room < 0:
            raise TooManyElements

    def count_use(self, value: DenseElementsAttr) -> None:
        """Counts a use of a resource. The first is free, as the input holds its data; each further use is a copy."""
        if isinstance(value, DenseResourceAttr) and not value.is_splat:
            self.expand(value.size * (value.resource in self._written))
            self._written.add(value.resource)

    def spell(self, value: Attribute, type: Type) -> str:
        if isinstance(value, ScalarAttr):
            return _scalar(value.raw, value.type, type)
        if isinstance(value, DenseElementsAttr):
            return self._dense(value, type)
        if isinstance(value, StringAttr):
            return f"c{quote(value.value)}"
        if isinstance(value, SymbolRefAttr):
            return self._symbol(value.root)
        if isinstance(value, PlaceholderAttr):
            return self.placeholder(value.kind, type)
        require_data(value, self._loc())
        assert isinstance(value, ArrayAttr)
        members = zip(value.items, member_types(type), strict=True)
        return self.aggregate(type, [self.spell(item, member) for item, member in members])

    def placeholder(self, kind: str, type: Type) -> str:
        return "null" if kind == "zero" and isinstance(type, PointerType) else PLACEHOLDERS[kind]

    def aggregate(self, type: Type, members: Sequence[str]) -> str:
        types = self._types
        if isinstance(type, StructType):
            return _braces(type, [f"{types[t]} {text}" for t, text in zip(type.fields, members, strict=True)])
        assert isinstance(type, ArrayType | VectorType)
        element = types[type.element]
        body = f"{element} " * bool(members) + f", {element} ".join(members)
        return f"<{body}>" if isinstance(type, VectorType) else f"[{body}]"

    def _dense(self, value: DenseElementsAttr, type: Type) -> str:
        if value.is_zero:
            return "zeroinitializer"
        self.count_use(value)
        size, element = flatten(type)
        scalar, written = part_of(element) or element, value.scalar
        levels: list[ArrayType | VectorType] = []
        while isinstance(type, ArrayType | VectorType):
            levels.append(type)
            type = type.element
        spelled = {raw: _scalar(raw, written, scalar) for raw in set(value.values)}
        items = [spelled[raw] for raw in value.values]
        if scalar is not element:
            items = [self.aggregate(element, items[i : i + 2]) for i in range(0, len(items), 2)]
        if value.is_splat:
            self.expand(size * (1 + len(items[0]) // 32))
        for level in reversed(levels):
            if not value.is_splat:
                items = [self.aggregate(level, items[i : i + level.size]) for i in range(0, len(items), level.size)]
            elif isinstance(level, VectorType):
                items = [f"splat ({self._types[scalar]} {items[0]})"]
            else:
                items = [self.aggregate(level, items * level.size)]
        return items[0]


def member_types(type: Type) -> Sequence[Type]:
    assert isinstance(type, ArrayType | VectorType | StructType)
    return type.fields if isinstance(type, StructType) else [type.element] * type.size


def _scalar(raw: int, written: Type, type: Type) -> str:
    if isinstance(type, FloatType):
        return spell_float(raw, type)
    assert isinstance(type, IntegerType)
    return spell_integer(raw if written is type else resized(raw, written, type), type)
