"""Charges the samples of a run to lines of the submitted text."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from lowerdeck.ir.location import Position
from lowerdeck.runtime.lines import LineTable, Row, rows_of
from lowerdeck_api.models import ProfileLine

_ADDRESS = attrgetter("address")


def profile_by_line(stacks: Sequence[Sequence[int]], table: LineTable) -> list[ProfileLine]:
    """Each stack is a count and then code offsets, innermost first. The hottest line comes first."""
    # Code that LLVM merged from several lines has none, and counts for the line before it.
    rows = sorted((row for row in rows_of(table.dwarf) if row.line > 0 and not row.ends_sequence), key=_ADDRESS)
    samples: Counter[int] = Counter()
    for count, *offsets in stacks:
        frames = [rows[at - 1] for offset in offsets if (at := bisect_right(rows, offset, key=_ADDRESS))]
        if frames and count:
            samples[_line(frames, table)] += count
    total = samples.total()
    return [
        ProfileLine(line=line, samples=count, share=round(count / total, 4)) for line, count in samples.most_common()
    ]


def _line(frames: Sequence[Row], table: LineTable) -> int:
    """Code that several ops share is charged to the op that called it."""
    at = next((at for at, frame in enumerate(frames) if not frame.is_shared), 0)
    place, *callers = (Position(frame.line, max(frame.column, 1)) for frame in frames[at : at + 2])
    own = table.shared.get(callers[0], {}).get(place) if callers else None
    return (own or place)[0]
