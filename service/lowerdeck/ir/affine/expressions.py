"""Affine expressions, as trees that keep the form they were written in.

A sum is a chain of `+` down the left side and may be any length. Only `depth` is limited, so recurse over
`summands` or use `evaluate`; never recurse into the `lhs` of a `+`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Literal, TypeVar

from lowerdeck.ir.interning import Interned

AffineOperator = Literal["+", "*", "mod", "floordiv", "ceildiv"]
DIVISIONS = ("mod", "floordiv", "ceildiv")

T = TypeVar("T")


class AffineExpr(Interned):
    """Build expressions with `combine` or the Python operators, which fold constants."""

    def __add__(self, other: AffineExpr | int) -> AffineExpr:
        return combine("+", self, other)

    def __sub__(self, other: AffineExpr | int) -> AffineExpr:
        return combine("+", self, -other)

    def __mul__(self, other: AffineExpr | int) -> AffineExpr:
        return combine("*", self, other)

    def __neg__(self) -> AffineExpr:
        return combine("*", self, -1)

    def __mod__(self, other: AffineExpr | int) -> AffineExpr:
        return combine("mod", self, other)

    def __floordiv__(self, other: AffineExpr | int) -> AffineExpr:
        return combine("floordiv", self, other)

    def ceildiv(self, other: AffineExpr | int) -> AffineExpr:
        return combine("ceildiv", self, other)

    def summands(self) -> list[AffineExpr]:
        """`[a, b, c]` for `a + b + c`. Anything but a sum is its own only summand."""
        expr, found = self, []
        while isinstance(expr, AffineBinary) and expr.operator == "+":
            found.append(expr.rhs)
            expr = expr.lhs
        return [expr, *reversed(found)]

    def _parts(self) -> Sequence[AffineExpr]:
        if not isinstance(self, AffineBinary):
            return ()
        return self.summands() if self.operator == "+" else (self.lhs, self.rhs)

    @cached_property
    def depth(self) -> int:
        """A flat sum counts as one level."""
        return max([part.depth + 1 for part in self._parts()], default=0)

    @cached_property
    def size(self) -> int:
        """The dimensions, symbols and constants in its spelling."""
        return sum([part.size for part in self._parts()]) or 1

    @cached_property
    def is_symbolic(self) -> bool:
        """Whether the expression uses no dimension."""
        return not isinstance(self, AffineDim) and False not in [part.is_symbolic for part in self._parts()]

    def walk(self) -> Iterator[AffineExpr]:
        """Parents first, left to right."""
        pending = [self]
        while pending:
            expr = pending.pop()
            yield expr
            if isinstance(expr, AffineBinary):
                pending += (expr.rhs, expr.lhs)

    def divisors(self) -> Iterator[AffineExpr]:
        """The right side of each mod, floordiv and ceildiv."""
        return (expr.rhs for expr in self.walk() if isinstance(expr, AffineBinary) and expr.operator in DIVISIONS)

    def evaluate(
        self,
        dims: Sequence[T],
        symbols: Sequence[T],
        constant: Callable[[int], T],
        binary: Callable[[AffineOperator, T, T], T],
    ) -> T:
        """Evaluates the expression in the given arithmetic. A repeated subexpression is computed once."""
        known: dict[AffineExpr, T] = {}

        def value(expr: AffineExpr) -> T:
            if isinstance(expr, AffineDim):
                return dims[expr.position]
            if isinstance(expr, AffineSymbol):
                return symbols[expr.position]
            if isinstance(expr, AffineConstant):
                return constant(expr.value)
            assert isinstance(expr, AffineBinary)
            if expr not in known:
                first, *rest = expr._parts()
                result = value(first)
                for part in rest:
                    result = binary(expr.operator, result, value(part))
                known[expr] = result
            return known[expr]

        return value(self)

    def substitute(self, dims: Sequence[AffineExpr], symbols: Sequence[AffineExpr] = ()) -> AffineExpr:
        return self.evaluate(dims, symbols, AffineConstant, combine)


class AffineConstant(AffineExpr):
    value: int

    def spell(self) -> str:
        # The lowest value has no literal: its magnitude does not fit in 64 signed bits.
        return str(self.value) if self.value > -(2**63) else f"({self.value + 1} - 1)"


class AffineDim(AffineExpr):
    position: int

    def spell(self) -> str:
        return f"d{self.position}"


class AffineSymbol(AffineExpr):
    position: int

    def spell(self) -> str:
        return f"s{self.position}"


class AffineBinary(AffineExpr):
    operator: AffineOperator
    lhs: AffineExpr
    rhs: AffineExpr

    def spell(self) -> str:
        return spell_with(self, str)


def wrap(value: int) -> int:
    """To 64 signed bits."""
    return (value + 2**63) % 2**64 - 2**63


def combine(operator: AffineOperator, lhs: AffineExpr, other: AffineExpr | int) -> AffineExpr:
    """`lhs operator other`, with constants folded and moved to the right."""
    rhs = AffineConstant(wrap(other)) if isinstance(other, int) else other
    if operator in ("+", "*") and isinstance(lhs, AffineConstant):
        lhs, rhs = rhs, lhs
    if not isinstance(rhs, AffineConstant):
        return AffineBinary(operator, lhs, rhs)
    right = rhs.value
    if isinstance(lhs, AffineConstant):
        folded = _fold(operator, lhs.value, right)
        return AffineBinary(operator, lhs, rhs) if folded is None else AffineConstant(wrap(folded))
    if (operator, right) in (("*", 0), ("mod", 1)):
        return AffineConstant(0)
    if (operator, right) in (("+", 0), ("*", 1), ("floordiv", 1), ("ceildiv", 1)):
        return lhs
    chained = operator in ("+", "*") and isinstance(lhs, AffineBinary) and lhs.operator == operator
    if chained and isinstance(lhs, AffineBinary) and isinstance(lhs.rhs, AffineConstant):
        return combine(operator, lhs.lhs, combine(operator, lhs.rhs, rhs))
    return AffineBinary(operator, lhs, rhs)


def _fold(operator: AffineOperator, lhs: int, rhs: int) -> int | None:
    if operator == "+":
        return lhs + rhs
    if operator == "*":
        return lhs * rhs
    if operator == "mod":
        return lhs % rhs if rhs > 0 else None
    if rhs == 0:
        return None
    return lhs // rhs if operator == "floordiv" else -(-lhs // rhs)


def spell_with(expr: AffineExpr, name: Callable[[AffineExpr], str]) -> str:
    """Spell an expression, asking `name` for its dimensions and symbols."""

    def operand(inner: AffineExpr) -> str:
        return f"({spell(inner)})" if isinstance(inner, AffineBinary) else spell(inner)

    def term(inner: AffineExpr) -> str:
        return operand(inner) if isinstance(inner, AffineBinary) and inner.operator == "+" else spell(inner)

    def signed_term(inner: AffineExpr) -> str:
        negated = _without_minus(inner)
        return f"+ {term(inner)}" if negated is None else f"- {term(negated)}"

    def spell(inner: AffineExpr) -> str:
        if not isinstance(inner, AffineBinary):
            return inner.text if isinstance(inner, AffineConstant) else name(inner)
        if inner.operator == "+":
            first, *rest = inner.summands()
            return " ".join([spell(first), *map(signed_term, rest)])
        if inner.operator == "*" and inner.rhs is AffineConstant(-1):
            return f"-{operand(inner.lhs)}"
        return f"{operand(inner.lhs)} {inner.operator} {operand(inner.rhs)}"

    return spell(expr)


def _without_minus(expr: AffineExpr) -> AffineExpr | None:
    factor = expr.rhs if isinstance(expr, AffineBinary) and expr.operator == "*" else expr
    return -expr if isinstance(factor, AffineConstant) and -(2**63) < factor.value < 0 else None
