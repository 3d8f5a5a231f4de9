"""Data movement ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lowerdeck.dialects.stablehlo.base import HloOp
from lowerdeck.dialects.stablehlo.syntax import FUNCTIONAL, INTEGER_LIST, SAME_TYPE
from lowerdeck.dialects.stablehlo.types import (
    ELEMENTS,
    INTEGERS,
    SCALAR_TENSOR,
    TENSOR,
    rank_of,
    shape_of,
    sizes_agree,
    tensor_of,
)
from lowerdeck.ir.fields import Attr, Operand, Operands, Result
from lowerdeck.ir.layouts import Extent
from lowerdeck.ir.operation import Value
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import I64_ATTR

if TYPE_CHECKING:
    from lowerdeck.syntax.parser import Parser
    from lowerdeck.syntax.printer import Printer

_START_INDEX = tensor_of(*INTEGERS, rank=0)
_DATA_OR_SHAPE = tensor_of(*ELEMENTS, "index")  # torch-mlir builds shapes with these ops


class MovementOp(HloOp):
    operand = Operand(TENSOR)
    result = Result(TENSOR)

    def require_static_result(self, instead: str) -> None:
        if None in shape_of(self.result):
            raise self.error(f"needs a static result shape, not {self.result.type}", hint=f"use stablehlo.{instead}")


class BroadcastingOp(MovementOp):
    broadcast_dimensions = Attr(INTEGER_LIST)

    def verify(self) -> None:
        dimensions, shape = self.broadcast_dimensions, shape_of(self.result)
        self.require_same_element("C1", self.operand, self.result)
        self.require_length("C2", "broadcast_dimensions", dimensions, rank_of(self.operand))
        self.require_in_range("C3", "broadcast_dimensions", dimensions, len(shape))
        self.require_unique("C4", "broadcast_dimensions", dimensions)
        for size, dimension in zip(shape_of(self.operand), dimensions, strict=True):
            if size != 1 and not sizes_agree(size, shape[dimension]):
                raise self.broken("C5", f"cannot stretch a size of {size} to {shape[dimension]}: only 1 stretches")


class BroadcastInDimOp(BroadcastingOp, name="stablehlo.broadcast_in_dim"):
    """Adds dimensions anywhere, and stretches those of size 1."""

    format = f"$operand , dims = $broadcast_dimensions {FUNCTIONAL}"

    def verify(self) -> None:
        super().verify()
        self.require_static_result("dynamic_broadcast_in_dim")


class BroadcastOp(MovementOp, name="stablehlo.broadcast"):
    """Adds leading dimensions."""

    broadcast_sizes = Attr(INTEGER_LIST)
    format = f"$operand , sizes = $broadcast_sizes {FUNCTIONAL}"

    def verify(self) -> None:
        self.require_same_element("C1", self.operand, self.result)
        self.require(min(self.broadcast_sizes, default=0) >= 0, "C5", "has a negative size in 'broadcast_sizes'")
        self.require_shape("C5", self.result, (*self.broadcast_sizes, *shape_of(self.operand)))


class ReshapingOp(MovementOp):
    def verify(self) -> None:
        self.require_same_element("C1", self.operand, self.result)
        old, new = (element_count(shape_of(value)) for value in (self.operand, self.result))
        if not sizes_agree(old, new):
            message = f"cannot turn the {old} elements of {self.operand.type} into the {new} of {self.result.type}"
            raise self.broken("C2", message)


def element_count(shape: Sequence[Extent]) -> Extent:
    return None if None in shape else math.prod(size or 0 for size in shape)


class ReshapeOp(ReshapingOp, name="stablehlo.reshape"):
    """The same elements, in row-major order, in another shape."""

    operand = Operand(_DATA_OR_SHAPE)
    result = Result(_DATA_OR_SHAPE)
    format = f"$operand {FUNCTIONAL}"

    def verify(self) -> None:
        super().verify()
        self.require_static_result("dynamic_reshape")


class TransposeOp(MovementOp, name="stablehlo.transpose"):
    """Permutes the dimensions."""

    permutation = Attr(INTEGER_LIST)
    format = f"$operand , dims = $permutation {FUNCTIONAL}"

    def verify(self) -> None:
        shape, permutation = shape_of(self.operand), list(self.permutation)
        self.require_same_element("C1", self.operand, self.result)
        if sorted(permutation) != list(range(len(shape))):
            raise self.broken("C2", f"needs a permutation of {list(range(len(shape)))}, not {permutation}")
        self.require_shape("C3", self.result, [shape[dimension] for dimension in permutation])


class ReverseOp(MovementOp, name="stablehlo.reverse"):
    """Reverses the order of the elements along some dimensions."""

    dimensions = Attr(INTEGER_LIST)
    format = ("$operand , dims = $dimensions attr-dict :", SAME_TYPE)

    def verify(self) -> None:
        self.require_same_type("C1", self.operand, self.result)
        self.require_unique("C2", "dimensions", self.dimensions)
        self.require_in_range("C3", "dimensions", self.dimensions, rank_of(self.result))


class _Ranges(Element):
    """`[0:4, 1:7:2]`"""

    keys = ("start_indices", "limit_indices", "strides")

    def parse(self, parser: Parser, state: OpState) -> None:
        def one() -> tuple[int, int, int]:
            start = parser.integer()
            parser.expect(":", "and the limit")
            return start, parser.integer(), parser.integer() if parser.accept(":") else 1

        ranges = parser.delimited("[", one)
        state.attrs.update((key, INTEGER_LIST.wrap([each[i] for each in ranges])) for i, key in enumerate(self.keys))

    def print(self, printer: Printer, op: Any) -> str:
        ranges = zip(op.start_indices, op.limit_indices, op.strides, strict=True)
        return f"[{', '.join(f'{start}:{limit}' + f':{step}' * (step != 1) for start, limit, step in ranges)}]"


class SliceOp(MovementOp, name="stablehlo.slice"):
    """A strided window whose position is constant."""

    start_indices = Attr(INTEGER_LIST)
    limit_indices = Attr(INTEGER_LIST)
    strides = Attr(INTEGER_LIST)
    format = ("$operand", _Ranges(), FUNCTIONAL)

    @property
    def sizes(self) -> list[int]:
        ranges = zip(self.start_indices, self.limit_indices, self.strides, strict=True)
        return [-((start - limit) // stride) for start, limit, stride in ranges]

    def verify(self) -> None:
        shape = shape_of(self.operand)
        self.require_same_element("C1", self.operand, self.result)
        for key in _Ranges.keys:
            self.require_length("C2", key, getattr(self, key), len(shape))
        for dimension, (start, limit) in enumerate(zip(self.start_indices, self.limit_indices, strict=True)):
            size = shape[dimension]
            if not 0 <= start <= limit <= (limit if size is None else size):
                message = f"takes {start}:{limit} of dimension {dimension} of {self.operand.type}"
                raise self.broken("C3", f"{message}, but needs 0 <= start <= limit <= size")
        self.require(min(self.strides, default=1) > 0, "C4", "needs positive strides")
        self.require_shape("C5", self.result, self.sizes)


class _WindowOp(MovementOp):
    def require_fits(self, constraint: str, sizes: Sequence[Extent]) -> None:
        for dimension, (size, whole) in enumerate(zip(sizes, shape_of(self.operand), strict=True)):
            if size is not None and not 0 <= size <= (size if whole is None else whole):
                message = f"has a window of size {size} in dimension {dimension} of {self.operand.type}"
                raise self.broken(constraint, message)


class DynamicSliceOp(_WindowOp, name="stablehlo.dynamic_slice"):
    """A window whose position is computed, and is clamped so that the window fits."""

    start_indices = Operands(_START_INDEX)
    slice_sizes = Attr(INTEGER_LIST)
    format = f"$operand , (? $start_indices , ?) sizes = $slice_sizes {FUNCTIONAL}"

    def verify(self) -> None:
        self.require_same_element("C1", self.operand, self.result)
        self.require_length("C2", "start_indices", self.start_indices, rank_of(self.operand))
        self.require_length("C2", "slice_sizes", self.slice_sizes, rank_of(self.operand))
        self.require_same_type("C3", *self.start_indices)
        self.require_fits("C4", self.slice_sizes)
        self.require_shape("C5", self.result, self.slice_sizes)


class DynamicUpdateSliceOp(_WindowOp, name="stablehlo.dynamic_update_slice"):
    """Replaces a window whose position is computed, and is clamped so that the window fits."""

    update = Operand(TENSOR)
    start_indices = Operands(_START_INDEX)
    format = f"$operand , $update (? , $start_indices ?) {FUNCTIONAL}"

    def verify(self) -> None:
        rank = rank_of(self.operand)
        self.require_same_type("C1", self.operand, self.result)
        self.require_same_element("C2", self.update, self.operand)
        self.require(rank_of(self.update) == rank, "C3", f"needs an update of rank {rank}, not {self.update.type}")
        self.require_length("C4", "start_indices", self.start_indices, rank)
        self.require_same_type("C5", *self.start_indices)
        self.require_fits("C6", shape_of(self.update))


class PaddingOp(MovementOp):
    padding_value = Operand(SCALAR_TENSOR)

    def verify(self) -> None:
        self.require_same_element("C1", self.operand, self.padding_value, self.result)


class PadOp(PaddingOp, name="stablehlo.pad"):
    """Adds elements at the ends and between neighbours. A negative amount at an end crops."""

    edge_padding_low = Attr(INTEGER_LIST)
    edge_padding_high = Attr(INTEGER_LIST)
    interior_padding = Attr(INTEGER_LIST)
    format = (
        "$operand , $padding_value , low = $edge_padding_low , high = $edge_padding_high ,"
        f" interior = $interior_padding {FUNCTIONAL}"
    )

    def verify(self) -> None:
        super().verify()
        shape = shape_of(self.operand)
        for key in ("edge_padding_low", "edge_padding_high", "interior_padding"):
            self.require_length("C2", key, getattr(self, key), len(shape))
        self.require(min(self.interior_padding, default=0) >= 0, "C3", "cannot have negative interior padding")
        amounts = zip(shape, self.edge_padding_low, self.edge_padding_high, self.interior_padding, strict=True)
        padded = [None if n is None else low + n + max(n - 1, 0) * gap + high for n, low, high, gap in amounts]
        self.require(all((size or 0) >= 0 for size in padded), "C4", "crops more elements than there are")
        self.require_shape("C4", self.result, padded)


class ConcatenateOp(HloOp, name="stablehlo.concatenate"):
    """Joins tensors along one dimension."""

    inputs = Operands(_DATA_OR_SHAPE)
    dimension = Attr(I64_ATTR)
    result = Result(_DATA_OR_SHAPE)
    format = f"(? $inputs , ?) dim = $dimension {FUNCTIONAL}"

    def verify(self) -> None:
        self.require(self.inputs, "C3", "needs at least one input")
        self.require_same_element("C1", *self.inputs)
        self.require_same_element("C5", self.inputs[0], self.result)
        self.require_in_range("C4", "dimension", [self.dimension], rank_of(self.inputs[0]))
        self.require(len(set(map(rank_of, self.inputs))) == 1, "C2", "needs inputs of one rank")
        self.require_shape("C6", self.result, [self._size(i, self.inputs) for i in range(rank_of(self.inputs[0]))])

    def _size(self, dimension: int, inputs: Sequence[Value]) -> Extent:
        sizes = [shape_of(value)[dimension] for value in inputs]
        known = [size for size in sizes if size is not None]
        if dimension == self.dimension:
            return sum(known) if known == sizes else None
        if not sizes_agree(*known):
            raise self.broken("C2", f"needs inputs of one size in dimension {dimension}, not {sorted(set(known))}")
        return next(iter(known), None)
