"""Folds ops and applies patterns until none applies.

One sweep visits each op after the definitions of its operands, so a whole chain simplifies at once. Every edit goes
through the rewriter, which visits new ops next and revisits only the ops that an edit touched.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lowerdeck.analysis.effects import is_trivially_dead, may_be_isolated
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cfg import reverse_postorder
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Block, Operation, OpT, Region, Value
from lowerdeck.rewrite.constants import ConstantPool, materialize
from lowerdeck.rewrite.walk import PatternT, Replacement


class GreedyPatterns(dict[type[Operation], list[Callable[[Any, "GreedyRewriter"], Replacement]]]):
    """Any number of patterns for an op class, tried in the order in which they were added.

    A pattern returns what replaces the op; or edits the op, calls `modified` and returns None; or changes nothing.
    Each rewrite must leave the IR simpler by some measure, so that the driver terminates.
    """

    @staticmethod
    def joined(*tables: GreedyPatterns) -> GreedyPatterns:
        joined = GreedyPatterns()
        for table in tables:
            for definition, patterns in table.items():
                joined.setdefault(definition, []).extend(patterns)
        return joined

    def on(self, *definitions: type[Operation]) -> Callable[[PatternT], PatternT]:
        def register(pattern: PatternT) -> PatternT:
            for definition in definitions:
                self.setdefault(definition, []).append(pattern)
            return pattern

        return register


class GreedyRewriter(Builder):
    """Rewrites the ops inside `root`. It also merges equal constants and moves them to the entry block."""

    def __init__(self, root: Operation, patterns: GreedyPatterns) -> None:
        super().__init__(root.loc, Block())
        self.root = root
        self.patterns = patterns
        self.edits = 0
        self._pools: dict[Block | None, ConstantPool] = {}  # of the blocks that the sweep has reached
        self._visited: set[Operation] = set()
        self._new: list[Operation] = []
        self._stale: dict[Operation, None] = {}

    def run(self) -> bool:
        """Returns whether anything changed."""
        self._sweep_regions(self.root, None)
        while self._stale:
            stale, self._stale = list(self._stale), {}
            self._visit_all(stale)
        return self.edits > 0

    # Edits, for patterns.

    def insert(self, op: OpT) -> OpT:
        self._new.append(op)
        return super().insert(op)

    def modified(self, op: Operation) -> None:
        """Call this after changing an op's operands, attributes or regions in place."""
        self.edits += 1
        self._touch((op, *(user for result in op.results for user in result.uses)))

    def set_operands(self, op: Operation, operands: Sequence[Value]) -> None:
        self._touch_producers(op)
        op.set_operands(operands)
        self.modified(op)

    def replace_uses(self, old: Value, new: Value) -> None:
        if old.uses and old is not new:
            self.edits += 1
            self._touch(old.uses)
            old.replace_uses(new)

    def replace(self, op: Operation, values: Sequence[Value]) -> None:
        self.edits += 1
        for result in op.results:
            self._touch(result.uses)
        self._touch_producers(op)
        op.replace(values)

    def inline_block(self, block: Block, arguments: Sequence[Value] = ()) -> Sequence[Value]:
        """Move a block's ops to the insertion point. Returns the operands of its terminator, which is erased."""
        for parameter, argument in zip(block.args, arguments, strict=True):
            self.replace_uses(parameter, argument)
        end = block.terminator
        end.erase()
        self._new += block.ops
        block.move_ops(self.block, self.before)
        return end.operands

    # Hooks for subclasses.

    def enters(self, op: Operation) -> bool:
        """Whether to rewrite inside an op that has regions."""
        return True

    def may_rewrite(self, op: Operation) -> bool:
        """Whether to try patterns on an op. It is folded either way."""
        return True

    def blocks_to_sweep(self, region: Region) -> Iterable[Block]:
        """The blocks in dominance order. The iterator is advanced only after the previous block has been swept."""
        return reverse_postorder(region)

    def leave(self, op: Operation) -> None:
        """Called once the sweep has been through an op's regions."""

    # The driver.

    def _touch(self, ops: Iterable[Operation]) -> None:
        self._stale.update((op, None) for op in ops if op in self._visited)

    def _touch_producers(self, op: Operation) -> None:
        """Revisits the ops that define the operands: each loses a use, and may now be dead."""
        self._touch(operand.op for operand in op.operands if operand.op is not None and len(operand.uses) == 1)

    def _sweep_regions(self, parent: Operation, pool: ConstantPool | None) -> None:
        for region in parent.regions:
            if not region.is_empty:
                constants = pool or ConstantPool(region.entry)
                for block in self.blocks_to_sweep(region):
                    self._pools[block] = constants
                    self._visit_all(block.ops)

    def _visit_all(self, ops: list[Operation]) -> None:
        work = ops[::-1]
        while work:
            op = work.pop()
            if (pool := self._pools.get(op.parent)) is not None:
                self._visit(op, pool)
            if self._new:
                work += reversed(self._new)
                self._new.clear()

    def _visit(self, op: Operation, pool: ConstantPool) -> None:
        if not op.operands and op.constant_value() is not None:
            pool.adopt(op)
            return
        is_first_visit = op not in self._visited
        self._visited.add(op)
        if not is_first_visit and is_trivially_dead(op):
            self._touch_producers(op)
            op.erase()
            self.edits += 1
        elif not (self._fold(op, pool) or self._rewrite(op)) and op.regions and is_first_visit and self.enters(op):
            self._sweep_regions(op, None if op.keeps_constants or may_be_isolated(op) else pool)
            self.leave(op)

    def _fold(self, op: Operation, pool: ConstantPool) -> bool:
        if not op.results:
            return False
        constants = [operand.constant for operand in op.operands]
        if op.is_commutative and len(constants) == 2 and constants[0] is not None and constants[1] is None:
            op.set_operands(op.operands[::-1])
            constants.reverse()
        folded = op.fold(constants)
        if folded is None:
            return False
        stand_ins: list[Value | Operation] = []
        items = [folded] if isinstance(folded, Value | Attribute) else folded
        for result, item in zip(op.results, items, strict=True):
            stand_in = materialize(op, item, result.type) if isinstance(item, Attribute) else item
            # Only in a graph region can an op fold to its own result.
            if stand_in is None or (isinstance(stand_in, Value) and stand_in.op is op):
                return False
            stand_ins.append(stand_in)
        self.replace(op, [item if isinstance(item, Value) else pool.adopt(item) for item in stand_ins])
        return True

    def _rewrite(self, op: Operation) -> bool:
        """Returns whether a pattern applied."""
        patterns = self.patterns.get(type(op))
        if not patterns or not self.may_rewrite(op):
            return False
        assert op.parent is not None
        edits = self.edits
        for pattern in patterns:
            self.block, self.before, self.loc = op.parent, op, op.loc
            replacement = pattern(op, self)
            if replacement is not None:
                self.replace(op, (replacement,) if isinstance(replacement, Value) else replacement)
                return True
            if self.edits != edits:
                self._visited.discard(op)  # treat it as new: visit it next, and sweep its regions
                self._stale.pop(op, None)
                self._new.append(op)
                return True
        return False
