"""convert-complex-to-libm."""

from __future__ import annotations

from lowerdeck.dialects import complex, func
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import F64, ComplexType, FunctionType, bit_width
from lowerdeck.passes.base import PatternPass
from lowerdeck.passes.conversion.from_complex.standard import resized
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter

# Only the functions on doubles are called. C passes a pair of floats in one register, which an LLVM struct does not.
C_NAMES: dict[type[Operation], str] = {
    complex.AbsOp: "cabs",
    complex.AngleOp: "carg",
    complex.ConjOp: "conj",
    complex.SqrtOp: "csqrt",
    complex.ExpOp: "cexp",
    complex.LogOp: "clog",
    complex.PowOp: "cpow",
    complex.SinOp: "csin",
    complex.CosOp: "ccos",
    complex.TanOp: "ctan",
    complex.TanhOp: "ctanh",
}
_DOUBLE = ComplexType(F64)

PATTERNS = Patterns[Rewriter]()


class ConvertComplexToLibm(PatternPass, name="convert-complex-to-libm"):
    """Rewrites the complex functions that C has as calls of the C library."""

    patterns = PATTERNS
    needs_symbol_table = True


@PATTERNS.on(*C_NAMES)
def _call(op: Operation, rewriter: Rewriter) -> Replacement:
    owner = next(parent for parent in op.ancestors() if parent.is_symbol_table or parent.dialect == "gpu")
    if bit_width(op.operands[0].type_as(ComplexType).element) > F64.width or owner.dialect == "gpu":
        return None  # left for the formulas: device code has no such library
    name, table = C_NAMES[type(op)], rewriter.symbols.of(owner)
    signature = FunctionType((_DOUBLE,) * len(op.operands), (F64 if isinstance(op, complex.ToReal) else _DOUBLE,))
    callee = table.get(name) or table.add(
        func.FuncOp.build(op.loc, sym_name=name, function_type=signature, sym_visibility="private")
    )
    if not isinstance(callee, func.FuncOp) or not callee.is_declaration or callee.type is not signature:
        message = f"is lowered to a call of the library's @{name}, but that name is taken"
        raise op.error(message, code="symbol_conflict", hint="rename your symbol", notes=[Note("by this", callee.loc)])
    arguments = [resized(rewriter, operand, _DOUBLE) for operand in op.operands]
    call = rewriter.build(func.CallOp, callee=name, arguments=arguments, outputs=signature.results)
    return resized(rewriter, call.results[0], op.results[0].type)
