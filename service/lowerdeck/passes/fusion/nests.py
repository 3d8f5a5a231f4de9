"""Loop nests as fusion sees them.

Subscripts name loops and not their positions, so a loop can be split, shared or dropped without renumbering any.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineExpr, AffineOperator
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Operation, Value


@dataclass(eq=False, slots=True)
class Loop:
    """Counts from 0 to below `size`. Two loops that span one axis of some tensor have the same size."""

    size: Mixed
    is_reduction: bool = False
    axes: set[Hashable] = field(default_factory=set)

    def has_size_of(self, other: Loop) -> bool:
        return self.size == other.size or not self.axes.isdisjoint(other.axes)


def static_trips(loops: Iterable[Loop]) -> int | None:
    sizes = [loop.size for loop in loops]
    static = [size for size in sizes if isinstance(size, int)]
    return math.prod(static) if len(static) == len(sizes) else None


def likely_trips(loops: Iterable[Loop]) -> int:
    """For choices that are right either way. A size that is not known is taken to be large."""
    return math.prod(loop.size if isinstance(loop.size, int) else 512 for loop in loops)


class Linear:
    """A constant plus multiples of loops."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: Mapping[Loop, int] | None = None, constant: int = 0) -> None:
        self.terms = {loop: factor for loop, factor in (terms or {}).items() if factor}
        self.constant = constant

    @staticmethod
    def of_expr(expr: AffineExpr, dims: Sequence[Linear]) -> Linear:
        """`expr` must be linear."""

        def combine(operator: AffineOperator, lhs: Linear, rhs: Linear) -> Linear:
            return lhs + rhs if operator == "+" else lhs * rhs.constant

        return expr.evaluate(dims, (), lambda number: Linear(None, number), combine)

    def to_expr(self, dims: Mapping[Loop, int]) -> AffineExpr:
        """A loop that is not in `dims` counts as 0."""
        expr: AffineExpr = AffineConstant(0)
        for position, factor in sorted((dims[loop], factor) for loop, factor in self.terms.items() if loop in dims):
            expr += AffineDim(position) * factor
        return expr + self.constant

    @property
    def loop(self) -> Loop | None:
        """The loop that is the whole sum, if there is one."""
        return next(iter(self.terms)) if list(self.terms.values()) == [1] and not self.constant else None

    @property
    def digits(self) -> list[Loop] | None:
        """Its loops, innermost first, if it counts through 0, 1, 2... as they run: `32 * i + j` with j below 32."""
        ordered, weight = sorted(self.terms, key=self.terms.__getitem__), 1
        for loop in ordered:
            if self.terms[loop] != weight:
                return None
            weight = weight * loop.size if isinstance(loop.size, int) else 0
        return None if self.constant else ordered

    def substitute(self, values: Mapping[Loop, Linear]) -> Linear:
        parts = (
            values[loop] * factor if loop in values else Linear({loop: factor}) for loop, factor in self.terms.items()
        )
        return sum(parts, Linear(None, self.constant))

    def __add__(self, other: Linear) -> Linear:
        terms = {loop: self.terms.get(loop, 0) + other.terms.get(loop, 0) for loop in self.terms | other.terms}
        return Linear(terms, self.constant + other.constant)

    def __mul__(self, number: int) -> Linear:
        return Linear({loop: factor * number for loop, factor in self.terms.items()}, self.constant * number)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Linear) and (self.constant, self.terms) == (other.constant, other.terms)

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))


class Access(NamedTuple):
    """An element of a tensor or a buffer. With no array, it is the value of its one subscript."""

    array: Value | None
    subscripts: tuple[Linear, ...]

    @property
    def loops(self) -> set[Loop]:
        return {loop for subscript in self.subscripts for loop in subscript.terms}

    def substitute(self, values: Mapping[Loop, Linear]) -> Access:
        return Access(self.array, tuple([subscript.substitute(values) for subscript in self.subscripts]))


@dataclass(eq=False)
class Nest:
    """Each trip reads elements, runs `body` on them, and writes what that yields.

    `reads` and `writes` are keyed by the body's arguments. That of a write is the element which it replaces.
    """

    loc: Location
    loops: list[Loop]
    body: Block
    reads: dict[Value, Access]
    writes: dict[Value, Access]

    @property
    def yielded(self) -> tuple[Value, ...]:
        return self.body.terminator.operands

    @property
    def ops(self) -> list[Operation]:
        return self.body.ops[:-1]

    @property
    def reductions(self) -> list[Loop]:
        return [loop for loop in self.loops if loop.is_reduction]

    @property
    def parallel(self) -> list[Loop]:
        return [loop for loop in self.loops if not loop.is_reduction]

    def element(self, access: Access, like: Value) -> Value:
        """The argument that reads `access`, which is added if there is none."""
        argument = next((argument for argument, read in self.reads.items() if read == access), None)
        if argument is None:
            self.reads[argument := self.body.add_argument(like.type)] = access
        return argument

    def substitute(self, values: Mapping[Loop, Linear]) -> None:
        """Each of these loops is replaced by the loops of its value, outermost first."""
        self.loops = replaced(self.loops, values)
        for accesses in (self.reads, self.writes):
            accesses.update({argument: access.substitute(values) for argument, access in accesses.items()})

    def needed_for(self, values: Iterable[Value]) -> tuple[list[Operation], set[Value]]:
        """The ops that compute these values, in order, and all the values that they involve."""
        needed, ops = set(values), []
        for op in reversed(self.ops):
            if not needed.isdisjoint(op.results):
                needed.update(op.operands)
                ops.append(op)
        return ops[::-1], needed

    def loops_behind(self, value: Value) -> set[Loop]:
        """The loops along which a value of the body changes."""
        _, needed = self.needed_for([value])
        return {loop for argument, read in self.reads.items() if argument in needed for loop in read.loops}

    def captured(self) -> Iterator[Value]:
        """The values from outside that the body uses."""
        return (value for op in self.body.ops for value in op.operands if value.block is not self.body)

    def prune(self) -> None:
        """Drops the ops and the reads that nothing needs."""
        for op in reversed(self.ops):
            if not any(result.uses for result in op.results):
                op.erase()
        self.reads = {argument: read for argument, read in self.reads.items() if argument.uses}


def replaced(loops: Iterable[Loop], values: Mapping[Loop, Linear]) -> list[Loop]:
    def parts(loop: Loop) -> list[Loop]:
        terms = values[loop].terms if loop in values else {loop: 1}
        return sorted(terms, key=terms.__getitem__, reverse=True)

    return [part for loop in loops for part in parts(loop)]


@dataclass(eq=False)
class Kernel:
    """For each row, the stages run in turn. `rows` are parallel loops that all of them have.

    The last stage writes the kernel's outputs. Any other array that is written is a temporary.
    """

    rows: list[Loop]
    stages: list[Nest]
    is_relaxed: bool = False

    @property
    def loc(self) -> Location:
        return self.stages[-1].loc

    @property
    def outputs(self) -> list[Value]:
        return [write.array for write in self.stages[-1].writes.values() if write.array is not None]

    @property
    def written(self) -> list[Value]:
        arrays = (write.array for stage in self.stages for write in stage.writes.values())
        return [array for array in dict.fromkeys(arrays) if array is not None]

    @property
    def inputs(self) -> list[Value]:
        written = self.written
        arrays = (read.array for stage in self.stages for read in stage.reads.values())
        return [array for array in dict.fromkeys(arrays) if array is not None and array not in written]

    def own_loops(self, stage: Nest) -> list[Loop]:
        """The stage's loops inside a row: the parallel ones, and then the reductions."""
        return [loop for loop in stage.parallel if loop not in self.rows] + stage.reductions

    def substitute(self, values: Mapping[Loop, Linear]) -> None:
        self.rows = replaced(self.rows, values)
        for stage in self.stages:
            stage.substitute(values)

    def split(self, loop: Loop, inner_size: int) -> None:
        """Makes two loops of one, whose size is a multiple of `inner_size`."""
        assert isinstance(loop.size, int)
        outer, inner = Loop(loop.size // inner_size, loop.is_reduction), Loop(inner_size, loop.is_reduction)
        self.substitute({loop: Linear({outer: inner_size, inner: 1})})
