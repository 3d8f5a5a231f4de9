"""Arithmetic on an integer of 2N bits, in ops on its two halves of N bits. N is a power of two."""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.dialects import arith
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import F32, F64, INDEX, FloatType, IntegerType, bit_width, scalar_of
from lowerdeck.passes.transforms.expand.formulas import FormulaEmitter, leading_zeros

_LONGEST_INDEX_SHIFT = 16  # An index has 32 bits or 64, and a shift by its whole width is poison.


class Halves(NamedTuple):
    low: Value
    high: Value

    @property
    def width(self) -> int:
        return bit_width(self.low.type)


def bitwise(e: FormulaEmitter, a: Halves, b: Halves, definition: type[Operation]) -> Halves:
    return Halves(e.apply(definition, a.low, b.low), e.apply(definition, a.high, b.high))


def select(e: FormulaEmitter, condition: Value, a: Halves, b: Halves) -> Halves:
    return Halves(e.select(condition, a.low, b.low), e.select(condition, a.high, b.high))


def _count(e: FormulaEmitter, condition: Value, like: Value) -> Value:
    return e.cast(arith.ExtUIOp, condition, scalar_of(like.type))


def add(e: FormulaEmitter, a: Halves, b: Halves) -> Halves:
    low, high = bitwise(e, a, b, arith.AddIOp)
    return Halves(low, e.apply(arith.AddIOp, high, _count(e, e.compare("ult", low, a.low), low)))


def subtract(e: FormulaEmitter, a: Halves, b: Halves) -> Halves:
    low, high = bitwise(e, a, b, arith.SubIOp)
    return Halves(low, e.apply(arith.SubIOp, high, _count(e, e.compare("ult", a.low, b.low), low)))


def multiply(e: FormulaEmitter, a: Halves, b: Halves) -> Halves:
    low, carried = e.builder.insert(arith.MulUIExtendedOp(e.builder.loc, (a.low, b.low), [a.low.type] * 2)).results
    crossed = bitwise(e, a, Halves(b.high, b.low), arith.MulIOp)
    return Halves(low, e.apply(arith.AddIOp, carried, e.apply(arith.AddIOp, *crossed)))


def _negate_if(e: FormulaEmitter, condition: Value, a: Halves) -> Halves:
    zero = e.beside(a.low, 0)
    return select(e, condition, subtract(e, Halves(zero, zero), a), a)


def compare(e: FormulaEmitter, predicate: str, a: Halves, b: Halves) -> Value:
    """The high halves decide unless they are equal. The low ones have no sign."""
    by_low = e.compare(predicate.replace("s", "u"), a.low, b.low)
    return e.select(e.compare("eq", a.high, b.high), by_low, e.compare(predicate, a.high, b.high))


def pick(e: FormulaEmitter, a: Halves, b: Halves, predicate: str) -> Halves:
    return select(e, compare(e, predicate, a, b), a, b)


def shift(e: FormulaEmitter, a: Halves, count: Halves, definition: type[Operation]) -> Halves:
    """Bits move from the `source` half into the `target` half."""
    is_left = definition is arith.ShLIOp
    source, target = a if is_left else reversed(a)
    onwards, back = (arith.ShLIOp, arith.ShRUIOp) if is_left else (arith.ShRUIOp, arith.ShLIOp)
    part = e.apply(arith.AndIOp, count.low, a.width - 1)
    # In two steps, since a shift by the whole width is poison.
    crossing = e.apply(back, e.apply(back, source, 1), e.apply(arith.XOrIOp, part, a.width - 1))
    moved = e.apply(definition, source, part)
    filler = e.apply(arith.ShRSIOp, source, a.width - 1) if definition is arith.ShRSIOp else e.beside(source, 0)
    is_far = e.compare("ne", part, count.low)
    source = e.select(is_far, filler, moved)
    target = e.select(is_far, moved, e.apply(arith.OrIOp, e.apply(onwards, target, part), crossing))
    return Halves(source, target) if is_left else Halves(target, source)


def extend(e: FormulaEmitter, value: Value, half: IntegerType, *, is_signed: bool) -> Halves:
    low = e.cast(arith.ExtSIOp if is_signed else arith.ExtUIOp, value, half)
    return Halves(low, e.apply(arith.ShRSIOp, low, half.width - 1) if is_signed else e.beside(low, 0))


def _shift_index(e: FormulaEmitter, definition: type[Operation], index: Value, count: int) -> Value:
    for done in range(0, count, _LONGEST_INDEX_SHIFT):
        index = e.apply(definition, index, min(count - done, _LONGEST_INDEX_SHIFT))
    return index


def from_index(e: FormulaEmitter, index: Value, half: IntegerType, *, is_signed: bool) -> Halves:
    cast, down = (arith.IndexCastOp, arith.ShRSIOp) if is_signed else (arith.IndexCastUIOp, arith.ShRUIOp)
    return Halves(e.cast(cast, index, half), e.cast(cast, _shift_index(e, down, index, half.width), half))


def to_index(e: FormulaEmitter, a: Halves, *, is_signed: bool) -> Value:
    high = e.cast(arith.IndexCastOp if is_signed else arith.IndexCastUIOp, a.high, INDEX)
    return e.apply(arith.OrIOp, _shift_index(e, arith.ShLIOp, high, a.width), e.cast(arith.IndexCastUIOp, a.low, INDEX))


def to_float(e: FormulaEmitter, a: Halves, type: FloatType, *, is_signed: bool) -> Value:
    """Rounds once."""
    if is_signed:
        is_negative = e.compare("slt", a.high, 0)
        size = to_float(e, _negate_if(e, is_negative, a), type, is_signed=False)
        return e.select(is_negative, e.apply(arith.NegFOp, size), size)

    def converted(half: Value) -> Value:
        return e.cast(arith.UIToFPOp, half, type)

    if a.width <= type.format.fraction_bits + 1:  # Each half is exact.
        large = e.apply(arith.AddFOp, e.apply(arith.MulFOp, converted(a.high), 2.0**a.width), converted(a.low))
    else:  # The leading N bits round as the whole does, if their last tells whether any other is set.
        zeros = leading_zeros(e, e.apply(arith.OrIOp, a.high, 1))
        rest, leading = shift(e, a, Halves(zeros, zeros), arith.ShLIOp)
        sticky = e.apply(arith.OrIOp, leading, _count(e, e.compare("ne", rest, 0), rest))
        half_scale = e.apply(arith.ShRUIOp, e.beside(zeros, 1 << (a.width - 1)), zeros)
        large = e.apply(arith.MulFOp, e.apply(arith.MulFOp, converted(sticky), converted(half_scale)), 2.0)
    return e.select(e.compare("eq", a.high, 0), converted(a.low), large)


def from_float(e: FormulaEmitter, value: Value, half: IntegerType, *, is_signed: bool) -> Halves:
    if is_signed:
        is_negative = e.compare("olt", value, 0.0)
        size = e.select(is_negative, e.apply(arith.NegFOp, value), value)
        return _negate_if(e, is_negative, from_float(e, size, half, is_signed=False))
    written = scalar_of(value.type)
    assert isinstance(written, FloatType)
    working = next(each for each in (written, F32, F64) if each.format.bias > half.width)  # It can hold 2^N.
    value = e.cast(arith.ExtFOp, value, working)
    high = e.cast(arith.FPToUIOp, e.apply(arith.MulFOp, value, 2.0**-half.width), half)
    taken = e.apply(arith.MulFOp, e.cast(arith.UIToFPOp, high, working), 2.0**half.width)
    return Halves(e.cast(arith.FPToUIOp, e.apply(arith.SubFOp, value, taken), half), high)
