"""linalg ops that do nothing, that repeat a fill, or that undo each other."""

from __future__ import annotations

from lowerdeck.dialects import linalg
from lowerdeck.dialects.linalg.building import fill
from lowerdeck.dialects.linalg.elementwise import CopyOp, FillOp
from lowerdeck.dialects.linalg.structured import elements_of
from lowerdeck.dialects.memref.rules import may_be_equal
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.operation import BlockArgument, Effect, Value
from lowerdeck.ir.types import TensorType, ranked_shape
from lowerdeck.passes.linalg.generalize import STRUCTURED_OPS
from lowerdeck.passes.transforms.tensors.contents import identity_of, same_elements, uniform_element
from lowerdeck.passes.transforms.tensors.refining import is_static, refine
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter
from lowerdeck.rewrite.walk import Replacement

PATTERNS = GreedyPatterns()


@PATTERNS.on(*STRUCTURED_OPS)
def _no_trips(op: linalg.Structured, rewriter: GreedyRewriter) -> Replacement:
    return op.outs[: len(op.results)] if any(axis.size == 0 for axis in linalg.shape_rules(op).loops) else None


def _passed_through(op: linalg.Structured, number: int) -> Value | None:
    """The operand that an output ends up equal to."""
    body, position = op.body.entry, op.input_count + number
    element = body.terminator.operands[number]
    if not isinstance(element, BlockArgument) or element.owner is not body:
        return None
    source = body.args.index(element)
    if source == position:
        return op.operands[position]
    operand, out = op.operands[source], op.operands[position]
    if source >= op.input_count or not op.is_elementwise(source, position):
        return None
    if isinstance(operand.type, TensorType):
        return operand if may_be_equal(ranked_shape(operand.type), ranked_shape(out.type)) else None
    return operand if operand is out else None


@PATTERNS.on(linalg.GenericOp, linalg.MapOp, linalg.TransposeOp, linalg.BroadcastOp, CopyOp)
def _identity(op: linalg.Structured, rewriter: GreedyRewriter) -> Replacement:
    """Removes an identity op. A linalg.copy between two tensors stays: it requests a separate buffer."""
    if op.body.entry.first is not op.body.entry.last or (isinstance(op, CopyOp) and op.ins != op.outs):
        return None
    sources = [source for number in range(len(op.outs)) if (source := _passed_through(op, number)) is not None]
    if len(sources) < len(op.outs) or (not op.results and len(sources) > 1):
        return None
    return [build.cast(rewriter, source, result.type) for source, result in zip(sources, op.results, strict=False)]


def _uniform(op: linalg.Structured | linalg.Relayout, rewriter: GreedyRewriter) -> Replacement:
    """Folds an op whose result holds only elements of its first operand, if that operand is a splat."""
    source, dest = op.operands[:2]
    if isinstance(source.op, FillOp):
        return fill(rewriter, source.op.operands[0], dest)
    return same_elements(rewriter, source, op.results[0])


@PATTERNS.on(linalg.TransposeOp, linalg.BroadcastOp, linalg.UnPackOp)
def _rearranged_fill(op: linalg.Structured | linalg.UnPackOp, rewriter: GreedyRewriter) -> Replacement:
    return _uniform(op, rewriter) if op.results else None


@PATTERNS.on(CopyOp)
def _copy(op: CopyOp, rewriter: GreedyRewriter) -> Replacement:
    (source, dest), elements = op.operands, elements_of(op.operands)
    if isinstance(source.op, FillOp) and elements[0] is elements[1]:
        return fill(rewriter, source.op.operands[0], dest)
    if isinstance(dest.op, FillOp) and not op.effect_on(1) & Effect.READ:
        refine(op, rewriter, op.result_types, {"outputs": dest.op.outs})
    return None


@PATTERNS.on(linalg.TransposeOp)
def _transpose_of_transpose(op: linalg.TransposeOp, rewriter: GreedyRewriter) -> None:
    if isinstance(inner := op.operands[0].op, linalg.TransposeOp):
        permutation = [inner.permutation[dimension] for dimension in op.permutation]
        refine(op, rewriter, op.result_types, {"buffers": [*inner.ins, *op.outs], "permutation": permutation})


@PATTERNS.on(linalg.BroadcastOp)
def _broadcast_of_broadcast(op: linalg.BroadcastOp, rewriter: GreedyRewriter) -> None:
    if isinstance(inner := op.operands[0].op, linalg.BroadcastOp):
        kept = op.others(op.dimensions, len(ranked_shape(op.results[0].type)))
        dimensions = sorted([*op.dimensions, *(kept[dimension] for dimension in inner.dimensions)])
        refine(op, rewriter, op.result_types, {"buffers": [*inner.ins, *op.outs], "dimensions": dimensions})


def _undoes(op: linalg.Relayout, inner: linalg.Relayout) -> bool:
    mine, theirs = ((list(each.outer_dimensions), list(each.tiles.items())) for each in (op, inner))
    return mine == theirs and inner.source.type is op.result.type


@PATTERNS.on(linalg.PackOp)
def _pack(op: linalg.PackOp, rewriter: GreedyRewriter) -> Replacement:
    padding, inner = op.padding_value, op.source.op
    pads = padding is not None and bool(op.partial_dimensions)
    if isinstance(inner, linalg.UnPackOp) and not op.partial_dimensions and _undoes(op, inner):
        return inner.source
    if padding is not None and not pads:
        refine(op, rewriter, op.result_types, {"padding_value": ()})
        return None
    return None if pads and uniform_element(op.source) is not identity_of(padding) else _uniform(op, rewriter)


@PATTERNS.on(linalg.UnPackOp)
def _unpack(op: linalg.UnPackOp, rewriter: GreedyRewriter) -> Replacement:
    """A dynamic result may be smaller than what was packed."""
    inner = op.source.op
    return inner.source if isinstance(inner, linalg.PackOp) and _undoes(op, inner) and is_static(op.result) else None
