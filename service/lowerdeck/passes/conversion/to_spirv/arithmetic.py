"""The arith, index and ub dialects."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lowerdeck.dialects import arith, index, spirv, ub
from lowerdeck.ir.attributes import ScalarAttr
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import F16, I1, I32, INDEX, FloatType, MemRefType, VectorType, bit_width, scalar_of, with_scalar
from lowerdeck.passes.conversion.to_spirv.constructs import Slot, when
from lowerdeck.passes.conversion.to_spirv.writer import RULES, Writer, pattern, rule
from lowerdeck.passes.transforms.expand import formulas
from lowerdeck.passes.transforms.expand.arith import ROUNDED_DIVISIONS
from lowerdeck.rewrite.walk import Replacement
from lowerdeck.syntax.registry import OPS

_HALVES = VectorType((2,), F16)


def as_one(name: str, w: Writer, type: Type, *operands: Value) -> Value:
    return w.wrap(w.make(name, *map(w.raw, operands), type=w.target.carrier(type)), type)


def by_formula(formula: Callable[..., Value], w: Writer, type: Type, *operands: Value) -> Value:
    return formula(w, *operands)


def _on_signed(name: str, w: Writer, type: Type, lhs: Value, rhs: Value) -> Value:
    return w.fit(w.make(name, w.signed(lhs), w.signed(rhs)), type)


def _on_unsigned(name: str, w: Writer, type: Type, lhs: Value, rhs: Value) -> Value:
    return w.fit(w.make(name, w.unsigned(lhs), w.unsigned(rhs)), type)


def _on_bits(name: str, logical: str, w: Writer, type: Type, lhs: Value, rhs: Value) -> Value:
    return as_one(logical if scalar_of(type) is I1 else name, w, type, lhs, rhs)


RULES.update(
    {
        arith.AddIOp: partial(_on_signed, "IAdd"),
        arith.SubIOp: partial(_on_signed, "ISub"),
        arith.MulIOp: partial(_on_signed, "IMul"),
        arith.DivSIOp: partial(_on_signed, "SDiv"),
        arith.ShLIOp: partial(_on_signed, "ShiftLeftLogical"),
        arith.ShRSIOp: partial(_on_signed, "ShiftRightArithmetic"),
        arith.DivUIOp: partial(_on_unsigned, "UDiv"),
        arith.RemUIOp: partial(_on_unsigned, "UMod"),
        arith.ShRUIOp: partial(_on_unsigned, "ShiftRightLogical"),
        arith.AndIOp: partial(_on_bits, "BitwiseAnd", "LogicalAnd"),
        arith.OrIOp: partial(_on_bits, "BitwiseOr", "LogicalOr"),
        arith.XOrIOp: partial(_on_bits, "BitwiseXor", "LogicalNotEqual"),
        arith.NegFOp: partial(as_one, "FNegate"),
        arith.AddFOp: partial(as_one, "FAdd"),
        arith.SubFOp: partial(as_one, "FSub"),
        arith.MulFOp: partial(as_one, "FMul"),
        arith.DivFOp: partial(as_one, "FDiv"),
        arith.RemFOp: partial(as_one, "FRem"),
        arith.ExtFOp: partial(as_one, "FConvert"),
        arith.TruncFOp: partial(as_one, "FConvert"),
    }
)
RULES.update({definition: partial(by_formula, formula) for definition, formula in ROUNDED_DIVISIONS.items()})
# GL.FMax and GL.FMin leave open what a NaN gives, so the extremes are spelled out.
for _end, _order in (("max", "gt"), ("min", "lt")):
    for _suffix, _formula in {
        "si": partial(formulas.pick, predicate=f"s{_order}"),
        "ui": partial(formulas.pick, predicate=f"u{_order}"),
        "imumf": partial(formulas.extreme_float, is_max=_end == "max"),
        "numf": partial(formulas.extreme_number, is_max=_end == "max"),
    }.items():
        RULES[OPS[f"arith.{_end}{_suffix}"]] = partial(by_formula, _formula)


@rule(arith.RemSIOp)
def _signed_remainder(w: Writer, type: Type, lhs: Value, rhs: Value) -> Value:
    """Computed on the magnitudes: Vulkan leaves spirv.SRem of a negative number undefined."""
    remainder = w.apply(arith.RemUIOp, magnitude(w, lhs), magnitude(w, rhs))
    return _negated_if(w, w.compare("slt", lhs, 0), remainder)


def magnitude(w: Writer, integer: Value) -> Value:
    return _negated_if(w, w.compare("slt", integer, 0), integer)


def _negated_if(w: Writer, condition: Value, integer: Value) -> Value:
    return w.select(condition, w.fit(w.make("SNegate", w.signed(integer)), integer.type), integer)


@rule(arith.SelectOp)
def _select(w: Writer, type: Type, condition: Value, if_true: Value, if_false: Value) -> Value:
    if isinstance(type, MemRefType):
        slot = Slot(w, type)
        when(w, condition, lambda: slot.set(if_true), lambda: slot.set(if_false))
        return slot.get()
    if isinstance(type, VectorType) and condition.type is I1:  # before version 1.4 the condition must be a vector
        condition = w.from_lanes(VectorType(type.shape, I1), [condition] * type.size)
    return as_one("Select", w, type, condition, if_true, if_false)


@rule(arith.ExtSIOp, arith.TruncIOp, arith.IndexCastOp, index.CastSOp)
def _resize_signed(w: Writer, type: Type, value: Value) -> Value:
    return w.fit(w.signed(value), type)


@rule(arith.ExtUIOp, arith.IndexCastUIOp, index.CastUOp)
def _resize_unsigned(w: Writer, type: Type, value: Value) -> Value:
    return w.fit(w.unsigned(value), type, is_signed=False)


@rule(arith.SIToFPOp)
def _signed_to_float(w: Writer, type: Type, value: Value) -> Value:
    return w.wrap(w.make("ConvertSToF", w.signed(value), type=w.target.carrier(type)), type)


@rule(arith.UIToFPOp)
def _unsigned_to_float(w: Writer, type: Type, value: Value) -> Value:
    return w.wrap(w.make("ConvertUToF", w.unsigned(value), type=w.target.carrier(type)), type)


def _to_integer(name: str, w: Writer, type: Type, value: Value) -> Value:
    carrier = with_scalar(type, I32) if scalar_of(type) is I1 else w.target.carrier(type)
    return w.fit(w.make(name, w.raw(value), type=carrier), type)


RULES[arith.FPToSIOp] = partial(_to_integer, "ConvertFToS")
RULES[arith.FPToUIOp] = partial(_to_integer, "ConvertFToU")


@rule(arith.BitcastOp)
def _bitcast(w: Writer, type: Type, value: Value) -> Value:
    raw, carrier = w.raw(value), w.target.carrier(type)
    if raw.type is carrier:
        return w.wrap(raw, type)
    if bit_width(raw.type) == bit_width(carrier):
        return as_one("Bitcast", w, type, value)
    return w.each_lane(_bitcast_half, type, value)


def _bitcast_half(w: Writer, type: Type, value: Value) -> Value:
    """Without Int16, the cast goes between i32 and vector<2xf16>."""
    raw = w.raw(value)
    if isinstance(type, FloatType):
        return w.wrap(w.member(w.make("Bitcast", raw, type=_HALVES), 0, F16), type)
    return w.fit(w.make("Bitcast", w.make("CompositeConstruct", raw, raw, type=_HALVES), type=I32), type)


@pattern(arith.TruncFOp)
def _truncate_float(op: arith.TruncFOp, w: Writer) -> Replacement:
    return formulas.truncate_float(w, op.input, scalar_of(op.result.type), op.roundingmode)


@pattern(arith.ConstantOp, index.ConstantOp, index.BoolConstantOp)
def _constant(op: Operation, w: Writer) -> Replacement:
    value = op.attrs["value"]
    if not isinstance(value, ScalarAttr | DenseElementsAttr):
        raise w.refuse(f"cannot be converted with the value {value.text[:80]}", "use dense<...>")
    return w.literal(value)


@pattern(arith.CmpIOp, arith.CmpFOp)
def _compare(op: arith.CmpIOp | arith.CmpFOp, w: Writer) -> Replacement:
    return w.compare(op.predicate, op.lhs, op.rhs)


@pattern(arith.AddUIExtendedOp)
def _add_with_carry(op: arith.AddUIExtendedOp, w: Writer) -> Replacement:
    total = w.apply(arith.AddIOp, op.lhs, op.rhs)
    return total, w.compare("ult", total, op.lhs)


@pattern(arith.MulSIExtendedOp, arith.MulUIExtendedOp)
def _full_product(op: arith.ExtendedProduct, w: Writer) -> Replacement:
    def high_half(w: Writer, type: Type, lhs: Value, rhs: Value) -> Value:
        x, y = map(w.signed if op.is_signed else w.unsigned, (lhs, rhs))
        if spare := bit_width(x.type) - w.target.width(type):
            x = w.with_number("ShiftLeftLogical", x, spare)
        both = w.make("SMulExtended" if op.is_signed else "UMulExtended", x, y, type=spirv.StructType((x.type,) * 2))
        return w.fit(w.member(both, 1, x.type), type)

    return w.apply(arith.MulIOp, op.lhs, op.rhs), w.lanewise(high_half, op.lhs.type, op.lhs, op.rhs)


# The index dialect's arithmetic is arith's, with the last letter of each name left off.
_TWINS = ("add", "sub", "mul", "shl", "and", "or", "xor", "floordivs")
_TWINS_OF_EACH_SIGN = ("div", "ceildiv", "rem", "max", "min", "shr")
for _name in (*_TWINS, *(stem + sign for stem in _TWINS_OF_EACH_SIGN for sign in "su")):
    RULES[OPS[f"index.{_name}"]] = RULES[OPS[f"arith.{_name}i"]]


@pattern(index.CmpOp)
def _compare_indices(op: index.CmpOp, w: Writer) -> Replacement:
    return w.compare(op.pred, op.lhs, op.rhs)


@pattern(index.SizeOfOp)
def _index_width(op: index.SizeOfOp, w: Writer) -> Replacement:
    return w.constant(w.target.index.width, INDEX)


@pattern(ub.PoisonOp)
def _poison(op: ub.PoisonOp, w: Writer) -> Replacement:
    type = op.result.type
    if w.is_split(type):
        return w.wrap([w.make("Undef", type=w.target.carrier(scalar_of(type)))] * w.lane_count(type), type)
    return w.wrap(w.make("Undef", type=w.target.carrier(type)), type)
