"""chlo.scan and chlo.ragged_dot."""

from __future__ import annotations

from lowerdeck.dialects.chlo import sequences
from lowerdeck.dialects.stablehlo.types import element_of, shape_of
from lowerdeck.ir.types import I64
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size
from lowerdeck.passes.conversion.arrays.procedures import Procedure
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS


@LOWERINGS.on(sequences.ScanOp)
def _scan(op: sequences.ScanOp, a: FrontEnd, *operands: Array) -> list[Array]:
    inputs, inits, axis, count = operands[: len(op.inputs)], operands[len(op.inputs) :], op.dimension, len(op.outputs)
    length = inputs[0].size(axis) if op.length is None else op.length

    def run_body(i: Size, carries: list[Array]) -> list[Array]:
        slices = []
        for x, parameter in zip(inputs, op.body.entry.args, strict=False):
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            taken = a.slice(x, [i if each == axis else 0 for each in range(x.rank)], [*before, 1, *after])
            slices.append(a.with_shape(a.reshape(taken, [*before, *after]), shape_of(parameter)))
        results: list[Array] = a.evaluate(op.body, *slices, *carries)
        return results

    def step(n: Scalar, *carried: Array) -> list[Array]:
        i = length - 1 - n if op.is_reverse else n
        results, outputs = run_body(i, list(carried[count:])), []
        for output, x in zip(carried[:count], results, strict=False):
            row = a.reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])
            outputs.append(a.update_slice(output, row, [i if each == axis else 0 for each in range(row.rank)]))
        return [*outputs, *results[count:]]

    shapes = [[*shape_of(output)[:axis], *shape_of(output)[axis + 1 :]] for output in op.outputs]
    sizes: list[list[Size]] = [[size or 0 for size in shape] for shape in shapes]
    if any(None in shape for shape in shapes):  # only the body knows such a size, so it is run once to learn it
        flat = a.cond(
            a.scalar(length) > 0,
            lambda: [a.scalar(size) for x in run_body(0, list(inits))[:count] for size in x.shape],
            lambda: [a.scalar(size) for shape in sizes for size in shape],
        )
        found = iter(flat)
        sizes = [[each if size is None else size for size, each in zip(shape, found, strict=False)] for shape in shapes]
    outputs = [
        a.empty([*s[:axis], length, *s[axis:]], element_of(each)) for s, each in zip(sizes, op.outputs, strict=True)
    ]
    return a.for_loop(0, length, step, *outputs, *inits)


@LOWERINGS.on(sequences.RaggedDotOp)
def _ragged_dot(op: sequences.RaggedDotOp, a: FrontEnd, lhs: Array, rhs: Array, group_sizes: Array) -> Array:
    """Each element of lhs is multiplied once, in its group. Those past the last group count as zeros."""
    numbers, kinds, rhs_free, dtype = op.numbers, op.lhs_dimensions, op.rhs_free_dimensions, element_of(op.result)
    (ragged,), groups, lhs_shape = numbers.lhs_ragged_dimensions, group_sizes.shape[-1], lhs.shape
    prefix = op.prefix if group_sizes.rank > 1 else []
    kept, rhs_shape = [*kinds["batch"], *kinds["free"]], [rhs.size(each) for each in rhs_free]
    p = Procedure(a)
    group_of = p.elements(a.full([lhs_shape[each] for each in (*prefix, ragged)], a.scalar(groups, I64)))
    for at in p.positions(group_sizes.shape[:-1]):
        start = p.variable(a.scalar(0))
        for group in p.range(0, groups):
            end = start.now + a.scalar(group_sizes[*at, group]).call("maximum", 0).call(
                "minimum", lhs_shape[ragged] - start.now
            )
            for i in p.range(start.now, end):
                group_of[*at, i] = group
            start.now = end
    result = p.zeros([groups] * (op.mode == "contracting") + [lhs_shape[each] for each in kept] + rhs_shape, dtype)
    paired = list(
        zip(
            numbers.rhs_batching_dimensions + numbers.rhs_contracting_dimensions,
            [*kinds["batch"], *kinds["contracting"]],
            strict=True,
        )
    )
    for at in p.positions(lhs_shape):
        group, factor = a.scalar(group_of[tuple(at[each] for each in (*prefix, ragged))]), lhs[at].astype(dtype)
        with p.when((group < groups) | (op.mode == "batch")):
            for columns in p.positions(rhs_shape):
                index = {theirs: at[ours] for theirs, ours in paired} | dict(zip(rhs_free, columns, strict=True))
                term = factor * rhs[[index.get(each, group) for each in range(rhs.rank)]].astype(dtype)
                result[*[group] * (op.mode == "contracting"), *(at[each] for each in kept), *columns] += term
    return result.array
