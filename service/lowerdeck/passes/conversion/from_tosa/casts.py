"""Casts, rescale, and the block-scaled formats of the OCP Microscaling specification."""

from __future__ import annotations

import math

from lowerdeck.dialects import arith
from lowerdeck.dialects.tosa import casts as ops
from lowerdeck.dialects.tosa.base import element_of
from lowerdeck.dialects.vector.elements import FromElementsOp, ToElementsOp
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import F32, I8, I32, FloatType, IntegerType, VectorType, bit_width, scalar_of
from lowerdeck.passes.conversion.arrays import Array, Lowerings, Scalar, where
from lowerdeck.passes.conversion.arrays.scalar import kind_of, signless
from lowerdeck.passes.conversion.from_tosa.fixed_point import product_type, saturated, scaled
from lowerdeck.passes.conversion.from_tosa.front_end import Tosa

LOWERINGS, APPLY_SCALE = Lowerings(), Lowerings()
_MAX_LANES = 1024  # of a vector in apply_scale, which is computed lane by lane


@LOWERINGS.on(ops.CastOp)
def _cast(op: ops.CastOp, a: Tosa, x: Array) -> Array:
    dtype = element_of(op.output)
    if kind_of(x.dtype) == "float" and kind_of(dtype) in ("signed", "unsigned"):
        return a.map(lambda value: value.call("roundeven").astype(dtype), x)
    return x.astype(dtype)


def _read_as(dtype: Type, is_unsigned: bool) -> Type:
    return IntegerType(bit_width(dtype), "unsigned") if is_unsigned else dtype


@LOWERINGS.on(ops.RescaleOp)
def _rescale(
    op: ops.RescaleOp, a: Tosa, x: Array, multiplier: Array, shift: Array, input_zp: Array, output_zp: Array
) -> Array:
    dtype = element_of(op.output)
    source, target = _read_as(x.dtype, op.input_unsigned), _read_as(dtype, op.output_unsigned)
    wide = IntegerType(128) if bit_width(dtype) >= 64 else product_type(source, multiplier.dtype)
    channels = a.agreed(op, "the number of channels", *multiplier.shape, *shift.shape, *_channels(op, x))
    multiplier, shift = a.fitted(multiplier, [channels]), a.fitted(shift, [channels])
    input_zero, output_zero = input_zp.item().view(source).astype(wide), output_zp.item().view(target).astype(wide)
    double_round = op.scale32 and op.rounding_mode == "DOUBLE_ROUND"

    def rescale(value: Scalar, multiplier: Scalar, shift: Scalar) -> Scalar:
        value = value.view(source).astype(wide) - input_zero
        result = scaled(value, multiplier, shift, wide, double_round=double_round)
        if bit_width(dtype) <= 32:  # the specification's apply_scale gives an i32
            result = result.astype(I32).astype(wide)
        return saturated(result + output_zero, target).view(dtype)

    return a.map(rescale, x, *((multiplier, shift) if op.per_channel else (multiplier.item(), shift.item())))


def _channels(op: ops.RescaleOp, x: Array) -> list[int | Scalar]:
    return [x.size(x.rank - 1) if op.per_channel else 1]


@APPLY_SCALE.on(ops.ApplyScaleOp)
def _apply_scale(op: ops.ApplyScaleOp, a: Tosa, *operands: Array | Value) -> Array | Value:
    dtypes, dtype = [scalar_of(type) for type in op.operand_types], scalar_of(op.output.type)

    def scale(*elements: Scalar) -> Scalar:
        value, multiplier, shift = elements
        wide = product_type(value.dtype, multiplier.dtype)
        return scaled(value, multiplier, shift, wide, double_round=op.rounding_mode == "DOUBLE_ROUND").astype(dtype)

    values = [each for each in operands if isinstance(each, Value)]
    if not values:
        return a.map(scale, *(each for each in operands if isinstance(each, Array)))
    if any(signless(each) is not each for each in (*dtypes, dtype)):
        raise op.error("takes unsigned integers only in tensors", code="unsupported_type", hint="use signless ones")
    if not isinstance(op.output.type, VectorType):
        return scale(*(Scalar(a.builder, value, value.type) for value in values)).value
    if op.output.type.scalable or op.output.type.size > _MAX_LANES:
        raise op.error(f"cannot be lowered for {op.output.type}", code="unsupported_type", hint="use a tensor")
    columns = [a.builder.insert(ToElementsOp(op.loc, (v,), [scalar_of(v.type)] * op.output.type.size)) for v in values]
    lanes = zip(*(column.results for column in columns), strict=True)
    results = [scale(*(Scalar(a.builder, value, value.type) for value in lane)).value for lane in lanes]
    return a.builder.value(FromElementsOp, results, op.output.type)


def _in_blocks(op: Operation, a: Tosa, x: Array) -> Array:
    """With the last dimension split into [blocks, 32]."""
    *outer, last = x.shape
    a.agreed(op, f"whole blocks of {ops.BLOCK}", last % ops.BLOCK, 0)
    return a.expand(x, _block_groups(x.rank), [*outer, last // ops.BLOCK, ops.BLOCK])


def _block_groups(rank: int) -> list[list[int]]:
    return [*([dimension] for dimension in range(rank - 1)), [rank - 1, rank]]


def from_blocks(op: Operation, a: Tosa, data: Array, scales: Array, dtype: Type) -> Array:
    blocks, rank = _in_blocks(op, a, data), data.rank
    shape = [*(a.agreed(op, "their shape", *pair) for pair in zip(blocks.shape, scales.shape, strict=False)), ops.BLOCK]
    ins = [(blocks, range(rank + 1)), (scales, range(rank))]
    (result,) = a.compute(shape, lambda x, scale: (x.astype(F32) * scale.astype(F32)).astype(dtype), ins)
    return a.collapse(result, _block_groups(rank))


@LOWERINGS.on(ops.CastFromBlockScaledOp)
def _cast_from_block_scaled(op: ops.CastFromBlockScaledOp, a: Tosa, data: Array, scales: Array) -> Array:
    return from_blocks(op, a, data, scales, element_of(op.output_data))


@LOWERINGS.on(ops.CastToBlockScaledOp)
def _cast_to_block_scaled(op: ops.CastToBlockScaledOp, a: Tosa, x: Array) -> list[Array]:
    """A block's scale puts its greatest magnitude in the format's top binade; what is still too large saturates.

    A scale is a biased exponent, like an f32's. A block with an infinity or a NaN has the scale NaN, and zeros.
    """
    dtype, rank, blocks = element_of(op.output_data), x.rank, _in_blocks(op, a, x.astype(F32))
    assert isinstance(dtype, FloatType)
    largest = dtype.format.decode(dtype.format.largest)

    def scale(peak: Scalar) -> Scalar:
        exponent = (peak.view(I32) >> 23) - (math.frexp(largest)[1] - 1)
        biased = where(peak.call("is_finite"), exponent.call("maximum", 0), 255)
        return biased.astype(I8).emit(arith.BitcastOp, dtype=element_of(op.output_scale))

    def element(value: Scalar, scale: Scalar) -> Scalar:
        scale = scale.astype(F32)
        return where(scale.ne(scale), 0.0, (value / scale).call("maximum", -largest).call("minimum", largest)).astype(
            dtype
        )

    scales = a.map(scale, a.reduce("maximum", abs(blocks), 0.0, [rank]))
    (data,) = a.compute(blocks.shape, element, [(blocks, range(rank + 1)), (scales, range(rank))])
    return [a.collapse(data, _block_groups(rank)), scales]
