"""What the tensor ops share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.dialects.mixed import DYNAMIC, Mixed, mixed
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.types import INDEX, TensorType, ranked_shape
from lowerdeck.syntax.op import Op

Constants = Sequence[Attribute | None]


class TensorOp(Op):
    """A tensor op has no memory effect. Its operands' effects describe what it will do to their buffers."""

    effects = Effect.NONE

    def is_speculatable(self) -> bool:
        return self.effects is Effect.NONE and is_static(self)  # once bufferized, a bad index or size is a fault


def is_static(op: Operation) -> bool:
    """Whether all the op's sizes and positions are static, and so verified."""
    types = op.operand_types + op.result_types
    return INDEX not in types and all(type.has_static_shape for type in types if isinstance(type, TensorType))


class Sized(Op):
    """An op whose operands and attributes give the sizes of its result."""

    @abstractmethod
    def result_sizes(self) -> Sequence[Mixed]: ...


def tensor_type(value: Value) -> TensorType:
    return value.type_as(TensorType)


def has_tensors(op: Operation) -> bool:
    """Whether a tensor is among the op's operands, results or block arguments, or in its signature."""
    for value in op.operands + op.results:
        if value.type.__class__ is TensorType:
            return True
    if not op.regions:
        return False
    types = [type for region in op.regions for block in region.blocks for type in block.arg_types]
    if isinstance(op, FunctionLike):
        types += op.type.inputs + op.type.results
    return any(isinstance(type, TensorType) for type in types)


def fill_sizes(type: Type, dynamic_sizes: Sequence[Value]) -> list[Mixed]:
    """The type's shape, with a value for each '?'."""
    return mixed((DYNAMIC if size is None else size for size in ranked_shape(type)), dynamic_sizes)


def verify_same_element(op: Operation, first: Value, *others: Value) -> None:
    for other in others:
        if tensor_type(other).element is not tensor_type(first).element:
            raise op.error(f"needs one element type, but has {first.type} and {other.type}")
