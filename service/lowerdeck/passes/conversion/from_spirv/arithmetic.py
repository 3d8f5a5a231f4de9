"""SPIR-V's integer, float, logical, comparison, bit and conversion ops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lowerdeck.dialects import llvm
from lowerdeck.dialects.spirv.attributes import ROUNDING_MODE
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I8, IntegerType, VectorType, bit_width, scalar_of
from lowerdeck.passes.conversion.from_spirv.converter import FormulaT, SpirvConverter, Table, named, unsupported
from lowerdeck.passes.conversion.to_llvm.descriptors import cast_pointer
from lowerdeck.passes.transforms.expand.formulas import truncate_float
from lowerdeck.rewrite.walk import Replacement
from lowerdeck.syntax.kinds import EnumAttr

PATTERNS = Table()

# The ops that are one llvm op each, on the same operands.
_COUNTERPARTS: dict[str, type[Operation]] = {
    "IAdd": llvm.AddOp,
    "ISub": llvm.SubOp,
    "IMul": llvm.MulOp,
    "SDiv": llvm.SDivOp,
    "UDiv": llvm.UDivOp,
    "SRem": llvm.SRemOp,
    "UMod": llvm.URemOp,
    "FAdd": llvm.FAddOp,
    "FSub": llvm.FSubOp,
    "FMul": llvm.FMulOp,
    "FDiv": llvm.FDivOp,
    "FRem": llvm.FRemOp,
    "FNegate": llvm.FNegOp,
    "BitwiseAnd": llvm.AndOp,
    "BitwiseOr": llvm.OrOp,
    "BitwiseXor": llvm.XOrOp,
    "LogicalAnd": llvm.AndOp,
    "LogicalOr": llvm.OrOp,
    "BitCount": llvm.INTRINSICS["ctpop"],
    "BitReverse": llvm.INTRINSICS["bitreverse"],
    "Select": llvm.SelectOp,
    "ConvertPtrToU": llvm.PtrToIntOp,
    "ConvertUToPtr": llvm.IntToPtrOp,
}
# Each with the only rounding mode that it supports.
_CONVERSIONS: dict[str, tuple[type[Operation], str]] = {
    "ConvertFToS": (llvm.FPToSIOp, "RTZ"),
    "ConvertFToU": (llvm.FPToUIOp, "RTZ"),
    "ConvertSToF": (llvm.SIToFPOp, "RTE"),
    "ConvertUToF": (llvm.UIToFPOp, "RTE"),
}
_ROUNDINGS = {"RTE": "to_nearest_even", "RTZ": "toward_zero", "RTP": "upward", "RTN": "downward"}
_SHIFTS = {"ShiftLeftLogical": llvm.ShlOp, "ShiftRightLogical": llvm.LShrOp, "ShiftRightArithmetic": llvm.AShrOp}
_EQUALITIES = {"Equal": "eq", "NotEqual": "ne"}
_ORDERS = {"LessThan": "lt", "LessThanEqual": "le", "GreaterThan": "gt", "GreaterThanEqual": "ge"}
_PREDICATES = {"Ordered": "ord", "Unordered": "uno"} | {
    prefix + name: letter + relation
    for prefix, letter, relations in (
        ("I", "", _EQUALITIES),
        ("Logical", "", _EQUALITIES),
        ("S", "s", _ORDERS),
        ("U", "u", _ORDERS),
        ("FOrd", "o", _EQUALITIES | _ORDERS),
        ("FUnord", "u", _EQUALITIES | _ORDERS),
    )
    for name, relation in relations.items()
}


def as_one(definition: type[Operation], cv: SpirvConverter, *operands: Value) -> Value:
    return cv.value(definition, operands, cv.result_type())


def _compare(predicate: str, cv: SpirvConverter, lhs: Value, rhs: Value) -> Value:
    return cv.test(predicate, lhs, rhs)


def _shift(definition: type[Operation], cv: SpirvConverter, base: Value, amount: Value) -> Value:
    return cv.like(definition, base, cv.resize(amount, base.type, is_signed=False))


def _rounding(op: Operation) -> str | None:
    written = op.attrs.get("fp_rounding_mode")
    if written is None:
        return None
    if not (isinstance(written, EnumAttr) and ROUNDING_MODE.accepts(written)):
        raise op.error(f"attribute 'fp_rounding_mode' must be {ROUNDING_MODE.description}")
    return ROUNDING_MODE.unwrap(written)


def _convert(definition: type[Operation], mode: str, cv: SpirvConverter, value: Value) -> Value:
    if (asked := _rounding(cv.op)) not in (None, mode):
        raise unsupported(cv.op, f"has the rounding mode {asked}", f"use {mode}, after rounding with an op of its own")
    return as_one(definition, cv, value)


for _name, _definition in _COUNTERPARTS.items():
    PATTERNS.formula(_name)(partial(as_one, _definition))
for _name, _predicate in _PREDICATES.items():
    PATTERNS.formula(_name)(partial(_compare, _predicate))
for _name, _definition in _SHIFTS.items():
    PATTERNS.formula(_name)(partial(_shift, _definition))
for _name, _conversion in _CONVERSIONS.items():
    PATTERNS.formula(_name)(partial(_convert, *_conversion))


@PATTERNS.formula("SNegate")
def _negate(cv: SpirvConverter, value: Value) -> Value:
    return cv.like(llvm.SubOp, cv.constant(0, value.type), value)


@PATTERNS.formula("Not", "LogicalNot")
def flip(cv: SpirvConverter, value: Value) -> Value:
    return cv.arith(llvm.XOrOp, value, -1)


@PATTERNS.formula("SMod")
def _signed_modulo(cv: SpirvConverter, lhs: Value, rhs: Value) -> Value:
    remainder = cv.like(llvm.SRemOp, lhs, rhs)
    signs_differ = cv.test("slt", cv.like(llvm.XOrOp, remainder, rhs), 0)
    moves = cv.like(llvm.AndOp, signs_differ, cv.test("ne", remainder, 0))
    return cv.select(moves, cv.like(llvm.AddOp, remainder, rhs), remainder)


@PATTERNS.formula("FMod")
def _float_modulo(cv: SpirvConverter, lhs: Value, rhs: Value) -> Value:
    remainder = cv.like(llvm.FRemOp, lhs, rhs)
    signed = cv.function("copysign", remainder, rhs)
    return cv.select(cv.test("one", signed, remainder), cv.like(llvm.FAddOp, remainder, rhs), signed)


@PATTERNS.formula("IAddCarry")
def _add_with_carry(cv: SpirvConverter, lhs: Value, rhs: Value) -> Value:
    total = cv.like(llvm.AddOp, lhs, rhs)
    return cv.composite(cv.result_type(), [total, cv.resize(cv.test("ult", total, lhs), lhs.type, is_signed=False)])


@PATTERNS.formula("ISubBorrow")
def _subtract_with_borrow(cv: SpirvConverter, lhs: Value, rhs: Value) -> Value:
    borrow = cv.resize(cv.test("ult", lhs, rhs), lhs.type, is_signed=False)
    return cv.composite(cv.result_type(), [cv.like(llvm.SubOp, lhs, rhs), borrow])


def _by_sign(name: str) -> Callable[[FormulaT], FormulaT]:
    """Register a formula that takes `is_signed` for the two ops whose names have S and U in place of `{}`."""

    def register(compute: FormulaT) -> FormulaT:
        for letter in "SU":
            PATTERNS.formula(name.format(letter))(partial(compute, is_signed=letter == "S"))
        return compute

    return register


@_by_sign("{}MulExtended")
def _extended_product(cv: SpirvConverter, lhs: Value, rhs: Value, *, is_signed: bool) -> Value:
    width = bit_width(lhs.type)
    product = cv.like(
        llvm.MulOp, *(cv.resize(each, IntegerType(2 * width), is_signed=is_signed) for each in (lhs, rhs))
    )
    halves = (product, cv.arith(llvm.LShrOp, product, width))
    return cv.composite(cv.result_type(), [cv.resize(half, lhs.type, is_signed=False) for half in halves])


@PATTERNS.formula("IsNan")
def _is_nan(cv: SpirvConverter, value: Value) -> Value:
    return cv.test("uno", value, value)


@PATTERNS.formula("IsInf")
def _is_infinite(cv: SpirvConverter, value: Value) -> Value:
    return cv.test("oeq", cv.function("fabs", value), float("inf"))


@PATTERNS.formula("IsFinite")
def _is_finite(cv: SpirvConverter, value: Value) -> Value:
    return cv.test("olt", cv.function("fabs", value), float("inf"))


@PATTERNS.on(*named("KHR.AssumeTrue"))
def _assume(op: Operation, cv: SpirvConverter) -> Replacement:
    cv.insert(llvm.INTRINSICS["assume"](cv.loc, cv.get_all(op.operands)))
    return ()


# A field may be empty or as wide as its base, and LLVM shifts by the width give poison. So an empty field
# is chosen last, by a select, and no other case shifts that far.


def _field(cv: SpirvConverter, base: Value, offset: Value, count: Value) -> tuple[Value, Value, Value]:
    """The offset, the number of bits outside the field, and whether it is non-empty; all in the base's shape."""
    offset, count = (cv.splat(cv.resize(each, base.type, is_signed=False), base.type) for each in (offset, count))
    return offset, cv.like(llvm.SubOp, cv.constant(bit_width(base.type), base.type), count), cv.test("ne", count, 0)


@_by_sign("BitField{}Extract")
def _extract_field(cv: SpirvConverter, base: Value, offset: Value, count: Value, *, is_signed: bool) -> Value:
    offset, rest, has_bits = _field(cv, base, offset, count)
    at_top = cv.like(llvm.ShlOp, base, cv.like(llvm.SubOp, rest, offset))
    shift = llvm.AShrOp if is_signed else llvm.LShrOp
    return cv.select(has_bits, cv.like(shift, at_top, rest), 0)


@PATTERNS.formula("BitFieldInsert")
def _insert_field(cv: SpirvConverter, base: Value, insert: Value, offset: Value, count: Value) -> Value:
    offset, rest, has_bits = _field(cv, base, offset, count)
    mask = cv.like(llvm.ShlOp, cv.like(llvm.LShrOp, cv.constant(-1, base.type), rest), offset)
    field = cv.like(llvm.AndOp, cv.like(llvm.ShlOp, insert, offset), mask)
    return cv.select(has_bits, cv.like(llvm.OrOp, cv.like(llvm.AndOp, base, flip(cv, mask)), field), base)


PATTERNS.formula("Dot")(SpirvConverter.dot)


def _integer_dot(signs: str, cv: SpirvConverter, lhs: Value, rhs: Value, accumulator: Value | None = None) -> Value:
    type = cv.result_type()
    if not isinstance(lhs.type, VectorType):
        lhs, rhs = (cv.value(llvm.BitcastOp, (packed,), VectorType((4,), I8)) for packed in (lhs, rhs))
    factors = cv.resize(lhs, type, is_signed=signs != "U"), cv.resize(rhs, type, is_signed=signs == "S")
    total = cv.total(llvm.AddOp, cv.lanes(cv.like(llvm.MulOp, *factors)))
    if accumulator is None:
        return total
    return cv.like(llvm.INTRINSICS["uadd.sat" if signs == "U" else "sadd.sat"], total, accumulator)


for _signs in ("S", "U", "SU"):
    PATTERNS.formula(f"{_signs}Dot", f"{_signs}DotAccSat")(partial(_integer_dot, _signs))


@_by_sign("{}Convert")
def _resize_integer(cv: SpirvConverter, value: Value, *, is_signed: bool) -> Value:
    return cv.resize(value, cv.result_type(), is_signed=is_signed)


@PATTERNS.formula("FConvert")
def _resize_float(cv: SpirvConverter, value: Value) -> Value:
    target = scalar_of(cv.result_type())
    if bit_width(target) > bit_width(value.type):
        return cv.cast(llvm.FPExtOp, value, target)
    return truncate_float(cv.emitter, value, target, _ROUNDINGS[_rounding(cv.op) or "RTE"])


@PATTERNS.formula("Bitcast", "PtrCastToGeneric", "GenericCastToPtr")
def _reinterpret(cv: SpirvConverter, value: Value) -> Value:
    type = cv.result_type()
    if isinstance(type, llvm.PointerType):
        return cast_pointer(cv, value, type)
    return value if value.type is type else as_one(llvm.BitcastOp, cv, value)
