"""The ops that query a tensor's shape, or change its shape or type."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowerdeck.dialects.memref.rules import may_be_equal
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.regrouping import COLLAPSE_FORMAT, EXPAND_FORMAT, Expansion, Regrouping
from lowerdeck.dialects.tensor.base import Constants, Sized, TensorOp, tensor_type, verify_same_element
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.constraints import ANY_TENSOR, INTEGER_OR_INDEX, RANKED_TENSOR, Constraint
from lowerdeck.ir.fields import Operand, Result
from lowerdeck.ir.interfaces import ViewLike, destination_of
from lowerdeck.ir.operation import Effect, Folded, Use, Value
from lowerdeck.ir.types import INDEX, FloatType, IntegerType, TensorType, bit_width, ranked_shape

_MAX_HOPS = 8  # ops that a folder looks through, which keeps a long chain linear
_HAS_DIMENSIONS = Constraint(
    "a tensor that is unranked or has at least one dimension", lambda t: isinstance(t, TensorType) and t.shape != ()
)
_NUMBERS = Constraint(
    "a tensor of integers or floats",
    lambda t: isinstance(t, TensorType) and isinstance(t.element, IntegerType | FloatType),
)
_SHAPE = Constraint(
    "a tensor of rank 1 that holds signless integers or index",
    lambda type: isinstance(type, TensorType) and len(type.shape or ()) == 1 and INTEGER_OR_INDEX.test(type.element),
)


def known_size(tensor: Value, dimension: int) -> Mixed | None:
    """A dimension's size, from the type or from the ops that define the tensor."""
    for _ in range(_MAX_HOPS):
        shape, maker = tensor_type(tensor).shape, tensor.op
        if shape is not None:
            if not 0 <= dimension < len(shape):
                return None
            if (size := shape[dimension]) is not None:
                return size
        if isinstance(maker, Sized):
            return maker.result_sizes()[dimension]
        source = Use(maker, 0) if isinstance(maker, _Conversion) else destination_of(tensor)
        if source is None:
            return None
        tensor = source.value
    return None


class DimOp(TensorOp, name="tensor.dim"):
    """The size of one dimension."""

    source = Operand(_HAS_DIMENSIONS)
    index = Operand(INDEX)
    result = Result(INDEX)
    format = "attr-dict $source , $index : type($source)"
    printed_as = ("dim",)

    def is_speculatable(self) -> bool:
        index = self.index.constant_int
        return index is not None and 0 <= index < len(tensor_type(self.source).shape or ())

    def fold(self, constants: Constants) -> Folded:
        index = constants[1]
        size = known_size(self.source, index.value) if isinstance(index, IntegerAttr) else None
        return IntegerAttr(size, INDEX) if isinstance(size, int) else size


class RankOp(TensorOp, name="tensor.rank"):
    """The number of dimensions."""

    tensor = Operand(ANY_TENSOR)
    result = Result(INDEX)
    format = "$tensor attr-dict : type($tensor)"
    printed_as = ("rank",)

    def is_speculatable(self) -> bool:
        return True

    def fold(self, constants: Constants) -> Folded:
        shape = tensor_type(self.tensor).shape
        return None if shape is None else IntegerAttr(len(shape), INDEX)


class _Conversion(TensorOp):
    source = Operand(ANY_TENSOR)
    dest = Result(ANY_TENSOR)
    format = "$source attr-dict : type($source) to type($dest)"

    def verify(self) -> None:
        source, dest = tensor_type(self.source), tensor_type(self.dest)
        if source.shape is not None and dest.shape is not None and not may_be_equal(source.shape, dest.shape):
            hint = "tensor.expand_shape, collapse_shape and reshape change the shape"
            raise self.error(f"needs shapes that can be equal, but has {source} and {dest}", hint=hint)

    def fold(self, constants: Constants) -> Folded:
        return self.source if self.source.type is self.dest.type else None


class CastOp(_Conversion, ViewLike, name="tensor.cast"):
    """Casts a tensor to a more or less static rank or shape."""

    keeps_shape = True
    printed_as = ("cast",)

    def verify(self) -> None:
        verify_same_element(self, self.source, self.dest)
        super().verify()


class BitcastOp(_Conversion, name="tensor.bitcast"):
    """The bits of each element, read as another type of the same width."""

    source = Operand(_NUMBERS, Effect.READ)
    dest = Result(_NUMBERS)

    def verify(self) -> None:
        if bit_width(self.source.type) != bit_width(self.dest.type):
            raise self.error(f"needs elements of one width, but has {self.source.type} and {self.dest.type}")
        super().verify()


class _Reshaping(TensorOp, ViewLike):
    source = Operand(RANKED_TENSOR)
    result = Result(RANKED_TENSOR)


class ExpandShapeOp(Expansion, Sized, _Reshaping, name="tensor.expand_shape"):
    """Splits dimensions into several."""

    format = EXPAND_FORMAT
    is_lenient = True
    printed_as = ("expanded",)

    def result_sizes(self) -> Sequence[Mixed]:
        return self.mixed_sizes

    def verify(self) -> None:
        verify_same_element(self, self.source, self.result)
        self.verify_groups(self.source.type, self.result.type)
        self.verify_output_shape()


class CollapseShapeOp(Regrouping, _Reshaping, name="tensor.collapse_shape"):
    """Merges neighbouring dimensions into one."""

    format = COLLAPSE_FORMAT
    is_lenient = True
    printed_as = ("collapsed",)

    def verify(self) -> None:
        verify_same_element(self, self.source, self.result)
        self.verify_groups(self.result.type, self.source.type)


class ReshapeOp(_Reshaping, name="tensor.reshape"):
    """The same elements in the shape that another tensor holds."""

    source = Operand(ANY_TENSOR)
    shape = Operand(_SHAPE, Effect.READ)
    result = Result(ANY_TENSOR)
    format = "$source ( $shape ) attr-dict : functional-type(operands,results)"
    printed_as = ("reshape",)

    def is_speculatable(self) -> bool:
        return False  # the shape may be wrong

    def verify(self) -> None:
        source, result, (length,) = tensor_type(self.source), tensor_type(self.result), ranked_shape(self.shape.type)
        verify_same_element(self, self.source, self.result)
        if result.shape is not None and length != result.rank:
            raise self.error(f"needs a shape of length {result.rank} for {result}, not {self.shape.type}")
        if source.has_static_shape and result.has_static_shape:
            sizes = [math.prod(size or 0 for size in ranked_shape(type)) for type in (source, result)]
            if sizes[0] != sizes[1]:
                raise self.error(f"cannot turn the {sizes[0]} elements of {source} into the {sizes[1]} of {result}")
