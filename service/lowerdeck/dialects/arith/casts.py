"""Conversions between types."""

from __future__ import annotations

import math
from typing import ClassVar

from lowerdeck.dialects.arith.base import (
    FASTMATH,
    FASTMATH_FORMAT,
    OVERFLOW,
    OVERFLOW_FORMAT,
    ROUNDING_MODE,
    Elementwise,
)
from lowerdeck.dialects.semantics.constants import Constants, fold_elements
from lowerdeck.dialects.semantics.floats import encode, fold_floats
from lowerdeck.dialects.semantics.integers import fold_integers, fold_resize, signed, undone_resize, unsigned
from lowerdeck.ir.constraints import (
    ANY_FLOAT,
    FIXED_INTEGER_LIKE,
    FLOAT_LIKE,
    INTEGER_OR_INDEX,
    SIGNLESS_INTEGER,
    Constraint,
)
from lowerdeck.ir.fields import Attr, Operand, OptionalAttr, Result
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Folded
from lowerdeck.ir.types import F32, F64, INDEX, MemRefType, bit_width, scalar_of
from lowerdeck.syntax.kinds import NO_FLAGS

_TYPES_FORMAT = "attr-dict : type($input) to type($result)"
_SCALED_TYPES_FORMAT = "attr-dict : type($input) , type($scale) to type($result)"


def _element(type: Type) -> Type:
    return type.element if isinstance(type, MemRefType) else scalar_of(type)


def _alone_or_in_bulk(scalar: Constraint) -> Constraint:
    description = f"{scalar.description} (or a vector or memref of them)"
    return Constraint(description, lambda type: scalar.test(_element(type)))


_INDEX_CASTABLE = _alone_or_in_bulk(INTEGER_OR_INDEX)
_BITCASTABLE = _alone_or_in_bulk(SIGNLESS_INTEGER | ANY_FLOAT)


class Cast(Elementwise):
    """`input` and `result` are MLIR's `in` and `out`."""

    is_signed: ClassVar[bool] = True
    widens: ClassVar[bool | None] = None  # whether the result must be wider, or narrower; None for either
    input = Operand()
    result = Result()
    format = f"$input {_TYPES_FORMAT}"

    def verify(self) -> None:
        source, target = self.input.type, self.result.type
        self.verify_same_shape(source, target)
        if self.widens is None:
            return
        growth = bit_width(target) - bit_width(source)
        if growth == 0 or (growth > 0) != self.widens:
            raise self.error(f"needs a result {'wider' if self.widens else 'narrower'} than {source}, not {target}")


class _IntegerResize(Cast):
    input = Operand(FIXED_INTEGER_LIKE)
    result = Result(FIXED_INTEGER_LIKE)

    def fold(self, constants: Constants) -> Folded:
        return fold_resize(self, constants, is_signed=self.is_signed)


class ExtSIOp(_IntegerResize, name="arith.extsi"):
    """Widens an integer, copying its sign bit."""

    widens = True


class ExtUIOp(_IntegerResize, name="arith.extui"):
    """Widens an integer, filling with zeros."""

    widens = True
    is_signed = False


class TruncIOp(_IntegerResize, name="arith.trunci"):
    """Keeps the low bits of an integer."""

    widens = False
    overflow_flags = Attr(OVERFLOW, default=NO_FLAGS, key="overflowFlags")
    format = f"$input {OVERFLOW_FORMAT} {_TYPES_FORMAT}"

    def fold(self, constants: Constants) -> Folded:
        original = undone_resize(self, (ExtSIOp, ExtUIOp))
        return original or fold_integers(constants, self.input.type, self.result.type, self._truncate)

    def _truncate(self, width: int, value: int) -> int | None:
        kept = bit_width(self.result.type)
        readings = [signed if flag == "nsw" else unsigned for flag in self.overflow_flags]
        return value if all(read(value, kept) == read(value, width) for read in readings) else None


class IndexCast(Cast):
    input = Operand(_INDEX_CASTABLE)
    result = Result(_INDEX_CASTABLE)

    def verify(self) -> None:
        super().verify()
        source, target = self.input.type, self.result.type
        if (_element(source) is INDEX) == (_element(target) is INDEX):
            hint = "between two integer types, use arith.extsi, arith.extui or arith.trunci"
            raise self.error(f"casts between index and an integer, not from {source} to {target}", hint=hint)

    def fold(self, constants: Constants) -> Folded:
        if isinstance(self.input.type, MemRefType):
            return None
        original = undone_resize(self, (IndexCastOp, IndexCastUIOp))
        return original or fold_resize(self, constants, is_signed=self.is_signed)


class IndexCastOp(IndexCast, name="arith.index_cast"):
    """Converts between index and a signed integer."""


class IndexCastUIOp(IndexCast, name="arith.index_castui"):
    """Converts between index and an unsigned integer."""

    is_signed = False


class BitcastOp(Cast, name="arith.bitcast"):
    """Reads the same bits as another type of the same width."""

    input = Operand(_BITCASTABLE)
    result = Result(_BITCASTABLE)

    def verify(self) -> None:
        super().verify()
        source, target = _element(self.input.type), _element(self.result.type)
        if bit_width(source) != bit_width(target):
            raise self.error(f"cannot read the {bit_width(source)} bits of {source} as {target}")

    def fold(self, constants: Constants) -> Folded:
        source, target = self.input, self.result.type
        if source.type is target:
            return source
        if isinstance(source.op, BitcastOp) and source.op.input.type is target:
            return source.op.input
        return fold_elements(constants, target, lambda raw: unsigned(raw, bit_width(target)))


class _FloatResize(Cast):
    input = Operand(FLOAT_LIKE)
    fastmath = OptionalAttr(FASTMATH)
    result = Result(FLOAT_LIKE)


class ExtFOp(_FloatResize, name="arith.extf"):
    """Converts a float to a wider type."""

    widens = True
    format = f"$input {FASTMATH_FORMAT} {_TYPES_FORMAT}"

    def fold(self, constants: Constants) -> Folded:
        return fold_floats(constants, self, float)


class TruncFOp(_FloatResize, name="arith.truncf"):
    """Rounds a float to a narrower type: to the nearest, unless a rounding mode is given."""

    widens = False
    roundingmode = OptionalAttr(ROUNDING_MODE)
    format = f"$input (? $roundingmode ?) {FASTMATH_FORMAT} {_TYPES_FORMAT}"

    def fold(self, constants: Constants) -> Folded:
        inner, target = self.input.op, self.result.type
        if isinstance(inner, ExtFOp) and inner.input.type is target and scalar_of(self.input.type) in (F32, F64):
            return inner.input
        return fold_floats(constants, self, float) if self.roundingmode in (None, "to_nearest_even") else None


class ScalingCast(_FloatResize):
    scale = Operand(FLOAT_LIKE)

    def verify(self) -> None:
        super().verify()
        self.verify_same_shape(self.input.type, self.scale.type)


class ScalingExtFOp(ScalingCast, name="arith.scaling_extf"):
    """Widens a float and multiplies it by the power of two in a scale."""

    widens = True
    format = f"$input , $scale {FASTMATH_FORMAT} {_SCALED_TYPES_FORMAT}"


class ScalingTruncFOp(ScalingCast, name="arith.scaling_truncf"):
    """Divides a float by the power of two in a scale and rounds it to a narrower type."""

    widens = False
    roundingmode = OptionalAttr(ROUNDING_MODE)
    format = f"$input , $scale (? $roundingmode ?) {FASTMATH_FORMAT} {_SCALED_TYPES_FORMAT}"


class _IntegerToFloat(Cast):
    input = Operand(FIXED_INTEGER_LIKE)
    result = Result(FLOAT_LIKE)

    def fold(self, constants: Constants) -> Folded:
        read, target = signed if self.is_signed else unsigned, self.result.type
        return fold_integers(constants, self.input.type, target, lambda width, raw: encode(read(raw, width), target))


class SIToFPOp(_IntegerToFloat, name="arith.sitofp"):
    """The float nearest to a signed integer."""


class UIToFPOp(_IntegerToFloat, name="arith.uitofp"):
    """The float nearest to an unsigned integer."""

    is_signed = False


class _FloatToInteger(Cast):
    input = Operand(FLOAT_LIKE)
    result = Result(FIXED_INTEGER_LIKE)

    def fold(self, constants: Constants) -> Folded:
        return fold_floats(constants, self, self._convert)

    def _convert(self, number: float) -> int | None:
        if not math.isfinite(number):
            return None
        read, whole = signed if self.is_signed else unsigned, int(number)
        return whole if read(whole, bit_width(self.result.type)) == whole else None


class FPToSIOp(_FloatToInteger, name="arith.fptosi"):
    """Converts a float to a signed integer, rounding towards zero; poison if it does not fit."""


class FPToUIOp(_FloatToInteger, name="arith.fptoui"):
    """Converts a float to an unsigned integer, rounding towards zero; poison if it does not fit."""

    is_signed = False
