"""What the lowerings of element-by-element ops share. An n-D vector is an array of rows, which are 1-D vectors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from lowerdeck.dialects import arith, llvm
from lowerdeck.dialects.llvm.attributes import FLOAT_PREDICATE
from lowerdeck.ir.attributes import UNIT
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import NO_ATTRS, Attrs, Operation, Value
from lowerdeck.ir.types import I1, I64, FloatType, VectorType, bit_width, scalar_of, with_scalar
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.transforms.expand.formulas import FormulaEmitter, Term
from lowerdeck.passes.transforms.expand.small_floats import is_small
from lowerdeck.rewrite.walk import Replacement

MAX_UNROLLED = 4096  # the most rows or lanes that one op may be unrolled into

Pattern = Callable[[Any, Converter], Replacement]
Computation = Callable[..., Value | Sequence[Value]]

# The arith ops that are one llvm op each, on the same operands.
COUNTERPARTS: dict[type[Operation], type[Operation]] = {
    arith.AddIOp: llvm.AddOp,
    arith.SubIOp: llvm.SubOp,
    arith.MulIOp: llvm.MulOp,
    arith.DivSIOp: llvm.SDivOp,
    arith.DivUIOp: llvm.UDivOp,
    arith.RemSIOp: llvm.SRemOp,
    arith.RemUIOp: llvm.URemOp,
    arith.AndIOp: llvm.AndOp,
    arith.OrIOp: llvm.OrOp,
    arith.XOrIOp: llvm.XOrOp,
    arith.ShLIOp: llvm.ShlOp,
    arith.ShRSIOp: llvm.AShrOp,
    arith.ShRUIOp: llvm.LShrOp,
    arith.MaxSIOp: llvm.INTRINSICS["smax"],
    arith.MaxUIOp: llvm.INTRINSICS["umax"],
    arith.MinSIOp: llvm.INTRINSICS["smin"],
    arith.MinUIOp: llvm.INTRINSICS["umin"],
    arith.NegFOp: llvm.FNegOp,
    arith.AddFOp: llvm.FAddOp,
    arith.SubFOp: llvm.FSubOp,
    arith.MulFOp: llvm.FMulOp,
    arith.DivFOp: llvm.FDivOp,
    arith.RemFOp: llvm.FRemOp,
    arith.MaxNumFOp: llvm.INTRINSICS["maxnum"],
    arith.MinNumFOp: llvm.INTRINSICS["minnum"],
    arith.ExtSIOp: llvm.SExtOp,
    arith.ExtUIOp: llvm.ZExtOp,
    arith.TruncIOp: llvm.TruncOp,
    arith.ExtFOp: llvm.FPExtOp,
    arith.TruncFOp: llvm.FPTruncOp,
    arith.SIToFPOp: llvm.SIToFPOp,
    arith.UIToFPOp: llvm.UIToFPOp,
    arith.FPToSIOp: llvm.FPToSIOp,
    arith.FPToUIOp: llvm.FPToUIOp,
    arith.BitcastOp: llvm.BitcastOp,
    arith.SelectOp: llvm.SelectOp,
}


class LLVMEmitter(FormulaEmitter):
    """Builds the llvm ops that a formula's arith ops lower to, on scalars and rows of converted types."""

    def __init__(self, cv: Converter) -> None:
        self.builder = self.cv = cv

    def emit(self, definition: type[Operation], operands: tuple[Value, ...], type: Type) -> Value:
        return self.cv.value(COUNTERPARTS[definition], operands, type)

    def constant(self, number: int | float, type: Type) -> Value:
        return self.cv.constant(number, type)

    def compare(self, predicate: str, lhs: Value, rhs: Term) -> Value:
        operands = lhs, self.beside(lhs, rhs)
        if not isinstance(scalar_of(lhs.type), FloatType):
            return self.cv.compare(predicate, *operands)
        attrs = {"predicate": FLOAT_PREDICATE.wrap(predicate)}
        return self.cv.value(llvm.FCmpOp, operands, with_scalar(lhs.type, I1), attrs)

    def from_bits(self, bits: Value, scalar: Type) -> Value:
        return self.cast(arith.BitcastOp, bits, self.cv.types.convert(scalar))

    def resize(self, value: Value, scalar: Type, *, is_signed: bool) -> Value:
        """Extends or truncates an integer, if the widths differ."""
        extension = arith.ExtSIOp if is_signed else arith.ExtUIOp
        return self.cast(arith.TruncIOp if bit_width(scalar) < bit_width(value.type) else extension, value, scalar)


def flags_of(op: Operation) -> Attrs:
    """The fastmath, overflow and exactness flags of an arith or math op, as the llvm dialect spells them."""
    if not op.attrs:
        return NO_ATTRS
    flags: dict[str, Attribute] = {}
    if fastmath := getattr(op, "fastmath", None):
        flags["fastmathFlags"] = llvm.FASTMATH.wrap(fastmath)
    if overflow := getattr(op, "overflow_flags", None):
        flags["overflowFlags"] = llvm.OVERFLOW.wrap(overflow)
    if getattr(op, "is_exact", False):
        flags["isExact"] = UNIT
    return flags


def on_rows(compute: Computation, *, takes_small_floats: bool = False) -> Pattern:
    """A pattern from `compute(op, emitter, *operands)`, which sees converted scalars and rows only."""

    def pattern(op: Operation, cv: Converter) -> Replacement:
        if not takes_small_floats:
            require_llvm_floats(op)
        emitter = LLVMEmitter(cv)
        return map_rows(op, cv, lambda *operands: compute(op, emitter, *operands))

    return pattern


def as_one(definition: type[Operation], attrs: Attrs = NO_ATTRS) -> Pattern:
    """The pattern of an op that is one llvm op, with the same operands and flags."""

    def pattern(op: Operation, cv: Converter) -> Replacement:
        require_llvm_floats(op)
        flags = {**attrs, **flags_of(op)} if attrs else flags_of(op)
        type = row_type(cv, op.results[0].type)
        return map_rows(op, cv, lambda *operands: cv.value(definition, operands, type, flags))

    return pattern


def require_llvm_floats(op: Operation) -> None:
    for value in (*op.operands, op.results[0]):
        scalar = scalar_of(value.type)
        if is_small(scalar):
            widening = f"arith-emulate-unsupported-floats{{source-types={scalar}}}"
            widening = "math-extend-to-supported-types" if op.dialect == "math" else widening
            hint = f"use the pipeline 'auto', or run {widening} first, to compute in f32"
            raise op.error(f"needs arithmetic on {scalar}, which LLVM lacks", code="unsupported_type", hint=hint)


def row_type(cv: Converter, written: Type) -> Type:
    """The converted type of a scalar, or of each row of a vector."""
    type = cv.types.convert(written)
    while isinstance(type, llvm.ArrayType):
        type = type.element
    return type


def map_rows(op: Operation, cv: Converter, compute: Computation) -> Value | Sequence[Value]:
    """The op's converted results. `compute` runs once for each row, or just once below two dimensions."""
    operands, written = cv.get_all(op.operands), op.results[0].type
    if not isinstance(written, VectorType) or written.rank < 2:
        return compute(*operands)
    _limit_unrolling(op, math.prod(written.shape[:-1]), "rows")
    rows = {
        position: _several(compute(*[cv.extract(operand, *position) for operand in operands]))
        for position in itertools.product(*map(range, written.shape[:-1]))
    }
    return [
        cv.pack(cv.types.convert(result.type), {position: row[index] for position, row in rows.items()})
        for index, result in enumerate(op.results)
    ]


def map_lanes(op: Operation, cv: Converter, operands: Sequence[Value], compute: Callable[..., Value]) -> Value:
    """Applies a function of scalars to scalars, or to each lane of a row of `op`. The type is the first operand's."""
    row = operands[0].type
    if not isinstance(row, VectorType):
        return compute(*operands)
    _limit_unrolling(op, op.results[0].type_as(VectorType).size, "lanes")
    result = cv.poison(row)
    for lane in range(row.size):
        position = cv.constant(lane, I64)
        scalars = [cv.value(llvm.ExtractElementOp, (vector, position), scalar_of(vector.type)) for vector in operands]
        result = cv.value(llvm.InsertElementOp, (result, compute(*scalars), position), row)
    return result


def _several(results: Value | Sequence[Value]) -> Sequence[Value]:
    return (results,) if isinstance(results, Value) else results


def _limit_unrolling(op: Operation, parts: int, noun: str) -> None:
    if parts > MAX_UNROLLED:
        message = f"'{op.name}' would be unrolled into {parts} {noun}, past the limit of {MAX_UNROLLED}"
        raise LimitExceeded(message, op.loc, hint="loop over smaller vectors")
