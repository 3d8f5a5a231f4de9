"""The values that go into a program and come out of it."""

import binascii
from collections.abc import Sequence
from typing import Annotated, Any, Self, TypeAlias

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PrivateAttr,
    ValidationInfo,
    WrapValidator,
    field_serializer,
)

LENIENT = "lenient"
"""The validation context of a client, which passes over fields that a newer server adds."""

BlobId: TypeAlias = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
"""The SHA-256 of a blob's bytes, in hex."""
LARGE_BYTES = 2**20
"""From this size on, text or an array is quicker to send as a blob."""


class EncodedArray(BaseModel):
    """A tensor, memref or vector as bytes: row-major and little-endian."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    shape: list[NonNegativeInt]
    dtype: str
    """The MLIR element type, such as `f32`, `index` or `complex<f64>`."""
    base64: str = Field(repr=False)

    @field_serializer("base64")
    def _current_base64(self, _: str) -> str:
        return self.base64  # which an AttachedArray computes


class BlobArray(BaseModel):
    """An array whose bytes are in a blob, laid out as those of an `EncodedArray`."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    shape: list[NonNegativeInt]
    dtype: str
    blob: BlobId


class RawArray(EncodedArray):
    """A `BlobArray` whose bytes are in this process's memory. It is never on the wire."""

    _data: memoryview = PrivateAttr()

    @classmethod
    def of(cls, shape: Sequence[int], dtype: str, data: memoryview) -> Self:
        array = cls(shape=list(shape), dtype=dtype, base64="")
        array._data = data
        return array

    @property
    def data(self) -> memoryview:
        return self._data

    def encoded(self) -> EncodedArray:
        text = binascii.b2a_base64(self._data, newline=False).decode()
        return EncodedArray(shape=self.shape, dtype=self.dtype, base64=text)


class FetchedArray(BlobArray):
    """A `BlobArray` whose bytes the SDK has downloaded."""

    _data: bytearray = PrivateAttr()

    @classmethod
    def of(cls, array: BlobArray, data: bytearray) -> Self:
        fetched = cls(shape=array.shape, dtype=array.dtype, blob=array.blob)
        fetched._data = data
        return fetched

    @property
    def base64(self) -> str:
        return self.as_raw().encoded().base64

    def as_raw(self) -> RawArray:
        return RawArray.of(self.shape, self.dtype, memoryview(self._data))


class AttachedArray(EncodedArray):
    """An array whose bytes came raw, after the JSON of a response. Its `base64` is made only if it is asked for."""

    _body: bytearray = PrivateAttr()
    _extent: slice = PrivateAttr()

    @classmethod
    def of(cls, array: EncodedArray, body: bytearray, extent: slice) -> Self:
        attached = cls(shape=array.shape, dtype=array.dtype, base64="")
        attached._body, attached._extent = body, extent
        return attached

    def as_raw(self) -> RawArray:
        return RawArray.of(self.shape, self.dtype, memoryview(self._body)[self._extent])


# Pydantic allows no property over a field in the class's body.
AttachedArray.base64 = property(lambda self: self.as_raw().encoded().base64)  # type: ignore[assignment]


def _check_outermost(value: object, _: object, info: ValidationInfo) -> object:
    if isinstance(value, dict):
        form = BlobArray if "blob" in value and "base64" not in value else EncodedArray
        if info.context == LENIENT:
            value = {name: value[name] for name in form.model_fields if name in value}
        return form.model_validate(value)
    if isinstance(value, bool | int | float | str | list | EncodedArray | BlobArray):
        return value
    raise ValueError('expected a number, a boolean, nested lists or {"shape", "dtype", "base64"}')


# Nothing is coerced and lists are not walked: only the entry's signature says what their elements must be, so the
# runtime checks them, once.
Value: TypeAlias = Annotated[
    bool | int | float | str | list[Any] | EncodedArray | BlobArray, WrapValidator(_check_outermost)
]
