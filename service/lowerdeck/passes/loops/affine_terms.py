"""Affine expressions over values, for transforms that combine the maps of several ops."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.bounds import IndexBounds
from lowerdeck.dialects import affine, arith, memref, tensor
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.affine.control import BoundExprs
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import (
    ANY_INDEX,
    AffineConstant,
    AffineDim,
    AffineExpr,
    AffineMap,
    AffineSymbol,
    Interval,
    Simplifier,
)
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.transforms.affine_maps import Applied, canonical

_MAX_COMPOSED = 4  # levels of affine.apply that are looked through


def _is_top_level(value: Value) -> bool:
    owner = None if value.block is None else value.block.parent_op
    return owner is not None and owner.is_affine_scope


class AffineTerms:
    """Numbers the values that it is given, so that all of its expressions are over the same inputs."""

    def __init__(self) -> None:
        self.dims: list[Value] = []
        self.symbols: list[Value] = []
        self._exprs: dict[Value, AffineExpr] = {}
        self._bounds = IndexBounds()

    def dim(self, item: Mixed) -> AffineExpr:
        """A value keeps the role in which it was first given."""
        return self._input(known(item), is_symbol=False)

    def symbol(self, item: Mixed) -> AffineExpr:
        return self._input(known(item), is_symbol=True)

    def _input(self, item: Mixed, *, is_symbol: bool) -> AffineExpr:
        if isinstance(item, int):
            return AffineConstant(item)
        if item not in self._exprs or (is_symbol and not self._exprs[item].is_symbolic):
            self._exprs[item] = AffineSymbol(len(self.symbols)) if is_symbol else AffineDim(len(self.dims))
            (self.symbols if is_symbol else self.dims).append(item)
        return self._exprs[item]

    def results(self, map: AffineMap, inputs: Sequence[Value], *, prefer_symbols: bool = False) -> list[AffineExpr]:
        """The map's results, with some levels of the affine.apply ops that feed it composed in."""
        for _ in range(_MAX_COMPOSED):
            if not any(isinstance(value.op, affine.ApplyOp) for value in inputs):
                break
            map, inputs = canonical(map, inputs)
        symbols = [self.symbol(value) for value in inputs[map.dims :]]
        dims = [self.symbol(v) if prefer_symbols and _is_top_level(v) else self.dim(v) for v in inputs[: map.dims]]
        return [result.substitute(dims, symbols) for result in map.results]

    def composed(self, item: Mixed) -> AffineExpr:
        return self.dim(item) if isinstance(item, int) else self.results(AffineMap.identity(1), [item])[0]

    def bounds(self, loop: affine.ForOp | affine.ParallelOp, dimension: int = 0) -> list[list[AffineExpr]]:
        """The lower and the upper bounds of one variable, without those that never decide."""

        def side(bound: BoundExprs, is_max: bool) -> list[AffineExpr]:
            exprs = self.results(bound.map.with_results(bound.exprs), bound.inputs, prefer_symbols=True)
            return self.simplifier().extreme(exprs, is_max=is_max)

        return list(map(side, loop.bound_exprs(dimension), (True, False)))

    def simplifier(self, *, no_overflow: bool = False) -> Simplifier:
        dims, symbols = ([self._range(value) for value in values] for values in (self.dims, self.symbols))
        return Simplifier(dims, symbols, no_overflow=no_overflow)

    def _range(self, value: Value) -> Interval:
        return Interval(low=0) if isinstance(value.op, memref.DimOp | tensor.DimOp) else self._bounds.of(value)

    def constant(self, expr: AffineExpr) -> int | None:
        simplified = self.simplifier().expr(expr)
        return simplified.value if isinstance(simplified, AffineConstant) else None

    def exact_range(self, expr: AffineExpr) -> Interval:
        """The range in unbounded arithmetic."""
        return self.simplifier(no_overflow=True).interval(expr)

    def cannot_wrap(self, expr: AffineExpr) -> bool:
        """At either width of index. A range that reaches an end of the wider one stands for that of the narrower."""
        range, margin = self.exact_range(expr), 2**31
        ends = [(range.low, ANY_INDEX.low), (range.high, ANY_INDEX.high)]
        return all(Interval.point(end).fits or (end in ANY_INDEX and abs(end - top) < margin) for end, top in ends)

    def inputs(self, *exprs: AffineExpr) -> list[Value]:
        """The values that the expressions name."""
        values = self.dims + self.symbols
        return [values[position] for position in AffineMap(len(self.dims), len(self.symbols), exprs).used_inputs]

    def bind(self, exprs: Sequence[AffineExpr]) -> Applied:
        """The simplified map to these results, and its inputs."""
        return canonical(AffineMap(len(self.dims), len(self.symbols), tuple(exprs)), self.dims + self.symbols)

    def value(self, builder: Builder, *exprs: AffineExpr, is_max: bool = False) -> Value:
        """Builds the least of the expressions, or the greatest."""
        map, inputs = self.bind(self.simplifier().extreme(exprs, is_max=is_max) if len(exprs) > 1 else exprs)
        if len(map.results) > 1:
            return builder.value(affine.MaxOp if is_max else affine.MinOp, inputs, INDEX, {"map": map})
        if isinstance(only := map.results[0], AffineConstant):
            return arith.constant(builder, only.value, INDEX)
        if isinstance(only, AffineDim | AffineSymbol):
            return inputs[0]
        return builder.value(affine.ApplyOp, inputs, INDEX, {"map": map})

    def set_bounds(self, loop: affine.ForOp, lowers: Sequence[AffineExpr], uppers: Sequence[AffineExpr]) -> None:
        rules, inits = self.simplifier(), loop.inits
        lower, lower_inputs = self.bind(rules.extreme(lowers, is_max=True))
        upper, upper_inputs = self.bind(rules.extreme(uppers, is_max=False))
        loop.attrs = {**loop.attrs, "lowerBoundMap": lower, "upperBoundMap": upper}
        loop.segments = (len(lower_inputs), len(upper_inputs), len(inits))
        loop.set_operands([*lower_inputs, *upper_inputs, *inits])
