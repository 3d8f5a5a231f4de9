"""Splits a long reduction that has too few results to share out.

One kernel reduces equal parts of it side by side. Another combines their results, takes the trips that are left over,
and runs the other stages. The count of parts is fixed, so the result does not depend on the threads.
"""

from __future__ import annotations

from dataclasses import replace

from lowerdeck.analysis.combiners import combiner, neutral
from lowerdeck.dialects import arith, fused
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Value
from lowerdeck.passes.fusion.nests import Access, Loop, Nest, likely_trips, static_trips
from lowerdeck.passes.fusion.policy import element_bytes
from lowerdeck.passes.kernels.costs import combining_kinds
from lowerdeck.passes.kernels.emitter import Emitter, Scratch
from lowerdeck.passes.kernels.streams import FlatKernel, Stage, Stream

_PARTS = 16
_MIN_TRIPS = 1 << 18
_MIN_RATIO = 64  # of a reduction's trips to its results. Below it, the results are enough to share out
_MAX_RESULTS = 128 * 128


def split_reduction(builder: Emitter, kernel: FlatKernel, scratch: Scratch, parts: int = _PARTS) -> list[FlatKernel]:
    """The kernels to run in its place."""
    looping, results = [stage for stage in kernel.stages if stage.loops], static_trips(kernel.rows)
    if len(looping) != 1 or (stage := looping[0]).parallel or results is None or results > _MAX_RESULTS:
        return [kernel]
    kinds, outer, trips = (
        combining_kinds(stage, is_relaxed=kernel.is_relaxed),
        stage.reductions[0],
        static_trips(stage.loops),
    )
    is_long = trips is None or (trips * results >= _MIN_TRIPS and trips >= _MIN_RATIO * results)
    is_few = results <= parts or trips is not None
    reads_rows = any(stage.streams[each].array in kernel.temporaries for each in stage.nest.reads)
    if kinds is None or len(kinds) != 1 or not (is_long and is_few) or reads_rows or likely_trips([outer]) < parts:
        return [kernel]
    (total,), (kind,) = stage.nest.writes, kinds
    length = builder.quotient(outer.size, parts)
    done = builder.multiply(length, parts)
    part, inside, rest = Loop(parts), Loop(length, True), Loop(builder.subtract(outer.size, done), True)
    strides: dict[Loop, Mixed] = {
        loop: likely_trips(kernel.rows[number + 1 :]) for number, loop in enumerate(kernel.rows)
    }
    memory = scratch.allocate(parts * results, total.type, element_bytes(total))
    partials = Stream(memory, memory, 0, {part: results, **strides})

    def moved(start: Mixed, steps: dict[Loop, Mixed]) -> dict[Value, Stream]:
        return {argument: each.restarted(builder, outer, start, steps) for argument, each in stage.streams.items()}

    in_parts = replace(stage, reductions=[inside, *stage.reductions[1:]], streams=moved(0, {part: length, inside: 1}))
    in_parts.streams[total] = partials
    first = FlatKernel([part, *kernel.rows], [_filling(stage, kind, partials), in_parts], kernel.is_relaxed)
    over_parts = Loop(parts, True)
    middle = [_combining(stage, kind, over_parts, replace(partials, strides={over_parts: results, **strides}))]
    if rest.size != 0:
        middle.append(replace(stage, reductions=[rest, *stage.reductions[1:]], streams=moved(done, {rest: 1})))
    place = kernel.stages.index(stage)
    return [first, replace(kernel, stages=[*kernel.stages[:place], *middle, *kernel.stages[place + 1 :]])]


def _stage(like: Stage, loops: list[Loop], body: Block, result: Value, streams: list[Stream]) -> Stage:
    """The last of the streams is written."""
    body.insert(fused.YieldOp(like.nest.loc, (result,)))
    *reads, write = ({argument: Access(stream.array, ())} for argument, stream in zip(body.args, streams, strict=True))
    nest = Nest(like.nest.loc, loops, body, reads[0] if reads else {}, write)
    return Stage(nest, [], loops, dict(zip(body.args, streams, strict=True)))


def _filling(stage: Stage, kind: str, partials: Stream) -> Stage:
    body = Block([type := stage.nest.yielded[0].type])
    return _stage(stage, [], body, arith.constant(Builder(stage.nest.loc, body), neutral(kind, type), type), [partials])


def _combining(stage: Stage, kind: str, loop: Loop, partials: Stream) -> Stage:
    (total,) = stage.nest.writes
    body = Block([total.type] * 2)
    result = Builder(stage.nest.loc, body).like(combiner(kind, total.type), *reversed(body.args))
    return _stage(stage, [loop], body, result, [partials, stage.streams[total]])
