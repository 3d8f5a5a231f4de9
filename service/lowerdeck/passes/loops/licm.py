"""Loop-invariant code motion."""

from __future__ import annotations

from lowerdeck.ir.cfg import erase_unreachable
from lowerdeck.ir.interfaces import LoopLike, speculatable
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.transforms.affine_rules import hide_forbidden_operands

_EVERY_DEPTH = -1


class HoistLoopInvariants(Pass, name="loop-invariant-code-motion"):
    """Hoists loop-invariant ops that have no effect and cannot trap."""

    def run(self, root: Operation, context: Context) -> None:
        _Hoister().visit_regions(root, floor=0)
        hide_forbidden_operands(root)


def hoist_invariants(loop: LoopLike) -> None:
    """Hoists out of one loop and those inside it, to just ahead of it at the most."""
    holder = loop.parent_op
    assert holder is not None
    _Hoister().visit_only(loop, holder)
    hide_forbidden_operands(holder)


class _Hoister:
    """One walk, in which each op moves once, straight to its outermost legal position.

    An op's depth is its position in `_parents` when it is visited. Sets of depths are bit masks.
    """

    def __init__(self) -> None:
        self._parents: list[Operation] = []
        self._needs: list[int] = []  # for each parent, the depths whose values the ops inside it use
        self._depths: dict[Value, int] = {}
        self._speculatable: dict[Operation, bool] = {}

    def visit_only(self, op: Operation, parent: Operation) -> None:
        self._parents, self._needs = [parent], [0]
        self._depths = {operand: 0 for inner in op.walk() for operand in inner.operands}  # the walk corrects its own
        self._visit(op, 0, 0)

    def visit_regions(self, parent: Operation, floor: int) -> int:
        """Returns the depths whose values the nested ops use.

        `floor` is the lowest depth that they can be hoisted to.
        """
        depth = len(self._parents)
        self._parents.append(parent)
        self._needs.append(0)
        for region in parent.regions:
            for block in erase_unreachable(region):
                self._depths.update(dict.fromkeys(block.args, depth))
                for op in block.ops:
                    self._visit(op, depth, floor if block.prev is None else depth)
        self._parents.pop()
        return self._needs.pop()

    def _visit(self, op: Operation, depth: int, floor: int) -> None:
        needs = 0
        if op.effects not in (Effect.NONE, Effect.NESTED):  # linalg.index depends only on the op around it
            needs = 1 << depth if op.is_speculatable() else _EVERY_DEPTH
        if op.regions:
            needs |= self.visit_regions(op, floor if isinstance(op, LoopLike) else depth + 1)
        for operand in op.operands:
            needs |= 1 << self._depths.get(operand, depth)
        needs_outside = needs & ((2 << depth) - 1)
        target = max(floor, needs_outside.bit_length() - 1)
        if target < depth and not op.is_terminator and speculatable(op, self._speculatable):
            loop = self._parents[target + 1]
            assert loop.parent is not None
            op.detach()
            loop.parent.insert(op, loop)
        else:
            target = depth
        self._needs[target] |= _EVERY_DEPTH if needs == _EVERY_DEPTH else needs_outside
        for result in op.results:
            self._depths[result] = target
