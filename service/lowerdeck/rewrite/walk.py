"""Applies a table of patterns in one walk."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cfg import erase_unreachable
from lowerdeck.ir.operation import Block, Operation, OpT, Value
from lowerdeck.ir.symbols import SymbolTables

# The values that replace an op's results (empty if it has none), or None to keep the op.
Replacement = Value | Sequence[Value] | None
BuilderT = TypeVar("BuilderT", bound=Builder)
PatternT = TypeVar("PatternT", bound=Callable[..., Replacement])


class Patterns(dict[type[Operation], Callable[[Any, BuilderT], Replacement]], Generic[BuilderT]):
    """One pattern per op class. A pattern takes the op and a builder positioned just before it."""

    def on(self, *definitions: type[Operation]) -> Callable[[PatternT], PatternT]:
        def register(pattern: PatternT) -> PatternT:
            for definition in definitions:
                if self.setdefault(definition, pattern) is not pattern:
                    raise TypeError(f"{definition.name} has two patterns in one table")
            return pattern

        return register


class Rewriter(Builder):
    """Runs patterns on the ops inside `root`, and then on the ops that those patterns make."""

    def __init__(self, root: Operation, symbols: SymbolTables) -> None:
        super().__init__(root.loc, Block())
        self.root = root
        self.symbols = symbols
        self._patterns: Mapping[type[Operation], Callable[[Any, Any], Replacement]] = {}
        self._created: list[Operation] = []

    def insert(self, op: OpT) -> OpT:
        self.block.insert(op, self.before)
        if type(op) in self._patterns:
            self._created.append(op)
        return op

    def insert_with_regions(self, op: OpT) -> OpT:
        """Inserts an op that already has ops in its regions, such as a clone. The patterns apply to those too."""
        self.insert(op)
        if self.enters(op):
            self._collect(op, self._created, backwards=False)
        return op

    def replace(self, op: Operation, values: Sequence[Value]) -> None:
        op.replace(values)

    def enters(self, op: Operation) -> bool:
        """Whether patterns apply inside this op."""
        return True

    def ops_to_rewrite(self, matched: list[Operation]) -> list[Operation]:
        """Which of the ops that have a pattern to rewrite."""
        return matched

    def apply(
        self, patterns: Mapping[type[Operation], Callable[[Any, Self], Replacement]], *, backwards: bool = False
    ) -> None:
        """Parents come before their regions, and definitions before their uses. Unreachable blocks are erased.

        `backwards` takes each block from its end, so that patterns which split blocks move each op once.
        """
        self._patterns = patterns
        work: list[Operation] = []
        self._collect(self.root, work, backwards)
        if type(self.root) in patterns and self.root.parent is not None:
            work.insert(0, self.root)
        work = self.ops_to_rewrite(work)
        work.reverse()
        created = self._created
        while work:
            op = work.pop()
            if op.parent is None:
                continue
            self.block, self.before, self.loc = op.parent, op, op.loc
            replacement = patterns[type(op)](op, self)
            if replacement is not None:
                self.replace(op, (replacement,) if isinstance(replacement, Value) else replacement)
            if created:
                work += created if backwards else reversed(created)
                created.clear()

    def _collect(self, parent: Operation, found: list[Operation], backwards: bool) -> None:
        patterns = self._patterns
        for region in parent.regions:
            for block in erase_unreachable(region):
                op = block.last if backwards else block.first
                while op is not None:
                    if type(op) in patterns:
                        found.append(op)
                    if op.regions and self.enters(op):
                        self._collect(op, found, backwards)
                    op = op.prev if backwards else op.next
