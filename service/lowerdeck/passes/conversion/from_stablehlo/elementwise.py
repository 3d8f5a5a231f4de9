"""Constants and elementwise ops."""

from __future__ import annotations

import functools
import math
import operator

from lowerdeck.dialects import sdy
from lowerdeck.dialects.stablehlo import creation, elementwise
from lowerdeck.dialects.stablehlo.types import element_of, shape_of
from lowerdeck.ir.dense import DenseElementsAttr, require_data
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import BF16, F16, F32, F64, ComplexType, FloatType, IntegerType
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, where
from lowerdeck.passes.conversion.arrays.scalar import signless
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS


@LOWERINGS.on(creation.ConstantOp, sdy.ConstantOp)
def _constant(op: creation.ConstantOp, a: FrontEnd) -> Array:
    require_data(op.value, op.loc)
    assert isinstance(op.value, DenseElementsAttr)
    return a.constant(op.value)


@LOWERINGS.on(creation.IotaOp)
def _iota(op: creation.IotaOp, a: FrontEnd) -> Array:
    return a.iota([size or 0 for size in shape_of(op.output)], op.iota_dimension, element_of(op.output))


@LOWERINGS.on(*elementwise.TABLE_OPS.values(), elementwise.ComplexOp)
def _function(op: elementwise.TableOp, a: FrontEnd, x: Array, *others: Array) -> Array:
    return x.call(op.function, *others)


def total_order_key(x: Scalar) -> Scalar:
    """An integer that orders floats as -NaN < -inf < -0 < 0 < inf < NaN."""
    assert isinstance(x.dtype, FloatType)
    if not x.dtype.format.is_signed:
        return x.bits
    bits = x.view(IntegerType(x.width))
    key = where(bits < 0, bits ^ ((1 << x.width - 1) - 1), bits)
    return where(x.ne(x), bits, key) if x.dtype.format.specials == "nan_at_minus_zero" else key


@LOWERINGS.on(elementwise.CompareOp)
def _compare(op: elementwise.CompareOp, a: FrontEnd, lhs: Array, rhs: Array) -> Array:
    direction = op.comparison_direction.lower()
    if op.compare_type == "TOTALORDER":
        return a.map(lambda x, y: total_order_key(x).call(direction, total_order_key(y)), lhs, rhs)
    return lhs.call(direction, rhs)


@LOWERINGS.on(elementwise.SelectOp)
def _select(op: elementwise.SelectOp, a: FrontEnd, pred: Array, on_true: Array, on_false: Array) -> Array:
    return a.where(pred, on_true, on_false)


@LOWERINGS.on(elementwise.ClampOp)
def _clamp(op: elementwise.ClampOp, a: FrontEnd, *operands: Array) -> Array:
    return a.map(lambda low, x, high: x.call("maximum", low).call("minimum", high), *operands)


@LOWERINGS.on(elementwise.ConvertOp)
def _convert(op: elementwise.ConvertOp, a: FrontEnd, x: Array) -> Array:
    return x.astype(element_of(op.result))


def _unsigned(width: int) -> IntegerType:
    return IntegerType(width, "unsigned")


def _joined(pieces: list[Scalar]) -> Scalar:
    """The first piece has the lowest bits."""
    whole = _unsigned(sum(piece.width for piece in pieces))
    return functools.reduce(operator.or_, (piece.astype(whole) << i * piece.width for i, piece in enumerate(pieces)))


def _to_bits(x: Scalar) -> Scalar:
    return _joined([x.call("real").bits, x.call("imag").bits]) if x.kind == "complex" else x.bits


def _from_bits(bits: Scalar, dtype: Type) -> Scalar:
    """From the lowest bits."""
    if isinstance(dtype, ComplexType):
        imaginary = bits >> elementwise.element_bits(dtype.element)
        return _from_bits(bits, dtype.element).call("complex", _from_bits(imaginary, dtype.element))
    return bits.astype(_unsigned(elementwise.element_bits(dtype))).view(dtype)


@LOWERINGS.on(elementwise.BitcastConvertOp)
def _bitcast_convert(op: elementwise.BitcastConvertOp, a: FrontEnd, x: Array) -> Array:
    """The pieces of a wide element are in little-endian order."""
    dtype = element_of(op.result)
    old, new = map(elementwise.element_bits, (x.dtype, dtype))
    if signless(dtype) is x.type.element:
        return a.array(x.value, dtype)
    if old == new:
        return a.map(lambda element: element.view(dtype), x)

    def whole(*at: Scalar) -> Scalar:
        return _from_bits(_joined([_to_bits(x[[*at, piece]]) for piece in range(new // old)]), dtype)

    def piece(*at: Scalar) -> Scalar:
        return _from_bits(_to_bits(x[at[:-1]]) >> (at[-1] * new).astype(_unsigned(old)), dtype)

    return a.generate(x.shape[:-1], whole) if new > old else a.generate([*x.shape, old // new], piece)


def _reduced_precision(x: Scalar, exponent_bits: int, mantissa_bits: int) -> Scalar:
    """Rounds to nearest even. Then what is too large becomes infinite, and what would be subnormal becomes zero."""
    if x.dtype not in (F16, BF16, F32, F64):
        return _reduced_precision(x.astype(F32), exponent_bits, mantissa_bits).astype(x.dtype)
    assert isinstance(x.dtype, FloatType)
    format, bits = x.dtype.format, x.bits
    if (dropped := format.fraction_bits - mantissa_bits) > 0:
        bits = (bits + ((bits >> dropped) & 1) + ((1 << dropped - 1) - 1)) & -(1 << dropped)
    if exponent_bits < format.exponent_bits:
        top, reach = (1 << format.exponent_bits) - 1, (1 << exponent_bits - 1) - 1
        exponent, zero = (bits >> format.fraction_bits) & top, bits & format.sign_bit
        infinity = zero | top << format.fraction_bits
        bits = where(exponent > format.bias + reach, infinity, where(exponent <= format.bias - reach, zero, bits))
    return where(x.ne(x), x if mantissa_bits else math.inf, bits.view(x.dtype))  # NaN needs a mantissa bit


@LOWERINGS.on(elementwise.ReducePrecisionOp)
def _reduce_precision(op: elementwise.ReducePrecisionOp, a: FrontEnd, x: Array) -> Array:
    return a.map(lambda element: _reduced_precision(element, op.exponent_bits, op.mantissa_bits), x)
