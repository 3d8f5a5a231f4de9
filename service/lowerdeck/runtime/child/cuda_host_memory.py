"""Registers host memory with the cuda device.

A program may register the same memory twice, or views that overlap. The driver refuses an overlap, and a copy that
spans two registrations, so ranges that overlap are registered anew as one.
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from lowerdeck.runtime.child.cuda_driver import Driver
from lowerdeck.runtime.child.utilities import ProgramFault

_REFUSED = {
    "CUDA_ERROR_INVALID_VALUE": ("cuda_error", "memory from gpu.alloc needs no registering"),
    "CUDA_ERROR_NOT_SUPPORTED": ("cuda_error", "some GPUs cannot register a constant: copy it with gpu.memcpy"),
}


class _Range(NamedTuple):
    start: int
    end: int
    owners: set[int]
    """The addresses that the program has registered in it, and not unregistered."""


class HostMemory:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._ranges: list[_Range] = []

    def register(self, address: int, size: int) -> None:
        if not size:
            return
        asked = _Range(address, address + size, {address})
        overlapping = [each for each in self._ranges if each.start < asked.end and asked.start < each.end]
        # Even a range that covers the new one is renewed: its memory may have been freed, and mapped again.
        for each in overlapping:
            self._release(each)
        starts, ends, owners = zip(asked, *overlapping, strict=True)
        merged = _Range(min(starts), max(ends), set().union(*owners))
        try:
            self._pin(merged)
        except ProgramFault:
            if merged == asked:
                raise
            self._pin(asked)  # The rest is no longer mapped.

    def unregister(self, address: int) -> None:
        for each in [each for each in self._ranges if address in each.owners]:
            each.owners.remove(address)
            if not each.owners:
                self._release(each)

    def _pin(self, range: _Range) -> None:
        api = self._driver.api
        flags = api.CU_MEMHOSTREGISTER_DEVICEMAP | api.CU_MEMHOSTREGISTER_READ_ONLY * _is_read_only(range.start)
        self._driver.call("cuMemHostRegister", range.start, range.end - range.start, flags, **_REFUSED)
        self._ranges.append(range)

    def _release(self, range: _Range) -> None:
        self._driver.call("cuCtxSynchronize")  # A kernel in flight may use it.
        self._driver.call("cuMemHostUnregister", range.start)
        self._ranges.remove(range)


def _is_read_only(address: int) -> bool:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, rights, _ = line.split(b" ", 2)
        start, end = (int(bound, 16) for bound in span.split(b"-"))
        if start <= address < end:
            return b"w" not in rights
    return False
