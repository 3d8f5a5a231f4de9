"""Loops, branches and tasks, written as Python calls. What is known at compile time makes no op."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.dialects import arith, memref, scf
from lowerdeck.dialects.llvm.loop_annotations import ANNOTATION, loop_options
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.attributes import TRUE
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Region, Value, types_of
from lowerdeck.ir.types import I1, MemRefType
from lowerdeck.passes.loops.affine_arithmetic import IndexRewriter
from lowerdeck.passes.threads.tasks import task_loop

Values = Sequence[Value]
Condition = bool | Value

_MAX_TASKS = 64
_TASK_CYCLES = 16_000  # handing a task to a thread takes a few thousand
_STACK_BYTES = 16 * 1024
_ALIGNMENT = 64

# These loops have the form that they should have. LLVM would spend most of its time on unrolling and vectorising them.
_SHORT_TRIPS = 5
_SHORT = loop_options(ANNOTATION, isVectorized=TRUE)
_FINAL = loop_options(ANNOTATION, isVectorized=TRUE, unroll=loop_options("loop_unroll", disable=TRUE))


class Emitter(IndexRewriter):
    """Sizes, positions and counts are never negative."""

    def least(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        return min(lhs, rhs) if isinstance(lhs, int) and isinstance(rhs, int) else self.emit(arith.MinSIOp, lhs, rhs)

    def greatest(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        return max(lhs, rhs) if isinstance(lhs, int) and isinstance(rhs, int) else self.emit(arith.MaxSIOp, lhs, rhs)

    def pieces(self, size: Mixed, step: int) -> Mixed:
        return self.quotient(self.add(size, step - 1), step)

    def digits(self, number: Mixed, sizes: Sequence[Mixed]) -> list[Mixed]:
        """The position with this number in row-major order."""
        found = []
        for size in reversed(sizes[1:]):
            rest = self.quotient(number, self.greatest(size, 1))
            found.append(0 if size == 1 else self.subtract(number, self.multiply(rest, size)))
            number = rest
        return [0 if sizes[0] == 1 else number, *reversed(found)] if sizes else []

    def is_less(self, lhs: Mixed, rhs: Mixed) -> Condition:
        if isinstance(lhs, int) and isinstance(rhs, int):
            return lhs < rhs
        return arith.compare(self, "slt", self.index(lhs), self.index(rhs))

    def boolean(self, condition: Condition) -> Value:
        return arith.constant(self, -int(condition), I1) if isinstance(condition, bool) else condition

    def loop(
        self, start: Mixed, end: Mixed, step: int, body: Callable[[Mixed, Values], Values], carried: Values = ()
    ) -> Values:
        if isinstance(start, int) and isinstance(end, int) and end <= start + step:
            return body(start, carried) if start < end else carried
        made = self.insert(scf.ForOp.over(self.loc, self.index(start), self.index(end), self.index(step), carried))
        is_short = isinstance(start, int) and isinstance(end, int) and end - start <= _SHORT_TRIPS * step
        made.set_attr(ANNOTATION, _SHORT if is_short and carried else _FINAL)
        with self.at(made.body.entry):
            self.insert(scf.YieldOp(self.loc, body(made.induction_variable, made.iter_args)))
        return made.results

    def each(self, start: Mixed, end: Mixed, body: Callable[[Mixed], object], step: int = 1) -> None:
        def trip(position: Mixed, carried: Values) -> Values:
            body(position)
            return carried

        self.loop(start, end, step, trip)

    def choose(self, condition: Condition, then: Callable[[], Values], otherwise: Callable[[], Values]) -> Values:
        if isinstance(condition, bool):
            return then() if condition else otherwise()
        blocks = Block(), Block()
        for block, body in zip(blocks, (then, otherwise), strict=True):
            with self.at(block):
                end = self.insert(scf.YieldOp(self.loc, body()))
        return self.insert(
            scf.IfOp(self.loc, (condition,), types_of(end.operands), {}, list(map(Region, blocks)))
        ).results

    def when(self, condition: Condition, body: Callable[[], object], otherwise: Callable[[], object] = tuple) -> None:
        def without_results(action: Callable[[], object]) -> Values:
            action()
            return ()

        self.choose(condition, lambda: without_results(body), lambda: without_results(otherwise))

    def unless(self, condition: Condition, body: Callable[[], object]) -> None:
        self.when(condition, tuple, body)

    def tasks(self, count: Mixed, cycles_each: Mixed, body: Callable[[Mixed, Mixed], object]) -> None:
        """Shares `count` independent pieces of work out. `body` takes the start and the end of a range."""
        worth = self.quotient(self.multiply(count, self.least(cycles_each, _TASK_CYCLES)), _TASK_CYCLES)
        tasks = self.greatest(self.least(worth, _MAX_TASKS), 1)
        if tasks == 1:
            body(0, count)
            return
        if isinstance(tasks, int) and tasks != count:
            tasks -= tasks % 2
        block = task_loop(self, tasks).body.entry
        with self.at(block, block.last):
            ends = block.args[0], self.add(block.args[0], 1)
            body(*(end if tasks == count else self.quotient(self.multiply(end, count), tasks) for end in ends))


class Scratch:
    """Buffers for one task. Call `free` at its end."""

    def __init__(self, builder: Emitter) -> None:
        self._builder, self._stack_left = builder, _STACK_BYTES
        self._on_heap: list[Value] = []

    def allocate(self, count: Mixed, element: Type, element_bytes: int) -> Value:
        builder, flat = self._builder, MemRefType((None,), element)
        if isinstance(count, int) and count * element_bytes <= self._stack_left:
            self._stack_left -= count * element_bytes
            slot = builder.build(memref.AllocaOp, alignment=_ALIGNMENT, memref=MemRefType((count,), element))
            return builder.value(memref.CastOp, slot.results, flat)
        made = builder.build(memref.AllocOp, dynamic_sizes=[builder.index(count)], alignment=_ALIGNMENT, memref=flat)
        self._on_heap.append(made.memref)
        return made.memref

    def free(self) -> None:
        for buffer in self._on_heap:
            self._builder.insert(memref.DeallocOp(self._builder.loc, (buffer,)))
