"""A structured op as vector ops, with a lane for each of its iterations.

This is legal when the body has no effects, when each output element is either written once or only combined with new
values by one commutative op, and when no output buffer overlaps another operand, other than element for element.
Each element takes its terms in the op's own order. A loop that may be longer than its vector stays a loop over whole
vectors, as if it were tiled, so the sizes that a user gives can make the code slow but never skip an iteration.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.analysis.combiners import kind_of
from lowerdeck.analysis.reductions import Accumulation, reduction_of
from lowerdeck.dialects import arith, linalg, scf, vector
from lowerdeck.dialects.affine.arithmetic import cannot_trap
from lowerdeck.dialects.linalg.structured import elements_of
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor.building import as_index
from lowerdeck.dialects.vector.base import shaped as vector_or_scalar
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.marks import Mark, marked
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import FloatType, TensorType
from lowerdeck.passes.linalg import shaped
from lowerdeck.passes.linalg.subscripts import Subscript, linear_subscripts
from lowerdeck.passes.linalg.vectorize import accesses
from lowerdeck.passes.linalg.vectorize.body import Body, has_vector_form
from lowerdeck.passes.linalg.vectorize.tile import Lanes, Tile
from lowerdeck.passes.refusal import Refusal, Unwise
from lowerdeck.passes.vector import building
from lowerdeck.passes.vector.widening import is_lane_type

# LLVM's time grows faster than these do, and is several seconds at each of them.
MAX_LANES = 1 << 14
MAX_ROWS = 1 << 11
MAX_TRANSPOSED = MAX_MASKED = 1 << 12  # lanes
MAX_WORK = 1 << 17  # lanes, times the operands and the ops of the body
MAX_WINDOW = 256  # reads of one operand


class _Plan(NamedTuple):
    widths: list[int]
    looped: list[int]  # the loops that stay loops
    subscripts: list[list[Subscript] | None]  # None: the operand is gathered
    reductions: dict[int, Accumulation]  # by the output's number


def check_lanes(widths: Sequence[int], *, is_masked: bool = False) -> None:
    if (lanes := math.prod(widths)) > MAX_LANES or math.prod(widths[:-1]) > MAX_ROWS:
        limit = f"{MAX_LANES} lanes in {MAX_ROWS} rows"
        raise Unwise(f"it would be a vector of {lanes} lanes, and the most is {limit}; tile it first")
    if is_masked and lanes > MAX_MASKED:
        raise Unwise(f"it would mask {lanes} lanes, and the most is {MAX_MASKED}; tile it first")


def vectorize_structured(op: linalg.Structured, sizes: Sequence[int] = (), *, contracts: bool = False) -> None:
    """`sizes` has the lanes for each loop. With `contracts`, a sum of products may use fused multiply-adds."""
    plan, builder = _plan(op, sizes), Builder.ahead_of(op)
    totals = shaped.loop_sizes(builder, op)
    starts: list[Mixed] = [0] * len(totals)
    counts, outs, nest = list(totals), list(op.outs), []
    for loop in plan.looped:
        lower, upper, step = (as_index(builder, bound) for bound in (0, totals[loop], plan.widths[loop]))
        nest.append(inner := builder.insert(scf.ForOp.over(op.loc, lower, upper, step, outs if op.results else [])))
        builder.move_to(inner.body.entry)
        starts[loop], outs = inner.induction_variable, list(inner.iter_args) or outs
        counts[loop] = builder.like(arith.SubIOp, upper, inner.induction_variable)
    results = _compute(op, plan, Tile(builder, plan.widths, starts, counts), outs, contracts=contracts)
    for inner in reversed(nest):
        inner.body.entry.insert(scf.YieldOp(op.loc, results))
        results = inner.results
    op.replace(results)


def _plan(op: linalg.Structured, sizes: Sequence[int]) -> _Plan:
    """Makes all the checks, and changes nothing."""
    inner_ops = op.body.entry.ops[:-1]
    if odd := next((type for type in elements_of(op.operands) if not is_lane_type(type)), None):
        raise Refusal(f"a vector cannot hold {odd}")
    if odd_op := next((inner for inner in inner_ops if not has_vector_form(inner)), None):
        raise Refusal(f"its body has a {odd_op.name}, which has no vector form")
    ranges = shaped.loop_ranges(op)
    widths = list(sizes) or [each.high for each in ranges]
    if len(widths) != len(ranges) or any(width <= 0 for width in sizes):
        raise Refusal(f"it needs a positive vector size for each of its {len(ranges)} loops")
    for loop, (width, size) in enumerate(zip(widths, ranges, strict=True)):
        if size.high == 0:
            raise Refusal("it has no iterations")
        if not sizes and size.constant is None and width > MAX_LANES:
            raise Refusal(f"the size of loop d{loop} is dynamic; give vector_sizes, or tile it first")
        if size.constant is not None and size.constant > width:
            raise Refusal(f"loop d{loop} has {size.constant} iterations but {width} lanes; tile it first")
    check_lanes(widths, is_masked=widths != [size.constant for size in ranges])
    subscripts = [_subscripts(op, position, widths) for position in range(len(op.operands))]
    _check_cost(op, widths, subscripts)
    # If a loop is empty, even an access or a division that does not vary along it must not happen.
    is_risky = not all(inner.is_speculatable() for inner in inner_ops)
    is_risky |= not all(map.is_projected_permutation for map in op.maps())
    reductions = {}
    for number, map in enumerate(op.maps()[op.input_count :]):
        missing = [loop for loop in range(len(widths)) if loop not in map.used_dims]
        if missing and (reduction := reduction_of(op, number)) is not None:
            if isinstance(type := reduction.total.type, FloatType) and type.width < 16:
                raise Refusal(f"no vector op reduces {type}")
            reductions[number] = reduction
            # Terms keep their order only if the loops outside one that is cut go one at a time.
            cut = [at for at, loop in enumerate(missing) if ranges[loop].high > widths[loop]]
            for loop in missing[: max(cut, default=0)] if isinstance(type, FloatType) else ():
                widths[loop] = 1
        elif any(ranges[loop].constant != 1 for loop in missing):
            raise Refusal(f"output {number} is not reduced with one add, multiply, minimum, maximum or bitwise op")
    looped = [i for i, size in enumerate(ranges) if size.high > widths[i] or (is_risky and size.low <= 0)]
    return _Plan(widths, looped, subscripts, reductions)


def _check_cost(op: linalg.Structured, widths: Sequence[int], subscripts: Sequence[list[Subscript] | None]) -> None:
    lanes, steps = math.prod(widths), len(op.operands) + len(op.body.entry.ops) - 1
    if lanes * steps > MAX_WORK:
        raise Unwise(f"it would take {steps} ops on {lanes} lanes, and the most is {MAX_WORK} in all; tile it first")
    for each in subscripts:
        loops = [min(at.strides) for at in each or () if at.strides and widths[min(at.strides)] > 1]
        if loops and loops[-1] != max(loops) and (moved := math.prod(widths[i] for i in loops)) > MAX_TRANSPOSED:
            raise Unwise(f"it would transpose {moved} lanes, and the most is {MAX_TRANSPOSED}; tile it first")


def _subscripts(op: linalg.Structured, position: int, widths: Sequence[int]) -> list[Subscript] | None:
    map = op.maps()[position]
    subscripts = linear_subscripts(map)
    if position >= op.input_count:
        if subscripts is None or any(list(each.strides.values()) not in ([], [1]) for each in subscripts):
            raise Refusal(f"the output's subscripts, {map}, are not a different loop each")
    elif subscripts is None:
        if not (isinstance(op.operands[position].type, TensorType) and cannot_trap(map.results)):
            raise Refusal(f"the subscripts {map} are not those of a block or a sliding window")
    elif (reads := math.prod(widths[loop] for loop in accesses.window_loops(subscripts))) > MAX_WINDOW:
        raise Unwise(f"its window takes {reads} reads, and the most is {MAX_WINDOW}; tile it first")
    return subscripts


def _compute(
    op: linalg.Structured, plan: _Plan, tile: Tile, outs: Sequence[Value], *, contracts: bool
) -> Sequence[Value]:
    body, block = Body(tile), op.body.entry
    for operand, argument, map, subscripts in zip(
        (*op.ins, *outs), block.args, op.maps(), plan.subscripts, strict=True
    ):
        if operand.type is argument.type:
            body.known[argument] = Lanes(operand)
        elif argument.uses and subscripts is not None:
            body.known[argument] = accesses.read(tile, operand, subscripts)
        elif argument.uses:
            loops = [body.index(loop) for loop in range(map.dims)]
            body.known[argument] = accesses.extract(tile, operand, [body.evaluate(at, loops) for at in map.results])
    if not contracts:
        tile.builder.loc = marked(tile.builder.loc, Mark.UNFUSED)
    # The factors of a convolution or of a large product are costly to spread over all the loops.
    contracts |= math.prod(plan.widths) > MAX_TRANSPOSED
    contracts |= any(accesses.window_loops(each or ()) for each in plan.subscripts)
    products = {_product(each) for each in plan.reductions.values()} if contracts else set()
    postponed = {*products, *(each.combiner for each in plan.reductions.values())}
    for inner in block.ops[:-1]:
        if inner not in postponed:
            body.add(inner)
    results: list[Value] = []
    for number, (out, yielded) in enumerate(zip(outs, block.terminator.operands, strict=True)):
        reduction = plan.reductions.get(number)
        lanes = body.of(yielded) if reduction is None else _reduce(body, reduction, _product(reduction) in products)
        results += accesses.write(tile, lanes, out, plan.subscripts[op.input_count + number] or ())
    return results


def _product(reduction: Accumulation) -> Operation | None:
    """The multiplication, if the reduction is a sum of products that nothing else uses."""
    term = reduction.term
    is_own = term.op is not None and term.block is reduction.combiner.parent and len(term.uses) == 1
    return term.op if term.op and is_own and (reduction.kind, kind_of(term.op)) == ("add", "mul") else None


def _reduce(body: Body, reduction: Accumulation, contracts: bool) -> Lanes:
    tile, total = body.tile, body.of(reduction.total)
    every = tuple(range(len(tile.widths)))
    if contracts and (product := _product(reduction)) is not None:
        lhs, rhs = factors = [body.of(operand) for operand in product.operands]
        if {*lhs.loops, *rhs.loops} == set(every) and set(every) - set(total.loops) <= {*lhs.loops} & {*rhs.loops}:
            values, loops = zip(*((each.value, each.loops) for each in (*factors, total)), strict=True)
            return Lanes(building.contract(tile.builder, values, loops, tile.mask(every)), total.loops)
        body.add(product)
    kept = tuple(sorted(total.loops))
    op = vector.MultiReductionOp.build(
        reduction.combiner.loc,
        kind=reduction.kind,
        source=tile.along(body.of(reduction.term), every),
        acc=tile.along(total, kept),
        reduction_dims=[loop for loop in every if loop not in kept],
        result=vector_or_scalar(tile.shape(kept), reduction.total.type),
    )
    return Lanes(building.under_mask(tile.builder, op, tile.mask(every)), kept)
