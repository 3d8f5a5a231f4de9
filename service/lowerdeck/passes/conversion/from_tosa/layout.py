"""Constants, and the ops that move elements. They are in one table for each of the passes that upstream gives them."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.tosa import layout as ops
from lowerdeck.dialects.tosa import shapes
from lowerdeck.dialects.tosa.base import sizes_of
from lowerdeck.dialects.tosa.layout import UNSTATED
from lowerdeck.ir.dense import DenseElementsAttr, require_data
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.conversion.arrays import Array, Lowerings, Scalar, Size
from lowerdeck.passes.conversion.arrays.shapes import at_least, equal, product
from lowerdeck.passes.conversion.from_tosa.front_end import Tosa

TO_ARITH, TO_TENSOR, TO_LINALG, TO_NAMED, TO_SCF = (Lowerings() for _ in range(5))


def _require_counts(op: Operation, a: Tosa, what: str, sizes: Sequence[Size]) -> None:
    for size in sizes:
        a.check(op, size >= 0, f"cannot be computed with a negative number in '{what}'")


@TO_ARITH.on(shapes.ConstOp)
def _const(op: shapes.ConstOp, a: Tosa) -> Array:
    require_data(op.values, op.loc)
    assert isinstance(op.values, DenseElementsAttr)
    return a.constant(op.values)


@TO_TENSOR.on(ops.ConcatOp)
def _concat(op: ops.ConcatOp, a: Tosa, *xs: Array) -> Array:
    for dimension in range(xs[0].rank):
        if dimension != op.axis:
            a.agreed(op, f"dimension {dimension}", *(x.size(dimension) for x in xs))
    return a.concatenate(xs, op.axis) if len(xs) > 1 else xs[0]


@TO_TENSOR.on(ops.PadOp)
def _pad(op: Operation, a: Tosa, x: Array, padding: list[Size], value: Array) -> Array:
    _require_counts(op, a, "padding", padding)
    return a.pad(x, value.item(), padding[::2], padding[1::2])


@TO_TENSOR.on(ops.ReshapeOp)
def _reshape(op: ops.ReshapeOp, a: Tosa, x: Array, shape: list[Size]) -> Array:
    total, stated = product(x.shape), [size for size in shape if size != UNSTATED]
    _require_counts(op, a, "shape", stated)
    if len(stated) < len(shape):
        rest = total // at_least(product(stated), 1)
        shape = [rest if size == UNSTATED else size for size in shape]
    a.check(op, equal(product(shape), total), "needs a shape with as many elements as its input has")
    return a.reshape(x, shape)


@TO_TENSOR.on(ops.SliceOp)
def _slice(op: Operation, a: Tosa, x: Array, starts: list[Size], given: list[Size]) -> Array:
    sizes = []
    for start, size, whole in zip(starts, given, x.shape, strict=True):
        sizes.append(whole - start if size == UNSTATED else size)
        for holds in (start >= 0, sizes[-1] >= 0, start + sizes[-1] <= whole):
            a.check(op, holds, f"needs its box to lie within {x.type}")
    return a.slice(x, starts, sizes)


@TO_LINALG.on(ops.ReverseOp)
def _reverse(op: ops.ReverseOp, a: Tosa, x: Array) -> Array:
    return a.reverse(x, [op.axis])


@TO_LINALG.on(ops.TileOp)
def _tile(op: ops.TileOp, a: Tosa, x: Array, multiples: list[Size]) -> Array:
    """A broadcast to [multiple, size] in each dimension, with the two then merged."""
    shape: list[Size] = []
    groups = []
    for size, multiple, written in zip(x.shape, multiples, sizes_of(op.output, x.rank), strict=True):
        if multiple == UNSTATED and written is not None:
            multiple = written // at_least(size, 1)
        _require_counts(op, a, "multiples", [multiple])
        parts = [size] if multiple == 1 else [multiple] if size == 1 else [multiple, size]
        groups.append(range(len(shape), len(shape) + len(parts)))
        shape += parts
    return a.collapse(a.broadcast(x, shape, [group[-1] for group in groups]), list(map(list, groups)))


@TO_NAMED.on(ops.TransposeOp)
def _transpose(op: ops.TransposeOp, a: Tosa, x: Array) -> Array:
    return a.transpose(x, op.perms)


@TO_LINALG.on(ops.GatherOp)
def _gather(op: Operation, a: Tosa, values: Array, indices: Array) -> Array:
    """An index that is out of range is clamped."""
    batch, rows, channels = values.shape
    a.check(op, rows > 0, "needs at least one row to gather from")

    def element(index: Scalar) -> Scalar:
        n, _, c = a.indices(3)
        return values[n, index.astype(INDEX).call("minimum", rows - 1).call("maximum", 0), c]

    shape = [a.agreed(op, "the batch size", batch, indices.size(0)), indices.size(1), channels]
    return a.compute(shape, element, [(indices, [0, 1])])[0]


@TO_SCF.on(ops.ScatterOp)
def _scatter(op: Operation, a: Tosa, values: Array, indices: Array, updates: Array) -> Array:
    """An update whose index is out of range is dropped. Of two with the same index, the later wins."""
    batch = a.agreed(op, "the batch size", values.size(0), indices.size(0), updates.size(0))
    count = a.agreed(op, "the number of updates", indices.size(1), updates.size(1))
    channels, rows = a.agreed(op, "the number of channels", values.size(2), updates.size(2)), values.size(1)

    def update(n: Scalar, w: Scalar, result: Array) -> list[Array]:
        row = indices[n, w].astype(INDEX)
        return a.cond(
            (row >= 0) & (row < rows),
            lambda: a.update_slice(result, a.slice(updates, [n, w, 0], [1, 1, channels]), [n, row, 0]),
            lambda: result,
        )

    def each_update(n: Scalar, result: Array) -> list[Array]:
        return a.for_loop(0, count, lambda w, inner: update(n, w, inner), result)

    scattered: Array = a.for_loop(0, batch, each_update, values)[0]
    return scattered
