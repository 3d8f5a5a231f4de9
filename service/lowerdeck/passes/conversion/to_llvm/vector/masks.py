"""Masks, and ops under a mask."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from lowerdeck.dialects import llvm, vector
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.vector.base import shape_of
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I1, I32, I64
from lowerdeck.passes.conversion.to_llvm.converter import Converter, Position
from lowerdeck.passes.conversion.to_llvm.descriptors import resize
from lowerdeck.passes.conversion.to_llvm.elementwise import row_type
from lowerdeck.passes.conversion.to_llvm.vector import memory, reductions, transfers
from lowerdeck.passes.conversion.to_llvm.vector.lanes import numbers, splat
from lowerdeck.passes.conversion.to_llvm.vector.rows import Rows, build_rows
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()

# The pattern of an op that can be masked takes the mask, as written, as a third argument.
_MASKABLE = cast(
    dict[type, Callable[[Any, Converter, Value], Replacement]],
    {**memory.PATTERNS, **reductions.PATTERNS, **transfers.PATTERNS},
)


@PATTERNS.on(vector.ConstantMaskOp)
def _constant_mask(op: vector.ConstantMaskOp, cv: Converter) -> Replacement:
    return _mask(cv, op.result, op.bounds)


@PATTERNS.on(vector.CreateMaskOp)
def _create_mask(op: vector.CreateMaskOp, cv: Converter) -> Replacement:
    bounds = [bound if isinstance(bound, int) else resize(cv, cv.get(bound), I64) for bound in map(known, op.bounds)]
    return _mask(cv, op.result, bounds)


def _mask(cv: Converter, result: Value, bounds: Sequence[int | Value]) -> Value:
    width, last = (shape_of(result) or (1,))[-1], bounds[-1]
    clear = functools.cache(lambda: cv.constant(0, row_type(cv, result.type)))
    is_below = functools.cache(lambda index, bound: cv.compare("slt", cv.constant(index, I64), bound))

    @functools.cache
    def lanes() -> Value:
        if isinstance(last, int):
            return numbers(cv, [lane < last for lane in range(width)], I1)
        # Once clamped, the bound fits in narrow lanes, which compare faster.
        bound = cv.intrinsic("smin", (last, cv.constant(width, I64)), I64)
        bound = resize(cv, cv.intrinsic("smax", (bound, cv.constant(0, I64)), I64), I32)
        return cv.compare("slt", numbers(cv, range(width), I32), splat(cv, bound, width))

    def row(at: Position) -> Value:
        if any(isinstance(bound, int) and index >= bound for index, bound in zip(at, bounds, strict=False)):
            return clear()
        mask = lanes()
        for index, bound in zip(at, bounds, strict=False):
            if isinstance(bound, Value):
                mask = cv.like(llvm.SelectOp, is_below(index, bound), mask, clear())
        return mask

    return build_rows(cv, result, row)


@PATTERNS.on(vector.MaskOp)
def _masked(op: vector.MaskOp, cv: Converter) -> Replacement:
    inner = op.masked
    if inner is not None:
        cv.loc = inner.loc
    results = cv.get_all(op.yielded) if inner is None else _MASKABLE[type(inner)](inner, cv, op.mask)
    if op.passthru is None:
        return results
    computed = results if isinstance(results, Value) else next(iter(results or ()))
    mask, others = Rows.of(cv, op.mask), Rows.of(cv, op.passthru)
    if isinstance(inner, vector.TransferReadOp):
        mask = mask.spread(inner.mask_dims, others.shape)

    def row(at: Position) -> Value:
        return cv.like(llvm.SelectOp, mask.row(at), cv.extract(computed, *at) if at else computed, others.row(at))

    return build_rows(cv, op.outputs[0], row)
