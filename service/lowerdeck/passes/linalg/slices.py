"""Patterns that move a slice past an op that only changes a tensor's rank. No element changes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

from lowerdeck.dialects import arith, tensor
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import Shape, ranked_shape
from lowerdeck.passes.linalg import shaped
from lowerdeck.rewrite.greedy import GreedyPatterns
from lowerdeck.rewrite.walk import Replacement

DROP_RANK_EXPANSIONS, BUBBLE_UP = GreedyPatterns(), GreedyPatterns()


def _is_rank_expansion(op: tensor.InsertSliceOp) -> bool:
    sizes = [shaped.known_size(op.dest, dimension) for dimension in range(len(op.static_sizes))]
    return sizes == op.mixed_sizes and set(op.static_strides) <= {1}


def _lacks_only_units(shape: Shape, whole: Shape) -> bool:
    rest = iter(whole)
    is_part = all(size in rest for size in shape)
    return is_part and [size for size in shape if size != 1] == [size for size in whole if size != 1]


@DROP_RANK_EXPANSIONS.on(tensor.ExtractSliceOp)
def _slice_of_expansion(op: tensor.ExtractSliceOp, builder: Builder) -> Replacement:
    maker = op.source.op
    if not isinstance(maker, tensor.InsertSliceOp) or not _is_rank_expansion(maker):
        return None
    kept = maker.kept_dimensions
    offsets, sizes, strides = (
        [each[at] for at in kept] for each in (op.mixed_offsets, op.mixed_sizes, op.mixed_strides)
    )
    is_inside = all(size == 1 for at, size in enumerate(op.mixed_sizes) if at not in kept)
    if not is_inside or not _lacks_only_units(ranked_shape(op.result.type), build.static_shape(sizes)):
        return None
    return tensor.ExtractSliceOp.create(builder, maker.source, offsets, sizes, strides, op.result.type)


@DROP_RANK_EXPANSIONS.on(tensor.InsertSliceOp)
def _expansion_of_slice(op: tensor.InsertSliceOp, builder: Builder) -> Replacement:
    maker = op.source.op
    if not isinstance(maker, tensor.ExtractSliceOp) or not _is_rank_expansion(op):
        return None
    if not _lacks_only_units(ranked_shape(op.result.type), build.static_shape(maker.mixed_sizes)):
        return None
    window = maker.mixed_offsets, maker.mixed_sizes, maker.mixed_strides
    return tensor.ExtractSliceOp.create(builder, maker.source, *window, op.result.type)


def _reshape_behind(op: tensor.ExtractSliceOp) -> Operation | None:
    is_box = set(op.static_strides) <= {1} and len(op.kept_dimensions) == len(op.static_sizes)
    return op.source.op if is_box and 0 not in op.static_sizes else None


def _is_contiguous(sizes: Sequence[Mixed], whole: Sequence[Mixed | None]) -> bool:
    first = next((at for at, size in enumerate(sizes) if size != 1), len(sizes))
    return list(sizes[first + 1 :]) == list(whole[first + 1 :])


@BUBBLE_UP.on(tensor.ExtractSliceOp)
def _slice_of_expanded(op: tensor.ExtractSliceOp, builder: Builder) -> Replacement:
    if not isinstance(maker := _reshape_behind(op), tensor.ExpandShapeOp) or not (groups := maker.reassociation):
        return None
    whole, sizes = maker.result_sizes(), op.mixed_sizes
    if not all(_is_contiguous([sizes[at] for at in group], [whole[at] for at in group]) for group in groups):
        return None
    times, starts = partial(build.multiply_sizes, builder), []
    for group in groups:
        start: Mixed = 0
        for at in group:
            start = build.add_sizes(builder, times(start, whole[at]), op.mixed_offsets[at])
        starts.append(start)
    lengths = [reduce(times, (sizes[at] for at in group)) for group in groups]
    part = build.extract_slice(builder, maker.source, starts, lengths)
    return build.cast(builder, shaped.expand(builder, part, groups, sizes), op.result.type)


def _box_sizes(start: Mixed, length: Mixed, whole: Shape) -> list[Mixed] | None:
    """The box that holds just these elements, in row-major order, if there surely is one."""
    inner = [size for size in whole[1:] if size is not None]
    if len(inner) < len(whole) - 1 or 0 in inner:
        return None
    if not inner or length == 1:
        return [length, *[1] * len(inner)]
    for at in range(len(whole)) if isinstance(start, int) and isinstance(length, int) else ():
        assert isinstance(start, int) and isinstance(length, int)
        step = math.prod(inner[at:])
        if start % step == length % step == 0:
            fits = at == 0 or start // step % inner[at - 1] + length // step <= inner[at - 1]
            return [*[1] * at, length // step, *inner[at:]] if fits else None
    return None


@BUBBLE_UP.on(tensor.ExtractSliceOp)
def _slice_of_collapsed(op: tensor.ExtractSliceOp, builder: Builder) -> Replacement:
    if not isinstance(maker := _reshape_behind(op), tensor.CollapseShapeOp) or not (groups := maker.reassociation):
        return None
    shape, starts = ranked_shape(maker.source.type), list(map(known, op.mixed_offsets))
    boxes = [
        _box_sizes(start, length, tuple(shape[at] for at in group))
        for start, length, group in zip(starts, op.mixed_sizes, groups, strict=True)
    ]
    if None in boxes:
        return None
    offsets: list[Mixed] = [0] * len(shape)
    for start, group in zip(starts, groups, strict=True):
        for at in group[:0:-1]:
            start, offsets[at] = _divided(builder, start, shape[at] or 1)
        offsets[group[0]] = start
    part = build.extract_slice(builder, maker.source, offsets, [size for box in boxes for size in box or ()])
    return build.cast(builder, shaped.collapse(builder, part, groups), op.result.type)


def _divided(builder: Builder, number: Mixed, size: int) -> tuple[Mixed, Mixed]:
    if isinstance(number, int):
        return divmod(number, size)
    divisor = build.as_index(builder, size)
    return builder.like(arith.DivUIOp, number, divisor), builder.like(arith.RemUIOp, number, divisor)
