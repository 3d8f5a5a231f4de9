"""How far a vector op may be unrolled."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from lowerdeck.dialects.vector.elements import MAX_ELEMENTS
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.location import Location

MAX_ROWS = 4096  # a row is a run along the last dimension
MAX_STEPS = 1 << 14  # operations on rows, in one reduction or contraction
MAX_TERMS = 1 << 21  # the lanes of all those operations
MAX_RANK = 64


def limit(amount: int, most: int, noun: str, loc: Location) -> None:
    if amount > most:
        message = f"this op would be unrolled over {amount} {noun}, past the fixed limit of {most}"
        raise LimitExceeded(message, loc, hint="loop over smaller vectors")


def limit_shape(shape: Sequence[int], loc: Location) -> None:
    limit(len(shape), MAX_RANK, "dimensions", loc)
    limit(math.prod(shape[:-1]), MAX_ROWS, "rows", loc)
    limit(math.prod(shape), MAX_ELEMENTS, "elements", loc)


def is_quick_to_assemble(parts: int, shape: Sequence[int]) -> bool:
    """Whether to build a vector by so many insertions. LLVM copies all the rows for each."""
    return parts <= MAX_ROWS and parts * math.prod(shape[:-1]) <= 1 << 16


def positions(shape: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Every index into the shape, in row-major order."""
    return itertools.product(*map(range, shape))
