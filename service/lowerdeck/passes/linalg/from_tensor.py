"""convert-tensor-to-linalg: the tensor ops that compute every element become linalg ops with a destination."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from lowerdeck.dialects import arith, scf, tensor, ub
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.linalg import building as linalg
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor import building as build
from lowerdeck.dialects.tensor import tensor_type
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Value
from lowerdeck.ir.types import INDEX, IntegerType, TensorType
from lowerdeck.passes.base import PatternPass
from lowerdeck.rewrite.inlining import splice
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter

PATTERNS = Patterns[Rewriter]()


def _inline(body: Block, arguments: Sequence[Value], builder: Builder) -> Value:
    """Inlines the body and returns the element that it yields."""
    return splice(body, arguments, builder.block, builder.before).operands[0]


@PATTERNS.on(tensor.SplatOp)
def _splat(op: tensor.SplatOp, builder: Rewriter) -> Replacement:
    return linalg.fill(builder, op.value, build.empty_as(builder, op.result_sizes(), tensor_type(op.result)))


@PATTERNS.on(tensor.GenerateOp)
def _generate(op: tensor.GenerateOp, builder: Rewriter) -> Replacement:
    type = tensor_type(op.result)
    out = build.empty_as(builder, op.result_sizes(), type)
    return linalg.generic(
        builder, [], [out], lambda _: _inline(op.body.entry, linalg.loop_indices(builder, type.rank), builder)
    )


@PATTERNS.on(tensor.PadOp)
def _pad(op: tensor.PadOp, builder: Rewriter) -> Replacement:
    sizes, low, high = build.sizes(builder, op.source), op.mixed_low, op.mixed_high
    ends = [build.add_sizes(builder, *pair) for pair in zip(low, sizes, strict=True)]
    totals = [build.add_sizes(builder, *pair) for pair in zip(ends, high, strict=True)]
    out, padding = build.empty_as(builder, totals, tensor_type(op.result)), op.padding
    if padding is not None and op.body.entry.ops[:-1] in ([], [padding.op]):
        padded = linalg.fill(builder, _inline(op.body.entry, op.body.entry.args, builder), out)
    else:
        (padded,) = linalg.generic(builder, [], [out], lambda old: _outside_only(op, ends, old, builder))
    if min([amount for amount in (*low, *high) if isinstance(amount, int)], default=0) < 0:
        raise op.error("cannot pad by a negative amount", code="unsupported", hint="crop with tensor.extract_slice")
    return padded if 0 in sizes else build.insert_slice(builder, op.source, padded, low, sizes)


def _outside_only(op: tensor.PadOp, ends: Sequence[Mixed], old: Value, builder: Builder) -> Value:
    """Runs the body only at padded positions, since it may be undefined elsewhere."""
    indices = linalg.loop_indices(builder, len(ends))
    tests = [
        arith.compare(builder, predicate, index, build.as_index(builder, bound))
        for index, low, end in zip(indices, op.mixed_low, ends, strict=True)
        for predicate, bound in (("slt", low), ("sge", end))
    ]
    if not tests:
        return old
    choice = builder.insert(
        scf.IfOp.on(builder.loc, reduce(lambda a, b: builder.like(arith.OrIOp, a, b), tests), [old.type])
    )
    with builder.at(choice.then_region.entry):
        builder.insert(scf.YieldOp(builder.loc, [_inline(op.body.entry, indices, builder)]))
    with builder.at(choice.else_region.entry):
        builder.insert(scf.YieldOp(builder.loc, [builder.value(ub.PoisonOp, (), old.type)]))
    return choice.results[0]


@PATTERNS.on(tensor.ConcatOp)
def _concat(op: tensor.ConcatOp, builder: Rewriter) -> Replacement:
    parts = [build.sizes(builder, part) for part in op.inputs]
    starts: list[Mixed] = [0]
    for sizes in parts:
        starts.append(build.add_sizes(builder, starts[-1], sizes[op.dim]))

    def along(others: Sequence[Mixed], item: Mixed) -> list[Mixed]:
        return [*others[: op.dim], item, *others[op.dim + 1 :]]

    joined = build.empty_as(builder, along(parts[0], starts[-1]), tensor_type(op.result))
    for part, sizes, start in zip(op.inputs, parts, starts, strict=False):
        if 0 not in sizes:
            # The window has the first part's other sizes, so that the checks see a part that differs.
            window = along(parts[0], sizes[op.dim])
            window = [
                own if isinstance(own, int) else build.as_index(builder, size)
                for own, size in zip(sizes, window, strict=True)
            ]
            joined = build.insert_slice(builder, part, joined, along([0] * len(sizes), start), window)
    return joined


@PATTERNS.on(tensor.BitcastOp)
def _bitcast(op: tensor.BitcastOp, builder: Rewriter) -> Replacement:
    source, result = tensor_type(op.source), tensor_type(op.dest)
    if source.shape is None and result.shape is None:
        raise op.error("needs a ranked tensor on one side", code="unsupported", hint="tensor.cast it to a ranked type")
    ranked = (
        op.source
        if source.shape is not None
        else build.cast(builder, op.source, TensorType(result.shape, source.element))
    )
    out = build.empty(builder, build.sizes(builder, ranked), result.element)

    def convert(element: Value, _: Value) -> Value:
        bits = builder.value(
            arith.BitcastOp, (_retyped(builder, element, _signless(element.type)),), _signless(result.element)
        )
        return _retyped(builder, bits, result.element)

    return build.cast(builder, linalg.generic(builder, [ranked], [out], convert)[0], result)


def _signless(type: Type) -> Type:
    return IntegerType(type.width) if isinstance(type, IntegerType) else type


def _retyped(builder: Builder, value: Value, type: Type) -> Value:
    """Casts between integers that differ only in signedness, which LLVM lacks."""
    return value if value.type is type else builder.value(CastOp, (value,), type)


def _picked_position(
    builder: Builder, indices: Value, dims: Sequence[int], rank: int, loops: Sequence[Value]
) -> list[Value]:
    """The source position of the element that `loops` address within the slices that `indices` selects."""
    batch = loops[: tensor_type(indices).rank - 1]
    inner = list(loops[len(batch) :])
    others = iter([index for i, index in enumerate(inner) if len(inner) < rank or i not in dims])
    picked = [build.extract(builder, indices, [*batch, column]) for column in range(len(dims))]
    found = iter([p if p.type is INDEX else builder.value(arith.IndexCastOp, (p,), INDEX) for p in picked])
    return [next(found if dimension in dims else others) for dimension in range(rank)]


@PATTERNS.on(tensor.GatherOp)
def _gather(op: tensor.GatherOp, builder: Rewriter) -> Replacement:
    type, dims = tensor_type(op.result), op.gather_dims
    batch, sizes = build.sizes(builder, op.indices)[:-1], build.sizes(builder, op.source)
    keeps_units = type.rank == len(batch) + len(sizes)
    inner = [1 if i in dims else size for i, size in enumerate(sizes) if keeps_units or i not in dims]

    def element(_: Value) -> Value:
        position = _picked_position(builder, op.indices, dims, len(sizes), linalg.loop_indices(builder, type.rank))
        return build.extract(builder, op.source, position)

    return linalg.generic(builder, [], [build.empty_as(builder, batch + inner, type)], element)


@PATTERNS.on(tensor.ScatterOp)
def _scatter(op: tensor.ScatterOp, builder: Rewriter) -> Replacement:
    sizes = [build.as_index(builder, size) for size in build.sizes(builder, op.source)]
    zero, one = build.as_index(builder, 0), build.as_index(builder, 1)

    def nest(loops: list[Value], dest: Value) -> Value:
        if len(loops) == len(sizes):
            position = _picked_position(builder, op.indices, op.scatter_dims, tensor_type(dest).rank, loops)
            return builder.value(
                tensor.InsertOp, (build.extract(builder, op.source, loops), dest, *position), dest.type
            )
        loop = builder.insert(scf.ForOp.over(builder.loc, zero, sizes[len(loops)], one, [dest]))
        with builder.at(loop.body.entry):
            builder.insert(scf.YieldOp(builder.loc, [nest([*loops, loop.induction_variable], loop.iter_args[0])]))
        return loop.results[0]

    return nest([], op.dest)


class ConvertTensorToLinalg(PatternPass, name="convert-tensor-to-linalg"):
    """Rewrites tensor.pad, concat, splat, generate, gather, scatter and bitcast with linalg ops and slices."""

    patterns = PATTERNS
