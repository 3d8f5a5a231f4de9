"""The general form of a kernel: rows are shared out as tasks, and each runs its stages in turn.

Either the lanes take neighbouring rows, or each stage spreads one of its own loops over them. An array with one
element to a row stays in a register.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from lowerdeck.analysis.combiners import combiner, neutral
from lowerdeck.dialects import arith, vector
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import FloatType, VectorType
from lowerdeck.passes.fusion.nests import Loop, likely_trips
from lowerdeck.passes.fusion.policy import element_bytes
from lowerdeck.passes.kernels.blocking import Blocking, Lanes, Point, Span, visit, walk
from lowerdeck.passes.kernels.bodies import allow
from lowerdeck.passes.kernels.costs import Costs, combining_kinds
from lowerdeck.passes.kernels.emitter import Emitter, Scratch, Values
from lowerdeck.passes.kernels.evaluation import Evaluator
from lowerdeck.passes.kernels.streams import FlatKernel, Stage, Stream

_BLOCK_CYCLES = 4000
_MIN_BLOCKS = 16
_TRANSPOSED_RUN = 64  # trips of the loop that a gathered operand is contiguous in


class Row:
    """One row, or one vector of rows, while its stages are emitted."""

    def __init__(
        self, builder: Emitter, costs: Costs, point: Point, buffers: dict[Value, Value], width: int = 0
    ) -> None:
        """With a `width`, the lanes are taken by rows, and a temporary's element has that many."""
        self.builder, self.costs, self.point, self.buffers, self.width = builder, costs, point, buffers, width
        self.evaluator = Evaluator(builder)
        self.registers: dict[Value | None, Value] = {}

    def run(self, stage: Stage) -> None:
        is_last = stage is self.costs.kernel.stages[-1]
        stage = replace(stage, streams={argument: self._placed(each) for argument, each in stage.streams.items()})
        lanes = None if self.width else self.costs.inside(stage)
        self.builder.loc = stage.nest.loc
        visit(
            self.builder,
            _spans(stage.parallel, lanes),
            lanes,
            self.point,
            lambda at: self._element(stage, lanes, at, is_last),
        )

    def _placed(self, stream: Stream) -> Stream:
        if stream.array is None or stream.array not in self.buffers:
            return stream
        scale = self.width or 1
        strides = {loop: self.builder.multiply(stride, scale) for loop, stride in stream.strides.items()}
        offset = self.builder.multiply(stream.offset, scale)
        if self.width and (lane := self.point.lane) is not None:
            strides[lane], offset = 1, self.builder.subtract(offset, self.point.positions[lane])
        return Stream(stream.array, self.buffers[stream.array], offset, strides)

    def _element(self, stage: Stage, lanes: Lanes | None, point: Point, is_last: bool) -> None:
        nest, evaluator = stage.nest, self.evaluator
        known = {
            each: self.registers[stream.array]
            for each, stream in stage.streams.items()
            if stream.array in self.registers
        }
        if stage.reductions:
            starts = [
                evaluator.spread(each, point) for each in evaluator.evaluate(stage, point, list(nest.writes), known)
            ]
            is_split = lanes is not None and lanes.loop.is_reduction
            results = (
                self._reduce_in_lanes(stage, lanes, point, starts, known)
                if lanes and is_split
                else self._reduce(stage, point, starts, known)
            )
        else:
            results = evaluator.evaluate(stage, point, nest.yielded, known)
        for argument, result in zip(nest.writes, results, strict=True):
            stream = stage.streams[argument]
            if not stage.parallel:
                self.registers[stream.array] = result
            if stream.memory is not None and (stage.parallel or is_last):
                evaluator.write(stream, point, result)

    def _trip(self, stage: Stage, point: Point, sums: Values, known: dict[Value, Value]) -> Values:
        known = known | dict(zip(stage.nest.writes, sums, strict=True))
        return [
            self.evaluator.spread(each, point)
            for each in self.evaluator.evaluate(stage, point, stage.nest.yielded, known)
        ]

    def _reduce(self, stage: Stage, point: Point, starts: Values, known: dict[Value, Value]) -> Values:
        spans = _spans(stage.reductions, None)
        return walk(self.builder, spans, None, point, lambda at, sums: self._trip(stage, at, sums, known), starts)

    def _reduce_in_lanes(
        self, stage: Stage, lanes: Lanes, point: Point, starts: Values, known: dict[Value, Value]
    ) -> Values:
        """Each lane has partial results of its own, which are combined at the end."""
        builder, spans, count = self.builder, _spans(stage.reductions, lanes), len(starts)
        kinds = combining_kinds(stage, is_relaxed=self.costs.kernel.is_relaxed) or []
        widths = spans[-1].widths(lanes.widest, lanes.native)
        neutrals = [
            arith.constant(
                builder, neutral(kind, start.type), VectorType((width,), start.type) if width > 1 else start.type
            )
            for width in widths
            for kind, start in zip(kinds, starts, strict=True)
        ]

        def trip(at: Point, partials: Values) -> Values:
            first = widths.index(at.width) * count
            return [
                *partials[:first],
                *self._trip(stage, at, partials[first : first + count], known),
                *partials[first + count :],
            ]

        results = list(starts)
        for number, partial in enumerate(walk(builder, spans, lanes, point, trip, neutrals)):
            kind, total = kinds[number % count], results[number % count]
            if isinstance(partial.type, VectorType):
                # With no `acc`, a sum would start from 0.0 and lose the sign of -0.0.
                folded = builder.build(vector.ReductionOp, kind=kind, source=partial, acc=total, result=total.type)
                if isinstance(total.type, FloatType):
                    allow(folded, "reassoc")
                results[number % count] = folded.result
            else:
                results[number % count] = builder.like(combiner(kind, total.type), total, partial)
        return results


def _spans(loops: Sequence[Loop], lanes: Lanes | None) -> list[Span]:
    """The lanes' loop goes innermost."""
    return [Span.whole(loop) for loop in sorted(loops, key=lambda loop: lanes is not None and loop is lanes.loop)]


def crossing_loop(streams: Sequence[Stream], loops: Sequence[Loop], lanes: Lanes | None) -> Loop | None:
    """For a transpose: the loop along which the cache lines that the lanes gather from go on."""
    gathered = [each for each in streams if lanes and each.array and each.stride(lanes.loop) not in (-1, 0, 1, 2)]
    return next((loop for loop in loops for stream in gathered if stream.stride(loop) == 1), None)


def emit_rows(builder: Emitter, kernel: FlatKernel, costs: Costs) -> tuple[str, str]:
    """Returns a remark's code and message."""
    lanes = costs.across(kernel.stages, kernel.rows)
    rows = [span.loop for span in _spans(kernel.rows, lanes)]
    row_cost = costs.of_row(kernel.stages, None if lanes is None else lanes.loop)
    most = max(min(int(_BLOCK_CYCLES / row_cost), likely_trips(rows) // _MIN_BLOCKS), 1)
    is_small = (
        isinstance(total := builder.product(loop.size for loop in rows), int) and total * row_cost < _BLOCK_CYCLES
    )
    most = likely_trips(rows) if is_small else max(most, int(_BLOCK_CYCLES / _MIN_BLOCKS / row_cost))
    crossing = crossing_loop(kernel.streams, rows, lanes) if not any(stage.loops for stage in kernel.stages) else None
    if lanes is not None and crossing is not None:
        rows = [*(loop for loop in rows[:-1] if loop is not crossing), crossing]
        blocking, whole = Blocking.of(rows, min(_TRANSPOSED_RUN, likely_trips([crossing]))), [Span.whole(lanes.loop)]
    else:
        blocking, whole = Blocking.of(rows, most, 1 if lanes is None else lanes.widest), []

    def task(first: Mixed, end: Mixed) -> None:
        scratch, width = Scratch(builder), 0 if lanes is None else lanes.widest
        stored = {
            stage.streams[each].array: each for stage in kernel.stages if stage.parallel for each in stage.nest.writes
        }
        buffers = {
            array: scratch.allocate(
                builder.multiply(count, width or 1), stored[array].type, element_bytes(stored[array])
            )
            for array, count in kernel.temporaries.items()
            if array in stored
        }

        def row(point: Point) -> None:
            current = Row(builder, costs, point, buffers, width)
            for stage in kernel.stages:
                current.run(stage)

        def block(number: Mixed) -> None:
            *outer, last = blocking.spans(builder, number)
            visit(builder, [*outer, *whole, last], lanes, Point({}), row)

        builder.each(first, end, block)
        scratch.free()

    cycles: Mixed = 0
    for stage in kernel.stages:
        trips = builder.product([blocking.size, *(span.length for span in whole), *(loop.size for loop in stage.loops)])
        sixteenths = math.ceil(
            16 * costs.of_row([stage], None if lanes is None else lanes.loop) / likely_trips(stage.loops)
        )
        cycles = builder.add(cycles, builder.quotient(builder.multiply(trips, sixteenths), 16))
    builder.tasks(blocking.count(builder), cycles, task)
    chosen = [lanes] if lanes is not None else [costs.inside(stage) for stage in kernel.stages if stage.loops]
    if not (widths := [each.widest for each in chosen if each is not None]):
        return "not_vectorized", "the kernel works on one element at a time: no loop suits vectors of its types"
    way = "along each row" if lanes is None else "of neighbouring results"
    return "vectorized", f"the kernel works on vectors of up to {max(widths)} lanes {way}"
