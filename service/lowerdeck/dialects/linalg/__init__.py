"""The linalg dialect, on memrefs and tensors. A `Structured` op is a nest of loops around a body."""

from lowerdeck.dialects.linalg import contractions, elementwise, named
from lowerdeck.dialects.linalg.aggregates import (
    Aggregate,
    SoftmaxOp,
    WinogradFilterOp,
    WinogradInputOp,
    WinogradOp,
    WinogradOutputOp,
)
from lowerdeck.dialects.linalg.dimensional import BroadcastOp, MapOp, ReduceOp, TransposeOp
from lowerdeck.dialects.linalg.generic import GenericOp, IndexOp, YieldOp
from lowerdeck.dialects.linalg.packing import PackOp, Relayout, UnPackOp
from lowerdeck.dialects.linalg.shapes import Axis, ShapeRules, shape_rules
from lowerdeck.dialects.linalg.structured import Structured
from lowerdeck.syntax.registry import UNSUPPORTED

__all__ = [
    "Aggregate",
    "Axis",
    "BroadcastOp",
    "GenericOp",
    "IndexOp",
    "MapOp",
    "PackOp",
    "ReduceOp",
    "Relayout",
    "ShapeRules",
    "SoftmaxOp",
    "Structured",
    "TransposeOp",
    "UnPackOp",
    "WinogradFilterOp",
    "WinogradInputOp",
    "WinogradOp",
    "WinogradOutputOp",
    "YieldOp",
    "contractions",
    "elementwise",
    "named",
    "shape_rules",
]

UNSUPPORTED.update(
    (f"linalg.{op}_transpose_{side}", f"use linalg.{op} with indexing_maps = [...] that transpose the operand")
    for op in ("matmul", "batch_matmul")
    for side in "ab"
)
UNSUPPORTED.update(
    (f"linalg.elemwise_{arity}", "use linalg.elementwise kind=#linalg.elementwise_kind<...>")
    for arity in ("unary", "binary")
)
