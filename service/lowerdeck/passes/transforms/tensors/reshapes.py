"""Reshapes of constants, of fills and of each other."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import tensor
from lowerdeck.dialects.linalg import building as linalg
from lowerdeck.dialects.linalg.elementwise import FillOp
from lowerdeck.dialects.mixed import Mixed, split_mixed
from lowerdeck.dialects.regrouping import Groups
from lowerdeck.dialects.tensor import building as build
from lowerdeck.dialects.tensor import tensor_type
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import Shape, ranked_shape
from lowerdeck.passes.transforms.tensors.contents import constant, may_derive_constant, same_elements
from lowerdeck.passes.transforms.tensors.refining import is_static, refine
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter
from lowerdeck.rewrite.walk import Replacement

PATTERNS = GreedyPatterns()
_Regrouping = tensor.ExpandShapeOp | tensor.CollapseShapeOp


@PATTERNS.on(tensor.ExpandShapeOp, tensor.CollapseShapeOp, tensor.ReshapeOp)
def _of_known_contents(op: _Regrouping | tensor.ReshapeOp, rewriter: GreedyRewriter) -> Replacement:
    source, maker, type = op.source, op.source.op, tensor_type(op.result)
    if not (is_static(source) and type.has_static_shape):
        return None
    if source.type is type:
        return source
    if isinstance(dense := source.constant, DenseElementsAttr) and may_derive_constant(source, op.result):
        return constant(rewriter, dense.reshaped(type))
    if isinstance(maker, tensor.EmptyOp) or (isinstance(maker, tensor.FromElementsOp) and len(source.uses) == 1):
        return rewriter.value(maker.__class__, maker.operands, type)
    if isinstance(maker, FillOp) and len(source.uses) == 1:
        return linalg.fill(rewriter, maker.operands[0], rewriter.value(tensor.EmptyOp, (), type))
    return same_elements(rewriter, source, op.result)


@PATTERNS.on(tensor.ReshapeOp)
def _reshape_of_reshape(op: tensor.ReshapeOp, rewriter: GreedyRewriter) -> None:
    if isinstance(inner := op.source.op, _Regrouping | tensor.ReshapeOp):
        refine(op, rewriter, op.result_types, {"source": inner.source})


def _composed(coarse: Groups, fine: Groups) -> Groups:
    return [[dimension for middle in group for dimension in fine[middle]] for group in coarse]


def _groups_between(few: Shape, many: Shape) -> Groups | None:
    """The reassociation between two static shapes with the same non-zero number of elements."""
    groups: list[list[int]] = []
    position = 0
    for size in few:
        groups.append([])
        product = 1
        while position < len(many) and (not groups[-1] or product < (size or 0)):
            groups[-1].append(position)
            product *= many[position] or 0
            position += 1
        if product != size or not groups[-1]:
            return None
    if groups:
        groups[-1] += range(position, len(many))
    return groups


def _coarsened(fine: Groups, coarse: Groups) -> Groups | None:
    """Groups the groups of `fine` into those of `coarse`, if they nest. Both must group the same dimensions."""
    owners = {dimension: number for number, group in enumerate(coarse) for dimension in group}
    if not coarse or not fine or any(owners[group[0]] != owners[group[-1]] for group in fine):
        return None
    return [[i for i, group in enumerate(fine) if owners[group[0]] == number] for number in range(len(coarse))]


def _regroup(builder: Builder, source: Value, groups: Groups, type: Type, sizes: Sequence[Mixed] = ()) -> Value:
    ranks = len(ranked_shape(source.type)), len(ranked_shape(type))
    if ranks[0] == ranks[1]:
        return build.cast(builder, source, type)
    if ranks[0] > ranks[1]:
        return builder.build(tensor.CollapseShapeOp, source=source, reassociation=groups, result=type).result
    static, dynamic = split_mixed(sizes or tensor.fill_sizes(type, ()))
    fields = {"static_output_shape": static, "output_shape": dynamic}
    return builder.build(tensor.ExpandShapeOp, source=source, reassociation=groups, result=type, **fields).result


@PATTERNS.on(tensor.ExpandShapeOp, tensor.CollapseShapeOp)
def _of_each_other(op: _Regrouping, rewriter: GreedyRewriter) -> Replacement:
    inner, type = op.source.op, op.result.type
    if not isinstance(inner, _Regrouping) or not (is_static(op.source) or (op.reassociation and inner.reassociation)):
        return None
    if isinstance(op, tensor.ExpandShapeOp) and isinstance(inner, tensor.ExpandShapeOp):
        return _regroup(rewriter, inner.source, _composed(inner.reassociation, op.reassociation), type, op.mixed_sizes)
    if isinstance(op, tensor.CollapseShapeOp) and isinstance(inner, tensor.CollapseShapeOp):
        return _regroup(rewriter, inner.source, _composed(op.reassociation, inner.reassociation), type)
    few, many = sorted((ranked_shape(inner.source.type), ranked_shape(type)), key=len)
    groups = None
    if all(few + many):
        groups = _groups_between(few, many)
    elif isinstance(op, tensor.CollapseShapeOp):  # a dynamic size stays dynamic through either op
        groups = _coarsened(inner.reassociation, op.reassociation)
    return None if groups is None else _regroup(rewriter, inner.source, groups, type)
