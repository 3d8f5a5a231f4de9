"""CHLO's elementwise ops, also where an export spells them as custom calls."""

from __future__ import annotations

import functools

from lowerdeck.dialects import arith, complex
from lowerdeck.dialects.chlo import broadcasting, elementwise
from lowerdeck.dialects.stablehlo.calls import CustomCallOp
from lowerdeck.dialects.stablehlo.types import element_of, types_agree
from lowerdeck.ir.attributes import FloatAttr, IntegerAttr
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size, where
from lowerdeck.passes.conversion.arrays.scalar import kind_of
from lowerdeck.passes.conversion.from_stablehlo.elementwise import total_order_key
from lowerdeck.passes.conversion.from_stablehlo.signatures import require_counts
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS, custom_call


@LOWERINGS.on(elementwise.ConstantOp)
def _constant(op: elementwise.ConstantOp, a: FrontEnd) -> Array:
    assert isinstance(op.value, DenseElementsAttr)
    return a.constant(op.value)


@LOWERINGS.on(elementwise.ConstantLikeOp)
def _constant_like(op: elementwise.ConstantLikeOp, a: FrontEnd, x: Array) -> Array:
    dtype = element_of(op.result)
    if isinstance(op.value, IntegerAttr):
        return a.full(x.shape, a.scalar(op.value.value, dtype))

    def exactly(part: FloatAttr) -> Scalar:
        return Scalar(a.builder, a.builder.value(arith.ConstantOp, (), part.type, {"value": part}), part.type)

    if isinstance(op.value, FloatAttr):
        return a.full(x.shape, exactly(op.value))
    assert isinstance(op.value, complex.NumberAttr)
    return a.full(x.shape, exactly(op.value.real).call("complex", exactly(op.value.imaginary)))


@LOWERINGS.on(*elementwise.FUNCTION_OPS.values())
def _function(op: elementwise.FunctionOp, a: FrontEnd, x: Array, *others: Array) -> Array:
    return x.call(op.function, *others)


@custom_call(*(f"mhlo.{name}" for name in ("erf", "tan", "acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh")))
def _function_call(op: CustomCallOp, a: FrontEnd, *operands: Array) -> Array:
    require_counts(op, 1, 1)
    if not types_agree(op.operands[0].type, op.results[0].type):
        raise op.error(f"needs a result of its operand's type, {op.operands[0].type}")
    return operands[0].call(op.call_target_name.removeprefix("mhlo."))


def _broadcast(op: broadcasting.BroadcastingOp, a: FrontEnd, *operands: Array) -> list[Array]:
    """Each operand in the result's shape. A dynamic size may turn out to be 1, and is then stretched too."""
    placed = [op.dimensions_of(value) for value in op.operands]
    sizes: list[list[Size]] = [[] for _ in range(op.rank)]
    for x, dimensions in zip(operands, placed, strict=True):
        for dimension, size in zip(dimensions, x.shape, strict=True):
            sizes[dimension] += [size] * (size != 1)
    shape = [functools.reduce(_common_size, each or [1]) for each in sizes]

    def stretched(x: Array, dimensions: list[int]) -> Array:
        own = x.shape
        unsure = [i for i, size in enumerate(own) if isinstance(size, Scalar) and len(sizes[dimensions[i]]) > 1]
        if not unsure:
            return a.broadcast(x, shape, dimensions)
        for i in unsure:
            size = a.scalar(own[i])
            a.require(size.eq(1) | size.eq(shape[dimensions[i]]), f"{op.name}: the operands' shapes do not broadcast")
        return a.generate(
            shape,
            lambda *at: x[[at[d] * (a.scalar(own[i]).ne(1)).astype(at[d].dtype) for i, d in enumerate(dimensions)]],
        )

    return [stretched(x, list(dimensions)) for x, dimensions in zip(operands, placed, strict=True)]


def _common_size(first: Size, second: Size) -> Size:
    """The broadcast of two sizes, neither of which is the constant 1."""
    if isinstance(first, Scalar) and isinstance(second, Scalar):
        return where(first.eq(1), second, first)
    return first if isinstance(first, int) else second


@LOWERINGS.on(*broadcasting.FUNCTION_OPS, broadcasting.ComplexOp)
def _broadcast_function(op: broadcasting.FunctionOp, a: FrontEnd, *operands: Array) -> Array:
    lhs, rhs = _broadcast(op, a, *operands)
    return lhs.call(op.function, rhs)


@LOWERINGS.on(broadcasting.CompareOp)
def _broadcast_compare(op: broadcasting.CompareOp, a: FrontEnd, *operands: Array) -> Array:
    lhs, rhs = _broadcast(op, a, *operands)
    if op.compare_type == "TOTALORDER" and kind_of(lhs.dtype) == "float":
        lhs, rhs = a.map(total_order_key, lhs), a.map(total_order_key, rhs)
    return lhs.call(op.comparison_direction.lower(), rhs)


@LOWERINGS.on(broadcasting.SelectOp)
def _broadcast_select(op: broadcasting.SelectOp, a: FrontEnd, *operands: Array) -> Array:
    return a.where(*_broadcast(op, a, *operands))
