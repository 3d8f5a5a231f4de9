"""Control flow. Tensors of rank 0 are carried as scalars."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lowerdeck.dialects.stablehlo import control, elementwise
from lowerdeck.dialects.stablehlo.types import element_kind, element_of, shape_of
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.operation import Operation, Region, Value
from lowerdeck.ir.types import INDEX, bit_width
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS

_INDEX_BITS = 32  # that an index has on every target


def _shaped_like(a: FrontEnd, arrays: Sequence[Array], values: Sequence[Value]) -> list[Array]:
    """Types that must agree may still differ in which sizes are dynamic."""
    return [a.with_shape(array, shape_of(value)) for array, value in zip(arrays, values, strict=True)]


def _branch(op: Operation, a: FrontEnd, region: Region) -> list[Array]:
    return _shaped_like(a, a.evaluate(region), op.results)


@LOWERINGS.on(control.IfOp)
def _if(op: control.IfOp, a: FrontEnd, pred: Array) -> list[Array]:
    return a.cond(pred.item(), *(functools.partial(_branch, op, a, region) for region in op.regions))


@LOWERINGS.on(control.CaseOp)
def _case(op: control.CaseOp, a: FrontEnd, index: Array) -> list[Array]:
    return a.switch(index.item(), [functools.partial(_branch, op, a, region) for region in op.branches])


@LOWERINGS.on(control.WhileOp)
def _while(op: control.WhileOp, a: FrontEnd, *inits: Array) -> list[Array]:
    """JAX passes every value that the body reads through the loop. Only those that change are carried."""
    body = op.body.entry
    changing = [i for i, value in enumerate(body.terminator.operands) if value is not body.args[i]]
    counted = _counter(op, changing)
    carried = [i for i in changing if counted is None or i != counted[0]]
    state = _shaped_like(a, inits, body.args)

    def updated(values: Sequence[Array], count: Scalar | None = None) -> list[Array]:
        new = dict(zip(carried, values, strict=True))
        if counted is not None and count is not None:
            new[counted[0]] = a.full((), count.astype(state[counted[0]].dtype))
        return [new.get(i, old) for i, old in enumerate(state)]

    def step(values: Sequence[Array], count: Scalar | None = None) -> list[Array]:
        results = a.evaluate(op.body, *updated(values, count))
        return [results[i] for i in carried]

    def goes_on(*values: Array) -> Scalar:
        holds: Array = a.evaluate(op.cond, *_shaped_like(a, updated(values), op.cond.entry.args))[0]
        return holds.item()

    firsts = [state[i] for i in carried]
    if counted is None:
        return updated(a.while_loop(goes_on, lambda *values: step(values), *firsts))
    position, bound = counted
    limit = a.constant(bound) if isinstance(bound, DenseElementsAttr) else a.get(bound)
    start, stop = state[position].item().astype(INDEX), limit.item().astype(INDEX)
    lasts = a.for_loop(start, stop, lambda count, *values: step(values, count), *firsts)
    return updated(lasts, start.call("maximum", stop))


def _counter(op: control.WhileOp, changing: Sequence[int]) -> tuple[int, Value | DenseElementsAttr] | None:
    """If the loop counts one value up by 1 to a fixed bound: that value's position, and the bound."""
    cond, body = op.cond.entry, op.body.entry
    test = cond.terminator.operands[0].op
    if not (isinstance(test, elementwise.CompareOp) and test.comparison_direction == "LT" and test.lhs in cond.args):
        return None
    if any(each is not test and each.constant_value() is None for each in cond.ops[:-1]):
        return None
    position, bound = cond.args.index(test.lhs), test.rhs
    if bound in cond.args and cond.args.index(bound) not in changing:
        bound = op.inits[cond.args.index(bound)]
    increment = body.terminator.operands[position].op
    if not isinstance(increment, elementwise.TABLE_OPS["add"]) or element_kind(element_of(bound)) != "signed":
        return None
    steps = [_number(value) for value in increment.operands if value is not body.args[position]]
    ends = [_number(op.inits[position]), _number(bound)]
    fits = all(end is not None and end.bit_length() < _INDEX_BITS for end in ends)
    if steps != [1] or not (fits or bit_width(bound.type) <= _INDEX_BITS):
        return None
    if isinstance(bound.constant, DenseElementsAttr):
        return position, bound.constant
    return None if bound.block is cond else (position, bound)


def _number(value: Value) -> int | None:
    constant = value.constant
    return constant.at(0).raw if isinstance(constant, DenseElementsAttr) else None
