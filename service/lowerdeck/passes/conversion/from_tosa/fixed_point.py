"""The specification's integer helpers: apply_scale, reciprocal_scale and clipping."""

from __future__ import annotations

from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import I64, IntegerType, bit_width
from lowerdeck.passes.conversion.arrays import Scalar, where
from lowerdeck.passes.conversion.arrays.conversions import integer_range


def wide_enough(bits: int) -> IntegerType:
    return IntegerType(1 << (bits - 1).bit_length())


def product_type(a: Type, b: Type) -> IntegerType:
    """The type that holds the product of two integers. The specification's own cases all fit in 64 bits."""
    return wide_enough(max(bit_width(a) + bit_width(b), 64))


def saturated(value: Scalar, dtype: Type) -> Scalar:
    """`value` is signed, and wider than `dtype`."""
    low, high = integer_range(dtype)
    return value.call("maximum", low).call("minimum", high).astype(dtype)


def scaled(value: Scalar, multiplier: Scalar, shift: Scalar, wide: Type = I64, *, double_round: bool = False) -> Scalar:
    """value * multiplier / 2 ** shift with halves rounded up, computed in `wide`.

    Double rounding is equivalent to rounding first to 31 fractional bits, as TensorFlow Lite does.
    """
    value, shift = value.astype(wide), shift.astype(wide)
    half = (1 << shift).call("shift_right_logical", 1)
    if double_round:
        half = where(shift > 31, half + where(value >= 0, half.like(1 << 30), -(1 << 30)), half)
    return (value * multiplier.astype(wide) + half) >> shift


def divided(total: Scalar, count: Scalar) -> Scalar:
    """Divides by a positive i64, as a multiplication by its reciprocal."""
    bits = 64 - (count - 1).call("count_leading_zeros")
    return scaled(total, (((1 << 30) + 1) << bits) / count, bits + 30)
