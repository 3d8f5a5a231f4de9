"""Conversions between f32 and formats that a target may lack, done on their bits."""

from __future__ import annotations

import math

from lowerdeck.dialects import arith
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import BF16, F32, I16, I32, FloatType, IntegerType, bit_width, scalar_of, with_scalar
from lowerdeck.passes.transforms.expand.formulas import Emitter, truncate_float

F4 = FloatType("f4E2M1FN")
_F4_MAGNITUDES = [F4.format.decode(bits) for bits in range(8)]
_I4 = IntegerType(4)
_F32_EXPONENT = 0x7F80_0000


def resize(e: Emitter, value: Value, target: Type, mode: str | None = None) -> Value:
    """From any float type to any other. Two of one width meet in f32."""
    if scalar_of(value.type) is not target and bit_width(value.type) == bit_width(target):
        value = e.cast(arith.ExtFOp, value, F32)
    if bit_width(value.type) > bit_width(target):
        return truncate_float(e, value, target, mode)
    return e.cast(arith.ExtFOp, value, target)


def bf16_to_f32(e: Emitter, value: Value) -> Value:
    return e.cast(arith.BitcastOp, e.apply(arith.ShLIOp, e.cast(arith.ExtUIOp, e.bits(value), I32), 16), F32)


def f32_to_bf16(e: Emitter, value: Value) -> Value:
    bits = e.bits(value)
    is_odd = e.apply(arith.AndIOp, e.apply(arith.ShRUIOp, bits, 16), 1)
    rounded = e.apply(arith.AddIOp, bits, e.apply(arith.AddIOp, is_odd, 0x7FFF))  # a tie carries only when odd
    quiet_nan = e.apply(arith.OrIOp, bits, 0x40_0000)
    high = e.apply(arith.ShRUIOp, e.select(e.compare("uno", value, value), quiet_nan, rounded), 16)
    return e.cast(arith.BitcastOp, e.cast(arith.TruncIOp, high, I16), BF16)


def from_f4(e: Emitter, value: Value, target: Type) -> Value:
    bits = e.bits(value)
    code = e.apply(arith.AndIOp, bits, 7)
    magnitude = e.constant(0.0, with_scalar(value.type, F32))
    for candidate, number in enumerate(_F4_MAGNITUDES[1:], start=1):
        magnitude = e.select(e.compare("ne", code, candidate), magnitude, number)
    return resize(e, e.select(e.compare("slt", bits, 0), e.apply(arith.NegFOp, magnitude), magnitude), target)


def to_f4(e: Emitter, value: Value) -> Value:
    """The format has no infinity and no NaN: both become the largest magnitude."""
    if bit_width(value.type) < F32.width:
        value = e.cast(arith.ExtFOp, value, F32)
    is_negative = e.compare("slt", e.bits(value), 0)
    magnitude = e.select(is_negative, e.apply(arith.NegFOp, value), value)
    code = e.constant(7, with_scalar(value.type, _I4))
    for candidate in reversed(range(7)):
        halfway = sum(_F4_MAGNITUDES[candidate : candidate + 2]) / 2
        code = e.select(e.compare("uge" if candidate % 2 else "ugt", magnitude, halfway), code, candidate)
    return e.cast(arith.BitcastOp, e.select(is_negative, e.apply(arith.OrIOp, code, 8), code), F4)


def power_of_two_in(e: Emitter, scale: Value) -> Value:
    """As an f32, what an 8-bit exponent alone keeps of a scale: 2^-127 to 2^127, or NaN."""
    exponent = e.apply(arith.AndIOp, e.bits(resize(e, scale, F32, "toward_zero")), _F32_EXPONENT)
    power = e.select(e.compare("ne", exponent, 0), e.cast(arith.BitcastOp, exponent, F32), 2.0**-127)
    return e.select(e.compare("ne", exponent, _F32_EXPONENT), power, math.nan)
