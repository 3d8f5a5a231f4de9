"""The steps that the approximations share. Each is branch-free, and needs no more than SSE2 or NEON has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowerdeck.dialects import arith
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I32, FloatType, IntegerType
from lowerdeck.passes.transforms.expand.reals import Arithmetic, Real, Term, copysign, where

_CONTRACT = {"fastmath": arith.FASTMATH.wrap(frozenset({"contract"}))}


@dataclass(frozen=True, eq=False)
class Bits:
    """A float's bits, as a signed integer that wraps."""

    arithmetic: Arithmetic
    value: Value

    @staticmethod
    def of(x: Real) -> Bits:
        return Bits(x.arithmetic, x.arithmetic.cast(arith.BitcastOp, x.value, IntegerType(x.format.width)))

    def _apply(self, definition: type[Operation], other: Bits | int) -> Bits:
        arithmetic = self.arithmetic
        if isinstance(other, int):
            other = Bits(arithmetic, arithmetic.constant(IntegerAttr(other, IntegerType(arithmetic.type.width))))
        return Bits(arithmetic, arithmetic.like(definition, self.value, other.value))

    def __sub__(self, other: Bits | int) -> Bits:
        return self._apply(arith.SubIOp, other)

    def __and__(self, other: Bits | int) -> Bits:
        return self._apply(arith.AndIOp, other)

    def __xor__(self, other: Bits | int) -> Bits:
        return self._apply(arith.XOrIOp, other)

    def __lshift__(self, count: int) -> Bits:
        return self._apply(arith.ShLIOp, count)

    def __rshift__(self, count: int) -> Bits:
        return self._apply(arith.ShRSIOp, count)

    def as_float(self) -> Real:
        return Real(self.arithmetic, self.arithmetic.cast(arith.BitcastOp, self.value, self.arithmetic.type))

    def converted(self) -> Real:
        """The number itself, which must fit in 32 bits: only AVX-512 converts vectors of i64."""
        arithmetic = self.arithmetic
        narrow = self.value if arithmetic.type.width == I32.width else arithmetic.cast(arith.TruncIOp, self.value, I32)
        return Real(arithmetic, arithmetic.cast(arith.SIToFPOp, narrow, arithmetic.type))


def resized(x: Real, type: FloatType) -> Real:
    if type is x.arithmetic.type:
        return x
    arithmetic = Arithmetic(x.arithmetic.builder, type, shaped=x.arithmetic.whole)
    cast = arith.ExtFOp if type.width > x.format.width else arith.TruncFOp
    return Real(arithmetic, arithmetic.cast(cast, x.value, type))


def multiply_add(a: Real, b: Term, c: Term) -> Real:
    """Rounded once where the processor has FMA, and else twice. Every formula must hold both ways."""
    product = a.arithmetic.apply(arith.MulFOp, a, b, flags=_CONTRACT)
    return a.arithmetic.apply(arith.AddFOp, product, c, flags=_CONTRACT)


def polynomial(x: Real, table: Mapping[int, Sequence[float]], *lowest: float) -> Real:
    """By Horner's rule. `lowest` are coefficients that come before the table's."""
    *rest, highest = *lowest, *table[x.format.width]
    total = x.arithmetic.real(highest)
    for coefficient in reversed(rest):
        total = multiply_add(total, x, coefficient)
    return total


def at_most(x: Real, bound: float) -> Real:
    """Keeps a NaN, and is one instruction on x86, where minimumf is several."""
    return where(x > bound, bound, x)


def clamp(x: Real, lowest: float, highest: float) -> Real:
    return at_most(where(x < lowest, lowest, x), highest)


def rounder(x: Real, bias: int = 0) -> float:
    """Adding this rounds a float of x's type to an integer n, and leaves n + bias in the low bits of the sum."""
    return float((3 << (x.format.fraction_bits - 1)) + bias)


def round_to_even(x: Real) -> Real:
    """math.roundeven, which is a library call before SSE4."""
    whole = float(1 << x.format.fraction_bits)  # From here on every float is an integer.
    return copysign(where(abs(x) < whole, (abs(x) + whole) - whole, x), x)


def times_sign(x: Real, source: Real) -> Real:
    """x, negated where the sign bit of `source` is set."""
    return (Bits.of(x) ^ (Bits.of(source) & -source.format.sign_bit)).as_float()


def keeping_tiny(x: Real, result: Real) -> Real:
    """For a function that is x to within rounding near zero: keeps subnormal numbers exact, and the sign of zero."""
    return where(abs(x) < 2.0 ** -(x.format.fraction_bits + 2), x, result)
