"""arith-expand: rewrites the arith ops that many targets lack in terms of those that all have."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

from lowerdeck.dialects import arith
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import BF16, F32, TensorType, bit_width, scalar_of, with_scalar
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.transforms.expand import formulas, small_floats
from lowerdeck.passes.transforms.expand.formulas import FormulaEmitter
from lowerdeck.passes.transforms.expand.small_floats import E8M0, F4, is_small
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter

Formula = Callable[[FormulaEmitter, Value, Value], Value]
Conversion = Callable[[FormulaEmitter, Value, Type, Type, str | None], Value]

ROUNDED_DIVISIONS: dict[type[Operation], Formula] = {
    arith.CeilDivSIOp: formulas.ceiling_divide_signed,
    arith.CeilDivUIOp: formulas.ceiling_divide_unsigned,
    arith.FloorDivSIOp: formulas.floor_divide_signed,
}
_FORMULAS: dict[type[Operation], Formula] = {
    **ROUNDED_DIVISIONS,
    arith.MaxSIOp: partial(formulas.pick, predicate="sgt"),
    arith.MaxUIOp: partial(formulas.pick, predicate="ugt"),
    arith.MinSIOp: partial(formulas.pick, predicate="slt"),
    arith.MinUIOp: partial(formulas.pick, predicate="ult"),
    arith.MaximumFOp: partial(formulas.extreme_float, is_max=True),
    arith.MinimumFOp: partial(formulas.extreme_float, is_max=False),
    arith.MaxNumFOp: partial(formulas.extreme_number, is_max=True),
    arith.MinNumFOp: partial(formulas.extreme_number, is_max=False),
}

PATTERNS = Patterns[Rewriter]()


def _is_on_tensors(op: Operation) -> bool:
    return isinstance(op.results[0].type, TensorType)


@PATTERNS.on(*_FORMULAS)
def _by_formula(op: Operation, rewriter: Rewriter) -> Replacement:
    return None if _is_on_tensors(op) else _FORMULAS[type(op)](FormulaEmitter(rewriter), *op.operands)


@PATTERNS.on(arith.ScalingExtFOp, arith.ScalingTruncFOp)
def _scaling_cast(op: arith.ScalingCast, rewriter: Rewriter) -> Replacement:
    return None if _is_on_tensors(op) else scale_and_cast(FormulaEmitter(rewriter), op, op.input, op.scale, _as_cast)


def _as_cast(e: FormulaEmitter, value: Value, source: Type, target: Type, mode: str | None) -> Value:
    """A cast to or from f32 or wider. A small float's conversion stays an op, which the options may then expand."""
    if not is_small(target):
        return small_floats.resize(e, value, target, mode)
    type = with_scalar(value.type, target)
    return e.builder.build(arith.TruncFOp, input=value, roundingmode=mode, result=type).result


def scale_and_cast(e: FormulaEmitter, op: arith.ScalingCast, value: Value, scale: Value, convert: Conversion) -> Value:
    """Scales in f32 or wider, where every scale is finite. Only the exponent of a scale is used."""
    source, scale_type, target = (scalar_of(each.type) for each in (op.input, op.scale, op.result))
    working = max(F32, source, target, key=bit_width)
    if scale_type is E8M0:
        power = convert(e, scale, E8M0, working, None)
    else:  # Always expanded, so that a program with no f8E8M0FNU in it gets none.
        wide = convert(e, scale, scale_type, F32, "toward_zero")
        power = small_floats.resize(e, small_floats.power_of_two_in(e, wide), working)
    value = convert(e, value, source, working, None)
    if isinstance(op, arith.ScalingTruncFOp):
        return convert(e, e.apply(arith.DivFOp, value, power), working, target, op.roundingmode)
    return convert(e, e.apply(arith.MulFOp, value, power), working, target, None)


class ArithExpand(Pass, name="arith-expand"):
    """Rewrites rounded divisions, minima, maxima and scaling casts as simpler arith ops."""

    include_bf16: bool = option(default=False, help="Also convert between bf16 and f32 with integer ops.")
    include_f4e2m1: bool = option(default=False, help="Also convert to and from f4E2M1FN with integer ops.")
    include_f8e8m0: bool = option(default=False, help="Also convert to and from f8E8M0FNU with integer ops.")

    def run(self, root: Operation, context: Context) -> None:
        casts = Patterns[Rewriter]()
        if self.include_bf16 or self.include_f4e2m1 or self.include_f8e8m0:
            casts.on(arith.ExtFOp, arith.TruncFOp)(self._float_cast)
        Rewriter(root, context.symbols).apply(PATTERNS | casts)

    def lowers(self) -> Collection[type[Operation]]:
        return PATTERNS.keys()

    def _float_cast(self, op: arith.Cast, rewriter: Rewriter) -> Replacement:
        if _is_on_tensors(op):
            return None
        e, source, target = FormulaEmitter(rewriter), scalar_of(op.input.type), scalar_of(op.result.type)
        mode = op.roundingmode if isinstance(op, arith.TruncFOp) else None
        if self.include_bf16 and {source, target} == {BF16, F32} and mode in (None, "to_nearest_even"):
            return (small_floats.bf16_to_f32 if source is BF16 else small_floats.f32_to_bf16)(e, op.input)
        if (self.include_f4e2m1 and F4 in (source, target)) or (self.include_f8e8m0 and E8M0 in (source, target)):
            return small_floats.convert(e, op.input, source, target, mode)
        return None
