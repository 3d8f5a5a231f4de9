"""Starts the thread pool of threads.ll. That must happen before the process is confined, which forbids new threads."""

from __future__ import annotations

import ctypes
import mmap
import platform
import signal
import threading
from collections.abc import Mapping

from lowerdeck.codegen.abi import TASK_RUNNER, TASK_STACK_BYTES
from lowerdeck.runtime.child.confinement import libc

_SEATS = 256  # as in threads.ll
_SIGNAL_STACK_BYTES = _GUARD_BYTES = 2**16
_THREAD_BYTES = _SIGNAL_STACK_BYTES + _GUARD_BYTES + TASK_STACK_BYTES
_MEMORY_PER_STACK = 16  # The stacks take at most a sixteenth of the memory limit.
_ATTRIBUTES_BYTES = 128  # at least a pthread_attr_t
# The hint that a thread is spinning, and the number of the futex system call.
_BY_PROCESSOR = {"x86_64": ("@llvm.x86.sse2.pause()", 202), "aarch64": ("@llvm.aarch64.hint(i32 1)", 98)}

_ptr, _size = ctypes.c_void_p, ctypes.c_size_t


class SignalStack(ctypes.Structure):
    _fields_ = (("start", _ptr), ("flags", ctypes.c_int), ("size", _size))


class _Seat(ctypes.Structure):
    _fields_ = (("state", ctypes.c_int64 * 2), ("signal_stack", SignalStack), ("rest", ctypes.c_int64 * 11))


def processor_definitions() -> str:
    """The LLVM IR that threads.ll needs for this host."""
    hint, futex = _BY_PROCESSOR[platform.machine()]
    relax = f"define internal void @relax() {{ call void {hint} ret void }}"
    return f"{relax}\n@futex_call = private constant i64 {futex}"


class ThreadPool:
    def __init__(self, native: Mapping[str, int]) -> None:
        self._native = native
        self.run_tasks = ctypes.CFUNCTYPE(None, _ptr, _ptr, ctypes.c_int64)(native[TASK_RUNNER])
        self.finish_tasks = ctypes.CFUNCTYPE(None)(native["finish_tasks"])
        libc.pthread_key_create(_ptr(native["member_key"]), None)
        _size.from_address(native["first_thread"]).value = threading.get_ident()
        self.size = 1
        """Counts the program's own thread."""

    def start(self, threads: int, memory_bytes: int) -> None:
        """Starts as many as the memory limit and the system allow. They sleep until there are tasks."""
        wanted = min(threads, _SEATS, 1 + memory_bytes // (_MEMORY_PER_STACK * _THREAD_BYTES)) - 1
        if not wanted:
            return
        self._stacks = mmap.mmap(-1, wanted * _THREAD_BYTES, flags=mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._stacks))
        (ctypes.c_uint64 * 2).from_address(self._native["task_stack_range"])[:] = [start, len(self._stacks)]
        # The run's timer is for the program's own thread, which is never idle.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        while self.size <= wanted and self._start_thread(start + (self.size - 1) * _THREAD_BYTES):
            self.size += 1
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        ctypes.CFUNCTYPE(None, ctypes.c_int32)(self._native["await_start"])(self.size - 1)

    def use(self, threads: int) -> None:
        """From now on, tasks run on at most this many."""
        self.size = ctypes.c_int32.from_address(self._native["thread_count"]).value = min(threads, self.size)

    def follow(self, core_share: int) -> None:
        """Keep to the `CoreShare` with this descriptor. The mapping is private, so that no child can change it."""
        self._share = mmap.mmap(core_share, 0, flags=mmap.MAP_PRIVATE)
        _ptr.from_address(self._native["core_share"]).value = ctypes.addressof(ctypes.c_char.from_buffer(self._share))

    def _start_thread(self, memory: int) -> bool:
        """Its memory holds a stack for signals, a guard, and its own stack."""
        guard = memory + _SIGNAL_STACK_BYTES
        seat = (_Seat * _SEATS).from_address(self._native["seats"])[self.size]
        seat.signal_stack = SignalStack(memory, 0, _SIGNAL_STACK_BYTES)
        libc.mprotect(_ptr(guard), _size(_GUARD_BYTES), 0)
        attributes, thread = ctypes.create_string_buffer(_ATTRIBUTES_BYTES), _ptr()
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstack(attributes, _ptr(guard + _GUARD_BYTES), _size(TASK_STACK_BYTES))
        return not libc.pthread_create(ctypes.byref(thread), attributes, _ptr(self._native["serve"]), _ptr(self.size))
