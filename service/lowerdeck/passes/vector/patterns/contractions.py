"""Forming vector.contract, and lowering it. Each element of a result keeps the order of its terms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from lowerdeck.analysis.combiners import combiner
from lowerdeck.dialects import arith, vector
from lowerdeck.dialects.vector.base import shape_of, shaped
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import FloatType, bit_width, scalar_of
from lowerdeck.passes.vector import building, multi_reduction
from lowerdeck.passes.vector.building import Dims
from lowerdeck.passes.vector.limits import MAX_ROWS, is_quick_to_assemble, positions
from lowerdeck.passes.vector.patterns.masked import maskable
from lowerdeck.rewrite.greedy import GreedyPatterns
from lowerdeck.rewrite.walk import Replacement


def _sum_of_products(op: vector.MultiReductionOp, builder: Builder, mask: Value | None) -> Replacement:
    product, every = op.source.op, range(len(shape_of(op.source)))
    if op.kind != "add" or not op.reduction_dims or not isinstance(product, arith.MulFOp | arith.MulIOp):
        return None
    return building.contract(builder, [*product.operands, op.acc], [every, every, op.kept_dims], mask)


def _unspread(factor: Value, dims: Dims) -> tuple[Value, Dims] | None:
    """The vector that the factor is a transposition or a broadcast of."""
    maker = factor.op
    if isinstance(maker, vector.TransposeOp):
        return maker.source, [dims[maker.permutation.index(dim)] for dim in range(len(dims))]
    rank = len(shape_of(maker.source)) if isinstance(maker, vector.BroadcastOp) else 0
    if maker is not None and rank and shape_of(maker.operands[0]) == shape_of(factor)[-rank:]:
        return maker.operands[0], dims[-rank:]
    return None


def _fold_spread_factor(op: vector.ContractOp, builder: Builder, mask: Value | None) -> Replacement:
    for side in (0, 1):
        operands, dims = list(op.operands), list[Dims](op.operand_dims)
        if (source := _unspread(operands[side], dims[side])) is None:
            continue
        dropped = set(dims[side]) - set(source[1])
        if dropped <= {*dims[1 - side]} & {*dims[2]} and _is_regular(op):
            operands[side], dims[side] = source
            return building.contract(builder, operands, dims, mask, op.kind)
    return None


def _is_regular(op: vector.ContractOp) -> bool:
    """A loop of one step may be called parallel and still be missing from the result, or the reverse."""
    return all((name == "parallel") == (dim in op.operand_dims[2]) for dim, name in enumerate(op.iterator_types))


def _fold_extensions(op: vector.ContractOp, builder: Builder, mask: Value | None) -> Replacement:
    lhs, rhs = op.lhs.op, op.rhs.op
    if not isinstance(lhs, arith.ExtFOp | arith.ExtSIOp) or rhs is None or type(lhs) is not type(rhs):
        return None
    narrow = scalar_of(lhs.operands[0].type)
    is_emulated = isinstance(narrow, FloatType) and bit_width(narrow) < 16
    if narrow is not scalar_of(rhs.operands[0].type) or is_emulated or not _is_regular(op):
        return None
    return building.contract(builder, [lhs.operands[0], rhs.operands[0], op.acc], op.operand_dims, mask, op.kind)


REDUCTION_TO_CONTRACT = GreedyPatterns.joined(
    maskable(_sum_of_products, vector.MultiReductionOp), maskable(_fold_spread_factor, vector.ContractOp)
)
FOLD_EXTENSIONS = maskable(_fold_extensions, vector.ContractOp)


def _accumulate(builder: Builder, kind: str, lhs: Value, rhs: Value, acc: Value | None) -> Value:
    if acc is not None and kind == "add" and isinstance(scalar_of(acc.type), FloatType) and shape_of(acc):
        return builder.like(vector.FMAOp, lhs, rhs, acc)
    product = builder.like(combiner("mul", lhs.type), lhs, rhs)
    return product if acc is None else builder.like(combiner(kind, acc.type), acc, product)


def _inner_loops(op: vector.ContractOp, strategy: str) -> list[int]:
    """The loops that one step of the lowering covers."""
    lhs, rhs, acc = op.operand_dims
    if strategy == "dot" or not acc:
        return [max(set(range(len(op.iterator_types))) - set(acc))]
    if strategy == "parallelarith":
        return list(acc)
    sides = [(dim in lhs, dim in rhs) for dim in acc[-2:]]
    return list(acc[-2:] if sorted(sides) == [(False, True), (True, False)] else acc[-1:])


def _lower_contract(op: vector.ContractOp, builder: Builder, mask: Value | None, *, strategy: str) -> Replacement:
    sizes, (*factor_dims, kept), element = op.mask_shape(), op.operand_dims, scalar_of(op.acc.type)
    narrow = scalar_of(op.lhs.type)
    is_widened = type(narrow) is type(element) and (narrow is element or bit_width(narrow) < bit_width(element))
    if not (is_widened and building.has_constants(element) and _is_regular(op)):
        return None
    inner = _inner_loops(op, strategy)
    fixed = [dim for dim in kept if dim not in inner]
    folded = [dim for dim in range(len(sizes)) if dim not in kept and dim not in inner]
    parts, terms = (math.prod(sizes[dim] for dim in dims) for dims in (fixed, folded))
    if parts * terms > MAX_ROWS or not is_quick_to_assemble(parts, shape_of(op.acc)):
        return None

    def slicer(value: Value, dims: Dims) -> Callable[[dict[int, int]], tuple[Value, Dims]]:
        outer, rest = ([dim for dim in group if dim in dims] for group in (fixed + folded, inner))
        ordered = building.transpose(builder, value, [dims.index(dim) for dim in outer + rest])
        part = functools.cache(lambda at: vector.extract(builder, ordered, at))
        return lambda point: (part(tuple(point[dim] for dim in outer)), rest)

    extension = arith.ExtFOp if isinstance(element, FloatType) else arith.ExtSIOp
    factors = [
        slicer(
            value if narrow is element else builder.value(extension, (value,), shaped(shape_of(value), element)), dims
        )
        for value, dims in zip(op.operands, factor_dims, strict=False)
    ]
    masks, shape, result = mask and slicer(mask, range(len(sizes))), [sizes[dim] for dim in inner], op.acc
    for at in positions([sizes[dim] for dim in fixed]):
        total = vector.extract(builder, op.acc, at)
        for rest in positions([sizes[dim] for dim in folded]):
            point = dict(zip(fixed + folded, at + rest, strict=True))
            slices, lanes = [factor(point) for factor in factors], masks(point)[0] if masks else None
            total = _step(builder, op.kind, slices, total, lanes, inner, shape, as_outer=strategy == "outerproduct")
        result = vector.insert(builder, total, result, at)
    return result


def _step(
    builder: Builder,
    kind: str,
    factors: Sequence[tuple[Value, Dims]],
    total: Value,
    mask: Value | None,
    inner: Dims,
    shape: Sequence[int],
    *,
    as_outer: bool,
) -> Value:
    if as_outer and shape_of(total) and sum(len(dims) for _, dims in factors) == len(inner):
        (lhs, _), (rhs, _) = sorted(factors, key=lambda factor: list(factor[1]) != [inner[0]])
        outer = vector.OuterProductOp.build(builder.loc, lhs=lhs, rhs=rhs, acc=total, kind=kind, result=total.type)
        return building.under_mask(builder, outer, mask)
    lhs, rhs = (building.align(builder, value, dims, inner, shape) for value, dims in factors)
    if not shape_of(total):
        products = _accumulate(builder, kind, lhs, rhs, None)
        dot = vector.ReductionOp.build(builder.loc, kind=kind, source=products, acc=total)
        return building.under_mask(builder, dot, mask)
    combined = _accumulate(builder, kind, lhs, rhs, total)
    return combined if mask is None else builder.like(arith.SelectOp, mask, combined, total)


def lower_contraction(strategy: str) -> GreedyPatterns:
    """To outer products, to a dot product for each element, or to arithmetic in the result's shape."""
    return maskable(functools.partial(_lower_contract, strategy=strategy), vector.ContractOp)


def _lower_outer_product(op: vector.OuterProductOp, builder: Builder, mask: Value | None) -> Replacement:
    shape = shape_of(op.result)
    if not building.has_constants(op.result.type) or not is_quick_to_assemble(math.prod(shape[:-1]), shape):
        return None
    result = op.acc or building.filler(builder, op.result.type)
    for at in positions(shape[:-1]):
        lhs, rhs = (
            building.broadcast(builder, each, shape[-1:]) for each in (vector.extract(builder, op.lhs, at), op.rhs)
        )
        acc = op.acc and vector.extract(builder, op.acc, at)
        row = _accumulate(builder, op.kind, lhs, rhs, acc)
        if mask is not None and acc is not None:
            row = builder.like(arith.SelectOp, vector.extract(builder, mask, at), row, acc)
        result = vector.insert(builder, row, result, at)
    return result


LOWER_OUTER_PRODUCT = maskable(_lower_outer_product, vector.OuterProductOp)


def lower_multi_reduction(*, by_slices: bool) -> GreedyPatterns:
    return maskable(functools.partial(multi_reduction.lower, by_slices=by_slices), vector.MultiReductionOp)
