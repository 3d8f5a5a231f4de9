"""Rewrites memref.reshape to a ranked result as loads of the sizes and a reinterpret_cast."""

from __future__ import annotations

from collections.abc import Collection

from lowerdeck.dialects import arith, memref
from lowerdeck.dialects.memref.geometry import Arithmetic
from lowerdeck.dialects.memref.rules import any_memref
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, MemRefType
from lowerdeck.passes.base import PatternPass
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter


class _IndexArithmetic(Arithmetic[Value]):
    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def operand(self, value: Value) -> Value:
        return value

    def value(self, item: Mixed) -> Value:
        return arith.constant(self.builder, item, INDEX) if isinstance(item, int) else item

    def dynamic_add(self, lhs: Mixed, rhs: Mixed) -> Value:
        return self.builder.like(arith.AddIOp, self.value(lhs), self.value(rhs))

    def dynamic_mul(self, lhs: Mixed, rhs: Mixed) -> Value:
        return self.builder.like(arith.MulIOp, self.value(lhs), self.value(rhs))

    def dynamic_if_one(self, size: Value, then: Mixed, otherwise: Mixed) -> Value:
        is_one = arith.compare(self.builder, "eq", size, self.value(1))
        return self.builder.like(arith.SelectOp, is_one, self.value(then), self.value(otherwise))


PATTERNS = Patterns[Rewriter]()


@PATTERNS.on(memref.ReshapeOp)
def _expand_reshape(op: memref.ReshapeOp, rewriter: Rewriter) -> Replacement:
    type = op.result.type
    if not isinstance(type, MemRefType) or type.space is not any_memref(op.source).space:
        return None
    math = _IndexArithmetic(rewriter)

    def load_size(dimension: int) -> Value:
        size = rewriter.build(memref.LoadOp, memref=op.shape, indices=[math.value(dimension)]).result
        return size if size.type is INDEX else rewriter.value(arith.IndexCastOp, (size,), INDEX)

    sizes = [load_size(dimension) if size is None else size for dimension, size in enumerate(type.shape)]
    return memref.ReinterpretCastOp.create(rewriter, op.source, [0], sizes, math.row_major(sizes), type)


class MemRefExpand(PatternPass, name="memref-expand"):
    """Rewrites memref.reshape to a ranked memref as loads of the sizes and a reinterpret_cast."""

    patterns = PATTERNS

    def lowers(self) -> Collection[type[Operation]]:
        return ()  # a reshape to an unranked memref stays
