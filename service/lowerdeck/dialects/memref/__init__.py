"""The memref dialect: buffers, and views of them."""

from lowerdeck.dialects.memref.access import (
    AtomicRMWOp,
    AtomicYieldOp,
    CopyOp,
    GenericAtomicRMWOp,
    LoadOp,
    PrefetchOp,
    StoreOp,
)
from lowerdeck.dialects.memref.allocation import (
    AllocaOp,
    AllocaScopeOp,
    AllocaScopeReturnOp,
    AllocOp,
    DeallocOp,
    GetGlobalOp,
    GlobalOp,
    ReallocOp,
)
from lowerdeck.dialects.memref.casts import AssumeAlignmentOp, CastOp, DistinctObjectsOp, MemorySpaceCastOp
from lowerdeck.dialects.memref.queries import (
    DimOp,
    ExtractAlignedPointerAsIndexOp,
    ExtractStridedMetadataOp,
    RankOp,
    known_size,
)
from lowerdeck.dialects.memref.reshapes import CollapseShapeOp, ExpandShapeOp, ReshapeOp
from lowerdeck.dialects.memref.views import ReinterpretCastOp, StridedView, SubViewOp, TransposeOp, ViewOp
from lowerdeck.syntax.registry import UNSUPPORTED

UNSUPPORTED["memref.dma_start"] = "copy with memref.copy, between memref.subview views where only a part moves"
UNSUPPORTED["memref.dma_wait"] = "use memref.copy for the transfer: it has finished when it returns, so nothing waits"

__all__ = [
    "AllocOp",
    "AllocaOp",
    "AllocaScopeOp",
    "AllocaScopeReturnOp",
    "AssumeAlignmentOp",
    "AtomicRMWOp",
    "AtomicYieldOp",
    "CastOp",
    "CollapseShapeOp",
    "CopyOp",
    "DeallocOp",
    "DimOp",
    "DistinctObjectsOp",
    "ExpandShapeOp",
    "ExtractAlignedPointerAsIndexOp",
    "ExtractStridedMetadataOp",
    "GenericAtomicRMWOp",
    "GetGlobalOp",
    "GlobalOp",
    "LoadOp",
    "MemorySpaceCastOp",
    "PrefetchOp",
    "RankOp",
    "ReallocOp",
    "ReinterpretCastOp",
    "ReshapeOp",
    "StoreOp",
    "StridedView",
    "SubViewOp",
    "TransposeOp",
    "ViewOp",
    "known_size",
]
