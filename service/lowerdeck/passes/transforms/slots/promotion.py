"""mem2reg: a stack slot of one element becomes SSA values.

It is legal if the slot is only loaded and stored, whole and plainly. Where control flow joins, the value is a block
argument (Cytron et al.), or a result of the conditional or the sequential loop around a store.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from lowerdeck.dialects import arith, llvm, scf, ub
from lowerdeck.dialects.branches import BranchLike, Edge
from lowerdeck.dialects.loops import IfLike
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cfg import dominance_scopes, erase_unreachable, immediate_dominators, predecessors, reverse_postorder
from lowerdeck.ir.constraints import is_signless
from lowerdeck.ir.interfaces import RegionBranch
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, BlockArgument, Operation, Region, Value
from lowerdeck.ir.types import FloatType, IndexType, IntegerType, VectorType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.loops.counted import Counted, restore_affine_rules
from lowerdeck.passes.transforms.slots.accesses import Access, accesses_of
from lowerdeck.rewrite.channels import append_operands

_CARRIERS = (Counted, IfLike, scf.IndexSwitchOp)
_MAX_ROUNDS = 8


@dataclass(eq=False)
class _Slot:
    allocation: Operation
    type: Type
    accesses: Sequence[Access]
    plumbing: Sequence[Operation]
    carriers: dict[Operation, None] = field(default_factory=dict)  # the ops around its stores
    readers: set[Operation] = field(default_factory=set)  # the ops around its loads


def promote_slots(root: Operation) -> None:
    """Repeats, since a slot whose address was held in another one may be free to go once that has."""
    for _ in range(_MAX_ROUNDS):
        for op in root.walk():
            for region in op.regions if op.parent is not None or op is root else ():
                erase_unreachable(region)
        by_region: defaultdict[Region, list[_Slot]] = defaultdict(list)
        for op in root.walk():
            if op.parent is not None and op.parent.parent is not None and (slot := _slot(op)) is not None:
                by_region[op.parent.parent].append(slot)
        promotable = [(region, slots) for region, slots in by_region.items() if _has_plain_branches(region)]
        for region, slots in promotable:
            _Promoter(region, slots).run()
        if not promotable:
            return


def _has_plain_branches(region: Region) -> bool:
    if region.parent is None or region.parent.has_graph_regions:
        return False
    return all(isinstance(block.last, BranchLike) or not block.successors for block in region.blocks)


def _slot(op: Operation) -> _Slot | None:
    found = accesses_of(op)
    if found is None or op.parent is None:
        return None
    places = {(access.path, access.type) for access in found.accesses}
    if len(places) > 1 or not found.is_single:
        return None
    slot = _Slot(op, found.accesses[0].type if places else found.type, found.accesses, found.plumbing)
    for access in found.accesses:
        for owner in access.op.ancestors():
            if owner is op.parent_op:
                break
            if not isinstance(owner, RegionBranch if access.op.results else _CARRIERS):
                return None
            slot.readers.add(owner)
            if not access.op.results:
                slot.carriers[owner] = None
    return slot


class _Promoter:
    """Promotes the slots that one region allocates, in one walk of its dominator tree."""

    def __init__(self, region: Region, slots: Sequence[_Slot]) -> None:
        self._region, self._slots = region, slots
        self._slot_of: dict[Operation, _Slot] = {access.op: slot for slot in slots for access in slot.accesses}
        self._slot_of.update((slot.allocation, slot) for slot in slots)
        self._entered = {op for slot in slots for op in slot.readers}
        self._carried: defaultdict[Operation, list[_Slot]] = defaultdict(list)
        for slot in slots:
            for op in slot.carriers:
                self._carried[op].append(slot)
        builder = Builder(slots[0].allocation.loc, region.entry, region.entry.first)
        self._initial = {slot: _unspecified(builder, slot) for slot in slots}
        self._current = dict(self._initial)
        self._undo: list[tuple[_Slot, Value]] = []
        self._merges: defaultdict[Block, dict[_Slot, Value]] = defaultdict(dict)
        self._incoming: defaultdict[Value, dict[Block, Value]] = defaultdict(dict)

    def run(self) -> None:
        self._place_merges()
        marks: list[int] = []
        for block, entering in dominance_scopes(self._region):
            if not entering:
                self._restore(marks.pop())
                continue
            marks.append(len(self._undo))
            for slot, argument in self._merges[block].items():
                self._set(slot, argument)
            self._rename(block)
            for successor in block.successors:
                for slot, argument in self._merges[successor].items():
                    self._incoming[argument][block] = self._current[slot]
        self._connect_merges()
        for slot, initial in self._initial.items():
            for op in (*slot.plumbing, slot.allocation, *(() if initial.uses else (initial.op,))):
                assert op is not None
                op.erase()

    def _place_merges(self) -> None:
        """At the iterated dominance frontier of each slot's stores."""
        incoming = predecessors(self._region)
        dominators = immediate_dominators(self._region.entry, lambda block: block.successors, incoming.__getitem__)
        frontiers: defaultdict[Block, set[Block]] = defaultdict(set)
        for block, dominator in dominators.items():
            for runner in incoming[block]:
                while runner is not dominator and block not in frontiers[runner]:
                    frontiers[runner].add(block)
                    runner = dominators[runner]
        for slot in self._slots:
            stores = [access.op for access in slot.accesses if not access.op.results]
            pending = [op.parent for op in (slot.allocation, *stores, *slot.carriers) if op.parent in incoming]
            seen = set(pending)
            while pending:
                defining = pending.pop()
                assert defining is not None
                for block in frontiers[defining]:
                    self._merges[block].setdefault(slot, BlockArgument(slot.type, block))
                    if block not in seen:
                        seen.add(block)
                        pending.append(block)

    def _connect_merges(self) -> None:
        """Only the merges that something reads become block arguments."""
        pending = [argument for argument in self._incoming if argument.uses]
        live = set(pending)
        while pending:
            for value in self._incoming[pending.pop()].values():
                if value in self._incoming and value not in live:
                    live.add(value)
                    pending.append(value)
        added = {block: [arg for arg in self._merges[block].values() if arg in live] for block in self._region.blocks}
        for block, arguments in added.items():
            block.args += arguments
            if isinstance(branch := block.last, BranchLike) and any(added[to] for to in branch.successors):
                passed = {to: [self._incoming[argument][block] for argument in added[to]] for to in branch.successors}
                branch.set_edges([Edge(to, [*values, *passed[to]]) for to, values in branch.edges])

    def _set(self, slot: _Slot, value: Value) -> None:
        self._undo.append((slot, self._current[slot]))
        self._current[slot] = value

    def _restore(self, mark: int) -> None:
        while len(self._undo) > mark:
            slot, self._current[slot] = self._undo.pop()

    def _rename(self, block: Block) -> None:
        for op in block.ops:
            if (slot := self._slot_of.get(op)) is None:
                if op in self._entered:
                    self._rename_regions(op, self._carried.get(op, ()))
            elif op is slot.allocation:
                self._set(slot, self._initial[slot])
            elif op.results:
                op.replace([self._current[slot]])
            else:
                self._set(slot, op.operands[0])
                op.erase()

    def _rename_regions(self, op: Operation, stored: Sequence[_Slot]) -> None:
        if stored and isinstance(op, IfLike) and op.else_region.is_empty:
            op.else_region.insert(Block()).insert(type(op.then_region.entry.terminator)(op.loc))
        if isinstance(op, Counted):
            append_operands(op, (self._current[slot] for slot in stored))
        for block in (block for region in op.regions for block in reverse_postorder(region)):
            mark = len(self._undo)
            for slot in stored if isinstance(op, Counted) else ():
                self._set(slot, block.add_argument(slot.type))
            self._rename(block)
            if stored:
                append_operands(block.terminator, (self._current[slot] for slot in stored))
            self._restore(mark)
        for slot in stored:
            op.results += (Value(slot.type, op),)
            self._set(slot, op.results[-1])


def _unspecified(builder: Builder, slot: _Slot) -> Value:
    """What a load gives before any store. That is no poison, so a number is 0."""
    type = slot.type
    if isinstance(slot.allocation, llvm.AllocaOp):
        return builder.value(llvm.UndefOp, (), type)
    scalar = type.element if isinstance(type, VectorType) else type
    if isinstance(scalar, FloatType | IndexType) or (isinstance(scalar, IntegerType) and is_signless(scalar)):
        return arith.constant(builder, 0, type)
    return builder.build(ub.PoisonOp, result=type).results[0]


class Mem2Reg(Pass, name="mem2reg"):
    """Turns the stack slots that are only loaded and stored into values."""

    ignored_options = ("region-simplify",)

    def run(self, root: Operation, context: Context) -> None:
        promote_slots(root)
        restore_affine_rules(root, context.symbols)
