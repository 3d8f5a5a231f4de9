"""The tm_tensor dialect: the ops of torch-mlir's linalg form that linalg cannot express. They work on tensors only."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import loops
from lowerdeck.dialects.memref.rules import may_be_equal
from lowerdeck.dialects.tensor import tensor_type
from lowerdeck.ir.attributes import FloatAttr
from lowerdeck.ir.constraints import Constraint, is_signless
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Body, Operands, OptionalAttr, Results
from lowerdeck.ir.interfaces import NestedEffects
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect, Value
from lowerdeck.ir.types import (
    I1,
    I32,
    ComplexType,
    FloatType,
    IntegerType,
    Shape,
    TensorType,
    ranked_shape,
    spell_types,
)
from lowerdeck.syntax.kinds import BOOLEAN, I64_ARRAY, I64_ATTR, Instance
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.registry import UNSUPPORTED

UNSUPPORTED["torch"] = UNSUPPORTED["torch_c"] = (
    'export with fx.export_and_import(model, x, output_type="linalg-on-tensors"); "tosa" and "stablehlo" work too'
)

_TENSOR = Constraint(
    "a ranked tensor of signless integers, floats or complex numbers",
    lambda type: (
        isinstance(type, TensorType)
        and type.shape is not None
        and (is_signless(type.element) or isinstance(type.element, FloatType | ComplexType))
    ),
)
_INS = "(? ins ( $inputs : type($inputs) ) ?)"
_OUTS = "outs ( $outputs : type($outputs) )"
_RESULTS = "(? -> type($updated) ?)"


def _shape(value: Value) -> Shape:
    return ranked_shape(value.type)


def _element(value: Value) -> Type:
    return tensor_type(value).element


class YieldOp(Op, name="tm_tensor.yield"):
    """Ends the body of a tm_tensor op."""

    values = Operands()
    format = "attr-dict (? $values : type($values) ?)"
    effects = Effect.NONE
    is_terminator = True
    parents = ("tm_tensor.scan", "tm_tensor.scatter", "tm_tensor.sort", "tm_tensor.topk")


class _TensorOp(Op):
    """Each result is a new value of one of the `outs`."""

    inputs = Operands(_TENSOR)
    outputs = Operands(_TENSOR)
    updated = Results(_TENSOR)

    def verify_counts(self, inputs: Sequence[int], outputs: int) -> None:
        if len(self.inputs) not in inputs or len(self.outputs) != outputs:
            raise self.error(f"needs {' or '.join(map(str, inputs))} in 'ins' and {count(outputs, 'tensor')} in 'outs'")
        if self.result_types != (due := tuple(output.type for output in self.outputs)):
            raise self.error(f"needs results of the types of its 'outs', ({spell_types(due)})")

    def verify_operand(self, role: str, value: Value, shape: Shape, element: Type) -> None:
        if _element(value) is not element or not may_be_equal(_shape(value), shape):
            raise self.error(f"needs {TensorType(shape, element)} as its {role}, not {value.type}")


class OpWithBody(_TensorOp, NestedEffects):
    body = Body("one", YieldOp.name)

    def verify_body(self, compared: Sequence[Value], yielded: Type) -> None:
        """It takes two elements of each tensor."""
        end = self.body.entry.terminator
        loops.verify_body_arguments(self, [_element(each) for each in compared for _ in range(2)])
        loops.verify_yielded(self, end, end.operands, (yielded,))


class _AlongDimension(OpWithBody):
    dimension = Attr(I64_ATTR)
    format = f"attr-dict dimension ( $dimension ) {_INS} {_OUTS} $body {_RESULTS}"

    def split_shape(self, value: Value) -> tuple[Shape, Shape]:
        """The sizes before the dimension, and after it."""
        shape = _shape(value)
        if not 0 <= self.dimension < len(shape):
            raise self.error(f"cannot run along dimension {self.dimension} of {value.type}")
        return shape[: self.dimension], shape[self.dimension + 1 :]


class ScanOp(_AlongDimension, name="tm_tensor.scan"):
    """Running totals along a dimension, and the last of them. An exclusive scan starts from the second output."""

    inclusive = Attr(BOOLEAN)
    format = f"dimension ( $dimension ) inclusive ( $inclusive ) attr-dict {_INS} {_OUTS} $body {_RESULTS}"

    def verify(self) -> None:
        self.verify_counts([1], 2)
        source = self.inputs[0]
        before, after = self.split_shape(source)
        self.verify_operand("output", self.outputs[0], _shape(source), _element(source))
        self.verify_operand("accumulator", self.outputs[1], (*before, *after), _element(source))

    def verify_regions(self) -> None:
        self.verify_body(self.inputs, _element(self.inputs[0]))


class ScatterOp(OpWithBody, name="tm_tensor.scatter"):
    """Combines slices of updates into a tensor, each at the position that a row of indices gives."""

    dimension_map = Attr(I64_ARRAY)
    unique_indices = Attr(BOOLEAN, default=True)
    format = f"attr-dict unique_indices ( $unique_indices ) {_INS} {_OUTS} $body {_RESULTS}"

    def verify(self) -> None:
        self.verify_counts([2], 1)
        (updates, indices), original = self.inputs, self.outputs[0]
        rank, indexed = len(_shape(original)), set(self.dimension_map)
        if len(indexed) != len(self.dimension_map) or not indexed <= set(range(rank)):
            raise self.error(f"needs distinct dimensions of {original.type} in 'dimension_map'")
        if not 1 <= len(_shape(updates)) <= rank + 1 or _element(updates) is not _element(original):
            raise self.error(f"needs a list of slices of {original.type} as its updates, not {updates.type}")
        number, *window = _shape(updates)
        index_type = _element(indices) if isinstance(_element(indices), IntegerType) else I32
        self.verify_operand("indices", indices, (number, len(indexed)), index_type)
        if missing := set(range(rank - len(window))) - indexed:
            raise self.error(f"has neither an index nor a size of its updates for dimension {min(missing)}")
        for size, room in zip(reversed(window), reversed(_shape(original)), strict=False):
            if size is not None and room is not None and size > room:
                raise self.error(f"cannot fit the slices of {updates.type} into {original.type}")

    def verify_regions(self) -> None:
        self.verify_body(self.outputs, _element(self.outputs[0]))


class SortOp(_AlongDimension, name="tm_tensor.sort"):
    """Sorts tensors together along a dimension. The body says whether two positions are in order."""

    def verify(self) -> None:
        self.verify_counts([0], max(len(self.outputs), 1))
        self.split_shape(self.outputs[0])
        if any(_shape(output) != _shape(self.outputs[0]) for output in self.outputs):
            raise self.error("needs 'outs' of one shape")

    def verify_regions(self) -> None:
        self.verify_body(self.outputs, I1)


class TopKOp(_AlongDimension, name="tm_tensor.topk"):
    """The best k values along a dimension, with their indices. What the outputs already hold competes too."""

    def verify(self) -> None:
        self.verify_counts([1, 2], 2)
        values, (best, best_indices) = self.inputs[0], self.outputs
        before, after = self.split_shape(values)
        self.verify_operand("output values", best, (*before, None, *after), _element(values))
        self.verify_operand("output indices", best_indices, _shape(best), I32)
        for indices in self.inputs[1:]:
            self.verify_operand("input indices", indices, _shape(values), I32)

    def verify_regions(self) -> None:
        self.verify_body(self.inputs[:1], I1)


class AttentionOp(_TensorOp, name="tm_tensor.attention"):
    """softmax(query * key^T * scale + mask) * value. The mask is optional, and the scale is 1/sqrt(depth) if absent."""

    scale = OptionalAttr(Instance(FloatAttr, "a float"))
    format = f"attr-dict {_INS} {_OUTS} {_RESULTS}"
    effects = Effect.NONE

    def is_speculatable(self) -> bool:
        return False

    def verify(self) -> None:
        self.verify_counts([3, 4], 1)
        # The op gains options between releases of torch-mlir, and to ignore one would change the result.
        if unknown := [key for key in self.attrs if key != "scale" and "." not in key]:
            hint = "let torch-mlir decompose scaled_dot_product_attention, as it does by default"
            raise self.error(f"has the unknown attribute '{unknown[0]}'", code="unsupported", hint=hint)
        query, key, value, *masks = self.inputs
        element = _element(query)
        if len(_shape(query)) < 2 or not isinstance(element, FloatType):
            raise self.error(f"needs a query of floats with at least two dimensions, not {query.type}")
        *batch, queries, depth = _shape(query)
        self.verify_operand("key", key, (*batch, None, depth), element)
        keys = _shape(key)[-2]
        self.verify_operand("value", value, (*batch, keys, None), element)
        self.verify_operand("output", self.outputs[0], (*batch, queries, _shape(value)[-1]), element)
        for mask in masks:
            kind = _element(mask) if _element(mask) is I1 or isinstance(_element(mask), FloatType) else element
            self.verify_operand("mask", mask, (*batch, queries, keys), kind)
