"""The vector dialect. Lanes move as scalars, which a driver's compiler puts together again."""

from __future__ import annotations

import math as real
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate, product, zip_longest
from typing import Any

from lowerdeck.analysis.combiners import combiner
from lowerdeck.dialects import arith, math, vector
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, FloatType, IntegerType, MemRefType, VectorType, bit_width, scalar_of
from lowerdeck.passes.conversion.to_spirv import buffers
from lowerdeck.passes.conversion.to_spirv.constructs import choose, when
from lowerdeck.passes.conversion.to_spirv.memory import size_of
from lowerdeck.passes.conversion.to_spirv.writer import Writer, pattern, rule
from lowerdeck.rewrite.walk import Replacement

Position = Sequence[int]


def _shape(type: Type) -> tuple[int, ...]:
    return type.shape if isinstance(type, VectorType) else ()


def _positions(w: Writer, type: Type) -> list[tuple[int, ...]]:
    w.lane_count(type)
    return list(product(*map(range, _shape(type))))


def _by_position(w: Writer, value: Value) -> dict[tuple[int, ...], Value]:
    return dict(zip(_positions(w, value.type), w.lanes(value), strict=True))


def _rearranged(w: Writer, source: Value, type: Type, origin: Callable[[Position], Position]) -> Value:
    lanes = _by_position(w, source)
    return w.from_lanes(type, [lanes[tuple(origin(position))] for position in _positions(w, type)])


def _rows(w: Writer, value: Value, length: int) -> list[list[Value]]:
    lanes = w.lanes(value)
    return [lanes[start : start + length] for start in range(0, len(lanes), length)]


@rule(vector.FMAOp)
def _multiply_and_add(w: Writer, type: Type, *operands: Value) -> Value:
    return w.apply(math.FmaOp, *operands)


@pattern(vector.BroadcastOp)
def _broadcast(op: vector.BroadcastOp, w: Writer) -> Replacement:
    shape = _shape(op.source.type)

    def origin(position: Position) -> Position:
        return [index % size for index, size in zip(position[len(position) - len(shape) :], shape, strict=True)]

    return _rearranged(w, op.source, op.result.type, origin)


@pattern(vector.TransposeOp)
def _transpose(op: vector.TransposeOp, w: Writer) -> Replacement:
    inverse = sorted(range(len(op.permutation)), key=op.permutation.__getitem__)
    return _rearranged(w, op.source, op.result.type, lambda position: [position[index] for index in inverse])


@pattern(vector.ExtractStridedSliceOp)
def _slice(op: vector.ExtractStridedSliceOp, w: Writer) -> Replacement:
    def origin(position: Position) -> Position:
        return [index + offset for index, offset in zip_longest(position, op.offsets, fillvalue=0)]

    return _rearranged(w, op.source, op.result.type, origin)


@pattern(vector.InsertStridedSliceOp)
def _insert_slice(op: vector.InsertStridedSliceOp, w: Writer) -> Replacement:
    lanes = _by_position(w, op.dest)
    for position, lane in _by_position(w, op.value).items():
        padded = (0,) * (len(op.offsets) - len(position)) + position
        lanes[tuple(index + offset for index, offset in zip(padded, op.offsets, strict=True))] = lane
    return w.from_lanes(op.result.type, list(lanes.values()))


@pattern(vector.ShapeCastOp, vector.FromElementsOp)
def _gather_lanes(op: Operation, w: Writer) -> Replacement:
    return w.from_lanes(op.results[0].type, [lane for operand in op.operands for lane in w.lanes(operand)])


@pattern(vector.ToElementsOp)
def _to_elements(op: vector.ToElementsOp, w: Writer) -> Replacement:
    return w.lanes(op.source)


@pattern(vector.StepOp)
def _step(op: vector.StepOp, w: Writer) -> Replacement:
    return w.from_lanes(op.result.type, [w.constant(index, INDEX) for index in range(w.lane_count(op.result.type))])


def _row_number(w: Writer, position: Sequence[int | Value], shape: Sequence[int]) -> int | Value:
    """The linear position among the sub-vectors with this many indices. An index of -1 is poison, so any will do."""
    extents = buffers.Extents(w)
    number = extents.dot(0, extents.operands(position), extents.row_major(shape[: len(position)]))
    assert number is not None
    return number % real.prod(shape[: len(position)]) if isinstance(number, int) else w.wrap(number, INDEX)


@pattern(vector.ExtractOp)
def _extract(op: vector.ExtractOp, w: Writer) -> Replacement:
    type, number = op.result.type, _row_number(w, op.position, _shape(op.source.type))
    rows = _rows(w, op.source, w.lane_count(type))
    if isinstance(number, int):
        return w.from_lanes(type, rows[number])
    chosen = rows[0]
    for index, row in enumerate(rows[1:], start=1):
        is_due = w.compare("eq", number, index)
        chosen = [w.select(is_due, new, old) for new, old in zip(row, chosen, strict=True)]
    return w.from_lanes(type, chosen)


@pattern(vector.InsertOp)
def _insert(op: vector.InsertOp, w: Writer) -> Replacement:
    lanes, number = w.lanes(op.value), _row_number(w, op.position, _shape(op.dest.type))
    rows = _rows(w, op.dest, len(lanes))
    if isinstance(number, int):
        rows[number] = lanes
    else:
        for index, row in enumerate(rows):
            is_due = w.compare("eq", number, index)
            row[:] = [w.select(is_due, new, old) for new, old in zip(lanes, row, strict=True)]
    return w.from_lanes(op.result.type, [lane for row in rows for lane in row])


@pattern(vector.ShuffleOp)
def _shuffle(op: vector.ShuffleOp, w: Writer) -> Replacement:
    length = w.lane_count(op.result.type) // len(op.mask)
    rows = _rows(w, op.first, length) + _rows(w, op.second, length)
    return w.from_lanes(op.result.type, [lane for index in op.mask for lane in rows[index]])


@pattern(vector.InterleaveOp)
def _interleave(op: vector.InterleaveOp, w: Writer) -> Replacement:
    pairs = zip(w.lanes(op.lhs), w.lanes(op.rhs), strict=True)
    return w.from_lanes(op.result.type, [lane for pair in pairs for lane in pair])


@pattern(vector.DeinterleaveOp)
def _deinterleave(op: vector.DeinterleaveOp, w: Writer) -> Replacement:
    lanes = w.lanes(op.source)
    return [w.from_lanes(op.evens.type, lanes[first::2]) for first in (0, 1)]


@pattern(vector.BitCastOp)
def _bitcast(op: vector.BitCastOp, w: Writer) -> Replacement:
    """The first lane has the lowest bits."""
    source, element = scalar_of(op.source.type), scalar_of(op.result.type)
    if INDEX in (source, element):
        raise w.refuse("depends on the width of an index", "cast the lanes to i32 or i64 first")
    old, new = bit_width(source), bit_width(element)
    words, integer, lanes = [w.bits(lane) for lane in w.lanes(op.source)], IntegerType(new), []
    for start in range(0, w.lane_count(op.result.type) * new, new):
        pieces = []
        for index in range(start // old, (start + new - 1) // old + 1):
            piece, distance = words[index], index * old - start
            piece = w.apply(arith.ShRUIOp, piece, -distance) if distance < 0 else piece
            piece = w.cast(arith.ExtUIOp if old < new else arith.TruncIOp, piece, integer)
            pieces.append(w.apply(arith.ShLIOp, piece, distance) if distance > 0 else piece)
        lanes.append(w.cast(arith.BitcastOp, reduce(partial(w.apply, arith.OrIOp), pieces), element))
    return w.from_lanes(op.result.type, lanes)


@pattern(vector.ReductionOp)
def _reduce(op: vector.ReductionOp, w: Writer) -> Replacement:
    """Reduces the lanes in order, starting from the accumulator."""
    terms = [*([] if op.acc is None else [op.acc]), *w.lanes(op.source)]
    return reduce(partial(w.apply, combiner(op.kind, op.result.type)), terms)


@pattern(vector.OuterProductOp)
def _outer_product(op: vector.OuterProductOp, w: Writer) -> Replacement:
    type = op.result.type
    w.lane_count(type)
    pairs = product(w.lanes(op.lhs), w.lanes(op.rhs))
    lhs, rhs = (w.from_lanes(type, side) for side in zip(*pairs, strict=True))
    if op.acc is not None and op.kind == "add" and isinstance(scalar_of(type), FloatType):
        return w.apply(math.FmaOp, lhs, rhs, op.acc)
    products = w.apply(combiner("mul", type), lhs, rhs)
    return products if op.acc is None else w.apply(combiner(op.kind, type), products, op.acc)


@pattern(vector.ConstantMaskOp, vector.CreateMaskOp)
def _mask(op: vector.ConstantMaskOp | vector.CreateMaskOp, w: Writer) -> Replacement:
    bounds = [w.constant(bound, INDEX) if isinstance(bound, int) else bound for bound in op.bounds]

    def lane(position: Position) -> Value:
        tests = [w.compare("sgt", bound, index) for bound, index in zip(bounds, position or (0,), strict=True)]
        return reduce(partial(w.apply, arith.AndIOp), tests)

    return w.from_lanes(op.result.type, [lane(position) for position in _positions(w, op.result.type)])


# Memory.


def _require_row(w: Writer, base: Value, type: Type) -> None:
    element = base.type_as(MemRefType).element
    if len(_shape(type)) > 1 or (isinstance(element, VectorType) and element is not type):
        raise w.refuse(f"cannot move a {type} in SPIR-V", "move one row of scalars at a time")


@pattern(vector.LoadOp)
def _load(op: vector.LoadOp, w: Writer) -> Replacement:
    _require_row(w, op.base, op.result.type)
    return buffers.read(w, op.base, op.indices, op.result.type)


@pattern(vector.StoreOp)
def _store(op: vector.StoreOp, w: Writer) -> Replacement:
    _require_row(w, op.base, op.value.type)
    buffers.write(w, op.base, op.indices, op.value)
    return ()


Lane = tuple[Sequence[Value], Value | None]  # the indices of its element, and its mask bit


def _stepped(w: Writer, indices: Sequence[Value], dimension: int, step: int | Value) -> list[Value]:
    moved = list(indices)
    if moved:
        moved[dimension] = w.apply(arith.AddIOp, moved[dimension], step)
    return moved


def _masked_lanes(op: Any, w: Writer) -> list[Lane]:
    _require_row(w, op.base, op.mask.type)
    flags = w.lanes(op.mask)
    steps: Sequence[int | Value] = range(len(flags))
    if isinstance(op, vector.GatherOp | vector.ScatterOp):
        if buffers.view_of(w, op.base).geometry.strides[-1:] not in ([1], (1,)):
            raise w.refuse("needs a memref whose last stride is 1", "use memref.load and memref.store")
        steps = [w.cast(arith.IndexCastOp, offset, INDEX) for offset in w.lanes(op.offsets)]
    elif isinstance(op, vector.ExpandLoadOp | vector.CompressStoreOp):
        ones = [w.cast(arith.IndexCastUIOp, flag, INDEX) for flag in flags[:-1]]
        steps = [0, *accumulate(ones, partial(w.apply, arith.AddIOp))]
    return [(_stepped(w, op.indices, -1, step), flag) for step, flag in zip(steps, flags, strict=True)]


def _transferred_lanes(op: vector.TransferReadOp | vector.TransferWriteOp, w: Writer) -> list[Lane]:
    if op.base_type.element is not op.vector_type.element:
        raise w.refuse("cannot transfer from a memref of vectors in SPIR-V", "use a memref of scalars")
    flags, lanes = {} if op.mask is None else _by_position(w, op.mask), list[Lane]()
    for position in _positions(w, op.vector_type):
        steps = {dim: step for dim, step in zip(op.memref_dims, position, strict=True) if dim is not None}
        indices = list(op.indices)
        for axis, step in steps.items():
            indices = _stepped(w, indices, axis, step)
        tests = [flags[tuple(steps[dim] for dim in sorted(steps)) or (0,)]] if flags else []
        for dim, is_inside in zip(op.memref_dims, op.in_bounds, strict=True):
            if dim is not None and not is_inside:
                tests.append(w.compare("ult", indices[dim], size_of(w, op.base, dim)))
        lanes.append((indices, reduce(partial(w.apply, arith.AndIOp), tests) if tests else None))
    return lanes


def _read_lanes(w: Writer, base: Value, type: Type, lanes: Sequence[Lane], others: Sequence[Value]) -> Value:
    values = []
    for (indices, condition), other in zip(lanes, others, strict=True):
        read = partial(buffers.read, w, base, indices, other.type)
        values.append(read() if condition is None else choose(w, condition, read, other))
    return w.from_lanes(type, values)


def _write_lanes(w: Writer, base: Value, lanes: Sequence[Lane], value: Value) -> Replacement:
    for (indices, condition), lane in zip(lanes, w.lanes(value), strict=True):
        if condition is None:
            buffers.write(w, base, indices, lane)
        else:
            when(w, condition, partial(buffers.write, w, base, indices, lane))
    return ()


@pattern(vector.MaskedLoadOp, vector.ExpandLoadOp, vector.GatherOp)
def _masked_load(op: vector.MaskedLoadOp | vector.ExpandLoadOp | vector.GatherOp, w: Writer) -> Replacement:
    return _read_lanes(w, op.base, op.result.type, _masked_lanes(op, w), w.lanes(op.pass_thru))


@pattern(vector.MaskedStoreOp, vector.CompressStoreOp, vector.ScatterOp)
def _masked_store(op: vector.MaskedStoreOp | vector.CompressStoreOp | vector.ScatterOp, w: Writer) -> Replacement:
    return _write_lanes(w, op.base, _masked_lanes(op, w), op.value)


@pattern(vector.TransferReadOp)
def _transfer_read(op: vector.TransferReadOp, w: Writer) -> Replacement:
    lanes = _transferred_lanes(op, w)
    return _read_lanes(w, op.base, op.vector_type, lanes, [op.padding] * len(lanes))


@pattern(vector.TransferWriteOp)
def _transfer_write(op: vector.TransferWriteOp, w: Writer) -> Replacement:
    return _write_lanes(w, op.base, _transferred_lanes(op, w), op.value)
