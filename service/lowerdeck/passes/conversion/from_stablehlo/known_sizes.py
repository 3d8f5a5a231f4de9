"""Sizes that come from a result's type or from an operand's elements."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.stablehlo.types import shape_of
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.conversion.arrays import Array, Size


def refined(shape: Sequence[Size], result: Value) -> list[Size]:
    """A computed shape, with the numbers that the result's type knows."""
    return [size if known is None else known for size, known in zip(shape, shape_of(result), strict=True)]


def size_at(sizes: Array, *position: int) -> Size:
    """An element as a size: a number if it is a constant."""
    constant, element = sizes.value.constant, sizes[position]
    number = int(constant.array[position]) if isinstance(constant, DenseElementsAttr) else element.value.constant_int
    return element.astype(INDEX) if number is None or (number < 0 and element.kind == "unsigned") else number
