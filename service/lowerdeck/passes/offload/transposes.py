"""An elementwise kernel that reads across the order of its output.

Each block passes a square through shared memory, so that both its reads and its writes are coalesced.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.operation import Value
from lowerdeck.passes.fusion.nests import Loop, likely_trips
from lowerdeck.passes.fusion.policy import element_bytes
from lowerdeck.passes.kernels.blocking import Point
from lowerdeck.passes.kernels.evaluation import Evaluator
from lowerdeck.passes.kernels.streams import FlatKernel, Stream
from lowerdeck.passes.offload.launching import BLOCK, WARP, DeviceEmitter
from lowerdeck.passes.offload.rows import Row, scattering

_STRIDE = WARP + 1  # so that a column of the square is in different banks
_MIN_SIDE = 16
_MAX_BYTES = 32  # of one element of each operand that is turned


class Transpose(NamedTuple):
    kernel: FlatKernel
    crossing: Loop  # the loop along which the turned operands are contiguous
    turned: list[Value]  # the arguments that read them


def plan_transpose(kernel: FlatKernel) -> Transpose | None:
    stage = kernel.stages[0]
    if len(kernel.stages) > 1 or stage.loops or likely_trips(kernel.rows[-1:]) < _MIN_SIDE:
        return None
    scattered = [each for each in stage.nest.reads if scattering([stage.streams[each]], kernel.rows)]
    for loop in kernel.rows[:-1]:
        turned = [each for each in scattered if stage.streams[each].stride(loop) == 1]
        if likely_trips([loop]) >= _MIN_SIDE and 0 < sum(map(element_bytes, turned)) <= _MAX_BYTES:
            return Transpose(kernel, loop, turned)
    return None


def emit_transpose(builder: DeviceEmitter, transpose: Transpose) -> None:
    kernel, crossing, turned = transpose
    (stage,), sides = kernel.stages, (crossing, kernel.rows[-1])
    outer = [loop for loop in kernel.rows if loop not in sides]
    counts = [*(loop.size for loop in outer), *(builder.pieces(loop.size, WARP) for loop in sides)]

    def thread(block: Value, number: Value) -> None:
        *positions, down, across = builder.digits(block, counts)
        origin, evaluator = Point(dict(zip(outer, positions, strict=True))), Evaluator(builder)
        corner = dict(zip(sides, (builder.multiply(down, WARP), builder.multiply(across, WARP)), strict=True))
        warp, lane = builder.digits(number, [BLOCK // WARP, WARP])
        strides: dict[Loop, Mixed] = dict(zip(sides, (1, _STRIDE), strict=True))
        offset = builder.subtract(0, Stream(None, None, 0, strides).address(builder, corner))
        squares = {
            each: Stream(stage.streams[each].array, builder.shared(WARP * _STRIDE, each.type), offset, strides)
            for each in turned
        }

        def sweep(slow: Loop, fast: Loop, action: Callable[[Point], object]) -> None:
            column = builder.add(corner[fast], lane)
            end = builder.least(builder.add(corner[slow], WARP), slow.size)

            def line(position: Mixed) -> None:
                action(origin.at({slow: position, fast: column}))

            start = builder.add(corner[slow], warp)
            builder.when(builder.is_less(column, fast.size), lambda: builder.each(start, end, line, BLOCK // WARP))

        def fill(point: Point) -> None:
            for argument, square in squares.items():
                evaluator.write(square, point, evaluator.read(stage.streams[argument], point, argument.type))

        from_squares = replace(kernel, stages=[replace(stage, streams=stage.streams | squares)])
        sweep(sides[1], sides[0], fill)
        builder.barrier()
        sweep(*sides, lambda point: Row(builder, from_squares, point).run(from_squares.stages[0]))

    builder.launch(builder.product(counts), BLOCK, thread)
