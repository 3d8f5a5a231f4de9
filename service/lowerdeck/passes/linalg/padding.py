"""Lengthens the loops of a structured op, by padding its operands.

The extra iterations must not trap. Those that reach an element of the result, along a reduction, must combine it with
the neutral value; that is shown by folding the body on the padding values. A sum takes either zero as neutral.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from lowerdeck.analysis.combiners import neutral
from lowerdeck.analysis.reductions import reduction_of
from lowerdeck.dialects import arith, bufferization, linalg, ub
from lowerdeck.dialects.linalg.building import named
from lowerdeck.dialects.linalg.elementwise import CopyOp
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.affine import AffineDim
from lowerdeck.ir.attributes import FloatAttr, IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import constant_attr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Block, Operation, Value, types_of
from lowerdeck.ir.types import I64, INDEX, TensorType
from lowerdeck.passes.linalg import shaped
from lowerdeck.passes.linalg.subscripts import Subscript, linear_subscripts
from lowerdeck.passes.refusal import Refusal, Unwise
from lowerdeck.passes.vector.building import has_constants

MAX_BOUND = 1 << 16  # a dynamic size with a higher bound is not rounded up to it


class Padded(NamedTuple):
    op: Operation
    pads: list[Operation]
    copies: list[Operation]


def zeros(op: linalg.Structured) -> list[Attribute]:
    """A padding value for each operand."""
    return [constant_attr(0, type) if has_constants(type) else ub.POISON for type in op.body.entry.arg_types]


def neutral_attr(kind: str, type: Type) -> Attribute:
    return constant_attr(neutral(kind, I64 if type is INDEX else type), type)


def padding_value(builder: Builder, attr: Attribute, type: Type) -> Value:
    if attr is ub.POISON:
        return builder.value(ub.PoisonOp, (), type)
    return builder.value(arith.ConstantOp, (), type, {"value": attr})


def check_padding(op: linalg.Structured, loops: Collection[int], values: Sequence[Attribute]) -> None:
    """Refuses unless `loops` may run on over operands that are padded with `values`."""
    block, maps = op.body.entry, op.maps()
    if loops and (risky := next((inner for inner in block.ops[:-1] if not inner.is_speculatable()), None)):
        raise Unwise(f"the {risky.name} in its body could trap on the padding")
    for loop in loops:
        given = zip(block.args[: op.input_count], maps, values, strict=False)
        constants = _folded(op, {argument: value for argument, map, value in given if AffineDim(loop) in map.results})
        for number, map in enumerate(maps[op.input_count :]):
            if AffineDim(loop) in map.results:
                continue
            if loop in map.used_dims or (reduction := reduction_of(op, number)) is None:
                raise Unwise(f"more iterations of loop d{loop} would change output {number}")
            due = neutral_attr(reduction.kind, reduction.term.type)
            if not _is_neutral(constants.get(reduction.term), due):
                reason = f"it reduces along d{loop} with {reduction.combiner.name}"
                raise Unwise(f"{reason}, and the padding does not make each extra term {due}")
            if isinstance(due, FloatAttr) and not math.isfinite(due.value) and _assumes_finite(block):
                raise Unwise(f"the fastmath flags in its body rule out the padding {due}")


def _assumes_finite(body: Block) -> bool:
    return any({"nnan", "ninf"} & set(getattr(op, "fastmath", None) or ()) for op in body.ops)


def _folded(op: linalg.Structured, constants: dict[Value, Attribute]) -> dict[Value, Attribute]:
    """Adds the values of the body that follow from those given."""
    for inner in op.body.entry.ops[:-1]:
        operands = [constants.get(value, value.constant) for value in inner.operands]
        folded = inner.constant_value() or (inner.fold(operands) if len(inner.results) == 1 else None)
        if isinstance(inner, arith.MulIOp | arith.AndIOp) and constant_attr(0, inner.result_types[0]) in operands:
            folded = constant_attr(0, inner.result_types[0])
        if isinstance(
            result := constants.get(folded, folded.constant) if isinstance(folded, Value) else folded, Attribute
        ):
            constants[inner.results[0]] = result
    return constants


def _is_neutral(term: Attribute | None, due: Attribute) -> bool:
    if isinstance(term, FloatAttr) and isinstance(due, FloatAttr):
        return term.value == due.value or (math.isnan(term.value) and math.isnan(due.value))
    return isinstance(term, IntegerAttr) and term is due


def pad(
    op: linalg.Structured,
    multiples: Mapping[int, int],
    values: Sequence[Attribute] = (),
    *,
    nofold: Collection[int] = (),
    to_bounds: bool = True,
    copy_back: str = "none",
) -> Padded:
    """Pads each loop in `multiples` to a multiple: of its constant bound, if it has one and `to_bounds` is set.

    A value that is not given is 0. The operands in `nofold` get a tensor.pad in any case.
    `copy_back` is the op that moves a result to its destination.
    """
    if not op.results:
        raise Refusal("it works on buffers; promote it instead")
    values, ranges = [*values, *zeros(op)[len(values) :]], shaped.loop_ranges(op)
    if not all(0 <= loop < len(ranges) and multiple > 0 for loop, multiple in multiples.items()):
        raise Refusal(f"it has {len(ranges)} loops, and each of those to pad needs a positive multiple")
    _check_values(op, values)
    bounds = {
        loop: ranges[loop].high
        for loop in multiples
        if ranges[loop].constant is not None or (to_bounds and ranges[loop].high <= MAX_BOUND)
    }
    static = {loop: -(-bound // multiples[loop]) * multiples[loop] for loop, bound in bounds.items()}
    longer = {
        loop for loop in multiples if (static[loop] != ranges[loop].low if loop in static else multiples[loop] > 1)
    }
    check_padding(op, longer, values)
    subscripts = [linear_subscripts(map) if longer & {*map.used_dims} else [] for map in op.maps()]
    if None in subscripts:
        raise Unwise("a padded loop is in a subscript that is not that of a block or a sliding window")

    builder = Builder.ahead_of(op)
    sizes = shaped.loop_sizes(builder, op)
    for loop in longer:
        tiles = (
            static[loop] // multiples[loop]
            if loop in static
            else build.count_tiles(builder, sizes[loop], multiples[loop])
        )
        sizes[loop] = build.multiply_sizes(builder, tiles, multiples[loop])
    operands = list(op.operands)
    for position, (operand, map, linear) in enumerate(zip(op.operands, op.maps(), subscripts, strict=True)):
        if isinstance(operand.type, TensorType) and (linear or position in nofold):
            totals: list[Mixed | None] = [None] * operand.type.rank
            for dim, subscript in enumerate(linear or ()):
                if isinstance(result := map.results[dim], AffineDim):
                    totals[dim] = sizes[result.position] if result.position in longer else None
                elif longer & subscript.strides.keys():
                    totals[dim] = _covering(builder, build.size(builder, operand, dim), subscript, sizes)
            padding = padding_value(builder, values[position], operand.type.element)
            operands[position] = shaped.pad_to(builder, operand, totals, padding, nofold=position in nofold)
    pads = [new.op for new, old in zip(operands, op.operands, strict=True) if new is not old and new.op]
    types = types_of(operands[op.input_count :])
    padded = builder.insert(type(op)(op.loc, operands, types, op.attrs, (op.body.take(),), (), op.segments))
    results = [_unpadded(builder, result, out, copy_back) for result, out in zip(padded.results, op.outs, strict=True)]
    op.replace(results)
    return Padded(padded, pads, [result.op for result in results if result.op and copy_back != "none"])


def _check_values(op: linalg.Structured, values: Sequence[Attribute]) -> None:
    for value, type in zip(values, op.body.entry.arg_types, strict=False):
        if not (
            value is ub.POISON
            or (isinstance(value, IntegerAttr | FloatAttr) and value.type is type and has_constants(type))
        ):
            raise Refusal(f"it needs a padding value of type {type}, not {value.short_text}")


def _covering(builder: Builder, size: Mixed, subscript: Subscript, loops: Sequence[Mixed]) -> Mixed:
    """A size that holds every value of the subscript, and is no less than `size`."""
    reach: Mixed = subscript.constant + 1
    for loop, stride in subscript.strides.items():
        reach = build.add_sizes(
            builder, reach, build.multiply_sizes(builder, build.add_sizes(builder, loops[loop], -1), stride)
        )
    if isinstance(size, int) and isinstance(reach, int):
        return max(size, reach)
    return builder.like(arith.MaxSIOp, build.as_index(builder, size), build.as_index(builder, reach))


def _unpadded(builder: Builder, result: Value, out: Value, copy_back: str) -> Value:
    sizes = build.sizes(builder, out)
    part = build.cast(builder, build.extract_slice(builder, result, [0] * len(sizes), sizes), out.type)
    if copy_back == CopyOp.name:
        return named(builder, CopyOp, [part], out)
    if copy_back == bufferization.MaterializeInDestinationOp.name:
        return builder.value(bufferization.MaterializeInDestinationOp, (part, out), out.type)
    return part
