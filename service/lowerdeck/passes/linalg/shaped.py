"""Sizes, slices and reshapes of an operand, whether it is a tensor or a buffer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from lowerdeck.analysis.bounds import IndexBounds
from lowerdeck.dialects import linalg, memref, tensor
from lowerdeck.dialects.linalg.structured import elements_of, rank_of
from lowerdeck.dialects.memref.reshapes import collapsed_type, expanded_type
from lowerdeck.dialects.memref.views import subview_type
from lowerdeck.dialects.mixed import Mixed, split_mixed
from lowerdeck.dialects.regrouping import Groups, merged_size
from lowerdeck.dialects.tensor import building as build
from lowerdeck.dialects.windows import window_fields
from lowerdeck.ir.affine import ANY_INDEX, Interval
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Region, Value
from lowerdeck.ir.types import INDEX, MemRefType, TensorType, ranked_shape


def element_of(array: Value) -> Type:
    return elements_of([array])[0]


def known_size(array: Value, dimension: int) -> Mixed | None:
    return (tensor.known_size if isinstance(array.type, TensorType) else memref.known_size)(array, dimension)


def size_of(builder: Builder, array: Value, dimension: int) -> Mixed:
    """A number if the type is static there, and a value otherwise."""
    if isinstance(array.type, TensorType):
        return build.size(builder, array, dimension)
    if (known := memref.known_size(array, dimension)) is None:
        return builder.value(memref.DimOp, (array, build.as_index(builder, dimension)), INDEX)
    return build.as_index(builder, known) if ranked_shape(array.type)[dimension] is None else known


def sizes_of(builder: Builder, array: Value) -> list[Mixed]:
    return [size_of(builder, array, dimension) for dimension in range(rank_of(array))]


def size_range(array: Value, dimension: int) -> Interval:
    known = known_size(array, dimension)
    return (ANY_INDEX if known is None else IndexBounds().of(known)).max(Interval.point(0))


def loop_ranges(op: linalg.Structured) -> list[Interval]:
    """What is known of each loop's size, from all the operands that have it."""
    rules = linalg.shape_rules(op)
    axes = {first: [first] for first in rules.loops}
    for first, other in rules.equal:
        axes[first].append(other)

    def common(one: Interval, other: Interval) -> Interval:
        high = min(one.high, other.high)
        return Interval(min(max(one.low, other.low), high), high)

    return [reduce(common, (size_range(axis.array, axis.dimension) for axis in same)) for same in axes.values()]


def loop_sizes(builder: Builder, op: linalg.Structured) -> list[Mixed]:
    return [
        size_of(builder, axis.array, axis.dimension) if size.constant is None else size.constant
        for axis, size in zip(linalg.shape_rules(op).loops, loop_ranges(op), strict=True)
    ]


def slice_of(
    builder: Builder,
    array: Value,
    offsets: Sequence[Mixed],
    sizes: Sequence[Mixed],
    strides: Sequence[Mixed] = (),
    kept: Sequence[int] | None = None,
) -> Value:
    """The strides are 1 unless they are given. Dimensions of size 1 are dropped if `kept` does not list them."""
    kept = range(len(sizes)) if kept is None else kept
    strides = strides or [1] * len(sizes)
    if isinstance(array.type, MemRefType):
        window = memref.SubViewOp.build(
            builder.loc, source=array, result=array.type, **window_fields(offsets, sizes, strides)
        )
        type = subview_type(array.type, window, kept)
        window.set_operands(())
        return memref.SubViewOp.create(builder, array, offsets, sizes, strides, type)
    part = TensorType(build.static_shape([sizes[dimension] for dimension in kept]), element_of(array))
    return tensor.ExtractSliceOp.create(builder, array, offsets, sizes, strides, part)


def collapse(builder: Builder, array: Value, groups: Groups) -> Value:
    if len(groups) == rank_of(array):
        return array
    shape = tuple(merged_size(ranked_shape(array.type), group) for group in groups)
    if isinstance(array.type, MemRefType):
        type = collapsed_type(array.type, groups, shape)
        return builder.build(memref.CollapseShapeOp, source=array, reassociation=groups, result=type).results[0]
    flat = TensorType(shape, element_of(array))
    return builder.build(tensor.CollapseShapeOp, source=array, reassociation=groups, result=flat).result


def expand(builder: Builder, array: Value, groups: Groups, sizes: Sequence[Mixed]) -> Value:
    """Always builds an op, even if no group has several dimensions."""
    shape, (static, dynamic) = build.static_shape(sizes), split_mixed(sizes)
    fields = {"reassociation": groups, "static_output_shape": static, "output_shape": dynamic}
    if isinstance(array.type, MemRefType):
        type = expanded_type(array.type, groups, shape)
        return builder.build(memref.ExpandShapeOp, source=array, result=type, **fields).results[0]
    source = build.cast(builder, array, TensorType(tuple(merged_size(shape, g) for g in groups), element_of(array)))
    return builder.build(
        tensor.ExpandShapeOp, source=source, result=TensorType(shape, element_of(array)), **fields
    ).result


def pad_to(
    builder: Builder, source: Value, sizes: Sequence[Mixed | None], padding: Value, *, nofold: bool = False
) -> Value:
    """Pads a tensor at the end of each dimension, up to its size. None leaves a dimension as it is."""
    high = [
        0 if size is None else build.subtract_sizes(builder, size, build.size(builder, source, dimension))
        for dimension, size in enumerate(sizes)
    ]
    given = zip(ranked_shape(source.type), sizes, strict=True)
    shape = tuple(own if size is None else size if isinstance(size, int) else None for own, size in given)
    body = Block([INDEX] * len(sizes))
    body.insert(tensor.YieldOp(builder.loc, (padding,)))
    static, dynamic = split_mixed(high)
    fields = {"low": (), "static_low": [0] * len(sizes), "high": dynamic, "static_high": static, "nofold": nofold}
    type = TensorType(shape, padding.type)
    return builder.build(tensor.PadOp, source=source, result=type, body=Region(body), **fields).result


def transposed(builder: Builder, source: Value, order: Sequence[int], dest: Value | None = None) -> Value:
    """A linalg.transpose of a tensor, into a new one unless `dest` is given."""
    sizes = [] if dest else [build.size(builder, source, dimension) for dimension in order]
    dest = dest or build.empty(builder, sizes, element_of(source))
    body = Block(elements_of([source, dest]))
    body.insert(linalg.YieldOp(builder.loc, body.args[:1]))
    fields = {"buffers": (source, dest), "tensors": (dest.type,), "permutation": tuple(order), "body": Region(body)}
    return builder.build(linalg.TransposeOp, **fields).results[0]


def replace_indices(op: linalg.Structured, index: Callable[[Builder, int], Value]) -> None:
    """Replaces each linalg.index of the body by what `index` builds for its loop."""
    for inner in op.body.entry.ops:
        if isinstance(inner, linalg.IndexOp):
            inner.replace([index(Builder.ahead_of(inner), inner.dim)])
