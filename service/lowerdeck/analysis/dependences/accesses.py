"""The accesses to memory that ops make."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lowerdeck.dialects import affine, linalg, memref
from lowerdeck.ir.interfaces import ElementAccess, IndexedAccess
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.types import TensorType

_TOUCHES = Effect.READ | Effect.WRITE | Effect.FREE


class Access(NamedTuple):
    op: Operation
    buffer: Value | None  # None: any memory, and the program's output
    writes: bool  # freeing counts as writing

    def __str__(self) -> str:
        name = f"'{self.op.full_name}'"
        return name if self.buffer is None else f"{name} of {self.buffer.name or 'a buffer'}"


def accesses_in(*ops: Operation) -> list[Access]:
    """Those of the ops and of all that is inside them, in the order of the text."""
    return [access for op in ops for inner in op.walk() for access in own_accesses(inner)]


def without_repeats(accesses: Sequence[Access]) -> list[Access]:
    """One of each set of accesses that touch the same elements in the same iterations."""

    def key(access: Access) -> Hashable:
        op = access.op
        if not isinstance(op, IndexedAccess):
            return access
        return op.parent, access.buffer, access.writes, op.subscript_map, tuple(op.index_operands), op.moved.type

    return list({key(access): access for access in accesses}.values())


def own_accesses(op: Operation) -> list[Access]:
    effects = op.effects
    if effects is Effect.NONE:
        return []
    if isinstance(op, ElementAccess) and isinstance(op, IndexedAccess):  # the usual case, which must be quick
        return [Access(op, op.accessed.value, effects is Effect.WRITE)]
    if not effects & _TOUCHES or isinstance(op, affine.PrefetchOp | memref.PrefetchOp):
        return []
    if isinstance(op, linalg.Structured) or (op.signature.effects and effects is not Effect.UNKNOWN):
        found = [
            Access(op, operand, bool(effect & (Effect.WRITE | Effect.FREE)))
            for position, operand in enumerate(op.operands)
            if (effect := op.effect_on(position)) & _TOUCHES and not isinstance(operand.type, TensorType)
        ]
        if found or any(isinstance(type, TensorType) for type in op.operand_types):
            return found
    return [Access(op, None, bool(effects & (Effect.WRITE | Effect.FREE)))]
