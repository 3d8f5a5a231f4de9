"""isl, with a limit on its work. It is imported on the first question."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineExpr

if TYPE_CHECKING:
    import islpy

T = TypeVar("T")

_MAX_OPERATIONS = 300_000  # isl counts allocations and pivots; a usual question takes a few thousand


@functools.cache
def _context() -> islpy.Context:
    import islpy

    context = islpy.Context()
    context.set_max_operations(_MAX_OPERATIONS)
    return context


def solve(question: Callable[..., T], *relations: str) -> T | None:
    """The answer to a question about relations in isl's notation, or None if it takes too much work."""
    import islpy

    _context().reset_operations()
    try:
        return question(*(islpy.Map.read_from_str(_context(), relation) for relation in relations))
    except islpy.Error:
        return None


@functools.lru_cache(maxsize=4096)
def is_empty(relation: str) -> bool | None:
    return solve(lambda parsed: parsed.is_empty(), relation)


def is_subset(relation: str, other: str) -> bool:
    """False if that is not known."""
    return bool(solve(lambda one, other: one.is_subset(other), relation, other))


def extent(relations: Sequence[str], output: int) -> tuple[AffineExpr, AffineExpr] | None:
    """The least and the greatest value of one output of a union of relations, if each is one function of the inputs."""

    def bounds(*parts: islpy.Map) -> tuple[AffineExpr, AffineExpr] | None:
        union = functools.reduce(lambda one, other: one.union(other), parts).coalesce()
        low, high = (_only_piece(side) for side in (union.dim_min(output), union.dim_max(output)))
        return None if low is None or high is None else (low, high)

    return solve(bounds, *relations)


def _only_piece(function: islpy.PwAff) -> AffineExpr | None:
    pieces = function.coalesce().get_pieces()
    return _floor(pieces[0][1]) if len(pieces) == 1 else None


def _floor(function: islpy.Aff) -> AffineExpr:
    from islpy import dim_type

    denominator = function.get_denominator_val()
    total: AffineExpr = AffineConstant(function.get_constant_val().mul(denominator).to_python())
    for kind in (dim_type.in_, dim_type.div):
        for n in range(function.dim(kind)):
            if factor := function.get_coefficient_val(kind, n).mul(denominator).to_python():
                total += (AffineDim(n) if kind == dim_type.in_ else _floor(function.get_div(n))) * factor
    return total // denominator.to_python()
