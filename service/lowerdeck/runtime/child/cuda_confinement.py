"""Confinement under which NVIDIA's driver still works.

The driver opens files for as long as it runs, and has threads of its own. So Landlock restricts file access before a
second thread exists, and then a wider seccomp filter than usual is applied to all threads at once.
"""

from __future__ import annotations

import ctypes
import errno
import glob
import os
import re
import struct
from pathlib import Path
from types import ModuleType

from lowerdeck.runtime.child.confinement import ALLOWED, Unavailable, libc

# From linux/landlock.h. These calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _READ_FILE, _READ_DIRECTORY = 2, 4, 8
_RIGHTS_OF_VERSION_1 = 2**13 - 1
_PR_SET_NO_NEW_PRIVS, _PR_SET_NAME = 38, 15
_CLONE_THREAD = 0x10000
# The type byte of a request: the driver's is F, its unified memory's is 0 (or 7 or 8), and that of WSL's /dev/dxg is G.
_IOCTL_KINDS = (ord("F"), 0, 7, 8, ord("G"))

# The driver names its threads by writing to /proc/self/task, and does not start if it cannot.
_WRITABLE = ("/dev/nvidia*", "/dev/dxg", "/dev/null", "/proc/self/task")
_READABLE = (
    *("/usr/lib*", "/lib*", "/etc/ld.so.cache", "/dev/urandom", "/sys", "/proc/self", "/proc/driver/nvidia*"),
    *("/proc/cpuinfo", "/proc/meminfo", "/proc/devices", "/proc/modules", "/proc/sys/vm"),
)
_DRIVER_NEEDS = (
    # Its devices, and the libraries that it loads late, such as its PTX compiler.
    *("mmap", "madvise", "mbind", "get_mempolicy", "set_mempolicy", "close", "lseek", "pread64"),
    *("fstat", "newfstatat", "statx", "stat", "access", "readlink", "getdents64", "memfd_create", "ftruncate"),
    # Its threads.
    *("rseq", "set_robust_list", "rt_sigaction", "poll", "ppoll", "eventfd2", "pipe2", "sched_yield", "nanosleep"),
    *("clock_nanosleep", "sched_getaffinity", "sched_get_priority_max", "sched_get_priority_min", "getcpu"),
    *("getrandom", "getuid", "geteuid", "getrusage", "uname"),
)


def restrict_files() -> None:
    """From here on, this thread and those that it starts can open only what the driver needs."""
    if libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _GET_VERSION) < 1:
        raise Unavailable("the cuda device needs Landlock (Linux 5.13), and this kernel has none or has it turned off")
    # The driver's other libraries lie beside the one that is loaded.
    homes = re.findall(r" (/.*)/libcuda\.so", Path("/proc/self/maps").read_text())
    handled = struct.pack("=Q", _RIGHTS_OF_VERSION_1)
    ruleset = _checked(libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0))
    for patterns, rights in (((*_READABLE, *map(glob.escape, homes)), 0), (_WRITABLE, _WRITE_FILE)):
        for path in (path for pattern in patterns for path in glob.glob(pattern) if os.path.exists(path)):
            descriptor = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", rights | _READ_FILE | _READ_DIRECTORY * os.path.isdir(path), descriptor)
            _checked(libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0))
            os.close(descriptor)
    _checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _checked(libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _checked(result: int) -> int:
    if result < 0:
        raise Unavailable(f"the kernel refused a Landlock rule ({os.strerror(ctypes.get_errno())})")
    return result


def restrict_system_calls(seccomp: ModuleType) -> None:
    """Installs the seccomp filter. Any other call returns an error, since the driver may try one and tolerate that."""
    try:
        rules, argument = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM)), seccomp.Arg
        rules.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
        rules.set_attr(seccomp.Attr.CTL_TSYNC, 1)
        for name in (*ALLOWED, *_DRIVER_NEEDS):
            rules.add_rule(seccomp.ALLOW, name)
        # Early Landlock lets a file that may only be read be truncated as it is opened.
        for mask, value in ((os.O_TRUNC, 0), (os.O_ACCMODE, os.O_WRONLY)):
            rules.add_rule(seccomp.ALLOW, "openat", argument(2, seccomp.MASKED_EQ, mask, value))
        # Not F_SETOWN, FIOSETOWN or the like, with which a descriptor can be made to signal another process.
        for command in range(8):
            rules.add_rule(seccomp.ALLOW, "fcntl", argument(1, seccomp.EQ, command))
        for kind in _IOCTL_KINDS:
            rules.add_rule(seccomp.ALLOW, "ioctl", argument(1, seccomp.MASKED_EQ, 0xFF00, kind << 8))
        # Threads are allowed, and processes are not. libc falls back from clone3, whose flags a filter cannot see.
        rules.add_rule(seccomp.ALLOW, "clone", argument(0, seccomp.MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD))
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
        rules.add_rule(seccomp.ALLOW, "prctl", argument(0, seccomp.EQ, _PR_SET_NAME))
        rules.add_rule(seccomp.ALLOW, "tgkill", argument(0, seccomp.EQ, os.getpid()))
        rules.load()
    except OSError as error:
        raise Unavailable(f"the kernel refused a seccomp filter ({error})") from None
