"""How to make one tile of each op that has an iteration space."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.interfaces import Tileable
from lowerdeck.ir.operation import Operation, OpT, Value
from lowerdeck.ir.types import MemRefType, TensorType
from lowerdeck.passes.linalg.tiling.indices import Box, Indices
from lowerdeck.passes.linalg.tiling.legality import Carrier
from lowerdeck.passes.refusal import Refusal, Unwise


class Tile(NamedTuple):
    """`results` stand for a box of each of the whole op's results."""

    op: Operation
    results: Sequence[Value]


class Tiler(ABC):
    """A subclass registers itself for an op class. One instance serves one op, and builds at the builder's place.

    A box has a span for each loop of the op. By default those are the dimensions of its one result.
    """

    _registered: dict[type[Operation], type[Tiler]] = {}  # noqa: RUF012

    def __init_subclass__(cls, of: type[Operation]) -> None:
        Tiler._registered[of] = cls

    def __init__(self, op: Any) -> None:
        self.op = op

    @staticmethod
    def of(op: Operation) -> Tiler:
        if not isinstance(op, Tileable):
            raise Refusal(f"'{op.full_name}' has no iteration space to tile")
        arrays = [type for type in op.operand_types if isinstance(type, TensorType | MemRefType)]
        if any(0 in (type.shape or ()) for type in arrays):
            raise Unwise("one of its operands has no elements")
        if any(isinstance(type, MemRefType) and type.strided is None for type in arrays):
            raise Unwise("one of its buffers has a layout that is not strided")
        return next(Tiler._registered[base] for base in type(op).__mro__ if base in Tiler._registered)(op)

    @abstractmethod
    def static_sizes(self) -> Sequence[int | None]:
        """Of the loops."""

    @abstractmethod
    def sizes(self, builder: Indices) -> Sequence[Mixed]: ...

    @abstractmethod
    def outputs(self, builder: Indices) -> Sequence[Value]:
        """The tensors or buffers that the op writes into."""

    @abstractmethod
    def tile(self, builder: Indices, box: Box, outputs: Sequence[Value]) -> Tile:
        """`outputs` are the slices to write into, of the shapes that `output_box` gives."""

    def output_box(self, builder: Indices, box: Box, number: int) -> Box:
        """The part of an output that a tile writes."""
        return box

    def loops_of_output(self, number: int) -> Sequence[int] | None:
        """The loop along each dimension of an output, if each has its own, and else None."""
        return range(len(self.static_sizes()))

    def carriers(self, dependences: Dependences) -> Sequence[Carrier]:
        return ()

    def check_cut(self, loop: int) -> None:  # noqa: B027
        """Raises if no tile can have just a part of the loop."""

    def tile_into(self, builder: Indices, box: Box, outputs: Sequence[Value]) -> tuple[Tile, list[Box]]:
        """A tile that writes into slices of whole outputs, and the box of each slice."""
        boxes = [self.output_box(builder, box, number) for number in range(len(outputs))]
        return self.tile(builder, box, list(map(builder.slice, outputs, boxes))), boxes


def clone_on(builder: Indices, op: OpT, operands: Sequence[Value], outputs: Sequence[Value]) -> OpT:
    """A copy of the op on other operands, whose results have the types of `outputs`."""
    copy = Cloner().op(op)
    copy.set_operands(operands)
    for result, output in zip(copy.results, outputs, strict=False):
        result.type = output.type
    return builder.insert(copy)
