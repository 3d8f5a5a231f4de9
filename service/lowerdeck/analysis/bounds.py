"""The constant range of an index value, wherever that value exists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from lowerdeck.dialects import affine, index, scf
from lowerdeck.dialects.arith.integers import IntegerBinary
from lowerdeck.dialects.arith.values import SelectOp
from lowerdeck.dialects.semantics import integers
from lowerdeck.ir.affine import ANY_INDEX, AffineExpr, AffineMap, Interval, Simplifier
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import INDEX

_BUDGET = 64  # values, and terms of their maps, that are newly looked at for one answer


def _for_naturals(rule: Callable[[Interval, Interval], Interval]) -> Callable[[Interval, Interval], Interval]:
    """Truncating and unsigned ops agree with flooring and signed ones where nothing is negative."""
    return lambda lhs, rhs: rule(lhs, rhs) if lhs.low >= 0 and rhs.low >= 0 else ANY_INDEX


def _and(lhs: Interval, rhs: Interval) -> Interval:
    highs = [side.high for side in (lhs, rhs) if side.low >= 0]
    return Interval(0, min(highs)) if highs else ANY_INDEX


def _power_of_two(shift: Interval) -> Interval:
    return Interval(1 << shift.low, 1 << shift.high) if shift.low >= 0 and shift.high < 31 else ANY_INDEX


_RULES: dict[integers.IntegerRule, Callable[[Interval, Interval], Interval]] = {
    integers.ADD: lambda lhs, rhs: (lhs + rhs).wrapped(),
    integers.SUB: lambda lhs, rhs: (lhs - rhs).wrapped(),
    integers.MUL: lambda lhs, rhs: (lhs * rhs).wrapped(),
    integers.SHL: lambda lhs, rhs: (lhs * _power_of_two(rhs)).wrapped(),
    integers.SHR_S: lambda lhs, rhs: lhs // _power_of_two(rhs),
    integers.SHR_U: _for_naturals(lambda lhs, rhs: lhs // _power_of_two(rhs)),
    integers.FLOOR_DIV_S: Interval.__floordiv__,
    integers.CEIL_DIV_S: Interval.ceildiv,
    integers.DIV_S: _for_naturals(Interval.__floordiv__),
    integers.DIV_U: _for_naturals(Interval.__floordiv__),
    integers.CEIL_DIV_U: _for_naturals(Interval.ceildiv),
    integers.REM_S: _for_naturals(Interval.__mod__),
    integers.REM_U: lambda lhs, rhs: (lhs if lhs.low >= 0 else ANY_INDEX) % rhs,
    integers.AND: _and,
    integers.MIN_S: Interval.min,
    integers.MAX_S: Interval.max,
    integers.MIN_U: _for_naturals(Interval.min),
    integers.MAX_U: _for_naturals(Interval.max),
}


class IndexBounds:
    """Follows constants, induction variables, affine maps and simple arithmetic.

    Each answer looks a limited way back and is remembered, so asking in program order is both linear and the most
    precise. Answers stay true while values are replaced by equal ones, but not once a loop's bounds change.
    """

    def __init__(self) -> None:
        self._known: dict[Value, Interval] = {}
        self._budget = 0

    def of(self, item: Value | int) -> Interval:
        self._budget = _BUDGET
        return self._of(item)

    def simplifier(self, dims: int, inputs: Sequence[Value]) -> Simplifier:
        """For a map or set that is applied to `inputs`, of which the first `dims` are its dimensions."""
        ranges = [self.of(value) for value in inputs]
        return Simplifier(ranges[:dims], ranges[dims:])

    def _of(self, item: Value | int) -> Interval:
        if isinstance(item, int):
            return Interval.point(item).wrapped()
        if item not in self._known:
            if item.type is not INDEX or self._budget <= 0:
                return ANY_INDEX
            self._budget -= 1
            self._known[item] = self._compute(item)
        return self._known[item]

    def _compute(self, value: Value) -> Interval:
        op = value.op
        if op is None:
            return self._induction_variable(value)
        if (number := value.constant_int) is not None:
            return self._of(number)
        if isinstance(op, affine.ApplyOp | affine.MinOp | affine.MaxOp):
            return self._extreme(op.map, op.map.results, op.operands, is_max=isinstance(op, affine.MaxOp))
        if isinstance(op, IntegerBinary | index.Binary) and op.rule in _RULES:
            return _RULES[op.rule](*map(self._of, op.operands))
        if isinstance(op, SelectOp):
            return Interval.union(*map(self._of, op.operands[1:]))
        return ANY_INDEX

    def _extreme(
        self, map: AffineMap, exprs: Sequence[AffineExpr], inputs: Sequence[Value], *, is_max: bool
    ) -> Interval:
        if max(len(inputs), len(exprs)) > self._budget or (size := sum(expr.size for expr in exprs)) > self._budget:
            return ANY_INDEX
        self._budget -= size
        ranges = [self._of(value) for value in inputs]
        simplifier = Simplifier(ranges[: map.dims], ranges[map.dims :])
        return reduce(Interval.max if is_max else Interval.min, [simplifier.interval(expr) for expr in exprs])

    def _induction_variable(self, value: Value) -> Interval:
        loop = None if value.block is None else value.block.parent_op
        if not isinstance(loop, LoopLike):
            return ANY_INDEX
        found = next(((n, each) for n, each in enumerate(loop.ranges()) if each.variable is value), None)
        if found is None:
            return ANY_INDEX
        dimension, range = found
        if isinstance(loop, affine.ForOp | affine.ParallelOp):
            lowers, uppers = loop.bound_exprs(dimension)
            lower, upper = self._extreme(*lowers, is_max=True), self._extreme(*uppers, is_max=False)
        else:
            lower, upper = (ANY_INDEX if bound is None else self._of(bound) for bound in (range.lower, range.upper))
        step = self._of(range.step)
        if isinstance(loop, scf.ForOp) and loop.unsigned_cmp and min(lower.low, upper.low, step.low) < 0:
            return ANY_INDEX
        last = max(upper.high - 1, lower.low)  # in a loop that never runs, any range is true
        if lower.constant is not None and step.constant is not None and step.constant > 0:
            last -= (last - lower.constant) % step.constant
        return Interval(lower.low, last)
