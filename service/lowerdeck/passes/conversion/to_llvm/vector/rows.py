"""An n-D vector as its rows, which are 1-D vectors. A 0-D vector is one row of one lane."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from lowerdeck.dialects.vector.base import Shape, shape_of
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import VectorType
from lowerdeck.passes.conversion.to_llvm.converter import Converter, Position
from lowerdeck.passes.conversion.to_llvm.vector.lanes import from_scalars, get_lane, splat_lane, transpose
from lowerdeck.passes.vector.limits import limit_shape, positions


class Rows:
    """Each row is built once, when it is first asked for, so a view costs only what is read through it."""

    def __init__(self, cv: Converter, shape: Shape, build: Callable[[Position], Value]) -> None:
        self.cv, self.shape = cv, shape or (1,)
        limit_shape(self.shape, cv.loc)
        self.row = functools.cache(build)

    @staticmethod
    def of(cv: Converter, operand: Value) -> Rows:
        """The rows of an unconverted operand. A scalar is taken as a 0-D vector."""
        value = cv.get(operand)
        if not isinstance(operand.type, VectorType):
            return Rows(cv, (), lambda _: from_scalars(cv, [value]))
        return Rows(cv, shape_of(operand), lambda at: cv.extract(value, *at) if at else value)

    @property
    def width(self) -> int:
        return self.shape[-1]

    @property
    def positions(self) -> list[Position]:
        return list(positions(self.shape[:-1]))

    def element(self, index: Position) -> Value:
        return get_lane(self.cv, self.row(index[:-1]), index[-1] if index else 0)

    def pack(self, written: Type) -> Value:
        """Packs the rows into the converted form of that type."""
        if not isinstance(written, VectorType):
            return self.element(())
        if len(self.shape) == 1:
            return self.row(())
        return self.cv.pack(self.cv.types.convert(written), {at: self.row(at) for at in self.positions})

    def map(self, compute: Callable[[Value], Value]) -> Rows:
        return Rows(self.cv, self.shape, lambda at: compute(self.row(at)))

    def spread(self, dims: Sequence[int], shape: Shape) -> Rows:
        """A vector of `shape` in which dimension i of this one runs along `dims[i]`. Along the others it repeats.

        That is a transposition, a broadcast, or both. A dimension of size 1 repeats too.
        """
        cv, shape = self.cv, shape or (1,)
        return Rows(cv, shape, self.reader(dims, len(shape) - 1, shape[-1]))

    def reader(self, dims: Sequence[int], along: int, width: int) -> Callable[[Sequence[int]], Value]:
        """As `spread`, for a space too large to be a vector: gives the `width` lanes that run `along` from a point."""
        cv, last = self.cv, len(self.shape) - 1
        axes = [(axis, dim) for axis, dim in enumerate(dims) if self.shape[axis] > 1]
        running = next((axis for axis, dim in axes if dim == along), None)
        repeated = functools.cache(lambda at: splat_lane(cv, self.row(at[:-1]), at[-1], width))

        @functools.cache
        def columns(at: Position) -> list[Value]:
            assert running is not None
            return transpose(cv, [self.row((*at[:running], i, *at[running + 1 :])) for i in range(width)])

        def read(point: Sequence[int]) -> Value:
            index = [0] * len(self.shape)
            for axis, dim in axes:
                index[axis] = 0 if axis == running else point[dim]
            if running is None:
                return repeated(tuple(index))
            return self.row(tuple(index[:-1])) if running == last else columns(tuple(index[:-1]))[index[-1]]

        return read


def build_rows(cv: Converter, result: Value, build: Callable[[Position], Value]) -> Value:
    """The converted form of a result as written, from a function that gives the row at each position."""
    return Rows(cv, shape_of(result), build).pack(result.type)
