"""Stack allocations, whose lifetime changes when the region around them is inlined."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lowerdeck.ir.interfaces import AllocationLike
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import MemRefType, ScalarType


def _allocates_on_stack(op: Operation) -> bool:
    return isinstance(op, AllocationLike) and op.is_on_stack


def stack_allocations(scope: Operation) -> Iterator[Operation]:
    """The stack allocations in the op that no nested allocation scope owns."""
    pending = [scope]
    while pending:
        for op in pending.pop().children():
            if _allocates_on_stack(op):
                yield op
            if not op.is_allocation_scope:
                pending.append(op)


def owns_stack_allocation(scope: Operation) -> bool:
    return any(stack_allocations(scope))


def stack_elements(op: Operation) -> float:
    """How many scalars the op itself puts on the stack; infinite unless that is plain from its type."""
    if not _allocates_on_stack(op):
        return 0
    type = op.results[0].type
    if not isinstance(type, MemRefType) or type.layout is not None or not isinstance(type.element, ScalarType):
        return math.inf
    return math.prod(math.inf if size is None else max(float(size), 1) for size in type.shape)
