"""NumPy arrays to and from the bytes of the wire. This is the one module that needs NumPy."""

import binascii
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lowerdeck_api.errors import UsageError
from lowerdeck_api.small_floats import SMALL_FLOATS, values_of
from lowerdeck_api.values import EncodedArray, RawArray

_NUMPY_OF = {
    "i1": "bool",
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}
_MLIR_OF = {
    **{numpy: mlir for mlir, numpy in _NUMPY_OF.items()},
    **{f"int{width}": f"i{width}" for width in (8, 16, 32, 64)},
    **{f"uint{width}": f"ui{width}" for width in (8, 16, 32, 64)},
    "bfloat16": "bf16",  # of the package ml_dtypes, which JAX uses
    **SMALL_FLOATS,
}
_AS_FLOAT32 = ("bf16", "tf32", *SMALL_FLOATS.values())
_BELOW_TF32 = np.uint32(13)  # the bits of a float32 that a tf32 lacks
_FRACTION, _QUIET = np.uint16(0x7F), np.uint16(0x40)  # bits of a bf16
_HALF = np.uint32(16)  # NumPy 1 would widen a 0-D array that is shifted by a plain integer
_DECODED_AT_ONCE = 2**18  # characters: a multiple of 4 that stays in the processor's cache
_OVERLAP_WORK: Any = 10_000  # candidate solutions; NumPy's stubs admit only 0 and -1


@dataclass(frozen=True)
class BFloat16:
    """An argument of element type bf16, as its bits. `bfloat16` makes one from numbers."""

    bits: NDArray[np.uint16]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(_widen_bfloat(self.bits), dtype)


def bfloat16(values: ArrayLike) -> BFloat16:
    """Mark numbers as bf16, for which NumPy has no dtype. Each must be a bf16 exactly: none is rounded."""
    given = np.asarray(values)
    if given.dtype.kind not in "iuf":
        raise UsageError(f"bfloat16 takes real numbers, not {given.dtype}")
    with np.errstate(all="ignore"):
        bits = np.asarray(given.astype(np.float32).view(np.uint32) >> _HALF, np.uint16)
        bits[np.isnan(given) & (bits & _FRACTION == 0)] |= _QUIET  # or it would turn into an infinity
        kept = _widen_bfloat(bits)
        is_exact = (kept.astype(given.dtype) == given) | np.isnan(given)
    if given.dtype.kind != "f":
        is_exact &= kept < np.iinfo(given.dtype).max + 1.0  # some processors clamp the cast above
    if not np.all(is_exact):
        at = tuple(np.argwhere(~is_exact)[0].tolist())
        raise UsageError(f"{given[at]} at {list(at)} is not exactly a bf16; send a list to have the server round it")
    return BFloat16(bits)


def to_bytes(value: object) -> tuple[tuple[int, ...], str, memoryview]:
    """The shape, the MLIR element type and the bytes. Only an array in another order than the wire's is copied."""
    if isinstance(value, np.ma.MaskedArray):
        raise UsageError("a masked array would lose its mask; send array.filled(...)")
    array = np.asarray(value.bits if isinstance(value, BFloat16) else value)
    dtype = "bf16" if isinstance(value, BFloat16) else _MLIR_OF.get(array.dtype.name)
    if dtype is None:
        raise UsageError(f"the dtype {array.dtype} cannot be sent; use astype(...) for one that can, or tolist()")
    dense = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return array.shape, dtype, dense.reshape(-1).view(np.uint8).data


def find_overlap(values: Mapping[int, object]) -> tuple[int, int] | None:
    """The positions of two arrays that have an element in common. Only those whose extents meet are compared."""
    arrays = {at: np.asarray(value.bits if isinstance(value, BFloat16) else value) for at, value in values.items()}
    unended: list[tuple[int, int]] = []
    for start, end, at in sorted((*_extent(array), at) for at, array in arrays.items() if array.size):
        unended = [(other_end, other) for other_end, other in unended if other_end > start]
        for _, other in unended:
            # The exact test is NP-complete in the strides. Past the budget, the extents decide.
            if np.may_share_memory(arrays[at], arrays[other], _OVERLAP_WORK):
                return min(at, other), max(at, other)
        unended.append((end, at))
    return None


def _extent(array: NDArray[Any]) -> tuple[int, int]:
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data + sum(min(reach, 0) for reach in reaches)
    return start, start + sum(map(abs, reaches)) + array.itemsize


def from_encoded(array: EncodedArray) -> NDArray[Any]:
    """A writable array. For a `RawArray` it may be a view of its bytes."""
    data = np.frombuffer(array.data, np.uint8) if isinstance(array, RawArray) else _from_base64(array.base64)
    count = math.prod(array.shape)
    if array.dtype.startswith("complex<") and array.dtype not in _NUMPY_OF:
        return _from_parts(array, data)
    if array.dtype == "bf16":
        return _widen_bfloat(data.view("<u2")).reshape(array.shape)
    if array.dtype == "tf32":
        return np.asarray(data.view("<u4") << _BELOW_TF32).view(np.float32).reshape(array.shape)
    if array.dtype in SMALL_FLOATS.values():
        return values_of(array.dtype)[data].reshape(array.shape)
    dtype = _numpy_dtype(array.dtype, index_bytes=data.size // count if count else 8)
    if dtype.hasobject and count:
        signed = not array.dtype.startswith("u")
        numbers = [int.from_bytes(row.tobytes(), "little", signed=signed) for row in data.reshape(count, -1)]
        return np.array(numbers, dtype).reshape(array.shape)
    return data.view(dtype).reshape(array.shape) if count else np.empty(array.shape, dtype)


def _from_base64(text: str) -> NDArray[np.uint8]:
    """Decoded piece by piece into the memory that the array keeps."""
    data = np.empty(len(text) // 4 * 3 - text[-2:].count("="), np.uint8)
    for start in range(0, len(text), _DECODED_AT_ONCE):
        piece = binascii.a2b_base64(text[start : start + _DECODED_AT_ONCE])
        data.data[start // 4 * 3 : start // 4 * 3 + len(piece)] = piece
    return data


def _from_parts(array: EncodedArray, data: NDArray[np.uint8]) -> NDArray[Any]:
    """Complex numbers that NumPy has no dtype for. Narrow floats are widened; integers keep a last axis of 2."""
    part = array.dtype.removeprefix("complex<").removesuffix(">")
    parts = from_encoded(RawArray.of([*array.shape, 2], part, data.data))
    return parts.astype(np.float32).view(np.complex64).reshape(array.shape) if parts.dtype.kind == "f" else parts


def from_lists(values: object, element: str) -> NDArray[Any]:
    return np.array(values, _numpy_dtype("f32" if element in _AS_FLOAT32 else element, index_bytes=8))


def _numpy_dtype(element: str, index_bytes: int) -> np.dtype[Any]:
    """The narrowest dtype that holds every value of the MLIR type."""
    if element in _NUMPY_OF:
        return np.dtype(_NUMPY_OF[element]).newbyteorder("<")
    if element == "index":
        return np.dtype(f"<i{index_bytes}")
    integer = re.fullmatch(r"([su]?)i(\d+)", element)
    if integer is None:
        raise UsageError(f"this SDK has no dtype for '{element}'; upgrade it, or pass arrays='lists'")
    size = next((size for size in (1, 2, 4, 8) if int(integer[2]) <= 8 * size), None)
    return np.dtype(object if size is None else f"<{'u' if integer[1] == 'u' else 'i'}{size}")


def _widen_bfloat(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    return np.asarray(bits.astype(np.uint32) << _HALF).view(np.float32)
