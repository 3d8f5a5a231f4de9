"""Affine maps and integer sets."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TypeVar

from lowerdeck.ir.affine.expressions import AffineConstant, AffineDim, AffineExpr, AffineSymbol
from lowerdeck.ir.interning import Attribute, Interned

T = TypeVar("T")


def _spell_inputs(dims: int, symbols: int) -> str:
    text = f"({', '.join(f'd{i}' for i in range(dims))})"
    return f"{text}[{', '.join(f's{i}' for i in range(symbols))}]" if symbols else text


def dim_exprs(count: int, start: int = 0) -> list[AffineExpr]:
    return [AffineDim(position) for position in range(start, start + count)]


def symbol_exprs(count: int, start: int = 0) -> list[AffineExpr]:
    return [AffineSymbol(position) for position in range(start, start + count)]


class AffineMap(Attribute):
    """Inputs are numbered dimensions first, then symbols, as an op's operands are."""

    dims: int
    symbols: int
    results: tuple[AffineExpr, ...]

    @staticmethod
    def identity(rank: int) -> AffineMap:
        return AffineMap.projection(rank, range(rank))

    @staticmethod
    def projection(dims: int, chosen: Iterable[int]) -> AffineMap:
        """`projection(3, [2, 0])` is `(d0, d1, d2) -> (d2, d0)`."""
        return AffineMap(dims, 0, tuple(map(AffineDim, chosen)))

    @property
    def is_identity(self) -> bool:
        return self.results == AffineMap.identity(self.dims).results

    @property
    def inputs(self) -> int:
        return self.dims + self.symbols

    @cached_property
    def result_dims(self) -> tuple[int | None, ...]:
        """The dimension that each result is; None for a result that is anything else."""
        return tuple([result.position if isinstance(result, AffineDim) else None for result in self.results])

    @cached_property
    def projected_dims(self) -> tuple[int, ...] | None:
        """The dimension that each result is, if all are dimensions and none repeats."""
        found = tuple([dim for dim in self.result_dims if dim is not None])
        return found if len(set(found)) == len(self.results) else None

    @property
    def is_projected_permutation(self) -> bool:
        return self.projected_dims is not None and not self.symbols

    @property
    def is_permutation(self) -> bool:
        return self.is_projected_permutation and len(self.results) == self.dims

    @cached_property
    def used_inputs(self) -> tuple[int, ...]:
        """The positions of the inputs that occur in a result, in rising order."""
        used = set()
        for result in self.results:
            for expr in result.walk():
                if isinstance(expr, AffineDim):
                    used.add(expr.position)
                elif isinstance(expr, AffineSymbol):
                    used.add(self.dims + expr.position)
        return tuple(sorted(used))

    @property
    def used_dims(self) -> tuple[int, ...]:
        return tuple([position for position in self.used_inputs if position < self.dims])

    def with_results(self, results: Iterable[AffineExpr]) -> AffineMap:
        return AffineMap(self.dims, self.symbols, tuple(results))

    def inverse(self) -> AffineMap | None:
        """The map from the results back to the dimensions, each read from the first result that is that dimension.

        None if some dimension is no result.
        """
        first = {dim: position for position, dim in reversed(list(enumerate(self.result_dims)))}
        if any(dim not in first for dim in range(self.dims)):
            return None
        return AffineMap.projection(len(self.results), [first[dim] for dim in range(self.dims)])

    def substitute(self, inputs: Sequence[AffineExpr], dims: int, symbols: int = 0) -> AffineMap:
        """Replaces each input with an expression over `dims` new dimensions and `symbols` new symbols."""
        for_dims, for_symbols = inputs[: self.dims], inputs[self.dims :]
        return AffineMap(dims, symbols, tuple([result.substitute(for_dims, for_symbols) for result in self.results]))

    def compose(self, inner: AffineMap) -> AffineMap:
        """`x -> self(inner(x))`, unsimplified. It takes this map's symbols and then those of `inner`."""
        assert len(inner.results) == self.dims
        symbols = self.symbols + inner.symbols
        shifted = dim_exprs(inner.dims) + symbol_exprs(inner.symbols, self.symbols)
        values = inner.substitute(shifted, inner.dims, symbols).results
        return self.substitute([*values, *symbol_exprs(self.symbols)], inner.dims, symbols)

    def drop_unused_inputs(self, values: Sequence[T]) -> tuple[AffineMap, list[T]]:
        """Returns the map over only its used inputs, and the matching entries of `values` (one per input)."""
        used, dims = self.used_inputs, len(self.used_dims)
        if len(used) == self.inputs:
            return self, list(values)
        renamed = dict(zip(used, dim_exprs(dims) + symbol_exprs(len(used) - dims), strict=True))
        inputs = [renamed.get(position, AffineConstant(0)) for position in range(self.inputs)]
        return self.substitute(inputs, dims, len(used) - dims), [values[position] for position in used]

    def apply(self, inputs: Sequence[int]) -> list[int] | None:
        """The results at a point, in 64-bit arithmetic. None if one is undefined, as after a division by zero."""
        results = self.substitute([AffineConstant(number) for number in inputs], 0).results
        numbers = [result.value for result in results if isinstance(result, AffineConstant)]
        return numbers if len(numbers) == len(results) else None

    def spell(self) -> str:
        return f"affine_map<{_spell_inputs(self.dims, self.symbols)} -> ({', '.join(map(str, self.results))})>"


class AffineConstraint(Interned):
    """`expr == 0` or `expr >= 0`."""

    expr: AffineExpr
    is_equality: bool

    def spell(self) -> str:
        return f"{self.expr} {'==' if self.is_equality else '>='} 0"


class IntegerSet(Attribute):
    dims: int
    symbols: int
    constraints: tuple[AffineConstraint, ...]

    @property
    def inputs(self) -> int:
        return self.dims + self.symbols

    @property
    def sides(self) -> AffineMap:
        """The map to the left side of each constraint."""
        return AffineMap(self.dims, self.symbols, tuple([constraint.expr for constraint in self.constraints]))

    def with_sides(self, sides: AffineMap) -> IntegerSet:
        pairs = zip(sides.results, self.constraints, strict=True)
        constraints = tuple([AffineConstraint(side, old.is_equality) for side, old in pairs])
        return IntegerSet(sides.dims, sides.symbols, constraints)

    def spell(self) -> str:
        return f"affine_set<{_spell_inputs(self.dims, self.symbols)} : ({', '.join(map(str, self.constraints))})>"
