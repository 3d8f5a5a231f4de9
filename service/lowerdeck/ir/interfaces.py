"""What a pass may ask an op, whatever its dialect. A definition inherits the interfaces that it has.

Effects are not here, since every op has them: see `Operation.effects` and `Operation.effect_on`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.operation import Effect, Operation, Use, Value


class ViewLike(Operation):
    """An op whose results give access to the memory of its operands."""

    __slots__ = ()

    keeps_shape: ClassVar[bool] = False  # each element has the same subscripts in the view as in its source

    def views(self) -> Sequence[tuple[Value, Use]]:
        """Each result that is a view, with the operand that it is a view of."""
        return ((self.results[0], Use(self, 0)),)


def viewed(value: Value) -> Value | None:
    """The source of `value` if it is a view, else None."""
    if not isinstance(value.op, ViewLike):
        return None
    return next((source.value for view, source in value.op.views() if view is value), None)


class AllocationLike(Operation):
    """An op whose first result is new memory, which aliases nothing that existed before."""

    __slots__ = ()

    is_on_stack: ClassVar[bool] = False


class ElementAccess(Operation):
    """An op that loads or stores one element of a buffer."""

    __slots__ = ()

    @property
    def accessed(self) -> Use:
        """The buffer operand. The op's effect on it distinguishes a load from a store."""
        return Use(self, 0 if self.results else 1)


class ExplicitExtent(Operation):
    """An op that never reads the sizes of its buffer: its own operands and types say how much of it is used."""

    __slots__ = ()


class DestinationStyle(Operation):
    """An op whose tensor results are updated copies of some of its operands, so that it may work in place."""

    __slots__ = ()

    @abstractmethod
    def destinations(self) -> Sequence[Use]:
        """The destination operand tied to each result. Empty if the op writes to buffers."""

    def is_elementwise(self, source: int, destination: int) -> bool:
        """Whether each element of one operand is read only to compute the same element of the other."""
        return False


def destination_of(value: Value) -> Use | None:
    op = value.op
    if not isinstance(op, DestinationStyle):
        return None
    return next((use for result, use in zip(op.results, op.destinations(), strict=False) if result is value), None)


class Tileable(Operation):
    """An op with an iteration space, of which a part can be computed alone. `passes/linalg/tiling/` makes the tiles."""

    __slots__ = ()

    @abstractmethod
    def iterators(self) -> Sequence[str]:
        """For each loop of the space, outermost first, "parallel" or "reduction"."""


class Undefined(Operation):
    """An op that makes a tensor of some shape, whose elements may be unspecified."""

    __slots__ = ()

    @property
    def has_contents(self) -> bool:
        return False


class IndexedAccess(Operation):
    """An op that reads or writes a memref at subscripts: one element, or a vector of consecutive elements.

    The indices are the operands after the buffer.
    """

    __slots__ = ()

    @property
    def buffer(self) -> Use:
        return next(Use(self, position) for position in range(len(self.operands)) if self.effect_on(position))

    @property
    def index_operands(self) -> Sequence[Value]:
        return self.operands[self.buffer.position + 1 :]

    @property
    def subscript_map(self) -> AffineMap | None:
        """The map from the indices to the subscripts, or None if the indices are the subscripts."""
        return None

    @property
    def moved(self) -> Value:
        """The element or vector that the op loads or stores."""
        return (self.results or self.operands)[0]


class CallLike(Operation):
    """An op that runs a function. The callee can use its operands only until it returns them or stores them."""

    __slots__ = ()


class NestedEffects(Operation):
    """An op whose only effects are those of the ops in its regions."""

    __slots__ = ()

    effects = Effect.NESTED

    def is_speculatable_itself(self) -> bool:
        """Whether the op is speculatable, provided that all the ops in its regions are."""
        return False

    def is_speculatable(self) -> bool:
        return speculatable(self, {})


def speculatable(op: Operation, known: dict[Operation, bool]) -> bool:
    """`op.is_speculatable()`, memoized in `known`, so that asking at each level of a nest takes linear time."""
    if not isinstance(op, NestedEffects):
        return op.is_speculatable()
    if op not in known:
        known[op] = op.is_speculatable_itself() and all(speculatable(inner, known) for inner in op.children())
    return known[op]


@dataclass(eq=False, slots=True)
class Channel:
    """One value that control flow passes along: each of `targets` holds what came from one of `sources`.

    Removing all of them together leaves the IR valid.
    """

    targets: list[Value]
    sources: list[Use] = field(default_factory=list)

    def incoming(self) -> set[Value]:
        """The sources, except those that only pass one of the channel's own targets back in."""
        return {source.value for source in self.sources}.difference(self.targets)


class RegionExit(Operation):
    """A terminator that passes its operands to its parent op."""

    __slots__ = ()

    effects = Effect.NONE
    is_terminator = True


class RegionBranch(NestedEffects):
    """An op that passes control and values into and out of its regions.

    Unless it is a loop, it runs at most one of them, once, and its results are what that region's exit passes.
    """

    __slots__ = ()

    def channels(self) -> Iterator[Channel]:
        ends = [block.terminator for region in self.regions for block in region.blocks]
        exits = [end for end in ends if isinstance(end, RegionExit)]
        for position, result in enumerate(self.results):
            yield Channel([result], [Use(end, position) for end in exits])


class LoopRange(NamedTuple):
    """An induction variable counts from `lower` to below `upper`. None stands for a bound that needs a map."""

    variable: Value
    lower: int | Value | None
    upper: int | Value | None
    step: int | Value


class Carried(NamedTuple):
    """A loop-carried value."""

    init: Use
    argument: Value
    yielded: Use
    result: Value


class Shared(NamedTuple):
    """A shared output: a tensor of which each iteration of a parallel loop writes a part."""

    init: Use
    argument: Value
    result: Value


class LoopLike(RegionBranch):
    """An op that may run each of its regions any number of times."""

    __slots__ = ()

    is_parallel: ClassVar[bool] = False  # its iterations may run in any order, or concurrently

    @abstractmethod
    def ranges(self) -> Sequence[LoopRange]:
        """One for each induction variable, outermost first."""

    def carried(self) -> Sequence[Carried]:
        """The loop-carried values.

        Only a sequential loop with one region has any: a parallel loop's results are reductions or shared outputs.
        """
        if self.is_parallel:
            return ()
        body, count = self.regions[0].entry, len(self.results)
        first_init, first_argument = len(self.operands) - count, len(body.args) - count
        return [
            Carried(Use(self, first_init + i), body.args[first_argument + i], Use(body.terminator, i), result)
            for i, result in enumerate(self.results)
        ]

    def shared(self) -> Sequence[Shared]:
        return ()

    def channels(self) -> Iterator[Channel]:
        for each in self.carried():
            yield Channel([each.argument, each.result], [each.init, each.yielded])

    def constant_trip_count(self) -> int | None:
        """How often the body runs, over all dimensions; None if that is known only at run time."""
        return None
