"""The byte layout of dense constants, and its conversion to and from NumPy.

Scalars lie in row-major order, little-endian, each zero-extended to a power of two of bytes. Up to 64 bits, that is
also how LLVM lays out an array of them. A complex number is two scalars, the real part first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowerdeck.ir.attributes import wrap_integer
from lowerdeck.ir.float_arrays import decode_floats, encode_floats
from lowerdeck.ir.types import F16, F32, F64, FloatType, IntegerType, ScalarType

Array = NDArray[Any]

WIDEST_WORD = 64  # bits; arrays of wider scalars hold Python integers
_NUMPY_FLOATS = {F16: "<f2", F32: "<f4", F64: "<f8"}


def packed_bytes(scalar: ScalarType) -> int:
    """The size of one scalar in MLIR's hex form."""
    return max(-(-scalar.width // 8), 1)


def storage_bytes(scalar: ScalarType) -> int:
    return 1 << (packed_bytes(scalar) - 1).bit_length()


def from_packed(packed: bytes, scalar: ScalarType) -> bytes:
    """Pad each scalar, and clear the bits above its width."""
    step, size = packed_bytes(scalar), storage_bytes(scalar)
    if scalar.width == 8 * size:
        return packed
    rows = np.zeros((len(packed) // step, size), np.uint8)
    rows[:, :step] = np.frombuffer(packed, np.uint8).reshape(-1, step)
    rows[:, step - 1] &= (1 << (scalar.width - 8 * (step - 1))) - 1
    return rows.tobytes()


def to_packed(data: bytes, scalar: ScalarType) -> bytes:
    step, size = packed_bytes(scalar), storage_bytes(scalar)
    return data if step == size else np.frombuffer(data, np.uint8).reshape(-1, size)[:, :step].tobytes()


def to_bits(data: bytes, scalar: ScalarType) -> Array:
    """Flat and unsigned. Up to 64 bits it is a view of `data`."""
    size = storage_bytes(scalar)
    if scalar.width <= WIDEST_WORD:
        return np.frombuffer(data, f"<u{size}")
    return np.array([int.from_bytes(data[i : i + size], "little") for i in range(0, len(data), size)], object)


def from_bits(bits: Array, scalar: ScalarType) -> bytes:
    """Integers of any dtype, truncated to the scalar's width."""
    if scalar.width > WIDEST_WORD or bits.dtype == object:
        return from_raws([int(each) for each in bits.ravel().tolist()], scalar)
    words = bits.astype(f"<u{storage_bytes(scalar)}", copy=False)
    return (words if scalar.width == 8 * words.itemsize else words & ((1 << scalar.width) - 1)).tobytes()


def to_raws(data: bytes, scalar: ScalarType) -> tuple[int, ...]:
    """Wrapped integers, or the bits of floats."""
    bits = to_bits(data, scalar)
    return tuple((bits if isinstance(scalar, FloatType) else _extended(bits, scalar)).tolist())


def from_raws(raws: Sequence[int], scalar: ScalarType) -> bytes:
    size, mask = storage_bytes(scalar), (1 << scalar.width) - 1
    if scalar.width <= WIDEST_WORD:
        return np.array([raw & mask for raw in raws], f"<u{size}").tobytes()
    return b"".join([(raw & mask).to_bytes(size, "little") for raw in raws])


def bits_to_numbers(bits: Array, scalar: ScalarType) -> Array:
    """A view where NumPy has the type, else an exact copy in a wider one. Signless integers are signed; i1 is bool."""
    if not isinstance(scalar, FloatType):
        return bits.view(np.bool_) if scalar is IntegerType(1) else _extended(bits, scalar)
    if scalar in _NUMPY_FLOATS:
        return bits.view(_NUMPY_FLOATS[scalar])
    _require_numpy_range(scalar)
    return decode_floats(bits, scalar.format)


def numbers_to_bits(numbers: Array, scalar: ScalarType) -> Array:
    """Floats round to the nearest, ties to even. Integers are left for `from_bits` to wrap."""
    if not isinstance(scalar, FloatType):
        if numbers.dtype.kind not in "biuO":
            raise TypeError(f"an array of {numbers.dtype} cannot fill a constant of {scalar}")
        return numbers
    if scalar in _NUMPY_FLOATS:
        with np.errstate(over="ignore", invalid="ignore"):
            return numbers.astype(_NUMPY_FLOATS[scalar], copy=False).view(f"<u{storage_bytes(scalar)}")
    _require_numpy_range(scalar)
    return encode_floats(numbers, scalar.format)


def _require_numpy_range(scalar: FloatType) -> None:
    if scalar.width > WIDEST_WORD:
        raise TypeError(f"NumPy has no dtype that holds every {scalar}")


def _extended(bits: Array, scalar: ScalarType) -> Array:
    """Sign-extended, unless the type is unsigned."""
    assert not isinstance(scalar, FloatType)
    if scalar.width == 0 or (isinstance(scalar, IntegerType) and scalar.signedness == "unsigned"):
        return bits
    if scalar.width > WIDEST_WORD:
        return np.array([wrap_integer(each, scalar) for each in bits.tolist()], object)
    signed, spare = bits.view(f"<i{bits.itemsize}"), 8 * bits.itemsize - scalar.width
    return signed << spare >> spare if spare else signed
