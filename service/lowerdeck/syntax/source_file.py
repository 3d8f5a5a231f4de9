"""A source whose large hex constants stay in its file until they are decoded.

Weights are nearly all of a model's text. So the middle of each long hex string is cut out of the bytes ahead of the
lexer, which sees a short one, and positions add the cuts back. The file is read in pieces and not mapped: a mapping
would count against the worker's address space, and its pages against the resident set.
"""

from __future__ import annotations

import binascii
import bisect
import io
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import BinaryIO, NamedTuple

from lowerdeck.ir.diagnostics import CompileError, LimitExceeded
from lowerdeck.ir.location import Location, Position
from lowerdeck.syntax.lexer import Source, with_plain_newlines

_PIECE_BYTES = 2**20
# What stays of a string: enough for the lexer to make a bulk token of it, and for an excerpt on either side.
_HEAD, _TAIL = 1031, 256
_LONG_HEX = re.compile(rb'"0x[0-9A-Fa-f]{%d}' % (_HEAD + _TAIL))
_LONGEST_MATCH = _HEAD + _TAIL + 3
_UNCUT = (
    re.compile(rb"dense\s*+<\s*+\[[-+0-9A-Za-z.,()\[\]\s]{1024,}+"),
    re.compile(rb'"0x[0-9A-Fa-f]{1024,}+"'),
)
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class TextLimits(NamedTuple):
    code_bytes: int
    """All but the large constants."""
    list_bytes: int
    """Large constants that are lists of numbers, which are held as text."""


class _Cut(NamedTuple):
    """Bytes of the file that the text leaves out."""

    start: int
    end: int


class FileSource(Source):
    def __init__(self, file: BinaryIO, pieces: Sequence[str], cuts: Sequence[_Cut]) -> None:
        """There is a cut between each two pieces."""
        super().__init__("".join(pieces))
        self._file = file
        self._cuts = cuts
        self._places = list(accumulate(map(len, pieces[:-1])))  # of the cuts, in the text
        self._left_out = [0, *accumulate(cut.end - cut.start for cut in cuts)]

    def cuts_in_constants(self) -> list[_Cut]:
        """The cuts inside constants. The others are in comments, or in strings that are not data."""
        strings = [token for token in self.bulk if token[0] == '"']
        return [self._cuts[index] for token in strings for index in self._cuts_within(token.start, token.end)]

    def position_at(self, offset: int) -> Position:
        line, column = super().position_at(offset)
        on_line = self._cuts_within(offset - column + 1, offset)
        return Position(line, column + self._left_out[on_line.stop] - self._left_out[on_line.start])

    def index_in_line(self, position: Position) -> int:
        if not 1 <= position.line <= len(self._line_starts):
            return position.column - 1
        start, index = self._line_starts[position.line - 1], position.column - 1
        for number in self._cuts_within(start, start + index):
            if (before := self._places[number] - start) > index:
                break
            index = max(before, index - (self._cuts[number].end - self._cuts[number].start))
        return index

    def between(self, start: int, end: int) -> str:
        pieces = []
        for index in self._cuts_within(start, end):
            pieces += [self.text[start : self._places[index]], _read(self._file, *self._cuts[index]).decode()]
            start = self._places[index]
        return "".join(pieces) + self.text[start:end]

    def decode_hex(self, start: int, end: int) -> bytes:
        if not (within := self._cuts_within(start, end)):
            return super().decode_hex(start, end)
        (cut,), place = self._cuts[within.start : within.stop], self._places[within.start]
        first, last = cut.start - (place - start), cut.end + (end - place)
        data = io.BytesIO()  # whose `getvalue` makes no copy
        data.seek((last - first) // 2 - 1)
        data.write(b"\0")
        data.seek(0)
        for at in range(first, last, _PIECE_BYTES):
            data.write(binascii.a2b_hex(_read(self._file, at, min(at + _PIECE_BYTES, last))))
        return data.getvalue()

    def _cuts_within(self, start: int, end: int) -> range:
        return range(bisect.bisect_right(self._places, start), bisect.bisect_right(self._places, end))


def read_source(file: BinaryIO, limits: TextLimits) -> Source:
    """`file` must be seekable, and stay open for as long as the source is parsed."""
    size = file.seek(0, io.SEEK_END)
    cuts = list(_find_cuts(file, size, limits))
    source = _without(cuts, file, size, limits)
    if len(kept := source.cuts_in_constants()) < len(cuts):
        source = _without(kept, file, size, limits)
    _check_size(source, limits)
    return source


def _check_size(source: Source, limits: TextLimits) -> None:
    text = source.text
    constants = sum(token.end - token.start for token in source.bulk)
    if (len(text) if text.isascii() else len(text.encode(errors="replace"))) - constants > limits.code_bytes:
        raise _too_much_code(limits)


def text_source(text: str, limits: TextLimits) -> Source:
    """Under the same limits as a file."""
    if len(text) * (1 if text.isascii() else 4) <= limits.code_bytes:
        return Source(text)
    return read_source(io.BytesIO(text.encode(errors="replace")), limits)


def _too_much_code(limits: TextLimits) -> LimitExceeded:
    message = f"the IR passes the limit of {limits.code_bytes:,} bytes (LOWERDECK_IR_BYTES)"
    hint = 'large constants do not count if they are written in hex, as dense<"0x..."> or dense_resource'
    return LimitExceeded(message, hint=hint)


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _find_cuts(file: BinaryIO, size: int, limits: TextLimits) -> Iterator[_Cut]:
    """Stops as soon as there is too much text outside them."""
    start, at, piece, in_strings = 0, 0, b"", 0
    while True:
        if at - in_strings > sum(limits):
            raise _too_much_code(limits)
        if found := _LONG_HEX.search(piece, at - start):
            opening = start + found.start()
            at, is_closed = _end_of_string(file, start + found.end())
            if is_closed:
                in_strings += at - opening
                yield _Cut(opening + _HEAD, at - _TAIL)
        elif start + len(piece) >= size:
            return
        else:
            start = at = max(at, start + len(piece) - _LONGEST_MATCH)
            piece = _read(file, start, start + _PIECE_BYTES)
            if len(piece) < _PIECE_BYTES:  # also if the file has shrunk
                size = start + len(piece)


def _end_of_string(file: BinaryIO, at: int) -> tuple[int, bool]:
    """Its closing quote, if only plain characters come first. Whether they are digits is found as they are decoded."""
    size = 2**12
    while piece := _read(file, at, at + size):
        inside, quote, _ = piece.partition(b'"')
        if not inside.isascii() or b"\n" in inside or b"\r" in inside or b"\\" in inside:
            break
        at += len(inside)
        if quote:
            return at, True
        size = min(2 * size, _PIECE_BYTES)
    return at, False


def _without(cuts: Sequence[_Cut], file: BinaryIO, size: int, limits: TextLimits) -> FileSource:
    allowed = limits.code_bytes + len(cuts) * (_HEAD + _TAIL + 1)
    edges = [0, *(edge for cut in cuts for edge in cut), size]
    stretches = list(zip(edges[::2], edges[1::2], strict=True))
    excess = sum(end - start for start, end in stretches) - allowed
    if excess > limits.list_bytes:
        raise _too_much_code(limits)
    pieces = [_read(file, start, end) for start, end in stretches]
    if excess > 0 and excess > sum(_size_of_constants(piece) for piece in pieces):
        raise _too_much_code(limits)
    texts = [with_plain_newlines(piece.decode(errors="surrogateescape")) for piece in pieces]
    texts[0] = texts[0].removeprefix("\ufeff")
    source = FileSource(file, texts, cuts)
    if not source.text.isascii() and (found := _NOT_UTF8.search(source.text)):
        if pieces[0].startswith(b"ML\xefR"):
            return FileSource(file, ["ML\xefR"], [])  # for the parser to explain
        message = f"byte 0x{ord(found[0]) - 0xDC00:02x} is not UTF-8"
        loc = Location.at(*source.position_at(found.start()))
        raise CompileError("syntax_error", message, loc, hint="save the file as UTF-8 text")
    return source


def _size_of_constants(piece: bytes) -> int:
    """At least that of the large constants that are not cut. It is far quicker than the lexer's search."""
    return sum(found.end() - found.start() for pattern in _UNCUT for found in pattern.finditer(piece))
