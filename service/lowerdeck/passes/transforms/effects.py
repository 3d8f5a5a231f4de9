"""What the transforms need to know about an op's effects."""

from __future__ import annotations

import functools

from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.cfg import reverse_postorder
from lowerdeck.ir.operation import Effect, Operation, Region


def may_be_noticed(op: Operation) -> bool:
    """Whether the program can tell that the op ran, other than by its results or through the ops inside it."""
    if op.is_symbol or isinstance(op, ReturnLike):  # an llvm.return may leave from inside a region
        return True
    return _changes_memory(op.effects) or any(map(_has_cycle, op.regions))


@functools.cache
def _changes_memory(effects: Effect) -> bool:
    return bool(effects & (Effect.WRITE | Effect.FREE))


def _has_cycle(region: Region) -> bool:
    """A cycle of branches may never end, and removing it would make the program go on."""
    if region.first is region.last:
        return False
    position = {block: index for index, block in enumerate(reverse_postorder(region))}
    return any(position[successor] <= index for block, index in position.items() for successor in block.successors)


def may_be_isolated(op: Operation) -> bool:
    """Whether values from outside must stay out of the op's regions, for all we know."""
    return op.is_isolated or not op.is_registered
