"""Algorithms that update arrays in place, written as they are in a textbook.

    for i in p.range(1, n):
        with p.when(x[i] < 0):
            x[i] += x[i - 1]

Python runs each body once, to build it. The loop or branch then carries the variables that its body assigned, so the
result is ordinary SSA on tensors, which bufferizes with no copies.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lowerdeck.dialects import scf
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Region, Value, types_of
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.conversion.arrays.array import Array, Size
from lowerdeck.passes.conversion.arrays.builder import Arrays
from lowerdeck.passes.conversion.arrays.scalar import Number, Scalar


@dataclass(eq=False)
class Variable:
    """Holds a scalar or an array, which it reads and assigns as `now`."""

    now: Any

    def hold(self, value: Value) -> None:
        now = self.now
        self.now = now.holding(value) if isinstance(now, Array) else Scalar(now.builder, value, now.dtype)


@dataclass(frozen=True)
class Elements:
    """The elements of an array variable whose subscripts start with `prefix`, such as one matrix of a batch."""

    variable: Variable
    prefix: tuple[Size, ...] = ()

    @property
    def array(self) -> Array:
        array: Array = self.variable.now
        return array

    @property
    def shape(self) -> list[Size]:
        return self.array.shape[len(self.prefix) :]

    def at(self, prefix: Sequence[Size]) -> Elements:
        return Elements(self.variable, (*self.prefix, *prefix))

    def __getitem__(self, position: Size | tuple[Size, ...]) -> Scalar:
        return self.array[self._whole(position)]

    def __setitem__(self, position: Size | tuple[Size, ...], element: Scalar | Number) -> None:
        self.variable.now = self.array.with_element(self._whole(position), element)

    def _whole(self, position: Size | tuple[Size, ...]) -> tuple[Size, ...]:
        return self.prefix + (position if isinstance(position, tuple) else (position,))


class Procedure:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays, self._builder = arrays, arrays.builder
        self._variables: list[Variable] = []

    def variable(self, initial: Scalar | Array) -> Variable:
        """It lasts until the end of the body that declares it."""
        self._variables.append(Variable(initial))
        return self._variables[-1]

    def elements(self, initial: Array) -> Elements:
        return Elements(self.variable(initial))

    def zeros(self, shape: Sequence[Size], dtype: Type) -> Elements:
        return self.elements(self.arrays.full(shape, self.arrays.scalar(0, dtype)))

    def range(self, start: Size, stop: Size) -> Iterator[Scalar]:
        """A loop. Its body must not `break`."""
        bounds = [self.arrays.scalar(bound).value for bound in (start, stop, 1)]
        before = {variable: variable.now for variable in self._variables}
        draft = Block([INDEX, *(item.value.type for item in before.values())])
        entering = dict(zip(before, draft.args[1:], strict=True))
        for variable, arg in entering.items():
            variable.hold(arg)
        with self._builder.at(draft):
            yield Scalar(self._builder, draft.args[0], INDEX)
        assigned = [variable for variable in before if variable.now.value is not entering[variable]]
        lower, upper, step = bounds
        loop = scf.ForOp.over(self._builder.loc, lower, upper, step, [before[each].value for each in assigned])
        self._end(draft, [each.now.value for each in assigned])
        carried = dict(zip(assigned, loop.iter_args, strict=True))
        draft.args[0].replace_uses(loop.induction_variable)
        for variable, arg in entering.items():
            arg.replace_uses(carried.get(variable, before[variable].value))
        draft.move_ops(loop.body.entry)
        self._leave(loop, before, assigned)

    def downward(self, start: Size, stop: Size) -> Iterator[Scalar]:
        """The same indices as `range`, from the last to the first."""
        last = start + stop - 1
        for i in self.range(start, stop):
            yield last - i

    def positions(self, shape: Sequence[Size]) -> Iterator[tuple[Scalar, ...]]:
        if not shape:
            yield ()
            return
        for i in self.range(0, shape[0]):
            for rest in self.positions(shape[1:]):
                yield i, *rest

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        before = {variable: variable.now for variable in self._variables}
        taken, skipped = Block(), Block()
        with self._builder.at(taken):
            yield
        assigned = [variable for variable, item in before.items() if variable.now.value is not item.value]
        values = [each.now.value for each in assigned]
        self._end(taken, values)
        self._end(skipped, [before[each].value for each in assigned])
        regions = Region(taken), Region(skipped)
        self._leave(
            scf.IfOp(self._builder.loc, (condition.value,), types_of(values), regions=regions), before, assigned
        )

    def _end(self, block: Block, values: Sequence[Value]) -> None:
        with self._builder.at(block):
            self._builder.insert(scf.YieldOp(self._builder.loc, values))

    def _leave(self, op: Operation, before: dict[Variable, Any], assigned: Sequence[Variable]) -> None:
        self._variables = list(before)
        for variable, item in before.items():
            variable.now = item
        for variable, result in zip(assigned, self._builder.insert(op).results, strict=True):
            variable.hold(result)
