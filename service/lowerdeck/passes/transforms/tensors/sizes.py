"""tensor.dim, from the operands of the op that made the tensor."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from lowerdeck.dialects import arith, bufferization, memref, tensor
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor import building as build
from lowerdeck.dialects.tensor import tensor_type
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import LoopLike, destination_of
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, TensorType
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter
from lowerdeck.rewrite.walk import Replacement

PATTERNS = GreedyPatterns()
_MAX_TERMS = 48  # in the formula of one size, so that asking at every link of a chain stays linear


class _Read(NamedTuple):
    """An op that takes a value and a position: a dim, or an extract from a tensor of sizes."""

    definition: type[Operation]
    source: Value
    position: int


class _Combined(NamedTuple):
    definition: type[Operation]
    terms: Sequence[_Term]


_Term = Mixed | _Read | _Combined


class _Formula:
    def __init__(self) -> None:
        self.budget = _MAX_TERMS

    def of(self, value: Value, dimension: int) -> _Term:
        self.budget -= 1
        maker, shape = value.op, tensor_type(value).shape
        if shape is not None and (size := shape[dimension]) is not None:
            return size
        if self.budget < 0:
            return 0
        if isinstance(maker, tensor.Sized):
            return maker.result_sizes()[dimension]
        if (like := _same_shape(value)) is not None:
            return self.of(like, dimension)
        if isinstance(maker, tensor.PadOp):
            terms = maker.mixed_low[dimension], self.of(maker.source, dimension), maker.mixed_high[dimension]
            return _Combined(arith.AddIOp, terms)
        if isinstance(maker, tensor.ConcatOp):
            parts = maker.operands[: _MAX_TERMS if dimension == maker.dim else 1]
            return _Combined(arith.AddIOp, [self.of(part, dimension) for part in parts])
        if isinstance(maker, tensor.CollapseShapeOp):
            return _Combined(arith.MulIOp, [self.of(maker.source, i) for i in maker.reassociation[dimension]])
        if isinstance(maker, tensor.ReshapeOp):
            return _Read(tensor.ExtractOp, maker.shape, dimension)
        if isinstance(maker, bufferization.AllocTensorOp):
            return tensor.fill_sizes(value.type, maker.dynamic_sizes)[dimension]
        if isinstance(maker, bufferization.ToTensorOp):
            return _Read(memref.DimOp, maker.buffer, dimension)
        return _Read(tensor.DimOp, value, dimension)


def _same_shape(value: Value) -> Value | None:
    """An earlier tensor that has the same sizes."""
    maker = value.op
    if (dest := destination_of(value)) is not None:
        return dest.value
    if isinstance(maker, tensor.CastOp | tensor.BitcastOp | arith.Elementwise):
        is_choice = isinstance(maker, arith.SelectOp) and not isinstance(maker.condition.type, TensorType)
        first = maker.operands[0]
        is_ranked = isinstance(first.type, TensorType) and first.type.shape is not None
        return first if is_ranked and not is_choice else None
    if isinstance(maker, bufferization.AllocTensorOp):
        return maker.copy
    loop = maker or (value.block and value.block.parent_op)
    shared = loop.shared() if isinstance(loop, LoopLike) else ()
    return next((each.init.value for each in shared if value in (each.argument, each.result)), None)


def _emit(term: _Term, builder: Builder) -> Value:
    if isinstance(term, _Combined):
        definition = term.definition
        return reduce(lambda a, b: builder.like(definition, a, b), [_emit(each, builder) for each in term.terms])
    if not isinstance(term, _Read):
        return build.as_index(builder, term)
    type = tensor_type(term.source).element if term.definition is tensor.ExtractOp else INDEX
    size = builder.value(term.definition, (term.source, build.as_index(builder, term.position)), type)
    return size if type is INDEX else builder.value(arith.IndexCastOp, (size,), INDEX)


@PATTERNS.on(tensor.DimOp)
def _dim(op: tensor.DimOp, rewriter: GreedyRewriter) -> Replacement:
    dimension, formula = op.index.constant_int, _Formula()
    if dimension is None or not 0 <= dimension < len(tensor_type(op.source).shape or ()):
        return None
    term = formula.of(op.source, dimension)
    return None if formula.budget < 0 or term == _Read(tensor.DimOp, op.source, dimension) else _emit(term, rewriter)
