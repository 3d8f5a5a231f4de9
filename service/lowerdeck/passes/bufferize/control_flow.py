"""The in-place analysis of tensors that branches and loops pass along.

Where paths join, the value may be in any of the incoming buffers. A loop-carried value is defined before the rest of
its cycle is analysed, so it gets an invariant instead, which each edge into it must keep:

- If the cycle may write it, its buffer is exclusive. The initial value counts as overwritten, and a later iteration
  gets only a buffer that was made or carried in the cycle and that is passed to nothing else.
- Otherwise it shares the initial value's buffer, and nothing may overwrite that while the loop runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lowerdeck.ir.interfaces import Channel, LoopLike
from lowerdeck.ir.operation import Block, Operation, Use, Value
from lowerdeck.ir.types import AnyMemRefType
from lowerdeck.passes.bufferize.layouts import any_layout, can_cast, common_type, dense_type
from lowerdeck.passes.bufferize.places import Place, Storage
from lowerdeck.passes.bufferize.plan import Copy
from lowerdeck.passes.bufferize.writes import Buffers


@dataclass
class _Carried:
    start: int  # of the cycle
    type: AnyMemRefType
    place: Place  # of the block argument
    is_exclusive: bool
    init: Use | None = None  # in a structured loop
    stays: bool = False  # whether every iteration keeps it in the initial value's buffer


class ControlFlow:
    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._liveness = buffers.liveness
        self._carried: dict[Channel, _Carried] = {}
        self._after_loop: dict[Place, Place] = {}
        self.lost_parameters: set[int] = set()  # their buffers went into a cycle of blocks, and may be anywhere

    def pass_on(self, op: Operation) -> None:
        """Decides in-place or copy for the operands that `op` passes into a cycle or along its back edge."""
        liveness, now = self._liveness, self._liveness.start[op]
        entries: list[tuple[Use, Channel]] = []
        returns: list[tuple[Use, Channel]] = []
        for use in (Use(op, position) for position in range(len(op.operands))):
            channel = liveness.channel_of.get(use)
            if channel is not None and liveness.is_cyclic(channel):
                is_entry = now < liveness.defined_at(channel.targets[0])
                (entries if is_entry else returns).append((use, channel))
        if isinstance(op, LoopLike):
            self._enter_loop(op, entries)
        else:
            self._enter_blocks(op, entries)
        self._go_round(returns)

    def _enter_loop(self, loop: LoopLike, entries: Sequence[tuple[Use, Channel]]) -> None:
        buffers, liveness = self._buffers, self._liveness
        exclusive = {init: None for init, channel in entries if not liveness.written.isdisjoint(channel.targets)}
        for init, _ in entries:
            if init not in exclusive:
                buffers.keep(init, liveness.end[loop])
        written = [*exclusive, *(shared.init for shared in loop.shared())]
        buffers.write(written)
        for init in written:
            buffers.keep(init, liveness.end[loop])
        start = liveness.start[loop] + 1
        for init, channel in entries:
            type, keeps_shape = buffers.type(init), liveness.keeps_shape(channel)
            if not (init in exclusive and keeps_shape) and not can_cast(dense_type(type, type.space), type):
                type = any_layout(type)
            buffers.plan.casts[init] = type
            storage = Storage(start) if init in exclusive else buffers.place(init).storage
            self._carried[channel] = _Carried(start, type, Place.within(storage), init in exclusive, init)

    def _enter_blocks(self, branch: Operation, entries: Sequence[tuple[Use, Channel]]) -> None:
        buffers, liveness = self._buffers, self._liveness
        around = liveness.cycle_of[branch.parent]
        for use, channel in entries:
            if channel not in self._carried:
                start, type = liveness.defined_at(channel.targets[0]), buffers.type(use)
                self._carried[channel] = _Carried(
                    start, dense_type(type, type.space), Place.within(Storage(start)), True
                )
            buffers.require_type(use, self._carried[channel].type)
            storage = buffers.place(use).storage
            if storage.is_exposed or (around is not None and storage.born < around.start):
                buffers.copy(
                    use, Copy("its buffer outlives the loop of blocks that it enters", space_of=buffers.type(use))
                )
        buffers.write([use for use, _ in entries])
        for use, _ in entries:
            buffers.keep(use, liveness.end[buffers.function.body])
            self.lost_parameters |= buffers.place(use).storage.parameters

    def _go_round(self, returns: Sequence[tuple[Use, Channel]]) -> None:
        buffers = self._buffers
        # Storage already passed to a value that needs an exclusive buffer.
        given: set[tuple[Block | None, Storage]] = set()
        moving = []
        for use, channel in returns:
            carried = self._carried[channel]
            if carried.is_exclusive and carried.init is not None and self._liveness.keeps_shape(channel):
                is_in_place = buffers.place(use) == carried.place and can_cast(buffers.type(use), carried.type)
                carried.stays = is_in_place or not can_cast(dense_type(carried.type, carried.type.space), carried.type)
                if carried.stays and not is_in_place:
                    buffers.plan.copied_back[use] = carried.init
            if carried.stays:
                buffers.plan.casts[use] = carried.type
                given.add((channel.targets[0].block, carried.place.storage))
            else:
                moving.append((use, channel, carried))
        sharing = {self._carried[channel].place for _, channel in returns if not self._carried[channel].is_exclusive}
        for use, channel, carried in sorted(moving, key=lambda each: not each[2].is_exclusive):
            buffers.require_type(use, carried.type)
            place, block = buffers.place(use), channel.targets[0].block
            storage = place.storage
            if (block, storage) in given:
                buffers.copy(use, Copy("the loop would carry one buffer twice", space_of=carried.type))
            elif not self._may_go_round(use, place, carried, sharing):
                reason = f"it {storage.read_only}" if storage.read_only else "its buffer is from outside the loop"
                buffers.copy(use, Copy(f"the next trip may write it, and {reason}", space_of=carried.type))
            if carried.is_exclusive:
                given.add((block, buffers.place(use).storage))

    def _may_go_round(self, use: Use, place: Place, carried: _Carried, sharing: set[Place]) -> bool:
        storage = place.storage
        is_own = storage.born >= carried.start and not storage.is_exposed
        if carried.is_exclusive:
            return is_own and storage.read_only is None and not self._buffers.copies_everything
        return is_own or place in sharing or self._liveness.defined_at(use.value) < carried.start

    def leave_loop(self, loop: LoopLike) -> None:
        """Maps the loop arguments' storage, now out of scope, to the buffers that they may have aliased."""
        buffers = self._buffers
        for channel in filter(self._carried.__contains__, self._liveness.channels_of[loop]):
            carried = self._carried[channel]
            assert carried.init is not None
            carried.place.storage.merge(buffers.place(carried.init).storage)
            if carried.stays:
                self._after_loop[carried.place] = buffers.place(carried.init)
            else:
                for source in channel.sources:
                    carried.place.storage.merge(buffers.place(source).storage)

    def define(self, target: Value, channel: Channel) -> None:
        """Assigns a place to a block argument or a result."""
        buffers, carried = self._buffers, self._carried.get(channel)
        if carried is None:
            self.join(target, channel.sources)
        elif target.op is None:
            buffers.define(target, carried.place, carried.type)
        else:
            buffers.define(target, self._outside(carried.place), carried.type)

    def join(self, target: Value, sources: Sequence[Use]) -> None:
        buffers = self._buffers
        for source in sources:
            if buffers.type(source).space is not buffers.type(sources[0]).space:
                buffers.copy(source, Copy("it is in another memory space", space_of=buffers.type(sources[0])))
        type = common_type([buffers.type(source) for source in sources])
        buffers.plan.casts.update(dict.fromkeys(sources, type))
        place, *others = map(buffers.place, sources)
        if any(other != place for other in others):
            for other in others:
                place.storage.merge(other.storage)
            place = Place.within(place.storage)
        buffers.define(target, self._outside(place) if isinstance(target.op, LoopLike) else place, type)

    def _outside(self, place: Place) -> Place:
        """Translates a place inside a loop to what is known of it after the loop."""
        return self._after_loop.get(place) or Place.within(place.storage)
