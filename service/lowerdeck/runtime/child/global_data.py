"""Memory for the globals whose bytes are kept apart from the code: sent with a request, or mapped from an image."""

from __future__ import annotations

import ctypes
import mmap
import os
import socket
from collections.abc import Sequence

from lowerdeck.runtime import protocol
from lowerdeck.runtime.child.confinement import libc
from lowerdeck.runtime.child.memory import private_memory
from lowerdeck.runtime.huge_pages import FAILED, map_aligned
from lowerdeck.runtime.image_file import HEADER, Section, extent, place_globals


class GlobalMemory:
    """Two private mappings: a read-only one for the constants, and a writable one for the variables."""

    def __init__(self, channel: socket.socket, rows: Sequence[tuple[str, bool, int]], sizes: Sequence[int]) -> None:
        """Reads one blob for each row."""
        offsets, ends = place_globals(rows, sizes)
        self._mappings = {is_constant: private_memory(end) for is_constant, end in ends.items()}
        starts = {key: ctypes.addressof(ctypes.c_char.from_buffer(each)) for key, each in self._mappings.items()}
        self.addresses: dict[str, int] = {}
        for (name, is_constant, _), offset, size in zip(rows, offsets, sizes, strict=True):
            protocol.read_into(channel, memoryview(self._mappings[is_constant])[offset : offset + size])
            self.addresses[name] = starts[is_constant] + offset
        if True in ends and libc.mprotect(ctypes.c_void_p(starts[True]), ctypes.c_size_t(ends[True]), mmap.PROT_READ):
            raise MemoryError


class MappedImage:
    """A private mapping, so a page is shared with other runs until this one writes to it."""

    def __init__(self, descriptor: int) -> None:
        """Closes the descriptor. It reads nothing, so it is safe before the process is confined."""
        flags = mmap.MAP_POPULATE  # so that the call does not fault the weights in
        self._start = map_aligned(descriptor, os.fstat(descriptor).st_size, flags=flags)
        os.close(descriptor)

    def read(self, section: Section) -> bytes:
        return ctypes.string_at(*self._extent(section))

    def globals(self, rows: Sequence[tuple[str, bool, int]], offsets: Sequence[int]) -> dict[str, int]:
        """The address of each. This makes the variables writable."""
        (constants, _), (variables, size) = self._extent(Section.CONSTANTS), self._extent(Section.VARIABLES)
        if size and libc.mprotect(ctypes.c_void_p(variables), ctypes.c_size_t(size), mmap.PROT_READ | mmap.PROT_WRITE):
            raise MemoryError
        placed = zip(rows, offsets, strict=True)
        return {name: (constants if is_constant else variables) + offset for (name, is_constant, _), offset in placed}

    def _extent(self, section: Section) -> tuple[int, int]:
        if self._start == FAILED:
            raise MemoryError
        offset, size = extent(ctypes.string_at(self._start, HEADER.size), section)
        return self._start + offset, size
