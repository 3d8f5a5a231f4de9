"""SPIR-V's conversions between types."""

from __future__ import annotations

from lowerdeck.dialects.spirv.base import Pure, rows
from lowerdeck.dialects.spirv.types import ANY_FLOATS, INTEGER, INTEGERS, POINTER, PointerType, lanes
from lowerdeck.ir.fields import Operand, Result
from lowerdeck.ir.types import bit_width

_GENERIC_TARGETS = ("Workgroup", "CrossWorkgroup", "Function")


class Cast(Pure):
    operand = Operand()
    result = Result()
    format = "$operand attr-dict : type($operand) to type($result)"

    def verify(self) -> None:
        self.verify_same_lanes(self.operand.type, self.result.type)


class FloatToInteger(Cast):
    operand = Operand(ANY_FLOATS)
    result = Result(INTEGERS)


class IntegerToFloat(Cast):
    operand = Operand(INTEGERS)
    result = Result(ANY_FLOATS)


class _Resize(Cast):
    def verify(self) -> None:
        super().verify()
        if bit_width(self.operand.type) == bit_width(self.result.type):
            raise self.error(f"must change the width, but {self.operand.type} and {self.result.type} have the same")


class IntegerResize(_Resize):
    operand = Operand(INTEGERS)
    result = Result(INTEGERS)


class FConvertOp(_Resize, name="spirv.FConvert"):
    """A float at another width."""

    operand = Operand(ANY_FLOATS)
    result = Result(ANY_FLOATS)


rows(
    FloatToInteger,
    {"ConvertFToS": "A float as a signed integer, toward zero.", "ConvertFToU": "A float as an unsigned integer."},
)
rows(IntegerToFloat, {"ConvertSToF": "A signed integer as a float.", "ConvertUToF": "An unsigned integer as a float."})
rows(
    IntegerResize,
    {"SConvert": "A signed integer at another width.", "UConvert": "An unsigned integer at another width."},
)


class BitcastOp(Cast, name="spirv.Bitcast"):
    """The same bits, or the same address, as another type."""

    operand = Operand(INTEGERS | ANY_FLOATS | POINTER)
    result = Result(INTEGERS | ANY_FLOATS | POINTER)

    def verify(self) -> None:
        source, target = self.operand.type, self.result.type
        if source is target:
            raise self.error("must change the type")
        if isinstance(source, PointerType) != isinstance(target, PointerType):
            hint = "use spirv.ConvertPtrToU or spirv.ConvertUToPtr"
            raise self.error("casts a pointer only to another pointer", hint=hint)
        if not isinstance(source, PointerType) and lanes(source) * bit_width(source) != lanes(target) * bit_width(
            target
        ):
            raise self.error(f"keeps every bit, so {source} and {target} must have the same size")


class ConvertPtrToUOp(Cast, name="spirv.ConvertPtrToU"):
    """The address that a pointer holds."""

    operand = Operand(POINTER)
    result = Result(INTEGER)


class ConvertUToPtrOp(Cast, name="spirv.ConvertUToPtr"):
    """A pointer that holds an address."""

    operand = Operand(INTEGER)
    result = Result(POINTER)


class GenericCast(Cast):
    operand = Operand(POINTER)
    result = Result(POINTER)

    def verify(self) -> None:
        generic, specific = self.operand.type_as(PointerType), self.result.type_as(PointerType)
        if self.name == "spirv.PtrCastToGeneric":
            generic, specific = specific, generic
        if generic.storage_class != "Generic" or specific.storage_class not in _GENERIC_TARGETS:
            raise self.error(f"casts between a Generic pointer and one of {', '.join(_GENERIC_TARGETS)}")
        if generic.pointee is not specific.pointee:
            raise self.error("must keep the type that is pointed to")


rows(
    GenericCast,
    {"PtrCastToGeneric": "A pointer as a Generic one.", "GenericCastToPtr": "A Generic pointer in its storage class."},
)
