"""Constants of vector and tensor types."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from lowerdeck.ir.attributes import ElementsAttr, FloatAttr, IntegerAttr, ScalarAttr, scalar_attr, spell_scalar
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import FloatType, IndexType, IntegerType, ScalarType, TensorType, VectorType


class DenseElementsAttr(ElementsAttr):
    """`values` are wrapped integers or float bits, row-major. A splat holds one, however large its shape."""

    type: VectorType | TensorType
    values: tuple[int, ...]

    @classmethod
    def canonical(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        type, raws = values
        if 0 in type.shape:
            return type, ()
        return type, raws[:1] if raws.count(raws[0]) == len(raws) else raws

    @staticmethod
    def of(type: VectorType | TensorType, elements: Iterable[ScalarAttr]) -> DenseElementsAttr:
        return DenseElementsAttr(type, tuple(element.raw for element in elements))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size or 0 for size in self.type.shape or ())

    @property
    def element(self) -> ScalarType:
        assert isinstance(self.type.element, ScalarType)
        return self.type.element

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_splat(self) -> bool:
        return len(self.values) == 1

    def at(self, index: int) -> ScalarAttr:
        """The element at a row-major position."""
        return scalar_attr(self.values[0 if self.is_splat else index], self.element)

    @property
    def literal(self) -> str:
        """The spelling without the type."""
        spelled = {raw: spell_scalar(raw, self.element) for raw in set(self.values)}
        items = [spelled[raw] for raw in self.values]
        if len(items) > 1:
            for size in reversed(self.shape):
                items = [f"[{', '.join(items[i : i + size])}]" for i in range(0, len(items), size)]
        return f"dense<{''.join(items)}>"

    def spell(self) -> str:
        return f"{self.literal} : {self.type}"


def constant_attr(number: int | float, type: Type) -> ScalarAttr | DenseElementsAttr:
    """`number` as a constant of a scalar type, or as a splat of a vector or tensor type."""
    if isinstance(type, VectorType | TensorType):
        element = constant_attr(number, type.element)
        assert isinstance(element, ScalarAttr)
        return DenseElementsAttr(type, (element.raw,))
    if isinstance(type, FloatType):
        return FloatAttr.of(number, type)
    assert isinstance(type, IntegerType | IndexType) and isinstance(number, int)
    return IntegerAttr(number, type)
