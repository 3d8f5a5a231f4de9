"""Memory for the globals whose contents arrive as bytes, apart from the code."""

from __future__ import annotations

import ctypes
import mmap
import socket
from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.runtime import protocol
from lowerdeck.runtime.child.confinement import libc


class _Global(NamedTuple):
    name: str
    is_constant: bool
    alignment: int
    size: int


class GlobalMemory:
    """Two private mappings: a read-only one for the constants, and a writable one for the variables."""

    def __init__(self, channel: socket.socket, rows: Sequence[tuple[str, bool, int]], sizes: Sequence[int]) -> None:
        """Reads one blob for each row: a name, whether it is constant, and an alignment of at most a page."""
        listed = [_Global(*row, size) for row, size in zip(rows, sizes, strict=True)]
        offsets, ends = [], {each.is_constant: 0 for each in listed}
        for each in listed:
            offsets.append(ends[each.is_constant] + -ends[each.is_constant] % each.alignment)
            ends[each.is_constant] = offsets[-1] + each.size
        try:
            flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
            self._mappings = {is_constant: mmap.mmap(-1, end, flags=flags) for is_constant, end in ends.items()}
        except OSError:
            raise MemoryError from None
        starts = {key: ctypes.addressof(ctypes.c_char.from_buffer(each)) for key, each in self._mappings.items()}
        self.addresses: dict[str, int] = {}
        for each, offset in zip(listed, offsets, strict=True):
            protocol.read_into(channel, memoryview(self._mappings[each.is_constant])[offset : offset + each.size])
            self.addresses[each.name] = starts[each.is_constant] + offset
        if True in ends and libc.mprotect(ctypes.c_void_p(starts[True]), ctypes.c_size_t(ends[True]), mmap.PROT_READ):
            raise MemoryError
