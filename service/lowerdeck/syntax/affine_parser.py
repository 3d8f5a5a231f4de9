"""Parses affine expressions, maps and sets."""

from __future__ import annotations

from collections.abc import Callable

from lowerdeck.ir.affine import (
    ALWAYS,
    AffineConstant,
    AffineConstraint,
    AffineDim,
    AffineExpr,
    AffineMap,
    AffineOperator,
    AffineSymbol,
    IntegerSet,
    combine,
)
from lowerdeck.syntax.cursor import Cursor, is_keyword, is_number

_PRODUCTS: dict[str, AffineOperator] = {"*": "*", "mod": "mod", "floordiv": "floordiv", "ceildiv": "ceildiv"}


class AffineExprParser:
    """`identifier` reads a dimension or a symbol: a declared name in a map, an SSA value in an op."""

    def __init__(self, cursor: Cursor, identifier: Callable[[], AffineExpr]) -> None:
        self.cursor = cursor
        self.identifier = identifier

    def expression(self) -> AffineExpr:
        expr = self._product()
        if self.cursor.token not in ("+", "-"):
            return expr
        while (sign := self.cursor.accept_one_of(("+", "-"))) is not None:
            term = self._product()
            expr = expr + term if sign == "+" else expr - term
        return self._bounded(expr)

    def _product(self) -> AffineExpr:
        cursor = self.cursor
        expr = self._operand()
        while cursor.token in _PRODUCTS:
            at = cursor.pos
            operator = _PRODUCTS[cursor.advance()]
            rhs = self._operand()
            if not rhs.is_symbolic and not (operator == "*" and expr.is_symbolic):
                side = "one side" if operator == "*" else "the right side"
                raise cursor.error(f"this is not affine: {side} of '{operator}' must be a constant or a symbol", at)
            expr = self._bounded(combine(operator, expr, rhs))
        return expr

    def _operand(self) -> AffineExpr:
        cursor = self.cursor
        if is_number(cursor.token):
            return AffineConstant(cursor.integer())
        if cursor.token not in ("-", "("):
            return self.identifier()
        cursor.enter()
        if cursor.advance() == "-":
            expr = -self._operand()
        else:
            expr = self.expression()
            cursor.expect(")")
        cursor.leave()
        return expr

    def _bounded(self, expr: AffineExpr) -> AffineExpr:
        if expr.depth > self.cursor.options.max_nesting:
            raise self.cursor.too_deep()
        return expr


def parse_affine_map(cursor: Cursor) -> AffineMap:
    """`(d0)[s0] -> (d0 + s0)`"""
    dims, symbols, parser = _parse_inputs(cursor)
    cursor.expect("->")
    return AffineMap(dims, symbols, tuple(cursor.delimited("(", parser.expression)))


def parse_integer_set(cursor: Cursor) -> IntegerSet:
    """`(d0)[s0] : (d0 - s0 >= 0)`"""
    dims, symbols, parser = _parse_inputs(cursor)

    def constraint() -> AffineConstraint:
        lhs = parser.expression()
        if cursor.token not in (">", "<", "=") or cursor.peek() != "=":
            raise cursor.expected("'>=', '<=' or '=='")
        relation = cursor.advance()
        cursor.advance()
        rhs = parser.expression()
        return AffineConstraint(rhs - lhs if relation == "<" else lhs - rhs, relation == "=")

    cursor.expect(":")
    return IntegerSet(dims, symbols, tuple(cursor.delimited("(", constraint)) or (ALWAYS,))


def _parse_inputs(cursor: Cursor) -> tuple[int, int, AffineExprParser]:
    names: dict[str, AffineExpr] = {}

    def declare() -> None:
        name = cursor.keyword("a name")
        if name in names:
            raise cursor.error(f"'{name}' is declared twice", cursor.pos - 1)
        names[name] = AffineDim(len(names)) if dims is None else AffineSymbol(len(names) - dims)

    def identifier() -> AffineExpr:
        if cursor.token in names:
            return names[cursor.advance()]
        if is_keyword(cursor.token):
            raise cursor.error(f"'{cursor.token}' is not one of the declared dimensions and symbols")
        raise cursor.expected("an affine expression", follows=False)

    dims: int | None = None
    dims = len(cursor.delimited("(", declare))
    symbols = len(cursor.delimited("[", declare)) if cursor.token == "[" else 0
    return dims, symbols, AffineExprParser(cursor, identifier)
