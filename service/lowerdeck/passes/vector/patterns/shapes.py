"""Ops on n-D vectors, lowered to ops on rows and elements. An op with too many of those is left as it is."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from lowerdeck.analysis.combiners import combiner
from lowerdeck.dialects import arith, vector
from lowerdeck.dialects.tensor.building import as_index
from lowerdeck.dialects.vector.base import shape_of
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, VectorType
from lowerdeck.passes.vector import building
from lowerdeck.passes.vector.limits import MAX_ROWS, is_quick_to_assemble, positions
from lowerdeck.rewrite.greedy import GreedyPatterns
from lowerdeck.rewrite.walk import Replacement

Position = tuple[int, ...]

LOWER_BROADCAST, LOWER_SHAPE_CAST, LOWER_SCAN, LOWER_CREATE_MASK, MASKS_TO_COMPARISONS = (
    GreedyPatterns() for _ in range(5)
)
LOWER_BITCAST, LOWER_INTERLEAVE, INTERLEAVE_TO_SHUFFLE, LOWER_GATHER = (GreedyPatterns() for _ in range(4))
UNROLL_FROM_ELEMENTS, UNROLL_TO_ELEMENTS = GreedyPatterns(), GreedyPatterns()


def _assembled(builder: Builder, like: Value, depth: int, part: Callable[[Position], Value]) -> Value | None:
    """A vector of the type of `like`, from its part at each position of the first `depth` dimensions."""
    outer = shape_of(like)[:depth]
    if not outer or not is_quick_to_assemble(math.prod(outer), shape_of(like)):
        return None
    result = building.filler(builder, like.type)
    for at in positions(outer):
        result = vector.insert(builder, part(at), result, at)
    return result


def _flat(at: Position, shape: Position) -> int:
    return sum(index * math.prod(shape[dim + 1 :]) for dim, index in enumerate(at))


def _shuffle(builder: Builder, first: Value, second: Value, lanes: list[int]) -> Value:
    type = building.like(first, [len(lanes)])
    return builder.build(vector.ShuffleOp, first=first, second=second, mask=lanes, result=type).result


@LOWER_BROADCAST.on(vector.BroadcastOp)
def _broadcast(op: vector.BroadcastOp, builder: Builder) -> Replacement:
    """What is left is a scalar in each lane of a row."""
    source, shape = shape_of(op.source), shape_of(op.result)

    @functools.cache
    def row(at: Position) -> Value:
        is_one = isinstance(op.source.type, VectorType) and source[-1:] != shape[-1:]
        part = vector.extract(builder, op.source, at)
        return building.broadcast(builder, building.only_element(builder, part) if is_one else part, shape[-1:])

    if len(shape) < 2:
        return row(()) if shape and isinstance(op.source.type, VectorType) else None
    added = len(shape) - len(source)
    return _assembled(
        builder, op.result, -1, lambda at: row(tuple(i % n for i, n in zip(at[added:], source, strict=False)))
    )


def _transpose(op: vector.TransposeOp, builder: Builder, *, by_shuffle: bool) -> Replacement:
    order, source, shape = op.permutation, shape_of(op.source), shape_of(op.result)
    depth = 1 + max((dim for dim, old in enumerate(order) if dim != old), default=-1)

    def origin(at: Position) -> Position:
        return tuple(at[order.index(dim)] for dim in range(len(at)))

    if not by_shuffle:
        return _assembled(builder, op.result, depth, lambda at: vector.extract(builder, op.source, origin(at)))
    if math.prod(shape) > MAX_ROWS:
        return None
    flat = building.reshape(builder, op.source, [math.prod(source)])
    lanes = [_flat(origin(at), source) for at in positions(shape)]
    return building.reshape(builder, _shuffle(builder, flat, flat, lanes), shape)


def lower_transpose(*, by_shuffle: bool) -> GreedyPatterns:
    return GreedyPatterns({vector.TransposeOp: [functools.partial(_transpose, by_shuffle=by_shuffle)]})


@LOWER_SHAPE_CAST.on(vector.ShapeCastOp)
def _shape_cast(op: vector.ShapeCastOp, builder: Builder) -> Replacement:
    """Moves the longest runs of elements that fit the rows of both shapes."""
    source, shape = shape_of(op.source), shape_of(op.result)
    if not (source and shape):
        return building.broadcast(builder, building.only_element(builder, op.source), shape)
    run = math.gcd(source[-1], shape[-1])
    if not is_quick_to_assemble(math.prod(shape) // run, shape):
        return None
    starts = ((*at, start) for at in positions(shape[:-1]) for start in range(0, shape[-1], run))
    result, type = building.filler(builder, op.result.type), building.like(op.result, [run])
    for at in positions(source[:-1]):
        row = vector.extract(builder, op.source, at)
        for start in range(0, source[-1], run):
            window = {"offsets": [start], "sizes": [run], "strides": [1]}
            part = builder.build(vector.ExtractStridedSliceOp, source=row, result=type, **window).result
            result = builder.build(
                vector.InsertStridedSliceOp, value=part, dest=result, offsets=next(starts), strides=[1]
            ).result
    return result


@LOWER_SCAN.on(vector.ScanOp)
def _scan(op: vector.ScanOp, builder: Builder) -> Replacement:
    shape, dim = shape_of(op.source), op.reduction_dim
    if not is_quick_to_assemble(shape[dim], (*shape, 1)) or not building.has_constants(op.source.type):
        return None
    order = [dim, *(other for other in range(len(shape)) if other != dim)]
    source = building.transpose(builder, op.source, order)
    terms = [vector.extract(builder, source, [step]) for step in range(shape[dim])]
    if not op.inclusive:
        terms = [op.initial_value if shape[1:] else building.only_element(builder, op.initial_value), *terms[:-1]]
    running = terms[:1]
    for term in terms[1:]:
        running.append(builder.like(combiner(op.kind, term.type), running[-1], term))
    scanned = _assembled(builder, source, 1, lambda at: running[at[0]])
    assert scanned is not None
    result = building.transpose(builder, scanned, [order.index(each) for each in range(len(shape))])
    return result, building.broadcast(builder, running[-1], shape_of(op.initial_value))


@LOWER_CREATE_MASK.on(vector.CreateMaskOp, vector.ConstantMaskOp)
def _mask_by_rows(op: vector.CreateMaskOp | vector.ConstantMaskOp, builder: Builder) -> Replacement:
    shape = shape_of(op.result)
    if len(shape) < 2 or not is_quick_to_assemble(shape[0], shape):
        return None
    first, *rest = (as_index(builder, bound) for bound in op.bounds)
    inner = builder.value(vector.CreateMaskOp, rest, building.like(op.result, shape[1:]))
    clear = arith.constant(builder, 0, inner.type)

    def part(at: Position) -> Value:
        return builder.like(
            arith.SelectOp, arith.compare(builder, "sgt", first, as_index(builder, at[0])), inner, clear
        )

    return _assembled(builder, op.result, 1, part)


@MASKS_TO_COMPARISONS.on(vector.CreateMaskOp)
def _mask_by_comparison(op: vector.CreateMaskOp, builder: Builder) -> Replacement:
    if len(shape := shape_of(op.result)) != 1:
        return None
    steps = builder.value(vector.StepOp, (), VectorType(shape, INDEX))
    return arith.compare(builder, "slt", steps, building.broadcast(builder, op.bounds[0], shape))


@LOWER_BITCAST.on(vector.BitCastOp)
@LOWER_INTERLEAVE.on(vector.InterleaveOp, vector.DeinterleaveOp)
@LOWER_GATHER.on(vector.GatherOp)
def _row_by_row(op: Operation, builder: Builder) -> Replacement:
    """For an op that works along the last dimension only."""
    outer = shape_of(op.results[0])[:-1]
    if not (outer and is_quick_to_assemble(math.prod(outer), (*outer, 1))) or isinstance(op.parent_op, vector.MaskOp):
        return None
    results = [building.filler(builder, type) for type in op.result_types]
    types = [building.like(result, shape_of(result)[-1:]) for result in op.results]
    for at in positions(outer):
        rows = [vector.extract(builder, value, at) if shape_of(value) else value for value in op.operands]
        parts = builder.insert(type(op)(op.loc, rows, types, op.attrs, segments=op.segments)).results
        results = [vector.insert(builder, part, whole, at) for part, whole in zip(parts, results, strict=True)]
    return results


@INTERLEAVE_TO_SHUFFLE.on(vector.InterleaveOp)
def _interleave(op: vector.InterleaveOp, builder: Builder) -> Replacement:
    if len(shape := shape_of(op.lhs)) != 1:
        return None
    return _shuffle(builder, op.lhs, op.rhs, [lane + side for lane in range(shape[0]) for side in (0, shape[0])])


@UNROLL_FROM_ELEMENTS.on(vector.FromElementsOp)
def _from_elements(op: vector.FromElementsOp, builder: Builder) -> Replacement:
    shape = shape_of(op.result)

    def row(at: Position) -> Value:
        elements = op.elements[_flat(at, shape) :][: shape[-1]]
        return builder.value(vector.FromElementsOp, elements, building.like(op.result, shape[-1:]))

    return _assembled(builder, op.result, -1, row)


@UNROLL_TO_ELEMENTS.on(vector.ToElementsOp)
def _to_elements(op: vector.ToElementsOp, builder: Builder) -> Replacement:
    if len(shape := shape_of(op.source)) < 2:
        return None
    rows, types = [vector.extract(builder, op.source, at) for at in positions(shape[:-1])], op.result_types[: shape[-1]]
    return [element for row in rows for element in builder.insert(vector.ToElementsOp(op.loc, (row,), types)).results]
