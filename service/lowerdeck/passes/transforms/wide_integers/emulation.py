"""Emulates wide integers. An i2N becomes a vector<2xiN>, low half first; a vector gains that dimension."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from lowerdeck.dialects import arith, func, memref, vector
from lowerdeck.dialects.branches import BranchLike
from lowerdeck.dialects.vector.base import shape_of, shaped
from lowerdeck.dialects.vector.elements import extract
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import symbol_name
from lowerdeck.ir.types import INDEX, FloatType, FunctionType, IntegerType, MemRefType, VectorType, scalar_of
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.transforms.expand.formulas import FormulaEmitter
from lowerdeck.passes.transforms.wide_integers import halves
from lowerdeck.passes.transforms.wide_integers.halves import Halves
from lowerdeck.passes.vector.building import broadcast, reshape
from lowerdeck.passes.vector.limits import limit_shape
from lowerdeck.rewrite.conversion import Conversion, TypeMap, UnconvertibleType, retype
from lowerdeck.rewrite.walk import Replacement
from lowerdeck.syntax.registry import OPS

_WIDTHS = tuple(2**power for power in range(1, 10))
_BINARY: dict[type[Operation], Callable[[FormulaEmitter, Halves, Halves], Halves]] = {
    arith.AddIOp: halves.add,
    arith.SubIOp: halves.subtract,
    arith.MulIOp: halves.multiply,
    **{op: partial(halves.bitwise, definition=op) for op in (arith.AndIOp, arith.OrIOp, arith.XOrIOp)},
    **{op: partial(halves.shift, definition=op) for op in (arith.ShLIOp, arith.ShRUIOp, arith.ShRSIOp)},
    arith.MaxSIOp: partial(halves.pick, predicate="sgt"),
    arith.MaxUIOp: partial(halves.pick, predicate="ugt"),
    arith.MinSIOp: partial(halves.pick, predicate="slt"),
    arith.MinUIOp: partial(halves.pick, predicate="ult"),
}
_SIGNED_CASTS = (arith.ExtSIOp, arith.IndexCastOp, arith.SIToFPOp, arith.FPToSIOp)
_CASTS = (*_SIGNED_CASTS, arith.ExtUIOp, arith.IndexCastUIOp, arith.UIToFPOp, arith.FPToUIOp, arith.TruncIOp)
_PASSING_ON = (func.FuncOp, func.CallOp, func.CallIndirectOp, func.ConstantOp, func.ReturnOp, BranchLike)
_ON_BUFFERS = (
    *(memref.AllocOp, memref.AllocaOp, memref.DeallocOp, memref.LoadOp, memref.StoreOp, memref.CopyOp),
    *(memref.DimOp, memref.SubViewOp, memref.ExpandShapeOp, memref.CollapseShapeOp),
)


class _Pairs(TypeMap):
    def __init__(self, half: IntegerType, *, in_buffers: bool) -> None:
        super().__init__()
        self.half, self._in_buffers = half, in_buffers

    def _convert(self, type: Type) -> Type:
        if isinstance(type, FunctionType):
            return FunctionType(tuple(map(self.convert, type.inputs)), tuple(map(self.convert, type.results)))
        if isinstance(type, MemRefType) and self._in_buffers:
            return MemRefType(type.shape, self.convert(type.element), type.layout, type.space)
        scalar = type.element if isinstance(type, VectorType) else type
        if not isinstance(scalar, IntegerType) or scalar.width <= self.half.width:
            return type
        if scalar is not IntegerType(2 * self.half.width):
            raise UnconvertibleType(
                type, f"is not a pair of {self.half}", "widest-int-supported must be half its width"
            )
        if isinstance(type, VectorType) and (type.scalable or not type.shape):
            raise UnconvertibleType(type, "cannot be emulated", "use a vector of fixed size, with a dimension")
        return VectorType((*(type.shape if isinstance(type, VectorType) else ()), 2), self.half)


class _Emulation(Conversion[_Pairs]):
    def bridge(self, builder: Builder, value: Value, type: Type) -> Value:
        """Ops that are not emulated keep their wide integers, and get the same bits."""
        if not isinstance(type, IntegerType | VectorType):
            message = f"{value.type} is used by an op whose wide integers cannot be emulated"
            raise CompileError("unsupported_type", message, builder.loc, hint="use memref.alloc, load and store")
        if scalar_of(type) is self.types.half:
            shape = shape_of(value)
            wide = broadcast(builder, value, shape or (1,))
            return reshape(builder, builder.value(vector.BitCastOp, (wide,), self._in_rows(shape)), (*shape, 2))
        shape = shape_of(value)[:-1]
        rows = reshape(builder, value, self._in_rows(shape).shape)
        wide = builder.value(vector.BitCastOp, (rows,), VectorType(shape or (1,), scalar_of(type)))
        return wide if shape else extract(builder, wide, [0])

    def _in_rows(self, shape: tuple[int, ...]) -> VectorType:
        """The type in which the halves alternate along the last dimension."""
        return VectorType((*shape[:-1], 2 * (shape or (1,))[-1]), self.types.half)

    def is_wide(self, value: Value) -> bool:
        return self.types.convert(value.type) is not value.type

    def split(self, value: Value) -> Halves:
        pair, shape = self.get(value), shape_of(value)
        if not shape:
            return Halves(extract(self, pair, [0]), extract(self, pair, [1]))
        rows, type = reshape(self, pair, self._in_rows(shape).shape), shaped(shape, self.types.half)
        return Halves(*self.insert(vector.DeinterleaveOp(self.loc, (rows,), (type, type))).results)

    def join(self, parts: Halves) -> Value:
        shape = shape_of(parts.low)
        rows = self.value(vector.InterleaveOp if shape else vector.FromElementsOp, parts, self._in_rows(shape))
        return reshape(self, rows, (*shape, 2))


def _emulate(op: Operation, cv: _Emulation) -> Replacement:
    if not any(map(cv.is_wide, (*op.operands, *op.results))):
        return None
    e = FormulaEmitter(cv)
    if type(op) in _BINARY:
        return cv.join(_BINARY[type(op)](e, *map(cv.split, op.operands)))
    if isinstance(op, arith.CmpIOp):
        return halves.compare(e, op.predicate, *map(cv.split, op.operands))
    if isinstance(op, arith.SelectOp):
        if not shape_of(op.operands[0]):
            return retype(op, cv)
        return cv.join(halves.select(e, cv.get(op.operands[0]), *map(cv.split, op.operands[1:])))
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr | DenseElementsAttr):
        return _constant(op.value, cv)
    if isinstance(op, _CASTS):
        return _cast(op, cv)
    message = f"has no emulation with {cv.types.half}"
    raise op.error(message, code="unsupported_type", hint="compute it in a narrower type, or leave out the emulation")


def _branch(op: BranchLike, cv: _Emulation) -> None:
    """Only the values that it passes on become pairs. The flag of a switch stays an integer."""
    own = op.operands[: len(op.operands) - sum(len(edge.values) for edge in op.edges)]
    retype(op, cv)
    op.set_operands([*own, *op.operands[len(own) :]])


def _constant(value: IntegerAttr | DenseElementsAttr, cv: _Emulation) -> Value:
    type, half = cv.types.convert(value.type), cv.types.half
    assert isinstance(type, VectorType)
    limit_shape(type.shape, cv.loc)
    numbers = [value.raw] if isinstance(value, IntegerAttr) else [value.at(i).raw for i in range(type.size // 2)]
    parts = (IntegerAttr(number >> skipped, half) for number in numbers for skipped in (0, half.width))
    return cv.value(arith.ConstantOp, (), type, {"value": DenseElementsAttr.of(type, parts)})


def _cast(op: Operation, cv: _Emulation) -> Value:
    e, (operand,), target = FormulaEmitter(cv), op.operands, scalar_of(op.results[0].type)
    source, is_signed = scalar_of(operand.type), isinstance(op, _SIGNED_CASTS)
    if not cv.is_wide(operand):
        widen = (
            halves.from_float
            if isinstance(source, FloatType)
            else halves.from_index
            if source is INDEX
            else halves.extend
        )
        return cv.join(widen(e, cv.get(operand), cv.types.half, is_signed=is_signed))
    if isinstance(target, FloatType):
        return halves.to_float(e, cv.split(operand), target, is_signed=is_signed)
    if target is INDEX:
        return halves.to_index(e, cv.split(operand), is_signed=is_signed)
    cv.types.convert(target)  # refuses a width between the half and the whole
    return e.cast(arith.TruncIOp, cv.split(operand).low, target)


class _EmulateWideInt(Pass):
    widest_int_supported: int = option(default=32, help="the bits of the target's widest integer")

    retyped: ClassVar[tuple[type[Operation], ...]] = ()

    def run(self, root: Operation, context: Context) -> None:
        if self.widest_int_supported not in _WIDTHS:
            message = f"widest-int-supported must be a power of two from 2 to 512, not {self.widest_int_supported}"
            raise CompileError("invalid_option", message)
        patterns: dict[type[Operation], Callable[[Any, _Emulation], Replacement]] = {
            **{op: _emulate for name, op in OPS.items() if name.startswith("arith.")},
            **{
                op: _branch if issubclass(op, BranchLike) else retype
                for op in OPS.values()
                if issubclass(op, self.retyped)
            },
        }
        types = _Pairs(IntegerType(self.widest_int_supported), in_buffers=memref.LoadOp in patterns)
        _Emulation(root, context.symbols, types).apply(patterns)


class ArithEmulateWideInt(_EmulateWideInt, name="arith-emulate-wide-int"):
    """Does arith ops on integers of 2N bits with ops on N bits, and changes the signatures of functions to match."""

    retyped = _PASSING_ON


class MemRefEmulateWideInt(_EmulateWideInt, name="memref-emulate-wide-int"):
    """As arith-emulate-wide-int, and buffers hold pairs too."""

    retyped = (*_PASSING_ON, *_ON_BUFFERS)


class EmulateWideIntInFunctions(_EmulateWideInt, name="test-arith-emulate-wide-int"):
    """As arith-emulate-wide-int, but only inside some functions, which keep their signatures."""

    function_prefix: str = option(default="emulate_", help="how the names of those functions start")

    anchor = "func.func"

    def run(self, root: Operation, context: Context) -> None:
        if (symbol_name(root) or "").startswith(self.function_prefix):
            super().run(root, context)
