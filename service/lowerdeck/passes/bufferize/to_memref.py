"""convert-bufferization-to-memref."""

from __future__ import annotations

from lowerdeck.dialects import arith, bufferization, memref, scf
from lowerdeck.dialects.memref.rules import any_memref
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor.building import as_index
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.layouts import StridedLayout
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, MemRefType, UnrankedMemRefType
from lowerdeck.passes.base import PatternPass
from lowerdeck.passes.bufferize.deallocation import dealloc_op
from lowerdeck.passes.bufferize.layouts import can_cast, dense_type
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter

PATTERNS = Patterns[Rewriter](dealloc_op.PATTERNS)
_Binary = type[Operation]


class ConvertBufferizationToMemRef(PatternPass, name="convert-bufferization-to-memref"):
    """Rewrites bufferization.clone as an allocation and a copy, and lowers bufferization.dealloc."""

    patterns = PATTERNS


@PATTERNS.on(bufferization.CloneOp)
def _clone(op: bufferization.CloneOp, builder: Builder) -> Replacement:
    source, type = op.input, any_memref(op.output)
    like = any_memref(source) if isinstance(type, UnrankedMemRefType) else type
    if isinstance(like, UnrankedMemRefType):
        new = _allocate_unranked(builder, source, UnrankedMemRefType(type.element, type.space))
    else:
        sizes = [
            builder.value(memref.DimOp, (source, as_index(builder, dimension)), INDEX) if size is None else size
            for dimension, size in enumerate(like.shape)
        ]
        if isinstance(like.layout, AffineMap) and like.strided is None and like.layout.symbols:
            raise op.error(f"cannot allocate a {like}: its layout has symbols, and no strides", code="unsupported")
        new = allocate(builder, like if like is type else MemRefType(like.shape, type.element, None, type.space), sizes)
    builder.insert(memref.CopyOp(op.loc, (source, new)))
    return new if new.type is type else builder.value(memref.CastOp, (new,), type)


def _alloc(builder: Builder, type: MemRefType, sizes: list[Mixed]) -> Value:
    dynamic = [as_index(builder, size) for size, static in zip(sizes, type.shape, strict=True) if static is None]
    return builder.build(memref.AllocOp, dynamic_sizes=dynamic, memref=type).memref


def allocate(builder: Builder, type: MemRefType, sizes: list[Mixed]) -> Value:
    """A new buffer of any layout. It is in row-major order if the type allows that."""
    dense = dense_type(type, type.space)
    assert isinstance(dense, MemRefType)
    if type.layout is None or type.strided is None:
        return _alloc(builder, type, sizes)
    if can_cast(dense, type):
        return builder.value(memref.CastOp, (_alloc(builder, dense, sizes),), type)
    return _allocate_strided(builder, type, type.strided, sizes)


def _allocate_strided(builder: Builder, type: MemRefType, layout: StridedLayout, sizes: list[Mixed]) -> Value:
    """Places the dynamic strides outside the whole range that the static strides span."""

    def apply(operation: _Binary, lhs: Mixed, rhs: Mixed) -> Value:
        return builder.like(operation, as_index(builder, lhs), as_index(builder, rhs))

    span: Mixed = 1
    below: Mixed = 0  # how far the negative strides reach
    for size, stride in zip(sizes, layout.strides, strict=True):
        if stride is not None:
            reach = apply(arith.MulIOp, apply(arith.MaxSIOp, apply(arith.SubIOp, size, 1), 0), abs(stride))
            span = apply(arith.AddIOp, span, reach)
            below = apply(arith.AddIOp, below, reach) if stride < 0 else below
    strides: list[Mixed] = []
    for size, stride in reversed(list(zip(sizes, layout.strides, strict=True))):
        strides.insert(0, as_index(builder, span) if stride is None else stride)
        span = apply(arith.MulIOp, span, size) if stride is None else span
    offset = as_index(builder, below) if layout.offset is None else layout.offset
    flat = _alloc(builder, MemRefType((None,), type.element, None, type.space), [apply(arith.AddIOp, span, offset)])
    return memref.ReinterpretCastOp.create(builder, flat, [offset], sizes, strides, type)


def _allocate_unranked(builder: Builder, source: Value, type: UnrankedMemRefType) -> Value:
    """The shape is on the heap, since a stack buffer would grow with each trip of a loop around the clone."""
    rank = builder.value(memref.RankOp, (source,), INDEX)
    zero, one = as_index(builder, 0), as_index(builder, 1)
    shape = _alloc(builder, MemRefType((None,), INDEX), [rank])
    loop = builder.insert(scf.ForOp.over(builder.loc, zero, rank, one, [one]))
    with builder.at(loop.body.entry):
        size = builder.value(memref.DimOp, (source, loop.induction_variable), INDEX)
        builder.insert(memref.StoreOp(builder.loc, (size, shape, loop.induction_variable)))
        builder.build(scf.YieldOp, values=[builder.like(arith.MulIOp, loop.iter_args[0], size)])
    flat = _alloc(builder, MemRefType((None,), type.element, None, type.space), [loop.results[0]])
    new = builder.value(memref.ReshapeOp, (flat, shape), type)
    builder.insert(memref.DeallocOp(builder.loc, (shape,)))
    return new
