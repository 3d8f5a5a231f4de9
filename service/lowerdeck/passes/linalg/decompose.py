"""Softmax, pack, unpack and the Winograd transforms as structured ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lowerdeck.dialects import arith, linalg, memref
from lowerdeck.dialects import math as math_dialect
from lowerdeck.dialects.linalg.building import fill, generic, loop_indices
from lowerdeck.dialects.linalg.structured import elements_of, rank_of
from lowerdeck.dialects.tensor import building as build
from lowerdeck.dialects.tensor import tensor_type
from lowerdeck.ir.affine import AffineDim, AffineExpr, AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, FloatType, MemRefType, TensorType, ranked_shape
from lowerdeck.passes.base import PatternPass
from lowerdeck.passes.linalg import winograd
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter

PATTERNS = Patterns[Rewriter]()


def _float_element(op: linalg.Aggregate) -> FloatType:
    source, dest = elements_of([op.source, op.dest])
    if source is not dest or not isinstance(source, FloatType):
        message = f"can be computed only on one float type, but has {source} and {dest}"
        raise op.error(message, code="unsupported_type", hint="linalg.copy converts between element types")
    return source


def _write(
    builder: Builder, ins: Sequence[Value], out: Value, body: Callable[..., Value], maps: Sequence[AffineMap]
) -> Value:
    """Builds the op. Returns its result on tensors, and its output operand on buffers."""
    return next(iter(generic(builder, ins, [out], body, maps)), out)


def _copy(builder: Builder, source: Value, subscripts: Sequence[AffineExpr], dest: Value) -> Value:
    maps = [AffineMap(rank_of(dest), 0, tuple(subscripts)), AffineMap.identity(rank_of(dest))]
    return _write(builder, [source], dest, lambda element, _: element, maps)


def _gather(builder: Builder, source: Value, subscripts: Callable[[list[Value]], list[Value]], dest: Value) -> Value:
    """As `_copy`, for subscripts that are not affine."""

    def element(_: Value) -> Value:
        return build.extract(builder, source, subscripts(loop_indices(builder, rank_of(dest))))

    return generic(builder, [], [dest], element)[0]


def _temporary(builder: Builder, like: Value, dimensions: Sequence[int]) -> Value:
    """A tensor or a buffer with some of the dimensions of `like`."""
    (element,) = elements_of([like])
    if isinstance(like.type, TensorType):
        return build.empty(builder, [build.size(builder, like, dimension) for dimension in dimensions], element)
    shape = ranked_shape(like.type)
    sizes = [
        builder.value(memref.DimOp, (like, build.as_index(builder, i)), INDEX) for i in dimensions if shape[i] is None
    ]
    type = MemRefType(tuple(shape[i] for i in dimensions), element)
    return builder.build(memref.AllocOp, dynamic_sizes=sizes, memref=type).memref


@PATTERNS.on(linalg.SoftmaxOp)
def _softmax(op: linalg.SoftmaxOp, builder: Rewriter) -> Replacement:
    """Subtracting the maximum first keeps the exponentials from overflowing."""
    element, rank = _float_element(op), rank_of(op.source)
    others = [dimension for dimension in range(rank) if dimension != op.dimension]
    whole, reduced = AffineMap.identity(rank), AffineMap.projection(rank, others)

    def reduce(values: Value, combine: type[Operation], neutral: float) -> Value:
        start = fill(builder, arith.constant(builder, neutral, element), _temporary(builder, op.source, others))
        return _write(builder, [values], start, lambda new, old: builder.like(combine, new, old), [whole, reduced])

    def shifted_exp(value: Value, maximum: Value, _: Value) -> Value:
        return builder.like(math_dialect.ExpOp, builder.like(arith.SubFOp, value, maximum))

    maxima = reduce(op.source, arith.MaxNumFOp, -math.inf)
    powers = _write(builder, [op.source, maxima], op.dest, shifted_exp, [whole, reduced, whole])
    sums = reduce(powers, arith.AddFOp, 0.0)
    result = _write(
        builder, [sums], powers, lambda total, power: builder.like(arith.DivFOp, power, total), [reduced, whole]
    )
    if op.results:
        return result
    for buffer in (maxima, sums):
        builder.insert(memref.DeallocOp(op.loc, (buffer,)))
    return ()


def _padded_source(op: linalg.PackOp, builder: Builder) -> Value:
    partial = op.partial_dimensions
    if op.padding_value is None or not partial:
        return op.source
    sizes, outer = build.sizes(builder, op.source), list(op.outer_dimensions)
    totals = [
        build.multiply_sizes(builder, build.size(builder, op.dest, outer.index(i)), op.tiles[i])
        if i in partial
        else size
        for i, size in enumerate(sizes)
    ]
    padded = fill(builder, op.padding_value, build.empty(builder, totals, op.padding_value.type))
    return padded if 0 in sizes else build.insert_slice(builder, op.source, padded, [0] * len(sizes), sizes)


@PATTERNS.on(linalg.PackOp)
def _pack(op: linalg.PackOp, builder: Rewriter) -> Replacement:
    source, tiles, rank = _padded_source(op, builder), op.tiles, rank_of(op.source)
    outer = [list(op.outer_dimensions).index(dimension) for dimension in range(rank)]
    inner = {dimension: rank + number for number, dimension in enumerate(tiles)}
    if not op.inner_tiles:
        subscripts: list[AffineExpr] = [AffineDim(loop) for loop in outer]
        for dimension, tile in zip(tiles, op.static_inner_tiles, strict=True):
            subscripts[dimension] = subscripts[dimension] * tile + AffineDim(inner[dimension])
        return _copy(builder, source, subscripts, op.dest)

    def position(loops: list[Value]) -> list[Value]:
        indices = [loops[loop] for loop in outer]
        for dimension, tile in tiles.items():
            start = builder.like(arith.MulIOp, indices[dimension], build.as_index(builder, tile))
            indices[dimension] = builder.like(arith.AddIOp, start, loops[inner[dimension]])
        return indices

    return _gather(builder, source, position, op.dest)


@PATTERNS.on(linalg.UnPackOp)
def _unpack(op: linalg.UnPackOp, builder: Rewriter) -> Replacement:
    if not op.inner_tiles:
        static = dict(zip(op.inner_dims_pos, op.static_inner_tiles, strict=True))
        outer = [AffineDim(i) // static.get(i, 1) for i in op.outer_dimensions]
        return _copy(builder, op.source, [*outer, *(AffineDim(i) % tile for i, tile in static.items())], op.dest)
    tiles = {dimension: build.as_index(builder, tile) for dimension, tile in op.tiles.items()}

    def position(loops: list[Value]) -> list[Value]:
        outer = [
            builder.like(arith.DivUIOp, loops[i], tiles[i]) if i in tiles else loops[i] for i in op.outer_dimensions
        ]
        return outer + [builder.like(arith.RemUIOp, loops[i], tile) for i, tile in tiles.items()]

    return _gather(builder, op.source, position, op.dest)


def _transform_tiles(op: linalg.WinogradOp, builder: Builder, tiles: Value, matrix: winograd.Matrix) -> Value:
    """Multiplies by the matrix along each of the first two dimensions that the op transforms."""
    element, rank = _float_element(op), rank_of(tiles)
    type = TensorType((len(matrix), len(matrix[0])), element)
    factors = builder.value(arith.ConstantOp, (), type, {"value": DenseElementsAttr.from_array(type, matrix)})

    def multiply_add(factor: Value, value: Value, total: Value) -> Value:
        return builder.like(arith.AddFOp, total, builder.like(arith.MulFOp, factor, value))

    for side in (side for side, is_transformed in enumerate(op.transformed_sides) if is_transformed):
        sizes = [len(matrix) if i == side else build.size(builder, tiles, i) for i in range(rank)]
        zeros = fill(builder, arith.constant(builder, 0.0, element), build.empty(builder, sizes, element))
        subscripts = [side, rank], [rank if i == side else i for i in range(rank)], range(rank)
        maps = [AffineMap.projection(rank + 1, each) for each in subscripts]
        tiles = _write(builder, [factors, tiles], zeros, multiply_add, maps)
    return tiles


@PATTERNS.on(linalg.WinogradFilterOp)
def _winograd_filter(op: linalg.WinogradFilterOp, builder: Rewriter) -> Replacement:
    tiles = _copy(builder, op.source, [*map(AffineDim, (3, 0, 1, 2))], _temporary(builder, op.source, (1, 2, 3, 0)))
    transformed = _transform_tiles(op, builder, tiles, winograd.MATRICES[op.fmr].filter)
    return build.cast(builder, transformed, op.dest.type)


@PATTERNS.on(linalg.WinogradInputOp)
def _winograd_input(op: linalg.WinogradInputOp, builder: Rewriter) -> Replacement:
    sides = op.side_tilings
    sizes = [*(side.inputs for side in sides), *build.sizes(builder, op.dest)[2:]]
    rows, columns = (AffineDim(2 + i) * side.outputs + AffineDim(i) for i, side in enumerate(sides))
    room = build.empty(builder, sizes, tensor_type(op.source).element)
    tiles = _copy(builder, op.source, [AffineDim(4), rows, columns, AffineDim(5)], room)
    transformed = _transform_tiles(op, builder, tiles, winograd.MATRICES[op.fmr].input)
    return build.cast(builder, transformed, op.dest.type)


@PATTERNS.on(linalg.WinogradOutputOp)
def _winograd_output(op: linalg.WinogradOutputOp, builder: Rewriter) -> Replacement:
    matrices = winograd.MATRICES[op.fmr]
    tiles = _transform_tiles(op, builder, op.source, matrices.output)
    scale = arith.constant(builder, matrices.scale ** sum(op.transformed_sides), _float_element(op))
    sides = [(AffineDim(1 + i), side.outputs) for i, side in enumerate(op.side_tilings)]
    subscripts = (*(at % size for at, size in sides), *(at // size for at, size in sides), AffineDim(0), AffineDim(3))

    def add_scaled(value: Value, old: Value) -> Value:
        return builder.like(arith.AddFOp, builder.like(arith.MulFOp, scale, value), old)

    return _write(builder, [tiles], op.dest, add_scaled, [AffineMap(4, 0, subscripts), AffineMap.identity(4)])


class DecomposeAggregates(PatternPass, name="linalg-decompose-aggregates"):
    """Rewrites linalg.softmax, pack, unpack and the Winograd transforms as linalg.generic ops."""

    patterns = PATTERNS
