"""Argument buffers, and memref descriptors read from the program's memory."""

from __future__ import annotations

import ctypes
import mmap
import struct
from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.runtime.protocol import MAX_RANK, POINTER_BYTES, Pointer

_INDEX_FORMATS = {8: "b", 16: "h", 32: "i", 64: "q"}
_ADDRESS = struct.Struct("=Q")


class BadDescriptor(Exception):
    """What should be a memref descriptor cannot be one."""


class Descriptor(NamedTuple):
    aligned: int
    offset: int
    sizes: Sequence[int]
    strides: Sequence[int]

    @staticmethod
    def ranked(address: int, rank: int, index_width: int = 64) -> Descriptor:
        if not 0 <= rank <= MAX_RANK:
            raise BadDescriptor(f"its rank is {rank}")
        aligned, offset, *extents = read(address + POINTER_BYTES, f"=Q{1 + 2 * rank}{_INDEX_FORMATS[index_width]}")
        if any(size < 0 for size in extents[:rank]):
            raise BadDescriptor(f"its sizes are {extents[:rank]}")
        return Descriptor(aligned, offset, extents[:rank], extents[rank:])

    @staticmethod
    def unranked(address: int, index_width: int = 64) -> Descriptor:
        rank, ranked = read(address, f"@{_INDEX_FORMATS[index_width]}P")
        return Descriptor.ranked(ranked, rank, index_width)


def read(address: int, layout: str) -> tuple[int, ...]:
    """A bad address is a segfault, as it would be in the program."""
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


class Arena:
    """The call frame and the argument buffers. Each starts on a page, and has a spare page on either side."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._offsets = []
        self.size = mmap.PAGESIZE
        for size in sizes:
            self._offsets.append(self.size)
            self.size += size + -size % mmap.PAGESIZE + mmap.PAGESIZE
        try:
            self._memory = mmap.mmap(-1, self.size, flags=mmap.MAP_PRIVATE)
        except OSError:
            raise MemoryError from None
        self.start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        whole = memoryview(self._memory)
        self.segments = [whole[offset : offset + size] for offset, size in zip(self._offsets, sizes, strict=True)]

    def address(self, segment: int) -> int:
        return self.start + self._offsets[segment]

    def store(self, pointer: Pointer) -> None:
        target = (self.address(pointer.target) + pointer.target_offset) % 2**64
        _ADDRESS.pack_into(self.segments[pointer.holder], pointer.offset, target)
