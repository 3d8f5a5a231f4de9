"""The values that go into a program and come out of it."""

from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationInfo, WrapValidator

LENIENT = "lenient"
"""The validation context of a client, which passes over fields that a newer server adds."""


class EncodedArray(BaseModel):
    """A tensor, memref or vector as bytes: row-major and little-endian."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    shape: list[NonNegativeInt]
    dtype: str
    """The MLIR element type, such as `f32`, `index` or `complex<f64>`."""
    base64: str = Field(repr=False)


def _check_outermost(value: object, _: object, info: ValidationInfo) -> object:
    if isinstance(value, dict):
        if info.context == LENIENT:
            value = {name: value[name] for name in EncodedArray.model_fields if name in value}
        return EncodedArray.model_validate(value)
    if isinstance(value, bool | int | float | str | list | EncodedArray):
        return value
    raise ValueError('expected a number, a boolean, nested lists or {"shape", "dtype", "base64"}')


# Nothing is coerced and lists are not walked: only the entry's signature says what their elements must be, so the
# runtime checks them, once.
Value: TypeAlias = Annotated[bool | int | float | str | list[Any] | EncodedArray, WrapValidator(_check_outermost)]
