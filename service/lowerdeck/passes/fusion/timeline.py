"""How far down a block a read of a tensor may move.

A tensor never changes, but its buffer may. Moving a read past an update would force a copy, and moving it past a store
to a memref that the tensor was made from would change the result.
"""

from __future__ import annotations

from collections.abc import Iterable

from lowerdeck.analysis.aliasing import Aliasing
from lowerdeck.analysis.effects import is_observable
from lowerdeck.dialects import bufferization
from lowerdeck.ir.operation import Block, Effect, Operation, Value
from lowerdeck.passes.bufferize.empty_tensors import may_overwrite, tensor_uses

_TO_MEMORY = (
    *(bufferization.ToTensorOp, bufferization.ToBufferOp),
    *(bufferization.DeallocTensorOp, bufferization.MaterializeInDestinationOp),
)


def shares_memory(root: Operation) -> bool:
    """Whether a tensor in `root` may be the contents of a memref. In a function alone, any argument may be."""
    is_called = root.parent is not None and not root.is_symbol_table
    return is_called or any(isinstance(op, _TO_MEMORY) for op in root.walk())


def updates_memrefs(root: Operation) -> bool:
    """Whether a memref may show what an op writes to the tensor that was made from it. Fusion would drop that write.

    It does not matter where a tensor is then stored in that memref.
    """
    ops, aliasing = root.walk(), Aliasing()
    stored = {op.dest for op in ops if isinstance(op, bufferization.MaterializeInDestinationOp)}
    lent = {
        op.result for op in ops if isinstance(op, bufferization.ToTensorOp) and op.writable and op.buffer not in stored
    }
    uses = (use for use in tensor_uses(ops) if aliasing.base(use.value) in lent)
    return bool(lent) and any(may_overwrite(use) or Effect.WRITE in use.effect for use in uses)


class Timeline:
    """A snapshot of one block."""

    def __init__(self, block: Block, *, shares_memory: bool) -> None:
        self._aliasing = Aliasing()
        self._positions: dict[Operation, int] = {}
        self._stores: dict[Operation, int] = {}  # how many ops that write memory come before each
        self._updates: dict[Value, list[int]] = {}
        stores = 0
        for position, op in enumerate(block.ops):
            self._positions[op], self._stores[op], inner = position, stores, op.walk()
            stores += shares_memory and any(map(is_observable, inner))
            for use in tensor_uses(inner):
                if may_overwrite(use):
                    self._updates.setdefault(self._aliasing.base(use.value), []).append(position)

    def may_delay(self, tensors: Iterable[Value], op: Operation, until: Operation) -> bool:
        """Whether what `op` reads may be read by the later op `until` instead."""
        first, last = self._positions[op], self._positions[until]
        updates = (position for each in tensors for position in self._updates.get(self._aliasing.base(each), ()))
        return self._stores[op] == self._stores[until] and not any(first < position < last for position in updates)
