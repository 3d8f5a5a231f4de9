"""linalg.pack as a pad, a reshape and a transposition, and linalg.unpack as the reverse. Both are always legal."""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.dialects import linalg
from lowerdeck.dialects.linalg.structured import rank_of
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.linalg import shaped
from lowerdeck.passes.vector.building import filler


class LoweredPack(NamedTuple):
    pad: Operation | None
    expansion: Operation | None
    transposition: Operation | None


class LoweredUnPack(NamedTuple):
    empty: Operation | None
    transposition: Operation | None
    collapse: Operation | None
    slice: Operation | None


def split_order(op: linalg.Relayout) -> tuple[list[int], list[list[int]]]:
    """The packed dimensions with each tile next to its outer dimension; and their groups, one for each plain one."""
    rank, outer, tiled = rank_of(op.plain), list(op.outer_dimensions), list(op.inner_dims_pos)
    order: list[int] = []
    groups = []
    for dimension in range(rank):
        members = [outer.index(dimension), *([rank + tiled.index(dimension)] if dimension in tiled else [])]
        groups.append(list(range(len(order), len(order) + len(members))))
        order += members
    return order, groups


def lower_pack(op: linalg.PackOp) -> LoweredPack:
    builder, (order, groups) = Builder.ahead_of(op), split_order(op)
    sizes = [build.size(builder, op.dest, dimension) for dimension in order]
    totals: list[Mixed | None] = [
        build.multiply_sizes(builder, *(sizes[i] for i in group)) if len(group) > 1 else None for group in groups
    ]
    padding = op.padding_value or filler(builder, shaped.element_of(op.source))
    padded = shaped.pad_to(builder, op.source, totals, padding)
    expanded = shaped.expand(builder, padded, groups, sizes)
    packed = shaped.transposed(builder, expanded, [order.index(dimension) for dimension in range(len(order))], op.dest)
    op.replace([packed])
    return LoweredPack(padded.op, expanded.op, packed.op)


def lower_unpack(op: linalg.UnPackOp) -> LoweredUnPack:
    builder, (order, groups) = Builder.ahead_of(op), split_order(op)
    split = shaped.transposed(builder, op.source, order)
    padded = shaped.collapse(builder, split, groups)
    sizes = build.sizes(builder, op.dest)
    plain = build.extract_slice(builder, padded, [0] * len(sizes), sizes)
    op.replace([build.insert_slice(builder, plain, op.dest, [0] * len(sizes), sizes)])
    assert split.op is not None
    return LoweredUnPack(split.op.operands[1].op, split.op, padded.op if padded is not split else None, plain.op)
