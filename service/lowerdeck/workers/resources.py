"""The memory and the lifetime of a process that compiles."""

import ctypes
import fcntl
import gc
import os
import platform
import resource
import signal
import sys
from functools import cache

# NumPy's BLAS would reserve address space for a thread on every core, and nothing here multiplies matrices with it.
SINGLE_THREADED = {"OPENBLAS_NUM_THREADS": "1"}
_M_TOP_PAD = -2
MOST_KEPT_BYTES = 192 << 20
PR_SET_DUMPABLE = 4


def limit_memory(size: int) -> None:
    """Cap the address space. Only Linux enforces such a cap."""
    if sys.platform == "linux":
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (size if hard == resource.RLIM_INFINITY else min(size, hard), hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def hide_memory() -> None:
    """Make this process non-dumpable, so that a compromised worker of the same user cannot read its secrets."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)


def keep_freed_memory(size: int = MOST_KEPT_BYTES) -> None:
    """Have glibc keep this much for reuse. Page faults are most of the cost of handling a large array."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TOP_PAD, min(size, MOST_KEPT_BYTES))


def resident_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(os.pread(_statm(), 128, 0).split()[1]) * resource.getpagesize()


@cache
def _statm() -> int:
    """Kept open, since it is read before every reply."""
    return os.open("/proc/self/statm", os.O_RDONLY)


def postpone_garbage_collection() -> None:
    """Most of a job's objects live as long as the job, so looking for garbage while it runs is mostly wasted."""
    gc.set_threshold(2_000_000)


def collect_garbage() -> None:
    """Free the last job's IR, which is cyclic, and exempt the survivors from later collections."""
    gc.collect()
    gc.freeze()


def release_memory() -> None:
    """Give the system what the last job used, including what `keep_freed_memory` would keep."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def die_with(lifeline: int) -> None:
    """Have the kernel kill this process group when the other end of the pipe `lifeline` closes.

    That works however the server ends, and whatever native code we are in at the time. Elsewhere than on Linux, an
    orphaned worker exits when it next waits for a request.
    """
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
