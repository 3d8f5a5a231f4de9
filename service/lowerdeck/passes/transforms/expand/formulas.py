"""Arithmetic that is written in terms of simpler arithmetic, once for the arith, index and llvm levels."""

from __future__ import annotations

from lowerdeck.dialects import arith
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import IntegerType, bit_width, scalar_of, with_scalar

Term = Value | int | float  # a number is a constant of the other operand's type


class FormulaEmitter:
    """Builds arith ops. A subclass may build what they lower to instead."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def emit(self, definition: type[Operation], operands: tuple[Value, ...], type: Type) -> Value:
        return self.builder.value(definition, operands, type)

    def constant(self, number: int | float, type: Type) -> Value:
        return arith.constant(self.builder, number, type)

    def compare(self, predicate: str, lhs: Value, rhs: Term) -> Value:
        return arith.compare(self.builder, predicate, lhs, self.beside(lhs, rhs))

    def beside(self, value: Value, term: Term) -> Value:
        return term if isinstance(term, Value) else self.constant(term, value.type)

    def apply(self, definition: type[Operation], first: Value, *others: Term) -> Value:
        return self.emit(definition, (first, *[self.beside(first, other) for other in others]), first.type)

    def select(self, condition: Value, if_true: Value, if_false: Term) -> Value:
        return self.emit(arith.SelectOp, (condition, if_true, self.beside(if_true, if_false)), if_true.type)

    def cast(self, definition: type[Operation], value: Value, scalar: Type) -> Value:
        """Casts the elements to `scalar`. Returns the value itself if they already have that type."""
        if scalar_of(value.type) is scalar:
            return value
        return self.emit(definition, (value,), with_scalar(value.type, scalar))

    def bits(self, value: Value) -> Value:
        return self.cast(arith.BitcastOp, value, IntegerType(bit_width(value.type)))

    def from_bits(self, bits: Value, scalar: Type) -> Value:
        return self.cast(arith.BitcastOp, bits, scalar)


def _divide_and_round(e: FormulaEmitter, lhs: Value, rhs: Value, signs: str, step: int) -> Value:
    """Corrects the truncated quotient, so that no intermediate value overflows."""
    quotient = e.apply(arith.DivSIOp, lhs, rhs)
    is_inexact = e.compare("ne", e.apply(arith.MulIOp, quotient, rhs), lhs)
    was_cut_the_other_way = e.compare(signs, e.apply(arith.XOrIOp, lhs, rhs), 0)
    moves = e.apply(arith.AndIOp, is_inexact, was_cut_the_other_way)
    return e.select(moves, e.apply(arith.AddIOp, quotient, step), quotient)


def ceiling_divide_signed(e: FormulaEmitter, lhs: Value, rhs: Value) -> Value:
    return _divide_and_round(e, lhs, rhs, signs="sge", step=1)


def floor_divide_signed(e: FormulaEmitter, lhs: Value, rhs: Value) -> Value:
    return _divide_and_round(e, lhs, rhs, signs="slt", step=-1)


def ceiling_divide_unsigned(e: FormulaEmitter, lhs: Value, rhs: Value) -> Value:
    rounded_up = e.apply(arith.AddIOp, e.apply(arith.DivUIOp, e.apply(arith.SubIOp, lhs, 1), rhs), 1)
    return e.select(e.compare("eq", lhs, 0), lhs, rounded_up)


def pick(e: FormulaEmitter, lhs: Value, rhs: Value, predicate: str) -> Value:
    return e.select(e.compare(predicate, lhs, rhs), lhs, rhs)


def leading_zeros(e: FormulaEmitter, value: Value) -> Value:
    """By binary search for the highest set bit."""
    width = bit_width(value.type)
    count = e.beside(value, width)
    for power in reversed(range((width - 1).bit_length())):
        upper = e.apply(arith.ShRUIOp, value, 1 << power)
        is_empty = e.compare("eq", upper, 0)
        count = e.select(is_empty, count, e.apply(arith.SubIOp, count, 1 << power))
        value = e.select(is_empty, value, upper)
    return e.apply(arith.SubIOp, count, value)  # which is now 0 or 1


def extreme_float(e: FormulaEmitter, lhs: Value, rhs: Value, is_max: bool) -> Value:
    """maximumf or minimumf. Equal operands differ at most in the sign of zero, which their bits decide."""
    merged = e.apply(arith.AndIOp if is_max else arith.OrIOp, e.bits(lhs), e.bits(rhs))
    when_equal = e.cast(arith.BitcastOp, merged, scalar_of(lhs.type))
    chosen = e.select(e.compare("oeq", lhs, rhs), when_equal, pick(e, lhs, rhs, "ogt" if is_max else "olt"))
    return e.select(e.compare("uno", lhs, lhs), lhs, chosen)


def extreme_number(e: FormulaEmitter, lhs: Value, rhs: Value, is_max: bool) -> Value:
    """maxnumf or minnumf."""
    return e.select(e.compare("uno", lhs, lhs), rhs, pick(e, lhs, rhs, "uge" if is_max else "ule"))


def truncate_float(e: FormulaEmitter, value: Value, target: Type, mode: str | None) -> Value:
    """Rounds to the nearest, then steps to the next float if `mode` asks for the other neighbour.

    LLVM's constrained intrinsic will not do: its rounding argument only promises what mode the processor is in.
    """
    nearest = e.cast(arith.TruncFOp, value, target)
    if mode in (None, "to_nearest_even"):
        return nearest
    source, bits = scalar_of(value.type), e.bits(nearest)
    widened = e.cast(arith.ExtFOp, nearest, source)
    outwards, inwards = e.apply(arith.AddIOp, bits, 1), e.apply(arith.SubIOp, bits, 1)
    is_negative = e.compare("slt", bits, 0)
    if mode == "downward":
        moves, neighbour = e.compare("ogt", widened, value), e.select(is_negative, outwards, inwards)
    elif mode == "upward":
        moves, neighbour = e.compare("olt", widened, value), e.select(is_negative, inwards, outwards)
    elif mode == "toward_zero":
        moves, neighbour = e.select(is_negative, *(e.compare(side, widened, value) for side in ("olt", "ogt"))), inwards
    else:
        beyond = e.cast(arith.ExtFOp, e.cast(arith.BitcastOp, outwards, target), source)
        is_tie = e.compare("oeq", e.apply(arith.SubFOp, value, widened), e.apply(arith.SubFOp, beyond, value))
        moves, neighbour = is_tie, outwards
    return e.cast(arith.BitcastOp, e.select(moves, neighbour, bits), target)
