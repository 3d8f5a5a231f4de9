"""Runs a stage's body at one point: on scalars, or on a vector of consecutive trips."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import arith, memref, vector
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.vector.elements import extract
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I1, I32, INDEX, VectorType, scalar_of
from lowerdeck.passes.kernels.blocking import Point
from lowerdeck.passes.kernels.costs import is_row_lookup
from lowerdeck.passes.kernels.emitter import Emitter, Values
from lowerdeck.passes.kernels.streams import Stage, Stream
from lowerdeck.passes.vector.widening import can_widen, spread, widen


class Evaluator:
    """A value that is the same in every lane stays a scalar."""

    def __init__(self, builder: Emitter) -> None:
        self.builder = builder

    def spread(self, value: Value, point: Point) -> Value:
        return value if point.lane is None else spread(self.builder, value, (point.width,))

    def read(self, stream: Stream, point: Point, element: Type) -> Value:
        builder, stride, width = self.builder, stream.stride(point.lane), point.width
        start = builder.index(stream.address(builder, point.positions))
        if stream.memory is None:
            return (
                start
                if stride == 0
                else builder.like(arith.AddIOp, self.spread(start, point), self._steps(stride, width, INDEX))
            )
        if stride == 0:
            return builder.value(memref.LoadOp, (stream.memory, start), element)
        type = VectorType((width,), element)

        def load(skipped: int) -> Value:
            assert stream.memory is not None
            return builder.value(vector.LoadOp, (stream.memory, builder.index(builder.add(start, skipped))), type)

        if stride == 1:
            return load(0)
        if stride == -1:
            backwards = load(1 - width)
            return self.shuffle(backwards, backwards, range(width - 1, -1, -1))
        if stride == 2:  # the second load overlaps the first, so that it ends at the last element wanted
            return self.shuffle(load(0), load(width - 1), [lane + (lane >= width) for lane in range(0, 2 * width, 2)])
        fields = self._indexed(stream, start, stride, width)
        return builder.build(vector.GatherOp, pass_thru=arith.constant(builder, 0, type), result=type, **fields).result

    def write(self, stream: Stream, point: Point, value: Value) -> None:
        builder, stride = self.builder, stream.stride(point.lane)
        start, value = builder.index(stream.address(builder, point.positions)), self.spread(value, point)
        assert stream.memory is not None
        if point.lane is None or stride == 1:
            builder.insert(
                (memref.StoreOp if point.lane is None else vector.StoreOp)(builder.loc, (value, stream.memory, start))
            )
        else:
            builder.build(vector.ScatterOp, value=value, **self._indexed(stream, start, stride, point.width))

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        return self.builder.build(vector.ShuffleOp, first=first, second=second, mask=lanes, result=first.type).result

    def _steps(self, stride: Mixed, width: int, element: Type) -> Value:
        builder, type = self.builder, VectorType((width,), element)
        if isinstance(stride, Value):
            return builder.like(arith.MulIOp, spread(builder, stride, (width,)), self._steps(1, width, element))
        steps = DenseElementsAttr.from_array(type, [lane * stride for lane in range(width)])
        return builder.value(arith.ConstantOp, (), type, {"value": steps})

    def _indexed(self, stream: Stream, start: Value, stride: Mixed, width: int) -> dict[str, object]:
        is_narrow = isinstance(stride, int) and abs(stride) * width < 2**28
        offsets = self._steps(stride, width, I32 if is_narrow else INDEX)
        mask = arith.constant(self.builder, -1, VectorType((width,), I1))
        return {"base": stream.memory, "indices": [start], "offsets": offsets, "mask": mask}

    def evaluate(self, stage: Stage, point: Point, wanted: Values, known: dict[Value, Value]) -> list[Value]:
        """`known` has the arguments that are not to be read from their streams."""
        ops, needed = stage.nest.needed_for(wanted)
        values = dict(known)
        for argument, stream in stage.streams.items():
            if argument in needed and argument not in values:
                values[argument] = self.read(stream, point, argument.type)
        for op in ops:
            operands = [values.get(operand, operand) for operand in op.operands]
            if can_widen(op):
                results = widen(self.builder, op, operands, (point.width,))
            else:
                results = self._row_lookup(stage, op, operands, point) or self._lane_by_lane(op, operands, point)
            values.update(zip(op.results, results, strict=True))
        return [values.get(value, value) for value in wanted]

    def uniform_value(self, stages: Sequence[Stage], array: Stream) -> Value | None:
        """What one of the stages sets every element of the array to, if that is one value."""
        for stage in stages:
            for argument, value in zip(stage.nest.writes, stage.nest.yielded, strict=True):
                if stage.streams[argument].array is array.array and not stage.streams_behind(value):
                    return self.evaluate(stage, Point({}), [value], {})[0]
        return None

    def _row_lookup(self, stage: Stage, op: Operation, operands: Values, point: Point) -> Values | None:
        """An embedding: the lanes read along one row, which the data chooses."""
        if point.lane is None or not is_row_lookup(stage, op, point.lane):
            return None
        first = self.builder.index(stage.streams[op.operands[-1]].address(self.builder, point.positions))
        type = VectorType((point.width,), op.results[0].type)
        return self.builder.insert(vector.LoadOp(op.loc, (*operands[:-1], first), (type,))).results

    def _lane_by_lane(self, op: Operation, operands: Values, point: Point) -> Values:
        builder = self.builder

        def copy(operands: Values) -> Values:
            return builder.insert(type(op)(op.loc, operands, op.result_types, op.attrs, (), (), op.segments)).results

        is_vector = [
            isinstance(operand.type, VectorType) and scalar_of(operand.type) is old.type
            for operand, old in zip(operands, op.operands, strict=True)
        ]
        if not any(is_vector):
            return copy(operands)
        lanes = [
            copy(
                [
                    extract(builder, each, [lane]) if varies else each
                    for each, varies in zip(operands, is_vector, strict=True)
                ]
            )
            for lane in range(point.width)
        ]
        columns = zip(*lanes, strict=True)
        return [
            builder.value(vector.FromElementsOp, each, VectorType((point.width,), each[0].type)) for each in columns
        ]
