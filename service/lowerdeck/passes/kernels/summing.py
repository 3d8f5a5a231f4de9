"""What a matrix product is to a kernel on either target: its one summing stage, and the stages around that."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from lowerdeck.ir.operation import Value
from lowerdeck.passes.fusion.contractions import Factor, contraction_of
from lowerdeck.passes.kernels.blocking import Point
from lowerdeck.passes.kernels.evaluation import Evaluator
from lowerdeck.passes.kernels.streams import FlatKernel, Stage


class SumOfProducts(NamedTuple):
    stage: Stage
    factors: list[Factor]  # each with the rows along which it alone moves


def sum_of_products(kernel: FlatKernel) -> SumOfProducts | None:
    """If that is the kernel's only stage with loops, and its factors come from no earlier stage."""
    looping = [stage for stage in kernel.stages if stage.loops]
    if len(looping) != 1 or (stage := looping[0]).parallel or (found := contraction_of(stage.nest)) is None:
        return None
    sides = [stage.streams_behind(factor.value) for factor in found]
    if any(stream.array in kernel.temporaries for side in sides for stream in side):
        return None
    moves = [{loop for loop in kernel.rows if any(stream.stride(loop) != 0 for stream in side)} for side in sides]
    factors = [
        Factor(factor.value, [loop for loop in kernel.rows if loop in own - other])
        for factor, own, other in zip(found, moves, moves[::-1], strict=True)
    ]
    return SumOfProducts(stage, factors)


class Row(Protocol):
    """Either target's row, while its stages are emitted."""

    point: Point
    evaluator: Evaluator
    registers: dict[Value | None, Value]

    def run(self, stage: Stage) -> None: ...


class Ends:
    """Where one sum starts from, and what becomes of it. Each method takes a row in which `before` has run."""

    def __init__(self, kernel: FlatKernel, stage: Stage) -> None:
        place = kernel.stages.index(stage)
        self.before, self.after = kernel.stages[:place], kernel.stages[place + 1 :]
        (self.sum,) = stage.nest.writes
        self.output = stage.streams[self.sum]

    def start(self, row: Row) -> Value:
        return row.registers.get(self.output.array) or row.evaluator.read(self.output, row.point, self.sum.type)

    def finish(self, row: Row, total: Value) -> None:
        row.registers[self.output.array] = total
        for stage in self.after:
            row.run(stage)
        if not self.after:
            row.evaluator.write(self.output, row.point, total)
