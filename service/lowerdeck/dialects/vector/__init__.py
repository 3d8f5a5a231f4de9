"""The vector dialect, for vectors of fixed size and any rank."""

from lowerdeck.dialects.vector.base import FIXED_SIZE_ADVICE
from lowerdeck.dialects.vector.elements import (
    BroadcastOp,
    ExtractOp,
    FromElementsOp,
    InsertOp,
    StepOp,
    ToElementsOp,
    extract,
    insert,
)
from lowerdeck.dialects.vector.masks import ConstantMaskOp, CreateMaskOp, MaskOp, YieldOp
from lowerdeck.dialects.vector.memory import (
    CompressStoreOp,
    ExpandLoadOp,
    GatherOp,
    LoadOp,
    MaskedLoadOp,
    MaskedStoreOp,
    ScatterOp,
    StoreOp,
    TypeCastOp,
)
from lowerdeck.dialects.vector.printing import PrintOp
from lowerdeck.dialects.vector.reductions import (
    ContractOp,
    FMAOp,
    MultiReductionOp,
    OuterProductOp,
    ReductionOp,
    ScanOp,
)
from lowerdeck.dialects.vector.shapes import (
    BitCastOp,
    DeinterleaveOp,
    ExtractStridedSliceOp,
    InsertStridedSliceOp,
    InterleaveOp,
    ShapeCastOp,
    ShuffleOp,
    TransposeOp,
)
from lowerdeck.dialects.vector.transfers import TransferReadOp, TransferWriteOp
from lowerdeck.syntax.registry import UNSUPPORTED

__all__ = [
    "BitCastOp",
    "BroadcastOp",
    "CompressStoreOp",
    "ConstantMaskOp",
    "ContractOp",
    "CreateMaskOp",
    "DeinterleaveOp",
    "ExpandLoadOp",
    "ExtractOp",
    "ExtractStridedSliceOp",
    "FMAOp",
    "FromElementsOp",
    "GatherOp",
    "InsertOp",
    "InsertStridedSliceOp",
    "InterleaveOp",
    "LoadOp",
    "MaskOp",
    "MaskedLoadOp",
    "MaskedStoreOp",
    "MultiReductionOp",
    "OuterProductOp",
    "PrintOp",
    "ReductionOp",
    "ScanOp",
    "ScatterOp",
    "ShapeCastOp",
    "ShuffleOp",
    "StepOp",
    "StoreOp",
    "ToElementsOp",
    "TransferReadOp",
    "TransferWriteOp",
    "TransposeOp",
    "TypeCastOp",
    "YieldOp",
    "extract",
    "insert",
]

UNSUPPORTED.update(
    {
        "vector.vscale": f"scalable vectors are not supported: {FIXED_SIZE_ADVICE}",
        "vector.scalable": f"scalable vectors are not supported: {FIXED_SIZE_ADVICE}",
        "vector.splat": "use vector.broadcast",
        "vector.extractelement": "use vector.extract, whose position may be a value of type index",
        "vector.insertelement": "use vector.insert, whose position may be a value of type index",
        "vector.matrix_multiply": "use vector.shape_cast to 2-D vectors, and vector.contract",
        "vector.flat_transpose": "use vector.shape_cast to a 2-D vector, and vector.transpose",
    }
)
