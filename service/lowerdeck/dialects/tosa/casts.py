"""The ops that change an element's type or scale."""

from __future__ import annotations

from lowerdeck.dialects.tosa.base import (
    BLOCK_SIZE,
    FLOATS,
    ONE_NUMBER,
    ROUNDING_MODE,
    TENSOR,
    FunctionalOp,
    Inferred,
    TensorOp,
    are_compatible,
    element_of,
    is_integer,
    only_number,
    shape_of,
    sizes_of,
    spell_shape,
    tensor_of,
)
from lowerdeck.ir.constraints import Constraint, elementwise
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.operation import Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I8, I16, I32, FloatType, Shape, bit_width, with_scalar
from lowerdeck.syntax.kinds import BOOLEAN

BLOCK = 32
_BLOCK_FORMATS = ("f8E4M3FN", "f8E5M2", "f6E2M3FN", "f6E3M2FN", "f4E2M1FN")
BLOCK_DATA = tensor_of(f"a tensor of {' or '.join(_BLOCK_FORMATS)}", lambda type: type.text in _BLOCK_FORMATS, bool)
BLOCK_SCALES = tensor_of("a tensor of f8E8M0FNU", lambda type: type is FloatType("f8E8M0FNU"), bool)
_INTEGERS = tensor_of("a tensor of integers", is_integer)
_INTEGER_LIKE = elementwise(Constraint("an integer", is_integer))


class CastOp(TensorOp, name="tosa.cast"):
    """Converts each element. A float becomes the nearest integer, ties to even, and saturates."""

    input = Operand(TENSOR)
    output = Result(TENSOR)

    def infer(self) -> Inferred:
        return [shape_of(self.input)]


class RescaleOp(TensorOp, name="tosa.rescale"):
    """Requantises: (input - input_zp) * multiplier >> shift, rounded, plus output_zp, saturated."""

    input = Operand(_INTEGERS)
    multiplier = Operand(
        tensor_of("a 1-D tensor of i16 or i32", lambda type: type in (I16, I32), lambda s: len(s) == 1)
    )
    shift = Operand(tensor_of("a 1-D tensor of i8", lambda type: type is I8, lambda shape: len(shape) == 1))
    input_zp = Operand(ONE_NUMBER)
    output_zp = Operand(ONE_NUMBER)
    scale32 = Attr(BOOLEAN)
    rounding_mode = Attr(ROUNDING_MODE)
    per_channel = Attr(BOOLEAN)
    input_unsigned = Attr(BOOLEAN)
    output_unsigned = Attr(BOOLEAN)
    output = Result(_INTEGERS)

    def verify_rules(self) -> None:
        for zero_point, of in ((self.input_zp, self.input), (self.output_zp, self.output)):
            if not is_integer(element_of(zero_point)) or bit_width(zero_point.type) != bit_width(of.type):
                self.check_zero_point(zero_point, of)
        if element_of(self.multiplier) is not (due := I32 if self.scale32 else I16):
            scale32 = str(self.scale32).lower()
            raise self.error(f"needs a multiplier of {due} with scale32 = {scale32}, not {self.multiplier.type}")

    def verify_strictly(self, symbols: SymbolTables) -> None:
        super().verify_strictly(symbols)
        for zero_point, unsigned in ((self.input_zp, self.input_unsigned), (self.output_zp, self.output_unsigned)):
            if not (unsigned and bit_width(zero_point.type) == 16 and only_number(zero_point) in (32768, -32768)):
                self.check_zero_points_strictly(zero_point)

    def infer(self) -> Inferred:
        shape = shape_of(self.input)
        if self.per_channel and shape == ():
            raise self.error("needs an input of rank 1 or more with per_channel = true")
        channels = (shape or (None,))[-1] if self.per_channel else 1
        self.agreed("the number of channels", channels, *sizes_of(self.multiplier, 1), *sizes_of(self.shift, 1))
        return [shape]


class ApplyScaleOp(FunctionalOp, name="tosa.apply_scale"):
    """value * multiplier >> shift, rounded, on scalars, vectors or tensors."""

    value = Operand(_INTEGER_LIKE)
    multiplier = Operand(_INTEGER_LIKE)
    shift = Operand(elementwise(Constraint("i8", lambda type: type is I8)))
    rounding_mode = Attr(ROUNDING_MODE)
    output = Result(_INTEGER_LIKE)

    def verify(self) -> None:
        if len({with_scalar(type, I8) for type in (*self.operand_types, self.output.type)}) > 1:
            raise self.error("needs its operands and its result to have one shape")


def scales_shape(op: TensorOp, data: Value, scales: Value) -> Shape | None:
    """There is one scale for each block of the last dimension."""
    shape = shape_of(data)
    if shape is None:
        return None
    if not shape or (shape[-1] or 0) % BLOCK:
        raise op.error(f"needs a last dimension that is a multiple of {BLOCK}, not {data.type}")
    due = (*shape[:-1], shape[-1] and shape[-1] // BLOCK)
    if not are_compatible(due, shape_of(scales)):
        raise op.error(f"needs scales of shape {spell_shape(due)} for {data.type}, not {scales.type}")
    return due


class CastFromBlockScaledOp(TensorOp, name="tosa.cast_from_block_scaled"):
    """Multiplies each block of 32 elements by its scale."""

    input_data = Operand(BLOCK_DATA)
    input_scale = Operand(BLOCK_SCALES)
    block_size = Attr(BLOCK_SIZE)
    output_data = Result(FLOATS)

    def infer(self) -> Inferred:
        scales_shape(self, self.input_data, self.input_scale)
        return [shape_of(self.input_data)]


class CastToBlockScaledOp(TensorOp, name="tosa.cast_to_block_scaled"):
    """Gives each block of 32 elements a scale that is a power of two, and divides it by that."""

    input_data = Operand(FLOATS)
    block_size = Attr(BLOCK_SIZE)
    output_data = Result(BLOCK_DATA)
    output_scale = Result(BLOCK_SCALES)
    printed_as = ("output_data", "output_scale")

    def infer(self) -> Inferred:
        return [shape_of(self.input_data), scales_shape(self, self.input_data, self.output_scale)]
