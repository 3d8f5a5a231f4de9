"""Prints a module that has just been read, with the names, locations and comments that it was written with.

The printer knows nothing of comments. Its output is parsed again, which gives each op's line in both texts, and each
comment is put beside the line that corresponds to its own. Comments keep their order, which CHECK lines depend on.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from lowerdeck.ir.location import Position
from lowerdeck.ir.operation import Operation
from lowerdeck.syntax.cursor import ParseOptions
from lowerdeck.syntax.lexer import Source
from lowerdeck.syntax.parser import parse_module
from lowerdeck.syntax.printer import PrintOptions, print_module

_LEXEME = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|//[^\n]*+|[{}]')
_MODULE = re.compile(r'"?(?:builtin\.)?module\b')


class _Comment(NamedTuple):
    line: int
    text: str
    follows_code: bool


class _Layout:
    """Where a text has its comments and braces."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.comments: list[_Comment] = []
        self._braces: list[Position] = []
        self._opener_after: list[int | None] = []  # for each brace: the one that is still open after it
        self._closers: dict[int | None, Position] = {}
        open_braces: list[int] = []
        for match in _LEXEME.finditer(source.text):
            lexeme, at = match[0], source.position_at(match.start())
            if lexeme.startswith("//"):
                follows_code = bool(source.line(at.line)[: at.column - 1].strip())
                self.comments.append(_Comment(at.line, lexeme.rstrip(), follows_code))
            elif lexeme in "{}":
                if lexeme == "{":
                    open_braces.append(len(self._braces))
                elif open_braces:
                    self._closers[open_braces.pop()] = at
                self._braces.append(at)
                self._opener_after.append(open_braces[-1] if open_braces else None)

    def closer_around(self, at: Position) -> Position | None:
        passed = bisect.bisect_left(self._braces, at)
        return self._closers.get(self._opener_after[passed - 1]) if passed else None

    def label_above(self, at: Position) -> Position | None:
        """The label of the block whose first op is here."""
        for number in range(at.line - 1, 0, -1):
            if (code := self.source.line(number).lstrip()) and not code.startswith("//"):
                return Position(number, 1) if code.startswith("^") else None
        return None

    def is_blank(self, line: int) -> bool:
        return line > 0 and not self.source.line(line).strip()


def print_upgraded(module: Operation, source: Source, options: ParseOptions) -> str:
    text = print_module(module, PrintOptions(debug_info=True, written_names=True))
    if "//" not in source.text or not (written := _Layout(source)).comments:
        return text
    printed = _Layout(Source(text))
    again = parse_module(printed.source, replace(options, max_nesting=options.max_nesting + 1))
    anchors = sorted(set(_anchors(module, written, again, printed)))
    return _merge(text.split("\n")[:-1], written, anchors, _header_size(written, anchors))


def _anchors(old: Operation, written: _Layout, new: Operation, printed: _Layout) -> Iterator[tuple[Position, int]]:
    """The ops, block labels and closing braces: each one's place as written, and its line as printed."""
    start, ops = old.loc.position, old.walk()
    is_written = _MODULE.match(written.source.line(start.line), start.column - 1)
    if is_written and not any(op.loc.position == start for op in ops[1:2]):
        yield start, new.loc.position.line
    for before, after in zip(ops[1:], new.walk()[1:], strict=False):
        source, target = before.loc.position, after.loc.position
        if any(_is_implied(op) for op in (before, after)):
            continue
        yield source, target.line
        if before.prev is None:
            for find in (_Layout.label_above, _Layout.closer_around):
                if (first := find(written, source)) and (second := find(printed, target)):
                    yield first, second.line


def _is_implied(op: Operation) -> bool:
    """Whether the text omits the op, as it may a terminator. Such an op has its parent's location."""
    parent = op.parent_op
    return parent is not None and parent.parent_op is not None and parent.loc.position == op.loc.position


def _header_size(written: _Layout, anchors: list[tuple[Position, int]]) -> int:
    """How many comments stay at the top: all before the code, except a last paragraph attached to the first op."""
    lines, comments = written.source.text.split("\n"), written.comments
    first_code = next((n for n, line in enumerate(lines, 1) if line.strip()[:2] not in ("", "//")), len(lines) + 1)
    leading = size = sum(comment.line < first_code for comment in comments)
    if anchors and anchors[0][0].line == first_code:
        while size and comments[size - 1].line == first_code - 1 - (leading - size):
            if "RUN:" in comments[size - 1].text:
                break
            size -= 1
    return size or leading


def _merge(lines: list[str], written: _Layout, anchors: list[tuple[Position, int]], header_size: int) -> str:
    end, floor = len(lines) + 1, 1  # no comment may go above the line `floor`
    above: dict[int, list[_Comment]] = {1: written.comments[:header_size]}
    beside: dict[int, str] = {}
    for comment in written.comments[header_size:]:
        if comment.follows_code and (line := _line_beside(comment, anchors)) >= floor:
            beside[line], floor = comment.text, line + 1
            continue
        following = bisect.bisect_left(anchors, ((comment.line + 1, 0), 0))
        floor = max(floor, anchors[following][1] if following < len(anchors) else end)
        above.setdefault(floor, []).append(comment)
    merged: list[str] = []
    for number, code in enumerate([*lines, ""], 1):
        indent = " " * (len(code) - len(code.lstrip()) + 2 * code.lstrip().startswith("}"))
        for comment in above.get(number, ()):
            if merged and not merged[-1].endswith("{") and written.is_blank(comment.line - 1):
                merged.append("")
            merged.append(indent + comment.text)
        if above.get(number) and number < end and written.is_blank(above[number][-1].line + 1):
            merged.append("")
        merged.append(f"{code}  {beside[number]}" if number in beside else code)
    return "\n".join(merged)


def _line_beside(comment: _Comment, anchors: list[tuple[Position, int]]) -> int:
    """The output line of the first op on the comment's line, else of the op that its line continues, else 0."""
    index = bisect.bisect_left(anchors, ((comment.line, 0), 0))
    if index < len(anchors) and anchors[index][0].line == comment.line:
        index = bisect.bisect_left(anchors, ((comment.line, anchors[index][0].column + 1), 0))
    return anchors[index - 1][1] if index else 0
