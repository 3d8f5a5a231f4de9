"""lower-vector-mask."""

from __future__ import annotations

from lowerdeck.dialects import arith, vector
from lowerdeck.dialects.vector.transfers import Transfer
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Value
from lowerdeck.passes.base import PatternPass
from lowerdeck.passes.vector.building import has_constants
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter

PATTERNS = Patterns[Rewriter]()


class LowerVectorMask(PatternPass, name="lower-vector-mask"):
    """Moves the mask of a vector.mask into the transfer or gather that it holds."""

    patterns = PATTERNS

    def lowers(self) -> tuple[()]:
        """Nothing: masked reductions remain, so a hint never suggests this pass."""
        return ()


@PATTERNS.on(vector.MaskOp)
def unwrap(op: vector.MaskOp, rewriter: Builder) -> Replacement:
    inner = op.masked
    if inner is None:
        return op.yielded if op.passthru is None else rewriter.like(arith.SelectOp, op.mask, *op.yielded, op.passthru)
    if isinstance(inner, vector.TransferReadOp | vector.TransferWriteOp) and op.passthru is None:
        return _with_mask(inner, inner.mask, op.mask, rewriter)
    if isinstance(inner, vector.GatherOp) and has_constants(inner.result.type):
        others = arith.constant(rewriter, 0, inner.result.type)
        mask = rewriter.like(arith.AndIOp, op.mask, inner.mask)
        pass_thru = rewriter.like(arith.SelectOp, op.mask, inner.pass_thru, others)
        return rewriter.value(vector.GatherOp, (*inner.operands[:-2], mask, pass_thru), others.type, inner.attrs)
    return None


def _with_mask(op: Transfer, own: Value | None, outer: Value, rewriter: Builder) -> Replacement:
    operands = (*op.operands, outer) if own is None else (*op.operands[:-1], rewriter.like(arith.AndIOp, outer, own))
    return rewriter.insert(
        type(op)(op.loc, operands, op.result_types, op.attrs, segments=(*op.segments[:-1], 1))
    ).results
