"""Reads POSIX extended regular expressions, in LLVM's dialect. They match bytes, and `.` does not match a newline."""

from __future__ import annotations

import re
import string
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

from lowerdeck.lit.outcomes import Broken, Unsupported

MAX_COUNT = 255  # LLVM's
MAX_DEPTH = 100
MAX_SIZE = 100_000  # once the counts are written out


class Anchor(Enum):
    LINE_START = auto()
    LINE_END = auto()
    WORD_START = auto()
    WORD_END = auto()


@dataclass(frozen=True, eq=False, slots=True)
class Choice:
    branches: tuple[Regex, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Loop:
    """Its body, once or more."""

    body: Regex


Bytes = frozenset[int]
"""Any one of these."""
Node = Bytes | Anchor | Choice | Loop
Regex = tuple[Node, ...]

NEWLINE = ord("\n")
WORD = frozenset(f"{string.ascii_letters}{string.digits}_".encode())
_IN_A_LINE = frozenset(range(256)) - {NEWLINE}
_GRAPHIC = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "blank": " \t",
    "cntrl": "".join(map(chr, [*range(1, 32), 127])),
    "digit": string.digits,
    "graph": _GRAPHIC,
    "lower": string.ascii_lowercase,
    "print": f"{_GRAPHIC} ",
    "punct": string.punctuation,
    "space": string.whitespace,
    "upper": string.ascii_uppercase,
    "xdigit": string.hexdigits,
}
_ANCHORS = {"^": Anchor.LINE_START, "$": Anchor.LINE_END, "[[:<:]]": Anchor.WORD_START, "[[:>:]]": Anchor.WORD_END}
_REPETITION = re.compile(r"[*+?]|\{(?=[0-9])")
_COUNTS = re.compile(r"0*([0-9]{1,3})(?:(,)(?:0*([0-9]{1,3}))?)?\}")
_SHORTHANDS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


def literal(text: bytes, *, ignore_case: bool = False) -> Regex:
    return tuple([_one(byte, ignore_case) for byte in text])


@cache
def _one(byte: int, ignore_case: bool) -> Bytes:
    return _in_either_case(frozenset([byte])) if ignore_case else frozenset([byte])


def _in_either_case(members: Bytes) -> Bytes:
    return members.union(bytes(members).swapcase())


@cache
def parse_regex(source: str, *, ignore_case: bool = False) -> Regex:
    return _Reader(source, ignore_case).whole()


def refuse_adjacent_anchors(regex: Regex, after_boundary: bool = False) -> bool:
    """LLVM tests `^` and `$` ahead of word boundaries, so it misses a match that POSIX has. Is a boundary last?"""
    for node in regex:
        if isinstance(node, Choice):
            after_boundary = any([refuse_adjacent_anchors(branch, after_boundary) for branch in node.branches])  # noqa: C419
        elif isinstance(node, Loop):
            before, after_boundary = after_boundary, refuse_adjacent_anchors(node.body, after_boundary)
            if after_boundary and not before:
                refuse_adjacent_anchors(node.body, after_boundary)
        elif node in (Anchor.LINE_START, Anchor.LINE_END):
            if after_boundary:
                raise Unsupported("'^' or '$' right after a word boundary is not supported; leave the boundary out")
        else:
            after_boundary = isinstance(node, Anchor)
    return after_boundary


class _Reader:
    def __init__(self, source: str, ignore_case: bool) -> None:
        self._source, self._ignore_case = source, ignore_case
        self._text = source.encode(errors="surrogateescape").decode("latin-1")
        self._at = self._size = 0

    def whole(self) -> Regex:
        regex = self._alternatives(0)
        if self._at < len(self._text):
            raise self._invalid("a ')' has no '('")
        return regex

    def _invalid(self, problem: str) -> Broken:
        return Broken(f"the regular expression '{self._source[:100]}' is not valid: {problem}")

    def _sees(self, *texts: str) -> bool:
        return self._text.startswith(texts, self._at)

    def _accept(self, text: str) -> bool:
        found = self._sees(text)
        self._at += found * len(text)
        return found

    def _take(self, due: str) -> str:
        if self._at == len(self._text):
            raise self._invalid(f"it ends where {due} is due")
        self._at += 1
        return self._text[self._at - 1]

    def _alternatives(self, depth: int) -> Regex:
        if depth > MAX_DEPTH:
            raise self._invalid(f"it passes the fixed limit of {MAX_DEPTH} nested groups")
        branches = [self._branch(depth)]
        while self._accept("|"):
            branches.append(self._branch(depth))
        if len(branches) == 1:
            return branches[0]
        sets = [branch[0] for branch in branches if len(branch) == 1 and isinstance(branch[0], frozenset)]
        return (frozenset().union(*sets),) if len(sets) == len(branches) else (Choice(tuple(branches)),)

    def _branch(self, depth: int) -> Regex:
        nodes: list[Node] = []
        is_empty = True
        while self._at < len(self._text) and not self._sees("|", ")"):
            is_caret, size = self._sees("^"), self._size
            atom = self._atom(depth)
            least, most = (1, 1) if is_caret else self._counts()
            self._size = size + (self._size - size + 1) * max(least, most or 1)
            if self._size > MAX_SIZE:
                raise self._invalid(f"with its counts written out, it passes the fixed limit of {MAX_SIZE:,} parts")
            nodes += _repeated(atom, least, most)
            is_empty &= most == 0
        if is_empty:
            raise self._invalid("it is empty, or an alternative is")
        return tuple(nodes)

    def _atom(self, depth: int) -> Regex:
        if _REPETITION.match(self._text, self._at):
            raise self._invalid(f"a '{self._text[self._at]}' has nothing to repeat")
        for spelling, anchor in _ANCHORS.items():
            if self._accept(spelling):
                return (anchor,)
        first = self._take("more")
        if first == "(":
            group = () if self._sees(")") else self._alternatives(depth + 1)
            self._take("a ')'")
            return group
        if first in ".[":
            return (_IN_A_LINE if first == "." else self._bracket(),)
        if first == "\\":
            first = self._take("a character")
            if first in "123456789" or (first == "g" and self._sees("{")):
                raise Unsupported("a back reference is not supported; write [[NAME:regex]] and then [[NAME]]")
        return (_one(ord(first), self._ignore_case),)

    def _counts(self) -> tuple[int, int | None]:
        if not _REPETITION.match(self._text, self._at):
            return 1, 1
        if (operator := self._take("more")) in _SHORTHANDS:
            return _SHORTHANDS[operator]
        if match := _COUNTS.match(self._text, self._at):
            self._at, least = match.end(), int(match[1])
            most = int(match[3]) if match[3] else None if match[2] else least
            if least <= (MAX_COUNT if most is None else most) <= MAX_COUNT:
                return least, most
        raise self._invalid(f"a count is {{m}}, {{m,}} or {{m,n}}, with m <= n <= {MAX_COUNT}, and no '}}' next to it")

    def _bracket(self) -> Bytes:
        is_negated = self._accept("^")
        members = {ord(self._take("more"))} if self._sees("]", "-") else set()
        while not self._sees("]", "-]"):
            members.update(self._bracket_term())
        members.update(b"-" * self._accept("-"))
        self._accept("]")
        listed = _in_either_case(frozenset(members)) if self._ignore_case else frozenset(members)
        return _IN_A_LINE - listed if is_negated else listed

    def _bracket_term(self) -> bytes:
        if self._accept("[:"):
            name = self._up_to(":]")
            if name not in _CLASSES:
                raise self._invalid(f"there is no class [:{name[:40]}:]")
            return _CLASSES[name].encode()
        if self._sees("[=") and not self._sees("[=-", "[=]"):
            self._accept("[=")
            return bytes([self._collating_element("=]")])
        if self._sees("-", "[="):
            raise self._invalid("a '-' in brackets must be first, last or in a range")
        first = last = self._bracket_symbol()
        if not self._sees("-]") and self._accept("-"):
            last = self._bracket_symbol()
        if max(first, last) > 127 and first != last:
            raise Unsupported("a range of characters beyond ASCII is not supported")
        if first > last:
            raise self._invalid(f"the range {chr(first)}-{chr(last)} runs backwards")
        return bytes(range(first, last + 1))

    def _bracket_symbol(self) -> int:
        return self._collating_element(".]") if self._accept("[.") else ord(self._take("a ']'"))

    def _collating_element(self, closing: str) -> int:
        if len(name := self._up_to(closing)) == 1:
            return ord(name)
        if re.fullmatch(r"[A-Za-z][\w-]+", name):
            raise Unsupported(f"the name of a character, such as '{name[:40]}', is not supported in brackets")
        raise self._invalid(f"'{name[:40]}' is not one character")

    def _up_to(self, closing: str) -> str:
        start, end = self._at, self._text.find(closing, self._at)
        if end < 0:
            raise self._invalid(f"it ends where a '{closing}' is due")
        self._at = end + len(closing)
        return self._text[start:end]


def _repeated(body: Regex, least: int, most: int | None) -> Regex:
    """The parts are in LLVM's order, as each takes the longest text that it can, from left to right."""
    if most == 0:
        return ()
    if least == 0:
        return (Choice((_repeated(body, 1, most), ())),)
    if most is None:
        return (*body * (least - 1), Loop(body))
    return body * (least - 1) + (Choice((body, ())),) * (most - least) + body
