"""Rewrites a stage's body into ops that make good vector code."""

from __future__ import annotations

from lowerdeck.analysis.combiners import allow_regrouping, kind_of
from lowerdeck.dialects import arith, math
from lowerdeck.dialects.arith.base import FASTMATH
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.marks import Mark, marked
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import BF16, F32
from lowerdeck.passes.fusion.contractions import contraction_of
from lowerdeck.passes.fusion.nests import Nest
from lowerdeck.passes.transforms.expand.formulas import FormulaEmitter
from lowerdeck.passes.transforms.expand.narrow_arithmetic import ARITHMETIC, MATH, compute_in
from lowerdeck.passes.transforms.expand.small_floats import f32_to_bf16

_ROUNDED_TWICE = (math.FmaOp, arith.SIToFPOp, arith.UIToFPOp)  # if they went through f32


def allow(op: Operation, flag: str) -> None:
    """Adds a fastmath flag, if the op takes any."""
    if "fastmath" in op.signature.attrs:
        op.set_attr("fastmath", FASTMATH.wrap(getattr(op, op.signature.attrs["fastmath"].name) | {flag}))


def prepare(nest: Nest, *, is_relaxed: bool) -> None:
    _round_to_bf16_inline(nest)
    for total in (value.op for value in nest.yielded if nest.reductions):
        if total is not None and total.parent is nest.body and kind_of(total):
            allow_regrouping(total)
    if not is_relaxed:
        return
    for op in nest.ops:
        if type(op) in MATH:
            op.loc = marked(op.loc, Mark.RELAXED)
    # Only a sum of products gets fused multiply-adds. Elsewhere one could make `x * s - max(x * s)` positive.
    if contraction_of(nest) is not None and (total := nest.yielded[0].op) is not None:
        for op in (total, *(operand.op for operand in total.operands if operand.op is not None)):
            allow(op, "contract")


def _round_to_bf16_inline(nest: Nest) -> None:
    """LLVM computes bf16 in f32 too, but rounds with a call for each lane."""
    for op in nest.ops:
        is_arithmetic = (type(op) in ARITHMETIC or type(op) in MATH) and not isinstance(op, _ROUNDED_TWICE)
        if is_arithmetic and BF16 in op.result_types:
            compute_in(op, F32)
    for op in nest.ops:
        if isinstance(op, arith.TruncFOp) and (op.input.type, op.result.type, op.roundingmode) == (F32, BF16, None):
            op.replace([f32_to_bf16(FormulaEmitter(Builder.ahead_of(op)), op.input)])
