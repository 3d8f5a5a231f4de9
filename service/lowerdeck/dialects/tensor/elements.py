"""The ops that read or replace single elements, or those that a tensor of indices picks."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.memref.rules import verify_indices
from lowerdeck.dialects.tensor.base import Constants, TensorOp, tensor_type
from lowerdeck.dialects.tensor.creation import FromElementsOp, SplatOp
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.constraints import INTEGER_OR_INDEX, RANKED_TENSOR, Constraint, element_of, same_as
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.fields import Attr, Operand, Operands, Result
from lowerdeck.ir.interfaces import DestinationStyle
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect, Folded, Operation, Use, Value
from lowerdeck.ir.types import INDEX, TensorType, ranked_shape
from lowerdeck.syntax.kinds import FLAG, I64_ARRAY

_INDICES = Constraint(
    "a ranked tensor of signless integers or index, of rank 1 or more",
    lambda type: isinstance(type, TensorType) and bool(type.shape) and INTEGER_OR_INDEX.test(type.element),
)


def element_position(type: Type, indices: Constants) -> int | None:
    """In row-major order, if the indices are constants within a static shape."""
    position = 0
    for size, index in zip(ranked_shape(type), indices, strict=True):
        if size is None or not isinstance(index, IntegerAttr) or not 0 <= index.value < size:
            return None
        position = position * size + index.value
    return position


class ExtractOp(TensorOp, name="tensor.extract"):
    """One element."""

    tensor = Operand(RANKED_TENSOR, Effect.READ)
    indices = Operands(INDEX)
    result = Result(element_of("tensor"))
    format = "$tensor [ $indices ] attr-dict : type($tensor)"
    printed_as = ("extracted",)

    def verify(self) -> None:
        verify_indices(self, self.tensor, self.indices)

    def fold(self, constants: Constants) -> Folded:
        source, maker = constants[0], self.tensor.op
        if isinstance(maker, InsertOp) and maker.indices == self.indices:
            return maker.scalar
        position = element_position(self.tensor.type, constants[1:])
        if position is None:
            return None  # not even of a splat: the checks must still see an index that is out of range
        if isinstance(source, DenseElementsAttr):
            return source.at(position) if source.element is source.scalar else source.complex_at(position)
        if isinstance(maker, FromElementsOp):
            return maker.operands[position]
        return maker.value if isinstance(maker, SplatOp) else None


class InsertOp(TensorOp, DestinationStyle, name="tensor.insert"):
    """A tensor with one element replaced."""

    scalar = Operand(element_of("dest"))
    dest = Operand(RANKED_TENSOR, Effect.READ | Effect.WRITE)
    indices = Operands(INDEX)
    result = Result(same_as("dest"))
    format = "$scalar into $dest [ $indices ] attr-dict : type($dest)"
    printed_as = ("inserted",)

    def destinations(self) -> Sequence[Use]:
        return (Use(self, 1),)

    def verify(self) -> None:
        verify_indices(self, self.dest, self.indices)


def _verify_picked(op: Operation, whole: Value, indices: Value, picked: Value, dims: Sequence[int], key: str) -> None:
    """`picked` holds a slice of `whole` for each row of `indices`; its dimensions of size 1 may be dropped."""
    shape, (*batch, width) = ranked_shape(whole.type), ranked_shape(indices.type)
    if not dims or list(dims) != sorted(set(dims)) or not 0 <= dims[0] <= dims[-1] < len(shape):
        raise op.error(f"needs {key} to list dimensions of {whole.type} in increasing order, not {list(dims)}")
    if width != len(dims):
        raise op.error(f"needs {len(dims)} as the last size of {indices.type}: one index for each of {key}")
    element = tensor_type(whole).element
    full = TensorType((*batch, *(1 if i in dims else size for i, size in enumerate(shape))), element)
    reduced = TensorType((*batch, *(size for i, size in enumerate(shape) if i not in dims)), element)
    if picked.type not in (full, reduced):
        raise op.error(f"needs the slices to be a {full} or a {reduced}, not {picked.type}")


class GatherOp(TensorOp, name="tensor.gather"):
    """The slices of a tensor at the coordinates that another tensor lists."""

    source = Operand(RANKED_TENSOR, Effect.READ)
    indices = Operand(_INDICES, Effect.READ)
    gather_dims = Attr(I64_ARRAY)
    unique = Attr(FLAG, default=False)
    result = Result(RANKED_TENSOR)
    format = (
        "$source [ $indices ] gather_dims ( $gather_dims ) (? unique $unique ?)"
        " attr-dict : functional-type(operands,results)"
    )
    printed_as = ("gather",)

    def is_speculatable(self) -> bool:
        return False  # the indices may be out of range

    def verify(self) -> None:
        _verify_picked(self, self.source, self.indices, self.result, self.gather_dims, "gather_dims")


class ScatterOp(TensorOp, DestinationStyle, name="tensor.scatter"):
    """A tensor with slices replaced at the coordinates that another tensor lists."""

    source = Operand(RANKED_TENSOR, Effect.READ)
    dest = Operand(RANKED_TENSOR, Effect.READ | Effect.WRITE)
    indices = Operand(_INDICES, Effect.READ)
    scatter_dims = Attr(I64_ARRAY)
    unique = Attr(FLAG, default=False)
    result = Result(same_as("dest"))
    format = (
        "$source into $dest [ $indices ] scatter_dims ( $scatter_dims ) (? unique $unique ?)"
        " attr-dict : functional-type(operands,results)"
    )
    printed_as = ("scatter",)

    def destinations(self) -> Sequence[Use]:
        return (Use(self, 1),)

    def is_speculatable(self) -> bool:
        return False  # the indices may be out of range

    def verify(self) -> None:
        _verify_picked(self, self.dest, self.indices, self.source, self.scatter_dims, "scatter_dims")
        if not self.unique:
            raise self.error("needs the keyword 'unique', which promises that no coordinate is listed twice")
