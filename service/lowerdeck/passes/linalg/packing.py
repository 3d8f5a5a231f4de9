"""Gives a structured op operands that are cut into tiles, and reorders the dimensions of such an operand.

Each packed loop becomes a loop over tiles and, innermost, a loop in a tile. An incomplete tile is padded, which must be
legal as in `padding.py`. Reduction loops change their order only if the body reduces with one commutative op.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.analysis.reductions import reduction_of
from lowerdeck.dialects import arith, linalg
from lowerdeck.dialects.linalg.structured import rank_of
from lowerdeck.dialects.mixed import Mixed, split_mixed
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.affine import AffineDim, AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.passes.linalg import padding, shaped
from lowerdeck.passes.linalg.generalize import as_generic
from lowerdeck.passes.linalg.tiling.nests import is_available
from lowerdeck.passes.refusal import Refusal, Unwise


class Layout(NamedTuple):
    outer: Sequence[int]  # empty: in their own order
    tiles: dict[int, Mixed]

    def fields(self) -> dict[str, object]:
        static, dynamic = split_mixed(list(self.tiles.values()))
        fields = {"inner_dims_pos": tuple(self.tiles), "static_inner_tiles": static, "inner_tiles": dynamic}
        return {**fields, "outer_dims_perm": tuple(self.outer) or None}


def _pack(builder: Builder, source: Value, layout: Layout, padding: Value | None) -> linalg.PackOp:
    sizes = [
        build.count_tiles(builder, size, layout.tiles.get(dim, 1))
        for dim, size in enumerate(build.sizes(builder, source))
    ]
    outer = [sizes[dim] for dim in layout.outer] or sizes
    dest = build.empty(builder, [*outer, *layout.tiles.values()], shaped.element_of(source))
    return builder.build(linalg.PackOp, source=source, dest=dest, padding_value=padding, **layout.fields())


def _unpack(builder: Builder, source: Value, dest: Value, layout: Layout) -> linalg.UnPackOp:
    return builder.build(linalg.UnPackOp, source=source, dest=dest, **layout.fields())


def _padding_values(op: linalg.Structured, loops: Sequence[int]) -> list[Attribute]:
    """Zeros, or else the neutral value of the reduction."""
    values = padding.zeros(op)
    try:
        padding.check_padding(op, loops, values)
    except Unwise:
        if (reduction := reduction_of(op, 0)) is None:
            raise
        neutral, types = padding.neutral_attr(reduction.kind, reduction.term.type), op.body.entry.arg_types
        values = [neutral if type is reduction.term.type else zero for type, zero in zip(types, values, strict=True)]
        padding.check_padding(op, loops, values)
    return values


def pack(op: linalg.Structured, sizes: Sequence[Mixed]) -> linalg.GenericOp:
    """`sizes` has a tile size for each loop, or 0 to leave it whole."""
    ranges, maps = shaped.loop_ranges(op), op.maps()
    if not op.results or len(sizes) != len(ranges) or any(isinstance(size, int) and size < 0 for size in sizes):
        raise Refusal(f"it needs an op on tensors, and a size of 0 or more for each of its {len(ranges)} loops")
    if not all(is_available(size, op) for size in sizes if isinstance(size, Value)):
        raise Refusal("a size is computed only after it")
    tiles = {loop: size for loop, size in enumerate(sizes) if size != 0}
    for map in maps:
        for loop in tiles.keys() & map.used_dims:
            if [result for result in map.results if AffineDim(loop) in result.walk()] != [AffineDim(loop)]:
                raise Refusal(f"loop d{loop} is not one whole subscript in {map}")
    for number, map in enumerate(maps[op.input_count :]):
        reduced = [loop for loop in range(len(sizes)) if AffineDim(loop) not in map.results]
        if tiles.keys() & reduced[:-1] and reduction_of(op, number) is None:
            raise Unwise(f"output {number} depends on the order of its reduction loops")
    partial = [
        loop
        for loop, tile in tiles.items()
        if tile != 1 and (isinstance(tile, Value) or (size := ranges[loop].constant) is None or size % tile)
    ]
    values, builder = _padding_values(op, partial), Builder.ahead_of(op)
    inner = {loop: len(sizes) + number for number, loop in enumerate(tiles)}
    operands, packed_maps, layouts = list(op.operands), [], []
    for position, map in enumerate(maps):
        own = [loop for loop in tiles if loop in map.used_dims]
        layouts.append(layout := Layout((), {map.results.index(AffineDim(loop)): tiles[loop] for loop in own}))
        packed_maps.append(AffineMap(len(sizes) + len(tiles), 0, (*map.results, *(AffineDim(inner[i]) for i in own))))
        if own:
            element = shaped.element_of(operands[position])
            filler = padding.padding_value(builder, values[position], element) if {*own} & {*partial} else None
            operands[position] = _pack(builder, operands[position], layout, filler).result
    packed = as_generic(
        builder,
        op,
        operands[: op.input_count],
        operands[op.input_count :],
        packed_maps,
        [*op.iterators(), *(op.iterators()[i] for i in tiles)],
    )

    def index(body: Builder, loop: int) -> Value:
        outer = body.build(linalg.IndexOp, dim=loop).result
        if loop not in tiles:
            return outer
        start = build.as_index(body, build.multiply_sizes(body, outer, tiles[loop]))
        return body.like(arith.AddIOp, start, body.build(linalg.IndexOp, dim=inner[loop]).result)

    shaped.replace_indices(packed, index)
    outputs = zip(packed.results, op.outs, layouts[op.input_count :], strict=True)
    op.replace([_unpack(builder, new, out, layout).result if layout.tiles else new for new, out, layout in outputs])
    return packed


def transpose_packed(
    relayout: linalg.Relayout, op: linalg.Structured, outer: Sequence[int], inner: Sequence[int]
) -> tuple[Operation, Operation, Operation | None]:
    """Permutes the outer dimensions and the tiles of one packed operand. Returns the new op, pack and unpack."""
    unpack = relayout if isinstance(relayout, linalg.UnPackOp) else None
    if unpack is not None and unpack.source.op is not op:
        raise Refusal("the unpack does not take a result of the compute op")
    packed = op.outs[op.results.index(unpack.source)] if unpack else relayout.result
    source, uses = packed.op, packed.operand_uses()
    if not isinstance(source, linalg.PackOp) or [use.op for use in uses] != [op]:
        raise Refusal("the operand must come from a linalg.pack that only the compute op uses")
    position, rank, tiles = uses[0].position, rank_of(source.source), list(source.tiles.items())
    outer, inner = outer or range(rank), inner or range(len(tiles))
    if sorted(outer) != list(range(rank)) or sorted(inner) != list(range(len(tiles))):
        raise Refusal(f"outer_perm must permute {rank} dimensions, and inner_perm {len(tiles)}")
    if unpack and (list(unpack.outer_dimensions), list(unpack.tiles.items())) != (list(source.outer_dimensions), tiles):
        raise Refusal("the pack and the unpack have different layouts")
    order, builder = [*outer, *(rank + dim for dim in inner)], Builder.ahead_of(op)
    layout = Layout([source.outer_dimensions[dim] for dim in outer], dict(tiles[dim] for dim in inner))
    sizes = build.sizes(builder, source.dest)
    dest = build.empty(builder, [sizes[dim] for dim in order], shaped.element_of(packed))
    fields = {"source": source.source, "padding_value": source.padding_value, **layout.fields()}
    new_pack = builder.build(linalg.PackOp, dest=dest, **fields)
    operands, maps = list(op.operands), list(op.maps())
    operands[position], maps[position] = (
        new_pack.result,
        maps[position].with_results(maps[position].results[dim] for dim in order),
    )
    new = as_generic(builder, op, operands[: op.input_count], operands[op.input_count :], maps, op.iterators())
    results, new_unpack = list(new.results), None
    if (number := position - op.input_count) >= 0:
        if unpack is not None:
            new_unpack = _unpack(Builder.ahead_of(unpack), results[number], unpack.dest, layout)
            unpack.replace(new_unpack.results)
        if op.results[number].uses:  # they expect the old layout
            results[number] = shaped.transposed(
                builder, results[number], [order.index(dim) for dim in range(len(order))]
            )
    op.replace(results)
    source.erase()
    return new, new_pack, new_unpack
