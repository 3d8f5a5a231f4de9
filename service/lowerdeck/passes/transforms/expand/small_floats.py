"""Conversions between f32 and the float formats that a target may lack, done on their bits.

A small float is one that LLVM has no type for: tf32 and those of 8 bits or fewer. f32 holds each of their values, so
every conversion goes through it.
"""

from __future__ import annotations

import math
from typing import TypeGuard

from lowerdeck.dialects import arith
from lowerdeck.dialects.llvm.types import FLOAT_NAMES
from lowerdeck.ir.floats import FloatFormat
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import BF16, F32, I16, I32, FloatType, IntegerType, bit_width, scalar_of
from lowerdeck.passes.transforms.expand.formulas import FormulaEmitter, truncate_float

F4, E8M0 = FloatType("f4E2M1FN"), FloatType("f8E8M0FNU")

# Of an f32.
_FRACTION_BITS, _BIAS = F32.format.fraction_bits, F32.format.bias
_MAGNITUDE, _INFINITY, _NAN, _MIN_NORMAL = 0x7FFF_FFFF, 0x7F80_0000, 0x7FC0_0000, 0x0080_0000
_ALL_SHIFTED_OUT = _FRACTION_BITS + 3  # at this shift, any significand is below half of the last place


def is_small(scalar: Type) -> TypeGuard[FloatType]:
    return isinstance(scalar, FloatType) and scalar.name not in FLOAT_NAMES


def convert(e: FormulaEmitter, value: Value, source: Type, target: Type, mode: str | None = None) -> Value:
    """From any float type to any other, with no arithmetic on a small one. `value` may be a small float's bits."""
    if is_small(source):
        value = _decode(e, e.bits(value), source.format)
    if not is_small(target):
        return resize(e, value, target, mode)
    bits = e.bits(_to_odd_f32(e, value))
    code = _encode(e, bits, target.format, mode) if target.format.is_signed else _encode_exponent(e, bits, mode)
    return e.from_bits(e.cast(arith.TruncIOp, code, IntegerType(target.width)), target)


def resize(e: FormulaEmitter, value: Value, target: Type, mode: str | None = None) -> Value:
    """Extends or truncates between two float types that LLVM has. Types of equal width go through f32."""
    if scalar_of(value.type) is not target and bit_width(value.type) == bit_width(target):
        value = e.cast(arith.ExtFOp, value, F32)
    if bit_width(value.type) > bit_width(target):
        return truncate_float(e, value, target, mode)
    return e.cast(arith.ExtFOp, value, target)


def _to_odd_f32(e: FormulaEmitter, value: Value) -> Value:
    """Truncates, and sets the last bit if any was lost, so that rounding again to fewer bits is correct."""
    if bit_width(value.type) <= F32.width:
        return e.cast(arith.ExtFOp, value, F32)
    truncated = truncate_float(e, value, F32, "toward_zero")
    is_inexact = e.compare("one", e.cast(arith.ExtFOp, truncated, scalar_of(value.type)), value)
    return e.from_bits(e.apply(arith.OrIOp, e.bits(truncated), e.cast(arith.ExtUIOp, is_inexact, I32)), F32)


def _replace(e: FormulaEmitter, condition: Value, number: int, otherwise: Value) -> Value:
    return e.select(condition, e.constant(number, otherwise.type), otherwise)


def _decode(e: FormulaEmitter, bits: Value, format: FloatFormat) -> Value:
    """Decodes to f32 without computing a subnormal f32, so that flush-to-zero does not change the result."""
    code, spare = e.cast(arith.ExtUIOp, bits, I32), _FRACTION_BITS - format.fraction_bits
    if not format.is_signed:
        power = _replace(e, e.compare("eq", code, 0), _MIN_NORMAL // 2, e.apply(arith.ShLIOp, code, spare))
        return e.from_bits(_replace(e, e.compare("ugt", code, format.largest), _NAN, power), F32)
    if format.bias == _BIAS:
        return e.from_bits(e.apply(arith.ShLIOp, code, spare), F32)
    magnitude = e.apply(arith.AndIOp, code, format.sign_bit - 1)
    normal = e.apply(arith.AddIOp, e.apply(arith.ShLIOp, magnitude, spare), (_BIAS - format.bias) << _FRACTION_BITS)
    subnormal = e.apply(arith.MulFOp, e.cast(arith.SIToFPOp, magnitude, F32), format.decode(1))
    wide = e.select(e.compare("ult", magnitude, 1 << format.fraction_bits), e.bits(subnormal), normal)
    if format.specials == "nan_at_minus_zero":
        wide = _replace(e, e.compare("eq", code, format.sign_bit), _NAN, wide)
    elif format.specials != "none":
        wide = _replace(e, e.compare("ugt", magnitude, format.largest), _NAN, wide)
    if format.specials == "ieee":
        wide = _replace(e, e.compare("eq", magnitude, format.largest + 1), _INFINITY, wide)
    sign = e.apply(arith.ShLIOp, e.apply(arith.XOrIOp, code, magnitude), F32.width - format.width)
    return e.from_bits(e.apply(arith.OrIOp, wide, sign), F32)


def _encode(e: FormulaEmitter, bits: Value, format: FloatFormat, mode: str | None) -> Value:
    """Encodes the bits of an f32. Overflow, infinities and NaN are treated as in `FloatFormat.encode`."""
    size, is_negative = e.apply(arith.AndIOp, bits, _MAGNITUDE), e.compare("slt", bits, 0)
    # Rebias the exponent of a normal result. For a subnormal one, leave the significand alone and shift it further.
    least = format.min_exponent + _BIAS
    exponent = e.apply(arith.MinUIOp, e.apply(arith.MaxUIOp, e.apply(arith.ShRUIOp, size, _FRACTION_BITS), 1), least)
    exact = e.apply(arith.SubIOp, size, e.apply(arith.ShLIOp, e.apply(arith.SubIOp, exponent, 1), _FRACTION_BITS))
    shift = e.apply(arith.SubIOp, e.constant(_FRACTION_BITS - format.fraction_bits + least, bits.type), exponent)
    shift = e.apply(arith.MinUIOp, shift, _ALL_SHIFTED_OUT)

    dropped = e.apply(arith.SubIOp, e.apply(arith.ShLIOp, e.constant(1, bits.type), shift), 1)
    overflow: Value | int = format.encode(math.inf)
    if mode in (None, "to_nearest_even", "to_nearest_away"):
        tie = 1 if mode == "to_nearest_away" else e.apply(arith.AndIOp, e.apply(arith.ShRUIOp, exact, shift), 1)
        exact = e.apply(arith.AddIOp, exact, e.apply(arith.AddIOp, e.apply(arith.ShRUIOp, dropped, 1), tie))
    else:
        may_overflow = e.compare("eq", size, _INFINITY)
        if mode != "toward_zero":
            rounds_outwards = is_negative if mode == "downward" else e.compare("sge", bits, 0)
            exact = e.apply(arith.AddIOp, exact, e.select(rounds_outwards, dropped, 0))
            may_overflow = e.apply(arith.OrIOp, may_overflow, rounds_outwards)
        overflow = e.select(may_overflow, e.beside(bits, overflow), format.largest)
    code = e.apply(arith.ShRUIOp, exact, shift)
    code = e.select(e.compare("ule", code, format.largest), code, overflow)
    code = _replace(e, e.compare("ugt", size, _INFINITY), format.encode(math.nan), code)

    if format.specials == "nan_at_minus_zero":
        is_negative = e.apply(arith.AndIOp, is_negative, e.compare("ne", code, 0))
    return e.select(is_negative, e.apply(arith.OrIOp, code, format.sign_bit), code)


def _encode_exponent(e: FormulaEmitter, bits: Value, mode: str | None) -> Value:
    """f8E8M0FNU, from the magnitude alone. With no mode it is truncated, as the MX formats take their scales."""
    size = e.apply(arith.AndIOp, bits, _MAGNITUDE)
    if mode in (None, "toward_zero", "downward"):
        return e.apply(arith.ShRUIOp, size, _FRACTION_BITS)
    # The least power, 2^-127, is half of the least normal f32. Stretch the range between them over a whole exponent.
    stretched = e.apply(arith.MaxSIOp, e.apply(arith.SubIOp, e.apply(arith.ShLIOp, size, 1), _MIN_NORMAL), 0)
    size = e.select(e.compare("ult", size, _MIN_NORMAL), stretched, size)
    rounded = e.apply(arith.AddIOp, size, _MIN_NORMAL - 1 if mode == "upward" else _MIN_NORMAL // 2)
    return e.apply(arith.MinUIOp, e.apply(arith.ShRUIOp, rounded, _FRACTION_BITS), E8M0.format.encode(math.nan))


def power_of_two_in(e: FormulaEmitter, value: Value) -> Value:
    """What f8E8M0FNU keeps of an f32: 2^-127 to 2^127, or NaN."""
    return _decode(e, _encode_exponent(e, e.bits(value), None), E8M0.format)


def bf16_to_f32(e: FormulaEmitter, value: Value) -> Value:
    return e.cast(arith.BitcastOp, e.apply(arith.ShLIOp, e.cast(arith.ExtUIOp, e.bits(value), I32), 16), F32)


def f32_to_bf16(e: FormulaEmitter, value: Value) -> Value:
    bits = e.bits(value)
    is_odd = e.apply(arith.AndIOp, e.apply(arith.ShRUIOp, bits, 16), 1)
    rounded = e.apply(arith.AddIOp, bits, e.apply(arith.AddIOp, is_odd, 0x7FFF))  # a tie carries only when odd
    quiet_nan = e.apply(arith.OrIOp, bits, 0x40_0000)
    high = e.apply(arith.ShRUIOp, e.select(e.compare("uno", value, value), quiet_nan, rounded), 16)
    return e.cast(arith.BitcastOp, e.cast(arith.TruncIOp, high, I16), BF16)
