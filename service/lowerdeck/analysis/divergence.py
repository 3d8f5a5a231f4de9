"""Divergence analysis: which values and blocks of a kernel may differ between the threads of a group."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from lowerdeck.analysis.post_dominance import immediate_post_dominators
from lowerdeck.ir.operation import Block, Operation, Region, Value


class Divergence:
    """A value is uniform unless it is in `varying`. All threads run a block equally often unless it is in `divergent`.

    The caller decides what the group is, such as a warp or a block, by naming the sources of variation: the ops whose
    results may differ although their operands are uniform, and the function's arguments that differ. Variation spreads
    along uses, and through control: a block is divergent if it lies between a branch on a varying value and that
    branch's immediate post-dominator, where the threads reconverge.

    Only the blocks of `body` itself are analysed. The results of an op with regions count as varying.
    """

    def __init__(self, body: Region, is_source: Callable[[Operation], bool], arguments: Iterable[Value] = ()) -> None:
        self.varying: set[Value] = set()
        self.divergent: set[Block] = set()
        self._joins = immediate_post_dominators(body)
        self._pending: list[Value] = []
        self._mark_varying(arguments)
        for op in (op for block in body.blocks for op in block.ops):
            if op.regions or is_source(op):
                self._mark_varying(op.results)
        while self._pending:
            value = self._pending.pop()
            for user in value.uses:
                self._mark_varying(user.results)
                if user.successors and user.parent is not None and user.parent.parent is body:
                    self._visit_branch(user, user.parent, value)

    def _mark_varying(self, values: Iterable[Value]) -> None:
        for value in values:
            if value not in self.varying:
                self.varying.add(value)
                self._pending.append(value)

    def _visit_branch(self, branch: Operation, block: Block, value: Value) -> None:
        forwarded = branch.successor_operands()
        for successor, passed in zip(branch.successors, forwarded, strict=True):
            self._mark_varying(arg for arg, given in zip(successor.args, passed, strict=False) if given is value)
        # The region that a divergent block's branch controls is already divergent.
        is_condition = len(branch.successors) > 1 and branch.operands[0] is value
        if is_condition and block not in self.divergent:
            self._mark_divergent(block)

    def _mark_divergent(self, source: Block) -> None:
        join = self._joins.get(source)
        seen: set[Block | None] = {join}
        pending: list[Block | None] = list(source.successors)
        while pending:
            block = pending.pop()
            if block is None or block in seen:
                continue
            seen.add(block)
            if block in self.divergent:  # The blocks up to its join are too, and skipping them keeps nests linear.
                pending.append(self._joins.get(block))
            else:
                self.divergent.add(block)
                self._mark_varying([*block.args, *(result for op in block.ops for result in op.results)])
                pending += block.successors
        self._mark_varying(join.args if join else ())
