"""The identity-layout buffer that holds a memref with a layout map. It has one dimension for each result of the map."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from lowerdeck.dialects.memref.allocation import AllocLike
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import (
    AffineBinary,
    AffineConstant,
    AffineDim,
    AffineExpr,
    AffineMap,
    AffineOperator,
    AffineSymbol,
    Simplifier,
)
from lowerdeck.ir.interfaces import ViewLike, viewed
from lowerdeck.ir.layouts import StridedLayout
from lowerdeck.ir.operation import Value
from lowerdeck.ir.packing import Array
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.loops.affine_arithmetic import IndexRewriter

Layout = AffineMap | StridedLayout


@functools.lru_cache(maxsize=256)
def layout_map(type: MemRefType) -> AffineMap:
    assert type.layout is not None
    map = type.layout if isinstance(type.layout, AffineMap) else type.layout.as_map()
    return Simplifier(no_overflow=True).map(map)


def allocation_of(value: Value) -> AllocLike | None:
    """The allocation behind the value, through shape-preserving views. It has the sizes and the layout's symbols."""
    while isinstance(value.op, ViewLike) and value.op.keeps_shape and (source := viewed(value)) is not None:
        value = source
    return value.op if isinstance(value.op, AllocLike) else None


def sizes_of(allocation: AllocLike) -> list[Mixed]:
    dynamic = iter(allocation.dynamic_sizes)
    return [next(dynamic) if size is None else size for size in allocation.type.shape]


def is_static(expr: AffineExpr, type: MemRefType) -> bool:
    """Whether the type settles the size of the dimension that this result of its layout indexes."""
    return not any(
        isinstance(each, AffineSymbol) or (isinstance(each, AffineDim) and type.shape[each.position] is None)
        for each in expr.walk()
    )


def extent(expr: AffineExpr, sizes: Sequence[Mixed], symbols: Sequence[Mixed], math: IndexRewriter) -> Mixed:
    """A size that holds every value of `expr`. Static and dynamic sizes go by one rule, so casts stay valid."""

    @functools.cache
    def reach(expr: AffineExpr, is_max: bool) -> Mixed:
        if isinstance(expr, AffineConstant):
            return expr.value
        if isinstance(expr, AffineSymbol):
            return symbols[expr.position]
        if isinstance(expr, AffineDim):
            return math.subtract(sizes[expr.position], 1) if is_max else 0
        assert isinstance(expr, AffineBinary)
        if expr.operator == "+":
            return functools.reduce(math.add, [reach(summand, is_max) for summand in expr.summands()])
        if expr.operator == "mod" and not expr.is_symbolic:
            return math.subtract(reach(expr.rhs, True), 1) if is_max else 0
        if expr.operator != "*":
            return math.apply_operator(expr.operator, reach(expr.lhs, is_max), reach(expr.rhs, True))
        varying, fixed = (expr.lhs, expr.rhs) if expr.rhs.is_symbolic else (expr.rhs, expr.lhs)
        factor = reach(fixed, True)
        if isinstance(factor, int):
            return math.multiply(reach(varying, is_max == (factor > 0)), factor)
        return math.extreme([math.multiply(reach(varying, end), factor) for end in (False, True)], is_max=is_max)

    if isinstance(expr, AffineDim):
        return sizes[expr.position]
    size = math.add(reach(expr, True), 1)
    return max(size, 0) if isinstance(size, int) else math.extreme([size, 0], is_max=True)


def places(map: AffineMap, shape: Sequence[int]) -> tuple[Array, ...]:
    """For each result of the map, its value at every element."""

    def binary(operator: AffineOperator, lhs: Array, rhs: Array) -> Array:
        if operator == "ceildiv":
            return -(-lhs // rhs)
        result: Array = {"+": np.add, "*": np.multiply, "mod": np.mod, "floordiv": np.floor_divide}[operator](lhs, rhs)
        return result

    grid: list[Array] = list(np.indices(shape, sparse=True))
    return tuple(np.broadcast_to(expr.evaluate(grid, (), np.asarray, binary), shape) for expr in map.results)
