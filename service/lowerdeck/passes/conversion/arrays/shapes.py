"""The part of the array builder that moves elements and computes none."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from lowerdeck.dialects import tensor
from lowerdeck.dialects.mixed import split_mixed
from lowerdeck.dialects.regrouping import merged_size
from lowerdeck.dialects.tensor import building
from lowerdeck.ir.types import Shape, TensorType
from lowerdeck.passes.conversion.arrays.array import MAX_SCALARS, Array, Size, as_mixed
from lowerdeck.passes.conversion.arrays.loops import Loops
from lowerdeck.passes.conversion.arrays.scalar import Scalar


def at_least(size: Size, bound: Size) -> Size:
    if isinstance(size, int):
        return max(size, bound) if isinstance(bound, int) else bound.call("maximum", size)
    return size.call("maximum", bound)


def at_most(size: Size, bound: Size) -> Size:
    if isinstance(size, int):
        return min(size, bound) if isinstance(bound, int) else bound.call("minimum", size)
    return size.call("minimum", bound)


def equal(first: Size, second: Size) -> Scalar | bool:
    if isinstance(first, int):
        return first == second if isinstance(second, int) else second.eq(first)
    return True if isinstance(second, Scalar) and first.value is second.value else first.eq(second)


def ceiling_divide(size: Size, divisor: Size) -> Size:
    """Divides a non-negative size, rounding up."""
    return (size + (divisor - 1)) // divisor


def product(sizes: Sequence[Size]) -> Size:
    static: Size = math.prod(size for size in sizes if isinstance(size, int))
    return functools.reduce(lambda total, size: size * total, [s for s in sizes if isinstance(s, Scalar)], static)


class Shapes(Loops):
    def with_shape(self, x: Array, shape: Shape | None) -> Array:
        """Casts the array to a more or less static shape."""
        return x.holding(building.cast(self.builder, x.value, TensorType(shape, x.type.element)))

    def slice(self, x: Array, offsets: Sequence[Size], sizes: Sequence[Size], strides: Sequence[Size] = ()) -> Array:
        """The window must lie within `x`."""
        if 0 in sizes:
            return self.empty(sizes, x.dtype)
        if (splat := x.splat) is not None:
            return self.full(sizes, splat)
        if tuple(sizes) == x.static_shape:
            return x
        return x.holding(building.extract_slice(self.builder, x.value, *map(as_mixed, (offsets, sizes, strides))))

    def update_slice(self, x: Array, update: Array, offsets: Sequence[Size], strides: Sequence[Size] = ()) -> Array:
        if 0 in update.static_shape:
            return x
        window = map(as_mixed, (offsets, update.shape, strides))
        return x.holding(building.insert_slice(self.builder, update.value, x.value, *window))

    def pad(
        self, x: Array, padding: Scalar, low: Sequence[Size], high: Sequence[Size], interior: Sequence[Size] = ()
    ) -> Array:
        """`interior` elements go between neighbours. A negative amount at either end then crops."""
        steps = [gap + 1 for gap in interior] or [1] * x.rank
        if all(amount == 0 for amount in (*low, *high, *interior)):
            return x
        totals, firsts, counts, offsets = [], [], [], []
        for size, before, after, step in zip(x.shape, low, high, steps, strict=True):
            total = before + (size if step == 1 else at_least((size - 1) * step + 1, 0)) + after
            first, dropped = (_cropped(amount, step, size) for amount in (before, after))
            totals.append(total)
            firsts.append(first)
            counts.append(size if first == dropped == 0 else at_least(size - first - dropped, 0))
            offsets.append(before if first == 0 else at_most(at_least(before + first * step, 0), total))
        return self.update_slice(self.full(totals, padding), self.slice(x, firsts, counts), offsets, steps)

    def concatenate(self, xs: Sequence[Array], dimension: int) -> Array:
        if xs[0].rank == 1 and len(xs) <= MAX_SCALARS and None not in (parts := [x.elements for x in xs]):
            return self.vector([element for part in parts for element in part or ()], xs[0].dtype)
        columns = zip(*(x.static_shape for x in xs), strict=True)
        shape = tuple(
            (None if None in sizes else sum(sizes))
            if i == dimension
            else next((s for s in sizes if s is not None), None)
            for i, sizes in enumerate(columns)
        )
        type = TensorType(shape, xs[0].type.element)
        return xs[0].holding(
            self.builder.build(tensor.ConcatOp, dim=dimension, inputs=[x.value for x in xs], result=type).result
        )

    def collapse(self, x: Array, groups: Sequence[Sequence[int]]) -> Array:
        """Each group of neighbouring dimensions becomes one."""
        if len(groups) == x.rank:
            return x
        type = TensorType(tuple(merged_size(x.static_shape, group) for group in groups), x.type.element)
        op = self.builder.build(tensor.CollapseShapeOp, source=x.value, reassociation=groups, result=type)
        return x.holding(op.result)

    def expand(self, x: Array, groups: Sequence[Sequence[int]], shape: Sequence[Size]) -> Array:
        """Each dimension becomes the group of `shape` at its position."""
        sizes = as_mixed(shape)
        static = building.static_shape(sizes)
        x = self.with_shape(x, tuple(merged_size(static, group) for group in groups))
        if len(shape) == x.rank:
            return x
        numbers, values = split_mixed(sizes)
        fields = {"reassociation": groups, "static_output_shape": numbers, "output_shape": values}
        op = self.builder.build(
            tensor.ExpandShapeOp, source=x.value, result=TensorType(static, x.type.element), **fields
        )
        return x.holding(op.result)

    def reshape(self, x: Array, shape: Sequence[Size]) -> Array:
        """The same elements in row-major order. `shape` must have as many."""
        static = building.static_shape(as_mixed(shape))
        if static == x.static_shape and None not in static:
            return x
        if 0 in static or 0 in x.static_shape:
            return self.empty(shape, x.dtype)
        if (splat := x.splat) is not None:
            return self.full(shape, splat)
        if not shape or not x.rank:
            return self.full(shape, x.item())
        merged, split = _common_groups(x.static_shape, static)
        if len(merged) < x.rank and (groups := _with_units(x.static_shape, static)):
            return self.expand(x, groups, shape)
        if len(split) < len(shape) and (groups := _with_units(static, x.static_shape)):
            return self.collapse(x, groups)
        return self.expand(self.collapse(x, merged), split, shape)


def _with_units(few: Shape, many: Shape) -> list[list[int]] | None:
    """The groups of an expansion that only adds sizes of 1. Each joins the size before it, whose stride it takes."""
    groups: list[list[int]] = []
    for dimension, size in enumerate(many):
        if size is not None and few[len(groups) : len(groups) + 1] == (size,):
            groups.append([dimension] if groups else list(range(dimension + 1)))
        elif size != 1:
            return None
        elif groups:
            groups[-1].append(dimension)
    return groups if len(groups) == len(few) else None


def _cropped(amount: Size, step: Size, size: Size) -> Size:
    """How many elements an amount of padding takes off."""
    if isinstance(amount, int) and amount >= 0:
        return 0
    return at_most(ceiling_divide(at_least(-amount, 0), step), size)


def _common_groups(old: Shape, new: Shape) -> tuple[list[list[int]], list[list[int]]]:
    """The finest grouping of both shapes' dimensions in which the groups have equal sizes."""
    if None in old or None in new:
        return [list(range(len(old)))], [list(range(len(new)))]
    total = math.prod(size or 0 for size in old)
    starts = []
    for shape in (old, new):
        ahead = list(itertools.accumulate((size or 0 for size in shape), operator.mul, initial=1))
        starts.append(
            {elements: i for i, elements in reversed(list(enumerate(ahead[:-1]))) if elements < total or not i}
        )
    common = sorted(starts[0].keys() & starts[1].keys())
    merged, split = (
        [list(range(*span)) for span in itertools.pairwise([*(start[elements] for elements in common), len(shape)])]
        for start, shape in zip(starts, (old, new), strict=True)
    )
    return merged, split
