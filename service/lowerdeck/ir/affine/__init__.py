"""Affine expressions, maps and sets, and their algebra."""

from lowerdeck.ir.affine.expressions import (
    DIVISIONS,
    AffineBinary,
    AffineConstant,
    AffineDim,
    AffineExpr,
    AffineOperator,
    AffineSymbol,
    combine,
    spell_with,
)
from lowerdeck.ir.affine.intervals import ANY_INDEX, Interval
from lowerdeck.ir.affine.linear import LinearSum
from lowerdeck.ir.affine.maps import AffineConstraint, AffineMap, IntegerSet, dim_exprs, symbol_exprs
from lowerdeck.ir.affine.simplifier import ALWAYS, NEVER, Simplifier

__all__ = [
    "ALWAYS",
    "ANY_INDEX",
    "DIVISIONS",
    "NEVER",
    "AffineBinary",
    "AffineConstant",
    "AffineConstraint",
    "AffineDim",
    "AffineExpr",
    "AffineMap",
    "AffineOperator",
    "AffineSymbol",
    "IntegerSet",
    "Interval",
    "LinearSum",
    "Simplifier",
    "combine",
    "dim_exprs",
    "spell_with",
    "symbol_exprs",
]
