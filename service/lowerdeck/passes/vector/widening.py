"""Scalar arithmetic on all the lanes of a vector: the step that every vectoriser shares."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import arith, vector
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import FloatType, IndexType, IntegerType, VectorType


def is_lane_type(type: Type) -> bool:
    return isinstance(type, IntegerType | IndexType | FloatType)


def can_widen(op: Operation) -> bool:
    return isinstance(op, arith.Elementwise) and all(map(is_lane_type, (*op.operand_types, *op.result_types)))


def spread(builder: Builder, value: Value, shape: tuple[int, ...]) -> Value:
    """A scalar in every lane. A vector of that shape is returned as it is."""
    if isinstance(value.type, VectorType) and value.type.shape == shape:
        return value
    element = value.type.element if isinstance(value.type, VectorType) else value.type
    return builder.value(vector.BroadcastOp, [value], VectorType(shape, element))


def widen(builder: Builder, op: Operation, operands: Sequence[Value], shape: tuple[int, ...]) -> Sequence[Value]:
    """The results of `op` on other operands. They are vectors, unless all the operands are scalars.

    Every lane is computed, so if `op` is not speculatable, the caller must keep lanes out that the program lacks.
    """
    types: Sequence[Type] = op.result_types
    if any(isinstance(operand.type, VectorType) for operand in operands):
        operands = [spread(builder, operand, shape) for operand in operands]
        types = [VectorType(shape, each) for each in types]
    return builder.insert(type(op)(op.loc, operands, types, op.attrs)).results
