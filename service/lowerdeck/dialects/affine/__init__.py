"""The affine dialect: loops, conditions and subscripts given by affine maps."""

from lowerdeck.dialects.affine.arithmetic import ApplyOp, DelinearizeIndexOp, LinearizeIndexOp, MaxOp, MinOp
from lowerdeck.dialects.affine.control import ForOp, IfOp, YieldOp
from lowerdeck.dialects.affine.memory import LoadOp, PrefetchOp, StoreOp, VectorLoadOp, VectorStoreOp
from lowerdeck.dialects.affine.parallel import ParallelOp
from lowerdeck.syntax.registry import UNSUPPORTED

__all__ = [
    "ApplyOp",
    "DelinearizeIndexOp",
    "ForOp",
    "IfOp",
    "LinearizeIndexOp",
    "LoadOp",
    "MaxOp",
    "MinOp",
    "ParallelOp",
    "PrefetchOp",
    "StoreOp",
    "VectorLoadOp",
    "VectorStoreOp",
    "YieldOp",
]

UNSUPPORTED.update(
    {
        "affine.dma_start": "copy with memref.copy between subviews, or with a loop of loads and stores",
        "affine.dma_wait": "use memref.copy, which needs no wait",
    }
)
