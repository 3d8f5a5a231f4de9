"""arith to llvm."""

from __future__ import annotations

from functools import partial

from lowerdeck.dialects import arith, llvm
from lowerdeck.dialects.semantics.constants import splat_of
from lowerdeck.ir.attributes import FALSE, IntegerAttr, ScalarAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr, require_data
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import (
    BF16,
    F32,
    F64,
    I1,
    I64,
    INDEX,
    FloatType,
    IntegerType,
    MemRefType,
    ScalarType,
    VectorType,
    bit_width,
    scalar_of,
    with_scalar,
)
from lowerdeck.passes.base import Context
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.elementwise import (
    COUNTERPARTS,
    LLVMEmitter,
    Pattern,
    as_one,
    flags_of,
    map_rows,
    on_rows,
    row_type,
)
from lowerdeck.passes.transforms.expand.arith import ROUNDED_DIVISIONS, Formula, scale_and_cast
from lowerdeck.passes.transforms.expand.formulas import extreme_float, truncate_float
from lowerdeck.passes.transforms.expand.small_floats import bf16_to_f32, convert, is_small
from lowerdeck.rewrite.constants import materialize
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()

_F32_DIGITS = F32.format.fraction_bits + 1


class ConvertArithToLLVM(ConversionPass, name="convert-arith-to-llvm"):
    """Lowers integer and float arithmetic, on scalars and vectors."""

    patterns = PATTERNS

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            if op.operands and len(op.results) == 1 and op.dialect not in ("arith", "llvm"):
                _fold_to_constant(op)
        super().run(root, context)


def _fold_to_constant(op: Operation) -> None:
    """Upstream folds the ops that a conversion meets, so a pipeline may have no pass for one on constants."""
    type = op.results[0].type
    constants = [operand.constant for operand in op.operands]
    if None in constants or not isinstance(type, ScalarType | VectorType):
        return
    folded = op.fold(constants)
    if isinstance(folded, Attribute) and isinstance(constant := materialize(op, folded, type), arith.ConstantOp):
        op.replace(Builder.ahead_of(op).insert(constant).results)


@PATTERNS.on(arith.ConstantOp)
def _constant(op: Operation, cv: Converter) -> Replacement:
    value, type = op.attrs["value"], cv.types.convert(op.results[0].type)
    require_data(value, op.loc)
    if isinstance(value, DenseElementsAttr):
        if value.size > cv.context.max_constant_elements:
            limit = f"{cv.context.max_constant_elements} (LOWERDECK_CONSTANT_ELEMENTS)"
            raise LimitExceeded(f"a constant of {value.size} elements passes the limit of {limit}", op.loc)
    elif not isinstance(value, ScalarAttr):
        raise op.error(f"cannot be lowered with the value {value.text[:80]}", code="unsupported", hint="use dense<...>")
    return cv.value(llvm.ConstantOp, (), type, {"value": _retyped(value, cv.types.convert(scalar_of(value.type)))})


def _retyped(value: ScalarAttr | DenseElementsAttr, scalar: Type) -> Attribute:
    """The constant in its converted type: an index wrapped to its width, a float that LLVM lacks as its bits."""
    written = scalar_of(value.type)
    if scalar is written or (written is INDEX and scalar is I64):
        return value
    assert isinstance(scalar, IntegerType)
    if not isinstance(value, DenseElementsAttr):
        return IntegerAttr(value.raw, scalar)
    return DenseElementsAttr.of(VectorType(value.shape, scalar), [IntegerAttr(raw, scalar) for raw in value.values])


@PATTERNS.on(arith.CmpIOp)
def _compare_integers(op: arith.CmpIOp, cv: Converter) -> Replacement:
    return map_rows(op, cv, lambda lhs, rhs: cv.compare(op.predicate, lhs, rhs))


@PATTERNS.on(arith.CmpFOp)
@on_rows
def _compare_floats(op: arith.CmpFOp, e: LLVMEmitter, lhs: Value, rhs: Value) -> Value:
    attrs = {"predicate": op.attrs["predicate"], **flags_of(op)}  # both dialects number the predicates alike
    return e.cv.value(llvm.FCmpOp, (lhs, rhs), with_scalar(lhs.type, I1), attrs)


@PATTERNS.on(arith.SelectOp)
def _select(op: arith.SelectOp, cv: Converter) -> Replacement:
    if op.condition.type is I1:
        return cv.like(llvm.SelectOp, *cv.get_all(op.operands))
    return map_rows(op, cv, lambda *operands: cv.like(llvm.SelectOp, *operands))


def _by_formula(formula: Formula) -> Pattern:
    return on_rows(lambda op, e, lhs, rhs: formula(e, lhs, rhs))


PATTERNS.update({definition: _by_formula(formula) for definition, formula in ROUNDED_DIVISIONS.items()})


@PATTERNS.on(arith.RemSIOp)
@on_rows
def _signed_remainder(op: Operation, e: LLVMEmitter, lhs: Value, rhs: Value) -> Value:
    """The lowest number modulo -1 is 0, but LLVM's srem may trap on it. Modulo 1 gives the same."""
    if bit_width(lhs.type) == 1:
        return e.constant(0, lhs.type)
    divisor = splat_of(rhs.constant)
    if divisor is None or divisor.raw == -1:
        rhs = e.select(e.compare("ne", rhs, -1), rhs, 1)
    return e.apply(arith.RemSIOp, lhs, rhs)


@PATTERNS.on(arith.MaximumFOp, arith.MinimumFOp)
@on_rows
def _extreme(op: Operation, e: LLVMEmitter, lhs: Value, rhs: Value) -> Value:
    return extreme(op, e, lhs, rhs, is_max=isinstance(op, arith.MaximumFOp))


def extreme(op: Operation, e: LLVMEmitter, lhs: Value, rhs: Value, *, is_max: bool) -> Value:
    """maximumf or minimumf, with the flags of `op`. LLVM aborts on the intrinsic for types wider than f64."""
    if bit_width(lhs.type) > F64.width:
        return extreme_float(e, lhs, rhs, is_max)
    return e.cv.intrinsic("maximum" if is_max else "minimum", (lhs, rhs), lhs.type, flags_of(op))


@PATTERNS.on(arith.AddUIExtendedOp)
@on_rows
def _add_with_carry(op: arith.AddUIExtendedOp, e: LLVMEmitter, lhs: Value, rhs: Value) -> tuple[Value, Value]:
    both = e.cv.intrinsic("uadd.with.overflow", (lhs, rhs), llvm.StructType((lhs.type, with_scalar(lhs.type, I1))))
    return e.cv.extract(both, 0), e.cv.extract(both, 1)


@PATTERNS.on(arith.MulSIExtendedOp, arith.MulUIExtendedOp)
@on_rows
def _full_product(op: arith.ExtendedProduct, e: LLVMEmitter, lhs: Value, rhs: Value) -> tuple[Value, Value]:
    half, width = scalar_of(lhs.type), bit_width(lhs.type)
    full = e.cv.types.convert(IntegerType(2 * width))
    product = e.apply(arith.MulIOp, *[e.resize(factor, full, is_signed=op.is_signed) for factor in (lhs, rhs)])
    return e.cast(arith.TruncIOp, product, half), e.cast(arith.TruncIOp, e.apply(arith.ShRUIOp, product, width), half)


@PATTERNS.on(arith.IndexCastOp, arith.IndexCastUIOp)
def _index_cast(op: arith.IndexCast, cv: Converter) -> Replacement:
    if isinstance(op.result.type, MemRefType):
        raise op.error("cannot be lowered on memrefs", code="unsupported", hint="load each element and cast that")
    scalar = scalar_of(row_type(cv, op.result.type))
    if cv.types.convert(op.input.type) is cv.types.convert(op.result.type):
        return cv.get(op.input)
    return map_rows(op, cv, lambda row: LLVMEmitter(cv).resize(row, scalar, is_signed=op.is_signed))


@PATTERNS.on(arith.BitcastOp)
def _bitcast(op: arith.BitcastOp, cv: Converter) -> Replacement:
    source, target = op.input.type, op.result.type
    if isinstance(source, MemRefType) and target is not MemRefType(
        source.shape, op.result.type_as(MemRefType).element, source.layout, source.space
    ):
        raise op.error("cannot change a memref's layout or memory space", code="unsupported", hint="use memref.cast")
    if cv.types.convert(source) is cv.types.convert(target):
        return cv.get(op.input)
    return map_rows(op, cv, lambda row: cv.value(llvm.BitcastOp, (row,), row_type(cv, target)))


@PATTERNS.on(arith.SIToFPOp, arith.UIToFPOp)
@on_rows
def _integer_to_float(op: arith.Cast, e: LLVMEmitter, value: Value) -> Value:
    target = scalar_of(op.result.type)
    if target is BF16 and bit_width(value.type) > _F32_DIGITS:
        # LLVM also goes by way of f32, but rounds twice.
        exact = e.cast(type(op), _round_to_odd(e, value, is_signed=op.is_signed), F32)
        return e.cast(arith.TruncFOp, exact, BF16)
    return e.cast(type(op), value, target)


def _round_to_odd(e: LLVMEmitter, value: Value, *, is_signed: bool) -> Value:
    """Keeps the leading bits that an f32 holds, and sets the last of them if any later one was set."""
    width = bit_width(value.type)
    magnitude = e.apply(arith.XOrIOp, value, e.apply(arith.ShRSIOp, value, width - 1)) if is_signed else value
    zeros = e.cv.intrinsic("ctlz", (e.apply(arith.OrIOp, magnitude, 1),), value.type, {"is_zero_poison": FALSE})
    dropped = e.apply(arith.ShRUIOp, e.apply(arith.ShRUIOp, e.constant(-1, value.type), _F32_DIGITS), zeros)
    carry = e.apply(arith.AddIOp, e.apply(arith.AndIOp, value, dropped), dropped)
    return e.apply(arith.AndIOp, e.apply(arith.OrIOp, value, carry), e.apply(arith.XOrIOp, dropped, -1))


_on_any_floats = partial(on_rows, takes_small_floats=True)


@PATTERNS.on(arith.ExtFOp)
@_on_any_floats
def _extend_float(op: arith.ExtFOp, e: LLVMEmitter, value: Value) -> Value:
    source, target = scalar_of(op.input.type), scalar_of(op.result.type)
    if is_small(source) or is_small(target):
        return convert(e, value, source, target)
    if source is BF16 and bit_width(target) > F64.width:
        value = bf16_to_f32(e, value)  # LLVM's x86 back end gets this wrong for vectors in one step
    return e.cv.value(llvm.FPExtOp, (value,), with_scalar(value.type, target), flags_of(op))


@PATTERNS.on(arith.TruncFOp)
@_on_any_floats
def _truncate_float(op: arith.TruncFOp, e: LLVMEmitter, value: Value) -> Value:
    source, target = scalar_of(op.input.type), scalar_of(op.result.type)
    if is_small(source) or is_small(target):
        return convert(e, value, source, target, op.roundingmode)
    if op.roundingmode in (None, "to_nearest_even"):
        return e.cv.value(llvm.FPTruncOp, (value,), with_scalar(value.type, target), flags_of(op))
    if isinstance(target, FloatType) and target.format.stores_leading_bit:
        raise op.error(f"can round to {target} only to the nearest even", code="unsupported", hint="drop the mode")
    return truncate_float(e, value, target, op.roundingmode)


@PATTERNS.on(arith.ScalingExtFOp, arith.ScalingTruncFOp)
@_on_any_floats
def _scaling_cast(op: arith.ScalingCast, e: LLVMEmitter, value: Value, scale: Value) -> Value:
    return scale_and_cast(e, op, value, scale, convert)


# Every op without a pattern above maps one-to-one to an llvm op.
PATTERNS.update({source: as_one(target) for source, target in COUNTERPARTS.items() if source not in PATTERNS})
