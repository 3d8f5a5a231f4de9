"""Splits MLIR text into tokens. A token is its own text; the empty string ends the input."""

from __future__ import annotations

import bisect
import re
from functools import cached_property

from lowerdeck.ir.location import Position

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


class Source:
    """The submitted text. Positions are found only if something asks for one."""

    def __init__(self, text: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    def tokenize(self) -> list[str]:
        # The spare end markers let the parser look ahead without bounds checks.
        return [*_TOKEN.findall(self.text), "", ""]

    @cached_property
    def _starts(self) -> list[int]:
        return [match.start(1) for match in _TOKEN.finditer(self.text)]

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def offset(self, token: int) -> int:
        return self._starts[min(token, len(self._starts) - 1)]

    def position(self, token: int, /) -> Position:
        return self.position_at(self.offset(token))

    def position_at(self, offset: int) -> Position:
        line = bisect.bisect_right(self._line_starts, offset)
        return Position(line, offset - self._line_starts[line - 1] + 1)

    def line(self, number: int) -> str:
        starts = self._line_starts
        if not 1 <= number <= len(starts):
            return ""
        return self.text[starts[number - 1] : starts[number] - 1 if number < len(starts) else None]
