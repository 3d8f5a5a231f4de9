"""math to LLVM's intrinsics."""

from __future__ import annotations

from functools import partial

from lowerdeck.dialects import llvm, math
from lowerdeck.ir.attributes import FALSE, IntegerAttr
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I1, I32, bit_width, scalar_of, with_scalar
from lowerdeck.passes.base import Context, option
from lowerdeck.passes.conversion.to_llvm import libm, powers
from lowerdeck.passes.conversion.to_llvm.arith import extreme
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.elementwise import LLVMEmitter, as_one, flags_of, map_lanes, on_rows
from lowerdeck.passes.transforms.expand.formulas import leading_zeros
from lowerdeck.rewrite.walk import Patterns, Replacement

# The bits that llvm.is.fpclass gives each class, of both signs.
_NAN, _INFINITE, _NORMAL, _SUBNORMAL, _ZERO = 0x003, 0x204, 0x108, 0x090, 0x060
_CLASSES: dict[type[Operation], int] = {
    math.IsNaNOp: _NAN,
    math.IsInfOp: _INFINITE,
    math.IsNormalOp: _NORMAL,
    math.IsFiniteOp: _NORMAL | _SUBNORMAL | _ZERO,
}

PATTERNS = Patterns[Converter](
    {op: as_one(llvm.INTRINSICS[name]) for op, name in libm.C_NAMES.items() if name in llvm.INTRINSICS}
)
PATTERNS.update(
    {
        math.AbsIOp: as_one(llvm.INTRINSICS["abs"], {"is_int_min_poison": FALSE}),
        math.CountLeadingZerosOp: as_one(llvm.INTRINSICS["ctlz"], {"is_zero_poison": FALSE}),
        math.CountTrailingZerosOp: as_one(llvm.INTRINSICS["cttz"], {"is_zero_poison": FALSE}),
        math.CtPopOp: as_one(llvm.INTRINSICS["ctpop"]),
        # exp(x) - 1 and log(1 + x) would lose every digit near zero.
        math.ExpM1Op: libm.PATTERNS[math.ExpM1Op],
        math.Log1pOp: libm.PATTERNS[math.Log1pOp],
    }
)


class ConvertMathToLLVM(ConversionPass, name="convert-math-to-llvm"):
    """Lowers the math ops that LLVM's intrinsics can express, and expm1 and log1p."""

    patterns = PATTERNS
    ignored_options = ("approximate-log1p",)


def _intrinsic(op: Operation, e: LLVMEmitter, name: str, *operands: Value) -> Value:
    return e.cv.intrinsic(name, operands, operands[0].type, flags_of(op))


@PATTERNS.on(*_CLASSES)
@on_rows
def _classify(op: math.Classification, e: LLVMEmitter, value: Value) -> Value:
    classes = {"bit": IntegerAttr(_CLASSES[type(op)], I32)}
    return e.cv.intrinsic("is.fpclass", (value,), with_scalar(value.type, I1), classes)


@PATTERNS.on(math.RsqrtOp)
@on_rows
def _reciprocal_root(op: math.RsqrtOp, e: LLVMEmitter, value: Value) -> Value:
    return libm.reciprocal(op, e, _intrinsic(op, e, "sqrt", value))


@PATTERNS.on(math.SincosOp)
@on_rows
def _sine_and_cosine(op: math.SincosOp, e: LLVMEmitter, angle: Value) -> tuple[Value, Value]:
    return _intrinsic(op, e, "sin", angle), _intrinsic(op, e, "cos", angle)


@PATTERNS.on(math.ClampFOp)
@on_rows
def _clamp(op: math.ClampFOp, e: LLVMEmitter, value: Value, lowest: Value, highest: Value) -> Value:
    return extreme(op, e, extreme(op, e, value, highest, is_max=False), lowest, is_max=True)


@PATTERNS.on(math.FPowIOp)
@on_rows
def _float_power(op: math.FPowIOp, e: LLVMEmitter, base: Value, exponent: Value) -> Value:
    return powers.float_to_integer_power(e, base, exponent, partial(_intrinsic, op, e, "pow"))


@PATTERNS.on(math.IPowIOp)
@on_rows
def _integer_power(op: math.IPowIOp, e: LLVMEmitter, base: Value, exponent: Value) -> Value:
    return map_lanes(op, e.cv, (base, exponent), partial(powers.integer_power, e))


class ConvertMathToFuncs(ConversionPass, name="convert-math-to-funcs"):
    """Lowers the powers with an integer exponent, as convert-math-to-llvm does."""

    convert_ctlz: bool = option(default=False, help="also lower math.ctlz, to shifts and comparisons")
    min_width_of_fpowi_exponent: int = option(default=1, help="leave math.fpowi alone if its exponent is narrower")

    patterns = Patterns[Converter]({power: PATTERNS[power] for power in (math.IPowIOp, math.FPowIOp)})

    def run(self, root: Operation, context: Context) -> None:
        patterns = Patterns[Converter](self.patterns)
        patterns[math.FPowIOp] = self._float_power
        patterns[math.CountLeadingZerosOp] = self._leading_zeros
        Converter(root, context, self.options(self.index_width(root))).apply(patterns)

    def _leading_zeros(self, op: math.CountLeadingZerosOp, cv: Converter) -> Replacement:
        """That of a constant goes with or without the option, since upstream's pass folds it."""
        if not self.convert_ctlz and op.operand.constant is None:
            return None
        return on_rows(lambda _, e, value: leading_zeros(e, value))(op, cv)

    def _float_power(self, op: math.FPowIOp, cv: Converter) -> Replacement:
        is_wide = bit_width(cv.types.convert(scalar_of(op.rhs.type))) >= self.min_width_of_fpowi_exponent
        return PATTERNS[math.FPowIOp](op, cv) if is_wide else None
