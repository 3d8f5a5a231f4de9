"""Read-after-write conflict detection: whether an in-place write would clobber data that is read later."""

from __future__ import annotations

from collections.abc import Callable

from lowerdeck.dialects import tensor
from lowerdeck.ir.operation import Use, Value
from lowerdeck.passes.bufferize.liveness import Liveness, Read
from lowerdeck.passes.bufferize.places import Holder, Place, Window

# Bounds on the work for one write, which keep the analysis linear. Past them the write is taken to conflict.
_MAX_STEPS = 256
_MAX_INSERTIONS = 8  # consecutive insertions through which a window is followed


class Conflicts:
    """Finds conflicts. Writes must be queried in timeline order."""

    def __init__(self, liveness: Liveness) -> None:
        self._liveness = liveness
        self._windows: dict[tensor.SliceOp, Window] = {}
        self.alternatives: list[range] = []  # positions ahead that lie in other branches than the current one

    def frame(self, value: Value) -> object:
        """A key that is equal for values known to have the same shape."""
        source = self._liveness.shape_source(value)
        type = tensor.tensor_type(source)
        return type.shape if type.has_static_shape else source

    def window(self, op: tensor.SliceOp) -> Window:
        if op not in self._windows:
            self._windows[op] = Window.of(op, self.frame(op.whole))
        return self._windows[op]

    def find(
        self, written: Place, now: int, is_harmless: Callable[[Use], bool], is_spared: Callable[[Holder, Read], bool]
    ) -> Read | None:
        """Returns a read that conflicts with the write at position `now`, if any.

        `is_harmless` is called on the writing op's own operands. `is_spared` may exempt a conflicting holder.
        """
        holders, steps = written.storage.holders, 0
        for index in reversed(range(len(holders))):
            holder = holders[index]
            if holder.reads[-1].until < now:
                holders[index] = holders[-1]
                holders.pop()
                continue
            if (steps := steps + 1) > _MAX_STEPS:
                return holder.reads[-1]
            window = holder.place.window_towards(written)
            for read in reversed(holder.reads) if holder.place.may_overlap(written) else ():
                if read.until < now:
                    break
                if (steps := steps + 1) > _MAX_STEPS:
                    return read
                if self._is_spoiled(read, window, now, is_harmless):
                    if not is_spared(holder, read):
                        return read
                    break
        return None

    def _is_spoiled(self, read: Read, window: Window | None, now: int, is_harmless: Callable[[Use], bool]) -> bool:
        """Whether the write clobbers data that is read. `window` is the part written, or None if it may be all."""
        repeats = read.cycle is not None and read.cycle.holds(now)
        if not repeats and (is_harmless(read.use) if read.at == now else self._is_in_other_branch(read)):
            return False
        return window is None or not self._skips(read.use, window, 0 if repeats else _MAX_INSERTIONS)

    def _is_in_other_branch(self, read: Read) -> bool:
        return any(read.at in positions for positions in self.alternatives)

    def _skips(self, use: Use, window: Window, insertions: int) -> bool:
        """Whether a use reads nothing in the window. In a later iteration, equal operands may mean another window."""
        op = use.op
        if isinstance(op, tensor.ExtractSliceOp):
            return self.window(op).is_disjoint(window)
        if not (insertions and isinstance(op, tensor.SliceInsertion) and use.position == 1):
            return False
        if self.window(op) == window:
            return True
        if not op.results or len(op.results[0].uses) > 2:
            return False
        later = filter(self._liveness.is_read, op.results[0].operand_uses())
        return all(self._skips(each, window, insertions - 1) for each in later)
