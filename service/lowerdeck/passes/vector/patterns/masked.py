"""Patterns for ops that may be inside a vector.mask."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lowerdeck.dialects import vector
from lowerdeck.dialects.vector.base import Maskable
from lowerdeck.ir.operation import Value
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter
from lowerdeck.rewrite.walk import Replacement

MaskedPattern = Callable[[Any, GreedyRewriter, Value | None], Replacement]


def maskable(pattern: MaskedPattern, *definitions: type[Maskable]) -> GreedyPatterns:
    """The pattern gets the mask around the op, if there is one, and then replaces the whole vector.mask."""
    patterns = GreedyPatterns()

    @patterns.on(*definitions)
    def alone(op: Maskable, rewriter: GreedyRewriter) -> Replacement:
        return None if op.is_masked else pattern(op, rewriter, None)

    @patterns.on(vector.MaskOp)
    def wrapped(op: vector.MaskOp, rewriter: GreedyRewriter) -> Replacement:
        applies = isinstance(op.masked, definitions) and op.passthru is None
        return pattern(op.masked, rewriter, op.mask) if applies else None

    return patterns
