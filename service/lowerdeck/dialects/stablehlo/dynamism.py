"""The ops that take or give sizes as values."""

from __future__ import annotations

from lowerdeck.dialects.stablehlo.base import HloOp
from lowerdeck.dialects.stablehlo.creation import NUMBER_TENSOR
from lowerdeck.dialects.stablehlo.movement import BroadcastingOp, MovementOp, PaddingOp, ReshapingOp
from lowerdeck.dialects.stablehlo.syntax import FUNCTIONAL, INTEGER_LIST, kept_as_written
from lowerdeck.dialects.stablehlo.types import SHAPE_TENSOR, TENSOR, rank_of, scalar_tensor, shape_of
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.types import I32
from lowerdeck.syntax.kinds import I64_ATTR

# A tensor's encoding may bound its dynamic sizes. Buffers are allocated at run time, so the bounds are not needed.
BOUNDS = (kept_as_written("stablehlo.bounds"), kept_as_written("stablehlo.type_extensions"))


def _require_sizes(op: HloOp, constraint: str, rank: int, *names: str) -> None:
    for name in names:
        sizes = getattr(op, name)
        if shape_of(sizes) != (rank,):
            raise op.broken(
                constraint, f"needs one element of '{name}' for each of {rank} dimensions, not {sizes.type}"
            )


class GetDimensionSizeOp(HloOp, name="stablehlo.get_dimension_size"):
    """The size of one dimension."""

    operand = Operand(TENSOR)
    dimension = Attr(I64_ATTR)
    result = Result(scalar_tensor(I32))
    format = f"$operand , dim = $dimension {FUNCTIONAL}"

    def verify(self) -> None:
        self.require_in_range("C1", "dimension", [self.dimension], rank_of(self.operand))


class SetDimensionSizeOp(MovementOp, name="stablehlo.set_dimension_size"):
    """Gives one dimension a size that is computed."""

    size = Operand(scalar_tensor(I32))
    dimension = Attr(I64_ATTR)
    format = f"$operand , $size , dim = $dimension {FUNCTIONAL}"

    def verify(self) -> None:
        shape = shape_of(self.operand)
        self.require_in_range("C1", "dimension", [self.dimension], len(shape))
        self.require_same_element("C2", self.operand, self.result)
        self.require_shape("C2", self.result, [None if i == self.dimension else size for i, size in enumerate(shape)])


class DynamicIotaOp(HloOp, name="stablehlo.dynamic_iota"):
    """An iota whose shape is computed."""

    output_shape = Operand(SHAPE_TENSOR)
    iota_dimension = Attr(I64_ATTR)
    result = Result(NUMBER_TENSOR)
    format = f"$output_shape , dim = $iota_dimension {FUNCTIONAL}"

    def verify(self) -> None:
        self.require_in_range("C1", "iota_dimension", [self.iota_dimension], rank_of(self.result))
        _require_sizes(self, "C2", rank_of(self.result), "output_shape")


class DynamicBroadcastInDimOp(BroadcastingOp, name="stablehlo.dynamic_broadcast_in_dim"):
    """A broadcast_in_dim whose result shape is computed."""

    output_dimensions = Operand(SHAPE_TENSOR)
    known_expanding_dimensions = Attr(INTEGER_LIST, default=())
    known_nonexpanding_dimensions = Attr(INTEGER_LIST, default=())
    format = f"$operand , $output_dimensions , dims = $broadcast_dimensions {FUNCTIONAL}"

    def verify(self) -> None:
        super().verify()
        expanding, others = self.known_expanding_dimensions, self.known_nonexpanding_dimensions
        _require_sizes(self, "C7", rank_of(self.result), "output_dimensions")
        self.require_unique("C8", "known_expanding_dimensions and known_nonexpanding_dimensions", expanding + others)
        self.require_in_range("C9", "known_expanding_dimensions", expanding, rank_of(self.operand))
        self.require_in_range("C10", "known_nonexpanding_dimensions", others, rank_of(self.operand))


class DynamicReshapeOp(ReshapingOp, name="stablehlo.dynamic_reshape"):
    """A reshape whose result shape is computed."""

    output_shape = Operand(SHAPE_TENSOR)
    format = f"$operand , $output_shape {FUNCTIONAL}"

    def verify(self) -> None:
        super().verify()
        _require_sizes(self, "C4", rank_of(self.result), "output_shape")


class DynamicPadOp(PaddingOp, name="stablehlo.dynamic_pad"):
    """A pad whose amounts are computed."""

    edge_padding_low = Operand(SHAPE_TENSOR)
    edge_padding_high = Operand(SHAPE_TENSOR)
    interior_padding = Operand(SHAPE_TENSOR)
    format = f"$operand , $padding_value , $edge_padding_low , $edge_padding_high , $interior_padding {FUNCTIONAL}"

    def verify(self) -> None:
        super().verify()
        _require_sizes(self, "C2", rank_of(self.operand), "edge_padding_low", "edge_padding_high", "interior_padding")
        self.require_shape("C4", self.result, [None] * rank_of(self.operand))


class RealDynamicSliceOp(MovementOp, name="stablehlo.real_dynamic_slice"):
    """A slice whose starts, limits and strides are computed."""

    start_indices = Operand(SHAPE_TENSOR)
    limit_indices = Operand(SHAPE_TENSOR)
    strides = Operand(SHAPE_TENSOR)
    format = f"$operand , $start_indices , $limit_indices , $strides {FUNCTIONAL}"

    def verify(self) -> None:
        self.require_same_element("C1", self.operand, self.result)
        _require_sizes(self, "C2", rank_of(self.operand), "start_indices", "limit_indices", "strides")
        self.require_shape("C5", self.result, [None] * rank_of(self.operand))
