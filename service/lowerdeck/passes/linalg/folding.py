"""Patterns that merge an op on tensors with its neighbour, which a schedule asks for by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.analysis.effects import is_pure
from lowerdeck.analysis.reductions import reduction_of
from lowerdeck.dialects import linalg, tensor
from lowerdeck.dialects.linalg.elementwise import FillOp
from lowerdeck.dialects.linalg.structured import rank_of
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.attributes import FloatAttr, IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.operation import Use, Value
from lowerdeck.ir.types import ranked_shape
from lowerdeck.passes.linalg import shaped
from lowerdeck.passes.linalg.packing import Layout
from lowerdeck.rewrite.greedy import GreedyPatterns
from lowerdeck.rewrite.walk import Replacement
from lowerdeck.syntax.registry import OPS

INTO_DESTINATION, INTO_RELAYOUT = GreedyPatterns(), GreedyPatterns()


def _is_zero(value: Value) -> bool:
    constant = value.op.ins[0].constant if isinstance(value.op, FillOp) else value.constant
    if isinstance(constant, DenseElementsAttr) and constant.is_splat:
        constant = constant.at(0)
    return isinstance(constant, IntegerAttr | FloatAttr) and constant.value == 0


@INTO_DESTINATION.on(OPS["linalg.add"])
def _add_into_destination(op: linalg.Structured, builder: Builder) -> Replacement:
    """A sum that starts from 0 starts from the other addend instead. That reorders it."""
    for total, other in (op.ins, op.ins[::-1]) if op.results else ():
        maker = total.op
        if not isinstance(maker, linalg.Structured) or len(maker.results) != 1 or len(total.operand_uses()) != 1:
            continue
        reduction = reduction_of(maker, 0)
        is_sum = reduction is not None and reduction.kind == "add" and _is_zero(maker.outs[0]) and is_pure(maker)
        if is_sum and maker.parent is op.parent and total.type is other.type is op.results[0].type:
            maker.detach()
            Use(builder.insert(maker), maker.input_count).set(other)
            return total
    return None


def _fits(op: linalg.Relayout, plain: Value) -> bool:
    """Whether `plain` has as many tiles as the op's own plain tensor."""
    for dimension, (size, own) in enumerate(zip(ranked_shape(plain.type), ranked_shape(op.plain.type), strict=True)):
        tile = op.tiles.get(dimension, 1)
        if size is None or own is None or not isinstance(tile, int) or -size // tile != -own // tile:
            return False
    return True


def _layout(op: linalg.Relayout) -> Layout:
    return Layout(op.outer_dims_perm, op.tiles)


def _renamed(op: linalg.Relayout, new: Callable[[int], int]) -> Layout:
    """For a plain tensor whose dimensions are in another order."""
    return Layout(list(map(new, op.outer_dimensions)), {new(each): tile for each, tile in op.tiles.items()})


def _reordered(op: linalg.Relayout, order: Sequence[int]) -> Layout | None:
    """For a packed tensor that has the op's own dimensions in this order. Tiles must stay innermost."""
    rank, tiles = rank_of(op.plain), list(op.tiles.items())
    if max(order[:rank], default=-1) >= rank:
        return None
    return Layout(
        [op.outer_dimensions[each] for each in order[:rank]], dict(tiles[each - rank] for each in order[rank:])
    )


def _pack(builder: Builder, source: Value, dest: Value, padding: Value | None, layout: Layout) -> Value:
    return builder.build(linalg.PackOp, source=source, dest=dest, padding_value=padding, **layout.fields()).result


def _unpack(builder: Builder, source: Value, dest: Value, layout: Layout) -> Value:
    return builder.build(linalg.UnPackOp, source=source, dest=dest, **layout.fields()).result


@INTO_RELAYOUT.on(linalg.PackOp)
def _pack_of(op: linalg.PackOp, builder: Builder) -> Replacement:
    maker = op.source.op
    if isinstance(maker, linalg.TransposeOp):
        return _pack(builder, maker.ins[0], op.dest, op.padding_value, _renamed(op, maker.permutation.__getitem__))
    if not isinstance(maker, tensor.PadOp) or maker.nofold or any(maker.static_low) or not _fits(op, maker.source):
        return None
    padding = maker.regions[0].entry.terminator.operands[0]
    if padding.block is maker.regions[0].entry or op.padding_value not in (None, padding):
        return None
    return _pack(builder, maker.source, op.dest, padding, _layout(op))


@INTO_RELAYOUT.on(linalg.UnPackOp)
def _unpack_of_transposition(op: linalg.UnPackOp, builder: Builder) -> Replacement:
    if not isinstance(maker := op.source.op, linalg.TransposeOp):
        return None
    layout = _reordered(op, [maker.permutation.index(each) for each in range(rank_of(op.source))])
    return None if layout is None else _unpack(builder, maker.ins[0], op.dest, layout)


@INTO_RELAYOUT.on(linalg.TransposeOp)
def _transposition_of(op: linalg.TransposeOp, builder: Builder) -> Replacement:
    maker = op.ins[0].op
    if not isinstance(maker, linalg.Relayout) or len(op.ins[0].operand_uses()) != 1:
        return None
    if [ranked_shape(maker.result.type)[each] for each in op.permutation] != list(ranked_shape(op.outs[0].type)):
        return None
    if not isinstance(maker, linalg.PackOp):
        return _unpack(builder, maker.source, op.outs[0], _renamed(maker, op.permutation.index))
    layout = _reordered(maker, op.permutation)
    return None if layout is None else _pack(builder, maker.source, op.outs[0], maker.padding_value, layout)


@INTO_RELAYOUT.on(tensor.ExtractSliceOp)
def _slice_of_unpack(op: tensor.ExtractSliceOp, builder: Builder) -> Replacement:
    maker, is_start = op.source.op, not any(op.static_offsets) and set(op.static_strides) <= {1}
    if not isinstance(maker, linalg.UnPackOp) or not is_start or len(op.source.operand_uses()) != 1:
        return None
    if rank_of(op.result) != rank_of(op.source) or not _fits(maker, op.result):
        return None
    return _unpack(
        builder, maker.source, build.empty(builder, op.mixed_sizes, shaped.element_of(op.result)), _layout(maker)
    )
