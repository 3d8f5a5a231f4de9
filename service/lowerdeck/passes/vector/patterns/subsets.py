"""Transfers on tensors, folded with the slices and the writes around them."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import tensor, vector
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor.building import add_sizes
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.types import ranked_shape
from lowerdeck.passes.vector import building
from lowerdeck.passes.vector.patterns.transfers import Transfer, is_plain, rebuilt
from lowerdeck.rewrite.greedy import GreedyPatterns
from lowerdeck.rewrite.walk import Replacement

FOLD_SLICES, FORWARD_WRITES = GreedyPatterns(), GreedyPatterns()


def _is_at(indices: Sequence[Mixed], others: Sequence[Mixed]) -> bool:
    return list(map(known, indices)) == list(map(known, others))


def _on_whole(op: Transfer, slice: tensor.SliceOp, builder: Builder) -> Replacement:
    """`op` is in bounds of the slice."""
    indices, kept = list(slice.mixed_offsets), slice.kept_dimensions
    for dim, index in zip(kept, op.indices, strict=True):
        indices[dim] = add_sizes(builder, indices[dim], known(index))
    along = [kept[dim] for dim in op.memref_dims if dim is not None]
    return rebuilt(op, builder, slice.whole, indices, along, range(len(along)), op.mask)


def _is_inside(op: Transfer, slice: tensor.SliceOp) -> bool:
    return is_plain(op) and all(op.in_bounds) and set(slice.static_strides) <= {1}


def _fills(op: vector.TransferWriteOp) -> bool:
    widths, shape = dict(zip(op.memref_dims, op.vector_type.shape, strict=False)), ranked_shape(op.base.type)
    is_whole = shape == tuple(widths.get(dim, 1) for dim in range(len(shape)))
    return is_plain(op) and is_whole and op.mask is None and _is_at(op.indices, [0] * len(shape))


@FOLD_SLICES.on(vector.TransferReadOp)
def _read_of_slice(op: vector.TransferReadOp, builder: Builder) -> Replacement:
    slice = op.base.op
    return _on_whole(op, slice, builder) if isinstance(slice, tensor.ExtractSliceOp) and _is_inside(op, slice) else None


@FOLD_SLICES.on(tensor.InsertSliceOp)
def _insertion_of_write(op: tensor.InsertSliceOp, builder: Builder) -> Replacement:
    """What the write does not cover must be the destination's own elements."""
    write = op.source.op
    if not isinstance(write, vector.TransferWriteOp) or not _is_inside(write, op):
        return None
    old = write.base.op
    is_update = isinstance(old, tensor.ExtractSliceOp) and old.source is op.dest and op.has_window_of(old)
    return _on_whole(write, op, builder) if is_update or _fills(write) else None


@FORWARD_WRITES.on(vector.TransferReadOp)
def _read_of_write(op: vector.TransferReadOp, builder: Builder) -> Replacement:
    write = op.base.op
    if not (isinstance(write, vector.TransferWriteOp) and is_plain(op) and is_plain(write)) or op.mask or write.mask:
        return None
    read, written = (dict(zip(each.memref_dims, each.vector_type.shape, strict=True)) for each in (op, write))
    if read != written or not _is_at(op.indices, write.indices) or not (all(write.in_bounds) or _fills(write)):
        return None
    return building.transpose(builder, write.value, [write.memref_dims.index(dim) for dim in op.memref_dims])


@FORWARD_WRITES.on(vector.TransferWriteOp)
def _overwritten(op: vector.TransferWriteOp, builder: Builder) -> Replacement:
    earlier = op.base.op
    if not (isinstance(earlier, vector.TransferWriteOp) and _fills(op)):
        return None
    return rebuilt(op, builder, earlier.base, op.indices, op.memref_dims, range(op.vector_type.rank), None)
