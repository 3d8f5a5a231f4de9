"""Where a tensor's elements are: in which memory, and in which part of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor import SliceOp
from lowerdeck.ir.operation import Effect
from lowerdeck.passes.bufferize.liveness import Read

_MAX_INDEX_DEPTH = 3  # of the index arithmetic that is compared to tell that two windows are the same


@dataclass(frozen=True)
class Window:
    """A slice. `frame` stands for the shape that it is cut from; windows in different frames cannot be compared."""

    frame: object
    ranges: tuple[tuple[object, ...], ...]  # an offset, a size and a stride for each dimension
    op: SliceOp = field(compare=False)

    @staticmethod
    def of(op: SliceOp, frame: object) -> Window:
        ranges = zip(op.mixed_offsets, op.mixed_sizes, op.mixed_strides, strict=True)
        return Window(frame, tuple(tuple(map(_value_number, each)) for each in ranges), op)

    def is_disjoint(self, other: Window) -> bool:
        if self.frame != other.frame:
            return False
        spans = zip(map(_span, self.ranges), map(_span, other.ranges), strict=True)
        return any(a is not None and b is not None and (a.stop <= b.start or b.stop <= a.start) for a, b in spans)


def _value_number(item: Mixed, depth: int = _MAX_INDEX_DEPTH) -> object:
    """A key that is equal for items computed by the same ops from the same values."""
    if isinstance(item, int):
        return item
    op, constant = item.op, item.constant_int
    if constant is not None:
        return constant
    if op is None or not depth or op.effects is not Effect.NONE or op.regions or len(op.results) > 1:
        return item
    operands = tuple(_value_number(operand, depth - 1) for operand in op.operands)
    return type(op), frozenset(op.attrs.items()), op.operand_types, operands


def _span(numbers: tuple[object, ...]) -> range | None:
    offset, size, stride = numbers
    if isinstance(offset, int) and isinstance(size, int) and isinstance(stride, int) and stride > 0:
        return range(offset, offset + (size - 1) * stride + 1)
    return None


@dataclass(eq=False, slots=True)
class Storage:
    """An alias class of buffers. Union-find: only the root's fields are valid."""

    born: int  # the position of its earliest allocation
    read_only: str | None = None  # completes "because it ..."
    parameters: frozenset[int] = frozenset()
    is_exposed: bool = False  # the program also reaches it as a memref
    holders: list[Holder] = field(default_factory=list)
    parent: Storage | None = None

    def root(self) -> Storage:
        storage = self
        while storage.parent is not None:
            storage.parent = storage.parent.parent or storage.parent
            storage = storage.parent
        return storage

    def merge(self, other: Storage) -> None:
        kept, gone = self.root(), other.root()
        if kept is gone:
            return
        if len(kept.holders) < len(gone.holders):
            kept, gone = gone, kept
        gone.parent = kept
        kept.born = min(kept.born, gone.born)
        kept.read_only = kept.read_only or gone.read_only
        kept.parameters |= gone.parameters
        kept.is_exposed |= gone.is_exposed
        kept.holders += gone.holders
        gone.holders = []


class Place(NamedTuple):
    """Equal places hold the same elements in the same order. Those of different origins may overlap in any way."""

    memory: Storage
    origin: object
    windows: tuple[Window, ...] = ()

    @staticmethod
    def within(storage: Storage) -> Place:
        """An unknown place within this storage."""
        return Place(storage, object())

    @property
    def storage(self) -> Storage:
        return self.memory.root()

    def part(self, window: Window) -> Place:
        return Place(self.memory, self.origin, (*self.windows, window))

    def may_overlap(self, other: Place) -> bool:
        if self.origin is not other.origin:
            return self.storage is other.storage
        for mine, theirs in zip(self.windows, other.windows, strict=False):
            if mine != theirs:
                return not mine.is_disjoint(theirs)
        return True

    def window_towards(self, inner: Place) -> Window | None:
        """The next window on the way from this place to a part of it."""
        depth = len(self.windows)
        is_inside = self.origin is inner.origin and len(inner.windows) > depth and inner.windows[:depth] == self.windows
        return inner.windows[depth] if is_inside else None


class Holder(NamedTuple):
    """A place whose contents are live until the last of `reads`."""

    place: Place
    reads: list[Read]
