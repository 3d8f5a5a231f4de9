"""Elementwise ops whose operands broadcast as NumPy's do, or along `broadcast_dimensions`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from lowerdeck.dialects.chlo.base import ChloOp
from lowerdeck.dialects.stablehlo.syntax import FUNCTIONAL, INTEGER_LIST
from lowerdeck.dialects.stablehlo.types import (
    BOOLEAN_TENSOR,
    COMPLEX_TENSOR,
    ELEMENTS,
    FLOAT_TENSOR,
    INTEGERS,
    TENSOR,
    ElementKind,
    element_of,
    rank_of,
    shape_of,
    tensor_of,
)
from lowerdeck.ir.fields import Attr, Operand, OptionalAttr, Result
from lowerdeck.ir.layouts import Extent
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import ComplexType, spell_types
from lowerdeck.syntax.kinds import Enum
from lowerdeck.syntax.op import define


class BroadcastingOp(ChloOp):
    @property
    def rank(self) -> int:
        return max(map(rank_of, self.operands))

    def dimensions_of(self, operand: Value) -> Sequence[int]:
        """The dimension of the result that each of the operand's becomes."""
        return range(self.rank - rank_of(operand), self.rank)

    def verify(self) -> None:
        sizes: list[set[Extent]] = [set() for _ in range(self.rank)]
        for operand in self.operands:
            for dimension, size in zip(self.dimensions_of(operand), shape_of(operand), strict=True):
                sizes[dimension].add(size)
        if any(len(each - {1, None}) > 1 for each in sizes):
            raise self.error(f"cannot broadcast {spell_types(self.operand_types)} to one shape")
        shape = [next(iter(each - {1, None}), None if None in each else 1) for each in sizes]
        self.require_shape("", self.results[0], shape)


class PairOp(BroadcastingOp):
    lhs = Operand(TENSOR)
    rhs = Operand(TENSOR)
    broadcast_dimensions = OptionalAttr(INTEGER_LIST)
    result = Result(TENSOR)
    format = f"$lhs , $rhs {FUNCTIONAL}"

    def dimensions_of(self, operand: Value) -> Sequence[int]:
        if self.broadcast_dimensions and rank_of(operand) < self.rank:
            return self.broadcast_dimensions
        return super().dimensions_of(operand)

    def verify(self) -> None:
        self.require_same_element("", self.lhs, self.rhs)
        if dimensions := self.broadcast_dimensions:
            self.require_length("", "broadcast_dimensions", dimensions, min(map(rank_of, self.operands)))
            self.require_in_range("", "broadcast_dimensions", dimensions, self.rank)
            self.require(list(dimensions) == sorted(set(dimensions)), "", "needs 'broadcast_dimensions' to increase")
        super().verify()


class FunctionOp(PairOp):
    """`function` names its row in the table of elementwise functions."""

    function: ClassVar[str]

    def verify(self) -> None:
        super().verify()
        self.require_element("", self.result, element_of(self.lhs))


class ComplexOp(PairOp, name="chlo.broadcast_complex"):
    """stablehlo.complex, with broadcasting."""

    lhs = Operand(FLOAT_TENSOR)
    rhs = Operand(FLOAT_TENSOR)
    result = Result(COMPLEX_TENSOR)
    function = "complex"

    def verify(self) -> None:
        super().verify()
        self.require_element("", self.result, ComplexType(element_of(self.lhs)))


class CompareOp(PairOp, name="chlo.broadcast_compare"):
    """stablehlo.compare, with broadcasting."""

    comparison_direction = Attr(Enum("chlo.comparison_direction", ("EQ", "NE", "GE", "GT", "LE", "LT"), False))
    compare_type = OptionalAttr(
        Enum("chlo.comparison_type", ("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"), False)
    )
    result = Result(BOOLEAN_TENSOR)


class SelectOp(BroadcastingOp, name="chlo.broadcast_select"):
    """stablehlo.select, with broadcasting."""

    pred = Operand(BOOLEAN_TENSOR)
    on_true = Operand(TENSOR)
    on_false = Operand(TENSOR)
    result = Result(TENSOR)
    format = f"$pred , $on_true , $on_false {FUNCTIONAL}"

    def verify(self) -> None:
        self.require_same_element("", self.on_true, self.on_false, self.result)
        super().verify()


_TABLE: dict[str, tuple[ElementKind, ...]] = {
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "remainder", "power", "atan2"), ELEMENTS),
    **dict.fromkeys(("maximum", "minimum", "next_after", "polygamma"), ELEMENTS),
    **dict.fromkeys(("shift_left", "shift_right_arithmetic", "shift_right_logical"), ELEMENTS),
    **dict.fromkeys(("and", "or", "xor"), ("boolean", *INTEGERS)),
    "zeta": ("float",),
}
FUNCTION_OPS = [
    define(
        FunctionOp,
        f"chlo.broadcast_{name}",
        f"The elementwise {name}, with broadcasting.",
        function=name,
        lhs=Operand(tensor_of(*kinds)),
        rhs=Operand(tensor_of(*kinds)),
    )
    for name, kinds in _TABLE.items()
]
