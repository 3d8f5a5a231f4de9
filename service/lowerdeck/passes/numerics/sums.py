"""relax-arithmetic: lets LLVM fuse multiply-adds, and reorder the sums that loops accumulate.

Legal where `target.math` is relaxed. It sets flags only where no other op sees the value that they change, so a
compensated formula, which uses a rounded product or a partial sum twice, keeps its meaning.
"""

from __future__ import annotations

from collections.abc import Iterator

from lowerdeck.dialects import arith, memref
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.passes.base import Context
from lowerdeck.passes.numerics.scope import RelaxingPass

_Sum = arith.AddFOp | arith.SubFOp


def contract(op: Operation) -> None:
    """Lets a sum absorb a product that nothing else uses."""
    for operand in op.operands:
        if isinstance(operand.op, arith.MulFOp) and _only_user(operand) is op:
            _allow(operand.op, "contract")
            _allow(op, "contract")


def reorder_reduction(first: Operation) -> None:
    """If `first` starts a chain of sums from a loop's accumulator back to it, lets the chain be reassociated."""
    loop = first.parent_op
    if not isinstance(loop, LoopLike):
        return
    for start in first.operands:
        if start.op is None or isinstance(start.op, memref.LoadOp):
            chain = list(_sums_from(start))
            if chain and _returns_to(start, chain[-1].results[0], loop):
                for op in chain:
                    _allow(op, "reassoc")


def _sums_from(value: Value) -> Iterator[Operation]:
    while isinstance(user := _only_user(value), _Sum) and user.parent is value.block:
        if isinstance(user, arith.SubFOp) and user.rhs is value:
            return
        yield user
        value = user.result


def _returns_to(start: Value, total: Value, loop: LoopLike) -> bool:
    """The accumulator is a carried value, or one element of a buffer."""
    load, end = start.op, _only_user(total)
    if load is None:
        return end is not None and any(
            each.argument is start and each.yielded.value is total for each in loop.carried()
        )
    if not isinstance(end, memref.StoreOp) or end.parent is not load.parent or end.operands[1:] != load.operands:
        return False
    return all(operand.block is not load.parent or operand.constant is not None for operand in load.operands)


def _only_user(value: Value) -> Operation | None:
    if len(value.uses) != 1:
        return None
    (user,) = value.uses
    return user if user.operands.count(value) == 1 else None


def _allow(op: Operation, flag: str) -> None:
    assert isinstance(op, arith.FloatBinary)
    op.set_attr("fastmath", arith.FASTMATH.wrap(op.fastmath | {flag}))


class RelaxArithmetic(RelaxingPass, name="relax-arithmetic"):
    """Lets multiply-adds be fused, and the sums that loops accumulate be reordered."""

    relaxes = frozenset((arith.AddFOp, arith.SubFOp))

    def relax(self, op: Operation, context: Context) -> None:
        contract(op)
        reorder_reduction(op)
