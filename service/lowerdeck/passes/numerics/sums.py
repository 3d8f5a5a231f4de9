"""relax-arithmetic: lets LLVM fuse multiply-adds, and reorder the sums that loops accumulate.

Legal where `target.math` is relaxed. It sets flags only where no other op sees the value that they change, so a
compensated formula, which uses a rounded product or a partial sum twice, keeps its meaning.
"""

from __future__ import annotations

from collections.abc import Iterator

from lowerdeck.dialects import arith, memref
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.marks import Mark, has_mark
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


def reorder_reduction(last: Operation) -> None:
    """If `last` ends a chain of sums from a loop's accumulator back to it, lets the chain be reassociated."""
    loop, total = last.parent_op, last.results[0]
    end = _only_user(total)
    if not isinstance(loop, LoopLike) or end is None or isinstance(end, _Sum):
        return
    for term in _added_terms(last):
        if _is_accumulator(term, total, end, loop):
            while term is not total:
                (user,) = term.uses
                _allow(user, "reassoc")
                term = user.results[0]
            return


def _added_terms(last: Operation) -> Iterator[Value]:
    """The leaves of the tree of sums under `last` that are not subtracted, and that nothing else uses."""
    pending = [last]
    while pending:
        op = pending.pop()
        for term in op.operands[:1] if isinstance(op, arith.SubFOp) else op.operands:
            if _only_user(term) is op and term.block is last.parent:
                if isinstance(term.op, _Sum):
                    pending.append(term.op)
                else:
                    yield term


def _is_accumulator(term: Value, total: Value, end: Operation, loop: LoopLike) -> bool:
    """Whether `total` is the next iteration's `term`: through a carried value, or one element of a buffer."""
    load = term.op
    if load is None:
        return any(each.argument is term and each.yielded.value is total for each in loop.carried())
    if not isinstance(load, memref.LoadOp) or not isinstance(end, memref.StoreOp) or end.parent is not load.parent:
        return False
    is_invariant = all(each.block is not load.parent or each.constant is not None for each in load.operands)
    return is_invariant and end.operands[1:] == load.operands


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
        # A kernel has its flags already. Fusion put ops side by side there whose results other stages rely on.
        if any(has_mark(up.loc, Mark.SHARED) for up in op.ancestors()):
            return
        contract(op)
        reorder_reduction(op)
