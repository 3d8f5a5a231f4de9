"""Estimates the work of a loop, in operations on one element, and from that the tasks that it is worth."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from lowerdeck.dialects import arith, func
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.interfaces import LoopLike, LoopRange
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import MemRefType, VectorType
from lowerdeck.passes.threads.tasks import MAX_TASKS, Range, Splitter

Work: TypeAlias = Counter[tuple[Range, ...]]
"""A polynomial: each coefficient is multiplied by the trip counts of some ranges that are known only at run time."""

_TASK_WORK = 2**16  # a few microseconds, once vectorised
_LEAST_TASKS = 4  # Less work than this takes no longer than moving its data to another core.
_MOST_WORK = MAX_TASKS * _TASK_WORK
_GUESSED_TRIPS = 256  # Too high a guess costs a microsecond, and too low a guess costs the threads.
_SLOW_OP = 16
_DIVISIONS = (arith.DivFOp, arith.RemFOp, arith.DivSIOp, arith.DivUIOp, arith.RemSIOp, arith.RemUIOp)
_MAX_HOISTED_DEPTH = 4


def may_pay(work: Work) -> bool:
    return any(work) or work[()] >= _LEAST_TASKS * _TASK_WORK


def repeated(work: Work, ranges: Sequence[Range]) -> Work:
    factor = math.prod(each.trips for each in ranges if each.trips is not None)
    dynamic = tuple(each for each in ranges if each.trips is None)
    return +Counter({(*dynamic, *key): min(amount * factor, _MOST_WORK) for key, amount in work.items()})


class Estimator:
    def __init__(self, symbols: SymbolTables) -> None:
        self._symbols = symbols
        self._functions: dict[Operation | None, int] = {}

    def of_regions(self, root: Operation) -> Work:
        """Of one run of all that is inside the op."""
        return self._inside(root, root)

    def guess(self, function: Operation) -> int:
        """The work of one call, where nothing is known of its arguments."""
        return min(
            sum(amount * _GUESSED_TRIPS ** len(key) for key, amount in self.of_regions(function).items()), _MOST_WORK
        )

    def _inside(self, parent: Operation, root: Operation) -> Work:
        work: Work = Counter()
        for op in parent.children():
            if not op.regions:
                work[()] += self._cost(op)
            elif isinstance(op, LoopLike):
                ranges = [_range_ahead_of(root, each) for each in op.ranges()] or [Range(0, _GUESSED_TRIPS)]
                work += repeated(self._inside(op, root), ranges)
            else:
                work += self._inside(op, root)
        return work

    def _cost(self, op: Operation) -> int:
        if isinstance(op, func.CallOp):
            callee = self._symbols.lookup(op, op.callee)
            if callee is not None and callee not in self._functions:
                self._functions[callee] = 0  # It may be recursive.
                self._functions[callee] = self.guess(callee)
            return 1 + self._functions.get(callee, 0)
        if op.is_terminator or op.constant_value() is not None:
            return 0
        types = (*op.operand_types, *op.result_types)
        if op.effects == Effect.READ | Effect.WRITE and all(isinstance(type, MemRefType) for type in types):  # a copy
            return math.prod(
                _GUESSED_TRIPS if size is None else size for size in op.operands[0].type_as(MemRefType).shape
            )
        lanes = max((type.size for type in types if isinstance(type, VectorType)), default=1)
        return lanes * (_SLOW_OP if op.dialect == "math" or isinstance(op, _DIVISIONS) else 1)


def _range_ahead_of(root: Operation, loop: LoopRange) -> Range:
    """A range with about as many trips, whose bounds can be computed before `root` starts."""
    if loop.lower is None or loop.upper is None:
        return Range(0, _GUESSED_TRIPS)
    exact = Range(*(item if isinstance(item, int) else known(item) for item in (loop.lower, loop.upper, loop.step)))
    if all(isinstance(item, int) or _can_hoist(item, root, _MAX_HOISTED_DEPTH) for item in exact):
        return exact
    length = _tile_length(exact.lower, exact.upper)
    return Range(0, length, exact.step) if length and isinstance(exact.step, int) else Range(0, _GUESSED_TRIPS)


def _tile_length(lower: Mixed, upper: Mixed) -> int | None:
    """The most that a loop spans, if it ends a constant past its start, or at the lesser of that and another bound."""
    op = upper.op if isinstance(upper, Value) else None
    for end in map(known, op.operands) if isinstance(op, arith.MinSIOp | arith.MinUIOp) else (upper,):
        if isinstance(end, int):
            return end
        if isinstance(end.op, arith.AddIOp) and lower in end.op.operands:
            return next(filter(None, (operand.constant_int for operand in end.op.operands)), None)
    return None


def _is_inside(value: Value, root: Operation) -> bool:
    owner = None if value.block is None else value.block.parent_op
    return owner is root or (owner is not None and root in owner.ancestors())


def _can_hoist(value: Value, root: Operation, depth: int) -> bool:
    if not _is_inside(value, root):
        return True
    op = value.op
    if op is None or not depth or op.regions or op.effects is not Effect.NONE or not op.is_speculatable():
        return False
    return all(_can_hoist(operand, root, depth - 1) for operand in op.operands)


def tasks_for(work: Work, root: Operation, builder: Splitter) -> Mixed:
    """How many tasks the work of `root` is worth. The builder is ahead of it. An overflow only spoils the estimate."""
    copies = Cloner()

    def hoisted(item: Mixed) -> Mixed:
        if isinstance(item, int) or not _is_inside(item, root):
            return item
        if item not in copies.values:
            assert item.op is not None
            for operand in item.op.operands:
                hoisted(operand)
            builder.insert(copies.op(item.op))
        return copies.values[item]

    total: Mixed = 0
    for ranges, coefficient in work.items():
        term: Mixed = coefficient
        for each in ranges:
            term = builder.multiply(term, builder.trips(Range(*map(hoisted, each))))
        total = builder.add(total, term)
    tasks = builder.at_most(builder.quotient(total, _TASK_WORK), MAX_TASKS)
    return builder.if_below(tasks, _LEAST_TASKS, 1, tasks)
