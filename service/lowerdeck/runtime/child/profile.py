"""Starts the sampling of profile.ll, and counts the stacks that it has logged."""

from __future__ import annotations

import ctypes
import signal
import struct
import time
from collections import Counter
from collections.abc import Mapping

from lowerdeck.runtime.child.memory import private_memory
from lowerdeck.runtime.protocol import MAX_STACKS

_SAMPLE = struct.Struct("=16I")
_CAPACITY = 2**17
_LEAST_INTERVAL_S = 250e-6


class _State(ctypes.Structure):
    _fields_ = (
        ("log", ctypes.c_void_p),
        ("capacity", ctypes.c_int64),
        ("taken", ctypes.c_int64),
        ("deadline_ns", ctypes.c_int64),
    )


class Profiler:
    def __init__(self, native: Mapping[str, int]) -> None:
        self._state = _State.from_address(native["profile"])
        self._prepare_unwinder = ctypes.CFUNCTYPE(None)(native["prepare_unwinder"])

    def start(self, timeout_s: float, threads: int) -> None:
        """Sets the run's timer, which now ticks. The first tick after `timeout_s` is the timeout."""
        self._log = private_memory(_CAPACITY * _SAMPLE.size, prefers_huge_pages=False)
        self._prepare_unwinder()
        state = self._state
        state.log, state.capacity = ctypes.addressof(ctypes.c_char.from_buffer(self._log)), _CAPACITY
        state.deadline_ns = time.monotonic_ns() + int(timeout_s * 1e9)
        interval_s = max(_LEAST_INTERVAL_S, timeout_s * threads / _CAPACITY)  # The log lasts for the whole run.
        signal.setitimer(signal.ITIMER_REAL, interval_s, interval_s)

    def stacks(self) -> list[list[int]]:
        """The commonest, each as its count and then its code offsets. Call it once the timer is off."""
        samples = _SAMPLE.iter_unpack(self._log[: min(self._state.taken, _CAPACITY) * _SAMPLE.size])
        counts = Counter(sample[1 : 1 + sample[0]] for sample in samples)
        return [[count, *stack] for stack, count in counts.most_common(MAX_STACKS)]
