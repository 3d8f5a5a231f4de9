"""Folds memref.subview, expand_shape and collapse_shape into the accesses through them.

An access to one element can always be folded. One to a vector can if its lanes stay consecutive and in bounds in the
source, and an affine one if its new subscripts are affine.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import affine, arith, memref, vector
from lowerdeck.dialects.affine.memory import Access
from lowerdeck.dialects.affine.roles import Role, Roles
from lowerdeck.dialects.mixed import Mixed, split_mixed
from lowerdeck.ir.affine import AffineConstant, AffineExpr, dim_exprs
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.ir.types import INDEX, MemRefType, VectorType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.passes.loops.counted import restore_affine_rules
from lowerdeck.passes.transforms.dead_code import erase_unused_ops
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter

AFFINE_PATTERNS = GreedyPatterns()
_PLAIN_PATTERNS = GreedyPatterns()

View = memref.SubViewOp | memref.ExpandShapeOp | memref.CollapseShapeOp


def _subscripts(view: View, indices: Sequence[AffineExpr], terms: AffineTerms, builder: Builder) -> list[AffineExpr]:
    """The subscripts of the same element in the view's source."""
    found: list[AffineExpr] = []
    if isinstance(view, memref.SubViewOp):
        inner = dict(zip(view.kept_dimensions, indices, strict=True))
        for dimension, (offset, stride) in enumerate(zip(view.mixed_offsets, view.mixed_strides, strict=True)):
            found.append(terms.dim(offset) + (inner[dimension] * terms.symbol(stride) if dimension in inner else 0))
    elif isinstance(view, memref.ExpandShapeOp):
        for first, *rest in view.reassociation:
            found.append(indices[first])
            for dimension in rest:
                found[-1] = found[-1] * terms.symbol(view.mixed_sizes[dimension]) + indices[dimension]
    elif not view.reassociation:
        found += [AffineConstant(0)] * view.source_type.rank
    else:
        for index, group in zip(indices, view.reassociation, strict=True):
            digits = []
            for dimension in reversed(group[1:]):
                size = terms.symbol(_size(builder, view.source, dimension))
                digits.append(index % size)
                index //= size
            found += [index, *reversed(digits)]
    return found


def _size(builder: Builder, buffer: Value, dimension: int) -> Mixed:
    size = buffer.type_as(MemRefType).shape[dimension]
    if size is None:
        return builder.value(memref.DimOp, (buffer, arith.constant(builder, dimension, INDEX)), INDEX)
    return max(size, 1)  # an empty buffer is never accessed, and a literal 0 is no valid divisor


def _view_for(buffer: Value, moved: Sequence[Value]) -> View | None:
    """The view that `buffer` is, if an access that moves these values can be made to its source instead."""
    view = buffer.op
    if not isinstance(view, View):
        return None
    type, source = view.type, view.source_type
    blocks = [value.type for value in moved if isinstance(value.type, VectorType) and value.type is not type.element]
    if not blocks:
        return view
    rank = blocks[0].rank
    if not 0 < rank <= min(type.rank, source.rank) or source.strided is None or source.strided.strides[-1] != 1:
        return None
    if isinstance(view, memref.SubViewOp):
        is_last = view.kept_dimensions[-rank:] == list(range(source.rank - rank, source.rank))
        return view if is_last and set(view.static_strides[-rank:]) == {1} else None
    stays_in_row = rank == 1 and isinstance(view, memref.ExpandShapeOp)
    return view if stays_in_row or all(len(group) == 1 for group in view.reassociation[-rank:]) else None


def _position(op: Operation) -> int:
    """Of the buffer. A value that is stored may be a memref too, so it is the last one."""
    return max(position for position, type in enumerate(op.operand_types) if isinstance(type, MemRefType))


def _redirect(op: Operation, position: int, view: View, rewriter: GreedyRewriter) -> None:
    """The indices are the operands after the buffer."""
    terms, end = AffineTerms(), position + 1 + view.type.rank
    anchor = op.parent_op if isinstance(op.parent_op, vector.MaskOp) else op
    assert anchor is not None and anchor.parent is not None
    rewriter.move_to(anchor.parent, anchor)
    exprs = _subscripts(view, [terms.dim(index) for index in op.operands[position + 1 : end]], terms, rewriter)
    indices = [terms.value(rewriter, expr) for expr in exprs]
    if op.segments:
        op.segments = (*op.segments[: position + 1], len(indices), *op.segments[position + 2 :])
    rewriter.set_operands(op, [*op.operands[:position], view.source, *indices, *op.operands[end:]])


@_PLAIN_PATTERNS.on(memref.LoadOp, memref.StoreOp, memref.PrefetchOp, memref.AtomicRMWOp)
@_PLAIN_PATTERNS.on(vector.LoadOp, vector.StoreOp, vector.MaskedLoadOp, vector.MaskedStoreOp)
def _access(op: Operation, rewriter: GreedyRewriter) -> None:
    position = _position(op)
    if (view := _view_for(op.operands[position], (*op.results, *op.operands))) is not None:
        _redirect(op, position, view, rewriter)


@_PLAIN_PATTERNS.on(vector.TransferReadOp, vector.TransferWriteOp)
def _transfer(op: vector.TransferReadOp | vector.TransferWriteOp, rewriter: GreedyRewriter) -> None:
    view = op.base.op
    if not isinstance(view, memref.SubViewOp):
        return
    kept = view.kept_dimensions
    along = [(kept[dim], inside) for dim, inside in zip(op.memref_dims, op.in_bounds, strict=True) if dim is not None]
    if all(inside and view.static_strides[dim] == 1 for dim, inside in along):
        dims = dim_exprs(view.source_type.rank)
        op.set_attr("permutation_map", op.permutation_map.substitute([dims[dim] for dim in kept], len(dims)))
        _redirect(op, 0 if op.is_read else 1, view, rewriter)


@AFFINE_PATTERNS.on(affine.LoadOp, affine.StoreOp, affine.VectorLoadOp, affine.VectorStoreOp)
def _affine_access(op: Access, rewriter: GreedyRewriter) -> None:
    position = _position(op)
    view = _view_for(op.operands[position], (*op.results, *op.operands))
    if view is None or (isinstance(view, memref.CollapseShapeOp) and not view.source_type.has_static_shape):
        return
    terms, roles = AffineTerms(), Roles()
    map, inputs = terms.bind(_subscripts(view, terms.results(op.map, op.map_inputs), terms, rewriter))
    if all(roles.of(value, op) >= (Role.DIMENSION if i < map.dims else Role.SYMBOL) for i, value in enumerate(inputs)):
        op.set_attr("map", map)
        rewriter.set_operands(op, [*op.operands[:position], view.source, *inputs])


@_PLAIN_PATTERNS.on(memref.SubViewOp)
def _subview(op: memref.SubViewOp, rewriter: GreedyRewriter) -> Value | None:
    view = op.source.op
    if not isinstance(view, memref.SubViewOp) or set(view.static_strides) - {1}:
        return None
    terms, kept, scratch = AffineTerms(), view.kept_dimensions, Builder(op.loc, Block())
    offsets = list(view.mixed_offsets)
    sizes: list[Mixed] = [1] * len(offsets)
    strides: list[Mixed] = [1] * len(offsets)
    for dimension, offset, size, stride in zip(kept, op.mixed_offsets, op.mixed_sizes, op.mixed_strides, strict=True):
        start = offsets[dimension]
        if isinstance(start, int) and isinstance(offset, int):
            offsets[dimension] = start + offset
        else:
            offsets[dimension] = terms.value(scratch, terms.dim(start) + terms.dim(offset))
        sizes[dimension], strides[dimension] = size, stride
    fields: dict[str, object] = {}
    for name, items in (("offsets", offsets), ("sizes", sizes), ("strides", strides)):
        fields[f"static_{name}"], fields[name] = split_mixed(items)
    merged = scratch.build(memref.SubViewOp, source=view.source, result=op.type, **fields)
    try:
        merged.verify()
    except CompileError:  # one subview would have a more static type, or lie out of bounds where it never runs
        scratch.block.erase()
        return None
    for each in scratch.block.ops:
        each.detach()
        rewriter.insert(each)
    return merged.result


PATTERNS = GreedyPatterns.joined(_PLAIN_PATTERNS, AFFINE_PATTERNS)


class FoldViews(Pass, name="fold-memref-alias-ops"):
    """Folds subviews and reshapes into the loads and stores through them."""

    def run(self, root: Operation, context: Context) -> None:
        GreedyRewriter(root, PATTERNS).run()
        erase_unused_ops(root)
        restore_affine_rules(root, context.symbols)


class FoldViewsIntoAffine(Pass, name="affine-fold-memref-alias-ops"):
    """Folds subviews and reshapes into the affine loads and stores through them."""

    def run(self, root: Operation, context: Context) -> None:
        GreedyRewriter(root, AFFINE_PATTERNS).run()
        erase_unused_ops(root)
        restore_affine_rules(root, context.symbols)
