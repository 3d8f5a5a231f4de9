"""Small rewrites of tensor and linalg ops that a schedule asks for by name."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import linalg, tensor
from lowerdeck.dialects.linalg.structured import MAPS
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor import building as build
from lowerdeck.dialects.windows import window_fields
from lowerdeck.ir.affine import AffineDim
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.operation import Block, Operation, Region
from lowerdeck.passes.linalg import shaped
from lowerdeck.rewrite.greedy import GreedyPatterns
from lowerdeck.rewrite.walk import Replacement

MERGE_SLICES, ERASE_INPUTS = GreedyPatterns(), GreedyPatterns()


def _composed(builder: Builder, outer: tensor.SliceOp, inner: tensor.SliceOp) -> tuple[Sequence[Mixed], ...]:
    """The window of `inner`, which is a part of the part of `outer`, in the whole of `outer`."""
    offsets, sizes, strides = outer.mixed_offsets, outer.mixed_sizes, outer.mixed_strides
    for dim, offset, size, stride in zip(
        outer.kept_dimensions, inner.mixed_offsets, inner.mixed_sizes, inner.mixed_strides, strict=True
    ):
        offsets[dim] = build.add_sizes(builder, offsets[dim], build.multiply_sizes(builder, offset, strides[dim]))
        sizes[dim], strides[dim] = size, build.multiply_sizes(builder, stride, strides[dim])
    return offsets, sizes, strides


@MERGE_SLICES.on(tensor.ExtractSliceOp)
def _slice_of_slice(op: tensor.ExtractSliceOp, builder: Builder) -> Replacement:
    outer = op.source.op
    if not isinstance(outer, tensor.ExtractSliceOp):
        return None
    offsets, sizes, strides = _composed(builder, outer, op)
    return tensor.ExtractSliceOp.create(builder, outer.source, offsets, sizes, strides, op.result.type)


@MERGE_SLICES.on(tensor.InsertSliceOp)
def _insertion_of_insertion(op: tensor.InsertSliceOp, builder: Builder) -> Replacement:
    """What the inner one does not cover must be the destination's own elements."""
    inner = op.source.op
    if not isinstance(inner, tensor.InsertSliceOp):
        return None
    old = inner.dest.op
    is_update = isinstance(old, tensor.ExtractSliceOp) and old.source is op.dest and op.has_window_of(old)
    is_whole = [shaped.known_size(inner.dest, dim) for dim in range(len(inner.static_sizes))] == inner.mixed_sizes
    if not (is_update or (is_whole and set(inner.static_strides) <= {1})):
        return None
    window = window_fields(*_composed(builder, op, inner))
    return builder.build(tensor.InsertSliceOp, source=inner.source, dest=op.dest, **window).result


def _is_empty(op: Operation, *, single_use: bool) -> bool:
    source = op.operands[0]
    return isinstance(source.op, tensor.EmptyOp) and (not single_use or len(source.operand_uses()) == 1)


def fold_empty(*, single_use: bool) -> GreedyPatterns:
    patterns = GreedyPatterns()

    @patterns.on(tensor.ExtractSliceOp, tensor.ExpandShapeOp, tensor.CollapseShapeOp)
    def view(
        op: tensor.ExtractSliceOp | tensor.ExpandShapeOp | tensor.CollapseShapeOp, builder: Builder
    ) -> Replacement:
        if not _is_empty(op, single_use=single_use):
            return None
        if not isinstance(op, tensor.CollapseShapeOp):
            return build.empty_as(builder, op.result_sizes(), tensor.tensor_type(op.result))
        parts, sizes = build.sizes(builder, op.source), list[Mixed]([1] * len(op.reassociation))
        for merged, group in enumerate(op.reassociation):
            for dim in group:
                sizes[merged] = build.multiply_sizes(builder, sizes[merged], parts[dim])
        return build.empty_as(builder, sizes, tensor.tensor_type(op.result))

    return patterns


def fold_empty_relayout(*, single_use: bool) -> GreedyPatterns:
    def relayout(op: linalg.Relayout, builder: Builder) -> Replacement:
        is_padded = isinstance(op, linalg.PackOp) and op.padding_value is not None
        return op.dest if _is_empty(op, single_use=single_use) and not is_padded else None

    return GreedyPatterns({linalg.PackOp: [relayout], linalg.UnPackOp: [relayout]})


@ERASE_INPUTS.on(linalg.GenericOp)
def _erase_input(op: linalg.GenericOp, builder: Builder) -> Replacement:
    """An input stays if it alone gives a loop its size."""
    body, accesses = op.body.entry, list(zip(op.operands, op.maps(), strict=True))
    for position, access in enumerate(accesses[: op.input_count]):
        first, others = accesses.index(access), [n for n in range(len(accesses)) if n != position]
        sized = {at for number in others for at in accesses[number][1].results if isinstance(at, AffineDim)}
        if (first == position and body.args[position].uses) or len(sized) < len(op.iterators()):
            continue
        block = Block(body.args[number].type for number in others)
        cloner = Cloner({body.args[number]: new for number, new in zip(others, block.args, strict=True)})
        if first != position:
            cloner.values[body.args[position]] = block.args[first]
        for inner in body.ops:
            block.insert(cloner.op(inner))
        attrs = {**op.attrs, "indexing_maps": MAPS.wrap([accesses[number][1] for number in others])}
        operands, segments = [op.operands[number] for number in others], (op.input_count - 1, len(op.outs))
        return builder.insert(
            linalg.GenericOp(op.loc, operands, op.result_types, attrs, (Region(block),), (), segments)
        ).results
    return None
