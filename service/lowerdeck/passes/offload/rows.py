"""The general form of a kernel on a GPU: each row has a team of threads, its lanes, which run the stages in turn.

Lanes share a stage's parallel loops out, or its reductions if their order is free, and then combine their partial
results. An array with one element to a row is in a register of every lane. A larger temporary is in shared memory, or
in the device's if it does not fit. Blocks with teams have no idle row, so every thread reaches every barrier.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from lowerdeck.analysis.combiners import combiner, neutral
from lowerdeck.dialects import arith
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.operation import Value
from lowerdeck.passes.fusion.nests import Loop, likely_trips, static_trips
from lowerdeck.passes.fusion.policy import element_bytes
from lowerdeck.passes.kernels.blocking import Point, Span, visit, walk
from lowerdeck.passes.kernels.costs import combining_kinds
from lowerdeck.passes.kernels.emitter import Values
from lowerdeck.passes.kernels.evaluation import Evaluator
from lowerdeck.passes.kernels.streams import FlatKernel, Stage, Stream
from lowerdeck.passes.offload.launching import BLOCK, WARP, DeviceEmitter, DeviceScratch, power_of_two_from

_TRIPS_OF_A_LANE = 4
_MIN_LANES = 8
_MIN_SIDE_BY_SIDE = 8  # rows. Fewer than these do not fill a sector of memory
_ENOUGH_THREADS = 1 << 16  # to keep a card busy
_SHARED_BYTES = 24 * 1024  # for temporaries. It leaves room for partial results, and for several blocks on a processor


class Teams(NamedTuple):
    """How a block's threads are dealt out."""

    lanes: int = 1
    rows: int = 1
    are_rows_adjacent: bool = False  # neighbouring threads have neighbouring rows, and not parts of one row


def point_of(builder: DeviceEmitter, loops: Sequence[Loop], number: Mixed) -> dict[Loop, Mixed]:
    return dict(zip(loops, builder.digits(number, [loop.size for loop in loops]), strict=True))


def scattering(streams: Sequence[Stream], loops: Sequence[Loop]) -> int:
    """How many of the streams jump through memory when neighbouring threads take neighbouring trips of these loops."""
    inner = loops[-1] if loops else None
    return sum(each.memory is not None and each.stride(inner) not in (-1, 0, 1) for each in streams)


def _shared_loops(stage: Stage, kernel: FlatKernel) -> list[Loop]:
    """The loops whose trips the lanes share out."""
    is_free = bool(stage.reductions) and combining_kinds(stage, is_relaxed=kernel.is_relaxed) is not None
    return stage.reductions if is_free and likely_trips(stage.parallel) < WARP else stage.parallel


def _teams(kernel: FlatKernel) -> Teams:
    stage = max(kernel.stages, key=lambda each: (likely_trips(each.loops), len(each.streams)))
    loops, streams = _shared_loops(stage, kernel), list(stage.streams.values())
    lanes, rows = min(power_of_two_from(likely_trips(loops) // _TRIPS_OF_A_LANE), BLOCK), static_trips(kernel.rows)
    if lanes < _MIN_LANES:
        return Teams()
    if kernel.rows and scattering(streams, kernel.rows) < scattering(streams, loops):
        adjacent = max(count for count in range(1, WARP + 1) if (rows or 1) % count == 0)
        if likely_trips(kernel.rows) >= _ENOUGH_THREADS:
            return Teams()
        if adjacent >= _MIN_SIDE_BY_SIDE:
            return Teams(min(lanes, BLOCK // WARP), adjacent, are_rows_adjacent=True)
    together = math.gcd(rows or 1, BLOCK // lanes)
    return Teams(max(lanes, WARP // together), together)


class Row:
    """One thread's part of a row."""

    def __init__(self, builder: DeviceEmitter, kernel: FlatKernel, point: Point) -> None:
        self.builder, self.kernel, self.point, self.evaluator = builder, kernel, point, Evaluator(builder)
        self.registers: dict[Value | None, Value] = {}
        self.temporaries: dict[Value | None, Callable[[Stream], Stream]] = {}
        self.teams = Teams()
        self.lane: Mixed = 0
        self.team: Mixed = 0  # its number in the block

    def run(self, stage: Stage) -> None:
        builder, is_last = self.builder, stage is self.kernel.stages[-1]
        placed = {each: self.temporaries.get(old.array, replace)(old) for each, old in stage.streams.items()}
        stage, builder.loc = replace(stage, streams=placed), stage.nest.loc
        is_stored = is_last or bool(stage.parallel)
        if self.teams.lanes > 1 and stage.reductions and _shared_loops(stage, self.kernel) is stage.reductions:
            spans = list(map(Span.whole, stage.parallel))
            visit(builder, spans, None, self.point, lambda point: self._reduce_together(stage, point, is_stored))
        elif is_stored:
            self._share(
                stage.parallel, self.point, lambda point, _: self._store(stage, point, self._results(stage, point))
            )
        else:
            self._keep(stage, self._results(stage, self.point))
        if is_stored and not is_last and self.teams.lanes > 1:
            builder.barrier()

    def _share(
        self, loops: Sequence[Loop], point: Point, body: Callable[[Point, Values], Values], carried: Values = ()
    ) -> Values:
        """Runs this lane's trips."""
        builder = self.builder
        if self.teams.lanes == 1:
            return walk(builder, list(map(Span.whole, loops)), None, point, body, carried)

        def trip(number: Mixed, carried: Values) -> Values:
            return body(point.at(point_of(builder, loops, number)), carried)

        return builder.loop(self.lane, builder.product(loop.size for loop in loops), self.teams.lanes, trip, carried)

    def _evaluate(self, stage: Stage, point: Point, wanted: Values, sums: Values = ()) -> Values:
        streams = stage.streams.items()
        known = {each: self.registers[stream.array] for each, stream in streams if stream.array in self.registers}
        return self.evaluator.evaluate(stage, point, wanted, known | dict(zip(stage.nest.writes, sums, strict=False)))

    def _trip(self, stage: Stage) -> Callable[[Point, Values], Values]:
        return lambda point, sums: self._evaluate(stage, point, stage.nest.yielded, sums)

    def _results(self, stage: Stage, point: Point) -> Values:
        starts = self._evaluate(stage, point, list(stage.nest.writes)) if stage.reductions else ()
        return walk(self.builder, list(map(Span.whole, stage.reductions)), None, point, self._trip(stage), starts)

    def _keep(self, stage: Stage, results: Values) -> None:
        self.registers.update(zip((stage.streams[each].array for each in stage.nest.writes), results, strict=True))

    def _store(self, stage: Stage, point: Point, results: Values) -> Values:
        for argument, result in zip(stage.nest.writes, results, strict=True):
            self.evaluator.write(stage.streams[argument], point, result)
        return ()

    def _reduce_together(self, stage: Stage, point: Point, is_stored: bool) -> None:
        """Only the first lane touches the result's memory. The others start from neutral elements."""
        builder, olds = self.builder, list(stage.nest.writes)
        kinds = combining_kinds(stage, is_relaxed=self.kernel.is_relaxed) or []
        neutrals = [
            arith.constant(builder, neutral(kind, old.type), old.type) for kind, old in zip(kinds, olds, strict=True)
        ]
        is_first = builder.is_less(self.lane, 1)
        starts = builder.choose(is_first, lambda: self._evaluate(stage, point, olds), lambda: neutrals)
        partials = self._share(stage.reductions, point, self._trip(stage), starts)
        results = [
            self._combine(kind, partial, is_repeated=bool(stage.parallel))
            for kind, partial in zip(kinds, partials, strict=True)
        ]
        if is_stored:
            builder.when(is_first, lambda: self._store(stage, point, results))
        else:
            self._keep(stage, results)

    def _combine(self, kind: str, value: Value, *, is_repeated: bool) -> Value:
        """Gives every lane the same result: by shuffles within a warp, and then through shared memory."""
        builder, teams, combine = self.builder, self.teams, combiner(kind, value.type)
        in_warp = 1 if teams.are_rows_adjacent else min(teams.lanes, WARP)
        for bit in reversed(range(in_warp.bit_length() - 1)):
            value = builder.like(combine, value, builder.exchange(value, 1 << bit))
        if (parts := teams.lanes // in_warp) == 1:
            return value
        buffer = builder.shared(parts * teams.rows, value.type)
        part, within = builder.digits(self.lane, [parts, in_warp])
        place = builder.add(builder.multiply(part, teams.rows), self.team)
        builder.when(builder.is_less(within, 1), lambda: builder.store(value, buffer, place))
        builder.barrier()
        total, *others = (builder.load(buffer, builder.add(self.team, each * teams.rows)) for each in range(parts))
        for other in others:
            total = builder.like(combine, total, other)
        if is_repeated:
            builder.barrier()
        return total


def _in_buffer(builder: DeviceEmitter, buffer: Value, start: Mixed, step: Mixed) -> Callable[[Stream], Stream]:
    def place(stream: Stream) -> Stream:
        strides = {loop: builder.multiply(stride, step) for loop, stride in stream.strides.items()}
        return Stream(stream.array, buffer, builder.add(start, builder.multiply(stream.offset, step)), strides)

    return place


def emit_rows(builder: DeviceEmitter, kernel: FlatKernel, scratch: DeviceScratch) -> str:
    """Returns what it made, in words."""
    teams, count = _teams(kernel), builder.product(loop.size for loop in kernel.rows)
    stored = {
        stage.streams[each].array: each for stage in kernel.stages if stage.parallel for each in stage.nest.writes
    }
    sizes = {array: size for array, size in kernel.temporaries.items() if array in stored}
    at_once, room = teams.rows if teams.lanes > 1 else BLOCK, _SHARED_BYTES
    in_shared: dict[Value, int] = {}
    in_device: dict[Value, Value] = {}
    for array, size in sizes.items():
        element = stored[array]
        if isinstance(size, int) and (needed := size * at_once * element_bytes(element)) <= room:
            in_shared[array], room = size, room - needed
        else:
            in_device[array] = scratch.allocate(builder.multiply(count, size), element.type, element_bytes(element))

    def run(number: Mixed, team: Mixed, lane: Mixed) -> None:
        row = Row(builder, kernel, Point(point_of(builder, kernel.rows, number)))
        row.teams, row.team, row.lane = teams, team, lane
        for array, size in sizes.items():
            if array in in_shared:
                buffer = builder.shared(in_shared[array] * at_once, stored[array].type)
            place, places = (team, at_once) if array in in_shared else (number, count)
            is_interleaved = teams.lanes == 1 or teams.are_rows_adjacent
            start, step = (place, places) if is_interleaved else (builder.multiply(place, size), 1)
            row.temporaries[array] = _in_buffer(builder, in_device.get(array) or buffer, start, step)
        for stage in kernel.stages:
            row.run(stage)

    def in_team(block: Value, thread: Value) -> None:
        if teams.are_rows_adjacent:
            lane, team = builder.digits(thread, [teams.lanes, teams.rows])
        else:
            team, lane = builder.digits(thread, [teams.rows, teams.lanes])
        run(builder.add(builder.multiply(block, teams.rows), team), team, lane)

    if teams.lanes == 1:
        builder.for_each_thread(count, lambda number: run(number, builder.mod(number, BLOCK), 0))
        return "a thread for each " + ("row" if any(stage.parallel for stage in kernel.stages) else "result")
    builder.launch(builder.quotient(count, teams.rows), teams.rows * teams.lanes, in_team)
    return f"{teams.lanes} threads for each row, {teams.rows * teams.lanes} in a block"
