"""isl, with a limit on its work. It is imported on the first question."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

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


def solve(relation: str, question: Callable[[islpy.Map], T]) -> T | None:
    """The answer to a question about a relation in isl's notation, or None if it takes too much work."""
    import islpy

    _context().reset_operations()
    try:
        return question(islpy.Map.read_from_str(_context(), relation))
    except islpy.Error:
        return None


@functools.lru_cache(maxsize=4096)
def is_empty(relation: str) -> bool | None:
    return solve(relation, lambda parsed: parsed.is_empty())
