"""The ops that stand for several loop nests: softmax and the Winograd transforms."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.dialects.linalg.structured import PARALLEL, REDUCTION, rank_of
from lowerdeck.dialects.memref.rules import may_be_equal
from lowerdeck.ir.constraints import RANKED_MEMREF, RANKED_TENSOR, Constraint
from lowerdeck.ir.fields import Attr, Operand, OptionalResult, Result
from lowerdeck.ir.interfaces import DestinationStyle, Tileable
from lowerdeck.ir.operation import Effect, Use
from lowerdeck.ir.types import I32, Shape, TensorType, ranked_shape
from lowerdeck.syntax.kinds import I64_ATTR, Cases
from lowerdeck.syntax.op import Op

_OPERANDS = "ins ( $source : type($source) ) outs ( $dest : type($dest) )"


class Aggregate(Op, DestinationStyle):
    """A linalg op with no body. It is decomposed into structured ops before bufferization or lowering to loops."""

    source = Operand(RANKED_TENSOR, Effect.READ)
    dest = Operand(RANKED_TENSOR, Effect.WRITE)

    @property
    def effects(self) -> Effect:  # type: ignore[override]
        return Effect.NONE if self.results else Effect.READ | Effect.WRITE

    def is_speculatable(self) -> bool:
        return False

    def destinations(self) -> Sequence[Use]:
        return (Use(self, 1),) if self.results else ()

    def verify(self) -> None:
        is_tensor = isinstance(self.dest.type, TensorType)
        if isinstance(self.source.type, TensorType) != is_tensor:
            raise self.error("needs either tensors or memrefs, not both")
        if is_tensor and self.result_types != (self.dest.type,):
            raise self.error(f"needs one result of the type of its destination, {self.dest.type}")
        if not is_tensor and self.results:
            raise self.error("has no results on memrefs: it writes to its 'outs'")

    def verify_shape(self, position: int, due: Shape) -> None:
        type = self.operands[position].type
        if not may_be_equal(ranked_shape(type), due):
            sizes = ", ".join("?" if size is None else str(size) for size in due)
            raise self.error(f"needs a {('source', 'destination')[position]} of the sizes [{sizes}], not a {type}")


class SoftmaxOp(Aggregate, Tileable, name="linalg.softmax"):
    """The exponential of each element, divided by the sum of those along one dimension."""

    source = Operand(RANKED_TENSOR | RANKED_MEMREF, Effect.READ)
    dest = Operand(RANKED_TENSOR | RANKED_MEMREF, Effect.WRITE)
    dimension = Attr(I64_ATTR)
    result = OptionalResult(RANKED_TENSOR)
    format = f"attr-dict dimension ( $dimension ) {_OPERANDS} (? -> type($result) ?)"

    def iterators(self) -> Sequence[str]:
        return [REDUCTION if loop == self.dimension else PARALLEL for loop in range(rank_of(self.source))]

    def verify(self) -> None:
        super().verify()
        shape = ranked_shape(self.source.type)
        self.verify_shape(1, shape)
        if not 0 <= self.dimension < len(shape):
            raise self.error(f"cannot run along dimension {self.dimension} of {self.source.type}")


class Tiling(NamedTuple):
    """Winograd's F(m, r) gives m outputs of a filter of r taps from m + r - 1 inputs."""

    outputs: int
    taps: int

    @property
    def inputs(self) -> int:
        return self.outputs + self.taps - 1


_TILINGS = {"F_2_3": Tiling(2, 3), "F_4_3": Tiling(4, 3), "F_2_5": Tiling(2, 5)}


def _of_rank(rank: int) -> Constraint:
    return Constraint(
        f"a tensor of rank {rank}", lambda type: isinstance(type, TensorType) and len(type.shape or ()) == rank
    )


class WinogradOp(Aggregate, Tileable):
    """The transformed tensor starts with a tile's height and width. A side of size 1 is not transformed."""

    fmr = Attr(Cases(tuple(_TILINGS), I32))
    result = Result(RANKED_TENSOR)
    format = f"attr-dict fmr ( $fmr ) {_OPERANDS} -> type($result)"

    @property
    def tiling(self) -> Tiling:
        return _TILINGS[self.fmr]

    @property
    @abstractmethod
    def transformed_sides(self) -> list[bool]:
        """Whether the height and the width are transformed."""

    def iterators(self) -> Sequence[str]:
        """The dimensions of the transformed tensor."""
        return [PARALLEL] * max(map(rank_of, self.operands))

    @property
    def side_tilings(self) -> list[Tiling]:
        return [self.tiling if is_transformed else Tiling(1, 1) for is_transformed in self.transformed_sides]


class WinogradFilterOp(WinogradOp, name="linalg.winograd_filter_transform"):
    """G g G^T for each filter g of an FHWC tensor."""

    source = Operand(_of_rank(4), Effect.READ)
    dest = Operand(_of_rank(4), Effect.WRITE)

    @property
    def transformed_sides(self) -> list[bool]:
        return [size != 1 for size in ranked_shape(self.source.type)[1:3]]

    def verify(self) -> None:
        super().verify()
        filters, height, width, channels = ranked_shape(self.source.type)
        taps = self.tiling.taps
        if not {taps} <= {height, width} <= {1, taps}:
            raise self.error(f"needs filters of {taps}x{taps}, {taps}x1 or 1x{taps}, not {self.source.type}")
        self.verify_shape(1, (*(side.inputs for side in self.side_tilings), channels, filters))


class WinogradInputOp(WinogradOp, name="linalg.winograd_input_transform"):
    """B^T d B for each tile d of an NHWC tensor."""

    source = Operand(_of_rank(4), Effect.READ)
    dest = Operand(_of_rank(6), Effect.WRITE)

    @property
    def transformed_sides(self) -> list[bool]:
        return [size != 1 for size in ranked_shape(self.dest.type)[:2]]

    def verify(self) -> None:
        super().verify()
        (batch, *sizes, channels), sides = ranked_shape(self.source.type), self.side_tilings
        tiles = [
            None if size is None else max(0, size - side.taps + 1) // side.outputs
            for size, side in zip(sizes, sides, strict=True)
        ]
        self.verify_shape(1, (*(side.inputs for side in sides), *tiles, batch, channels))


class WinogradOutputOp(WinogradOp, name="linalg.winograd_output_transform"):
    """Adds A^T y A for each tile y to an NHWF tensor."""

    source = Operand(_of_rank(6), Effect.READ)
    dest = Operand(_of_rank(4), Effect.READ | Effect.WRITE)

    @property
    def transformed_sides(self) -> list[bool]:
        return [size != 1 for size in ranked_shape(self.source.type)[:2]]

    def verify(self) -> None:
        super().verify()
        (_, _, *tiles, batch, filters), sides = ranked_shape(self.source.type), self.side_tilings
        self.verify_shape(0, (*(side.inputs for side in sides), *tiles, batch, filters))
        sizes = [None if count is None else count * side.outputs for count, side in zip(tiles, sides, strict=True)]
        self.verify_shape(1, (batch, *sizes, filters))
