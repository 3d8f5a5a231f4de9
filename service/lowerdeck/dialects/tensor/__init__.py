"""The tensor dialect: arrays as immutable values."""

from lowerdeck.dialects.tensor.base import Sized, TensorOp, fill_sizes, tensor_type
from lowerdeck.dialects.tensor.creation import ConcatOp, EmptyOp, FromElementsOp, GenerateOp, PadOp, SplatOp, YieldOp
from lowerdeck.dialects.tensor.elements import ExtractOp, GatherOp, InsertOp, ScatterOp
from lowerdeck.dialects.tensor.shapes import (
    BitcastOp,
    CastOp,
    CollapseShapeOp,
    DimOp,
    ExpandShapeOp,
    RankOp,
    ReshapeOp,
    known_size,
)
from lowerdeck.dialects.tensor.slices import (
    ExtractSliceOp,
    InsertSliceOp,
    ParallelInsertSliceOp,
    SliceInsertion,
    SliceOp,
)

__all__ = [
    "BitcastOp",
    "CastOp",
    "CollapseShapeOp",
    "ConcatOp",
    "DimOp",
    "EmptyOp",
    "ExpandShapeOp",
    "ExtractOp",
    "ExtractSliceOp",
    "FromElementsOp",
    "GatherOp",
    "GenerateOp",
    "InsertOp",
    "InsertSliceOp",
    "PadOp",
    "ParallelInsertSliceOp",
    "RankOp",
    "ReshapeOp",
    "ScatterOp",
    "Sized",
    "SliceInsertion",
    "SliceOp",
    "SplatOp",
    "TensorOp",
    "YieldOp",
    "fill_sizes",
    "known_size",
    "tensor_type",
]
