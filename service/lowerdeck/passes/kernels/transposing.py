"""Copies a block whose source is contiguous along one loop and whose target along another."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.operation import Value
from lowerdeck.passes.kernels.blocking import Lanes, Point, Span, visit
from lowerdeck.passes.kernels.evaluation import Evaluator
from lowerdeck.passes.kernels.streams import Stream


def transposed(evaluator: Evaluator, rows: Sequence[Value]) -> list[Value]:
    """A square of vectors, whose side is a power of two. Each round swaps the off-diagonal blocks of one size."""
    rows, side = list(rows), len(rows)
    for half in (side >> shift for shift in range(1, side.bit_length())):
        low = [lane + side - half if lane & half else lane for lane in range(side)]
        for upper in (number for number in range(side) if not number & half):
            pair = rows[upper], rows[upper + half]
            rows[upper] = evaluator.shuffle(*pair, low)
            rows[upper + half] = evaluator.shuffle(*pair, [lane + half for lane in low])
    return rows


def copy_transposed(
    evaluator: Evaluator,
    down: Span,
    along: Span,
    side: int,
    read: Callable[[Point], Value],
    target: Stream,
    point: Point,
) -> None:
    """A square at a time, through registers. The edges are gathered."""
    builder = evaluator.builder

    def band(corner: Point) -> None:
        def square(count: Mixed) -> None:
            top, left = builder.add(down.start, count), corner.positions[along.loop]
            starts = [corner.at({down.loop: top, along.loop: builder.add(left, lane)}) for lane in range(side)]
            points = [Point(start.positions, down.loop, side) for start in starts]
            for lane, row in enumerate(transposed(evaluator, [evaluator.spread(read(at), at) for at in points])):
                evaluator.write(target, corner.at({down.loop: builder.add(top, lane)}), row)

        def edge(count: Mixed) -> None:
            at = corner.at({down.loop: builder.add(down.start, count)})
            evaluator.write(target, at, read(at))

        whole = builder.multiply(builder.quotient(down.length, side), side) if corner.width == side else 0
        builder.each(0, whole, square, side)
        builder.each(whole, down.length, edge)

    visit(builder, [along], Lanes(along.loop, side, side), point, band)
