"""Lowers torch-mlir's tm_tensor ops. Where the dialect leaves a result open, it is PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from lowerdeck.dialects import arith, tm_tensor
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import F32, I1, I32, INDEX, bit_width
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Lowerings, Scalar, Size, where
from lowerdeck.passes.conversion.arrays.nests import for_each_position
from lowerdeck.passes.conversion.arrays.scans import scan
from lowerdeck.passes.conversion.arrays.shapes import equal
from lowerdeck.passes.conversion.arrays.sorting import sort

LOWERINGS = Lowerings()


class TmTensorToLinalg(Pass, name="tm-tensor-to-linalg"):
    """Lowers torch-mlir's scan, scatter, sort, topk and attention to linalg, tensor, scf and arith."""

    def run(self, root: Operation, context: Context) -> None:
        FrontEnd(root, context.symbols, LOWERINGS).run()

    def lowers(self) -> Collection[type[Operation]]:
        return (*LOWERINGS, tm_tensor.YieldOp)


def _call(op: tm_tensor.OpWithBody, a: FrontEnd, *elements: Scalar) -> Scalar:
    (result,) = a.evaluate(op.body, *(element.value for element in elements))
    return Scalar(a.builder, result, result.type)


def _body_is(op: tm_tensor.OpWithBody, kind: type[Operation]) -> bool:
    """Whether it yields one op of its first two arguments."""
    block = op.body.entry
    maker = block.terminator.operands[0].op
    return isinstance(maker, kind) and set(maker.operands) == set(block.args[:2])


def _require_shape(op: Operation, a: FrontEnd, role: str, x: Array, shape: Sequence[Size]) -> None:
    for size, due in zip(x.shape, shape, strict=True):
        a.require(equal(size, due), f"{op.name}: the shape of the {role} does not match the other operands")


def _replaced(sizes: Sequence[Size], dimension: int, *new: Size) -> list[Size]:
    return [*sizes[:dimension], *new, *sizes[dimension + 1 :]]


@LOWERINGS.on(tm_tensor.ScanOp)
def _scan(op: tm_tensor.ScanOp, a: FrontEnd, x: Array, output: Array, initial: Array) -> list[Array]:
    dimension, shape = op.dimension, x.shape
    length, rows = shape[dimension], _replaced(shape, dimension)
    _require_shape(op, a, "output", output, shape)
    _require_shape(op, a, "accumulator", initial, rows)
    if 0 in shape:
        return [output, initial]

    def along(row: Sequence[Size], i: Size) -> list[Size]:
        return [*row[:dimension], i, *row[dimension:]]

    def shifted(*position: Scalar) -> Scalar:
        row, i = _replaced(position, dimension), position[dimension]
        return where(i.eq(0), initial[row], x[along(row, (i - 1).call("maximum", 0))])

    def take_in_previous(position: list[Size], totals: Array) -> Array:
        following = _replaced(position, dimension, position[dimension] + 1)
        return totals.with_element(following, _call(op, a, totals[position], totals[following]))

    terms = x if op.inclusive else a.generate(shape, shifted)
    if _body_is(op, arith.AddFOp):  # PyTorch sums in a wider type, so a sum from left to right would drift from it
        (totals,) = scan(a, lambda p, q: _call(op, a, p, q), [terms], dimension)
    else:
        (totals,) = for_each_position(a, _replaced(shape, dimension, length - 1), take_in_previous, terms)

    def last() -> Array:
        return a.generate(rows, lambda *row: totals[along(row, length - 1)])

    return [totals, last() if isinstance(length, int) else a.cond(length > 0, last, lambda: initial)[0]]


@LOWERINGS.on(tm_tensor.ScatterOp)
def _scatter(op: tm_tensor.ScatterOp, a: FrontEnd, updates: Array, indices: Array, original: Array) -> list[Array]:
    """The dimensions of a slice are the last ones of the original.

    torch-mlir passes the indices of index_put on as they are, so a negative one counts from the end, as in PyTorch.
    """
    (number, *window), shape = updates.shape, original.shape
    _require_shape(op, a, "indices", indices, [number, len(op.dimension_map)])
    leading = original.rank - len(window)
    extents: list[Size] = [*[1] * leading, *window]

    def scatter_slice(i: Scalar, target: Array) -> list[Array]:
        starts = [a.scalar(0)] * original.rank
        for column, dimension in enumerate(op.dimension_map):
            index = indices[i, column].astype(INDEX)
            starts[dimension] = where(index < 0, index + shape[dimension], index)
        for start, extent, size in zip(starts, extents, shape, strict=True):
            a.require((start >= 0) & (start <= size - extent), f"{op.name}: an index is out of range")

        def update(offsets: list[Size], target: Array) -> Array:
            at = [*starts[:leading], *(start + offset for start, offset in zip(starts[leading:], offsets, strict=True))]
            return target.with_element(at, _call(op, a, updates[[i, *offsets]], target[at]))

        return for_each_position(a, window, update, target)

    return a.for_loop(0, number, scatter_slice, original)


def _order(
    op: tm_tensor.OpWithBody, a: FrontEnd, first: Sequence[Scalar], second: Sequence[Scalar]
) -> tuple[Scalar, Scalar]:
    """Whether `first` strictly precedes `second`, and whether they tie. The body may be `<` or `<=`.

    A plain comparison of floats is no order once there is a NaN. NaN then counts as the largest value, as in PyTorch.
    """
    if _body_is(op, arith.CmpFOp):
        is_nan = [key.ne(key) for key in (first[0], second[0])]
        has_nan = is_nan[0] | is_nan[1]
        first, second = (
            [where(has_nan, where(flag, key.like(1.0), 0.0), key), *rest]
            for flag, (key, *rest) in zip(is_nan, (first, second), strict=True)
        )
    forward, backward = (
        _call(op, a, *(element for pair in zip(*pairs, strict=True) for element in pair))
        for pairs in ((first, second), (second, first))
    )
    return forward & ~backward, forward.eq(backward)


@LOWERINGS.on(tm_tensor.SortOp)
def _sort(op: tm_tensor.SortOp, a: FrontEnd, *xs: Array) -> list[Array]:
    for x in xs[1:]:
        _require_shape(op, a, "keys", xs[0], x.shape)
    return sort(a, xs, op.dimension, lambda first, second: _order(op, a, first, second)[0])


@LOWERINGS.on(tm_tensor.TopKOp)
def _top_k(op: tm_tensor.TopKOp, a: FrontEnd, values: Array, *others: Array) -> list[Array]:
    *given, best, best_indices = others
    dimension, shape = op.dimension, best.shape
    indices = given[0] if given else a.iota(values.shape, dimension, I32)
    _require_shape(op, a, "input indices", indices, values.shape)
    _require_shape(op, a, "output values", best, _replaced(values.shape, dimension, shape[dimension]))
    _require_shape(op, a, "output indices", best_indices, shape)

    def precedes(first: Sequence[Scalar], second: Sequence[Scalar]) -> Scalar:
        is_better, ties = _order(op, a, first[:1], second[:1])
        return is_better | (ties & (first[1] < second[1]))

    joined = [a.concatenate(pair, dimension) for pair in ((best, values), (best_indices, indices))]
    candidates = [a.with_shape(x, _common_shape(joined)) for x in joined]
    return [a.slice(x, [0] * x.rank, shape) for x in sort(a, candidates, dimension, precedes)]


def _common_shape(xs: Sequence[Array]) -> tuple[int | None, ...]:
    return tuple(q if p is None else p for p, q in zip(*(x.static_shape for x in xs), strict=True))


@LOWERINGS.on(tm_tensor.AttentionOp)
def _attention(op: tm_tensor.AttentionOp, a: FrontEnd, query: Array, key: Array, value: Array, *rest: Array) -> Array:
    """A row that is masked whole gives zeros, as in PyTorch. Narrow floats are computed in f32."""
    *masks, output = rest
    (*batch, queries, depth), keys, width = query.shape, key.size(key.rank - 2), value.size(value.rank - 1)
    _require_shape(op, a, "key", key, [*batch, keys, depth])
    _require_shape(op, a, "value", value, [*batch, keys, width])
    _require_shape(op, a, "output", output, [*batch, queries, width])
    dtype = F32 if bit_width(query.dtype) < F32.width else query.dtype
    outer, (row, column, inner) = range(len(batch)), range(len(batch), len(batch) + 3)
    rows, matrices = [*outer, row], [*outer, row, column]

    def product(left: Array, right: Array, right_loops: Sequence[int], columns: Size) -> Array:
        ins = [(left, [*rows, inner]), (right, [*outer, *right_loops])]
        outs = [(a.full([*batch, queries, columns], a.scalar(0.0, dtype)), matrices)]
        return a.generic(lambda p, q, total: total + p.astype(dtype) * q.astype(dtype), inner + 1, ins, outs)[0]

    scale = 1.0 / a.scalar(depth).astype(dtype).call("sqrt") if op.scale is None else a.scalar(op.scale.value, dtype)
    scores = product(query, key, [column, inner], keys) * scale
    for mask in masks:
        _require_shape(op, a, "mask", mask, scores.shape)
        scores = a.where(mask, scores, -math.inf) if mask.dtype is I1 else scores + mask.astype(dtype)
    peaks = a.map(lambda peak: where(peak.eq(-math.inf), 0.0, peak), a.reduce("maximum", scores, -math.inf, [column]))
    (weights,) = a.compute(scores.shape, lambda x, peak: (x - peak).call("exp"), [(scores, matrices), (peaks, rows)])
    sums, totals = product(weights, value, [inner, column], width), a.reduce("add", weights, 0.0, [column])

    def normalize(x: Scalar, total: Scalar) -> Scalar:
        return where(total.eq(0.0), x, x / total).astype(query.dtype)

    return a.compute(sums.shape, normalize, [(sums, matrices), (totals, rows)])[0]
