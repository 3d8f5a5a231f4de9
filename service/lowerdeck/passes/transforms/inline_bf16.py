"""Spells out bf16 arithmetic for a run. The results are the same.

LLVM computes it in f32 too, but on x86 it rounds each result by a call, which also keeps a loop from being vectorised.
"""

from __future__ import annotations

from lowerdeck.dialects import llvm
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import BF16, scalar_of
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions
from lowerdeck.passes.conversion.to_llvm.elementwise import LLVMEmitter
from lowerdeck.passes.transforms.expand.small_floats import bf16_to_f32, f32_to_bf16
from lowerdeck.passes.transforms.guard_divisions import HostCode
from lowerdeck.rewrite.walk import Replacement

_ARITHMETIC = frozenset((llvm.FAddOp, llvm.FSubOp, llvm.FMulOp, llvm.FDivOp))


class InlineBF16Rounding(Pass, name="inline-bf16-rounding"):
    """Computes the llvm dialect's bf16 arithmetic in host code as f32, and rounds it with integer ops."""

    def run(self, root: Operation, context: Context) -> None:
        HostCode(root, context, LoweringOptions()).apply(dict.fromkeys(_ARITHMETIC, _in_f32))


def computes_in_bf16(root: Operation) -> bool:
    return any(_is_bf16(op) for op in root.walk() if type(op) in _ARITHMETIC)


def _is_bf16(op: Operation) -> bool:
    return scalar_of(op.results[0].type) is BF16


def _in_f32(op: Operation, cv: Converter) -> Replacement:
    if not _is_bf16(op):
        return None
    e = LLVMEmitter(cv)
    return f32_to_bf16(e, cv.like(type(op), *(bf16_to_f32(e, operand) for operand in op.operands)))
