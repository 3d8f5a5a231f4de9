"""Recognises a value that a loop or a structured op only accumulates into."""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.analysis.combiners import kind_of
from lowerdeck.dialects import arith, linalg
from lowerdeck.ir.interfaces import Carried, LoopLike
from lowerdeck.ir.operation import Operation, Value


class Accumulation(NamedTuple):
    """A body yields `combiner(total, term)`, and uses neither that nor `total` elsewhere."""

    kind: str
    combiner: Operation
    total: Value
    term: Value


class Reduction(NamedTuple):
    """A value that a loop carries, and accumulates `operand` into."""

    carried: Carried
    combiner: Operation
    operand: Value
    kind: str

    @property
    def is_exact(self) -> bool:
        """Whether any order gives the same result. A float sum rounds, and maxnum may return either zero."""
        return not isinstance(self.combiner, arith.AddFOp | arith.MulFOp | arith.MaxNumFOp | arith.MinNumFOp)


def accumulation(total: Value, yielded: Value) -> Accumulation | None:
    """`total` is an argument of a body, and `yielded` what the body gives for it."""
    combiner, uses = yielded.op, total.operand_uses()
    if combiner is None or (kind := kind_of(combiner)) is None or combiner.parent is not total.block:
        return None
    if len(uses) != 1 or uses[0].op is not combiner or len(yielded.operand_uses()) > 1:
        return None
    return Accumulation(kind, combiner, total, combiner.operands[1 - uses[0].position])


def reduction_of(op: linalg.Structured, output: int) -> Accumulation | None:
    block = op.body.entry
    return accumulation(block.args[op.input_count + output], block.terminator.operands[output])


def reductions(loop: LoopLike) -> list[Reduction] | None:
    """One for each carried value; None if one of those is no reduction."""
    found = []
    for carried in loop.carried():
        if (each := accumulation(carried.argument, carried.yielded.value)) is None:
            return None
        found.append(Reduction(carried, each.combiner, each.term, each.kind))
    return found
