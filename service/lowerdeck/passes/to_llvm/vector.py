"""vector.print to calls of the runner utilities."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import llvm, vector
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.rewriter import Patterns, Replacement
from lowerdeck.ir.types import BF16, F16, F32, F64, I16, I64, IndexType, IntegerType, VectorType
from lowerdeck.passes.to_llvm.conversion import ConversionPass
from lowerdeck.passes.to_llvm.converter import Converter

PATTERNS = Patterns[Converter]()

MAX_PRINTED_LANES = 1 << 16
_FLOAT_PRINTERS: dict[Type, str] = {F16: "printF16", BF16: "printBF16", F32: "printF32", F64: "printF64"}
_PUNCTUATION = {"newline": "printNewline", "comma": "printComma", "open": "printOpen", "close": "printClose"}


class ConvertVectorToLLVM(ConversionPass, name="convert-vector-to-llvm"):
    """Lowers vector.print."""

    patterns = PATTERNS
    ignored_options = (
        *("enable-amx", "enable-arm-bf16", "enable-arm-i8mm", "enable-arm-neon", "enable-arm-sve", "enable-x86vector"),
        *("force-32bit-vector-indices", "reassociate-fp-reductions", "use-vector-alignment"),
        *("vector-contract-lowering", "vector-transpose-lowering"),
    )


@PATTERNS.on(vector.PrintOp)
def _print(op: vector.PrintOp, cv: Converter) -> Replacement:
    if op.string is not None:
        cv.call("printString", [cv.string("vector_print_str", op.string)])
        return ()
    if op.source is not None:
        type = op.source.type
        if not isinstance(type, VectorType):
            _print_scalar(op, cv, cv.get(op.source), type)
        elif type.size > MAX_PRINTED_LANES:
            raise LimitExceeded(f"printing {type} passes the limit of {MAX_PRINTED_LANES} lanes", op.loc)
        else:
            _print_vector(op, cv, cv.get(op.source), type.shape or (1,), type.element)
    if op.punctuation in _PUNCTUATION:
        cv.call(_PUNCTUATION[op.punctuation], [])
    return ()


def _print_vector(op: vector.PrintOp, cv: Converter, value: Value, shape: Sequence[int], element: Type) -> None:
    cv.call("printOpen", [])
    for index in range(shape[0]):
        if index:
            cv.call("printComma", [])
        if len(shape) > 1:
            _print_vector(op, cv, cv.extract(value, index), shape[1:], element)
        else:
            lane = cv.build(llvm.ExtractElementOp, vector=value, position=cv.constant(index, I64)).result
            _print_scalar(op, cv, lane, element)
    cv.call("printClose", [])


def _print_scalar(op: vector.PrintOp, cv: Converter, value: Value, type: Type) -> None:
    if type in _FLOAT_PRINTERS:
        cv.call(_FLOAT_PRINTERS[type], [cv.value(llvm.BitcastOp, [value], I16) if type in (F16, BF16) else value])
        return
    if not isinstance(type, IntegerType | IndexType) or value.type_as(IntegerType).width > 64:
        hint = "convert it to f64 or i64 first, or print it in parts"
        raise op.error(f"cannot print {type}", code="unsupported", hint=hint)
    unsigned = isinstance(type, IndexType) or type.signedness == "unsigned"
    if value.type is not I64:
        value = cv.value(llvm.ZExtOp if unsigned or type.width == 1 else llvm.SExtOp, [value], I64)
    cv.call("printU64" if unsigned else "printI64", [value])
