"""Liveness of tensor contents, on a linear numbering of a function: its timeline.

Each op has a position where it starts and one where it ends. A value that is read inside a cycle (a loop, or blocks
with a back edge) which does not define it stays live to the end of that cycle.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lowerdeck.analysis.channels import block_channels, op_channels
from lowerdeck.dialects import arith
from lowerdeck.ir.cfg import reverse_postorder
from lowerdeck.ir.interfaces import Channel, DestinationStyle, LoopLike, RegionBranch, Undefined, ViewLike
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Use, Value
from lowerdeck.ir.types import TensorType


def is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)


@dataclass(eq=False, slots=True)
class Cycle:
    """Positions that control may pass more than once. Cycles nest."""

    start: int
    outer: Cycle | None
    parallel: Cycle | None = None  # the innermost parallel cycle, this one included
    end: int = 0

    def holds(self, position: int) -> bool:
        return self.start <= position <= self.end


class Read(NamedTuple):
    until: int
    at: int
    use: Use
    cycle: Cycle | None = None  # the outermost cycle in which the same value is read again


class Liveness:
    """`effect_of` says what a use does to a tensor's buffer. `is_known` is False for ops that stay on tensors."""

    def __init__(
        self, function: Operation, effect_of: Callable[[Use], Effect], is_known: Callable[[Operation], bool]
    ) -> None:
        self._effect_of, self._is_known = effect_of, is_known
        self._clock = itertools.count()
        self.start: dict[Operation | Block, int] = {}
        self.end: dict[Operation | Region, int] = {}
        self.blocks: dict[Region, list[Block]] = {}
        self.cycle_of: dict[Block | None, Cycle | None] = {}
        self.channel_of: dict[Use | Value, Channel] = {}
        self.channels_of: dict[Operation, list[Channel]] = {}
        self.undefined: set[Value] = set()  # tensors whose elements are unspecified
        self._defined_at: dict[Value, int] = {}
        self._sources: defaultdict[Value, list[Use]] = defaultdict(list)  # the operands whose buffer a value may reuse
        self._continues: defaultdict[Use, list[Value]] = defaultdict(list)  # the inverse of `_sources`
        self._shape_source: dict[Value, Value] = {}
        self._cyclic: dict[Channel, None] = {}
        for region in function.regions:
            self._number_region(region, None)
        effects = [(value, effect_of(use)) for value in self._defined_at for use in value.operand_uses()]
        self._needed = self._flowing_to(value for value, effect in effects if effect & Effect.READ)
        self.written = self._flowing_to(value for value, effect in effects if effect & Effect.WRITE)
        self.carried_by = self._find_carried()

    # Queries.

    def reads(self, value: Value) -> list[Read]:
        """The uses that read the value's contents, ordered by the end of their live range."""
        if value in self.undefined:
            return []
        found = []
        for use in filter(self.is_read, value.operand_uses()):
            at, cycle, outermost = self.start[use.op], self.cycle_of[use.op.parent], None
            while cycle is not None and cycle.start > self._defined_at[value]:
                outermost, cycle = cycle, cycle.outer
            found.append(Read(at if outermost is None else outermost.end, at, use, outermost))
        return sorted(found, key=lambda read: read[:2])

    def is_read(self, use: Use) -> bool:
        if use.value in self.undefined:
            return False
        effect = self._effect_of(use)
        return bool(effect & Effect.READ) or (not effect and not self._needed.isdisjoint(self.continuations(use)))

    def continuations(self, use: Use) -> Sequence[Value]:
        """The values that reuse an operand's buffer if the operand is used in place."""
        return self._continues.get(use, ())

    def defined_at(self, value: Value) -> int:
        return self._defined_at[value]

    def shape_source(self, value: Value) -> Value:
        """The earliest value that is known to have the same shape."""
        return self._shape_source.get(value, value)

    def is_cyclic(self, channel: Channel) -> bool:
        return channel in self._cyclic

    def split(self, channel: Channel) -> tuple[list[Use], list[Use]]:
        """Splits a channel's sources into those before its first target and those on back edges."""
        opens = self._defined_at[channel.targets[0]]
        entries = [source for source in channel.sources if self.start[source.op] < opens]
        return entries, [source for source in channel.sources if self.start[source.op] > opens]

    def keeps_shape(self, channel: Channel) -> bool:
        """Whether each iteration yields an updated version of its own argument, and so the same shape."""
        return all(self.shape_source(source.value) is channel.targets[0] for source in self.split(channel)[1])

    # Numbering.

    def _number_region(self, region: Region, cycle: Cycle | None) -> None:
        blocks = self.blocks[region] = reverse_postorder(region)
        self._add_channels(block_channels(region))
        last_of = _cycles_among(blocks)
        closing: list[Block] = []
        for block in blocks:
            self.start[block] = position = next(self._clock)
            if block in last_of:
                cycle = Cycle(position, cycle, cycle and cycle.parallel)
                closing.append(last_of[block])
            self.cycle_of[block] = cycle
            self._define(block.args, position)
            for op in block.ops:
                self._number_op(op, cycle)
            while closing and closing[-1] is block:
                assert cycle is not None
                closing.pop()
                cycle.end, cycle = next(self._clock), cycle.outer
        self.end[region] = next(self._clock)

    def _number_op(self, op: Operation, cycle: Cycle | None) -> None:
        self.start[op] = next(self._clock)
        if op.regions and not op.is_isolated:
            self._number_regions(op, cycle)
        self.end[op] = position = next(self._clock)
        if self._is_known(op):
            self._link_results(op)
        self._define(op.results, position)

    def _number_regions(self, op: Operation, cycle: Cycle | None) -> None:
        self.channels_of[op] = op_channels(op) if self._is_known(op) else []
        self._add_channels(self.channels_of[op])
        inner = cycle
        if isinstance(op, LoopLike) or not isinstance(op, RegionBranch):
            inner = Cycle(next(self._clock), cycle, cycle and cycle.parallel)
            if not isinstance(op, LoopLike) or op.is_parallel:
                inner.parallel = inner
        for region in op.regions:
            self._number_region(region, inner)
        if inner is not None and inner is not cycle:
            inner.end = next(self._clock)

    def _add_channels(self, channels: Iterable[Channel]) -> None:
        for channel in channels:
            if is_tensor(channel.targets[0]):
                self.channel_of.update(dict.fromkeys((*channel.targets, *channel.sources), channel))
                for target, source in itertools.product(channel.targets, channel.sources):
                    self._link(target, source)

    def _link(self, value: Value, source: Use) -> None:
        self._sources[value].append(source)
        self._continues[source].append(value)

    def _link_results(self, op: Operation) -> None:
        if not any(map(is_tensor, op.results)):
            return
        same_shape: list[tuple[Value, Use]] = []
        if isinstance(op, DestinationStyle):
            same_shape += zip(op.results, op.destinations(), strict=True)
        elif isinstance(op, LoopLike):
            same_shape += [(shared.result, shared.init) for shared in op.shared()]
        elif isinstance(op, ViewLike):
            for view, source in op.views():
                if op.keeps_shape:
                    same_shape.append((view, source))
                else:
                    self._link(view, source)
                if source.value in self.undefined:
                    self.undefined.add(view)
        elif isinstance(op, arith.SelectOp):
            self._link(op.result, Use(op, 1))
            self._link(op.result, Use(op, 2))
        elif isinstance(op, Undefined) and not op.has_contents:
            self.undefined.update(op.results)
        for result, source in same_shape:
            self._link(result, source)
            self._shape_source[result] = self.shape_source(source.value)

    def _define(self, values: Sequence[Value], position: int) -> None:
        for value in filter(is_tensor, values):
            self._defined_at[value] = position
            if (channel := self.channel_of.get(value)) is None:
                continue
            if any(source.op not in self.start for source in channel.sources):
                self._cyclic[channel] = None
            elif len(roots := {self._shape_after(source.value, value) for source in channel.sources}) == 1:
                self._shape_source[value] = roots.pop()

    def _shape_after(self, passed: Value, target: Value) -> Value:
        """The shape source after a loop. A loop argument qualifies only if every iteration keeps the initial shape."""
        root = self.shape_source(passed)
        channel = self.channel_of.get(root)
        is_argument = root.op is None and root.block is not None and root.block.parent_op is target.op
        if channel is None or not is_argument:
            return root
        return self.shape_source(self.split(channel)[0][0].value) if self.keeps_shape(channel) else target

    # Backward dataflow.

    def _flowing_to(self, values: Iterable[Value]) -> set[Value]:
        """These values, and the values that are forwarded to them unchanged."""
        found = set(values)
        pending = list(found)
        while pending:
            for source in self._sources.get(pending.pop(), ()):
                if source.value not in found and not self._effect_of(source):
                    found.add(source.value)
                    pending.append(source.value)
        return found

    def _find_carried(self) -> dict[Value, int]:
        """The values whose buffer would reach the next iteration of a cycle, with the start of the innermost cycle."""
        carried: dict[Value, int] = {}
        for channel in reversed(self._cyclic):
            cycle = self.cycle_of[channel.targets[0].block]
            assert cycle is not None
            pending = [source.value for source in self.split(channel)[1]]
            while pending:
                value = pending.pop()
                if value not in carried and value is not channel.targets[0] and self._defined_at[value] > cycle.start:
                    carried[value] = cycle.start
                    pending += [source.value for source in self._sources.get(value, ())]
        return carried


def _cycles_among(blocks: Sequence[Block]) -> dict[Block, Block]:
    """The last block of the cycle that each header starts. Cycles that overlap are widened until they nest."""
    if len(blocks) < 2:
        return {}
    index = {block: number for number, block in enumerate(blocks)}
    last: dict[int, int] = {}
    for number, block in enumerate(blocks):
        last.update((index[to], number) for to in block.successors if index[to] <= number)
    later: list[int] = []
    for header in sorted(last, reverse=True):
        while later and later[-1] <= last[header]:
            last[header] = max(last[header], last[later.pop()])
        later.append(header)
    return {blocks[header]: blocks[end] for header, end in last.items()}
