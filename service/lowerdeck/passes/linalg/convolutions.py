"""A convolution as a matrix product, and one with a window of size 1 as one of lower rank.

Both keep the order of each element's terms, so they are always legal.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from lowerdeck.dialects import linalg
from lowerdeck.dialects.linalg.building import generic, named
from lowerdeck.dialects.linalg.contractions import Product
from lowerdeck.dialects.linalg.structured import rank_of
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.affine import AffineDim, AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I64, TensorType
from lowerdeck.passes.linalg import shaped
from lowerdeck.passes.linalg.generalize import as_generic
from lowerdeck.passes.refusal import Refusal
from lowerdeck.syntax.registry import OPS

PRODUCTS = [definition for definition in OPS.values() if issubclass(definition, Product)]


def step_attrs(definition: type[Operation], strides: Sequence[int], dilations: Sequence[int]) -> dict[str, Attribute]:
    """Empty for an op that has no such attributes."""
    given = {"strides": strides, "dilations": dilations}
    type = TensorType((len(strides),), I64)
    return {
        key: DenseElementsAttr.from_array(type, list(steps))
        for key, steps in given.items()
        if key in definition.signature.attrs
    }


def to_matrix_product(op: linalg.Structured) -> tuple[Operation, Operation]:
    """Copies each window into a row of a new tensor (img2col). Returns that copy, and the op that gives the result."""
    image, *others = op.maps()
    kept = [map.projected_dims for map in others]
    if not op.results or len(op.outs) != 1 or None in kept or image.is_projected_permutation or not op.ins:
        raise Refusal("it is not a convolution on tensors")
    iterators = op.iterators()
    sliding = {
        part.position
        for at in image.results
        if not isinstance(at, AffineDim)
        for part in at.walk()
        if isinstance(part, AffineDim)
    }
    reduced = [loop for loop in range(len(iterators)) if loop not in op.maps()[-1].used_dims]
    places = [loop for loop in kept[-1] or () if loop in sliding]
    merged = [[loop] for loop in range(len(iterators)) if loop not in reduced + places]
    merged = sorted([*merged, *filter(None, (places, reduced))], key=lambda group: (group is reduced, group[0]))
    columns = [loop for group in merged for loop in group if loop in image.used_dims]
    groupings = [_grouping(loops or (), merged) for loops in (columns, *kept)]
    if any(isinstance(inner, linalg.IndexOp) for inner in op.body.entry.ops):
        raise Refusal("its body uses linalg.index")

    builder = Builder.ahead_of(op)
    sizes = shaped.loop_sizes(builder, op)
    room = build.empty(builder, [sizes[loop] for loop in columns], shaped.element_of(op.ins[0]))
    renamed = [AffineDim(columns.index(loop) if loop in columns else 0) for loop in range(len(iterators))]
    maps = [image.substitute(renamed, len(columns)), AffineMap.identity(len(columns))]
    (windows,) = generic(builder, op.ins[:1], [room], lambda element, _: element, maps)
    operands = [
        shaped.collapse(builder, operand, groups)
        for operand, (groups, _) in zip((windows, *op.operands[1:]), groupings, strict=True)
    ]
    maps = [AffineMap.projection(len(merged), loops) for _, loops in groupings]
    product = as_generic(
        builder,
        op,
        operands[: op.input_count],
        operands[op.input_count :],
        maps,
        [iterators[group[0]] for group in merged],
    )
    result = product.results[0]
    if rank_of(result) < rank_of(op.outs[0]):
        result = shaped.expand(builder, result, groupings[-1][0], build.sizes(builder, op.outs[0]))
    op.replace([result])
    assert windows.op is not None and result.op is not None
    return windows.op, result.op


def _grouping(loops: Sequence[int], merged: Sequence[list[int]]) -> tuple[list[list[int]], list[int]]:
    """The dimensions of an operand that collapse together, and the merged loop for each such group."""
    owner = {loop: number for number, group in enumerate(merged) for loop in group}
    runs = [
        (number, list(dims)) for number, dims in itertools.groupby(range(len(loops)), lambda dim: owner[loops[dim]])
    ]
    if any([loops[dim] for dim in dims] != merged[number] for number, dims in runs):
        raise Refusal("the dimensions of its windows, or of their places, are not next to each other and in order")
    return [dims for _, dims in runs], [number for number, _ in runs]


def drop_unit_window(op: linalg.Structured) -> Operation:
    """Drops an axis along which both the window and the output have size 1."""
    if isinstance(op, Product):
        loops, ranges = op.row.partition(":")[0], shaped.loop_ranges(op)
        axes = [axis for axis in "dhw" if axis in loops]
        for axis in axes:
            if ranges[loops.index(axis)].constant == ranges[loops.index(axis.upper())].constant == 1:
                rest = "".join(other for other in axes if other != axis)
                names = "dhw"[3 - len(rest) :]
                row = op.row.translate(str.maketrans(rest + rest.upper(), names + names.upper(), axis + axis.upper()))
                if (lower := next((each for each in PRODUCTS if each.row == row and _is_kin(each, op)), None)) and rest:
                    return _without_axis(op, lower, axis, axes.index(axis))
    raise Refusal("it is not a named convolution or pooling with a window and an output of size 1 along one axis")


def _is_kin(definition: type[Product], op: Product) -> bool:
    one, other = ((each.__base__, each.takes, getattr(each, "function", None)) for each in (definition, type(op)))
    return one == other


def _without_axis(op: Product, lower: type[Product], axis: str, number: int) -> Operation:
    builder, operands = Builder.ahead_of(op), list(op.operands)
    sizes: list[Mixed] = []
    for position, letters in zip((0, 1, -1), op.row.lower().split()[1:], strict=True):
        dropped = letters.index(axis)
        sizes = [1 if dim == dropped else size for dim, size in enumerate(shaped.sizes_of(builder, operands[position]))]
        kept = [dim for dim in range(len(sizes)) if dim != dropped]
        operands[position] = shaped.slice_of(builder, operands[position], [0] * len(sizes), sizes, kept=kept)
    axes = sum(letter in op.row for letter in "dhw")
    strides, dilations = (
        [by for i, by in enumerate(steps or [1] * axes) if i != number] for steps in op.steps() or ((), ())
    )
    result = named(builder, lower, operands[:-1], operands[-1], step_attrs(lower, strides, dilations))
    made = op.prev
    assert made is not None
    op.replace([build.insert_slice(builder, result, op.outs[0], [0] * len(sizes), sizes)] if op.results else [])
    return made
