"""What stands between `[[#` and `]]`: a format, a variable to define, and an expression to equal."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lowerdeck.lit.outcomes import Broken

MAX_BITS = 8192
MAX_DEPTH = 100
NAME = r"\$?[A-Za-z_][A-Za-z0-9_]*"
LINE = "@LINE"

_FORMAT = re.compile(r"[ \t]*%(?P<alternate>#)?(?:\.(?P<precision>[0-9]{1,4}))?(?P<letter>[udxX])?[ \t]*")
_NUMBER = r"0[xX][0-9a-fA-F]+|0[bB][01]+|0o[0-7]+|0[0-7]+|0(?![0-9])|[1-9][0-9]*"
_OPERAND = re.compile(rf"[ \t]*(?:(?P<name>{NAME}|{LINE}\b)|(?P<minus>-)?(?P<number>{_NUMBER}))")


class Format(NamedTuple):
    letter: str = "u"
    precision: int = 0
    prefix: str = ""

    @property
    def wildcard(self) -> str:
        letters = {"x": "a-f", "X": "A-F"}.get(self.letter, "")
        digits = f"([1-9{letters}][0-9{letters}]*)?[0-9{letters}]{{{self.precision}}}"
        return "-?" * (self.letter == "d") + self.prefix + (digits if self.precision else f"[0-9{letters}]+")

    def spell(self, value: int) -> str:
        if value < 0 and self.letter != "d":
            raise Broken(f"the value {value} is negative, which needs the format %d")
        digits = format(abs(value), self.letter.replace("u", "d"))
        return "-" * (value < 0) + self.prefix + digits.zfill(self.precision)

    def read(self, text: bytes) -> int:
        return _integer(text.decode(), 16 if self.letter in "xX" else 10)


@dataclass
class Declarations:
    """What the patterns so far say of each variable."""

    strings: set[str] = field(default_factory=set)
    formats: dict[str, Format] = field(default_factory=dict)
    first_lines: dict[str, int] = field(default_factory=dict)


def _divide(lhs: int, rhs: int) -> int:
    if rhs == 0:
        raise Broken("this expression divides by zero")
    return abs(lhs) // abs(rhs) * (1 if (lhs < 0) == (rhs < 0) else -1)


Function = Callable[[int, int], int]
_FUNCTIONS: dict[str, Function] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "min": min,
    "max": max,
}


@dataclass(frozen=True)
class Number:
    format: Format
    defines: str | None
    postfix: tuple[int | str | Function, ...]
    """The expression, of constants, variables and functions. It is empty if any number will do."""

    @property
    def uses(self) -> list[str]:
        return [term for term in self.postfix if isinstance(term, str)]

    def evaluate(self, numbers: Mapping[str, int]) -> int:
        stack: list[int] = []
        for term in self.postfix:
            if isinstance(term, str):
                if term not in numbers:
                    raise Broken(f"the numeric variable {term} is not defined here")
                stack.append(numbers[term])
            elif isinstance(term, int):
                stack.append(term)
            else:
                stack[-2:] = [_bounded(term(*stack[-2:]))]
        return stack[0]


def read_number(block: str, declarations: Declarations, line: int | None) -> Number:
    head, comma, rest = block.partition(",")
    written, rest = (head, rest) if comma and "(" not in head else ("%", block)
    spec = _FORMAT.fullmatch(written)
    if not spec or (spec["alternate"] and spec["letter"] not in ("x", "X")):
        raise Broken(f"'{written[:40]}' is no numeric format; write one such as %u, %d, %.8X or %#x")
    target, colon, expression = rest.partition(":") if ":" in rest else ("", "", rest)
    reader = _Reader(expression, declarations, line)
    postfix = reader.whole()
    format = Format(spec["letter"] or "u", int(spec["precision"] or 0), "0x" if spec["alternate"] else "")
    if not spec["letter"] and reader.formats:
        if len(reader.formats) > 1:
            raise Broken(f"the variables of '{expression[:40]}' differ in format; give one, as in [[#%u,...]]")
        [format] = reader.formats
    if not colon:
        return Number(format, None, postfix)
    name = target.strip(" \t")
    if not re.fullmatch(NAME, name):
        raise Broken(f"'{name[:40]}' is no name for a variable")
    if name in declarations.strings:
        raise Broken(f"{name} is a string variable already")
    if name not in declarations.formats and line is not None:
        declarations.first_lines[name] = line
    if declarations.formats.setdefault(name, format) != format:
        raise Broken(f"{name} had another format before")
    return Number(format, name, postfix)


class _Reader:
    def __init__(self, text: str, declarations: Declarations, line: int | None) -> None:
        self.formats: set[Format] = set()
        self._text, self._declarations, self._line = text.rstrip(" \t"), declarations, line
        self._at = 0
        self._postfix: list[int | str | Function] = []

    def whole(self) -> tuple[int | str | Function, ...]:
        if self._text:
            self._accept("==")
            self._sum(0)
        if self._at < len(self._text):
            raise self._unreadable("'+' or '-'")
        return tuple(self._postfix)

    def _unreadable(self, due: str) -> Broken:
        return Broken(f"in the expression '{self._text[:100]}', {due} is due at column {self._at + 1}")

    def _accept(self, token: str) -> bool:
        while self._text.startswith((" ", "\t"), self._at):
            self._at += 1
        found = self._text.startswith(token, self._at)
        self._at += found * len(token)
        return found

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._unreadable(f"'{token}'")

    def _sum(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise Broken(f"this expression passes the fixed limit of {MAX_DEPTH} nested brackets")
        self._operand(depth)
        while (adds := self._accept("+")) or self._accept("-"):
            self._operand(depth)
            self._postfix.append(operator.add if adds else operator.sub)

    def _operand(self, depth: int) -> None:
        if self._accept("("):
            self._sum(depth + 1)
            self._expect(")")
            return
        if not (match := _OPERAND.match(self._text, self._at)):
            raise self._unreadable("a number or a variable")
        self._at, name, digits = match.end(), match["name"], match["number"]
        if digits:
            value = _integer(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
            self._postfix.append(-value if match["minus"] else value)
        elif self._accept("("):
            if name not in _FUNCTIONS:
                raise Broken(f"there is no function '{name}'; there are {', '.join(_FUNCTIONS)}")
            for closing in ",)":
                self._sum(depth + 1)
                self._expect(closing)
            self._postfix.append(_FUNCTIONS[name])
        else:
            self._variable(name)

    def _variable(self, name: str) -> None:
        if self._line is not None and self._declarations.first_lines.get(name) == self._line:
            raise Broken(f"the numeric variable {name} cannot be used on the line that defines it")
        self.formats.add(self._declarations.formats.setdefault(name, Format()))
        self._postfix.append(self._line if name == LINE and self._line is not None else name)


def _integer(digits: str, base: int) -> int:
    return _bounded(int(digits, base) if len(digits) < MAX_BITS // 2 else 1 << MAX_BITS)


def _bounded(value: int) -> int:
    if value.bit_length() > MAX_BITS:
        raise Broken(f"a number passes the fixed limit of {MAX_BITS} bits")
    return value
