"""A reduction whose terms come a vector at a time.

Each lane has a partial result of its own where the order cannot matter, or `fastmath<reassoc>` says that it does not.
Otherwise the terms are combined in their order, so the result rounds as it did.
"""

from __future__ import annotations

from lowerdeck.analysis.combiners import neutral
from lowerdeck.analysis.reductions import Reduction
from lowerdeck.dialects import arith, vector
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I64, INDEX, VectorType
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.vector.widening import is_lane_type


def _is_ordered(reduction: Reduction) -> bool:
    op = reduction.combiner
    return isinstance(op, arith.AddFOp | arith.MulFOp) and "reassoc" not in op.fastmath


def identity(reduction: Reduction) -> int | float:
    type = reduction.operand.type
    if not is_lane_type(type) or (type is INDEX and reduction.kind in ("maxsi", "minsi")):
        raise Refusal(f"its reduction of {type} has no vector form")
    return neutral(reduction.kind, I64 if type is INDEX else type)


def start(builder: Builder, reduction: Reduction, lanes: int) -> Value:
    number = identity(reduction)
    if _is_ordered(reduction):
        return reduction.carried.init.value
    return arith.constant(builder, number, VectorType((lanes,), reduction.operand.type))


def add(builder: Builder, reduction: Reduction, partial: Value, terms: Value) -> Value:
    if _is_ordered(reduction):
        return builder.build(vector.ReductionOp, kind=reduction.kind, source=terms, acc=partial).result
    return builder.like(type(reduction.combiner), partial, terms)  # without nsw, which held only in the old order


def finish(builder: Builder, reduction: Reduction, partial: Value) -> Value:
    if _is_ordered(reduction):
        return partial
    init = reduction.carried.init.value
    return builder.build(vector.ReductionOp, kind=reduction.kind, source=partial, acc=init).result
