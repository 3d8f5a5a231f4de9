"""convert-vector-to-scf."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from lowerdeck.dialects import arith, memref, scf, vector
from lowerdeck.dialects.vector.base import shape_of
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, VectorType, ranked_shape
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.loops.affine_arithmetic import IndexRewriter
from lowerdeck.passes.vector.limits import limit_shape
from lowerdeck.rewrite.walk import Replacement, Rewriter

Transfer = vector.TransferReadOp | vector.TransferWriteOp


class ConvertVectorToSCF(Pass, name="convert-vector-to-scf"):
    """Unrolls n-D transfers into transfers of lower rank, each under an scf.if if it may be out of bounds."""

    target_rank: int = option(default=1, help="the rank at which to stop")

    ignored_options = ("full-unroll", "lower-scalable", "lower-tensors")

    def run(self, root: Operation, context: Context) -> None:
        pattern = functools.partial(unroll, target_rank=max(self.target_rank, 1))
        IndexRewriter(root, context.symbols).apply({vector.TransferReadOp: pattern, vector.TransferWriteOp: pattern})


def unroll(op: Transfer, rewriter: IndexRewriter, *, target_rank: int) -> Replacement:
    """Unrolls the first dimension. The pattern is then applied to the new transfers."""
    type, dims = op.vector_type, op.memref_dims
    if len(dims) <= target_rank or op.is_masked or op.is_on_tensor or op.base_type.element is not type.element:
        return None
    if (run := [dim for dim in dims if dim is not None]) != sorted(run):
        return None  # whole rows and then a transposition, as convert-vector-to-llvm makes, beat strided lanes
    limit_shape(type.shape, op.loc)
    if isinstance(op, vector.TransferWriteOp):
        for step in range(type.shape[0]):
            _slice(op, rewriter, step, [])
        return ()
    part = VectorType(type.shape[1:], type.element)
    if dims[0] is None:
        return rewriter.value(vector.BroadcastOp, _slice(op, rewriter, 0, []), type)
    result = rewriter.value(vector.BroadcastOp, (op.padding,), type)
    padding = [] if op.in_bounds[0] else [rewriter.value(vector.BroadcastOp, (op.padding,), part)]
    for step in range(type.shape[0]):
        result = vector.insert(rewriter, _slice(op, rewriter, step, padding)[0], result, [step])
    return result


def _slice(op: Transfer, rewriter: IndexRewriter, step: int, otherwise: Sequence[Value]) -> Sequence[Value]:
    """The transfer at one step along the first dimension; where that is out of bounds, `otherwise`."""
    dim, type, map = op.memref_dims[0], op.vector_type, op.permutation_map
    indices, mask = list(op.indices), op.mask
    if dim is not None:
        indices[dim] = rewriter.index(rewriter.add(indices[dim], step))
        mask = mask and _mask_slice(rewriter, mask, step)

    def transfer() -> Sequence[Value]:
        rest = AffineMap(map.dims, 0, map.results[1:])
        fields = {"base": op.base, "indices": indices, "mask": mask, "in_bounds": op.in_bounds[1:]}
        if isinstance(op, vector.TransferReadOp):
            fields.update(padding=op.padding, result=VectorType(type.shape[1:], type.element))
        else:
            fields.update(value=vector.extract(rewriter, op.value, [step]))
        return rewriter.build(op.__class__, permutation_map=rest, **fields).results

    if dim is None or op.in_bounds[0]:
        return transfer()
    size = ranked_shape(op.base_type)[dim]
    bound = (
        rewriter.value(memref.DimOp, (op.base, rewriter.index(dim)), INDEX) if size is None else rewriter.index(size)
    )
    return _when(rewriter, arith.compare(rewriter, "ult", indices[dim], bound), transfer, otherwise)


def _mask_slice(rewriter: Rewriter, mask: Value, step: int) -> Value:
    """A transfer that only broadcasts has a mask of one lane."""
    part = vector.extract(rewriter, mask, [step])
    return part if shape_of(part) else rewriter.value(vector.BroadcastOp, (part,), VectorType((1,), part.type))


def _when(
    rewriter: Rewriter, condition: Value, build: Callable[[], Sequence[Value]], otherwise: Sequence[Value]
) -> Sequence[Value]:
    types = [value.type for value in otherwise]
    branch = rewriter.insert(scf.IfOp.on(rewriter.loc, condition, types, has_else=bool(types)))
    with rewriter.at(branch.then_region.entry):
        rewriter.insert(scf.YieldOp(rewriter.loc, build()))
    if types:
        branch.else_region.entry.insert(scf.YieldOp(rewriter.loc, otherwise))
    return branch.results
