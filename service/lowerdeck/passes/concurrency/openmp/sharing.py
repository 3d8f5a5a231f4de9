"""Worksharing and reductions.

A loop is cut into pieces by its trip count alone, and each thread takes a run of them. Each piece reduces into a
partial result of its own, and those are combined in order. So a sum of floats does not depend on the team's size.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from lowerdeck.dialects import arith, omp
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.operation import Value, replace_all_uses
from lowerdeck.ir.types import I64, IntegerType
from lowerdeck.passes.concurrency.openmp.builder import TeamBuilder
from lowerdeck.passes.threads.tasks import MAX_TASKS, Range


class Privates:
    """A thread's copies of the variables that a construct reduces into. They replace its region's arguments."""

    def __init__(self, op: omp.Reducing, b: TeamBuilder) -> None:
        self._b, self._variables, self._declarations = b, op.variables, op.declarations(b.symbols)
        self.types = [declaration.type for declaration in self._declarations]
        self.addresses = [b.cv.stack_slot(type) for type in self.types]
        replace_all_uses(op.regions[0].entry.args, self.addresses)

    def reset(self) -> None:
        b = self._b
        for declaration, variable, address in zip(self._declarations, self._variables, self.addresses, strict=True):
            type, region = declaration.type, declaration.initializer
            original = b.cv.load(variable, type) if region.entry.args[0].uses else b.cv.poison(type)
            (identity,) = b.inline(Cloner().region(region), [original], [type])
            b.cv.store(identity, address)

    def add_to_variables(self, addresses: Sequence[Value]) -> None:
        b = self._b
        for declaration, variable, address in zip(self._declarations, self._variables, addresses, strict=True):
            pair = [b.cv.load(each, declaration.type) for each in (variable, address)]
            (combined,) = b.inline(Cloner().region(declaration.combiner), pair, [declaration.type])
            b.cv.store(combined, variable)

    def finish(self, *, waits: bool) -> None:
        if self.addresses:
            with in_turn(self._b):
                self.add_to_variables(self.addresses)
        elif waits:
            self._b.barrier()


@contextmanager
def in_turn(b: TeamBuilder) -> Iterator[None]:
    """Code that the threads run one after another, by their numbers. It ends with a barrier."""
    thread = b.thread()
    with b.loop(0, b.team_size()) as turn:
        with b.when("eq", turn, thread):
            yield
        b.barrier()


def expand_sections(op: omp.SectionsOp, b: TeamBuilder) -> None:
    privates, thread, size = Privates(op, b), b.thread(), b.team_size()
    privates.reset()
    for number, section in enumerate(op.body.entry.ops[:-1]):
        with b.when("eq", b.emit(arith.RemUIOp, number, size), thread):
            b.inline(section.regions[0], privates.addresses)
    privates.finish(waits=not op.nowait)


def expand_loop(op: omp.WsloopOp, b: TeamBuilder) -> None:
    """Every schedule is static: chunks go round the team, and without a chunk size a thread has one range."""
    nest, privates, thread, size = _Nest(op, b), Privates(op, b), b.thread(), b.team_size()
    piece = b.at_least(b.pieces(nest.trips, MAX_TASKS) if op.chunk is None else b.to_index(op.chunk), 1)
    pieces = b.pieces(nest.trips, piece)

    def run(first: Mixed, end: Mixed) -> None:
        nest.run(b.multiply(first, piece), b.at_most(b.multiply(end, piece), nest.trips))

    if op.chunk is not None:
        privates.reset()
        with b.loop(thread, pieces, size) as number:
            run(number, b.add(number, 1))
        privates.finish(waits=not op.nowait)
        return
    first, end = (b.quotient(b.multiply(pieces, each), size) for each in (thread, b.add(thread, 1)))
    if not privates.addresses:
        run(first, end)
        privates.finish(waits=not op.nowait)
        return
    tables = [(b.cv.stack_slot(type, MAX_TASKS), type) for type in privates.types]

    def partials(number: Mixed) -> list[Value]:
        position = b.from_index(number, I64)
        return [b.cv.gep(table, type, position) for table, type in tables]

    with b.loop(first, end) as number:
        privates.reset()
        run(number, b.add(number, 1))
        for address, type, partial in zip(privates.addresses, privates.types, partials(number), strict=True):
            b.cv.store(b.cv.load(address, type), partial)
    with in_turn(b), b.loop(first, end) as number:
        privates.add_to_variables(partials(number))


class _Nest:
    def __init__(self, loop: omp.WsloopOp, b: TeamBuilder) -> None:
        op = loop.body.entry.first
        assert isinstance(op, omp.LoopNestOp)
        self._op, self._b, self._type = op, b, op.operands[0].type_as(IntegerType)
        if self._type.width > I64.width:
            raise op.error(f"counts in {self._type}, which is wider than 64 bits", code="unsupported")
        self._ranges = [tuple(map(b.to_index, each)) for each in zip(*op.groups, strict=True)]
        self._counts = [self._count(*each) for each in self._ranges]
        self.trips = b.product(self._counts[: op.collapse])

    def _count(self, lower: Mixed, upper: Mixed, step: Mixed) -> Mixed:
        b = self._b
        descends = arith.compare(b, "slt", b.index(step), b.index(0))
        low, high, stride = (
            b.like(arith.SelectOp, descends, b.index(down), b.index(up))
            for up, down in ((lower, upper), (upper, lower), (step, b.subtract(0, step)))
        )
        if not self._op.is_inclusive:
            return b.trips(Range(low, high, stride))
        count = b.add(b.quotient(b.subtract(high, low), b.at_least(stride, 1)), 1)
        return b.like(arith.SelectOp, arith.compare(b, "sle", low, high), b.index(count), b.index(0))

    def run(self, start: Mixed, end: Mixed) -> None:
        """Moves the body into loops over a range of the shared iterations."""
        b, shared = self._b, self._op.collapse
        with ExitStack() as loops:
            point = loops.enter_context(b.points(self._counts[:shared], start, end))
            point += [loops.enter_context(b.loop(0, count)) for count in self._counts[shared:]]
            numbers = (
                b.add(lower, b.multiply(at, step)) for at, (lower, _, step) in zip(point, self._ranges, strict=True)
            )
            b.inline(self._op.body, [b.from_index(number, self._type) for number in numbers])
