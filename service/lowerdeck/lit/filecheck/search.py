"""Finds the leftmost longest match, as POSIX asks, with no backtracking over a regular expression.

A set of positions in the text is the bits of an integer, so one step moves all of them past a part of the expression.
A loop takes each position once, which bounds the time by a polynomial. Only `Again` needs trial and error.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, groupby
from typing import NamedTuple

from lowerdeck.lit.filecheck.regex import NEWLINE, WORD, Anchor, Bytes, Choice, Loop, Node, Regex

FIRST_WINDOW = 256


class Again(NamedTuple):
    """The very text that an earlier piece matched."""

    piece: int


def search(pieces: Sequence[Regex | Again], text: bytes, start: int, end: int) -> list[int] | None:
    """Where each piece starts, and where the last ends. `^` and `$` also match at `start` and `end`."""
    expression = _Expression(pieces)
    size = FIRST_WINDOW
    if required := expression.required_text():
        if (found := text.find(required, start, end)) < 0:
            return None
        if not _has_newline(expression.nodes):
            start = max(start, text.rfind(b"\n", start, found) + 1)
        size += found - start + len(required)
    # The window grows until nothing beyond it could change the match, so that a near match is cheap in a long text.
    while True:
        window, is_whole = _Window(text[start : min(start + size, end)]), start + size >= end
        path = expression.match(window)
        if path and (is_whole or not window.runs_out(expression.nodes, (2 << path[0]) - 1)):
            return [start + path[index] for index in expression.bounds]
        if is_whole:
            return None
        size *= 4


class _Expression:
    def __init__(self, pieces: Sequence[Regex | Again]) -> None:
        parts: list[Regex] = []
        for piece in pieces:
            parts.append((Choice((parts[piece.piece],)),) if isinstance(piece, Again) else piece)
        self.nodes = tuple(node for part in parts for node in part)
        self.bounds = list(accumulate(map(len, parts), initial=0))
        self._copies = {
            self.bounds[index]: (self.bounds[piece.piece], self.bounds[piece.piece + 1])
            for index, piece in enumerate(pieces)
            if isinstance(piece, Again)
        }

    def required_text(self) -> bytes:
        single = [min(node) if isinstance(node, frozenset) and len(node) == 1 else -1 for node in self.nodes]
        runs = [bytes(run) for is_text, run in groupby(single, lambda byte: byte >= 0) if is_text]
        return max(runs, key=len, default=b"")

    def match(self, window: _Window) -> list[int] | None:
        """The position before each node, and after the last."""
        viable = self._viable(window, window.everywhere)
        visited: set[tuple[int, ...]] = set()
        for start in _ascending(viable[0]):
            furthest = window.advance(self.nodes, 1 << start).bit_length() - 1
            if not self._copies:  # then that end is certain, and the first path leads to it
                return next(self._paths(window, start, self._viable(window, 1 << furthest), visited))
            best = None
            for path in self._paths(window, start, viable, visited):
                best = path if best is None or path[-1] > best[-1] else best
                if path[-1] == furthest:
                    break
            if best:
                return best
        return None

    def _viable(self, window: _Window, ends: int) -> list[int]:
        """For each node, the positions from which it and the rest lead to one of `ends`."""
        return list(accumulate(reversed(self.nodes), window.retreat, initial=ends))[::-1]

    def _paths(
        self, window: _Window, start: int, viable: Sequence[int], visited: set[tuple[int, ...]]
    ) -> Iterator[list[int]]:
        """Those come first in which earlier nodes take longer texts."""
        path: list[int] = []
        untried = [1 << start]
        while untried:
            index = len(untried) - 1
            if not untried[index]:
                untried.pop()
                continue
            position = untried[index].bit_length() - 1
            untried[index] ^= 1 << position
            path[index:] = [position]
            needed = [
                path[bound] for at, span in self._copies.items() if at >= index for bound in span if bound < index
            ]
            if (state := (index, position, *needed)) in visited:
                continue
            visited.add(state)
            if index == len(self.nodes):
                yield path.copy()
                continue
            ends = window.advance(self.nodes[index : index + 1], 1 << position) & viable[index + 1]
            if span := self._copies.get(index):
                copied = window.text[path[span[0]] : path[span[1]]]
                ends &= window.text.startswith(copied, position) << position + len(copied)
            untried.append(ends)


@dataclass(slots=True)
class _Visits:
    """The positions at which a part has been entered, and the same for the parts in it."""

    entered: int = 0
    inner: dict[int, _Visits] = field(default_factory=dict)

    def of(self, index: int) -> _Visits:
        return self.inner.get(index) or self.inner.setdefault(index, _Visits())


class _Window:
    """Bit `i` is the position before `text[i]`."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.everywhere = (2 << len(text)) - 1
        self._reversed = text[::-1]
        self._masks: dict[Bytes | Anchor, int] = {}
        self._furthest = 0

    def advance(self, regex: Regex, starts: int) -> int:
        return self._through(regex, starts, True, _Visits())

    def retreat(self, ends: int, node: Node) -> int:
        return self._through((node,), ends, False, _Visits())

    def runs_out(self, regex: Regex, starts: int) -> bool:
        """Whether a match from one of `starts`, or an attempt at one, reaches the end of the window."""
        self._furthest = starts.bit_length()
        self.advance(regex, starts)
        return self._furthest > len(self.text)

    def _through(self, regex: Regex, positions: int, forward: bool, visits: _Visits) -> int:
        for index in range(len(regex)) if forward else reversed(range(len(regex))):
            node = regex[index]
            if not positions:
                break
            if isinstance(node, frozenset):
                positions = _step(positions, self._mask(node), 1, forward)
            elif isinstance(node, Anchor):
                positions &= self._mask(node)
            elif isinstance(node, Loop):
                positions = self._loop(node.body, positions, forward, visits.of(index))
            else:
                starts, positions = positions, 0
                for number, branch in enumerate(node.branches):
                    positions |= self._through(branch, starts, forward, visits.of(index).of(number))
            self._furthest = max(self._furthest, positions.bit_length())
        return positions

    def _loop(self, body: Regex, positions: int, forward: bool, visits: _Visits) -> int:
        if len(body) == 1 and isinstance(body[0], frozenset):  # in steps that double
            runs, length = self._mask(body[0]), 1
            reached = _step(positions, runs, 1, forward)
            while further := _step(reached, runs, length, forward):
                reached |= further
                runs &= runs >> length
                length *= 2
            return reached
        reached = 0
        while positions := positions & ~visits.entered:
            visits.entered |= positions
            positions = self._through(body, positions, forward, visits)
            reached |= positions
        return reached

    def _mask(self, node: Bytes | Anchor) -> int:
        """The positions before one of the bytes, or at which the anchor holds."""
        if node not in self._masks:
            if isinstance(node, frozenset):
                mask = int(self._reversed.translate(_as_digits(node)) or b"0", 2)
            elif node in (Anchor.LINE_START, Anchor.LINE_END):
                newlines = self._mask(frozenset([NEWLINE]))
                mask = newlines << 1 | 1 if node is Anchor.LINE_START else newlines | 1 << len(self.text)
            else:
                word = self._mask(WORD)
                mask = word & ~(word << 1) if node is Anchor.WORD_START else word << 1 & ~word
            self._masks[node] = mask
        return self._masks[node]


def _step(positions: int, runs: int, length: int, forward: bool) -> int:
    """Moves over `length` bytes. `runs` holds the positions before those that may be passed."""
    return (positions & runs) << length if forward else positions >> length & runs


@lru_cache(1024)
def _as_digits(members: Bytes) -> bytes:
    return bytes(b"01"[byte in members] for byte in range(256))


def _ascending(positions: int) -> Iterator[int]:
    while positions:
        lowest = positions & -positions
        yield lowest.bit_length() - 1
        positions ^= lowest


def _has_newline(regex: Regex) -> bool:
    return any(
        any(map(_has_newline, node.branches))
        if isinstance(node, Choice)
        else _has_newline(node.body)
        if isinstance(node, Loop)
        else isinstance(node, frozenset) and NEWLINE in node
        for node in regex
    )
