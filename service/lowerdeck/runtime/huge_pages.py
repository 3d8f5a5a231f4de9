"""Huge pages for a file in memory. With them a run maps its weights at once, and streams them with few TLB misses."""

from __future__ import annotations

import ctypes
import mmap
from ctypes import c_int, c_size_t, c_ssize_t

HUGE_PAGE_BYTES = 2 * 2**20
FAILED = -1
_MAP_FIXED, _MADV_COLLAPSE = 0x10, 25
_WINDOW_BYTES = 16 * HUGE_PAGE_BYTES  # of the address space, which is limited

_libc = ctypes.CDLL(None)
# Python's own mmap takes no address, and would keep a descriptor of the file.
_map = ctypes.CFUNCTYPE(c_ssize_t, c_size_t, c_size_t, c_int, c_int, c_int, c_size_t)(("mmap", _libc))
_unmap = ctypes.CFUNCTYPE(c_int, c_size_t, c_size_t)(("munmap", _libc))
_advise = ctypes.CFUNCTYPE(c_int, c_size_t, c_size_t, c_int)(("madvise", _libc))


def map_aligned(descriptor: int, size: int, offset: int = 0, flags: int = 0) -> int:
    """The address of a private, read-only mapping that can use the file's huge pages, or FAILED."""
    flags |= mmap.MAP_PRIVATE
    if size < HUGE_PAGE_BYTES:
        return int(_map(0, size, mmap.PROT_READ, flags, descriptor, offset))
    room: int = _map(0, size + HUGE_PAGE_BYTES, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    if room == FAILED:
        return FAILED
    start = room + -room % HUGE_PAGE_BYTES
    _unmap(room, start - room)
    _unmap(start + size, room + HUGE_PAGE_BYTES - start)
    return int(_map(start, size, mmap.PROT_READ, flags | _MAP_FIXED, descriptor, offset))


def gather_into_huge_pages(descriptor: int, size: int) -> None:
    """As far as the kernel can: this needs Linux 6.1, and free huge pages."""
    whole = size - size % HUGE_PAGE_BYTES
    for offset in range(0, whole, _WINDOW_BYTES):
        length = min(_WINDOW_BYTES, whole - offset)
        if (start := map_aligned(descriptor, length, offset)) != FAILED:
            _advise(start, length, _MADV_COLLAPSE)
            _unmap(start, length)
