"""Builds an if-else from llvm branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.dialects import llvm
from lowerdeck.dialects.branches import Edge
from lowerdeck.ir.operation import Value, types_of
from lowerdeck.passes.conversion.to_llvm.converter import Converter


def when(cv: Converter, condition: Value, build: Callable[[], Sequence[Value]], *otherwise: Value) -> Sequence[Value]:
    """Returns the result of `build` if the condition holds, else `otherwise`. For use in `with_branches`."""
    taken, after = cv.new_block(), cv.new_block(*types_of(otherwise))
    cv.insert(llvm.CondBrOp.on(cv.loc, condition, Edge(taken), Edge(after, otherwise)))
    cv.move_to(taken)
    cv.insert(llvm.BrOp.to(cv.loc, after, build()))
    cv.move_to(after)
    return after.args
