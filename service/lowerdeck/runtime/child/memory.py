"""Argument buffers, and memref descriptors read from the program's memory."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import struct
from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.codegen import abi
from lowerdeck.runtime.huge_pages import HUGE_PAGE_BYTES
from lowerdeck.runtime.protocol import MAX_RANK, Pointer

_ADDRESS = struct.Struct("=Q")


class BadDescriptor(Exception):
    """The memory does not hold a valid memref descriptor."""


class Descriptor(NamedTuple):
    aligned: int
    offset: int
    sizes: Sequence[int]
    strides: Sequence[int]

    @staticmethod
    def ranked(address: int, rank: int, index_width: int = 64) -> Descriptor:
        if not 0 <= rank <= MAX_RANK:
            raise BadDescriptor(f"its rank is {rank}")
        scalars = read(address, abi.DescriptorLayout(rank, index_width).format.format)
        sizes, strides = map(list, abi.split_extents(scalars, rank))
        if any(size < 0 for size in sizes):
            raise BadDescriptor(f"its sizes are {sizes}")
        return Descriptor(scalars[abi.ALIGNED], scalars[abi.OFFSET], sizes, strides)

    @staticmethod
    def unranked(address: int, index_width: int = 64) -> Descriptor:
        scalars = read(address, abi.DescriptorLayout(None, index_width).format.format)
        return Descriptor.ranked(scalars[abi.RANKED], scalars[abi.RANK], index_width)


def read(address: int, layout: str) -> tuple[int, ...]:
    """Unpack a `struct` format from memory. A bad address segfaults, as it would in the program."""
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def private_memory(size: int, *, prefers_huge_pages: bool = True) -> mmap.mmap:
    try:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError from None
    if prefers_huge_pages and size >= HUGE_PAGE_BYTES:
        with contextlib.suppress(OSError):  # The kernel may have none.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


class Arena:
    """The call frame and the argument buffers. Each starts on a page, and has a spare page on either side."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._offsets = []
        self.size = mmap.PAGESIZE
        for size in sizes:
            self._offsets.append(self.size)
            self.size += size + -size % mmap.PAGESIZE + mmap.PAGESIZE
        self._memory = private_memory(self.size)
        self.start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        whole = memoryview(self._memory)
        self.segments = [whole[offset : offset + size] for offset, size in zip(self._offsets, sizes, strict=True)]

    def address(self, segment: int) -> int:
        return self.start + self._offsets[segment]

    def store(self, pointer: Pointer) -> None:
        target = (self.address(pointer.target) + pointer.target_offset) % 2**64
        _ADDRESS.pack_into(self.segments[pointer.holder], pointer.offset, target)
