"""Index arithmetic for tiles: numbers where they are known, and else composed affine ops."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowerdeck.dialects import affine, arith
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor.building import as_index
from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineExpr, AffineMap, Simplifier
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import destination_of
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, ranked_shape
from lowerdeck.passes.linalg import shaped
from lowerdeck.passes.transforms.affine_maps import canonical


class Span(NamedTuple):
    """A range of one loop or dimension. The offset is a multiple of `alignment`."""

    offset: Mixed
    size: Mixed
    alignment: int = 1


Box = Sequence[Span]
Formula = Callable[..., AffineExpr]


def whole(sizes: Sequence[Mixed]) -> list[Span]:
    return [Span(0, size) for size in sizes]


class Indices(Builder):
    """Each formula takes one affine expression for each of the arguments after it."""

    def __init__(self, op: Operation) -> None:
        assert op.parent is not None
        super().__init__(op.loc, op.parent, op)

    def apply(self, formula: Formula, *arguments: Mixed) -> Mixed:
        return self._extreme(affine.ApplyOp, lambda *exprs: [formula(*exprs)], arguments)

    def least(self, formulas: Callable[..., Sequence[AffineExpr]], *arguments: Mixed) -> Mixed:
        return self._extreme(affine.MinOp, formulas, arguments)

    def at_least(self, bound: int, formula: Formula, *arguments: Mixed) -> Mixed:
        return self._extreme(affine.MaxOp, lambda *exprs: [formula(*exprs), AffineConstant(bound)], arguments)

    def clamp(self, most: Mixed, formula: Formula, *arguments: Mixed) -> Mixed:
        """The formula's value, brought between 0 and `most`."""
        return self.least(lambda a, b: [a, b], self.at_least(0, formula, *arguments), most)

    def _extreme(
        self, definition: type[Operation], formulas: Callable[..., Sequence[AffineExpr]], arguments: Sequence[Mixed]
    ) -> Mixed:
        values = [each for each in arguments if isinstance(each, Value)]
        exprs = [AffineConstant(each) if isinstance(each, int) else AffineDim(values.index(each)) for each in arguments]

        def simplify(rules: Simplifier, map: AffineMap) -> AffineMap:
            return map.with_results(rules.extreme(map.results, is_max=definition is affine.MaxOp))

        map, inputs = canonical(AffineMap(len(values), 0, tuple(formulas(*exprs))), values, simplify)
        if len(map.results) > 1:
            return self.value(definition, inputs, INDEX, {"map": map})
        if isinstance(result := map.results[0], AffineConstant):
            return result.value
        return inputs[0] if result.size == 1 else self.value(affine.ApplyOp, inputs, INDEX, {"map": map})

    def _by(self, formula: Formula, definition: type[Operation], lhs: Mixed, rhs: Mixed) -> Mixed:
        """Only a number may be a factor or a divisor in an affine expression."""
        if isinstance(number := known(rhs), int) and number > 0:
            return self.apply(formula, lhs, number)
        return self.like(definition, as_index(self, lhs), as_index(self, rhs))

    def times(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        return self._by(operator.mul, arith.MulIOp, lhs, rhs)

    def floordiv(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        return self._by(operator.floordiv, arith.FloorDivSIOp, lhs, rhs)

    def ceildiv(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        return self._by(AffineExpr.ceildiv, arith.CeilDivSIOp, lhs, rhs)

    def positive(self, size: Mixed) -> Mixed:
        return self.at_least(1, lambda size: size, size)

    def size(self, array: Value, dimension: int) -> Mixed:
        """Asks the first destination of a chain of updates, so that it keeps none of those alive."""
        if (static := ranked_shape(array.type)[dimension]) is not None:
            return static
        while (destination := destination_of(array)) is not None:
            array = destination.value
        return shaped.size_of(self, array, dimension)

    def sizes(self, array: Value) -> list[Mixed]:
        return [self.size(array, dimension) for dimension in range(len(ranked_shape(array.type)))]

    def slice(self, array: Value, box: Box, kept: Sequence[int] | None = None) -> Value:
        if not box:
            return array
        return shaped.slice_of(self, array, [span.offset for span in box], [span.size for span in box], kept=kept)
