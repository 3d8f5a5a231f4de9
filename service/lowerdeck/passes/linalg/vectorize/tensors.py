"""Pads, slice insertions, packs and unpacks as vector ops. Most go by way of the structured ops that they stand for."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowerdeck.dialects import linalg, tensor
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.linalg.building import named
from lowerdeck.dialects.linalg.elementwise import CopyOp
from lowerdeck.dialects.linalg.structured import rank_of
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import VectorType, ranked_shape
from lowerdeck.passes.linalg import from_tensor, shaped
from lowerdeck.passes.linalg.destinations import expand
from lowerdeck.passes.linalg.lower_packing import lower_pack, lower_unpack, split_order
from lowerdeck.passes.linalg.vectorize.structured import MAX_LANES, MAX_TRANSPOSED, check_lanes, vectorize_structured
from lowerdeck.passes.refusal import Refusal, Unwise
from lowerdeck.passes.vector import building
from lowerdeck.passes.vector.widening import is_lane_type


def _widths(array: Value, sizes: Sequence[int]) -> list[int]:
    """The lanes for each dimension of a tensor that is to be one vector."""
    if not is_lane_type(element := shaped.element_of(array)):
        raise Refusal(f"a vector cannot hold {element}")
    ranges = [shaped.size_range(array, dimension) for dimension in range(rank_of(array))]
    widths = list(sizes) or [each.high for each in ranges]
    if not sizes and any(each.constant is None and each.high > MAX_LANES for each in ranges):
        raise Refusal(f"{array.type} has a dynamic size; give vector_sizes, or tile it first")
    if len(widths) != len(ranges) or any(width < max(each.low, 1) for width, each in zip(widths, ranges, strict=True)):
        raise Refusal(f"{array.type} does not fit in vectors of the sizes {widths}")
    check_lanes(widths, is_masked=widths != [each.constant for each in ranges])
    return widths


def _fits(array: Value, widths: Sequence[int]) -> bool:
    return all(shaped.size_range(array, dimension).high <= width for dimension, width in enumerate(widths))


def vectorize_pad(op: tensor.PadOp, sizes: Sequence[int] = ()) -> None:
    widths = _widths(op.result, sizes)
    check_lanes(widths, is_masked=True)
    if op.padding is None:
        raise Refusal("its padding value differs from one element to another")
    if any(known(amount) != 0 for amount in op.mixed_low) or not _fits(op.result, widths):
        for part in expand(op, from_tensor.PATTERNS[tensor.PadOp]):
            if isinstance(part, linalg.Structured):
                vectorize_structured(part, widths)
            elif isinstance(part, tensor.InsertSliceOp):
                vectorize_insertion(
                    part, [own or most for own, most in zip(ranked_shape(op.source.type), widths, strict=True)]
                )
        return
    builder, padding, dims = Builder.ahead_of(op), op.padding, range(len(widths))
    if padding.op is not None and padding.block is op.body.entry:
        padding = builder.insert(Cloner().op(padding.op)).results[0]
    counts, zeros = build.sizes(builder, op.source), [0] * len(widths)
    mask = building.mask_below(builder, counts, widths)
    value = building.read(builder, op.source, zeros, dims, building.like(padding, widths), mask=mask, padding=padding)
    totals = [
        build.add_sizes(builder, count, high) if size is None else size
        for count, high, size in zip(counts, op.mixed_high, ranked_shape(op.result.type), strict=True)
    ]
    dest = build.empty(builder, totals, padding.type)
    (padded,) = building.write(builder, value, dest, zeros, dims, mask=building.mask_below(builder, totals, widths))
    op.replace([build.cast(builder, padded, op.result.type)])


def vectorize_insertion(op: tensor.InsertSliceOp, sizes: Sequence[int] = ()) -> None:
    widths, builder = _widths(op.source, sizes), Builder.ahead_of(op)
    if set(op.static_strides) <= {1} and _fits(op.source, widths):
        mask = building.mask_below(builder, build.sizes(builder, op.source), widths)
        type = VectorType(tuple(widths), shaped.element_of(op.source))
        value = building.read(builder, op.source, [0] * len(widths), range(len(widths)), type, mask=mask)
        op.replace(building.write(builder, value, op.dest, op.mixed_offsets, op.kept_dimensions, mask=mask))
        return
    part = shaped.slice_of(builder, op.dest, op.mixed_offsets, op.mixed_sizes, op.mixed_strides, op.kept_dimensions)
    copied = named(builder, CopyOp, [op.source], part)
    op.set_operands((copied, *op.operands[1:]))
    _vectorize_part(copied.op, widths)


def _vectorize_part(op: Operation | None, widths: Sequence[int]) -> None:
    assert isinstance(op, linalg.Structured)
    vectorize_structured(op, widths)


def vectorize_relayout(op: linalg.Relayout, sizes: Sequence[int] = ()) -> None:
    """`sizes` are for the packed tensor. Those of its tiles may be left out."""
    if sizes and len(sizes) == rank_of(op.plain):
        sizes = [*sizes, *(shaped.size_range(op.packed, i).high for i in range(len(sizes), rank_of(op.packed)))]
    widths, (order, groups) = _widths(op.packed, sizes), split_order(op)
    split = [widths[dimension] for dimension in order]
    if order[-1:] != [len(order) - 1] and (lanes := math.prod(widths)) > MAX_TRANSPOSED:
        raise Unwise(f"it would transpose {lanes} lanes, and the most is {MAX_TRANSPOSED}; tile it first")
    check_lanes(split, is_masked=isinstance(op, linalg.PackOp) and bool(op.partial_dimensions))
    if isinstance(op, linalg.UnPackOp):
        _vectorize_part(lower_unpack(op).transposition, split)
        return
    assert isinstance(op, linalg.PackOp)
    pad, _, transposition = lower_pack(op)
    assert isinstance(pad, tensor.PadOp)
    if pad.result.type is pad.source.type and None not in ranked_shape(pad.source.type):
        pad.replace([pad.source])
    else:
        vectorize_pad(pad, [math.prod(split[dimension] for dimension in group) for group in groups])
    _vectorize_part(transposition, widths)
