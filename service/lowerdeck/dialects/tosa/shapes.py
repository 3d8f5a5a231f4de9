"""Constants, and the ops that compute a !tosa.shape."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Sequence
from typing import ClassVar

from lowerdeck.dialects.tosa.base import (
    NOT_RANK_0,
    ONE_I32,
    SHAPE,
    TENSOR,
    ShapeOp,
    ShapeType,
    element_of,
    only_number,
    shape_of,
)
from lowerdeck.ir.attributes import ElementsAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.fields import Attr, Operand, Operands, Result
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.types import INDEX, Shape, TensorType
from lowerdeck.syntax.kinds import I32_ATTR, Instance
from lowerdeck.syntax.op import Op, define

_MAX_OPS = 64  # that `known_sizes` looks at, so that verifying a long chain of shape ops stays linear
_LIMIT = 1 << 63
MAX_SIZES = 4096  # a splat can state any number of them in a few characters

INDEX_ELEMENTS = Instance(
    DenseElementsAttr,
    f"at most {MAX_SIZES} dense index elements, as in dense<[2, 3]> : tensor<2xindex>",
    lambda attr: attr.element is INDEX and len(attr.shape) == 1 and attr.size <= MAX_SIZES,
)


def numbers_in(attr: DenseElementsAttr) -> tuple[int, ...]:
    return tuple(attr.at(position).raw for position in range(attr.size))


def rank_of(shape: Value) -> int:
    return shape.type_as(ShapeType).rank


def shape_operands(op: Operation) -> list[Value]:
    return [operand for operand in op.operands if isinstance(operand.type, ShapeType)]


def definitions(shape: Value, done: Container[Value] = (), limit: int | None = None) -> list[ShapeOp]:
    """The shape ops that the value depends on, operands first; none if there are more than `limit`."""
    ordered: list[ShapeOp] = []
    seen: set[Value] = set()
    pending = [(shape, False)]
    while pending:
        value, is_ready = pending.pop()
        if not isinstance(value.op, ShapeOp) or value in done:
            continue
        if is_ready:
            ordered.append(value.op)
        elif value not in seen:
            seen.add(value)
            if limit is not None and len(seen) > limit:
                return []
            pending += [(value, True), *((operand, False) for operand in shape_operands(value.op))]
    return ordered


def known_sizes(shape: Value) -> Shape:
    """None for each size that is known only at run time."""
    known: dict[Value, Shape] = {}

    def sizes(value: Value) -> Shape:
        return known[value] if value in known else (None,) * rank_of(value)

    for op in definitions(shape, limit=_MAX_OPS):
        op.signature.verify(op)  # the verifier may reach a use ahead of its definition
        op.verify()
        known[op.results[0]] = op.evaluate(list(map(sizes, shape_operands(op))))
    return sizes(shape)


class ConstOp(Op, name="tosa.const"):
    """A constant tensor."""

    values = Attr(Instance(ElementsAttr, "dense elements"))
    output = Result(TENSOR)
    effects = Effect.NONE

    def verify(self) -> None:
        values = self.values
        if not isinstance(values.type, TensorType) or (values.shape, values.element) != (
            shape_of(self.output),
            element_of(self.output),
        ):
            raise self.error(f"holds a {values.type}, but its result type is {self.output.type}")

    def constant_value(self) -> Attribute | None:
        return self.attrs.get("values")


class _Sized(ShapeOp):
    output = Result(SHAPE)

    def check_rank(self, due: int) -> None:
        if rank_of(self.output) != due:
            raise self.error(f"gives a {ShapeType(due)}, but its result type is {self.output.type}")


class ConstShapeOp(_Sized, name="tosa.const_shape"):
    """A constant shape."""

    values = Attr(INDEX_ELEMENTS)

    def verify(self) -> None:
        if not (self.values.size == 1 and rank_of(self.output) == 0):  # upstream's other spelling of no sizes
            self.check_rank(self.values.size)

    def evaluate(self, operands: Sequence[Shape]) -> Shape:
        return numbers_in(self.values)[: rank_of(self.output)]


def constant_shape(builder: Builder, sizes: Sequence[int]) -> Value:
    values = DenseElementsAttr(TensorType((len(sizes),), INDEX), tuple(sizes))
    return builder.build(ConstShapeOp, values=values, output=ShapeType(len(sizes))).output


class DimOp(_Sized, name="tosa.dim"):
    """The size of one dimension of a tensor, as a shape."""

    input = Operand(NOT_RANK_0)
    axis = Attr(I32_ATTR)

    def verify(self) -> None:
        self.check_rank(1)
        self.check_axis(self.axis, self.input)

    def evaluate(self, operands: Sequence[Shape]) -> Shape:
        shape = shape_of(self.input)
        return (None if shape is None else shape[self.axis],)


class ConcatShapeOp(_Sized, name="tosa.concat_shape"):
    """The sizes of several shapes, one after another."""

    inputs = Operands(SHAPE)

    def verify(self) -> None:
        super().verify()
        self.check_rank(sum(map(rank_of, self.inputs)))

    def evaluate(self, operands: Sequence[Shape]) -> Shape:
        return tuple(size for shape in operands for size in shape)


class SliceShapeOp(_Sized, name="tosa.slice_shape"):
    """Some consecutive sizes of a shape."""

    input = Operand(SHAPE)
    start = Operand(ONE_I32)
    size = Operand(ONE_I32)

    def verify(self) -> None:
        super().verify()
        start, size = only_number(self.start) or 0, only_number(self.size)
        if size is not None:
            self.check_rank(int(size))
        if not 0 <= start <= rank_of(self.input) - rank_of(self.output):
            raise self.error(f"takes {rank_of(self.output)} sizes from position {start} of a {self.input.type}")

    def evaluate(self, operands: Sequence[Shape]) -> Shape:
        start, size = only_number(self.start), rank_of(self.output)
        return (None,) * size if start is None else operands[0][int(start) : int(start) + size]


class ShapeArithmetic(_Sized):
    """Works size by size."""

    function: ClassVar[Callable[..., int | None]]  # None outside its domain

    def verify(self) -> None:
        super().verify()
        for operand in self.operands:
            self.check_rank(rank_of(operand))

    def compute(self, *sizes: int) -> int:
        result = type(self).function(*sizes)
        if result is None or not -_LIMIT <= result < _LIMIT:
            raise self.error(f"is not defined for {' and '.join(map(str, sizes))}")
        return result

    def evaluate(self, operands: Sequence[Shape]) -> Shape:
        return tuple(None if None in sizes else self.compute(*sizes) for sizes in zip(*operands, strict=True))


class _Unary(ShapeArithmetic):
    input = Operand(SHAPE)


class _Binary(ShapeArithmetic):
    input1 = Operand(SHAPE)
    input2 = Operand(SHAPE)


def _division(function: Callable[[int, int], int]) -> Callable[[int, int], int | None]:
    return lambda a, b: function(a, b) if a >= 0 and b > 0 else None


_ROWS: dict[str, tuple[type[ShapeArithmetic], str, Callable[..., int | None]]] = {
    "add": (_Binary, "The sum of two shapes", operator.add),
    "sub": (_Binary, "The difference of two shapes", operator.sub),
    "mul": (_Binary, "The product of two shapes", operator.mul),
    "max": (_Binary, "The greater of two shapes", max),
    "min": (_Binary, "The lesser of two shapes", min),
    "mod": (_Binary, "The remainder of two shapes", _division(operator.mod)),
    "div_floor": (_Binary, "The quotient of two shapes, rounded down", _division(operator.floordiv)),
    "div_ceil": (_Binary, "The quotient of two shapes, rounded up", _division(lambda a, b: -(-a // b))),
    "exp2": (_Unary, "Two to the power of a shape", lambda a: 1 << a if 0 <= a < 63 else None),
    "log2_floor": (_Unary, "The binary logarithm, rounded down", lambda a: a.bit_length() - 1 if a > 0 else None),
    "log2_ceil": (_Unary, "The binary logarithm, rounded up", lambda a: (a - 1).bit_length() if a > 0 else None),
}
ARITHMETIC = {
    name: define(family, f"tosa.{name}_shape", f"{summary}, size by size.", function=function)
    for name, (family, summary, function) in _ROWS.items()
}
ALL: tuple[type[ShapeOp], ...] = (ConstShapeOp, DimOp, ConcatShapeOp, SliceShapeOp, *ARITHMETIC.values())
