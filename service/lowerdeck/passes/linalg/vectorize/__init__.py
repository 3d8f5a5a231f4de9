"""Vectorisation of ops on tensors and buffers. `structured.py` says when it is legal."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects import linalg, tensor
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.linalg.overlaps import check_overlaps
from lowerdeck.passes.linalg.vectorize import tensors
from lowerdeck.passes.linalg.vectorize.structured import vectorize_structured
from lowerdeck.passes.refusal import Refusal


def vectorize(
    op: Operation, sizes: Sequence[int] = (), *, contracts: bool = False, dependences: Dependences | None = None
) -> None:
    """Replaces the op, or raises Refusal.

    `sizes` has the lanes for each loop, and may be left out where the op's sizes have constant bounds. With
    `contracts`, a sum of products becomes a vector.contract and not a product and a vector.multi_reduction.
    """
    if isinstance(op, linalg.Structured):
        check_overlaps(op, dependences or Dependences())
        vectorize_structured(op, sizes, contracts=contracts)
    elif isinstance(op, linalg.Relayout):
        tensors.vectorize_relayout(op, sizes)
    elif isinstance(op, tensor.PadOp):
        tensors.vectorize_pad(op, sizes)
    elif isinstance(op, tensor.InsertSliceOp):
        tensors.vectorize_insertion(op, sizes)
    else:
        raise Refusal("it is not a structured op, a pack, an unpack, a tensor.pad or a tensor.insert_slice")
