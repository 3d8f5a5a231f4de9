"""Splits MLIR text into tokens. A token is its own text; the empty string ends the input.

The exception is the body of a large constant, which is one `Bulk` token that points into the text.
"""

from __future__ import annotations

import binascii
import bisect
import copy
import re
from collections.abc import Iterator
from functools import cached_property

from lowerdeck.ir.attributes import LocationAttr
from lowerdeck.ir.location import Location, Position

# Dimensions are lexed with their opening bracket, as in `<4x?x`, since `0xf32` would pass for a hex number.
_TOKEN = re.compile(
    r"""(?: \s++ | //[^\n]*+ )*+
    (   %[\w$.-]++ (?:\#\d++)?
      | dense\s*+<
      | [A-Za-z_][\w$.]*+
      | [(),:=\[\]}>]
      | < (?: \s*+ (?: \d++ | [?*] | \[\s*+\d++\s*+\] ) \s*+ x )++
      | 0x[0-9A-Fa-f]++
      | \d++ (?: \.\d*+ (?:[eE][-+]?\d++)? )?
      | -> | \.\.\. | \{-\# | \#-\}
      | [\^\#!][\w$.-]++
      | @[A-Za-z_][\w$.]*+
      | @?" (?: [^"\\\n]++ | \\. )*+ "?
      | \S
      | \Z
    )""",
    re.VERBOSE | re.ASCII,
)
BYTECODE_MAGIC = re.compile("ML[\xef\ufffd]R")

_BULK_SIZE = 1024  # characters
_IN_LIST = r"[-+0-9A-Za-z.,()\[\] \t\n]"
_LONG_HEX = rf'"0x[0-9A-Fa-f]{{{_BULK_SIZE}}}'
_LONG_DENSE = rf"(?<![\w$.%^\#!@-]) dense\s*+<\s*+ (?= {_LONG_HEX} | \[{_IN_LIST}{{{_BULK_SIZE}}} )"
_STRING = r'" (?: [^"\\\n]++ | \\. )*+ "?'
# Each passes over whole comments and strings, and stops where a bulk token may start.
_TO_DENSE = re.compile(
    rf"""(?: [^"/d{{]++ | //[^\n]*+ | {_STRING} | (?! {_LONG_DENSE} | \{{-\# ) . )*+
         (?: {_LONG_DENSE} | (?P<section> \{{-\# ) )""",
    re.VERBOSE | re.ASCII,
)
_TO_BLOB = re.compile(
    rf"""(?: [^"/:\#]++ | //[^\n]*+ | {_STRING} | (?! :\s*+{_LONG_HEX} | \#-\}} ) . )*+
         (?: :\s*+ | (?P<section> \#-\}} ) )""",
    re.VERBOSE | re.ASCII,
)
_LIST = re.compile(rf"{_IN_LIST}*+")
_NEWLINE = re.compile("\n")


class Bulk(str):
    """A long hex string or list in `dense<...>`, or a long blob. As a string it is only the start of that text."""

    __slots__ = ("end", "start")
    start: int
    end: int

    @staticmethod
    def at(text: str, start: int, end: int) -> Bulk:
        token = Bulk(text[start : start + 64] + "...")
        token.start, token.end = start, end
        return token


def token_length(token: str) -> int:
    return token.end - token.start if isinstance(token, Bulk) else len(token)


def with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


class Source:
    """The submitted text. Positions are found only if something asks for one."""

    def __init__(self, text: str) -> None:
        self.text = text = with_plain_newlines(text.removeprefix("\ufeff"))
        self._span = (0, len(self.text))
        self.annotated: dict[int, Location] = {}  # by token: the ops that a `loc(...)` follows
        self.bulk = list(_find_bulk(self.text)) if len(text) > _BULK_SIZE and ("dense" in text or "{-#" in text) else []

    def inside(self, token: Bulk) -> Source:
        """A source of the tokens within a bulk list and the `>` after it, at their places in the whole text."""
        part = copy.copy(self)
        vars(part).pop("_starts", None)
        part._span, part.bulk = (token.start, token.end + 1), []
        return part

    def _stretches(self) -> Iterator[tuple[int, int, Bulk | None]]:
        """Each range of ordinary text, and the bulk token after it."""
        start, end = self._span
        for token in self.bulk:
            yield start, token.start, token
            start = token.end
        yield start, end, None

    def tokenize(self) -> list[str]:
        tokens: list[str] = []
        for start, end, bulk in self._stretches():
            tokens += _TOKEN.findall(self.text, start, end)
            if bulk is not None:
                while not tokens[-1]:
                    tokens.pop()
                tokens.append(bulk)
        tokens += ("", "")  # The spare end markers let the parser look ahead without bounds checks.
        return tokens

    @cached_property
    def _starts(self) -> list[int]:
        starts: list[int] = []
        for start, end, bulk in self._stretches():
            starts += [match.start(1) for match in _TOKEN.finditer(self.text, start, end)]
            if bulk is not None:  # It takes the place of the end markers.
                starts[bisect.bisect_left(starts, end) :] = [end]
        return starts

    @cached_property
    def _line_starts(self) -> list[int]:
        hex_strings = [token for token in self.bulk if token[0] == '"']  # They hold no line break.
        edges = [0, *(edge for token in hex_strings for edge in (token.start, token.end)), len(self.text)]
        ranges = zip(edges[::2], edges[1::2], strict=True)
        return [0, *(match.end() for start, end in ranges for match in _NEWLINE.finditer(self.text, start, end))]

    def offset(self, token: int) -> int:
        return self._starts[min(token, len(self._starts) - 1)]

    def position(self, token: int, /) -> Position:
        return self.position_at(self.offset(token))

    def position_at(self, offset: int) -> Position:
        line = bisect.bisect_right(self._line_starts, offset)
        return Position(line, offset - self._line_starts[line - 1] + 1)

    def annotation_at(self, position: Position) -> LocationAttr | None:
        """The `loc(...)` of the op that starts there."""
        if not self.annotated or not 1 <= position.line <= len(self._line_starts):
            return None
        token = bisect.bisect_left(self._starts, self._line_starts[position.line - 1] + self.index_in_line(position))
        return self.annotated[token].annotation if token in self.annotated else None

    def index_in_line(self, position: Position) -> int:
        """Where the position is in the string that `line` gives."""
        return position.column - 1

    def between(self, start: int, end: int) -> str:
        """The text as it was written, which `text` may abridge."""
        return self.text[start:end]

    def decode_hex(self, start: int, end: int) -> bytes:
        return binascii.a2b_hex(self.text[start:end])

    def line(self, number: int) -> str:
        starts = self._line_starts
        if not 1 <= number <= len(starts):
            return ""
        return self.text[starts[number - 1] : starts[number] - 1 if number < len(starts) else None]


def _find_bulk(text: str) -> Iterator[Bulk]:
    """A hex string's end is found by `str.find`, which is many times as fast as a regex."""
    at, pattern = 0, _TO_DENSE
    while found := pattern.match(text, at):
        at = found.end()
        if found["section"]:
            pattern = _TO_BLOB if pattern is _TO_DENSE else _TO_DENSE
            continue
        if text[at] == '"':
            end = text.find('"', at + 1) + 1
            is_plain = end > 0 and text.find("\n", at, end) < 0 and text.find("\\", at, end) < 0
        else:
            listed = _LIST.match(text, at)
            assert listed is not None
            end = listed.end()
            is_plain = text.startswith(">", end)
        if is_plain:
            yield Bulk.at(text, at, end)
            at = end
