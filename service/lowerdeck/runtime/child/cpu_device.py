"""The cpu device. Every call is synchronous, which is one of the schedules that streams allow."""

from __future__ import annotations

import ctypes
import math
import mmap
import re
import time
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_double, c_int, c_int64, c_uint32, c_uint64
from functools import cached_property
from typing import NoReturn

from lowerdeck.codegen import launches
from lowerdeck.codegen.block_accesses import LEAST_WORK, BlockAccesses, independent_axes
from lowerdeck.codegen.launches import Kernel, Launch, SuspensionPoint, spell
from lowerdeck.runtime.child.confinement import libc
from lowerdeck.runtime.child.gpu import invalid_launch
from lowerdeck.runtime.child.threads import ThreadPool
from lowerdeck.runtime.child.utilities import OutOfMemory, ProgramFault, Utilities

_ALIGNMENT = 256  # as cuMemAlloc's
_STACK_BYTES = 16 * 1024  # as in gpu.ll
_MAX_PRINTED = 32
_MAX_TASKS = 64
_LAUNCH = ctypes.CFUNCTYPE(None, c_uint64, *[c_int] * 6)
_CONVERSION = re.compile(rb"%(?:%|([-+ #0]*(?:\d+|\*)?(?:\.(?:\d+|\*)?)?)(hh|h|ll|l|z)?([cdiouxXpeEfFgGaAs]))?")


class _Slabs(ctypes.Structure):
    """A launch, cut across one axis. On each axis, a task starts at its number times the stride."""

    _fields_ = (("parameters", c_uint64), *((name, c_int * 3) for name in ("grid", "block", "strides", "counts")))


def _cut(accesses: BlockAccesses, launch: Launch, parameters: int) -> tuple[_Slabs, int]:
    """With the count of tasks, which does not depend on the count of threads."""
    grid, block = tuple(launch.grid), tuple(launch.block)
    slabs = _Slabs(parameters, grid, block, (0, 0, 0), grid)
    if math.prod(grid + block) * accesses.work < LEAST_WORK:
        return slabs, 1
    places = zip((c_uint64 * len(accesses.widths)).from_address(parameters), accesses.widths, strict=True)
    numbers = [int.from_bytes(ctypes.string_at(at, width), "little", signed=True) for at, width in places]
    axes = independent_axes(accesses, numbers, grid, block)
    if not axes:
        return slabs, 1
    axis = max(axes, key=lambda each: (min(grid[each], _MAX_TASKS // 4), each))  # the outermost that is long enough
    slabs.strides[axis] = slabs.counts[axis] = thickness = -(-grid[axis] // _MAX_TASKS)
    return slabs, -(-grid[axis] // thickness)


class CpuDevice:
    def __init__(self, modules: Sequence[tuple[str, Sequence[Kernel]]], utilities: Utilities, pool: ThreadPool) -> None:
        """Each module is the fingerprint of its PTX, and its kernels."""
        self._modules, self._pool = modules, pool
        self._loaded: dict[int, int] = {}
        self._functions: list[tuple[Kernel, Callable[..., None]]] = []
        self._running: tuple[Kernel, Launch] | None = None
        self._kernel_ms: float | None = None
        self.symbols = [kernel.symbol for _, kernels in modules for kernel in kernels]
        self.addresses: Mapping[str, int] = {}
        """The address of each of `symbols`, set once the program is compiled."""
        utilities.define("vprintf", c_int, [c_uint64, c_uint64], _print)
        utilities.define("lowerdeck.gpu.assertion_failed", None, [c_uint64, *[c_int] * 6], _assertion_failed)
        utilities.define("lowerdeck.gpu.diverged", None, [c_int] * 7, self._diverged)
        utilities.define("lowerdeck.gpu.stack_exhausted", None, [], _stack_exhausted)
        utilities.define("lowerdeck.gpu.partial_warp", None, [c_uint32], _partial_warp)
        utilities.define("lowerdeck.gpu.misaligned", None, [c_uint64, c_int], _misaligned)
        utilities.define("lowerdeck.gpu.launched_cluster", c_int, [c_int], self._cluster_size)
        utilities.define("lowerdeck.gpu.stacks", c_uint64, [], lambda: ctypes.addressof(self._stacks))

    def load_module(self, code: bytes, address: int, opt_level: int) -> int:
        # Modules with the same PTX still have their own lines and globals. They are loaded in the order of the text.
        if address not in self._loaded:
            wanted, taken = launches.fingerprint(code), set(self._loaded.values())
            matches = [number for number, (fingerprint, _) in enumerate(self._modules) if fingerprint == wanted]
            if not matches:
                message = "the cpu device runs only the kernels that this request lowers, and this is other GPU code"
                raise ProgramFault("unsupported", message, "submit the gpu.module, not its gpu.binary")
            self._loaded[address] = next((number for number in matches if number not in taken), matches[0])
        return self._loaded[address]

    def get_function(self, module: int, name: bytes) -> int:
        wanted = name.decode(errors="replace")
        kernel = next((kernel for kernel in self._modules[module][1] if kernel.name == wanted), None)
        if kernel is None:
            raise ProgramFault("unresolved_symbol", f"the GPU module has no kernel '{wanted}'")
        self._functions.append((kernel, _LAUNCH(self.addresses[kernel.symbol])))
        return len(self._functions) - 1

    def launch(self, function: int, launch: Launch, stream: int, parameters: int, count: int) -> None:
        kernel, run = self._functions[function]
        if count != kernel.parameters:
            raise invalid_launch(f"it takes {kernel.parameters} parameters, and is given {count}")
        if problem := launch.problem_for(kernel):
            raise invalid_launch(problem)
        self._running, start = (kernel, launch), time.perf_counter()
        if kernel.accesses is None:
            run(parameters, *launch.grid, *launch.block)
        else:
            slabs, tasks = _cut(BlockAccesses(*kernel.accesses), launch, parameters)
            self._pool.run_tasks(self.addresses[kernel.symbol], ctypes.byref(slabs), tasks)
        self._kernel_ms = (self._kernel_ms or 0) + (time.perf_counter() - start) * 1000

    def allocate(self, size: int, host_shared: bool, stream: int) -> int:
        address = c_uint64()
        if libc.posix_memalign(ctypes.byref(address), c_uint64(_ALIGNMENT), c_uint64(size)):
            raise OutOfMemory(size)
        return address.value

    def free(self, address: int, stream: int) -> None:
        libc.free(c_uint64(address))

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        ctypes.memmove(target, source, size)

    def fill(self, width: int, target: int, value: int, elements: int, stream: int) -> None:
        done, size = width, width * elements
        ctypes.memmove(target, value.to_bytes(width, "little"), min(width, size))
        while done < size:
            ctypes.memmove(target + done, target, min(done, size - done))
            done *= 2

    def finish(self) -> float | None:
        return self._kernel_ms

    def create_stream(self) -> int:
        return 0

    def _nothing(self, *_: object, **__: object) -> None:
        """A no-op: calls are synchronous, and the host and the device share their memory."""

    create_event = create_stream
    destroy_stream = await_stream = destroy_event = await_event = record_event = hold_stream = _nothing
    register = unregister = _nothing

    @cached_property
    def _stacks(self) -> ctypes.c_char:
        try:
            return ctypes.c_char.from_buffer(mmap.mmap(-1, launches.MAX_THREADS * _STACK_BYTES, mmap.MAP_PRIVATE))
        except OSError:
            raise MemoryError from None

    def _cluster_size(self, axis: int) -> int:
        assert self._running is not None
        cluster = self._running[1].cluster
        return cluster[axis] if cluster else 1

    def _diverged(self, thread: int, point: int, other: int, other_point: int, *block: int) -> NoReturn:
        assert self._running is not None
        kernel, launch = self._running
        points = {each.number: each for each in map(SuspensionPoint._make, kernel.points)}
        if point not in points:
            thread, point, other, other_point = other, other_point, thread, point
        here, there = points[point], points.get(other_point)
        waiting, absent = (spell(_coordinates(number, launch.block)) for number in (thread, other))
        what, group = ("for its warp", "in the mask") if here.in_warp else ("at this barrier", "of a block")
        if there is None:
            instead = "has finished without coming here"
        else:
            instead = "has come here with another mask or width" if there is here else "waits somewhere else"
        raise ProgramFault(
            "barrier_divergence",
            f"thread {waiting} of block {spell(block)} waits {what}, but thread {absent} {instead}",
            f"every thread {group} must come here, or none: look for a condition or a loop around it that depends on"
            " the thread",
            place=(here.line, here.column),
            notes=[(f"thread {absent} waits here", there.line, there.column)] if there else [],
        )


def _coordinates(number: int, shape: Sequence[int]) -> list[int]:
    return [number // math.prod(shape[:axis]) % size for axis, size in enumerate(shape)]


def _assertion_failed(message: int, *ids: int) -> NoReturn:
    text = ctypes.string_at(message).decode(errors="replace")
    raise ProgramFault(
        "assertion_failed", f"assertion failed in thread {spell(ids[3:])} of block {spell(ids[:3])}: {text}"
    )


def _stack_exhausted() -> NoReturn:
    message = f"a thread overflowed its stack of {_STACK_BYTES // 1024} KiB"
    raise ProgramFault("stack_overflow", message, "look for a memref.alloca that is large or in a loop")


def _partial_warp(lanes: int) -> NoReturn:
    message = f"all 32 lanes of a warp must run this op together, and {lanes.bit_count()} do"
    raise ProgramFault(
        "barrier_divergence", message, "give the block a multiple of 32 threads, and let none skip the op"
    )


def _misaligned(address: int, alignment: int) -> NoReturn:
    message = f"a GPU needs an address that is a multiple of {alignment} here, not {address % alignment} past one"
    raise ProgramFault("segfault", message, f"align the buffer, the start and the length of a row to {alignment} bytes")


def _print(text: int, buffer: int) -> int:
    """CUDA's vprintf. The arguments are in a buffer, each aligned to its size. Unknown conversions stay text."""
    arguments: list[object] = []
    offset = 0

    def take(type: type[c_int] | type[c_int64] | type[c_double]) -> None:
        nonlocal offset
        size = ctypes.sizeof(type)
        offset += -offset % size + size
        arguments.append(type.from_address(buffer + offset - size))

    def convert(found: re.Match[bytes]) -> bytes:
        options, length, kind = found.groups()
        if kind is None or len(arguments) >= _MAX_PRINTED:
            return b"%%" + found[0].lstrip(b"%")
        for _ in range(options.count(b"*")):
            take(c_int)
        if kind in b"diouxX":
            take(c_int64 if length in (b"l", b"ll", b"z") else c_int)
            return found[0]
        take(c_int if kind == b"c" else c_int64 if kind in b"ps" else c_double)
        return b"%" + options + kind

    if not text:
        return -1
    libc.printf(_CONVERSION.sub(convert, ctypes.string_at(text)), *arguments)
    return len(arguments)
