"""math to calls of a library of scalar functions: the C library, or one that follows its names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from lowerdeck.dialects import arith, llvm, math
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value, types_of
from lowerdeck.ir.types import F32, F64, FloatType, bit_width, scalar_of
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.elementwise import LLVMEmitter, flags_of, map_lanes, on_rows
from lowerdeck.passes.conversion.to_llvm.powers import float_to_integer_power
from lowerdeck.rewrite.walk import Patterns

# What C calls each function on doubles.
C_NAMES: dict[type[Operation], str] = {
    math.AbsFOp: "fabs",
    math.PowFOp: "pow",
    **{
        definition: definition.name.removeprefix("math.")
        for definition in (
            *(math.CeilOp, math.FloorOp, math.TruncOp, math.RoundOp, math.RoundEvenOp, math.CopySignOp, math.FmaOp),
            *(math.SqrtOp, math.CbrtOp, math.ExpOp, math.Exp2Op, math.ExpM1Op, math.ErfOp, math.ErfcOp),
            *(math.LogOp, math.Log2Op, math.Log10Op, math.Log1pOp),
            *(math.SinOp, math.CosOp, math.TanOp, math.AsinOp, math.AcosOp, math.AtanOp, math.Atan2Op),
            *(math.SinhOp, math.CoshOp, math.TanhOp, math.AsinhOp, math.AcoshOp, math.AtanhOp),
        )
    },
}


@dataclass(frozen=True)
class Library:
    """`spellings` gives, for each type that the library has, a function's name with `{}` for C's."""

    spellings: Mapping[Type, str]

    def patterns(self) -> Patterns[Converter]:
        patterns = Patterns[Converter]()
        patterns.on(*C_NAMES)(on_rows(lambda op, e, *operands: self.call(op, e, C_NAMES[type(op)], *operands)))
        patterns.on(math.RsqrtOp)(on_rows(self._reciprocal_root))
        patterns.on(math.SincosOp)(on_rows(lambda op, e, x: [self.call(op, e, name, x) for name in ("sin", "cos")]))
        patterns.on(math.FPowIOp)(on_rows(self._integer_power))
        return patterns

    def call(self, op: Operation, e: LLVMEmitter, function: str, *operands: Value) -> Value:
        """Calls the function on scalars, or lane by lane on rows. The 16-bit types are computed in f32."""
        written = scalar_of(operands[0].type)
        working = max(F32, written, key=bit_width)
        if working not in self.spellings:
            raise op.error(f"has no library function for {written}", code="unsupported_type", hint="use f32 or f64")
        widened = [e.cast(arith.ExtFOp, operand, working) for operand in operands]
        result = map_lanes(op, e.cv, widened, partial(_call, op, e.cv, self.spellings[working].format(function)))
        return e.cast(arith.TruncFOp, result, written)

    def _reciprocal_root(self, op: math.RsqrtOp, e: LLVMEmitter, value: Value) -> Value:
        return reciprocal(op, e, self.call(op, e, "sqrt", value))

    def _integer_power(self, op: math.FPowIOp, e: LLVMEmitter, base: Value, exponent: Value) -> Value:
        return float_to_integer_power(e, base, exponent, partial(self.call, op, e, "pow"))


def reciprocal(op: Operation, e: LLVMEmitter, value: Value) -> Value:
    return e.cv.value(llvm.FDivOp, (e.constant(1.0, value.type), value), value.type, flags_of(op))


def _call(op: Operation, cv: Converter, name: str, *arguments: Value) -> Value:
    type = llvm.FuncType(arguments[0].type, types_of(arguments))
    cv.declare(name, type)
    function = cv.table.get(name)
    if isinstance(function, FunctionLike) and not function.is_declaration:
        message = f"is lowered to a call of the library's @{name}, but this module defines a function of that name"
        notes = [Note("it is defined here", function.loc)]
        raise op.error(message, code="symbol_conflict", hint="rename your function", notes=notes)
    return cv.insert(llvm.CallOp.to(cv.loc, name, type, arguments, flags_of(op))).results[0]


LIBM = Library({F32: "{}f", F64: "{}", FloatType("f80"): "{}l", FloatType("f128"): "{}f128"})
PATTERNS = LIBM.patterns()


class ConvertMathToLibm(ConversionPass, name="convert-math-to-libm"):
    """Lowers float functions to calls of the C library, one lane at a time."""

    patterns = PATTERNS
