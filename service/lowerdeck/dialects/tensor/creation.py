"""The ops that make a new tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowerdeck.dialects import loops
from lowerdeck.dialects.memref.rules import verify_dynamic_sizes
from lowerdeck.dialects.mixed import DYNAMIC, Mixed, MixedList, mixed, verify_mixed
from lowerdeck.dialects.tensor.base import (
    Constants,
    Sized,
    TensorOp,
    fill_sizes,
    is_static,
    tensor_type,
    verify_same_element,
)
from lowerdeck.ir.attributes import ScalarAttr
from lowerdeck.ir.constraints import RANKED_TENSOR, Constraint, element_of
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, Result
from lowerdeck.ir.interfaces import NestedEffects, Tileable, Undefined
from lowerdeck.ir.operation import Effect, Folded, Operation, Value
from lowerdeck.ir.types import INDEX, TensorType, ranked_shape
from lowerdeck.syntax.kinds import FLAG, I64_ARRAY, I64_ATTR
from lowerdeck.syntax.op import Op

_MAX_FOLDED_SPLAT = 1 << 16  # elements; a constant becomes a global, where a splat becomes a loop
_STATIC = Constraint("a tensor of static shape", lambda type: isinstance(type, TensorType) and type.has_static_shape)


class _WithSizes(Sized):
    dynamic_sizes = Operands(INDEX)
    result = Result(RANKED_TENSOR)

    def result_sizes(self) -> Sequence[Mixed]:
        return fill_sizes(self.result.type, self.dynamic_sizes)

    def verify(self) -> None:
        verify_dynamic_sizes(self, tensor_type(self.result), len(self.dynamic_sizes))


class EmptyOp(_WithSizes, TensorOp, Undefined, name="tensor.empty"):
    """A tensor that has a shape and no contents, to serve as a destination."""

    format = "( $dynamic_sizes ) attr-dict : type($result)"


class _Filler(Op):
    value = Operand(element_of("result"))


class SplatOp(_WithSizes, _Filler, TensorOp, name="tensor.splat"):
    """A tensor whose elements are all one value."""

    format = "$value (? [ $dynamic_sizes ] ?) attr-dict : type($result)"
    printed_as = ("splat",)

    def fold(self, constants: Constants) -> Folded:
        value, type = constants[0], tensor_type(self.result)
        if not (isinstance(value, ScalarAttr) and type.has_static_shape):
            return None
        is_small = math.prod(size or 0 for size in ranked_shape(type)) <= _MAX_FOLDED_SPLAT
        return DenseElementsAttr.of(type, [value]) if is_small else None


class FromElementsOp(TensorOp, name="tensor.from_elements"):
    """A tensor of the operands, in row-major order."""

    elements = Operands(element_of("result"))
    result = Result(_STATIC)
    format = "$elements attr-dict : type($result)"
    printed_as = ("from_elements",)

    def verify(self) -> None:
        size = math.prod(size or 0 for size in ranked_shape(self.result.type))
        if size != len(self.operands):
            raise self.error(f"needs {count(size, 'element')} for {self.result.type}, but has {len(self.operands)}")

    def fold(self, constants: Constants) -> Folded:
        scalars = [constant for constant in constants if isinstance(constant, ScalarAttr)]
        return DenseElementsAttr.of(tensor_type(self.result), scalars) if len(scalars) == len(constants) else None


class YieldOp(TensorOp, name="tensor.yield"):
    """Ends the body of tensor.generate or tensor.pad with one element."""

    value = Operand()
    format = "$value attr-dict : type($value)"
    is_terminator = True
    parents = ("tensor.generate", "tensor.pad")

    def is_speculatable(self) -> bool:
        return True


def _verify_element_body(op: Operation) -> None:
    type, end = tensor_type(op.results[0]), op.regions[0].entry.terminator
    loops.verify_body_arguments(op, [INDEX] * type.rank)
    loops.verify_yielded(op, end, end.operands, (type.element,))


class GenerateOp(_WithSizes, NestedEffects, name="tensor.generate"):
    """A tensor whose elements a body computes from their indices."""

    body = Body("one", "tensor.yield")
    format = "$dynamic_sizes $body attr-dict : type($result)"
    printed_as = ("generated",)

    def is_speculatable_itself(self) -> bool:
        return is_static(self)

    def verify_regions(self) -> None:
        _verify_element_body(self)


class PadOp(Op, NestedEffects, Tileable, name="tensor.pad"):
    """A tensor with elements added before and after each dimension, which a body computes from their indices."""

    source = Operand(RANKED_TENSOR, Effect.READ)
    low = Operands(INDEX)
    high = Operands(INDEX)
    static_low = Attr(I64_ARRAY)
    static_high = Attr(I64_ARRAY)
    nofold = Attr(FLAG, default=False)
    result = Result(RANKED_TENSOR)
    body = Body("one", "tensor.yield")
    format = (
        "$source (? nofold $nofold ?)",
        MixedList("low", "static_low", label="low"),
        MixedList("high", "static_high", label="high"),
        "$body attr-dict : type($source) to type($result)",
    )
    printed_as = ("padded",)

    def iterators(self) -> Sequence[str]:
        return ["parallel"] * len(self.static_low)

    @property
    def mixed_low(self) -> list[Mixed]:
        return mixed(self.static_low, self.low)

    @property
    def mixed_high(self) -> list[Mixed]:
        return mixed(self.static_high, self.high)

    @property
    def padding(self) -> Value | None:
        """The one value that all new elements have, if it is a constant or comes from outside the body."""
        (value,) = self.body.entry.terminator.operands
        return value if value.block is not self.body.entry or value.constant is not None else None

    def verify(self) -> None:
        source, result = tensor_type(self.source), tensor_type(self.result)
        verify_same_element(self, self.source, self.result)
        if not source.rank == result.rank == len(self.static_low) == len(self.static_high):
            raise self.error(f"needs a low and a high amount for each dimension of {source}, and a result of that rank")
        verify_mixed(self, "low amount", self.static_low, self.low)
        verify_mixed(self, "high amount", self.static_high, self.high)
        sides = zip(self.static_low, ranked_shape(source), self.static_high, ranked_shape(result), strict=True)
        for dimension, (low, size, high, claimed) in enumerate(sides):
            if size is not None and DYNAMIC not in (low, high) and claimed != low + size + high:
                message = f"makes dimension {dimension} of size {low + size + high}, but its result is {result}"
                raise self.error(message)

    def is_speculatable_itself(self) -> bool:
        return is_static(self)

    def verify_regions(self) -> None:
        _verify_element_body(self)

    def fold(self, constants: Constants) -> Folded:
        adds_nothing = set(self.static_low + self.static_high) <= {0} and not self.nofold
        return self.source if adds_nothing and self.source.type is self.result.type else None


class ConcatOp(TensorOp, name="tensor.concat"):
    """The operands one after another along one dimension."""

    dim = Attr(I64_ATTR)
    inputs = Operands(RANKED_TENSOR, Effect.READ)
    result = Result(RANKED_TENSOR)
    format = "dim ( $dim ) $inputs attr-dict : functional-type(operands,results)"
    printed_as = ("concat",)

    def verify(self) -> None:
        result, shapes = tensor_type(self.result), [ranked_shape(type) for type in self.operand_types]
        if not shapes:
            raise self.error("needs at least one operand")
        verify_same_element(self, self.result, *self.operands)
        if any(len(shape) != result.rank for shape in shapes):
            raise self.error(f"needs operands of the rank of its result, {result}")
        if not 0 <= self.dim < result.rank:
            raise self.error(f"cannot join along dimension {self.dim} of {result}")
        for dimension, (claimed, *sizes) in enumerate(zip(ranked_shape(result), *shapes, strict=True)):
            known = [size for size in sizes if size is not None]
            if dimension != self.dim and len({claimed, *known} - {None}) > 1:
                raise self.error(f"needs one size in dimension {dimension}, but has {sorted({claimed or 0, *known})}")
            if dimension == self.dim and len(known) == len(sizes) and claimed not in (None, sum(known)):
                raise self.error(f"makes dimension {dimension} of size {sum(known)}, but its result is {result}")

    def fold(self, constants: Constants) -> Folded:
        return self.operands[0] if self.operand_types == self.result_types else None
