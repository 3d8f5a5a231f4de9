"""Moves a region into a function, and walks a part of a loop nest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lowerdeck.analysis.captures import captured_values
from lowerdeck.dialects import arith, func, scf
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect, Operation, OpT, Region, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import FunctionType
from lowerdeck.passes.threads.tasks import Splitter


class Captures:
    """The values from outside that an op's region uses. Constants are made again inside, and the rest are `passed`."""

    def __init__(self, op: Operation) -> None:
        self._users = op.walk()[1:]
        self._constants: dict[Operation, None] = {}
        self.passed: list[Value] = []
        for value in captured_values(op):
            source = value.op
            if source is not None and source.effects is Effect.NONE and not (source.operands or source.regions):
                self._constants[source] = None
            else:
                self.passed.append(value)

    def bind(self, builder: Builder, received: Sequence[Value]) -> None:
        """Makes the region's ops use `received` for `passed`, and constants that the builder makes."""
        copies = Cloner(dict(zip(self.passed, received, strict=True)))
        for constant in self._constants:
            builder.insert(copies.op(constant))
        for user in self._users:
            user.set_operands([copies.values.get(operand, operand) for operand in user.operands])


def define_near(user: Operation, symbols: SymbolTables, definition: type[OpT], stem: str, **fields: object) -> OpT:
    """A symbol with an unused name, ahead of the function that holds `user`."""
    table = symbols.around(user)
    top = next(op for op in (user, *user.ancestors()) if op.parent is table.block)
    return table.add(Builder(user.loc, table.block, top).build(definition, sym_name=table.unused_name(stem), **fields))


def private_function(
    user: Operation, symbols: SymbolTables, stem: str, body: Region, results: Sequence[Type] = ()
) -> func.FuncOp:
    type = FunctionType(body.entry.arg_types, tuple(results))
    return define_near(user, symbols, func.FuncOp, stem, function_type=type, sym_visibility="private", body=body)


class LoopBuilder(Splitter):
    """Its context managers build in the body of a new op."""

    @contextmanager
    def loop(self, start: Mixed, end: Mixed, step: Mixed = 1) -> Iterator[Value]:
        loop = self.insert(scf.ForOp.over(self.loc, self.index(start), self.index(end), self.index(step)))
        with self.at(loop.body.entry):
            self.before = self.insert(scf.YieldOp(self.loc))
            yield loop.induction_variable

    @contextmanager
    def when(self, predicate: str, lhs: Mixed, rhs: Mixed) -> Iterator[None]:
        condition = arith.compare(self, predicate, self.index(lhs), self.index(rhs))
        with self.at(self.insert(scf.IfOp.on(self.loc, condition, has_else=False)).then_region.entry):
            self.before = self.insert(scf.YieldOp(self.loc))
            yield

    def pieces(self, count: Mixed, size: Mixed) -> Mixed:
        """How many pieces of a size cover a count."""
        return self.ceiling(count, self.at_least(size, 1))

    @contextmanager
    def points(self, counts: Sequence[Mixed], start: Mixed, end: Mixed) -> Iterator[list[Mixed]]:
        """Visits the points of a box whose row-major numbers are in a range. Only a new row takes a division."""
        *outer, width = counts
        if not outer:
            with self.loop(start, end) as column:
                yield [column]
            return
        with self.loop(self.quotient(start, self.at_least(width, 1)), self.pieces(end, width)) as row:
            rest: Mixed = row
            inner: list[Mixed] = []
            for count in (self.at_least(count, 1) for count in reversed(outer[1:])):
                inner.insert(0, self.emit(arith.RemUIOp, rest, count))
                rest = self.quotient(rest, count)
            base = self.multiply(row, width)
            first = self.subtract(self.at_least(start, base), base)
            with self.loop(first, self.at_most(self.subtract(end, base), width)) as column:
                yield [rest, *inner, column]
