"""`FloatFormat.encode` and `decode` on whole arrays, for formats narrower than f64."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowerdeck.ir.floats import FloatFormat

_WIDEST_TABLE = 8  # bits


def encode_floats(numbers: NDArray[Any], format: FloatFormat) -> NDArray[np.int64]:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        numbers = numbers.astype(np.float64, copy=False)
    negative, finite = np.signbit(numbers), np.isfinite(numbers)
    sizes = np.where(finite, np.abs(numbers), 0.0)
    exponents = np.where(sizes, np.maximum(np.frexp(sizes)[1] - 1, format.min_exponent), format.min_exponent)
    significands = np.rint(np.ldexp(sizes, format.fraction_bits - exponents)).astype(np.int64)
    magnitudes = ((exponents.astype(np.int64) + format.bias - 1) << format.fraction_bits) + significands
    bits: NDArray[np.int64] = np.where(negative, np.maximum(magnitudes, 0) | format.sign_bit, np.maximum(magnitudes, 0))
    too_large, is_nan = ~finite | (magnitudes > format.largest), np.isnan(numbers)
    for sign, has_sign in ((1.0, ~negative), (-1.0, negative)):
        for where, like in ((magnitudes <= 0, 0.0), (too_large, math.inf), (is_nan, math.nan)):
            bits[where & has_sign] = format.encode(math.copysign(like, sign))
    if not format.is_signed:
        bits[numbers < 0] = format.encode(math.nan)
    return bits


def decode_floats(bits: NDArray[Any], format: FloatFormat) -> NDArray[np.float32]:
    if format.width <= _WIDEST_TABLE:
        return np.take(_table(format), bits)
    if format.exponent_bits < 8:
        return bits.astype(np.uint16).view(np.float16).astype(np.float32)
    # bf16 and tf32 are the high bits of an f32.
    return (bits.astype(np.uint32) << (32 - format.width)).view(np.float32)


@cache
def _table(format: FloatFormat) -> NDArray[np.float32]:
    return np.array([format.decode(bits) for bits in range(1 << format.width)], np.float32)
