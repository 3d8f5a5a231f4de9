"""Resource limits and the system call filter."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import resource
import signal
import struct
import sys
from functools import cache
from types import ModuleType

from lowerdeck.runtime.protocol import STACK_BYTES

libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 1, 4, 38
_SET_MODE_FILTER, _ON_ALL_THREADS, _INSTRUCTION_BYTES = 1, 1, 8
_WORD = struct.Struct("=I")
_OWN_PID = 0x5A6B7C8D  # in the compiled filter, until a child puts its id there
ALLOWED = (
    # The descriptors that the child already holds.
    *("read", "write", "writev", "recvfrom", "sendto"),
    # Its own memory.
    *("brk", "munmap", "mprotect", "mremap", "futex", "sysinfo"),
    # Clocks, the child's own signals, and exiting.
    *("clock_gettime", "gettimeofday", "setitimer", "rt_sigprocmask", "rt_sigreturn", "restart_syscall"),
    *("getpid", "gettid", "exit", "exit_group"),
)
# libc and LLVM try these, and tolerate their failure.
_FAILING = ("fstat", "newfstatat", "statx", "lseek", "ioctl", "getcwd", "rt_sigaction", "getrandom")


class Unavailable(Exception):
    """This machine cannot confine a process."""


def load_seccomp() -> ModuleType:
    if sys.platform != "linux":
        raise Unavailable(f"the sandbox needs Linux, and this is {sys.platform}")
    try:
        import pyseccomp
    except (ImportError, OSError, RuntimeError) as error:
        raise Unavailable(f"libseccomp cannot be loaded ({error}); install the libseccomp2 package") from None
    module: ModuleType = pyseccomp
    return module


def die_with(parent: int) -> None:
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def limit_resources(memory_bytes: int, output_bytes: int, *, with_driver: bool = False) -> None:
    """Sets the rlimits.

    NVIDIA's driver reserves far more address space than it uses, so with it only data is limited.
    """
    libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_DATA if with_driver else resource.RLIMIT_AS, memory_bytes)
    _limit(resource.RLIMIT_STACK, STACK_BYTES)
    # Output goes to files in memory. Writes past this fail, and the one spare byte shows that some did.
    _limit(resource.RLIMIT_FSIZE, output_bytes + 1)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)


def unlimit_address_space() -> None:
    """Undo the worker's own limit, which this process has inherited."""
    _, ceiling = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (ceiling, ceiling))


def _limit(kind: int, wanted: int) -> None:
    _, ceiling = resource.getrlimit(kind)
    value = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
    resource.setrlimit(kind, (value, value))


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def forbid_system_calls(seccomp: ModuleType) -> None:
    """From here on, on every thread, any call that is not listed is not made, and raises SIGSYS."""
    code = compiled_filter(seccomp).replace(_WORD.pack(_OWN_PID), _WORD.pack(os.getpid()))
    program = _Program(len(code) // _INSTRUCTION_BYTES, code)
    install = seccomp.resolve_syscall(seccomp.Arch.NATIVE, "seccomp"), _SET_MODE_FILTER, _ON_ALL_THREADS
    if libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.syscall(*install, ctypes.byref(program)):
        raise Unavailable(f"the kernel refused a seccomp filter ({os.strerror(ctypes.get_errno())})")


@cache
def compiled_filter(seccomp: ModuleType) -> bytes:
    """The fork server compiles it once, since that would be a large part of a short run."""
    try:
        rules = seccomp.SyscallFilter(seccomp.TRAP)
        rules.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
        for name in ALLOWED:
            rules.add_rule(seccomp.ALLOW, name)
        for name in _FAILING:
            rules.add_rule(seccomp.ERRNO(errno.ENOSYS), name)
        # A shared mapping keeps its pages when partly unmapped, which would get round the memory limit.
        sharing = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS
        rules.add_rule(seccomp.ALLOW, "mmap", seccomp.Arg(3, seccomp.MASKED_EQ, sharing, mmap.MAP_ANONYMOUS))
        rules.add_rule(seccomp.ALLOW, "madvise", seccomp.Arg(2, seccomp.EQ, mmap.MADV_HUGEPAGE))
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "madvise", seccomp.Arg(2, seccomp.NE, mmap.MADV_HUGEPAGE))
        rules.add_rule(seccomp.ALLOW, "tgkill", seccomp.Arg(0, seccomp.EQ, _OWN_PID))
        with open(os.memfd_create("filter"), "w+b") as file:
            rules.export_bpf(file)
            file.seek(0)
            return file.read()
    except OSError as error:
        raise Unavailable(f"a seccomp filter cannot be made ({error})") from None


def probe() -> None:
    """Confines this process, and prints the reason if that fails."""
    try:
        forbid_system_calls(load_seccomp())
    except Unavailable as problem:
        print(problem, flush=True)
    os._exit(0)
