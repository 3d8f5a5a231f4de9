"""Elements, slices and pads of tensors whose contents are known."""

from __future__ import annotations

import math

import numpy as np

from lowerdeck.dialects import arith, tensor
from lowerdeck.dialects.linalg import building as linalg
from lowerdeck.dialects.linalg.elementwise import FillOp
from lowerdeck.dialects.tensor import building as build
from lowerdeck.dialects.tensor import tensor_type
from lowerdeck.dialects.tensor.elements import element_position
from lowerdeck.ir.attributes import ScalarAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Effect, Value
from lowerdeck.ir.types import ranked_shape
from lowerdeck.passes.transforms.tensors.refining import is_static, refine
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter
from lowerdeck.rewrite.walk import Replacement

PATTERNS = GreedyPatterns()
_SMALL = 256  # elements of a constant that a fold may add to the module


def constant(builder: Builder, value: DenseElementsAttr) -> Value:
    return builder.value(arith.ConstantOp, (), value.type, {"value": value})


def may_derive_constant(source: Value, result: Value) -> bool:
    """Whether `result` may become a constant without making the module much larger."""
    value = source.constant
    if not (isinstance(value, DenseElementsAttr) and isinstance(source.op, arith.ConstantOp) and is_static(result)):
        return False
    if _count(result) <= _SMALL:
        return True
    return _count(result) <= _count(source) and (value.is_splat or len(source.uses) == 1)


def _count(value: Value) -> int:
    return math.prod(size or 0 for size in ranked_shape(value.type))


def uniform_element(value: Value) -> Value | Attribute | None:
    """The value of every element, if all are equal. Constants are attributes, so that equal bits compare equal."""
    dense = value.constant
    if isinstance(dense, DenseElementsAttr):
        return dense.at(0) if dense.is_splat and dense.element is dense.scalar else None
    return identity_of(value.op.operands[0]) if isinstance(value.op, FillOp | tensor.SplatOp) else None


def identity_of(scalar: Value | None) -> Value | Attribute | None:
    return scalar.constant if scalar is not None and isinstance(scalar.constant, ScalarAttr) else scalar


def same_elements(builder: Builder, source: Value, result: Value) -> Value | None:
    """Builds `result` as a splat if `source` is one. `result` must hold only elements of `source`."""
    dense, type = source.constant, tensor_type(result)
    if isinstance(dense, DenseElementsAttr) and dense.is_splat and may_derive_constant(source, result):
        return constant(builder, dense.reshaped(type))
    if isinstance(source.op, tensor.SplatOp) and type.has_static_shape:
        return builder.value(tensor.SplatOp, (source.op.value,), type)
    return None


@PATTERNS.on(tensor.ExtractOp)
def _extract(op: tensor.ExtractOp, rewriter: GreedyRewriter) -> Replacement:
    maker = op.tensor.op
    if isinstance(maker, FillOp):
        position = element_position(op.tensor.type, [index.constant for index in op.indices])
        return None if position is None else maker.operands[0]
    if not isinstance(maker, tensor.GenerateOp) or len(op.tensor.uses) > 1:
        return None
    inner_ops = maker.body.entry.ops  # a bound on them keeps a chain of such ops linear
    if len(inner_ops) > _SMALL or any(inner.effects is not Effect.NONE or inner.regions for inner in inner_ops):
        return None
    return rewriter.inline_block(Cloner().region(maker.body).entry, op.indices)


@PATTERNS.on(tensor.InsertOp)
def _insert(op: tensor.InsertOp, rewriter: GreedyRewriter) -> Replacement:
    position = element_position(op.dest.type, [index.constant for index in op.indices])
    if position is None:
        return None
    if uniform_element(op.dest) is identity_of(op.scalar):
        return op.dest
    dense, scalar = op.dest.constant, op.scalar.constant
    if not (isinstance(dense, DenseElementsAttr) and isinstance(scalar, ScalarAttr)):
        return None
    if _count(op.dest) > _SMALL or not may_derive_constant(op.dest, op.result):
        return None
    elements = [scalar if i == position else dense.at(i) for i in range(_count(op.dest))]
    return constant(rewriter, DenseElementsAttr.of(tensor_type(op.result), elements))


@PATTERNS.on(tensor.ExtractSliceOp)
def _extract_slice(op: tensor.ExtractSliceOp, rewriter: GreedyRewriter) -> Replacement:
    if len(op.operands) > 1 or not is_static(op.source) or min(op.static_strides, default=1) < 1:
        return None
    if (uniform := same_elements(rewriter, op.source, op.result)) is not None:
        return uniform
    dense, type = op.source.constant, tensor_type(op.result)
    if not (isinstance(dense, DenseElementsAttr) and may_derive_constant(op.source, op.result)):
        return None
    ranges = zip(op.static_offsets, op.static_sizes, op.static_strides, strict=True)
    part = np.asarray(dense.bits[tuple(slice(first, first + size * step, step) for first, size, step in ranges)])
    shape = [size or 0 for size in ranked_shape(type)] + list(part.shape[len(op.static_sizes) :])
    return constant(rewriter, DenseElementsAttr.from_bits(type, part.reshape(shape)))


@PATTERNS.on(tensor.InsertSliceOp)
def _insert_slice(op: tensor.InsertSliceOp, rewriter: GreedyRewriter) -> Replacement:
    if 0 in op.static_sizes:
        return op.dest
    earlier = op.dest.op
    if isinstance(earlier, tensor.InsertSliceOp) and len(op.dest.uses) == 1 and op.has_window_of(earlier):
        refine(op, rewriter, op.result_types, {"dest": earlier.dest})
    return None


@PATTERNS.on(tensor.PadOp)
def _pad(op: tensor.PadOp, rewriter: GreedyRewriter) -> Replacement:
    padding, inner, amounts = op.padding, op.source.op, op.static_low + op.static_high
    if op.nofold or min(amounts, default=0) < 0:  # a dynamic amount counts as negative
        return None
    if not any(amounts):
        return build.cast(rewriter, op.source, op.result.type)
    if padding is None or padding.block is op.body.entry or len(op.body.entry.ops) > 1:
        return None
    if uniform_element(op.source) is identity_of(padding) and is_static(op.result):
        return linalg.fill(rewriter, padding, rewriter.value(tensor.EmptyOp, (), op.result.type))
    if not isinstance(inner, tensor.PadOp) or inner.nofold or identity_of(inner.padding) is not identity_of(padding):
        return None
    if min(inner.static_low + inner.static_high) >= 0:
        low = tuple(map(sum, zip(op.static_low, inner.static_low, strict=True)))
        high = tuple(map(sum, zip(op.static_high, inner.static_high, strict=True)))
        refine(op, rewriter, op.result_types, {"source": inner.source, "static_low": low, "static_high": high})
    return None


@PATTERNS.on(tensor.ConcatOp)
def _concat(op: tensor.ConcatOp, rewriter: GreedyRewriter) -> Replacement:
    first = op.inputs[0]
    if len(op.inputs) == 1:
        return build.cast(rewriter, first, op.result.type)
    element = uniform_element(first)
    if element is not None and all(uniform_element(part) is element for part in op.inputs):
        return same_elements(rewriter, first, op.result)
    return None
