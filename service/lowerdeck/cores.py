"""The cores that this machine gives the server, and each running job's share of them."""

from __future__ import annotations

import contextlib
import fcntl
import math
import mmap
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

SHARE_VARIABLE = "LOWERDECK_CORE_SHARE_FD"  # tells a worker which of its descriptors is the `CoreShare`
_SHARE = struct.Struct("=I")


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """Those of the process's affinity mask, within the CPU quota of its cgroup and of each one above."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _quotas(cgroups, membership))])


def _quotas(root: Path, membership: Path) -> Iterator[float]:
    for line in _text(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # versions 1 and 2
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            words = [word for name in files for word in _text(root / controllers / folder / name).split()]
            if len(words) == 2 and all(map(str.isdigit, words)):
                yield int(words[0]) / int(words[1])


def _text(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text()
    return ""


class CoreShare:
    """The cores divided by the jobs in hand, in a file in memory. A run reads it at each parallel loop."""

    def __init__(self, cores: int) -> None:
        self._cores, self._jobs = cores, 0
        self._memory: mmap.mmap | bytearray = bytearray(_SHARE.size)
        self.descriptor: int | None = None
        """None where no program runs."""
        if sys.platform == "linux":
            self.descriptor = os.memfd_create("cores", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC)
            os.ftruncate(self.descriptor, _SHARE.size)
            fcntl.fcntl(self.descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
            self._memory = mmap.mmap(self.descriptor, _SHARE.size)

    @contextlib.contextmanager
    def job(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
        self.descriptor, self._memory = None, bytearray(_SHARE.size)

    def _count(self, change: int) -> None:
        self._jobs += change
        _SHARE.pack_into(self._memory, 0, max(self._cores // max(self._jobs, 1), 1))
