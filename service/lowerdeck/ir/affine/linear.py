"""The normal form of an affine expression: a constant plus multiples of distinct atoms."""

from __future__ import annotations

from dataclasses import dataclass, field

from lowerdeck.ir.affine.expressions import AffineConstant, AffineDim, AffineExpr, AffineSymbol, wrap


@dataclass(slots=True)
class LinearSum:
    """An atom is a dimension, a symbol, a mod, a floordiv, a ceildiv or a product of two non-constants.

    Coefficients wrap at 64 bits and are never zero.
    """

    terms: dict[AffineExpr, int] = field(default_factory=dict)
    constant: int = 0

    @property
    def atom(self) -> AffineExpr | None:
        """The atom that is the whole sum, if there is one."""
        if len(self.terms) != 1 or self.constant:
            return None
        ((atom, coefficient),) = self.terms.items()
        return atom if coefficient == 1 else None

    def add_term(self, atom: AffineExpr, coefficient: int) -> None:
        if total := wrap(self.terms.get(atom, 0) + coefficient):
            self.terms[atom] = total
        else:
            self.terms.pop(atom, None)

    def add(self, other: LinearSum, factor: int = 1) -> LinearSum:
        """Adds in place, and returns this sum."""
        for atom, coefficient in other.terms.items():
            self.add_term(atom, coefficient * factor)
        self.constant = wrap(self.constant + other.constant * factor)
        return self

    def split(self, divisor: int) -> tuple[LinearSum, LinearSum]:
        """`(q, r)` with `self == q * divisor + r`, where `q` has the terms that the divisor divides."""
        whole = abs(self.constant) // divisor * (1 if self.constant > 0 else -1)
        quotient = {atom: factor // divisor for atom, factor in self.terms.items() if factor % divisor == 0}
        rest = {atom: factor for atom, factor in self.terms.items() if factor % divisor}
        return LinearSum(quotient, whole), LinearSum(rest, self.constant - whole * divisor)

    def to_expr(self) -> AffineExpr:
        """Dimensions, symbols, the other atoms and the constant, in one fixed order."""
        expr: AffineExpr = AffineConstant(0)
        for atom in sorted(self.terms, key=atom_order) if len(self.terms) > 1 else self.terms:
            expr += atom * self.terms[atom]
        return expr + self.constant


def atom_order(expr: AffineExpr) -> tuple[bool, int, str]:
    if isinstance(expr, AffineDim | AffineSymbol):
        return False, expr.position + (isinstance(expr, AffineSymbol) << 32), ""
    return True, expr.is_symbolic, expr.text
