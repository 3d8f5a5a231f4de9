"""The passes from TOSA to TOSA: tosa-make-broadcastable and tosa-layerwise-constant-fold."""

from __future__ import annotations

from typing import Any

import numpy as np

from lowerdeck.dialects.tosa import ShapeType, elementwise, layout, reductions, shapes
from lowerdeck.dialects.tosa.base import element_of, shape_of
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.operation import Operation, Use, Value
from lowerdeck.ir.types import F32, F64, I8, I16, I32, I64, TensorType
from lowerdeck.passes.base import Context, Pass, option

_REDUCERS: dict[str, Any] = {"add": np.add, "multiply": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def _with_leading_ones(builder: Builder, value: Value, count: int) -> Value:
    sizes = (1,) * count + (shape_of(value) or ())
    if sizes.count(None) <= 1:
        shape = shapes.constant_shape(builder, tuple(layout.UNSTATED if size is None else size for size in sizes))
    else:
        parts = [
            builder.build(shapes.DimOp, input=value, axis=i - count, output=ShapeType(1)).output
            if size is None
            else shapes.constant_shape(builder, (size,))
            for i, size in enumerate(sizes)
        ]
        shape = builder.build(shapes.ConcatShapeOp, inputs=parts, output=ShapeType(len(sizes))).output
    return builder.build(
        layout.ReshapeOp, input1=value, shape=shape, output=TensorType(sizes, element_of(value))
    ).output


class MakeBroadcastable(Pass, name="tosa-make-broadcastable"):
    """Reshapes the operands of TOSA's elementwise ops to one rank."""

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            if isinstance(op, elementwise.Elementwise) and (shape := op.infer()[0]) is not None:
                for position, operand in enumerate(op.broadcast_operands):
                    if missing := len(shape) - len(shape_of(operand) or ()):
                        Use(op, position).set(_with_leading_ones(Builder.ahead_of(op), operand, missing))


class LayerwiseConstantFold(Pass, name="tosa-layerwise-constant-fold"):
    """Folds transposes, reciprocals and integer reductions of a tosa.const that nothing else uses."""

    aggressive_reduce_constant: bool = option(
        default=False, help="Fold a reduction of a constant with other users too."
    )

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            source = op.operands[0].op if len(op.operands) == 1 else None
            if isinstance(source, shapes.ConstOp) and isinstance(source.values, DenseElementsAttr):
                is_shared = len(source.output.uses) > 1
                if is_shared and not (self.aggressive_reduce_constant and isinstance(op, reductions.Reduction)):
                    continue
                if source.values.size <= context.max_constant_elements and (folded := _folded(op, source.values)):
                    op.replace(Builder.ahead_of(op).build(shapes.ConstOp, values=folded, output=folded.type).results)
                    if not is_shared:
                        source.erase()


def _folded(op: Operation, constant: DenseElementsAttr) -> DenseElementsAttr | None:
    """Float sums are left to run time, where their order is the same as for any other operand."""
    type = op.results[0].type if len(op.results) == 1 else None
    if not isinstance(type, TensorType) or not type.has_static_shape or not constant.size:
        return None
    if isinstance(op, layout.TransposeOp):
        if constant.is_splat:
            return constant.reshaped(type)
        return DenseElementsAttr.from_bits(type, constant.bits.transpose(op.perms))
    if isinstance(op, elementwise.ReciprocalOp) and type.element in (F32, F64):
        with np.errstate(all="ignore"):
            return DenseElementsAttr.from_array(type, np.reciprocal(constant.array))
    if isinstance(op, reductions.Reduction) and type.element in (I8, I16, I32, I64) and op.function in _REDUCERS:
        return DenseElementsAttr.from_array(type, _REDUCERS[op.function].reduce(constant.array, op.axis, keepdims=True))
    return None
