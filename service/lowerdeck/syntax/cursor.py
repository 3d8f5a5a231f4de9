"""The parser's lowest layer: punctuation, keywords, numbers, strings and lists."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

from lowerdeck.ir.attributes import string_bytes
from lowerdeck.ir.diagnostics import CompileError, LimitExceeded, did_you_mean
from lowerdeck.ir.location import Location
from lowerdeck.syntax.lexer import Source

T = TypeVar("T")

MAX_LITERAL_DIGITS = 20_000  # reading a decimal takes time quadratic in its length
CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}


@dataclass(frozen=True)
class ParseOptions:
    allow_unregistered: bool = False
    max_nesting: int = 200
    max_expanded_size: int = 64 << 20  # characters that all uses of aliases may stand for
    on_tolerated: Callable[[CompileError], None] | None = None  # called for text that only upstream refuses


def is_keyword(token: str) -> bool:
    return token[:1].isascii() and (token[:1].isalpha() or token[:1] == "_") and token[-1] != "<"


def is_number(token: str) -> bool:
    return "0" <= token[:1] <= "9"


class Cursor:
    def __init__(self, source: Source, options: ParseOptions) -> None:
        self.source = source
        self.options = options
        self.tokens = source.tokenize()
        self.pos = 0
        self.depth = 0
        self.deepest = 0

    @property
    def token(self) -> str:
        return self.tokens[self.pos]

    def peek(self, ahead: int = 1) -> str:
        return self.tokens[self.pos + ahead]

    def advance(self) -> str:
        token = self.tokens[self.pos]
        self.pos += bool(token)
        return token

    def accept(self, token: str) -> bool:
        if self.tokens[self.pos] == token:
            self.pos += 1
            return True
        return False

    def expect(self, token: str, purpose: str = "") -> None:
        if self.tokens[self.pos] != token:
            raise self.expected(f"'{token}' {purpose}".rstrip(), follows=not is_keyword(token))
        self.pos += 1

    def loc(self, at: int | None = None) -> Location:
        return Location(self.source, self.pos if at is None else at)

    def error(
        self, message: str, at: int | None = None, *, code: str = "syntax_error", hint: str | None = None
    ) -> CompileError:
        return CompileError(code, message, self.loc(at), hint=hint)

    def expected(self, what: str, *, follows: bool = True, hint: str | None = None) -> CompileError:
        """A syntax error. With `follows`, it points at the previous token if the next is on a later line."""
        token, loc = self.token, self.loc()
        is_stray = len(token) == 1 and not (token.isascii() and token.isprintable())
        if is_stray:
            name = unicodedata.name(token, "").lower() or "a control character"
            return self.error(f"unexpected character U+{ord(token):04X} ({name})", hint="MLIR is plain text")
        if self.pos and (follows or not token):
            end = self.source.position_at(self.source.offset(self.pos - 1) + len(self.tokens[self.pos - 1]))
            if end.line != loc.position.line:
                loc = Location.at(*end)
        found = f"'{token[:40]}'" if token else "the end of the input"
        return CompileError("syntax_error", f"expected {what}, found {found}", loc, hint=hint)

    def enter(self, levels: int = 1) -> None:
        """Pair with `leave` around anything that can nest."""
        self.depth += levels
        if self.depth > self.deepest:
            self.deepest = self.depth
            if self.depth > self.options.max_nesting:
                raise self.too_deep()

    def leave(self, levels: int = 1) -> None:
        self.depth -= levels

    def tolerate(self, message: str, at: int) -> None:
        if self.options.on_tolerated is not None:
            self.options.on_tolerated(self.error(message, at))

    def too_deep(self) -> LimitExceeded:
        message = f"nesting passes the limit of {self.options.max_nesting} levels (LOWERDECK_NESTING)"
        return LimitExceeded(message, self.loc())

    def keyword(self, what: str = "a keyword") -> str:
        if not is_keyword(self.token):
            raise self.expected(what)
        return self.advance()

    def one_of(self, choices: Collection[str]) -> str:
        """A keyword from a set; it may be in quotes."""
        word = self.token.strip('"')
        if word not in choices:
            listed = ", ".join(list(choices)[:20])
            raise self.expected(f"one of {listed}", follows=False, hint=did_you_mean(word, choices))
        self.pos += 1
        return word

    def accept_one_of(self, choices: Collection[str]) -> str | None:
        return self.advance() if self.token in choices else None

    def at_integer(self) -> bool:
        return is_number(self.peek() if self.token == "-" else self.token)

    def unsigned_integer(self, what: str = "an integer") -> int:
        token = self.token
        if not is_number(token) or "." in token:
            raise self.expected(what, follows=False)
        if len(token) > MAX_LITERAL_DIGITS:
            raise LimitExceeded(f"a number passes the limit of {MAX_LITERAL_DIGITS} digits", self.loc())
        self.pos += 1
        return int(token, 16) if token.startswith("0x") else int(token)

    def integer(self, what: str = "an integer", *, bits: int | None = 64) -> int:
        """A signed integer that fits in `bits`."""
        start = self.pos
        value = -self.unsigned_integer(what) if self.accept("-") else self.unsigned_integer(what)
        if bits is not None and not -(1 << (bits - 1)) <= value < 1 << (bits - 1):
            raise self.error(f"this number does not fit in {bits} signed bits", start)
        return value

    def string(self) -> str:
        if not self.token.startswith('"'):
            raise self.expected("a string in quotes")
        return self.unquote(self.token)

    def unquote(self, literal: str) -> str:
        """Consume the current token, whose string part is `literal`."""
        match = _STRING.fullmatch(literal)
        if match is None:
            raise self.error("this string has no closing quote", hint=r"write a line break in a string as \n")
        body = match[1]
        if "\\" in body:
            body = _ESCAPE.sub(self._unescape, string_bytes(body)).decode("utf-8", "surrogateescape")
        self.pos += 1
        return body

    def _unescape(self, match: re.Match[bytes]) -> bytes:
        if len(match[1]) == 2:
            return bytes([int(match[1], 16)])
        if match[1] not in _NAMED_ESCAPES:
            raise self.error("unknown escape in a string", hint=r"use \n, \t, \", \\ or two hex digits, as in \0A")
        return _NAMED_ESCAPES[match[1]]

    def at_symbol(self) -> bool:
        return self.token.startswith("@") and self.token != "@"

    def symbol_name(self) -> str:
        if not self.at_symbol():
            raise self.expected("a symbol name such as @name", follows=False)
        return self.unquote(self.token[1:]) if self.token[1] == '"' else self.advance()[1:]

    def separated(self, item: Callable[[], T]) -> list[T]:
        """One or more items with commas between."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def delimited(self, opener: str, item: Callable[[], T]) -> list[T]:
        """A list in brackets, which may be empty."""
        self.expect(opener)
        closer = CLOSERS[opener]
        if self.accept(closer):
            return []
        items = self.separated(item)
        if not self.accept(closer):
            raise self.expected(f"',' or '{closer}'")
        return items
