"""Decides which uses of a memref allow its layout to be removed, and explains the others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lowerdeck.dialects import affine, arith, gpu, linalg, memref, vector
from lowerdeck.dialects.affine.memory import Access
from lowerdeck.dialects.branches import BranchLike
from lowerdeck.dialects.function_like import FunctionLike, ReturnLike
from lowerdeck.dialects.memref.allocation import AllocLike
from lowerdeck.dialects.vector.transfers import Transfer
from lowerdeck.ir.affine import AffineConstant, Interval, Simplifier
from lowerdeck.ir.interfaces import CallLike, RegionBranch, RegionExit
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import MemRefType, UnrankedMemRefType
from lowerdeck.passes.transforms.normalize.geometry import allocation_of, is_static, layout_map

# These end with their subscripts, after the buffer.
ELEMENT_OPS = (memref.LoadOp, memref.StoreOp, memref.PrefetchOp, memref.AtomicRMWOp, memref.GenericAtomicRMWOp)
_VECTOR_OPS = (vector.LoadOp, vector.StoreOp, affine.VectorLoadOp, affine.VectorStoreOp)
# These ops forward a buffer, or treat it as a whole.
_INDIFFERENT = (
    *(RegionBranch, RegionExit, BranchLike, CallLike, ReturnLike, arith.SelectOp, gpu.LaunchFuncOp),
    *(AllocLike, memref.GetGlobalOp, memref.DeallocOp, memref.MemorySpaceCastOp, memref.AssumeAlignmentOp),
    *(memref.DistinctObjectsOp, memref.ExtractAlignedPointerAsIndexOp, memref.RankOp),
)


class Obstacle(NamedTuple):
    type: MemRefType
    reason: str


def accessed(op: Operation) -> int | None:
    """The position of the buffer, for an op that accesses one element by subscripts."""
    if not isinstance(op, (*ELEMENT_OPS, *_VECTOR_OPS, Access)):
        return None
    position = max(n for n, type in enumerate(op.operand_types) if isinstance(type, MemRefType))
    if isinstance(op, _VECTOR_OPS):
        moved = (op.results or op.operands)[0]
        return position if moved.type is op.operands[position].type_as(MemRefType).element else None
    return position


def takes_any_strides(op: Operation) -> bool:
    """Whether the op accepts any strides, and so a transposed view if the layout only permutes dimensions."""
    is_rank_erasing = isinstance(op, memref.CastOp) and isinstance(op.dest.type, UnrankedMemRefType)
    return is_rank_erasing or isinstance(op, linalg.Structured | memref.CopyOp | Transfer)


def obstacles(op: Operation) -> Iterator[Obstacle]:
    for value in (*op.operands, *op.results):
        if (type := _laid_out(value.type)) is not None and (reason := _against_use(op, value, type)) is not None:
            yield Obstacle(type, reason)
    if isinstance(op, FunctionLike):
        for type in filter(None, map(_laid_out, (*op.type.inputs, *op.type.results))):
            if type.strided is not None:  # callers outside the module pass it as it is
                yield Obstacle(type, "it is in a signature")
    if isinstance(op, memref.GlobalOp) and _laid_out(op.type) and layout_map(op.type).symbols:
        yield Obstacle(op.type, "a global has no values for its layout's symbols")


def against_layout(type: MemRefType) -> str | None:
    map = layout_map(type)
    divisors = [divisor for expr in map.results for divisor in expr.divisors()]
    if any(isinstance(divisor, AffineConstant) and divisor.value <= 0 for divisor in divisors):
        return "its layout divides by a number below 1"
    rules = Simplifier([Interval(0, (size or 1) - 1) for size in type.shape], no_overflow=True)
    for expr in map.results if 0 not in type.shape else ():
        if is_static(expr, type) and not (0 <= (reach := rules.interval(expr)).low <= reach.high < 2**62):
            return f"{expr} in its layout ranges from {reach.low} to {reach.high}, which no dimension holds"
    return None


def _laid_out(type: Type) -> MemRefType | None:
    return type if isinstance(type, MemRefType) and type.layout is not None else None


def _against_use(op: Operation, value: Value, type: MemRefType) -> str | None:
    map = layout_map(type)
    if isinstance(op, _INDIFFERENT) or _keeps_layout(op):
        return None
    if (position := accessed(op)) is not None:
        return _against_subscripts(value, type) if op.operands[position] is value else None
    if isinstance(op, memref.DimOp):
        dimension = op.index.constant_int
        return _against_sizes(value, type, range(type.rank) if dimension is None else [dimension])
    if map.is_permutation and takes_any_strides(op):
        return None
    if type.strided is None and is_elementwise(op):
        return _against_sizes(value, type, range(type.rank)) or _against_subscripts(value, type)
    return "this op depends on where the elements lie"


def _keeps_layout(op: Operation) -> bool:
    if not isinstance(op, memref.CastOp):
        return False
    source, dest = _laid_out(op.source.type), _laid_out(op.dest.type)
    return source is not None and dest is not None and source.layout is dest.layout


def is_elementwise(op: Operation) -> bool:
    """Whether the op can be expanded to loops of loads and stores."""
    if isinstance(op, memref.CopyOp):
        return all(isinstance(type, MemRefType) for type in op.operand_types)
    return isinstance(op, linalg.Structured) and not op.results


def _against_subscripts(value: Value, type: MemRefType) -> str | None:
    if layout_map(type).symbols and allocation_of(value) is None:
        return "the values of its layout's symbols are known only where it is allocated"
    return None


def _against_sizes(value: Value, type: MemRefType, dimensions: Sequence[int]) -> str | None:
    kept = layout_map(type).result_dims
    for dimension in dimensions if allocation_of(value) is None else ():
        if 0 <= dimension < type.rank and type.shape[dimension] is None and dimension not in kept:
            return f"the size of dimension {dimension} is known only where it is allocated"
    return None
