"""The values that a loop carries only to reduce into them."""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.dialects import arith
from lowerdeck.ir.interfaces import Carried, LoopLike
from lowerdeck.ir.operation import Operation, Value

_KINDS: dict[type[Operation], str] = {
    arith.AddFOp: "addf",
    arith.MulFOp: "mulf",
    arith.MaximumFOp: "maximumf",
    arith.MinimumFOp: "minimumf",
    arith.MaxNumFOp: "maxnumf",
    arith.MinNumFOp: "minnumf",
    arith.AddIOp: "addi",
    arith.MulIOp: "muli",
    arith.AndIOp: "andi",
    arith.OrIOp: "ori",
    arith.XOrIOp: "xori",
    arith.MaxSIOp: "maxs",
    arith.MinSIOp: "mins",
    arith.MaxUIOp: "maxu",
    arith.MinUIOp: "minu",
}


class Reduction(NamedTuple):
    """Each iteration yields `combiner(carried.argument, operand)`, and uses neither the argument nor that otherwise."""

    carried: Carried
    combiner: Operation
    operand: Value
    kind: str  # one of `ATOMIC_KINDS`

    @property
    def is_exact(self) -> bool:
        """Whether any order gives the same result. A float sum rounds, and maxnum may return either zero."""
        return self.kind not in ("addf", "mulf", "maxnumf", "minnumf")


def reductions(loop: LoopLike) -> list[Reduction] | None:
    """One for each carried value; None if one of those is no reduction."""
    found = []
    for carried in loop.carried():
        combined = carried.yielded.value
        combiner, uses = combined.op, carried.argument.operand_uses()
        if combiner is None or type(combiner) not in _KINDS or combiner.parent is not carried.argument.block:
            return None
        if len(uses) != 1 or uses[0].op is not combiner or len(combined.operand_uses()) != 1:
            return None
        found.append(Reduction(carried, combiner, combiner.operands[1 - uses[0].position], _KINDS[type(combiner)]))
    return found
