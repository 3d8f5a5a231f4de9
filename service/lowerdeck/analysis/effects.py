"""Whether an op may be removed, and whether values may be moved into it."""

from __future__ import annotations

import functools

from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.cfg import reverse_postorder
from lowerdeck.ir.interfaces import RegionBranch
from lowerdeck.ir.operation import Effect, Operation, Region


def is_observable(op: Operation) -> bool:
    """Whether the program can tell that the op ran, other than by its results or through the ops inside it."""
    if op.is_symbol or isinstance(op, ReturnLike):  # an llvm.return may leave from inside a region
        return True
    return _changes_memory(op.effects) or any(map(_has_cycle, op.regions))


def is_trivially_dead(op: Operation) -> bool:
    """Unused and unobservable. Control flow does not count, as asking at each level of a nest would be quadratic."""
    if not op.results or isinstance(op, RegionBranch) or any(result.uses for result in op.results):
        return False
    return not op.is_terminator and not any(map(is_observable, op.walk()))


def is_pure(op: Operation) -> bool:
    """Whether the op's results depend only on the values that it uses, and it has no observable effect."""
    return all(
        (inner.effects in (Effect.NONE, Effect.NESTED) or (inner is not op and inner.is_speculatable()))
        and not is_observable(inner)
        for inner in op.walk()
    )


@functools.cache
def _changes_memory(effects: Effect) -> bool:
    return bool(effects & (Effect.WRITE | Effect.FREE))


def _has_cycle(region: Region) -> bool:
    """Whether the CFG has a cycle. It may never terminate, so removing it could change behaviour."""
    if region.first is region.last:
        return False
    position = {block: index for index, block in enumerate(reverse_postorder(region))}
    return any(position[successor] <= index for block, index in position.items() for successor in block.successors)


def may_be_isolated(op: Operation) -> bool:
    """Whether the op may be isolated from above: its regions cannot use outer values."""
    return op.is_isolated or not op.is_registered
