"""Lowers gpu.printf. Each value is converted to the size that the format reads, so later ones stay aligned."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lowerdeck.dialects import gpu, llvm
from lowerdeck.dialects.llvm.types import FLOAT_NAMES
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import F64, I1, I32, I64, FloatType, IntegerType
from lowerdeck.passes.conversion.to_llvm.descriptors import resize
from lowerdeck.passes.gpu.device import DeviceConverter
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[DeviceConverter]()

_CONVERSION = re.compile(r"%[-+ #0]*+(?:\*|\d*+)(?:\.(?:\*|\d*+))?(?:hh|h|ll|l)?.?", re.ASCII | re.DOTALL)
_SIGNED, _UNSIGNED, _FLOAT = "di", "ouxXcp", "fFeEgGaA"


def _conversions(op: gpu.PrintfOp) -> Iterator[str]:
    """The conversion specifier for each value that the format reads."""
    for conversion in _CONVERSION.findall(op.text):
        if conversion == "%%":
            continue
        if conversion[-1] not in _SIGNED + _UNSIGNED + _FLOAT:
            hint = "use %d, %u, %x, %c, %f, %e or %g, with ll for 64 bits; write %% for a percent sign"
            raise op.error(f"cannot print with {conversion[:20]!r}", code="unsupported", hint=hint)
        yield from ["%d"] * conversion.count("*")
        yield conversion


def _promote(op: gpu.PrintfOp, cv: DeviceConverter, written: Value, conversion: str) -> Value:
    type, value, letter = written.type, cv.get(written), conversion[-1]
    if isinstance(type, FloatType) != (letter in _FLOAT):
        hint = f"use {'%f' if isinstance(type, FloatType) else '%d'}, or convert the value"
        raise op.error(f"cannot print {type} with {conversion[:20]!r}", hint=hint)
    if isinstance(type, FloatType):
        if type.name not in FLOAT_NAMES or type.width > F64.width:
            raise op.error(f"cannot print {type}", code="unsupported_type", hint="use f16, bf16, f32 or f64")
        return value if type is F64 else cv.value(llvm.FPExtOp, (value,), F64)
    signedness = type.signedness if isinstance(type, IntegerType) else "signless"
    is_signed = signedness == "signed" or (signedness == "signless" and letter in _SIGNED and type is not I1)
    is_long = letter == "p" or (conversion[-2] == "l" and letter != "c")
    return resize(cv, value, I64 if is_long else I32, signed=is_signed)


@PATTERNS.on(gpu.PrintfOp)
def _printf(op: gpu.PrintfOp, cv: DeviceConverter) -> Replacement:
    conversions = list(_conversions(op))
    if len(conversions) > len(op.arguments):
        raise op.error(f"has a format that prints {count(len(conversions), 'value')}, but {len(op.arguments)} given")
    cv.print(op, [_promote(op, cv, *pair) for pair in zip(op.arguments, conversions, strict=False)])
    return ()
