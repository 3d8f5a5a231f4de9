"""Affine expressions, maps and integer sets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Literal

from lowerdeck.ir.interning import Attribute, Interned

AffineOperator = Literal["+", "*", "mod", "floordiv", "ceildiv"]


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

    @cached_property
    def depth(self) -> int:
        return 1 + max(self.lhs.depth, self.rhs.depth) if isinstance(self, AffineBinary) else 0

    @cached_property
    def is_symbolic(self) -> bool:
        """Whether no dimension occurs in it."""
        if isinstance(self, AffineBinary):
            return self.lhs.is_symbolic and self.rhs.is_symbolic
        return not isinstance(self, AffineDim)

    def walk(self) -> Iterator[AffineExpr]:
        pending = [self]
        while pending:
            expr = pending.pop()
            yield expr
            if isinstance(expr, AffineBinary):
                pending += (expr.rhs, expr.lhs)

    def substitute(self, dims: Sequence[AffineExpr], symbols: Sequence[AffineExpr]) -> AffineExpr:
        if isinstance(self, AffineBinary):
            return combine(self.operator, self.lhs.substitute(dims, symbols), self.rhs.substitute(dims, symbols))
        if isinstance(self, AffineDim):
            return dims[self.position]
        return symbols[self.position] if isinstance(self, AffineSymbol) else self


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


def _wrapped(value: int) -> AffineConstant:
    return AffineConstant((value + 2**63) % 2**64 - 2**63)


def combine(operator: AffineOperator, lhs: AffineExpr, other: AffineExpr | int) -> AffineExpr:
    """`lhs operator other`, with constants folded and moved to the right."""
    rhs = _wrapped(other) if isinstance(other, int) else other
    if operator in ("+", "*") and isinstance(lhs, AffineConstant):
        lhs, rhs = rhs, lhs
    if not isinstance(rhs, AffineConstant):
        return AffineBinary(operator, lhs, rhs)
    right = rhs.value
    if isinstance(lhs, AffineConstant):
        folded = _fold(operator, lhs.value, right)
        return AffineBinary(operator, lhs, rhs) if folded is None else _wrapped(folded)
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

    def spell(inner: AffineExpr) -> str:
        if not isinstance(inner, AffineBinary):
            return inner.text if isinstance(inner, AffineConstant) else name(inner)
        if inner.operator == "+":
            negated = _without_minus(inner.rhs)
            sign, right = ("+", inner.rhs) if negated is None else ("-", negated)
            return f"{spell(inner.lhs)} {sign} {term(right)}"
        if inner.operator == "*" and inner.rhs is AffineConstant(-1):
            return f"-{operand(inner.lhs)}"
        return f"{operand(inner.lhs)} {inner.operator} {operand(inner.rhs)}"

    return spell(expr)


def _without_minus(expr: AffineExpr) -> AffineExpr | None:
    factor = expr.rhs if isinstance(expr, AffineBinary) and expr.operator == "*" else expr
    return -expr if isinstance(factor, AffineConstant) and -(2**63) < factor.value < 0 else None


def _spell_inputs(dims: int, symbols: int) -> str:
    text = f"({', '.join(f'd{i}' for i in range(dims))})"
    return f"{text}[{', '.join(f's{i}' for i in range(symbols))}]" if symbols else text


class AffineMap(Attribute):
    dims: int
    symbols: int
    results: tuple[AffineExpr, ...]

    @staticmethod
    def identity(rank: int) -> AffineMap:
        return AffineMap(rank, 0, tuple(AffineDim(i) for i in range(rank)))

    @property
    def is_identity(self) -> bool:
        return self.results == AffineMap.identity(self.dims).results

    @property
    def inputs(self) -> int:
        return self.dims + self.symbols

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

    def spell(self) -> str:
        return f"affine_set<{_spell_inputs(self.dims, self.symbols)} : ({', '.join(map(str, self.constraints))})>"
