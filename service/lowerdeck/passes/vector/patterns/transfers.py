"""Simpler forms of vector.transfer_read and transfer_write. Each touches the same elements as before."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lowerdeck.dialects import arith, scf, vector
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor.building import as_index
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import OpT, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX, MemRefType, VectorType, bit_width
from lowerdeck.passes.linalg import shaped
from lowerdeck.passes.loops.affine_arithmetic import IndexRewriter
from lowerdeck.passes.vector import building, masks, to_scf
from lowerdeck.passes.vector.patterns.masked import maskable
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter
from lowerdeck.rewrite.walk import Replacement

Transfer = vector.TransferReadOp | vector.TransferWriteOp
TRANSFERS = (vector.TransferReadOp, vector.TransferWriteOp)


def has_scalars(op: Transfer) -> bool:
    return op.base_type.element is op.vector_type.element


def is_plain(op: Transfer) -> bool:
    """On scalars, not in a vector.mask, and with no broadcast."""
    return has_scalars(op) and not op.is_masked and None not in op.memref_dims


def rebuilt(
    op: Transfer,
    builder: Builder,
    base: Value,
    indices: Sequence[Mixed],
    along: Sequence[int | None],
    kept: Sequence[int],
    mask: Value | None,
    in_bounds: Sequence[bool] = (),
) -> Sequence[Value]:
    """The transfer on other operands. Its vector has only the `kept` dimensions; the others must have size 1."""
    shape = [op.vector_type.shape[dim] for dim in kept]
    in_bounds = in_bounds or [op.in_bounds[dim] for dim in kept]
    if mask is not None:
        mask = building.reshape(builder, mask, [shape[kept.index(dim)] for dim in op.mask_dims if dim in kept])
    if isinstance(op, vector.TransferWriteOp):
        value = building.reshape(builder, op.value, shape)
        return building.write(builder, value, base, indices, along, mask=mask, in_bounds=in_bounds)
    type = building.like(op.result, shape)
    value = building.read(builder, base, indices, along, type, mask=mask, padding=op.padding, in_bounds=in_bounds)
    return [building.reshape(builder, value, op.vector_type.shape)]


def _in_memory_order(op: Transfer, builder: Builder, outer: Value | None) -> Replacement:
    order, shape, mask = op.mask_dims, op.vector_type.shape, outer or op.mask
    if order == list(range(len(shape))) or not has_scalars(op) or (outer and op.mask) or (mask and not order):
        return None
    along, in_bounds = [op.memref_dims[dim] for dim in order], [op.in_bounds[dim] for dim in order]
    if isinstance(op, vector.TransferWriteOp):
        value = building.transpose(builder, op.value, order)
        return building.write(builder, value, op.base, op.indices, along, mask=mask, in_bounds=in_bounds)
    type = building.like(op.result, [shape[dim] for dim in order])
    value = building.read(builder, op.base, op.indices, along, type, mask=mask, padding=op.padding, in_bounds=in_bounds)
    return building.align(builder, value, order, range(len(shape)), shape)


PERMUTATIONS = maskable(_in_memory_order, *TRANSFERS)
UNWRAP_MASKS = GreedyPatterns({vector.MaskOp: [masks.unwrap]})


def _on_transfers(pattern: functools.partial[Replacement]) -> GreedyPatterns:
    return GreedyPatterns({definition: [pattern] for definition in TRANSFERS})


def _to_load_or_store(op: Transfer, builder: Builder, *, max_rank: int) -> Replacement:
    base, type = op.base_type, op.vector_type
    if not (is_plain(op) and isinstance(base, MemRefType) and all(op.in_bounds) and 0 < type.rank <= max_rank):
        return None
    is_block = op.memref_dims == list(range(base.rank - type.rank, base.rank))
    is_dense = base.strided is not None and base.strided.strides[-1] == 1
    if not (is_block and is_dense) or (type.element is not INDEX and bit_width(type.element) not in (8, 16, 32, 64)):
        return None
    fields = {"base": op.base, "indices": op.indices}
    if op.mask is None and isinstance(op, vector.TransferReadOp):
        return builder.build(vector.LoadOp, result=type, **fields).result
    if op.mask is None:
        return builder.build(vector.StoreOp, value=op.operands[0], **fields).results
    if type.rank > 1:
        return None
    if isinstance(op, vector.TransferWriteOp):
        return builder.build(vector.MaskedStoreOp, mask=op.mask, value=op.value, **fields).results
    padding = building.broadcast(builder, op.padding, type.shape)
    return builder.build(vector.MaskedLoadOp, mask=op.mask, pass_thru=padding, result=type, **fields).result


def lower_transfer(max_rank: int) -> GreedyPatterns:
    """Transfers of a dense block that is in bounds become loads and stores."""
    return _on_transfers(functools.partial(_to_load_or_store, max_rank=max_rank))


class _GreedyIndexes(IndexRewriter):
    """Builds through a greedy rewriter, which then visits the new ops."""

    def __init__(self, greedy: GreedyRewriter) -> None:
        super().__init__(greedy.root, SymbolTables())
        self.greedy, self.loc = greedy, greedy.loc
        self.move_to(greedy.block, greedy.before)

    def insert(self, op: OpT) -> OpT:
        with self.greedy.at(self.block, self.before):
            return self.greedy.insert(op)


def _unroll(op: Transfer, rewriter: GreedyRewriter, *, rank: int) -> Replacement:
    return to_scf.unroll(op, _GreedyIndexes(rewriter), target_rank=max(rank, 1))


def transfer_to_scf(max_rank: int) -> GreedyPatterns:
    return GreedyPatterns.joined(PERMUTATIONS, UNWRAP_MASKS, _on_transfers(functools.partial(_unroll, rank=max_rank)))


def _drop_unit_dims(op: Transfer, builder: Builder, *, only_innermost: bool) -> Replacement:
    base, dims = op.base_type, op.memref_dims
    if not (is_plain(op) and isinstance(base, MemRefType) and base.strided is not None):
        return None
    widths = dict(zip(dims, op.vector_type.shape, strict=True))
    stays = [
        dim
        for dim, (size, index) in enumerate(zip(base.shape, op.indices, strict=True))
        if (size, index.constant_int, widths.get(dim, 1)) != (1, 0, 1)
    ]
    stays = list(range(max(stays, default=0) + 1)) if only_innermost else stays
    kept = [position for position, dim in enumerate(dims) if dim in stays]
    if len(stays) >= base.rank or (op.mask is not None and not kept):
        return None
    view = shaped.slice_of(builder, op.base, [0] * base.rank, shaped.sizes_of(builder, op.base), kept=stays)
    along = [stays.index(dim) for dim in dims if dim is not None and dim in stays]
    return rebuilt(op, builder, view, [op.indices[dim] for dim in stays], along, kept, op.mask)


RANK_REDUCING_SUBVIEWS = _on_transfers(functools.partial(_drop_unit_dims, only_innermost=False))
DROP_INNERMOST_UNIT_DIMS = _on_transfers(functools.partial(_drop_unit_dims, only_innermost=True))
SPLIT_FULL_PARTIAL, BOUNDS_TO_MASKS = GreedyPatterns(), GreedyPatterns()


@SPLIT_FULL_PARTIAL.on(*TRANSFERS)
def _split(op: Transfer, builder: Builder) -> Replacement:
    """A branch on whether the whole vector is in bounds. A transfer in a branch is taken to be split already."""
    if all(op.in_bounds) or not is_plain(op) or op.is_on_tensor or isinstance(op.parent_op, scf.IfOp):
        return None
    tests = []
    for dim, width, is_promised in zip(op.memref_dims, op.vector_type.shape, op.in_bounds, strict=True):
        if dim is not None and not is_promised:
            size = as_index(builder, shaped.size_of(builder, op.base, dim))
            last = builder.like(arith.SubIOp, size, as_index(builder, width))
            tests += [
                arith.compare(builder, "sle", *pair)
                for pair in ((as_index(builder, 0), op.indices[dim]), (op.indices[dim], last))
            ]
    condition = functools.reduce(lambda lhs, rhs: builder.like(arith.AndIOp, lhs, rhs), tests)
    branch = builder.insert(scf.IfOp.on(op.loc, condition, op.result_types, has_else=True))
    every = range(op.vector_type.rank)
    for region, in_bounds in zip(branch.regions, ([True] * len(every), op.in_bounds), strict=True):
        with builder.at(region.entry):
            results = rebuilt(op, builder, op.base, op.indices, op.memref_dims, every, op.mask, in_bounds)
            builder.insert(scf.YieldOp(op.loc, results))
    return branch.results


@BOUNDS_TO_MASKS.on(*TRANSFERS)
def _mask_bounds(op: Transfer, builder: Builder) -> Replacement:
    shape = op.vector_type.shape
    if len(shape) != 1 or op.in_bounds[0] or not is_plain(op) or (dim := op.memref_dims[0]) is None:
        return None
    steps = builder.value(vector.StepOp, (), VectorType(shape, INDEX))
    places = builder.like(arith.AddIOp, building.broadcast(builder, op.indices[dim], shape), steps)
    size = building.broadcast(builder, as_index(builder, shaped.size_of(builder, op.base, dim)), shape)
    mask = arith.compare(builder, "ult", places, size)
    mask = mask if op.mask is None else builder.like(arith.AndIOp, mask, op.mask)
    return rebuilt(op, builder, op.base, op.indices, [dim], [0], mask, [True])
