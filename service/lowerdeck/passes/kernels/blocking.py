"""Cuts a nest of loops into blocks, and walks a block a vector at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lowerdeck.dialects.mixed import Mixed
from lowerdeck.passes.fusion.nests import Loop, likely_trips
from lowerdeck.passes.kernels.emitter import Emitter, Values


class Span(NamedTuple):
    """Part of a loop. `lengths` has the values that a length which is not constant may have, if they are known."""

    loop: Loop
    start: Mixed
    length: Mixed
    lengths: tuple[int, ...] = ()

    @staticmethod
    def whole(loop: Loop) -> Span:
        return Span(loop, 0, loop.size)

    def widths(self, widest: int, native: int) -> list[int]:
        """The vector widths that cover it exactly, widest first. None reaches past its end, where a lane could trap."""
        lengths = (self.length,) if isinstance(self.length, int) else self.lengths
        if not lengths:
            return list(dict.fromkeys([widest, min(native, widest), 1]))
        rests = {length % widest for length in lengths} - {0}
        if len(rests) > 1:
            return list(dict.fromkeys([widest, min(native, widest), 1]))
        return [widest] * (max(lengths) >= widest) + list(rests)


class Point(NamedTuple):
    """One trip of some loops, or `width` consecutive trips of the loop `lane`."""

    positions: Mapping[Loop, Mixed]
    lane: Loop | None = None
    width: int = 1

    def at(self, positions: Mapping[Loop, Mixed]) -> Point:
        return self._replace(positions={**self.positions, **positions})


class Lanes(NamedTuple):
    loop: Loop
    widest: int
    native: int  # the lanes of one register


def walk(
    builder: Emitter,
    spans: Sequence[Span],
    lanes: Lanes | None,
    point: Point,
    body: Callable[[Point, Values], Values],
    carried: Values = (),
) -> Values:
    """Runs `body` at each point of the spans, which come outermost first."""
    if not spans:
        return body(point, carried)
    span, is_lane = spans[0], lanes is not None and lanes.loop is spans[0].loop
    done: Mixed = 0
    for width in span.widths(lanes.widest, lanes.native) if lanes is not None and is_lane else [1]:
        inner = point._replace(lane=span.loop, width=width) if is_lane and width > 1 else point

        def trip(count: Mixed, carried: Values, inner: Point = inner) -> Values:
            return walk(builder, spans[1:], lanes, inner.at({span.loop: builder.add(span.start, count)}), body, carried)

        end = builder.add(done, builder.multiply(builder.quotient(builder.subtract(span.length, done), width), width))
        carried, done = builder.loop(done, end, width, trip, carried), end
    return carried


def visit(
    builder: Emitter, spans: Sequence[Span], lanes: Lanes | None, point: Point, body: Callable[[Point], object]
) -> None:
    def trip(inner: Point, carried: Values) -> Values:
        body(inner)
        return carried

    walk(builder, spans, lanes, point, trip)


@dataclass(frozen=True)
class Blocking:
    """A block is one trip of each loop before `cut`, `step` trips of that one, and all of those after it."""

    loops: Sequence[Loop]
    cut: int
    step: int

    @staticmethod
    def of(loops: Sequence[Loop], most: int, multiple: int = 1) -> Blocking:
        """Even blocks of up to about `most` trips. One that cuts the innermost loop takes a multiple of `multiple`."""
        if not loops:
            return Blocking([Loop(1)], 0, 1)
        cut, inner = len(loops) - 1, 1
        while cut and isinstance(size := loops[cut].size, int) and inner * size <= most:
            cut, inner = cut - 1, inner * size
        unit = multiple if cut == len(loops) - 1 else 1
        step = max(most // inner // unit, 1) * unit
        if isinstance(size := loops[cut].size, int):
            step = min(size, math.ceil(size / math.ceil(size / step) / unit) * unit)
        return Blocking(loops, cut, step)

    def with_step(self, step: int) -> Blocking:
        return replace(self, step=step)

    @property
    def inner_size(self) -> int:
        return likely_trips(self.loops[self.cut + 1 :])

    @property
    def size(self) -> int:
        """The trips of a full block."""
        return self.step * self.inner_size

    @property
    def likely_count(self) -> int:
        return likely_trips(self.loops[: self.cut]) * math.ceil(likely_trips([self.loops[self.cut]]) / self.step)

    def counts(self, builder: Emitter) -> list[Mixed]:
        return [*(loop.size for loop in self.loops[: self.cut]), builder.pieces(self.loops[self.cut].size, self.step)]

    def count(self, builder: Emitter) -> Mixed:
        return builder.product(self.counts(builder))

    def spans(self, builder: Emitter, number: Mixed) -> list[Span]:
        *outer, piece = builder.digits(number, self.counts(builder))
        loop, start = self.loops[self.cut], builder.multiply(piece, self.step)
        if isinstance(loop.size, int) and loop.size % self.step == 0:
            cut = Span(loop, start, self.step)
        else:
            lengths = (self.step, loop.size % self.step) if isinstance(loop.size, int) else ()
            cut = Span(loop, start, builder.least(builder.subtract(loop.size, start), self.step), lengths)
        singles = [Span(each, position, 1) for each, position in zip(self.loops, outer, strict=False)]
        return [*singles, cut, *map(Span.whole, self.loops[self.cut + 1 :])]
