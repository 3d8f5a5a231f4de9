"""The sort op."""

from __future__ import annotations

from lowerdeck.dialects.stablehlo.base import RegionOp, body
from lowerdeck.dialects.stablehlo.types import TENSOR, element_of, rank_of, scalar_tensor
from lowerdeck.ir.fields import Attr, Operands, Results
from lowerdeck.ir.types import I1
from lowerdeck.syntax.kinds import BOOLEAN, I64_ATTR


class SortOp(RegionOp, name="stablehlo.sort"):
    """Sorts one or more tensors together along a dimension."""

    inputs = Operands(TENSOR)
    dimension = Attr(I64_ATTR, default=-1)
    is_stable = Attr(BOOLEAN, default=False)
    outputs = Results(TENSOR)
    comparator = body()

    def verify(self) -> None:
        self.require(self.inputs, "C1", "needs at least one input")
        self.require_types("C2", "its results", self.result_types, self.operand_types)
        self.require_same_shape("C3", *self.inputs, *self.outputs)
        rank = rank_of(self.inputs[0])
        self.require(-rank <= self.dimension < rank, "C4", f"cannot sort dimension {self.dimension} at rank {rank}")

    def verify_regions(self) -> None:
        pairs = [scalar_tensor(element_of(input)) for input in self.inputs for _ in range(2)]
        self.require_region("C5", "comparator", self.comparator, pairs, [scalar_tensor(I1)])
