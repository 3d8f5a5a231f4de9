"""Rearranging a vector's elements."""

from __future__ import annotations

from lowerdeck.dialects import llvm, vector
from lowerdeck.dialects.vector.base import shape_of
from lowerdeck.dialects.vector.elements import POISON_INDEX
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import bit_width
from lowerdeck.passes.conversion.to_llvm.converter import Converter, Position
from lowerdeck.passes.conversion.to_llvm.elementwise import row_type
from lowerdeck.passes.conversion.to_llvm.vector.lanes import Lane, lanes_of, pick
from lowerdeck.passes.conversion.to_llvm.vector.rows import Rows, build_rows
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()


@PATTERNS.on(vector.ExtractStridedSliceOp)
def _extract_slice(op: vector.ExtractStridedSliceOp, cv: Converter) -> Replacement:
    source, width = Rows.of(cv, op.source), shape_of(op.result)[-1]
    *outer, start = op.offsets + (0,) * (len(source.shape) - len(op.offsets))

    def row(at: Position) -> Value:
        whole = source.row(tuple(index + offset for index, offset in zip(at, outer, strict=True)))
        return pick(cv, lanes_of(whole, start, start + width))

    return build_rows(cv, op.result, row)


@PATTERNS.on(vector.InsertStridedSliceOp)
def _insert_slice(op: vector.InsertStridedSliceOp, cv: Converter) -> Replacement:
    part, dest, result = Rows.of(cv, op.value), Rows.of(cv, op.dest), cv.get(op.dest)
    *outer, start = op.offsets
    for at in part.positions:
        target = tuple(i + offset for i, offset in zip((0,) * (len(outer) - len(at)) + at, outer, strict=True))
        row = part.row(at)
        if part.width < dest.width:
            old = dest.row(target)
            row = pick(cv, lanes_of(old, 0, start) + lanes_of(row) + lanes_of(old, start + part.width))
        result = cv.with_member(result, row, *target) if target else row
    return result


@PATTERNS.on(vector.ShuffleOp)
def _shuffle(op: vector.ShuffleOp, cv: Converter) -> Replacement:
    first, second, mask = Rows.of(cv, op.first), Rows.of(cv, op.second), op.mask

    def choose(index: int) -> tuple[Rows, int]:
        return (first, index) if index < first.shape[0] else (second, index - first.shape[0])

    def lane(index: int) -> Lane:
        source, place = choose(index)
        return None if index == POISON_INDEX else (source.row(()), place)

    def row(at: Position) -> Value:
        if (mask[at[0]] if at else max(mask)) == POISON_INDEX:
            return cv.poison(row_type(cv, op.result.type))
        if not at:
            return pick(cv, [lane(index) for index in mask])
        source, place = choose(mask[at[0]])
        return source.row((place, *at[1:]))

    return build_rows(cv, op.result, row)


@PATTERNS.on(vector.InterleaveOp)
def _interleave(op: vector.InterleaveOp, cv: Converter) -> Replacement:
    sides = Rows.of(cv, op.lhs), Rows.of(cv, op.rhs)
    places = range(sides[0].width)
    return build_rows(cv, op.result, lambda at: pick(cv, [(side.row(at), i) for i in places for side in sides]))


@PATTERNS.on(vector.DeinterleaveOp)
def _deinterleave(op: vector.DeinterleaveOp, cv: Converter) -> Replacement:
    source = Rows.of(cv, op.source)

    def half(start: int) -> Value:
        return build_rows(cv, op.evens, lambda at: pick(cv, lanes_of(source.row(at), start, step=2)))

    return half(0), half(1)


@PATTERNS.on(vector.ShapeCastOp)
def _shape_cast(op: vector.ShapeCastOp, cv: Converter) -> Replacement:
    source = Rows.of(cv, op.source)
    lanes = [lane for at in source.positions for lane in lanes_of(source.row(at))]

    def row(at: Position) -> Value:
        return pick(cv, lanes[starts[at] : starts[at] + result.width])

    result = Rows(cv, shape_of(op.result), row)
    starts = {at: number * result.width for number, at in enumerate(result.positions)}
    return result.pack(op.result.type)


@PATTERNS.on(vector.BitCastOp)
def _bitcast(op: vector.BitCastOp, cv: Converter) -> Replacement:
    source, type = Rows.of(cv, op.source), row_type(cv, op.result.type)
    before = source.width * bit_width(row_type(cv, op.source.type))
    if before != (shape_of(op.result) or (1,))[-1] * bit_width(type):
        hint = "use arith.index_cast, or an index of 64 bits"
        raise op.error(f"cannot take an index of {cv.index_type.width} bits", code="unsupported", hint=hint)
    return build_rows(cv, op.result, lambda at: cv.value(llvm.BitcastOp, (source.row(at),), type))


@PATTERNS.on(vector.TransposeOp)
def _transpose(op: vector.TransposeOp, cv: Converter) -> Replacement:
    source, order = Rows.of(cv, op.source), op.permutation
    return source.spread([order.index(dim) for dim in sorted(order)], shape_of(op.result)).pack(op.result.type)
