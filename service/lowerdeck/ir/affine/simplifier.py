"""Brings affine expressions to normal form, using what is known of their inputs' ranges.

Sums and products obey the ring laws under wrap-around, so they are always collected. Most rules for division hold
only if the dividend does not wrap: `(d0 * 4) floordiv 4` is `d0` just where the ranges prove that, or where the caller
vouches for it. Products are not distributed over sums, so the result is never much larger than the input.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowerdeck.ir.affine.expressions import (
    AffineBinary,
    AffineConstant,
    AffineDim,
    AffineExpr,
    AffineOperator,
    AffineSymbol,
    combine,
)
from lowerdeck.ir.affine.intervals import ANY_INDEX, Interval
from lowerdeck.ir.affine.linear import LinearSum, atom_order
from lowerdeck.ir.affine.maps import AffineConstraint, AffineMap, IntegerSet

ALWAYS = AffineConstraint(AffineConstant(0), True)
NEVER = AffineConstraint(AffineConstant(1), True)

_DIVIDE = {"mod": Interval.__mod__, "floordiv": Interval.__floordiv__, "ceildiv": Interval.ceildiv}


class Simplifier:
    """`dims` and `symbols` are the ranges of the inputs; one that is left out may be any index.

    Set `no_overflow` for expressions that cannot wrap, such as subscripts over the loops of a structured op.
    """

    def __init__(
        self, dims: Sequence[Interval] = (), symbols: Sequence[Interval] = (), *, no_overflow: bool = False
    ) -> None:
        self._no_overflow = no_overflow
        self._ranges: dict[AffineExpr, Interval] = {AffineDim(i): each for i, each in enumerate(dims)}
        self._ranges.update((AffineSymbol(i), each) for i, each in enumerate(symbols))
        self._sums: dict[AffineExpr, LinearSum] = {}

    def expr(self, expr: AffineExpr) -> AffineExpr:
        return self.flatten(expr).to_expr()

    def map(self, map: AffineMap) -> AffineMap:
        return map.with_results([self.expr(result) for result in map.results])

    def interval(self, expr: AffineExpr) -> Interval:
        return self._range(self.flatten(expr))

    def extreme(self, exprs: Sequence[AffineExpr], *, is_max: bool) -> list[AffineExpr]:
        """The operands of a min or a max, simplified, without those that can never decide it."""
        sign = -1 if is_max else 1
        # Of two sums that differ by a constant and do not wrap, the same one always wins.
        rivals: dict[object, LinearSum] = {}
        for each in map(self.flatten, exprs):
            key = (frozenset(each.terms.items()), None if self._is_exact(each) else each.constant)
            if key not in rivals or each.constant * sign < rivals[key].constant * sign:
                rivals[key] = each
        ranges = [(each, -self._range(each) if is_max else self._range(each)) for each in rivals.values()]
        best, limit = min(ranges, key=lambda pair: pair[1].high)
        return [each.to_expr() for each, range in ranges if each is best or range.low < limit.high]

    def set(self, set: IntegerSet) -> IntegerSet:
        """Without the constraints that always hold. A decided set has the one constraint ALWAYS or NEVER."""
        kept: dict[AffineConstraint, None] = {}
        for constraint in set.constraints:
            range = self.interval(constraint.expr)
            if range.high < 0 or (constraint.is_equality and range.low > 0):
                return IntegerSet(set.dims, set.symbols, (NEVER,))
            if range.low < 0 or (constraint.is_equality and range.high > 0):
                kept[AffineConstraint(self.expr(constraint.expr), constraint.is_equality)] = None
        return IntegerSet(set.dims, set.symbols, tuple(kept) or (ALWAYS,))

    def flatten(self, expr: AffineExpr) -> LinearSum:
        """The normal form. It is shared: do not change it."""
        if expr not in self._sums:
            self._sums[expr] = self._flatten(expr)
        return self._sums[expr]

    def _flatten(self, expr: AffineExpr) -> LinearSum:
        if isinstance(expr, AffineConstant):
            return LinearSum({}, expr.value)
        if not isinstance(expr, AffineBinary):
            return self._atom(expr)
        if expr.operator == "+":
            total = LinearSum()
            for summand in expr.summands():
                total.add(self.flatten(summand))
            return self._rejoin(total)
        lhs, rhs = self.flatten(expr.lhs), self.flatten(expr.rhs)
        if expr.operator == "*":
            return self._product(lhs, rhs)
        if not rhs.terms and rhs.constant > 0 and Interval.point(rhs.constant).fits:
            return self._divide(expr.operator, lhs, rhs.constant)
        # A literal divisor below 1 is refused when lowered, even in code that never runs, so none may appear.
        divisor = rhs.to_expr() if rhs.terms or rhs.constant > 0 else expr.rhs
        return self._atom(combine(expr.operator, lhs.to_expr(), divisor))

    def _atom(self, atom: AffineExpr) -> LinearSum:
        value = atom.value if isinstance(atom, AffineConstant) else self._atom_range(atom).constant
        return LinearSum({atom: 1}) if value is None else LinearSum({}, value)

    def _product(self, lhs: LinearSum, rhs: LinearSum) -> LinearSum:
        if not lhs.terms or not rhs.terms:
            return LinearSum().add(lhs, rhs.constant) if lhs.terms else LinearSum().add(rhs, lhs.constant)
        factors, coefficient = [], 1
        for side in (lhs, rhs):
            if len(side.terms) == 1 and not side.constant:
                ((atom, factor),) = side.terms.items()
                factors.append(atom)
                coefficient *= factor
            else:
                factors.append(side.to_expr())
        factors.sort(key=lambda factor: (factor.is_symbolic, atom_order(factor)))
        return LinearSum().add(self._atom(AffineBinary("*", *factors)), coefficient)

    def _divide(self, operator: AffineOperator, dividend: LinearSum, divisor: int) -> LinearSum:
        if divisor == 1:
            return LinearSum() if operator == "mod" else dividend
        if (merged := self._merge_divisions(operator, dividend, divisor)) is not None:
            return merged
        # Wrap-around changes a value by a power of two, which a smaller one divides.
        ignores_wrap = operator == "mod" and divisor.bit_count() == 1
        if ignores_wrap or self._is_exact(dividend):
            quotient, rest = dividend.split(divisor)
            rounding = "ceildiv" if operator == "ceildiv" else "floordiv"
            carry = _DIVIDE[rounding](self._exact_range(rest), Interval.point(divisor)).constant
            if carry is not None:
                whole = LinearSum({}, carry)
                return rest.add(whole, -divisor) if operator == "mod" else quotient.add(whole)
            if (quotient.terms or quotient.constant) and (ignores_wrap or self._is_exact(rest)):
                divided = self._divide(operator, rest, divisor)
                return divided if operator == "mod" else quotient.add(divided)
            common = math.gcd(divisor, dividend.constant, *dividend.terms.values())
            if common > 1 and operator != "mod":
                return self._divide(operator, dividend.split(common)[0], divisor // common)
        return self._atom(combine(operator, dividend.to_expr(), divisor))

    def _merge_divisions(self, operator: AffineOperator, dividend: LinearSum, divisor: int) -> LinearSum | None:
        """`x mod 8 mod 4` is `x mod 4`, and `x floordiv 2 floordiv 3` is `x floordiv 6`."""
        inner = dividend.atom
        if not isinstance(inner, AffineBinary) or (first := _divisor(inner, operator)) is None:
            return None
        if operator == "mod":
            return None if first % divisor else self._divide(operator, self.flatten(inner.lhs), divisor)
        both = first * divisor
        return self._divide(operator, self.flatten(inner.lhs), both) if Interval.point(both).fits else None

    def _rejoin(self, total: LinearSum) -> LinearSum:
        """Applies `(x floordiv c) * c + x mod c == x` wherever that removes terms."""
        pending = list(total.terms)
        while pending:
            atom = pending.pop()
            if not isinstance(atom, AffineBinary) or (divisor := _divisor(atom, "floordiv")) is None:
                continue
            times, left_over = divmod(total.terms.get(atom, 0), divisor)
            if left_over or not times:
                continue
            dividend, remainder = self.flatten(atom.lhs), self.flatten(atom.lhs % divisor)
            if _has_multiple(total, remainder, times) or _has_multiple(total, dividend, -times):
                del total.terms[atom]
                total.add(dividend, times).add(remainder, -times)
                pending += dividend.terms
        return total

    def _is_exact(self, sum: LinearSum) -> bool:
        """Whether computing the sum cannot wrap."""
        return self._no_overflow or sum.atom is not None or self._exact_range(sum).fits

    def _range(self, sum: LinearSum) -> Interval:
        return self._exact_range(sum) if self._is_exact(sum) else ANY_INDEX

    def _exact_range(self, sum: LinearSum) -> Interval:
        low = high = sum.constant
        for atom, coefficient in sum.terms.items():
            range = self._atom_range(atom)
            low += coefficient * (range.low if coefficient > 0 else range.high)
            high += coefficient * (range.high if coefficient > 0 else range.low)
        return Interval(low, high)

    def _atom_range(self, atom: AffineExpr) -> Interval:
        if isinstance(atom, AffineBinary) and atom not in self._ranges:
            lhs, rhs = self.interval(atom.lhs), self.interval(atom.rhs)
            if atom.operator != "*":
                self._ranges[atom] = _DIVIDE[atom.operator](lhs, rhs)
            else:
                self._ranges[atom] = lhs * rhs if self._no_overflow else (lhs * rhs).wrapped()
        return self._ranges.get(atom, ANY_INDEX)


def _divisor(atom: AffineBinary, operator: AffineOperator) -> int | None:
    """The atom's divisor, if the atom is this kind of division by a positive constant that fits any index."""
    is_kind = atom.operator == operator
    return atom.rhs.value if is_kind and isinstance(atom.rhs, AffineConstant) and 0 < atom.rhs.value < 2**31 else None


def _has_multiple(total: LinearSum, part: LinearSum, factor: int) -> bool:
    return bool(part.terms) and all(total.terms.get(atom) == each * factor for atom, each in part.terms.items())
