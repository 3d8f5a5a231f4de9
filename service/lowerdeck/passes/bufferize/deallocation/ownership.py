"""The ownership analysis of one function: a forward sweep that frees each holder when its count drops to zero.

Ownership moves into a branch, a loop or a select where that is a buffer's last use. Otherwise the result borrows.
Addresses are compared only where a borrower outlives the block that must free its lender.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lowerdeck.analysis.buffer_flow import call_arguments, is_buffer
from lowerdeck.analysis.channels import op_channels
from lowerdeck.analysis.liveness import BufferLiveness
from lowerdeck.dialects import arith
from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.cfg import reverse_postorder
from lowerdeck.ir.interfaces import CallLike, LoopLike, RegionBranch, viewed
from lowerdeck.ir.operation import Block, Operation, Region, Use, Value
from lowerdeck.passes.bufferize.deallocation.flags import Flag, Flags
from lowerdeck.passes.bufferize.deallocation.holders import Holder, Join, Scope, Slot, lenders_outside, with_lenders

_MAX_SWEEPS = 5  # the last of them assumes that all memrefs which travel together may alias


@dataclass
class Results:
    """What a caller may assume of a function's memref results, by position."""

    owned: set[int] = field(default_factory=set)
    flags: dict[int, int] = field(default_factory=dict)  # the i1 result that says whether it is owned
    borrowed: dict[int, set[int]] = field(default_factory=dict)  # the arguments that it may alias
    views: dict[int, int] = field(default_factory=dict)  # the argument that it always aliases
    tied: set[int] = field(default_factory=set)
    may_repeat: bool = False  # two of the tied results that count as owned may be one allocation


class Handover(NamedTuple):
    """The ownership state of the memrefs that leave a block."""

    flags: list[Flag]
    lenders: list[list[Holder]]
    tied: set[int]


@dataclass
class Plan:
    flags: Flags = field(default_factory=Flags)
    frees: list[tuple[Operation, Value, Flag]] = field(default_factory=list)  # each ahead of an op
    slots: list[Slot] = field(default_factory=list)
    returns: dict[Operation, Handover] = field(default_factory=dict)
    parameters: dict[Holder, int] = field(default_factory=dict)


class Ownership:
    """Requires that every block is reachable, and that each successor of a multi-way branch has one predecessor."""

    def __init__(
        self,
        function: Operation,
        is_managed: Callable[[Value], bool],
        results_of: Callable[[Operation], Results],
        pinned: Iterable[Value],
    ) -> None:
        self._function, self._is_managed, self._results_of = function, is_managed, results_of
        self._bases: dict[Value, Value] = {}
        self._liveness = BufferLiveness(function, self.base, set(map(self.base, pinned)))
        self._ties: defaultdict[Block | Operation, set[int]] = defaultdict(set)
        self._holders: dict[Value, Holder] = {}
        self._exits: dict[Operation, tuple[Join, list[Value]]] = {}
        self._plan = Plan()
        self._is_stale = self._ties_all = False

    def decide(self) -> Plan:
        """A loop is first assumed to carry distinct buffers. A sweep that finds otherwise is repeated."""
        body = self._function.regions[0]
        for sweep in range(1, _MAX_SWEEPS + 1):
            self._plan, self._is_stale, self._ties_all = Plan(), False, sweep == _MAX_SWEEPS
            self._holders = {parameter: Holder() for parameter in body.entry.args}
            self._plan.parameters = {holder: position for position, holder in enumerate(self._holders.values())}
            self._region(body, [])
            if not self._is_stale:
                break
        return self._plan

    def base(self, value: Value) -> Value:
        chain = []
        while value not in self._bases and (source := self._viewed(value)) is not None:
            chain.append(value)
            value = source
        base = self._bases.get(value, value)
        self._bases.update(dict.fromkeys((*chain, value), base))
        return base

    def _viewed(self, value: Value) -> Value | None:
        op = value.op
        if isinstance(op, CallLike) and (views := self._results_of(op).views):
            argument = views.get(op.results.index(value))
            return None if argument is None else call_arguments(op)[argument]
        return viewed(value)

    def _holders_of(self, values: Iterable[Value]) -> list[Holder]:
        return [holder for value in values if is_buffer(value) and (holder := self._holders.get(self.base(value)))]

    # Blocks.

    def _region(self, region: Region, holders: list[Holder]) -> None:
        joins: dict[Block, Join] = {}
        inherited = {region.entry: holders}
        for block in reverse_postorder(region):
            if block.first is None:
                continue
            scope = Scope(self._liveness.last_use[block])
            self._admit(scope, inherited.pop(block) if block in inherited else self._open(joins[block], block), block)
            *ops, end = block.ops
            for op in ops:
                self._op(op, scope)
            if len(end.successors) > 1:
                inherited.update((successor, list(scope.counts)) for successor in end.successors)
            elif end.successors:
                self._jump(scope, end, joins)
            elif end in self._exits:
                self._pass_on(list(scope.counts), end, *self._exits[end])
            elif isinstance(end, ReturnLike):
                self._plan.returns[end] = self._hand_over(list(scope.counts), end, end.operands)
            else:
                self._free(scope.counts, end)

    def _admit(self, scope: Scope, holders: Sequence[Holder], block: Block) -> None:
        self._define(scope, holders)
        self._free(scope.take_dead(holders), block.first)

    def _define(self, scope: Scope, holders: Sequence[Holder]) -> None:
        for holder in holders:
            self._holders.update(dict.fromkeys(holder.flags, holder))
            scope.add(holder)

    def _jump(self, scope: Scope, branch: Operation, joins: dict[Block, Join]) -> None:
        (block,), (passed,) = branch.successors, branch.successor_operands()
        live = [value for value in self._liveness.live_in[block] if self._holders.get(value) in scope.counts]
        if block not in joins:
            joins[block] = self._join(block, [{block: value} for value in (*live, *filter(is_buffer, block.args))])
        self._pass_on(list(scope.counts), branch, joins[block], [*live, *filter(is_buffer, passed)])

    def _free(self, holders: Iterable[Holder], before: Operation | None) -> None:
        assert before is not None
        self._plan.frees += [(before, value, flag) for holder in holders for value, flag in holder.flags.items()]

    # Ops.

    def _op(self, op: Operation, scope: Scope) -> None:
        dying = scope.pass_op(op)
        moved: list[Holder] = []
        made: list[Holder] = []
        if op.regions and not op.is_isolated:
            moved, made = self._regions(op, dying)
        elif isinstance(op, CallLike):
            made = self._call(op)
        elif op.results and is_buffer(op.results[0]):
            if isinstance(op, arith.SelectOp):
                moved = self._movable(op, dying)
                made = [self._select(op, moved)]
            elif self._is_managed(op.results[0]):
                made = [Holder({op.results[0]: True})]
        if dying or made:
            gone = set(moved)
            kept = [holder for holder in dying if holder not in gone]
            for holder in kept:
                scope.add(holder, is_used=False)
            self._define(scope, made)
            self._free(scope.take_dead([*kept, *made]), op.next)

    def _movable(self, op: Operation, dying: Sequence[Holder]) -> list[Holder]:
        """The dying holders that can move into `op`: it reaches them through one operand only."""
        times = Counter(self._holders_of((*op.operands, *self._liveness.captured.get(op, ()))))
        passed = set(self._holders_of(op.operands)).difference(*(holder.lenders for holder in dying))
        return [holder for holder in dying if holder in passed and times[holder] == len(holder.flags) == 1]

    def _select(self, op: arith.SelectOp, moved: Sequence[Holder]) -> Holder:
        assert op.next is not None
        flags, condition = self._plan.flags, self._plan.flags.given(op.condition)
        owned: list[Flag] = [False, False]
        lenders = []
        for side, value in enumerate(map(self.base, op.operands[1:])):
            holder = self._holders.get(value)
            if holder is not None and holder in moved:
                flag = owned[side] = holder.flags[value]
                is_left = flags.select(op.next, condition, *((flag, False) if side else (False, flag)))
                self._plan.frees.append((op.next, value, is_left))
                lenders += holder.lenders
            elif holder is not None:
                lenders.append(holder)
        return Holder({op.result: flags.select(op.next, condition, *owned)}, list(dict.fromkeys(lenders)))

    def _call(self, call: Operation) -> list[Holder]:
        if not any(map(is_buffer, call.results)):
            return []
        assert call.next is not None
        results, flags, arguments = self._results_of(call), self._plan.flags, call_arguments(call)
        is_tie_managed = all(self._is_managed(call.results[position]) for position in results.tied)
        holders, earlier = {}, list[Value]()
        for position, value in enumerate(call.results):
            if not is_buffer(value) or position in results.views:
                continue
            is_tied = position in results.tied
            flag: Flag = False
            if is_tie_managed if is_tied else self._is_managed(value):
                told = results.flags.get(position)
                flag = position in results.owned if told is None else flags.given(call.results[told])
            if flag is True and is_tied and results.may_repeat:
                for other in earlier:
                    flag = flags.select(call.next, flags.same(call.next, other, value), False, flag)
                earlier.append(value)
            lent = [arguments[number] for number in sorted(results.borrowed.get(position, ()))]
            holders[position] = Holder({value: flag}, self._holders_of(lent))
        return _tie(holders, results.tied)

    def _regions(self, op: Operation, dying: list[Holder]) -> tuple[list[Holder], list[Holder]]:
        """Returns the holders that move into `op`, and those of its results."""
        joins = self._joins_of(op)
        is_choice = bool(joins) and isinstance(op, RegionBranch) and not isinstance(op, LoopLike)
        moved = dying if is_choice else []
        if op in self._exits:
            moved = self._movable(op, dying)
            self._pass_on(moved, op, *self._exits[op])
        for region in op.regions:
            if (entry := region.first) is not None:
                self._region(region, self._open(joins[entry], entry) if entry in joins else moved * is_choice)
        if op not in joins:
            return moved, []
        skipped = int(isinstance(op, LoopLike) and bool(op.constant_trip_count()))  # the initial values
        holders = {}
        for position, slot in enumerate(joins[op].slots):
            phi = slot.phis[op] = self._plan.flags.phi()
            phi.operands = [flag for _, flag, _ in slot.incoming[skipped:]]
            lenders = lenders_outside(op, (each for _, _, group in slot.incoming[skipped:] for each in group))
            holders[position] = Holder({slot.receivers[op]: phi}, lenders)
        return moved, _tie(holders, joins[op].tied)

    # Joins.

    def _joins_of(self, op: Operation) -> dict[Block | Operation, Join]:
        """The joins, keyed by the block or op that receives the memrefs. Also records which ops pass them."""
        groups: defaultdict[Block | Operation, list[dict[Block | Operation, Value]]] = defaultdict(list)
        sources: defaultdict[Operation, list[Use]] = defaultdict(list)
        destination = {}
        for channel in op_channels(op):
            if is_buffer(channel.targets[0]):
                receivers = {_receiver(target): target for target in channel.targets}
                groups[key := next(iter(receivers))].append(receivers)
                for source in channel.sources:
                    sources[source.op].append(source)
                    destination[source.op] = key
        joins = {key: self._join(key, group) for key, group in groups.items()}
        for sender, uses in sources.items():
            self._exits[sender] = joins[destination[sender]], [use.value for use in uses]
        return {receiver: join for join in joins.values() for receiver in join.slots[0].receivers}

    def _join(self, key: Block | Operation, receivers: Sequence[dict[Block | Operation, Value]]) -> Join:
        around = key.parent_op if isinstance(key, Block) else key
        slots = [Slot(each, Holder(inside=around)) for each in receivers]
        self._plan.slots += slots
        return Join(slots, set(range(len(slots))) if self._ties_all else self._ties[key])

    def _open(self, join: Join, block: Block) -> list[Holder]:
        join.is_open = True
        holders = {}
        for position, slot in enumerate(join.slots):
            phi = slot.phis[block] = self._plan.flags.phi()
            phi.operands = [flag for _, flag, _ in slot.incoming]
            holders[position] = Holder({slot.receivers[block]: phi}, [slot.outside])
        return _tie(holders, join.tied)

    def _pass_on(self, holders: Sequence[Holder], sender: Operation, join: Join, values: Sequence[Value]) -> None:
        handover = self._hand_over(holders, sender, values)
        self._is_stale |= join.is_open and not handover.tied <= join.tied
        join.tied |= handover.tied
        for slot, flag, lenders in zip(join.slots, handover.flags, handover.lenders, strict=True):
            slot.incoming.append((sender, flag, lenders))
            slot.outside.lenders += lenders
            for phi in slot.phis.values():
                phi.operands.append(flag)

    def _hand_over(self, holders: Sequence[Holder], before: Operation, values: Sequence[Value]) -> Handover:
        """Gives each allocation of `holders` to the first of `values` that aliases it, and frees the others."""
        flags, local = self._plan.flags, set(holders)
        handover = Handover([False] * len(values), [], set())
        bases = list(map(self.base, values))
        heirs: defaultdict[Holder, list[int]] = defaultdict(list)
        for position, value in enumerate(values):
            reached = with_lenders(self._holders_of((value,)), local.__contains__)
            handover.lenders.append([holder for holder in reached if holder not in local])
            for holder in filter(local.__contains__, reached):
                heirs[holder].append(position)
        first = {base: position for position, base in reversed(list(enumerate(bases)))}
        owners = [(each, value, flag) for each in holders for value, flag in each.flags.items() if flag is not False]
        for holder, value, flag in owners:
            if len(heirs[holder]) > 1:
                handover.tied.update(heirs[holder])
            if value in first:
                handover.flags[first[value]] = flag
        for holder, value, flag in owners:
            if value in first:
                continue
            left: Flag = flag
            for position in heirs[holder]:
                has = handover.flags[position]
                takes = flags.select(before, has, False, flags.same(before, value, bases[position]))
                handover.flags[position] = flags.select(before, has, True, flags.select(before, takes, left, False))
                left = flags.select(before, takes, False, left)
            self._plan.frees.append((before, value, left))
        return handover


def _receiver(target: Value) -> Block | Operation:
    receiver = target.op or target.block
    assert receiver is not None
    return receiver


def _tie(holders: dict[int, Holder], tied: set[int]) -> list[Holder]:
    group = [holder for position, holder in holders.items() if position in tied]
    flags = {value: flag for holder in group for value, flag in holder.flags.items()}
    merged = Holder(flags, list(dict.fromkeys(lender for holder in group for lender in holder.lenders)))
    return [holder for position, holder in holders.items() if position not in tied] + [merged] * bool(group)
