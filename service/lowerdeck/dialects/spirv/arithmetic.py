"""SPIR-V's core integer, float, logical, comparison and bit ops."""

from __future__ import annotations

from lowerdeck.dialects.spirv.attributes import PACKED_FORMAT
from lowerdeck.dialects.spirv.base import Pure, lane_of, rows
from lowerdeck.dialects.spirv.types import (
    ANY_FLOAT,
    BOOLS,
    FLOATS,
    INTEGER,
    INTEGERS,
    VALUE,
    WORD,
    StructType,
    lanes,
    vector_of,
)
from lowerdeck.ir.constraints import Constraint, Derived, bool_like, same_as
from lowerdeck.ir.fields import Operand, OptionalAttr, Result
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import I1, VectorType, bit_width
from lowerdeck.syntax.op import Op


class Unary(Pure):
    operand = Operand()
    result = Result(same_as("operand"))
    format = "$operand : type($operand) attr-dict"


class IntegerUnary(Unary):
    operand = Operand(INTEGERS)


class FloatUnary(Unary):
    operand = Operand(FLOATS)


class Binary(Pure):
    lhs = Operand()
    rhs = Operand(same_as("lhs"))
    result = Result(same_as("lhs"))
    format = "$lhs , $rhs attr-dict : type($lhs)"


class IntegerBinary(Binary):
    lhs = Operand(INTEGERS)


class FloatBinary(Binary):
    lhs = Operand(FLOATS)


class Division(IntegerBinary):
    def is_speculatable(self) -> bool:
        return self.rhs.constant_int not in (None, 0, -1)


rows(
    IntegerBinary,
    {
        "IAdd": "Adds integers, wrapping around.",
        "ISub": "Subtracts integers, wrapping around.",
        "IMul": "Multiplies integers, wrapping around.",
        "BitwiseAnd": "The bits set in both.",
        "BitwiseOr": "The bits set in either.",
        "BitwiseXor": "The bits set in just one.",
    },
)
rows(
    Division,
    {
        "SDiv": "Divides signed integers, rounding toward zero.",
        "UDiv": "Divides unsigned integers.",
        "SRem": "The signed remainder, with the sign of the dividend.",
        "SMod": "The signed remainder, with the sign of the divisor.",
        "UMod": "The unsigned remainder.",
    },
)
rows(
    FloatBinary,
    {
        "FAdd": "Adds floats.",
        "FSub": "Subtracts floats.",
        "FMul": "Multiplies floats.",
        "FDiv": "Divides floats.",
        "FRem": "The float remainder, with the sign of the dividend.",
        "FMod": "The float remainder, with the sign of the divisor.",
    },
)
rows(
    IntegerUnary,
    {"Not": "Flips every bit.", "BitCount": "How many bits are set.", "BitReverse": "The bits in reverse order."},
)


class SNegateOp(IntegerUnary, name="spirv.SNegate"):
    """Subtracts an integer from zero."""

    format = "$operand attr-dict : type($operand)"


class FNegateOp(FloatUnary, name="spirv.FNegate"):
    """Flips the sign of a float."""

    format = SNegateOp.format


def _paired(type: Type) -> Type | None:
    is_pair = isinstance(type, StructType) and len(type.members) == 2 and type.members[0] is type.members[1]
    return type.members[0] if is_pair and isinstance(type, StructType) else None


class Extended(Pure):
    lhs = Operand(Derived("result", _paired, "the type of the members of 'result'"))
    rhs = Operand(same_as("lhs"))
    result = Result(Constraint("a struct of two like integers", lambda type: INTEGERS.test(_paired(type) or type)))
    format = "attr-dict $lhs , $rhs : type($result)"


rows(
    Extended,
    {
        "IAddCarry": "An unsigned sum, and its carry.",
        "ISubBorrow": "An unsigned difference, and its borrow.",
        "SMulExtended": "The low and high halves of a signed product.",
        "UMulExtended": "The low and high halves of an unsigned product.",
    },
)


class Comparison(Binary):
    result = Result(bool_like("lhs"))
    format = "$lhs , $rhs : type($lhs) attr-dict"


class IntegerComparison(Comparison):
    lhs = Operand(INTEGERS)


class FloatComparison(Comparison):
    lhs = Operand(FLOATS)


class LogicalBinary(Comparison):
    lhs = Operand(BOOLS)


class Classification(FloatUnary):
    result = Result(bool_like("operand"))


_EQUALITIES = {"Equal": "equals", "NotEqual": "differs from"}
_ORDERS = {
    "LessThan": "is below",
    "LessThanEqual": "is at most",
    "GreaterThan": "is above",
    "GreaterThanEqual": "is at least",
}
for _family, _prefix, _relations, _summary in (
    (IntegerComparison, "I", _EQUALITIES, "Whether one integer {} another."),
    (IntegerComparison, "S", _ORDERS, "Whether one signed integer {} another."),
    (IntegerComparison, "U", _ORDERS, "Whether one unsigned integer {} another."),
    (FloatComparison, "FOrd", _EQUALITIES | _ORDERS, "Whether one float {} another, and neither is NaN."),
    (FloatComparison, "FUnord", _EQUALITIES | _ORDERS, "Whether one float {} another, or either is NaN."),
    (LogicalBinary, "Logical", _EQUALITIES, "Whether one boolean {} another."),
):
    rows(_family, {_prefix + name: _summary.format(verb) for name, verb in _relations.items()})
rows(FloatComparison, {"Ordered": "Whether neither float is NaN.", "Unordered": "Whether either float is NaN."})
rows(LogicalBinary, {"LogicalAnd": "Whether both are true.", "LogicalOr": "Whether either is true."})
rows(
    Classification,
    {
        "IsNan": "Whether a float is NaN.",
        "IsInf": "Whether a float is an infinity of either sign.",
        "IsFinite": "Whether a float is neither infinite nor NaN.",
    },
)


class LogicalNotOp(Unary, name="spirv.LogicalNot"):
    """Whether a boolean is false."""

    operand = Operand(BOOLS)


class SelectOp(Pure, name="spirv.Select"):
    """One of two values, chosen as a whole or lane by lane."""

    condition = Operand(BOOLS)
    true_value = Operand(VALUE)
    false_value = Operand(same_as("true_value"))
    result = Result(same_as("true_value"))
    format = "$condition , $true_value , $false_value attr-dict : type($condition) , type($true_value)"

    def verify(self) -> None:
        if isinstance(self.condition.type, VectorType):
            self.verify_same_lanes(self.condition.type, self.result.type)


class AssumeTrueOp(Op, name="spirv.KHR.AssumeTrue"):
    """Promises that a condition holds."""

    condition = Operand(I1)
    format = "$condition attr-dict"


class Shift(IntegerBinary):
    rhs = Operand(INTEGERS)
    format = "$lhs , $rhs attr-dict : type($lhs) , type($rhs)"

    def verify(self) -> None:
        self.verify_same_lanes(self.lhs.type, self.rhs.type)


rows(
    Shift,
    {
        "ShiftLeftLogical": "Shifts left.",
        "ShiftRightLogical": "Shifts right, filling with zeros.",
        "ShiftRightArithmetic": "Shifts right, filling with the sign.",
    },
)


class BitFieldExtract(Pure):
    base = Operand(INTEGERS)
    offset = Operand(INTEGER)
    count = Operand(INTEGER)
    result = Result(same_as("base"))
    format = "$base , $offset , $count attr-dict : type($base) , type($offset) , type($count)"


rows(
    BitFieldExtract,
    {"BitFieldSExtract": "A run of bits, extended with its sign.", "BitFieldUExtract": "A run of bits, zero-extended."},
)


class BitFieldInsertOp(Pure, name="spirv.BitFieldInsert"):
    """Replaces a bit field of an integer."""

    base = Operand(INTEGERS)
    insert = Operand(same_as("base"))
    offset = Operand(INTEGER)
    count = Operand(INTEGER)
    result = Result(same_as("base"))
    format = "$base , $insert , $offset , $count attr-dict : type($base) , type($offset) , type($count)"


class DotOp(Binary, name="spirv.Dot"):
    """The dot product of two float vectors."""

    lhs = Operand(vector_of(ANY_FLOAT))
    result = Result(lane_of("lhs"))
    format = "$lhs , $rhs attr-dict : type($lhs) -> type($result)"


class IntegerDot(Binary):
    lhs = Operand(INTEGERS)
    packing = OptionalAttr(PACKED_FORMAT, key="format")
    result = Result(INTEGER)
    format = "$lhs , $rhs (? , $packing ?) attr-dict : type($lhs) -> type($result)"

    def verify(self) -> None:
        is_packed = lanes(self.lhs.type) == 1
        if is_packed != (self.packing is not None) or (is_packed and not WORD.accepts(self.lhs.type)):
            raise self.error("takes either vectors, or 32-bit integers with a packed vector format")
        if bit_width(self.result.type) < (8 if is_packed else bit_width(self.lhs.type)):
            raise self.error(f"has the result type {self.result.type}, which is narrower than the lanes")


class SaturatingDot(IntegerDot):
    accumulator = Operand(same_as("result"))
    format = "$lhs , $rhs , $accumulator (? , $packing ?) attr-dict : type($lhs) -> type($result)"


_DOTS = {"SDot": "signed vectors", "UDot": "unsigned vectors", "SUDot": "a signed and an unsigned vector"}
rows(IntegerDot, {name: f"The dot product of {what}." for name, what in _DOTS.items()})
rows(SaturatingDot, {f"{name}AccSat": f"Adds the dot product of {what}, saturating." for name, what in _DOTS.items()})
