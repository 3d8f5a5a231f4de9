"""A ranked tensor, with the signedness of its elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lowerdeck.dialects import arith, complex, linalg, tensor
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor import building
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import INDEX, ScalarType, Shape, TensorType, ranked_shape
from lowerdeck.passes.conversion.arrays.operators import Operators
from lowerdeck.passes.conversion.arrays.scalar import Number, Scalar

if TYPE_CHECKING:
    from lowerdeck.passes.conversion.arrays.builder import Arrays

MAX_SCALARS = 16  # the longest 1-D array that is kept as a list of scalars

Size = int | Scalar  # a size or a position: a number where it is known, and else an index


def as_mixed(sizes: Sequence[Size]) -> list[Mixed]:
    return [size if isinstance(size, int) else size.astype(INDEX).value for size in sizes]


@dataclass(frozen=True, eq=False)
class Array(Operators):
    """Operators work element by element, and broadcast as NumPy's do."""

    arrays: Arrays
    value: Value
    dtype: Type

    @property
    def type(self) -> TensorType:
        return tensor.tensor_type(self.value)

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def static_shape(self) -> Shape:
        return ranked_shape(self.type)

    @property
    def shape(self) -> list[Size]:
        """The sizes. This builds an op for each dynamic one."""
        return [self.size(dimension) for dimension in range(self.rank)]

    def size(self, dimension: int) -> Size:
        size = building.size(self.arrays.builder, self.value, dimension)
        return size if isinstance(size, int) else self._scalar(size, INDEX)

    @property
    def splat(self) -> Scalar | None:
        """The value of every element, if it is known to have just one."""
        maker, constant = self._source.op, self._source.constant
        if isinstance(maker, linalg.elementwise.FillOp | tensor.SplatOp):
            return self._scalar(maker.operands[0])
        if isinstance(maker, tensor.FromElementsOp) and len(maker.operands) == 1:
            return self._scalar(maker.operands[0])
        return self._constant(constant, 0) if isinstance(constant, DenseElementsAttr) and constant.is_splat else None

    @property
    def elements(self) -> list[Scalar] | None:
        """The elements of a short 1-D array, such as a shape, if they are available as scalars without a buffer."""
        source = self._source
        length = tensor.tensor_type(source).shape
        if length is None or len(length) != 1 or length[0] is None or length[0] > MAX_SCALARS:
            return None
        if isinstance(source.op, tensor.FromElementsOp):
            return list(map(self._scalar, source.op.operands))
        if isinstance(constant := source.constant, DenseElementsAttr):
            return [self._constant(constant, position) for position in range(length[0])]
        splat = self.splat
        return None if splat is None else [splat] * length[0]

    @property
    def is_listed(self) -> bool:
        """Whether it was made from a list of scalars."""
        return isinstance(self._source.op, tensor.FromElementsOp)

    @property
    def _source(self) -> Value:
        maker = self.value.op
        return maker.source if isinstance(maker, tensor.CastOp) else self.value

    def _constant(self, constant: DenseElementsAttr, position: int) -> Scalar:
        builder, element = self.arrays.builder, self.type.element
        if isinstance(element, ScalarType):
            return self._scalar(builder.value(arith.ConstantOp, (), element, {"value": constant.at(position)}))
        return self._scalar(builder.value(complex.ConstantOp, (), element, {"value": constant.complex_at(position)}))

    def item(self) -> Scalar:
        """The element of an array that has only one."""
        return self[(0,) * self.rank]

    def __getitem__(self, position: Size | Sequence[Size]) -> Scalar:
        """One element. The position must be within the shape."""
        if (splat := self.splat) is not None:
            return splat
        indices = as_mixed(position if isinstance(position, Sequence) else [position])
        if self.is_listed and isinstance(at := indices[0], int) and 0 <= at < len(elements := self.elements or ()):
            return elements[at]
        return self._scalar(building.extract(self.arrays.builder, self.value, indices))

    def with_element(self, position: Sequence[Size], element: Scalar | Number) -> Array:
        builder = self.arrays.builder
        indices = [building.as_index(builder, index) for index in as_mixed(position)]
        operands = (self.arrays.scalar(element, self.dtype).value, self.value, *indices)
        return self.holding(builder.value(tensor.InsertOp, operands, self.type))

    def holding(self, value: Value) -> Array:
        """Wraps another tensor value with this array's dtype."""
        return Array(self.arrays, value, self.dtype)

    def apply(self, name: str, *operands: Any) -> Array:
        def compute(*elements: Any) -> Scalar:
            return next(each for each in elements if isinstance(each, Scalar)).apply(name, *elements)

        return self.arrays.map(compute, *operands)

    def astype(self, dtype: Type) -> Array:
        return self if dtype is self.dtype else self.arrays.map(lambda x: x.astype(dtype), self)

    def _scalar(self, value: Value, dtype: Type | None = None) -> Scalar:
        return Scalar(self.arrays.builder, value, dtype or self.dtype)
