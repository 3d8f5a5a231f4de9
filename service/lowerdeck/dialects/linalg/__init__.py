"""The linalg dialect, on memrefs and tensors. A `Structured` op is a nest of loops around a body."""

from lowerdeck.dialects.linalg import contractions, elementwise, named
from lowerdeck.dialects.linalg.dimensional import BroadcastOp, MapOp, ReduceOp, TransposeOp
from lowerdeck.dialects.linalg.generic import GenericOp, IndexOp, YieldOp
from lowerdeck.dialects.linalg.shapes import Axis, ShapeRules, shape_rules
from lowerdeck.dialects.linalg.structured import Structured
from lowerdeck.syntax.registry import UNSUPPORTED

__all__ = [
    "Axis",
    "BroadcastOp",
    "GenericOp",
    "IndexOp",
    "MapOp",
    "ReduceOp",
    "ShapeRules",
    "Structured",
    "TransposeOp",
    "YieldOp",
    "contractions",
    "elementwise",
    "named",
    "shape_rules",
]

UNSUPPORTED["linalg.softmax"] = "write it with linalg.reduce for the maximum and the sum, and linalg.generic between"
UNSUPPORTED.update(
    dict.fromkeys(("linalg.pack", "linalg.unpack"), "write it with memref.expand_shape and linalg.transpose")
)
UNSUPPORTED.update(
    (f"linalg.winograd_{part}_transform", "use the convolution itself, such as linalg.conv_2d_nhwc_fhwc")
    for part in ("filter", "input", "output")
)
UNSUPPORTED.update(
    (f"linalg.{op}_transpose_{side}", f"use linalg.{op} with indexing_maps = [...] that transpose the operand")
    for op in ("matmul", "batch_matmul")
    for side in "ab"
)
UNSUPPORTED.update(
    (f"linalg.elemwise_{arity}", "use linalg.elementwise kind=#linalg.elementwise_kind<...>")
    for arity in ("unary", "binary")
)
