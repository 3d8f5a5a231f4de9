"""Specialises a kernel on its guards: bounds checks such as `if (global_id < n)`, which fail only in the last blocks.

Under a guard, LLVM must mask each vector access, which is several times slower. So the launch first evaluates the
guards for all the threads of a block, and if they all hold it runs a copy of the kernel without them.
"""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.dialects import llvm
from lowerdeck.ir.operation import Block, Value
from lowerdeck.ir.types import I1
from lowerdeck.passes.conversion.gpu_to_cpu.primitives import CpuEmitter


class Guard(NamedTuple):
    branch: llvm.CondBrOp
    works_if: bool


def find_guards(start: Block, hoisted: Block) -> list[Guard]:
    """The kernel's leading branches whose condition is defined in `hoisted` and one of whose sides only returns."""
    guards, seen, block = [], set(), start
    while block not in seen:
        seen.add(block)
        end = block.terminator
        if isinstance(end, llvm.BrOp):
            block = end.successors[0]
        elif isinstance(end, llvm.CondBrOp) and end.condition.block is hoisted and _is_range_check(end.condition):
            idle = [_only_returns(successor) for successor in end.successors]
            if idle.count(True) == 1:
                guards.append(Guard(end, works_if=idle[1]))
                block = end.successors[idle.index(False)]
    return guards


def _is_range_check(condition: Value) -> bool:
    return not isinstance(condition.op, llvm.ICmpOp) or condition.op.predicate not in ("eq", "ne")


def _only_returns(block: Block) -> bool:
    seen = set()
    while isinstance(block.first, llvm.BrOp) and block not in seen:
        seen.add(block)
        block = block.first.successors[0]
    return isinstance(block.first, llvm.ReturnOp)


def all_hold(guards: list[Guard], e: CpuEmitter) -> Value:
    result = e.constant(1, I1)
    for branch, works_if in guards:
        # An inner condition may be poison in a thread that an outer one would have stopped.
        holds = e.like(llvm.XOrOp, e.like(llvm.FreezeOp, branch.condition), e.constant(int(not works_if), I1))
        result = e.like(llvm.AndOp, result, holds)
    return result


def assume(guards: list[Guard], when: Value, e: CpuEmitter) -> None:
    for branch, works_if in guards:
        e.move_ahead_of(branch)
        condition = e.like(llvm.SelectOp, when, e.constant(int(works_if), I1), branch.condition)
        branch.set_operands([condition, *branch.operands[1:]])
