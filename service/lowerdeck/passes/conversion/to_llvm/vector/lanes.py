"""Builds, rearranges and takes apart 1-D vectors of converted types."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lowerdeck.dialects import llvm
from lowerdeck.ir.attributes import wrap_integer
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I64, IntegerType, VectorType, scalar_of
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.syntax.kinds import I32_ARRAY

Lane = tuple[Value, int] | None  # a row and a lane index; None is poison


def length(row: Value) -> int:
    return row.type_as(VectorType).shape[0]


def lanes_of(row: Value, start: int = 0, stop: int | None = None, step: int = 1) -> list[Lane]:
    return [(row, index) for index in range(start, length(row) if stop is None else stop, step)]


def numbers(cv: Converter, values: Iterable[int], type: IntegerType) -> Value:
    raws = tuple(wrap_integer(value, type) for value in values)
    vector = VectorType((len(raws),), type)
    return cv.value(llvm.ConstantOp, (), vector, {"value": DenseElementsAttr(vector, raws)})


def _place(cv: Converter, index: int | Value) -> Value:
    return index if isinstance(index, Value) else cv.constant(index, I64)


def get_lane(cv: Converter, row: Value, index: int | Value) -> Value:
    return cv.value(llvm.ExtractElementOp, (row, _place(cv, index)), scalar_of(row.type))


def set_lane(cv: Converter, row: Value, index: int | Value, scalar: Value) -> Value:
    return cv.value(llvm.InsertElementOp, (row, scalar, _place(cv, index)), row.type)


def from_scalars(cv: Converter, scalars: Sequence[Value]) -> Value:
    row = cv.poison(VectorType((len(scalars),), scalars[0].type))
    for index, scalar in enumerate(scalars):
        row = set_lane(cv, row, index, scalar)
    return row


def shuffle(cv: Converter, first: Value, second: Value, mask: Sequence[int]) -> Value:
    type = VectorType((len(mask),), scalar_of(first.type))
    return cv.value(llvm.ShuffleVectorOp, (first, second), type, {"mask": I32_ARRAY.wrap(mask)})


def splat_lane(cv: Converter, row: Value, index: int, count: int) -> Value:
    return row if count == length(row) == 1 else shuffle(cv, row, row, (index,) * count)


def splat(cv: Converter, scalar: Value, count: int) -> Value:
    row = set_lane(cv, cv.poison(VectorType((count,), scalar.type)), 0, scalar)
    return splat_lane(cv, row, 0, count)


def pick(cv: Converter, lanes: Sequence[Lane]) -> Value:
    """A row of the given lanes. A shuffle takes two rows, so more are joined half by half."""
    rows = list(dict.fromkeys(lane[0] for lane in lanes if lane is not None))
    if len(rows) > 2:
        half = len(lanes) // 2
        return pick(cv, lanes_of(pick(cv, lanes[:half])) + lanes_of(pick(cv, lanes[half:])))
    first, second = rows[0], rows[-1]
    width = max(length(first), length(second))
    mask = [-1 if lane is None else lane[1] + width * (lane[0] is not first) for lane in lanes]
    if len(mask) == length(first) and first is second and mask == list(range(len(mask))):
        return first
    return shuffle(cv, _widened(cv, first, width), _widened(cv, second, width), mask)


def _widened(cv: Converter, row: Value, width: int) -> Value:
    return row if length(row) == width else shuffle(cv, row, row, [*range(length(row)), *[-1] * (width - length(row))])


def transpose(cv: Converter, rows: Sequence[Value]) -> list[Value]:
    """Returns the columns of the matrix that has these rows."""
    width, stages = length(rows[0]), (len(rows) - 1).bit_length()
    if stages < 2 or width <= stages:
        return [pick(cv, [(row, column) for row in rows]) for column in range(width)]
    # Zipping the two halves moves one bit of the row number to the low end of an element's place.
    height = 1 << stages
    zipped = [place // 2 + width * (place % 2) for place in range(2 * width)]
    current = [*rows, *[cv.poison(rows[0].type)] * (height - len(rows))] if height > len(rows) else rows
    for _ in range(stages):
        pairs = zip(current[: height // 2], current[height // 2 :], strict=True)
        current = [shuffle(cv, *pair, mask) for pair in pairs for mask in (zipped[:width], zipped[width:])]
    columns = (range(column * height, column * height + len(rows)) for column in range(width))
    return [pick(cv, [(current[place // width], place % width) for place in column]) for column in columns]
