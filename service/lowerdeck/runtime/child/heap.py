"""Sets up the heap for a run, and finds the blocks that a repeated call returned, so that they can be freed.

A returned memref may also be a global, an argument, a view of another result, or a buffer that the first call cached.
So only a block that a repeat allocated, and that is still live, is the caller's to free. The allocator in support.ll
notes such blocks in a hash table. A collision leaves one out, which leaks it and does no other harm.
"""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable
from typing import TypeVar

from lowerdeck.runtime.child.confinement import libc
from lowerdeck.runtime.child.memory import private_memory
from lowerdeck.runtime.child.support import Support

T = TypeVar("T")

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8
_SETTINGS = {
    _M_TRIM_THRESHOLD: -1,  # Freed memory is kept, so that using it again costs no page faults.
    _M_MMAP_THRESHOLD: 32 * 2**20,  # glibc's maximum. heap.ll keeps the larger blocks.
    _M_TOP_PAD: 8 * 2**20,  # The heap grows by several huge pages at a time.
    _M_ARENA_MAX: 1,  # Another arena would take 64 MiB of the memory limit for each thread.
}
_SLOT_BITS, _MULTIPLIER = 20, 0x9E3779B97F4A7C15  # as in support.ll
_BLOCK_ALIGNMENT = 16
_usable_size = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)(("malloc_usable_size", libc))


def tune_allocator() -> None:
    for parameter, value in _SETTINGS.items():
        libc.mallopt(parameter, value)


def with_room(support: Support, allocate: Callable[[], T]) -> T:
    """For an allocation of Python's, which the memory that the program has freed must not crowd out."""
    try:
        return allocate()
    except MemoryError:
        support.make_room()
        return allocate()


class FreshBlocks:
    """Those allocated from now on."""

    def __init__(self, support: Support) -> None:
        memory = with_room(support, lambda: private_memory(8 << _SLOT_BITS, prefers_huge_pages=False))
        self._table = (ctypes.c_uint64 * 2**_SLOT_BITS).from_buffer(memory)
        self._support = support
        support.note_blocks_in(ctypes.addressof(self._table))

    def close(self) -> None:
        self._support.note_blocks_in(None)

    def take(self, start: int) -> bool:
        """Whether a block starts there. If so it is forgotten, since it is about to be freed."""
        is_fresh = start != 0 and self._table[_slot(start)] == start
        if is_fresh:
            self._table[_slot(start)] = 0
        return is_fresh

    def start_of(self, aligned: int) -> int:
        """Of the block that a bare pointer was aligned in, or 0."""
        highest = aligned - aligned % _BLOCK_ALIGNMENT
        for start in range(highest, max(highest - 2 * mmap.PAGESIZE, 0), -_BLOCK_ALIGNMENT):
            if self._table[_slot(start)] == start:
                return start if aligned < start + _usable_size(start) else 0
        return 0


def _slot(address: int) -> int:
    return address * _MULTIPLIER % 2**64 >> (64 - _SLOT_BITS)
