"""Which values are the same in every thread of a block, and which blocks all threads go through together."""

from __future__ import annotations

from collections.abc import Iterable

from lowerdeck.dialects import llvm
from lowerdeck.dialects.branches import BranchLike
from lowerdeck.ir.cfg import dominator_tree, predecessors, reverse_postorder
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Value
from lowerdeck.passes.conversion.gpu_to_cpu.primitives import THREAD_IDS, ReadId


def is_repeatable(op: Operation) -> bool:
    """Whether it gives the same result whenever it has the same operands."""
    if isinstance(op, llvm.LoadOp):
        return op.invariant
    return op.effects is Effect.NONE and not isinstance(op, llvm.FreezeOp)


class Uniformity:
    """All that cannot be proved uniform counts as varying, such as whatever is read from memory.

    A block is divergent if it lies between a branch on a varying value and the place where the paths must meet again.
    """

    def __init__(self, body: Region) -> None:
        self.varying: set[Value] = set()
        self.divergent: set[Block] = set()
        self._meeting_points = _post_dominators(body)
        self._pending: list[Value] = []
        for block in reversed(reverse_postorder(body)):
            for op in block.ops:
                if not is_repeatable(op) or (isinstance(op, ReadId) and op.id in THREAD_IDS):
                    self._vary(op.results)
        while self._pending:
            value = self._pending.pop()
            for user in value.uses:
                self._vary(user.results)
                if isinstance(user, BranchLike):
                    self._follow(user, value)

    def _vary(self, values: Iterable[Value]) -> None:
        for value in values:
            if value not in self.varying:
                self.varying.add(value)
                self._pending.append(value)

    def _follow(self, branch: BranchLike, value: Value) -> None:
        for edge in branch.edges:
            self._vary(arg for arg, passed in zip(edge.block.args, edge.values, strict=True) if passed is value)
        block = branch.parent
        assert block is not None
        # A branch inside a divergent region has its whole region inside that one.
        if len(branch.successors) > 1 and branch.operands[0] is value and block not in self.divergent:
            self._diverge(block)

    def _diverge(self, source: Block) -> None:
        meeting = self._meeting_points.get(source)
        seen, pending = {meeting}, list(source.successors)
        while pending:
            if (block := pending.pop()) not in seen:
                seen.add(block)
                pending += block.successors
                if block not in self.divergent:
                    self.divergent.add(block)
                    self._vary([*block.args, *(result for op in block.ops for result in op.results)])
        self._vary(meeting.args if meeting else ())


def _post_dominators(body: Region) -> dict[Block, Block]:
    """The nearest block that every path from a block to a return goes through. A path that traps is no such path."""
    mirrors = {block: Block() for block in body.blocks}
    originals = {mirror: block for block, mirror in mirrors.items()}
    end, loc = Block(), body.entry.terminator.loc
    end.insert(Operation(loc, successors=[mirrors[b] for b in mirrors if isinstance(b.last, llvm.ReturnOp)]))
    for block, sources in predecessors(body).items():
        mirrors[block].insert(Operation(loc, successors=[mirrors[source] for source in sources]))
    tree = dominator_tree(Region(end, *originals))
    return {originals[child]: originals[parent] for parent in tree if parent is not end for child in tree[parent]}
