"""LLVM's own type syntax, as it stood inside `!llvm<"...">`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from lowerdeck.dialects.llvm.types import (
    FLOAT_NAMES,
    MAX_ADDRESS_SPACE,
    MAX_INTEGER_WIDTH,
    VOID,
    ArrayType,
    FuncType,
    PointerType,
    StructType,
    is_value_type,
)
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import FloatType, IntegerType, VectorType
from lowerdeck.syntax.cursor import Cursor

T = TypeVar("T")

_TOKEN = re.compile(r"\w+|\.\.\.|\S", re.ASCII)
_INTEGER = re.compile(r"i([1-9][0-9]{0,6})")
_FLOATS = {old: FloatType(name) for name, old in FLOAT_NAMES.items()}


def scalar_named(word: str) -> Type | None:
    """`float` or `i32`"""
    match = _INTEGER.fullmatch(word)
    return IntegerType(int(match[1])) if match and int(match[1]) <= MAX_INTEGER_WIDTH else _FLOATS.get(word)


class QuotedType:
    """Reads the string at the cursor. `pointee` is that of the last pointer read, which is the outermost."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._at = cursor, cursor.pos
        self._words = ["", *reversed(_TOKEN.findall(cursor.string()))]
        self.pointee: Type | None = None
        self.type = self._type()
        self._expect("")

    def _expected(self, what: str) -> CompileError:
        found = f"'{self._words[-1][:40]}'" if self._words[-1] else "its end"
        return self._cursor.error(f"expected {what} in this LLVM type, found {found}", self._at)

    def _accept(self, word: str) -> bool:
        if self._words[-1] != word:
            return False
        self._words.pop()
        return True

    def _expect(self, word: str) -> None:
        if not self._accept(word):
            raise self._expected(f"'{word}'" if word else "nothing more")

    def _number(self, least: int, most: int) -> int:
        word = self._words[-1]
        if not (word.isascii() and word.isdigit() and len(word) < 20 and least <= int(word) <= most):
            raise self._expected(f"a number from {least} to {most}")
        return int(self._words.pop())

    def _list(self, item: Callable[[], T], closer: str) -> list[T]:
        items: list[T] = []
        while not self._accept(closer):
            if items:
                self._expect(",")
            items.append(item())
        return items

    def _type(self) -> Type:
        self._cursor.enter()
        type = self._base()
        while self._words[-1] in ("*", "addrspace") or (self._words[-1] == "(" and not isinstance(type, FuncType)):
            type = self._function(type) if self._accept("(") else self._pointer(type)
        self._cursor.leave()
        return type

    def _member(self) -> Type:
        type = self._type()
        if not is_value_type(type):
            raise self._cursor.error(f"there are no values of type {type}", self._at)
        return type

    def _function(self, result: Type) -> Type:
        inputs = self._list(lambda: None if self._accept("...") else self._member(), ")")
        return FuncType(result, tuple(type for type in inputs if type is not None), None in inputs)

    def _pointer(self, pointee: Type) -> Type:
        space = 0
        if self._accept("addrspace"):
            self._expect("(")
            space = self._number(0, MAX_ADDRESS_SPACE)
            self._expect(")")
        self._expect("*")
        self.pointee = pointee
        return PointerType(space)

    def _sequence(self, least: int, closer: str) -> tuple[int, Type]:
        size = self._number(least, 2**63 - 1)
        self._expect("x")
        element = self._member()
        self._expect(closer)
        return size, element

    def _base(self) -> Type:
        if self._accept("{"):
            return StructType(tuple(self._list(self._member, "}")))
        if self._accept("["):
            return ArrayType(*self._sequence(0, "]"))
        if self._accept("<"):
            if self._accept("{"):
                packed = StructType(tuple(self._list(self._member, "}")), True)
                self._expect(">")
                return packed
            size, element = self._sequence(1, ">")
            if isinstance(element, ArrayType | StructType | VectorType):
                raise self._cursor.error(f"a vector cannot hold {element}", self._at)
            return VectorType((size,), element)
        type = VOID if self._words[-1] == "void" else scalar_named(self._words[-1])
        if type is None:
            raise self._expected("a type")
        self._words.pop()
        return type
