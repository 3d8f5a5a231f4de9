"""From each kind of element to each other. Where C leaves the result undefined, it is XLA's."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from lowerdeck.dialects import arith
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import F32, I8, I64, INDEX, ComplexType, FloatType, bit_width
from lowerdeck.passes.conversion.arrays.scalar import CONVERSIONS, Kind, Scalar, kind_of, where

Convert = Callable[[Scalar, Any], Scalar]
_INTEGERS: tuple[Kind, ...] = ("signed", "unsigned")
_REAL: tuple[Kind, ...] = ("boolean", *_INTEGERS, "float")


def _converts(sources: tuple[Kind, ...], targets: tuple[Kind, ...]) -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        CONVERSIONS.update(dict.fromkeys(itertools.product(sources, targets), convert))
        return convert

    return register


def integer_range(dtype: Type) -> tuple[int, int]:
    """The lowest and the highest value."""
    width = bit_width(dtype)
    return (-(1 << width - 1), (1 << width - 1) - 1) if kind_of(dtype) == "signed" else (0, (1 << width) - 1)


@_converts((*_INTEGERS, "float"), ("boolean",))
def _is_nonzero(x: Scalar, dtype: Type) -> Scalar:
    return x.ne(0)


@_converts(("boolean", *_INTEGERS), _INTEGERS)
def _resize(x: Scalar, dtype: Type) -> Scalar:
    if dtype is INDEX and x.kind == "signed" and (number := x.value.constant_int) is not None:
        return Scalar.constant(x.builder, number, INDEX)  # so that a loop's trip count is known
    if INDEX in (x.dtype, dtype):
        return x.emit(arith.IndexCastOp if x.kind == "signed" else arith.IndexCastUIOp, dtype=dtype)
    if bit_width(dtype) == x.width:
        return x.view(dtype)
    widen = arith.ExtSIOp if x.kind == "signed" else arith.ExtUIOp
    return x.emit(widen if bit_width(dtype) > x.width else arith.TruncIOp, dtype=dtype)


@_converts(("boolean", *_INTEGERS), ("float",))
def _to_float(x: Scalar, dtype: FloatType) -> Scalar:
    x = x.astype(I64) if x.dtype is INDEX else x
    through = dtype if dtype.width >= F32.width else F32
    return x.emit(arith.SIToFPOp if x.kind == "signed" else arith.UIToFPOp, dtype=through).astype(dtype)


@_converts(("float",), _INTEGERS)
def _saturate(x: Scalar, dtype: Type) -> Scalar:
    if dtype is INDEX:
        return x.astype(I64).astype(INDEX)
    x = x.astype(F32) if x.width < F32.width else x
    low, high = integer_range(dtype)
    # Both bounds are zero or powers of two, which the float holds exactly; `high` itself may not be.
    is_low, is_high, is_nan = x <= float(low), x >= float(high + 1), x.ne(x)
    inside = where(is_low | is_high | is_nan, 0.0, x)
    result = inside.emit(arith.FPToSIOp if low else arith.FPToUIOp, dtype=dtype)
    return where(is_low, low, where(is_high, high, result))


@_converts(("float",), ("float",))
def _round(x: Scalar, dtype: FloatType) -> Scalar:
    if x.width < F32.width and dtype is not F32:  # f32 holds every narrower float exactly
        return x.astype(F32).astype(dtype)
    if not dtype.format.is_signed:
        return _nearest_power_of_two(x.astype(F32)).view(dtype)
    if dtype.format.specials == "none":  # it has no NaN, which becomes the zero of the opposite sign
        x = where(x.ne(x), -x.like(0.0).call("copysign", x), x)
    return x.emit(arith.ExtFOp if dtype.width > x.width else arith.TruncFOp, dtype=dtype)


def _nearest_power_of_two(x: Scalar) -> Scalar:
    """The bits of an f8E8M0FNU: an f32's exponent, with ties rounded up. What is not positive and finite is NaN."""
    half = 1 << F32.format.fraction_bits - 1
    exponent = where(x.bits <= half, 0, (x.bits + half) >> F32.format.fraction_bits)
    return where(x > 0, exponent, 0xFF).astype(I8)


@_converts(_REAL, ("complex",))
def _to_complex(x: Scalar, dtype: ComplexType) -> Scalar:
    return x.astype(dtype.element).call("complex", 0.0)


@_converts(("complex",), _REAL)
def _real_part(x: Scalar, dtype: Type) -> Scalar:
    return x.call("real").astype(dtype)


@_converts(("complex",), ("complex",))
def _each_part(x: Scalar, dtype: ComplexType) -> Scalar:
    return x.call("real").astype(dtype.element).call("complex", x.call("imag").astype(dtype.element))
