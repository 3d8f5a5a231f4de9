"""Which loop goes across the lanes of a vector, and how wide that is. Costs are rough counts of instructions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from lowerdeck.analysis.reductions import accumulation
from lowerdeck.dialects import arith, memref
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import BF16, F16, F32, F64, I1, I8, I16, I32, I64, INDEX, FloatType, MemRefType
from lowerdeck.passes.fusion.nests import Loop, likely_trips
from lowerdeck.passes.fusion.policy import element_bytes
from lowerdeck.passes.kernels.blocking import Lanes
from lowerdeck.passes.kernels.processors import Processor
from lowerdeck.passes.kernels.streams import FlatKernel, Stage
from lowerdeck.passes.vector.widening import can_widen

_LANE_TYPES = frozenset((F16, BF16, F32, F64, I1, I8, I16, I32, I64, INDEX))
_FUNCTION, _DIVISION, _ACROSS_LANES = 16, 6, 12
_HEAVY = 16  # a body this long hides its own latencies
_LONG_SUM = 16
_SHUFFLED: dict[Mixed, int] = {0: 1, 1: 1, -1: 2, 2: 4}  # the strides that need no gather


def is_row_lookup(stage: Stage, op: Operation, lane: Loop) -> bool:
    """Whether the op loads consecutive elements for consecutive trips of `lane`."""
    if not isinstance(op, memref.LoadOp) or not op.indices or (last := stage.streams.get(op.indices[-1])) is None:
        return False
    layout = op.memref.type_as(MemRefType).strided
    if last.array is not None or last.stride(lane) != 1 or layout is None or layout.strides[-1] != 1:
        return False
    return not any(_varies(stage, index, lane) for index in op.indices[:-1])


def _varies(stage: Stage, value: Value, lane: Loop) -> bool:
    """A temporary has no stride along the rows, but each row has its own."""
    streams = stage.streams_behind(value)
    has_temporary = any(each.array is not None and each.memory is None for each in streams)
    return any(each.stride(lane) != 0 for each in streams) or (has_temporary and lane not in stage.loops)


def combining_kinds(stage: Stage, *, is_relaxed: bool) -> list[str] | None:
    """How each result is combined, if it is only that and the order is free."""
    kinds = []
    for old, new in zip(stage.nest.writes, stage.nest.yielded, strict=True):
        if (found := accumulation(old, new)) is None or old.type is INDEX:
            return None
        is_rounded = isinstance(old.type, FloatType) and found.kind in ("add", "mul")
        if is_rounded and not is_relaxed:
            return None
        kinds.append(found.kind)
    return kinds


def _scalars(stage: Stage) -> list[Value]:
    return [*stage.streams, *(result for op in stage.nest.ops for result in op.results)]


def has_lane_types(stage: Stage) -> bool:
    return _LANE_TYPES.issuperset(value.type for value in _scalars(stage))


def _op_cost(op: Operation) -> int:
    if op.constant_value() is not None:
        return 0
    return _FUNCTION if op.dialect != "arith" and can_widen(op) else _DIVISION if isinstance(op, arith.DivFOp) else 1


class Costs:
    def __init__(self, kernel: FlatKernel, processor: Processor) -> None:
        self.kernel, self.processor = kernel, processor

    def _native(self, stages: Iterable[Stage]) -> int:
        sizes = (element_bytes(value) for stage in stages for value in _scalars(stage) if value.type is not INDEX)
        return self.processor.vector_bytes // max(sizes, default=8)

    def _lane_by_lane(self, stage: Stage, lane: Loop) -> int:
        """How many of its accesses and ops take the lanes one at a time."""
        strides = [stream.stride(lane) for stream in stage.streams.values()]
        written = [stage.streams[argument].stride(lane) for argument in stage.nest.writes]
        odd = [op for op in stage.nest.ops if not can_widen(op) and not is_row_lookup(stage, op, lane)]
        varying = sum(any(_varies(stage, operand, lane) for operand in op.operands) for op in odd)
        return (
            sum(stride not in _SHUFFLED for stride in strides) + sum(stride in (-1, 2) for stride in written) + varying
        )

    def of_trip(self, stage: Stage, lane: Loop | None) -> float:
        work = sum(map(_op_cost, stage.nest.ops))
        if lane is None:
            return work + len(stage.streams) + 1
        if not has_lane_types(stage):
            return math.inf
        native, size = self._native([stage]), likely_trips([lane])
        work += sum(_SHUFFLED.get(stream.stride(lane), 0) for stream in stage.streams.values())
        cost = work * math.ceil(size / native) / size + 2 * self._lane_by_lane(stage, lane)
        return cost + (_ACROSS_LANES / likely_trips(stage.reductions) if lane.is_reduction else 0)

    def _lanes(self, stages: Sequence[Stage], loop: Loop) -> Lanes:
        native = self._native(stages)
        summing = [stage for stage in stages if likely_trips(stage.reductions) >= _LONG_SUM]
        work = max(sum(map(_op_cost, stage.nest.ops)) for stage in summing or stages)
        if any(self._lane_by_lane(stage, loop) for stage in stages):
            registers = 1
        elif work >= _HEAVY or not isinstance(loop.size, int):
            registers = 4 if summing and work < _HEAVY else 2
        else:  # a sum needs as many registers in flight as an addition takes cycles, for each adder
            registers = 8 if summing and not loop.is_reduction and work <= 2 else 4
        return Lanes(loop, native * registers, native)

    def inside(self, stage: Stage) -> Lanes | None:
        """The best of the stage's own loops."""
        is_free = stage.reductions and combining_kinds(stage, is_relaxed=self.kernel.is_relaxed) is not None
        choices = [None, *reversed(stage.loops if is_free else stage.parallel)]
        best = min(choices, key=lambda loop: self.of_trip(stage, loop))
        return None if best is None else self._lanes([stage], best)

    def of_row(self, stages: Iterable[Stage], across: Loop | None) -> float:
        def lane(stage: Stage) -> Loop | None:
            return across or (None if (lanes := self.inside(stage)) is None else lanes.loop)

        return sum(self.of_trip(stage, lane(stage)) * likely_trips(stage.loops) for stage in stages)

    def across(self, stages: Sequence[Stage], rows: Sequence[Loop]) -> Lanes | None:
        """The loop whose rows the lanes take side by side, if that beats each stage's own best."""
        best = min([None, *reversed(rows)], key=lambda loop: self.of_row(stages, loop))
        return None if best is None else self._lanes(stages, best)
