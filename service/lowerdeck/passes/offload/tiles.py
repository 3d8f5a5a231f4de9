"""How a block's threads multiply two tiles that are in shared memory. Each thread keeps some of the sums."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from lowerdeck.dialects import scf
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.passes.kernels.emitter import Values
from lowerdeck.passes.offload.launching import DeviceEmitter
from lowerdeck.passes.vector.widening import widen

ROWS, COLUMNS = 0, 1
SIDE = 16  # a tile has this many rows for each row of a thread's sums, and as many columns for each column
_RUN = 4  # elements that one instruction reads from shared memory


@dataclass(frozen=True)
class Tile(ABC):
    counts: tuple[int, int]  # the rows and columns of one thread's sums
    element: Type  # in shared memory

    def extent(self, side: int) -> int:
        return self.counts[side] * SIDE

    @property
    @abstractmethod
    def depth(self) -> int: ...

    @abstractmethod
    def size(self, side: int) -> int:
        """The elements of shared memory for one factor."""

    @abstractmethod
    def slot(self, builder: DeviceEmitter, side: int, position: Mixed, depth: Mixed) -> Mixed:
        """Where an element of a factor is in that memory."""

    @abstractmethod
    def position(self, builder: DeviceEmitter, side: int, thread: Value, number: Mixed) -> Mixed:
        """The tile's row or column that is the thread's with this number."""

    @abstractmethod
    def multiply(self, builder: DeviceEmitter, thread: Value, factors: Values, sums: Values) -> Values:
        """`sums` is in row-major order."""


@dataclass(frozen=True)
class ScalarTile(Tile):
    """16 x 16 threads, whose rows and columns interleave, so that neighbours write neighbouring results.

    Shared memory has each thread's in runs, so that one instruction reads several. Sums keep the program's order.
    """

    arithmetic: Sequence[Operation]  # the multiplication and the addition

    @property
    def depth(self) -> int:
        return 8 if min(self.counts) > 1 and max(self.counts) > _RUN else 16

    def _stride(self, side: int) -> int:
        return self.extent(side) + _RUN  # so that neighbouring depths are in different banks

    def size(self, side: int) -> int:
        return self.depth * self._stride(side)

    def _slot(self, builder: DeviceEmitter, side: int, owner: Mixed, number: Mixed, depth: Mixed) -> Mixed:
        run = min(self.counts[side], _RUN)
        outer, inner = builder.digits(number, [self.counts[side] // run, run])
        start = builder.add(builder.multiply(depth, self._stride(side)), builder.multiply(owner, run))
        return builder.add(start, builder.add(builder.multiply(outer, run * SIDE), inner))

    def slot(self, builder: DeviceEmitter, side: int, position: Mixed, depth: Mixed) -> Mixed:
        number, owner = builder.digits(position, [self.counts[side], SIDE])
        return self._slot(builder, side, owner, number, depth)

    def position(self, builder: DeviceEmitter, side: int, thread: Value, number: Mixed) -> Mixed:
        return builder.add(builder.digits(thread, [SIDE, SIDE])[side], builder.multiply(number, SIDE))

    def multiply(self, builder: DeviceEmitter, thread: Value, factors: Values, sums: Values) -> Values:
        owners, (times, plus) = builder.digits(thread, [SIDE, SIDE]), self.arithmetic
        # With no annotation, so that the GPU's compiler may unroll it.
        start, end, step = map(builder.index, (0, self.depth, 1))
        loop = builder.insert(scf.ForOp.over(builder.loc, start, end, step, sums))
        with builder.at(loop.body.entry):
            lhs, rhs = (
                [
                    builder.load(factors[side], self._slot(builder, side, owners[side], each, loop.induction_variable))
                    for each in range(self.counts[side])
                ]
                for side in (ROWS, COLUMNS)
            )
            pairs = zip(loop.iter_args, ((left, right) for left in lhs for right in rhs), strict=True)
            added = [widen(builder, plus, (old, *widen(builder, times, pair, ())), ())[0] for old, pair in pairs]
            builder.insert(scf.YieldOp(builder.loc, added))
        return loop.results
