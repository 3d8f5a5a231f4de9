"""complex to llvm. A complex number is a struct of its two parts."""

from __future__ import annotations

from functools import partial

from lowerdeck.dialects import arith, complex, llvm
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import ComplexType, IntegerType, bit_width
from lowerdeck.passes.base import Context, option
from lowerdeck.passes.conversion.from_complex.standard import IMPROVED, RANGE_HELP, RANGES, expansions
from lowerdeck.passes.conversion.to_llvm.arith import PATTERNS as ARITH_PATTERNS
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.elementwise import LLVMEmitter, Pattern
from lowerdeck.passes.conversion.to_llvm.libm import PATTERNS as LIBM_PATTERNS
from lowerdeck.passes.conversion.to_llvm.math import PATTERNS as MATH_PATTERNS
from lowerdeck.rewrite.walk import Patterns, Replacement

# The expansions make arith and math ops, so this table is applied together with theirs.
PATTERNS = Patterns[Converter](expansions(IMPROVED))


class ConvertComplexToLLVM(ConversionPass, name="convert-complex-to-llvm"):
    """Lowers complex numbers to structs of two parts, and their arithmetic to that of the parts."""

    complex_range: str = option(default=IMPROVED, help=RANGE_HELP, choices=RANGES)

    patterns = PATTERNS

    def run(self, root: Operation, context: Context) -> None:
        written = set(root.walk())

        def if_new(pattern: Pattern, op: Operation, cv: Converter) -> Replacement:
            return None if op in written else pattern(op, cv)

        on_parts = {**ARITH_PATTERNS, **LIBM_PATTERNS, **MATH_PATTERNS}
        patterns = {definition: partial(if_new, pattern) for definition, pattern in on_parts.items()}
        converter = Converter(root, context, self.options(self.index_width(root)))
        converter.apply({**patterns, **PATTERNS, **expansions(self.complex_range)})


@PATTERNS.on(complex.ConstantOp)
def _constant(op: complex.ConstantOp, cv: Converter) -> Replacement:
    return cv.value(llvm.ConstantOp, (), cv.types.convert(op.result.type), {"value": op.value})


@PATTERNS.on(complex.CreateOp)
def _create(op: complex.CreateOp, cv: Converter) -> Replacement:
    return _pack(op, cv, *cv.get_all(op.operands))


def _pack(op: Operation, cv: Converter, real: Value, imaginary: Value) -> Value:
    return cv.pack(cv.types.convert(op.results[0].type), {(0,): real, (1,): imaginary})


@PATTERNS.on(complex.ReOp, complex.ImOp)
def _part(op: complex.Part, cv: Converter) -> Replacement:
    return cv.extract(cv.get(op.operand), op.position)


@PATTERNS.on(complex.BitcastOp)
def _bitcast(op: complex.BitcastOp, cv: Converter) -> Replacement:
    e, source, target = LLVMEmitter(cv), cv.get(op.operand), op.result.type
    if op.operand.type is target:
        return source
    if isinstance(target, ComplexType):
        bits, half = e.bits(source), IntegerType(bit_width(target.element))
        halves = (e.cast(arith.TruncIOp, each, half) for each in (bits, e.apply(arith.ShRUIOp, bits, half.width)))
        return _pack(op, cv, *(e.from_bits(each, target.element) for each in halves))
    whole = IntegerType(bit_width(target))
    low, high = (e.cast(arith.ExtUIOp, e.bits(cv.extract(source, position)), whole) for position in range(2))
    return e.from_bits(e.apply(arith.OrIOp, low, e.apply(arith.ShLIOp, high, whole.width // 2)), target)
