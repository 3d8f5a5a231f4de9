"""Recognises an output of a structured op that only accumulates."""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.dialects import linalg
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.passes.vector.kinds import kind_of


class Reduction(NamedTuple):
    """The body yields `combiner(total, term)`, and uses neither that nor `total` elsewhere."""

    kind: str
    combiner: Operation
    total: Value
    term: Value


def reduction_of(op: linalg.Structured, output: int) -> Reduction | None:
    block = op.body.entry
    total, yielded = block.args[op.input_count + output], block.terminator.operands[output]
    combiner = yielded.op
    if combiner is None or (kind := kind_of(combiner)) is None or total not in combiner.operands:
        return None
    if len(total.operand_uses()) != 1 or len(yielded.operand_uses()) != 1:
        return None
    return Reduction(kind, combiner, total, next(value for value in combiner.operands if value is not total))
