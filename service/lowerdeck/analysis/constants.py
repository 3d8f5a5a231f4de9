"""Sparse conditional constant propagation (Wegman and Zadeck), through branches, regions and calls.

It is optimistic: a block is unreachable and a value has no definition until something shows otherwise. A value then
only moves from undefined, to one constant, to varying, so each op is visited a bounded number of times.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from lowerdeck.dialects import func, scf
from lowerdeck.dialects.branches import BranchLike, CondBranch, Edge, Switch
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.interfaces import LoopLike, RegionBranch, RegionExit
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.symbols import SymbolTables, symbol_name, symbol_references, visibility


class Constants:
    """`known` has the values that are ever defined: each with its constant, or with None if it varies.

    `entry` names a function that is called from outside, even if it is private.
    """

    def __init__(self, root: Operation, symbols: SymbolTables, entry: str | None = None) -> None:
        self.known: dict[Value, Attribute | None] = {}
        self.reached: set[Block] = set()
        self._pending: dict[Operation, None] = {}
        self._callees: dict[Operation, func.FuncOp] = {}
        self._calls: defaultdict[Operation, list[Operation]] = defaultdict(list)
        self._returns: defaultdict[Operation, dict[Operation, None]] = defaultdict(dict)
        self._closed: set[Operation] = set()  # the functions all of whose callers are known
        if root.is_symbol_table:
            self._find_calls(root, symbols, entry)
        self._enter_all(root)
        while self._pending:
            ops, self._pending = self._pending, {}
            for op in ops:
                self._pending.pop(op, None)
                self._visit(op)

    def _find_calls(self, root: Operation, symbols: SymbolTables, entry: str | None) -> None:
        ops = root.walk()[1:]
        defined = {op for op in ops if isinstance(op, func.FuncOp) and not op.is_declaration}
        self._closed = {op for op in defined if visibility(op) == "private" and symbol_name(op) != entry}
        for op in ops:
            for target in (symbols.lookup(op, reference) for reference in symbol_references(op)):
                if isinstance(op, func.CallOp) and target in defined and target is symbols.lookup(op, op.callee):
                    assert isinstance(target, func.FuncOp)
                    self._callees[op] = target
                    self._calls[target].append(op)
                elif target is not None:
                    self._closed.discard(target)

    def _revisit(self, ops: Iterable[Operation]) -> None:
        self._pending.update((op, None) for op in ops if op.parent in self.reached)

    def _reach(self, block: Block) -> None:
        if block not in self.reached:
            self.reached.add(block)
            self._revisit(block.ops)

    def _meet(self, value: Value, constant: Attribute | None) -> None:
        if value not in self.known or self.known[value] not in (constant, None):
            self.known[value] = None if value in self.known else constant
            self._revisit(value.uses)

    def _vary(self, values: Iterable[Value]) -> None:
        for value in values:
            self._meet(value, None)

    def _flow(self, sources: Iterable[Value], targets: Iterable[Value]) -> None:
        for source, target in zip(sources, targets, strict=True):
            if source in self.known:
                self._meet(target, self.known[source])

    def _enter_all(self, op: Operation) -> None:
        """For an op of which nothing is known."""
        self._vary(op.results)
        for block in (*op.successors, *(region.entry for region in op.regions if not region.is_empty)):
            self._vary(block.args)
            self._reach(block)

    def _number(self, value: Value) -> int | None:
        constant = self.known[value]
        return constant.value if isinstance(constant, IntegerAttr) else None

    def _visit(self, op: Operation) -> None:
        parent = op.parent_op
        if any(operand not in self.known for operand in op.operands) or op in self._closed:
            return
        if isinstance(op, BranchLike):
            for edge in self._taken_edges(op):
                self._reach(edge.block)
                self._flow(edge.values, edge.block.args)
        elif isinstance(op, RegionExit) and isinstance(parent, RegionBranch):
            self._leave(op, parent)
        elif isinstance(op, RegionBranch):
            self._enter(op)
        elif (callee := self._callees.get(op)) is not None:
            self._reach(callee.body.entry)
            self._flow(op.operands, callee.body.entry.args)
            for end in self._returns[callee]:
                self._flow(end.operands, op.results)
        elif isinstance(op, func.ReturnOp) and parent is not None:
            self._returns[parent][op] = None
            self._revisit(self._calls[parent])
        elif op.regions or op.successors:
            self._enter_all(op)
        elif op.results:
            self._fold(op)

    def _taken_edges(self, op: BranchLike) -> Sequence[Edge]:
        edges = op.edges
        if isinstance(op, CondBranch) and (condition := self._number(op.condition)) is not None:
            return [edges[not condition]]
        if isinstance(op, Switch) and (flag := self._number(op.flag)) is not None:
            return [next((edge for number, edge in op.cases if number == flag), edges[0])]
        return edges

    def _taken_regions(self, op: RegionBranch) -> Sequence[Region]:
        if isinstance(op, scf.IfOp) and (condition := self._number(op.condition)) is not None:
            return [op.regions[not condition]]
        if isinstance(op, scf.IndexSwitchOp) and (index := self._number(op.arg)) is not None and abs(index) < 2**31:
            return [dict(zip(op.cases, op.case_regions, strict=True)).get(index, op.default_region)]
        return op.regions

    def _enter(self, op: RegionBranch) -> None:
        if isinstance(op, scf.WhileOp):
            self._reach(op.before.entry)
            self._flow(op.inits, op.before.entry.args)
        elif isinstance(op, LoopLike) and (op.is_parallel or len(op.regions) != 1):
            self._enter_all(op)
        elif isinstance(op, LoopLike):
            trips, carried = op.constant_trip_count(), op.carried()
            inits = [each.init.value for each in carried]
            if not trips:
                self._flow(inits, op.results)
            if trips != 0:
                self._reach(op.regions[0].entry)
                self._vary(each.variable for each in op.ranges())
                self._flow(inits, (each.argument for each in carried))
        else:
            for region in self._taken_regions(op):
                if not region.is_empty:
                    self._reach(region.entry)
                    self._vary(region.entry.args)
                    if not all(isinstance(block.last, RegionExit | BranchLike) for block in region.blocks):
                        self._vary(op.results)

    def _leave(self, end: Operation, op: RegionBranch) -> None:
        if isinstance(op, scf.WhileOp) and isinstance(end, scf.ConditionOp):
            goes_on = self._number(end.condition)
            if goes_on != 0:
                self._reach(op.after.entry)
                self._flow(end.args, op.after.entry.args)
            if not goes_on:
                self._flow(end.args, op.results)
        elif isinstance(op, scf.WhileOp):
            self._flow(end.operands, op.before.entry.args)
        elif not isinstance(op, LoopLike):
            self._flow(end.operands, op.results)
        elif carried := op.carried():
            self._flow(end.operands, op.results)
            if op.constant_trip_count() != 1:
                self._flow(end.operands, (each.argument for each in carried))

    def _fold(self, op: Operation) -> None:
        folded = op.constant_value() or op.fold([self.known[operand] for operand in op.operands])
        if folded is None:
            self._vary(op.results)
            return
        for result, item in zip(op.results, [folded] if isinstance(folded, Value | Attribute) else folded, strict=True):
            if isinstance(item, Value):  # the op is visited again only when one of its own operands changes
                self._meet(result, self.known[item] if item in op.operands else item.constant)
            else:
                self._meet(result, item)
