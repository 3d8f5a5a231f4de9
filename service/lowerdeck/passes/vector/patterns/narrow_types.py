"""Packs and unpacks rows of narrow integers with shuffles and shifts of wider ones. The order is little-endian."""

from __future__ import annotations

import numpy as np

from lowerdeck.dialects import arith, vector
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import IntegerType, VectorType
from lowerdeck.rewrite.greedy import GreedyPatterns
from lowerdeck.rewrite.walk import Replacement

REWRITE_NARROW_TYPES = GreedyPatterns()

_BYTE, _MAX_BITS, _MAX_LANES = 8, 64, 1024


def _row(value: Value) -> tuple[int, int]:
    """The lanes and the bits of a 1-D vector of integers, or zeros."""
    type = value.type
    if not (isinstance(type, VectorType) and type.rank == 1 and isinstance(type.element, IntegerType)):
        return 0, 0
    fits = not type.scalable and type.size <= _MAX_LANES and type.element.width <= _MAX_BITS
    return (type.size, type.element.width) if fits and type.element.signedness == "signless" else (0, 0)


def _resized(builder: Builder, row: Value, bits: int) -> Value:
    lanes, own = _row(row)
    cast = arith.ExtUIOp if bits > own else arith.TruncIOp
    return row if bits == own else builder.value(cast, (row,), VectorType((lanes,), IntegerType(bits)))


def _regrouped(builder: Builder, row: Value, given: int, wanted: int, room: int) -> Value:
    """The low `given` bits of each lane, cut again into pieces of `wanted` bits, in lanes of at least `room` bits."""
    lanes, own = _row(row)
    row = _resized(builder, row, max(own, wanted, room))
    starts = range(0, lanes * given, wanted)
    type = VectorType((len(starts),), row.type_as(VectorType).element)

    def constant(numbers: tuple[int, ...]) -> Value:
        value = DenseElementsAttr.from_bits(type, np.array(numbers, np.uint64))
        return builder.value(arith.ConstantOp, (), type, {"value": value})

    def piece(start: int, step: int) -> tuple[int, int, int, int]:
        """A source lane, the mask of its bits that the target lane has, and their shifts down and up."""
        lane = start // given + step
        low, high = max(start, lane * given), min(start + wanted, (lane + 1) * given)
        return (lane, (1 << high - low) - 1 << low % given, low % given, low - start) if low < high else (0, 0, 0, 0)

    result = None
    for step in range(max((start + wanted - 1) // given - start // given + 1 for start in starts)):
        sources, *operands = zip(*(piece(start, step) for start in starts), strict=True)
        part = builder.build(vector.ShuffleOp, first=row, second=row, mask=list(sources), result=type).result
        for definition, numbers in zip((arith.AndIOp, arith.ShRUIOp, arith.ShLIOp), operands, strict=True):
            part = builder.like(definition, part, constant(numbers))
        result = part if result is None else builder.like(arith.OrIOp, result, part)
    assert result is not None
    return result


@REWRITE_NARROW_TYPES.on(vector.BitCastOp)
def _pack(op: vector.BitCastOp, builder: Builder) -> Replacement:
    truncation, (_, given), (_, wanted) = op.source.op, _row(op.source), _row(op.result)
    if not (isinstance(truncation, arith.TruncIOp) and _row(truncation.operands[0])[0] and wanted) or wanted % _BYTE:
        return None
    return _resized(builder, _regrouped(builder, truncation.operands[0], given, wanted, 0), wanted)


@REWRITE_NARROW_TYPES.on(arith.TruncIOp)
def _truncate(op: arith.TruncIOp, builder: Builder) -> Replacement:
    """To lanes that divide a byte."""
    (lanes, given), (_, wanted) = _row(op.operands[0]), _row(op.results[0])
    if wanted not in (2, 4) or given < _BYTE or lanes * wanted % _BYTE:
        return None
    packed = _resized(builder, _regrouped(builder, op.operands[0], wanted, _BYTE, 0), _BYTE)
    return builder.value(vector.BitCastOp, (packed,), op.results[0].type)


@REWRITE_NARROW_TYPES.on(arith.ExtUIOp, arith.ExtSIOp)
def _unpack(op: arith.ExtUIOp | arith.ExtSIOp, builder: Builder) -> Replacement:
    narrow, (lanes, bits), (_, wanted) = op.operands[0], _row(op.operands[0]), _row(op.results[0])
    if not (lanes and wanted):
        return None
    if isinstance(narrow.op, vector.BitCastOp) and _row(narrow.op.source)[1] in range(_BYTE, _MAX_BITS + 1, _BYTE):
        packed = narrow.op.source
    elif bits in (2, 4) and lanes * bits % _BYTE == 0:
        packed = builder.value(vector.BitCastOp, (narrow,), VectorType((lanes * bits // _BYTE,), IntegerType(_BYTE)))
    else:
        return None
    wide = _regrouped(builder, packed, _row(packed)[1], bits, wanted)
    if isinstance(op, arith.ExtSIOp):
        spare = arith.constant(builder, _row(wide)[1] - bits, wide.type)
        wide = builder.like(arith.ShRSIOp, builder.like(arith.ShLIOp, wide, spare), spare)
    return _resized(builder, wide, wanted)
