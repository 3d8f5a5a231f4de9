"""Splits an iteration space into boxes, one for each task.

The boxes depend only on the loop's bounds, and never on the count of threads. So neither does any result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lowerdeck.analysis.call_graph import call_graph
from lowerdeck.dialects import arith, func, scf
from lowerdeck.dialects.loops import trip_count
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.attributes import UNIT
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.base import Context
from lowerdeck.passes.loops.affine_arithmetic import IndexRewriter

TASKS = "lowerdeck.tasks"
MAX_TASKS = 256
_ENOUGH_TASKS = 32  # With this many, no further dimension is split.
_ROW_PIECE = 64  # A piece of a row is a multiple of this, so that it is whole vectors and cache lines.
# A short dimension gains more from its constant bounds than it would from a split.
_SHORT, _SHORT_ROW = 8, 1024


class Range(NamedTuple):
    lower: Mixed
    upper: Mixed
    step: Mixed = 1

    @property
    def trips(self) -> int | None:
        return trip_count(*(item if isinstance(item, int) else None for item in self))


class Dimension(NamedTuple):
    """One that may be split. A row is a dimension along which the code is vectorised."""

    number: int
    range: Range
    is_row: bool


def wants_threads(context: Context) -> bool:
    """Whether `auto` makes tasks. Only a run has threads, and the run-time checks follow one thread."""
    return context.entry is not None and context.machine.opt_level > 0 and not context.has_checks


def is_task_loop(op: Operation) -> bool:
    return isinstance(op, scf.ParallelOp) and TASKS in op.attrs and len(op.step) == 1 and not op.results


def task_loop(builder: IndexRewriter, count: Mixed) -> scf.ParallelOp:
    """A loop over that many tasks, whose body holds only its terminator."""
    lower, upper, step = ([builder.index(item)] for item in (0, count, 1))
    body = Block([INDEX])
    Builder(builder.loc, body).insert(scf.ReduceOp(builder.loc))
    fields = {"lower_bound": lower, "upper_bound": upper, "step": step, "body": Region(body)}
    return builder.build(scf.ParallelOp, {TASKS: UNIT}, **fields)


def outside_tasks(root: Operation, symbols: SymbolTables) -> list[Operation]:
    """The ops that no task runs, parents first. Tasks within tasks would run in order anyway."""
    ops = root.walk()
    inside = {inner for op in ops if is_task_loop(op) for inner in op.walk()}
    pending = [symbols.lookup(op, op.callee) for op in inside if isinstance(op, func.CallOp)]
    graph = call_graph(root, symbols) if pending else {}
    while pending:
        if isinstance(function := pending.pop(), func.FuncOp) and function not in inside:
            inside.update(function.walk())
            pending += graph.get(function, ())
    return [op for op in ops if op not in inside]


class _Cut(NamedTuple):
    dimension: Dimension
    size: Mixed  # the trips of each piece but the last
    pieces: Mixed


class Splitter(IndexRewriter):
    """Its counts are unsigned, since a loop may span more than half of all indices."""

    def split(self, dimensions: Sequence[Dimension], wanted: Mixed) -> tuple[scf.ParallelOp, dict[int, Range]] | None:
        """Builds a loop of at most `wanted` tasks, and moves into it. Gives each task's range of the split dimensions.

        None if the space is known to be one box.
        """
        cuts = list(self._cuts(dimensions, wanted))
        if not cuts:
            return None
        loop = task_loop(self, self.product(cut.pieces for cut in cuts))
        self.move_to(loop.body.entry, loop.body.entry.last)
        rest: Mixed = loop.body.entry.args[0]
        ranges = {}
        for cut in reversed(cuts[1:]):
            ranges[cut.dimension.number] = self._piece(cut, self.emit(arith.RemUIOp, rest, cut.pieces))
            rest = self.quotient(rest, cut.pieces)
        return loop, {**ranges, cuts[0].dimension.number: self._piece(cuts[0], rest)}

    def _cuts(self, dimensions: Sequence[Dimension], wanted: Mixed) -> Iterator[_Cut]:
        """Outer dimensions first."""
        count: Mixed = 1
        for dimension in dimensions:
            known = dimension.range.trips
            if isinstance(count, Value) and known is not None and known < (_SHORT_ROW if dimension.is_row else _SHORT):
                continue
            if known in (0, 1) or (isinstance(count, int) and count >= _ENOUGH_TASKS):
                continue
            trips = self.trips(dimension.range)
            most = self.if_below(count, _ENOUGH_TASKS, self.quotient(wanted, self.at_least(count, 1)), 1)
            size = self.ceiling(trips, self.at_least(most, 1))
            if dimension.is_row:
                size = self.multiply(self.ceiling(size, _ROW_PIECE), _ROW_PIECE)
            size = self.at_least(size, 1)
            if (pieces := self.ceiling(trips, size)) != 1:
                yield _Cut(dimension, size, pieces)
                count = self.multiply(count, pieces)

    def _piece(self, cut: _Cut, number: Mixed) -> Range:
        lower, upper, step = whole = cut.dimension.range
        span = self.multiply(cut.size, step)
        start = self.add(lower, self.multiply(number, span))
        end = self.add(start, span)
        if not (step == 1 and isinstance(cut.size, int) and whole.trips and whole.trips % cut.size == 0):
            end = self.if_below(self.add(number, 1), cut.pieces, end, upper)
        return Range(start, end, step)

    def trips(self, range: Range) -> Mixed:
        if range.trips is not None:
            return range.trips
        lower, upper, step = range
        span = self.subtract(self.emit(arith.MaxSIOp, lower, upper), lower)
        return self.ceiling(span, self.at_least(step, 1))

    def if_below(self, item: Mixed, bound: Mixed, then: Mixed, otherwise: Mixed) -> Mixed:
        if isinstance(item, int) and isinstance(bound, int):
            return then if item < bound else otherwise
        is_below = arith.compare(self, "ult", self.index(item), self.index(bound))
        return self.like(arith.SelectOp, is_below, self.index(then), self.index(otherwise))

    def at_least(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        return self._fold(arith.MaxUIOp, max, lhs, rhs)

    def at_most(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        return self._fold(arith.MinUIOp, min, lhs, rhs)

    def ceiling(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        return lhs if rhs == 1 else self._fold(arith.CeilDivUIOp, lambda top, bottom: -(-top // bottom), lhs, rhs)

    def _fold(self, definition: type[Operation], fold: Callable[[int, int], int], lhs: Mixed, rhs: Mixed) -> Mixed:
        return fold(lhs, rhs) if isinstance(lhs, int) and isinstance(rhs, int) else self.emit(definition, lhs, rhs)
