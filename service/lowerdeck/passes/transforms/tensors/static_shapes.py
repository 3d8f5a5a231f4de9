"""Folds constants and casts into the static sizes of ops."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import bufferization, linalg, tensor
from lowerdeck.dialects.memref.rules import may_be_equal
from lowerdeck.dialects.mixed import Mixed, split_mixed
from lowerdeck.dialects.regrouping import merged_size
from lowerdeck.dialects.tensor import building as build
from lowerdeck.dialects.tensor import tensor_type
from lowerdeck.dialects.windows import window_fields
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value, types_of
from lowerdeck.ir.types import Shape, TensorType, ranked_shape
from lowerdeck.passes.linalg.generalize import STRUCTURED_OPS
from lowerdeck.passes.transforms.tensors.refining import (
    as_numbers,
    is_refinement,
    pending_cast,
    refine,
    uncast,
    with_sizes,
)
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter
from lowerdeck.rewrite.walk import Replacement

PATTERNS = GreedyPatterns()


def _expected_shape(result: Value) -> Shape:
    """The result's shape, with the sizes that a cast in the same block asserts, if that is its only user."""
    cast = next(iter(result.uses)) if len(result.uses) == 1 else None
    if isinstance(cast, tensor.CastOp) and cast.parent is result.block and is_refinement(cast.dest.type, result.type):
        return ranked_shape(cast.dest.type)
    return ranked_shape(result.type)


def _known(items: Sequence[Mixed], shape: Sequence[int | None]) -> list[Mixed]:
    pairs = zip(as_numbers(items), shape, strict=True)
    return [size if isinstance(item, Value) and size is not None else item for item, size in pairs]


@PATTERNS.on(tensor.CastOp)
def _cast_of_cast(op: tensor.CastOp, rewriter: GreedyRewriter) -> Replacement:
    """The middle type stays if it asserts something that neither end does."""
    inner = op.source.op
    if not isinstance(inner, tensor.CastOp):
        return None
    first, middle, last = (tensor_type(value).shape for value in (inner.source, op.source, op.dest))
    ends = [shape for shape in (first, last) if shape is not None]
    if len(ends) == 2 and not may_be_equal(*ends):
        return None
    asserts_size = any(size is not None and all(end[i] is None for end in ends) for i, size in enumerate(middle or ()))
    if asserts_size or (middle is not None and not ends):
        return None
    return build.cast(rewriter, inner.source, op.dest.type)


@PATTERNS.on(tensor.EmptyOp, tensor.SplatOp, tensor.GenerateOp, bufferization.AllocTensorOp)
def _sized(op: tensor.EmptyOp | bufferization.AllocTensorOp, rewriter: GreedyRewriter) -> None:
    if op.dynamic_sizes:
        sizes = _known(tensor.fill_sizes(op.result.type, op.dynamic_sizes), _expected_shape(op.result))
        refine(op, rewriter, [with_sizes(op.result.type, sizes)], {"dynamic_sizes": split_mixed(sizes)[1]})


def _static_window(op: tensor.SliceOp, part: Shape) -> tuple[dict[str, object], Type]:
    """The window's fields, and the type of the part."""
    kept = dict(zip(op.kept_dimensions, part, strict=True))
    sizes = _known(op.mixed_sizes, [kept.get(dimension) for dimension in range(len(op.static_sizes))])
    fields = window_fields(as_numbers(op.mixed_offsets), sizes, as_numbers(op.mixed_strides, least=1))
    return fields, with_sizes(op.part.type, [sizes[dimension] for dimension in kept])


@PATTERNS.on(tensor.ExtractSliceOp)
def _extract_slice(op: tensor.ExtractSliceOp, rewriter: GreedyRewriter) -> None:
    fields, type = _static_window(op, _expected_shape(op.result))
    refine(op, rewriter, [type], {**fields, "source": uncast(op.source)})


@PATTERNS.on(tensor.InsertSliceOp, tensor.ParallelInsertSliceOp)
def _insert_slice(op: tensor.SliceInsertion, rewriter: GreedyRewriter) -> None:
    source, dest = uncast(op.source), uncast(op.dest)
    fields, type = _static_window(op, ranked_shape(source.type))
    source = op.source if type is op.source.type else pending_cast(op, source, type)
    refine(op, rewriter, [dest.type] * len(op.results), {**fields, "source": source, "dest": dest})


@PATTERNS.on(tensor.InsertOp)
def _insert(op: tensor.InsertOp, rewriter: GreedyRewriter) -> None:
    if (dest := uncast(op.dest)) is not op.dest:
        refine(op, rewriter, [dest.type], {"dest": dest})


@PATTERNS.on(tensor.ExtractOp, tensor.DimOp, tensor.RankOp)
def _query(op: Operation, rewriter: GreedyRewriter) -> None:
    if (source := uncast(op.operands[0])) is not op.operands[0]:
        refine(op, rewriter, op.result_types, {op.signature.operands[0].name: source})


@PATTERNS.on(tensor.PadOp)
def _pad(op: tensor.PadOp, rewriter: GreedyRewriter) -> None:
    source, low, high = uncast(op.source), as_numbers(op.mixed_low), as_numbers(op.mixed_high)
    sizes = [
        before + size + after if isinstance(before, int) and isinstance(after, int) and size is not None else expected
        for before, size, after, expected in zip(
            low, ranked_shape(source.type), high, _expected_shape(op.result), strict=True
        )
    ]
    fields: dict[str, object] = {"source": source}
    fields["static_low"], fields["low"] = split_mixed(low)
    fields["static_high"], fields["high"] = split_mixed(high)
    refine(op, rewriter, [with_sizes(op.result.type, sizes)], fields)


@PATTERNS.on(tensor.ConcatOp)
def _concat(op: tensor.ConcatOp, rewriter: GreedyRewriter) -> None:
    inputs = [uncast(part) for part in op.inputs if ranked_shape(part.type)[op.dim] != 0] or [op.inputs[0]]
    columns = list(zip(*(ranked_shape(part.type) for part in inputs), strict=True))
    sizes = [next((size for size in column if size is not None), None) for column in columns]
    sizes[op.dim] = None if None in columns[op.dim] else sum(columns[op.dim])
    refine(op, rewriter, [with_sizes(op.result.type, sizes)], {"inputs": inputs})


@PATTERNS.on(tensor.CollapseShapeOp)
def _collapse(op: tensor.CollapseShapeOp, rewriter: GreedyRewriter) -> None:
    if (source := uncast(op.source)) is not op.source:
        sizes = [merged_size(ranked_shape(source.type), group) for group in op.reassociation]
        refine(op, rewriter, [with_sizes(op.result.type, sizes)], {"source": source})


@PATTERNS.on(tensor.ExpandShapeOp)
def _expand(op: tensor.ExpandShapeOp, rewriter: GreedyRewriter) -> None:
    sizes = as_numbers(op.mixed_sizes)
    type = with_sizes(op.result.type, sizes)
    if type is not op.result.type:
        merged = with_sizes(op.source.type, [merged_size(ranked_shape(type), group) for group in op.reassociation])
        fields: dict[str, object] = {"source": pending_cast(op, op.source, merged)}
        fields["static_output_shape"], fields["output_shape"] = split_mixed(sizes)
        refine(op, rewriter, [type], fields)


@PATTERNS.on(*STRUCTURED_OPS)
def _structured(op: linalg.Structured, rewriter: GreedyRewriter) -> None:
    """Propagates a loop's static size from one operand or result to the others."""
    if not op.results or all(type.has_static_shape for type in op.operand_types if isinstance(type, TensorType)):
        return
    operands = list(map(uncast, op.operands))
    shapes = [list(ranked_shape(value.type)) if isinstance(value.type, TensorType) else [] for value in operands]
    for position, result in enumerate(op.results, op.input_count):
        shapes[position] = list(ranked_shape(with_sizes(operands[position].type, _expected_shape(result))))
    equal = linalg.shape_rules(op).equal
    for known, unknown in (*(pair[::-1] for pair in equal), *equal):
        if shapes[unknown.operand][unknown.dimension] is None:
            shapes[unknown.operand][unknown.dimension] = shapes[known.operand][known.dimension]
    operands = [
        pending_cast(op, value, with_sizes(value.type, shape)) if shape else value
        for value, shape in zip(operands, shapes, strict=True)
    ]
    fields = {field.name: [operands[position] for position in field.positions(op)] for field in op.signature.operands}
    refine(op, rewriter, types_of(operands[op.input_count :]), fields)


@PATTERNS.on(linalg.SoftmaxOp)
def _softmax(op: linalg.SoftmaxOp, rewriter: GreedyRewriter) -> None:
    dest = uncast(op.dest)
    refine(op, rewriter, [dest.type] * len(op.results), {"source": uncast(op.source), "dest": dest})


@PATTERNS.on(linalg.PackOp, linalg.UnPackOp)
def _relayout(op: linalg.Relayout, rewriter: GreedyRewriter) -> None:
    operands, rank = [uncast(op.source), uncast(op.dest)], tensor_type(op.plain).rank
    packed = operands[op.packed_position]
    tiles = _known(list(op.tiles.values()), ranked_shape(packed.type)[rank:])
    operands[op.packed_position] = pending_cast(op, packed, with_sizes(packed.type, [*[None] * rank, *tiles]))
    fields: dict[str, object] = {"source": operands[0], "dest": operands[1]}
    fields["static_inner_tiles"], fields["inner_tiles"] = split_mixed(tiles)
    refine(op, rewriter, [operands[1].type], fields)


@PATTERNS.on(tensor.CastOp)
def _cast_into_producer(op: tensor.CastOp, rewriter: GreedyRewriter) -> None:
    """Revisits the cast's producer: its patterns look at the cast, but nothing else would requeue it."""
    producer = op.source.op
    if producer is None or isinstance(producer, tensor.CastOp) or tensor_type(op.source).shape is None:
        return
    if _expected_shape(op.source) != ranked_shape(op.source.type):
        for pattern in PATTERNS.get(type(producer), ()):
            pattern(producer, rewriter)
