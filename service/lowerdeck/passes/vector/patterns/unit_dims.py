"""Dropping the dimensions of size 1 from vector ops, and doing arithmetic before a vector is spread out."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from lowerdeck.dialects import arith, vector
from lowerdeck.dialects.vector.base import shape_of, shaped
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import scalar_of
from lowerdeck.passes.vector import building
from lowerdeck.passes.vector.patterns.masked import maskable
from lowerdeck.passes.vector.patterns.transfers import TRANSFERS, Transfer, is_plain, rebuilt
from lowerdeck.rewrite.greedy import GreedyPatterns
from lowerdeck.rewrite.walk import Replacement
from lowerdeck.syntax.registry import OPS

Keep = Callable[[Sequence[int]], list[int]]  # the dimensions of a shape that stay

_ELEMENTWISE = [op for op in OPS.values() if issubclass(op, arith.Elementwise | vector.FMAOp)]


def _after_leading_ones(shape: Sequence[int]) -> list[int]:
    return list(itertools.dropwhile(lambda dim: shape[dim] == 1 and dim < len(shape) - 1, range(len(shape))))


def _all_but_ones(shape: Sequence[int]) -> list[int]:
    return [dim for dim, size in enumerate(shape) if size != 1] or _after_leading_ones(shape)


def _in_shape(op: Operation, builder: Builder, operands: Sequence[Value], shape: Sequence[int]) -> Sequence[Value]:
    types = [shaped(shape, scalar_of(type)) for type in op.result_types]
    return builder.insert(type(op)(op.loc, operands, types, op.attrs)).results


def _elementwise(op: Operation, builder: Builder, *, keep: Keep) -> Replacement:
    shape = shape_of(op.results[0])
    if len(smaller := [shape[dim] for dim in keep(shape)]) == len(shape):
        return None
    operands = [building.reshape(builder, value, smaller) if shape_of(value) else value for value in op.operands]
    return [building.reshape(builder, result, shape) for result in _in_shape(op, builder, operands, smaller)]


def _transfer(op: Transfer, builder: Builder) -> Replacement:
    kept = _after_leading_ones(op.vector_type.shape)
    if not is_plain(op) or not kept or not kept[0] or not all(op.in_bounds[: kept[0]]):
        return None
    return rebuilt(op, builder, op.base, op.indices, op.memref_dims[kept[0] :], kept, op.mask)


def _contract(op: vector.ContractOp, builder: Builder, mask: Value | None) -> Replacement:
    sizes, dims = op.mask_shape(), op.operand_dims
    if len(dims[2]) < 2 or sizes[unit := dims[2][0]] != 1 or op.iterator_types.count("parallel") != len(dims[2]):
        return None
    if op.iterator_types[unit] != "parallel":
        return None

    def without(value: Value, loops: Sequence[int]) -> Value:
        return building.reshape(builder, value, [sizes[loop] for loop in loops if loop != unit])

    operands, rest = list(map(without, op.operands, dims)), [[loop for loop in each if loop != unit] for each in dims]
    result = building.contract(builder, operands, rest, mask and without(mask, range(len(sizes))), op.kind)
    return building.reshape(builder, result, shape_of(op.result))


def _transpose(op: vector.TransposeOp, builder: Builder) -> Replacement:
    shape = shape_of(op.source)
    if len(kept := _all_but_ones(shape)) == len(shape):
        return None
    source = building.reshape(builder, op.source, [shape[dim] for dim in kept])
    moved = building.transpose(builder, source, [kept.index(dim) for dim in op.permutation if dim in kept])
    return building.reshape(builder, moved, shape_of(op.result))


def _on_elementwise(pattern: Callable[[Operation, Builder], Replacement]) -> GreedyPatterns:
    return GreedyPatterns({definition: [pattern] for definition in _ELEMENTWISE})


CAST_AWAY_LEADING_ONES = GreedyPatterns.joined(
    _on_elementwise(functools.partial(_elementwise, keep=_after_leading_ones)),
    GreedyPatterns({definition: [_transfer] for definition in TRANSFERS}),
    maskable(_contract, vector.ContractOp),
)
DROP_UNIT_DIMS = GreedyPatterns.joined(
    _on_elementwise(functools.partial(_elementwise, keep=_all_but_ones)),
    GreedyPatterns({vector.TransposeOp: [_transpose]}),
)


def _sink(op: Operation, builder: Builder) -> Replacement:
    """If all the operands are broadcast or transposed alike, the result is instead."""
    makers = [operand.op for operand in op.operands if isinstance(operand.op, vector.BroadcastOp | vector.TransposeOp)]
    if not makers or len(makers) != len(op.operands):
        return None
    first, sources = makers[0], [maker.source for maker in makers]
    shape = shape_of(first.source)
    if any((type(each), each.attrs, shape_of(each.source)) != (type(first), first.attrs, shape) for each in makers):
        return None
    if not shape and (isinstance(op, vector.FMAOp) or any(scalar_of(each.type) is not each.type for each in sources)):
        return None
    results = zip(_in_shape(op, builder, sources, shape), op.result_types, strict=True)
    return [builder.value(type(first), (result,), whole, first.attrs) for result, whole in results]


SINK = _on_elementwise(_sink)
