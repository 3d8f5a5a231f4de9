"""What the lowering, the caller of an entry function and the sandboxed child agree on: above all, memref descriptors.

    ranked     { ptr allocated, ptr aligned, index offset, [rank x index] sizes, [rank x index] strides }
    unranked   { index rank, ptr ranked }

A ranked descriptor of rank 0 has no sizes or strides. A call passes a descriptor as its scalars, in this order.
The child imports this module, so it uses only the standard library.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")

DIVISION_HANDLER = "__divided_by_zero"  # guard-divisions calls it, and the support library defines it
TASK_RUNNER = "__run_tasks"  # llvm-dispatch-tasks calls it, and the thread pool defines it
TASK_STACK_BYTES = 2 * 2**20  # of a thread of the pool
POINTER_BYTES = 8  # on the hosts that run code
ALLOCATED, ALIGNED, OFFSET, SIZES, STRIDES = range(5)
RANK, RANKED = range(2)

_INDEX_CODES = {8: "b", 16: "h", 32: "i", 64: "q"}
INDEX_WIDTHS = tuple(_INDEX_CODES)
"""The index widths for which a descriptor can be read from memory or written to it."""


def ranked_members(pointer: T, index: T, array: Callable[[int, T], T], rank: int) -> tuple[T, ...]:
    """The members of a ranked descriptor, given the caller's notation for a pointer, an index and an array."""
    return (pointer, pointer, index, *[array(rank, index)] * (2 if rank else 0))


def ranked_scalars(pointer: T, index: T, rank: int) -> tuple[T, ...]:
    """The members with the arrays flattened, as a call passes them."""
    members = ranked_members([pointer], [index], lambda size, element: element * size, rank)
    return tuple(scalar for member in members for scalar in member)


def unranked_members(pointer: T, index: T) -> tuple[T, ...]:
    return index, pointer


def split_extents(scalars: Sequence[T], rank: int) -> tuple[Sequence[T], Sequence[T]]:
    """The sizes and the strides among the scalars of a ranked descriptor."""
    return scalars[SIZES : SIZES + rank], scalars[SIZES + rank :]


class DescriptorLayout(NamedTuple):
    """A descriptor in this host's memory. A rank of None means unranked."""

    rank: int | None
    index_width: int = 64

    def _scalars(self, pointer: str, index: str) -> tuple[str, ...]:
        return unranked_members(pointer, index) if self.rank is None else ranked_scalars(pointer, index, self.rank)

    @property
    def _codes(self) -> str:
        return "".join(self._scalars("P", _INDEX_CODES[self.index_width]))

    @property
    def format(self) -> struct.Struct:
        """Packs and unpacks the scalars. Native alignment is LLVM's alignment too."""
        return struct.Struct(self._codes)

    def offset_of(self, scalar: int) -> int:
        """The byte offset of a scalar, such as ALIGNED or RANKED."""
        codes = self._codes
        return struct.calcsize(f"{codes[:scalar]}0{codes[scalar]}")

    @property
    def llvm_scalars(self) -> tuple[str, ...]:
        return self._scalars("ptr", f"i{self.index_width}")

    @property
    def llvm_type(self) -> str:
        members = self.llvm_scalars
        if self.rank is not None:
            members = ranked_members("ptr", f"i{self.index_width}", "[{} x {}]".format, self.rank)
        return f"{{ {', '.join(members)} }}"
