"""The shape dialect. Tensors are ranked, so a shape is a list of indices whose length is known when it is lowered."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from lowerdeck.dialects import shape, tensor
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I1, INDEX, TensorType
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size, where
from lowerdeck.passes.conversion.arrays.shapes import product
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS

Shape = Array | Value  # a !shape.shape arrives as a plain value


def _vector(a: FrontEnd, item: Shape) -> Array:
    return item if isinstance(item, Array) else a.array(item, INDEX)


def _index(a: FrontEnd, value: Value) -> Scalar:
    return Scalar(a.builder, value, INDEX)


def _extents(op: Operation, a: FrontEnd, item: Shape) -> list[Scalar]:
    vector = _vector(a, item)
    length = tensor.known_size(vector.value, 0)
    if not isinstance(length, int) or length > shape.MAX_RANK:
        raise op.error(
            "needs shapes whose rank is known", code="unsupported", hint="use a type such as tensor<2xindex>"
        )
    return [vector[i] for i in range(length)]


def _result(op: Operation, a: FrontEnd, sizes: Sequence[Size]) -> Array:
    type = op.results[0].type
    if isinstance(type, TensorType) and type.shape not in ((None,), (len(sizes),)):
        raise op.error(f"gives a shape of rank {len(sizes)}, which is not a {type}")
    vector = a.vector([a.scalar(size) for size in sizes], INDEX)
    return vector if isinstance(type, TensorType) else a.with_shape(vector, (None,))


@LOWERINGS.on(shape.ConstShapeOp)
def _const_shape(op: shape.ConstShapeOp, a: FrontEnd) -> Array:
    return _result(op, a, op.shape)


@LOWERINGS.on(shape.ConstSizeOp)
def _const_size(op: shape.ConstSizeOp, a: FrontEnd) -> Scalar:
    return a.scalar(op.value)


@LOWERINGS.on(shape.ShapeOfOp)
def _shape_of(op: Operation, a: FrontEnd, x: Array) -> Array:
    return _result(op, a, x.shape)


@LOWERINGS.on(shape.FromExtentsOp)
def _from_extents(op: Operation, a: FrontEnd, *sizes: Value) -> Array:
    return _result(op, a, [_index(a, size) for size in sizes])


@LOWERINGS.on(shape.FromExtentTensorOp, shape.ToExtentTensorOp, shape.AnyOp)
def _first_shape(op: Operation, a: FrontEnd, first: Shape, *others: Shape) -> Array:
    return _result(op, a, _extents(op, a, first))


@LOWERINGS.on(shape.IndexToSizeOp, shape.SizeToIndexOp)
def _same_size(op: Operation, a: FrontEnd, size: Value) -> Value:
    return size


@LOWERINGS.on(shape.DimOp)
def _dim(op: Operation, a: FrontEnd, x: Array, index: Value) -> Scalar:
    return _get_extent(op, a, a.vector([a.scalar(size) for size in x.shape], INDEX), index)


@LOWERINGS.on(shape.GetExtentOp)
def _get_extent(op: Operation, a: FrontEnd, sizes: Shape, index: Value) -> Scalar:
    vector, position = _vector(a, sizes), _index(a, index) if index.constant_int is None else index.constant_int
    rank = vector.size(0)
    a.require((position >= 0) & (position < rank), f"'{op.name}' has an index that is out of range")
    return vector[position]


@LOWERINGS.on(shape.RankOp)
def _rank(op: Operation, a: FrontEnd, sizes: Shape) -> Scalar:
    return a.scalar(_vector(a, sizes).size(0))


@LOWERINGS.on(shape.NumElementsOp)
def _num_elements(op: Operation, a: FrontEnd, sizes: Shape) -> Scalar:
    return a.scalar(product(_extents(op, a, sizes)))


@LOWERINGS.on(*shape.ARITHMETIC_OPS)
def _arithmetic(op: shape.ArithmeticOp, a: FrontEnd, lhs: Value, rhs: Value) -> Scalar:
    return _index(a, lhs).call(op.function, _index(a, rhs))


def _aligned(op: Operation, a: FrontEnd, shapes: Sequence[Shape]) -> list[list[Scalar]]:
    """For each dimension of the broadcast shape, the sizes of the shapes that have it."""
    columns = itertools.zip_longest(*(reversed(_extents(op, a, each)) for each in shapes))
    return [[size for size in column if size is not None] for column in columns][::-1]


def _stretched(sizes: Sequence[Scalar]) -> Scalar:
    return functools.reduce(lambda x, y: where(x.eq(1), y, x), sizes)


def _all(a: FrontEnd, conditions: Sequence[Scalar]) -> Scalar:
    return functools.reduce(operator.and_, conditions, a.scalar(True, I1))


@LOWERINGS.on(shape.BroadcastOp)
def _broadcast(op: Operation, a: FrontEnd, *shapes: Shape) -> Array:
    return _result(op, a, list(map(_stretched, _aligned(op, a, shapes))))


@LOWERINGS.on(shape.IsBroadcastableOp)
def _is_broadcastable(op: Operation, a: FrontEnd, *shapes: Shape) -> Scalar:
    columns = [(sizes, _stretched(sizes)) for sizes in _aligned(op, a, shapes)]
    return _all(a, [size.eq(1) | size.eq(whole) for sizes, whole in columns for size in sizes])


@LOWERINGS.on(shape.ShapeEqOp)
def _are_equal(op: Operation, a: FrontEnd, *shapes: Shape) -> Scalar:
    columns = _aligned(op, a, shapes)
    if any(len(sizes) < len(shapes) for sizes in columns):
        return a.scalar(False, I1)
    return _all(a, [size.eq(first) for first, *others in columns for size in others])


def _witness(a: FrontEnd, condition: Scalar | bool, message: str) -> Scalar:
    a.require(condition, message)
    return a.scalar(True, I1)


@LOWERINGS.on(shape.CstrBroadcastableOp)
def _cstr_broadcastable(op: Operation, a: FrontEnd, *shapes: Shape) -> Scalar:
    return _witness(a, _is_broadcastable(op, a, *shapes), "the shapes do not broadcast together")


@LOWERINGS.on(shape.CstrEqOp)
def _cstr_eq(op: Operation, a: FrontEnd, *shapes: Shape) -> Scalar:
    return _witness(a, _are_equal(op, a, *shapes), "the shapes are not equal")


@LOWERINGS.on(shape.CstrRequireOp)
def _cstr_require(op: shape.CstrRequireOp, a: FrontEnd, pred: Value) -> Scalar:
    return _witness(a, Scalar(a.builder, pred, I1), op.msg)


@LOWERINGS.on(shape.ConstWitnessOp)
def _const_witness(op: shape.ConstWitnessOp, a: FrontEnd) -> Scalar:
    return a.scalar(op.passing, I1)


@LOWERINGS.on(shape.AssumingAllOp)
def _assuming_all(op: Operation, a: FrontEnd, *witnesses: Value) -> Scalar:
    return _all(a, [Scalar(a.builder, witness, I1) for witness in witnesses])


@LOWERINGS.on(shape.AssumingOp)
def _assuming(op: shape.AssumingOp, a: FrontEnd, witness: Value) -> list[Any]:
    a.require(bool(witness.constant_int) or Scalar(a.builder, witness, I1), "a shape constraint does not hold")
    return a.evaluate(op.body)
