"""The state of the in-place analysis, and its rule for a write."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from lowerdeck.dialects import bufferization
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.ir.interfaces import DestinationStyle
from lowerdeck.ir.operation import Operation, Use, Value
from lowerdeck.ir.types import AnyMemRefType
from lowerdeck.passes.bufferize.conflicts import Conflicts
from lowerdeck.passes.bufferize.contracts import Setting
from lowerdeck.passes.bufferize.layouts import can_cast, dense_type
from lowerdeck.passes.bufferize.liveness import Liveness, Read
from lowerdeck.passes.bufferize.places import Holder, Place, Storage, Window
from lowerdeck.passes.bufferize.plan import Copy, Plan

READ_LATER = "its old contents are read later"
_EVERYTHING = Copy("copy-before-write copies every tensor that is written")


class Buffers:
    """The place and the type of each tensor that the sweep has passed.

    `copied_views` are slices that an earlier sweep chose to copy. If `may_copy_views`, this sweep adds to `wishes` each
    further slice that is cheaper to copy than the whole written tensor; its plan must then be discarded.
    """

    def __init__(
        self,
        function: FunctionLike,
        setting: Setting,
        liveness: Liveness,
        copied_views: dict[Value, Copy],
        *,
        copies_everything: bool,
        may_copy_views: bool,
    ) -> None:
        self.function, self.setting, self.liveness = function, setting, liveness
        self.copies_everything, self._may_copy_views = copies_everything, may_copy_views
        self.plan = Plan(copied_views=copied_views)
        self.conflicts = Conflicts(liveness)
        self.places: dict[Value | Use, Place] = {}  # a use has an entry if it is copied
        self.wishes: dict[Value, Copy] = {}
        self.written_parameters: set[int] = set()

    def place(self, use: Use) -> Place:
        return self.places.get(use) or self.places[use.value]

    def type(self, use: Use) -> AnyMemRefType:
        type, copy = self.plan.types[use.value], self.plan.copies.get(use)
        return type if copy is None else dense_type(type, (copy.space_of or type).space)

    def new_place(self, op: Operation, read_only: str | None = None) -> Place:
        return Place.within(Storage(self.liveness.start[op], read_only))

    def define(self, value: Value, place: Place, type: AnyMemRefType) -> None:
        self.places[value], self.plan.types[value] = place, type
        if reads := self.liveness.reads(value):
            place.storage.holders.append(Holder(place, reads))

    def keep(self, use: Use, until: int) -> None:
        """Keeps an operand's buffer from being overwritten before that position."""
        place = self.place(use)
        place.storage.holders.append(Holder(place, [Read(until, until, use)]))

    def copy(self, use: Use, why: Copy) -> None:
        self.plan.copies[use] = why._replace(keeps_contents=self.liveness.is_read(use))
        self.places[use] = self.new_place(use.op)

    def require_type(self, use: Use, type: AnyMemRefType) -> None:
        """Casts the operand to a type, copying it first if its layout may differ."""
        if not can_cast(self.type(use), type):
            self.copy(use, Copy(f"a {type} is needed, and it is in a {self.type(use)}", space_of=type))
            if not can_cast(self.type(use), type):
                raise use.op.error(f"needs a {type}, which is not the layout of a new buffer", code="unsupported")
        self.plan.casts[use] = type

    def write(self, uses: Sequence[Use]) -> None:
        """Decides in-place or copy for each operand that one op overwrites."""
        pending = set(uses)
        taken: dict[Storage, list[Place]] = {}
        for use in uses:
            if use not in self.plan.copies:
                place = self.place(use)
                others = taken.setdefault(place.storage, [])
                if any(map(place.may_overlap, others)):
                    self.copy(use, Copy("the op also writes to that buffer through another operand"))
                elif self.write_part(use, None, pending):
                    others.append(place)
            pending.discard(use)

    def write_part(self, use: Use, window: Window | None, ignored: Collection[Use]) -> bool:
        """Returns whether a write to a window, or to the whole tensor, is in place. Reads by `ignored` do not count."""
        place = self.place(use)
        obstacle = self._obstacle(use, place if window is None else place.part(window), ignored)
        if obstacle is None:
            self.written_parameters |= place.storage.parameters
        else:
            self.copy(use, obstacle)
        return obstacle is None

    def _obstacle(self, use: Use, written: Place, ignored: Collection[Use]) -> Copy | None:
        op, liveness, storage = use.op, self.liveness, written.storage
        cycle = liveness.cycle_of[op.parent]
        if self.copies_everything and not isinstance(op, bufferization.MaterializeInDestinationOp):
            return _EVERYTHING
        if storage.read_only is not None:
            return Copy(f"it {storage.read_only}")
        if cycle is not None and cycle.parallel is not None and storage.born < cycle.parallel.start:
            return Copy("the trips of a parallel loop would share its buffer")
        if any(storage.born < liveness.carried_by.get(result, 0) for result in liveness.continuations(use)):
            return Copy("the result goes on to the loop's next trip, which writes the same buffer again")

        def is_harmless(other: Use) -> bool:
            return other in ignored or other in self.plan.copies or self._is_elementwise(other, use)

        def is_spared(holder: Holder, read: Read) -> bool:
            window = self.place(use).window_towards(holder.place)
            if window is None or not (self._may_copy_views and liveness.is_read(use)):
                return False
            self.wishes.setdefault(window.op.part, Copy("the tensor that it is cut from is then overwritten", use))
            return True

        read = self.conflicts.find(written, liveness.start[op], is_harmless, is_spared)
        return None if read is None else Copy(READ_LATER, read.use)

    def _is_elementwise(self, source: Use, destination: Use) -> bool:
        op = source.op
        if not (isinstance(op, DestinationStyle) and op.is_elementwise(source.position, destination.position)):
            return False
        # Equal maps imply equal shapes, so in equal places the same indices address the same element.
        return self.place(source) == self.place(destination)
