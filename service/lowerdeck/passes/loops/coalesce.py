"""Coalescing: a perfect nest of affine.for, or of scf.for, becomes one loop.

The trips keep their order. No bound may depend on a loop of the band, and each loop must hand its carried values
straight to the next. The new loop counts in 64 bits, or in `index` if a loop does, and the trip count must fit.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce

from lowerdeck.dialects import affine, arith, scf
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import AffineConstant, AffineExpr
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I64, INDEX, bit_width
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.loops import counted
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.passes.loops.counted import Counted, inits_of, known_trips, variable_of
from lowerdeck.passes.refusal import Refusal, remarking


def bands_from(outer: Counted) -> Iterator[list[Counted]]:
    """The perfect nest that starts at a loop, cut into the bands that can each become one loop."""
    band = [outer]
    while (inner := _only_child(band[-1])) is not None:
        arguments = {argument for loop in band for argument in loop.body.entry.args}
        if arguments.isdisjoint(_bound_inputs(inner)) and _is_rectangular(inner) and _is_rectangular(band[-1]):
            band.append(inner)
        else:
            yield band
            band = [inner]
    yield band


def _only_child(loop: Counted) -> Counted | None:
    body = loop.body.entry
    inner, end, carried = body.first, body.terminator, body.args[1:]
    if not isinstance(inner, Counted) or type(inner) is not type(loop) or inner.next is not end:
        return None
    hands_on = list(inits_of(inner)) == carried and end.operands == inner.results
    return inner if hands_on and all(len(value.uses) == 1 for value in carried) else None


def _bound_inputs(loop: Counted) -> Sequence[Value]:
    if isinstance(loop, scf.ForOp):
        return loop.operands[:3]
    terms = AffineTerms()
    lowers, uppers = terms.bounds(loop)
    return terms.inputs(*lowers, *uppers)


def _is_rectangular(loop: Counted) -> bool:
    """An affine divisor must be a symbol, so the trip count cannot vary with a loop further out."""
    if isinstance(loop, scf.ForOp):
        return variable_of(loop).type is INDEX or bit_width(variable_of(loop).type) <= 64
    if not loop.is_speculatable_itself():  # its bounds would be computed even if no loop around it ran
        return False
    lowers, uppers = AffineTerms().bounds(loop)
    return all(bound.is_symbolic for bound in lowers + uppers) or (len(lowers) == 1 and known_trips(loop) is not None)


def coalesce(band: Sequence[Counted]) -> Counted:
    """`band` is one that `bands_from` gave. Its outermost loop becomes the new one, and is returned."""
    outer, body = band[0], band[-1].body.entry
    type = INDEX if any(variable_of(loop).type is INDEX for loop in band) else I64
    numbers = [known_trips(loop) for loop in band]
    most = counted.largest_step(type)
    if math.prod(number or 1 for number in numbers) > most:
        raise Refusal(f"the nest has more than {most:,} trips")
    ahead, inside = Builder.ahead_of(outer), Builder(outer.loc, body, body.first)
    counts = [_trips(ahead, loop, type) if trips is None else trips for loop, trips in zip(band, numbers, strict=True)]
    linear = Value(type)
    if isinstance(outer, affine.ForOp):
        variables = _coalesce_affine(band, counts, linear, ahead, inside)
    else:
        variables = _coalesce_scf(band, counts, linear, ahead, inside)
    for loop, variable in zip(band, variables, strict=True):
        variable_of(loop).replace_uses(variable)
    variable_of(outer).type = type
    linear.replace_uses(variable_of(outer))
    for argument, value in zip(body.args[1:], outer.body.entry.args[1:], strict=True):
        argument.replace_uses(value)
    shell = outer.body.entry.ops
    body.move_ops(outer.body.entry)
    for op in shell:
        op.erase()
    return outer


def _trips(builder: Builder, loop: Counted, type: Type) -> Value:
    if isinstance(loop, affine.ForOp):
        terms = AffineTerms()
        lower, upper = counted.first_value(builder, loop), terms.value(builder, *terms.bounds(loop)[1])
        span, step = counted.distance(builder, lower, upper), arith.constant(builder, loop.step, INDEX)
    else:
        span = counted.distance(builder, loop.lower_bound, loop.upper_bound, is_unsigned=loop.unsigned_cmp)
        step = counted.safe_divisor(builder, loop.step)
    if step.constant_int != 1:
        one = arith.constant(builder, 1, span.type)
        is_partial = builder.like(arith.MinUIOp, builder.like(arith.RemUIOp, span, step), one)
        span = builder.like(arith.AddIOp, builder.like(arith.DivUIOp, span, step), is_partial)
    return _cast(builder, span, type)


def _cast(builder: Builder, value: Value, type: Type) -> Value:
    if value.type is type:
        return value
    if INDEX in (value.type, type):
        return builder.value(arith.IndexCastUIOp, [value], type)
    return builder.value(arith.ExtUIOp if type is I64 else arith.TruncIOp, [value], type)


def _coalesce_affine(
    band: Sequence[Counted], counts: Sequence[Mixed], linear: Value, ahead: Builder, inside: Builder
) -> list[Value]:
    terms, outer = AffineTerms(), band[0]
    assert isinstance(outer, affine.ForOp)
    sizes = [terms.symbol(count) for count in counts]
    rest, variables = terms.dim(linear), []
    for loop, size in reversed(list(zip(band, sizes, strict=True))):
        assert isinstance(loop, affine.ForOp)
        lowers = terms.bounds(loop)[0]
        first = lowers[0] if len(lowers) == 1 else terms.symbol(counted.first_value(ahead, loop))
        divisor = AffineConstant(1) if size is AffineConstant(0) else size  # a literal 0 is no valid divisor
        variables.append(terms.value(inside, first + (rest if loop is outer else rest % divisor) * loop.step))
        rest //= divisor
    terms.set_bounds(outer, [AffineConstant(0)], [reduce(AffineExpr.__mul__, sizes)])
    outer.set_attr("step", IntegerAttr(1, INDEX))
    return variables[::-1]


def _coalesce_scf(
    band: Sequence[Counted], counts: Sequence[Mixed], linear: Value, ahead: Builder, inside: Builder
) -> list[Value]:
    outer, type = band[0], linear.type
    sizes = [arith.constant(ahead, count, type) if isinstance(count, int) else count for count in counts]
    rest, variables = linear, []
    for loop, size in reversed(list(zip(band, sizes, strict=True))):
        assert isinstance(loop, scf.ForOp)
        trip = rest
        if loop is not outer:
            trip, rest = inside.like(arith.RemUIOp, rest, size), inside.like(arith.DivUIOp, rest, size)
        offset = _cast(inside, trip, loop.step.type)
        if loop.step.constant_int != 1:
            offset = inside.like(arith.MulIOp, offset, loop.step)
        variables.append(counted.from_lower_bound(inside, loop, offset))
    if numbers := [count for count in counts if isinstance(count, int)]:
        sizes = [arith.constant(ahead, math.prod(numbers), type), *(each for each in counts if isinstance(each, Value))]
    total = reduce(lambda lhs, rhs: ahead.like(arith.MulIOp, lhs, rhs), sizes)
    outer.set_operands([arith.constant(ahead, 0, type), total, arith.constant(ahead, 1, type), *inits_of(outer)])
    outer.set_attr("unsignedCmp", None)
    return variables[::-1]


class CoalesceLoops(Pass, name="affine-loop-coalescing"):
    """Makes one loop of each perfect nest of affine.for or scf.for whose bounds are independent."""

    def run(self, root: Operation, context: Context) -> None:
        seen: set[Operation] = set()
        for op in root.walk():
            if isinstance(op, Counted) and op not in seen:
                bands = list(bands_from(op))
                seen.update(loop for band in bands for loop in band)
                for band in reversed(bands):
                    if len(band) > 1:
                        with remarking(context, "coalesced", band[0]):
                            coalesce(band)
        counted.restore_affine_rules(root, context.symbols)
