"""index to llvm."""

from __future__ import annotations

from lowerdeck.dialects import arith, index
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.conversion.to_llvm.arith import PATTERNS as ARITH_PATTERNS
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.elementwise import LLVMEmitter
from lowerdeck.rewrite.walk import Patterns, Replacement

_SAME_AS: dict[type[Operation], type[Operation]] = {
    index.ConstantOp: arith.ConstantOp,
    index.BoolConstantOp: arith.ConstantOp,
    index.AddOp: arith.AddIOp,
    index.SubOp: arith.SubIOp,
    index.MulOp: arith.MulIOp,
    index.DivSOp: arith.DivSIOp,
    index.DivUOp: arith.DivUIOp,
    index.CeilDivSOp: arith.CeilDivSIOp,
    index.CeilDivUOp: arith.CeilDivUIOp,
    index.FloorDivSOp: arith.FloorDivSIOp,
    index.RemSOp: arith.RemSIOp,
    index.RemUOp: arith.RemUIOp,
    index.MaxSOp: arith.MaxSIOp,
    index.MaxUOp: arith.MaxUIOp,
    index.MinSOp: arith.MinSIOp,
    index.MinUOp: arith.MinUIOp,
    index.ShlOp: arith.ShLIOp,
    index.ShrSOp: arith.ShRSIOp,
    index.ShrUOp: arith.ShRUIOp,
    index.AndOp: arith.AndIOp,
    index.OrOp: arith.OrIOp,
    index.XOrOp: arith.XOrIOp,
}

PATTERNS = Patterns[Converter]({definition: ARITH_PATTERNS[twin] for definition, twin in _SAME_AS.items()})


class ConvertIndexToLLVM(ConversionPass, name="convert-index-to-llvm"):
    """Lowers the index dialect, at the chosen width."""

    patterns = PATTERNS


@PATTERNS.on(index.SizeOfOp)
def _size_of(op: index.SizeOfOp, cv: Converter) -> Replacement:
    return cv.constant(cv.index_type.width, cv.index_type)


@PATTERNS.on(index.CmpOp)
def _compare(op: index.CmpOp, cv: Converter) -> Replacement:
    return cv.compare(op.pred, cv.get(op.lhs), cv.get(op.rhs))


@PATTERNS.on(index.CastSOp, index.CastUOp)
def _cast(op: index.Cast, cv: Converter) -> Replacement:
    return LLVMEmitter(cv).resize(cv.get(op.input), cv.types.convert(op.output.type), is_signed=op.is_signed)
