"""The `mgpu*` functions that lowered host code calls, with the signatures of upstream's CUDA runtime wrappers.

`GpuRuntime` checks what the program passes, in the same way for every device. A `Device` does the work.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import c_int, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from functools import partial
from itertools import count
from typing import Protocol

from lowerdeck.codegen.launches import QUEUE, Launch
from lowerdeck.runtime.child.memory import Descriptor
from lowerdeck.runtime.child.utilities import ProgramFault, Scalar, Utilities

_ptr = c_uint64


class Device(Protocol):
    """Modules, functions, streams and events are opaque handles. Stream 0 is the default one, and so is `QUEUE`."""

    def load_module(self, code: bytes, address: int, opt_level: int) -> int: ...
    def get_function(self, module: int, name: bytes) -> int: ...
    def launch(self, function: int, launch: Launch, stream: int, parameters: int, count: int) -> None: ...
    def create_stream(self) -> int: ...
    def destroy_stream(self, stream: int) -> None: ...
    def await_stream(self, stream: int) -> None: ...
    def create_event(self) -> int: ...
    def destroy_event(self, event: int) -> None: ...
    def await_event(self, event: int) -> None: ...
    def record_event(self, event: int, stream: int) -> None: ...
    def hold_stream(self, stream: int, event: int) -> None: ...
    def allocate(self, size: int, host_shared: bool, stream: int) -> int: ...
    def free(self, address: int, stream: int) -> None: ...
    def copy(self, target: int, source: int, size: int, stream: int) -> None: ...
    def fill(self, width: int, target: int, value: int, elements: int, stream: int) -> None: ...
    def register(self, address: int, size: int) -> None: ...
    def unregister(self, address: int) -> None: ...
    def finish(self) -> float | None:
        """Wait for all work. Returns the milliseconds spent in kernels, or None if there were none."""


class _Handles(dict[int, int]):
    """The program's handles of one kind. Numbers are not reused, so a stale handle never reaches the device."""

    _numbers = count(QUEUE + 1)

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __missing__(self, handle: int) -> int:
        hint = "gpu.wait uses up its tokens: a token cannot be used after that" if self._kind in _TOKENS else None
        raise ProgramFault("bad_builtin_call", f"this {self._kind} was destroyed, or was never made", hint)

    def add(self, value: int) -> int:
        self[handle := next(self._numbers)] = value
        return handle

    def take(self, handle: int) -> int:
        value = self[handle]
        del self[handle]
        return value


_TOKENS = ("stream", "event")


class GpuRuntime:
    def __init__(self, device: Device, utilities: Utilities) -> None:
        self._device = device
        self._modules, self._functions = _Handles("GPU module"), _Handles("kernel")
        streams, events = _Handles("stream"), _Handles("event")
        self._streams, stream = streams, self._stream
        self._found: dict[tuple[int, bytes], int] = {}
        self._allocations: set[int] = set()

        def fill(width: int, target: int, value: int, elements: int, on: int) -> None:
            device.fill(width, target, value, elements, stream(on))

        table: dict[str, tuple[Scalar | None, list[Scalar], Callable[..., object]]] = {
            "ModuleLoad": (_ptr, [_ptr, c_uint64], lambda code, _: self._load(code, 2)),
            "ModuleLoadJIT": (_ptr, [_ptr, c_int], self._load),
            "ModuleUnload": (None, [_ptr], self._modules.take),
            "ModuleGetFunction": (_ptr, [_ptr, _ptr], self._get_function),
            "LaunchKernel": (None, [_ptr, *[c_int64] * 6, c_int, _ptr, _ptr, _ptr, c_uint64], self._launch),
            "LaunchClusterKernel": (None, [_ptr, *[c_int64] * 9, c_int, _ptr, _ptr, _ptr, c_uint64], self._launch),
            "StreamCreate": (_ptr, [], lambda: streams.add(device.create_stream())),
            "StreamDestroy": (None, [_ptr], lambda on: device.destroy_stream(streams.take(on))),
            "StreamSynchronize": (None, [_ptr], lambda on: device.await_stream(stream(on))),
            "StreamWaitEvent": (None, [_ptr, _ptr], lambda on, event: device.hold_stream(stream(on), events[event])),
            "EventCreate": (_ptr, [], lambda: events.add(device.create_event())),
            "EventDestroy": (None, [_ptr], lambda event: device.destroy_event(events.take(event))),
            "EventSynchronize": (None, [_ptr], lambda event: device.await_event(events[event])),
            "EventRecord": (None, [_ptr, _ptr], lambda event, on: device.record_event(events[event], stream(on))),
            "MemAlloc": (_ptr, [c_uint64, _ptr, c_uint8], self._allocate),
            "MemFree": (None, [_ptr, _ptr], self._free),
            "Memcpy": (None, [_ptr, _ptr, c_uint64, _ptr], self._copy),
            "Memset16": (None, [_ptr, c_uint16, c_uint64, _ptr], partial(fill, 2)),
            "Memset32": (None, [_ptr, c_uint32, c_uint64, _ptr], partial(fill, 4)),
            "MemHostRegister": (None, [_ptr, c_uint64], device.register),
            "MemHostUnregister": (None, [_ptr], device.unregister),
            "MemHostRegisterMemRef": (None, [c_int64, _ptr, c_int64], lambda *view: device.register(*_extent(*view))),
            "MemHostUnregisterMemRef": (None, [c_int64, _ptr, c_int64], lambda *v: device.unregister(_extent(*v)[0])),
            "SetDefaultDevice": (None, [c_int], _choose_device),
        }
        for name, (result, parameters, function) in table.items():
            utilities.define(f"mgpu{name}", result, parameters, function)

    def _stream(self, handle: int) -> int:
        return handle if handle in (0, QUEUE) else self._streams[handle]

    def _load(self, code: int, opt_level: int) -> int:
        return self._modules.add(self._device.load_module(ctypes.string_at(code), code, opt_level))

    def _get_function(self, module: int, name: int) -> int:
        key = self._modules[module], ctypes.string_at(name)
        if key not in self._found:
            self._found[key] = self._functions.add(self._device.get_function(*key))
        return self._found[key]

    def _launch(self, function: int, *arguments: int) -> None:
        *sizes, shared_bytes, stream, parameters, _, parameter_count = arguments
        launch = Launch(sizes[-6:-3], sizes[-3:], shared_bytes, cluster=sizes[:-6])
        if problem := launch.problem():
            raise invalid_launch(problem, "launch nothing when there is no work" if 0 in sizes else None)
        self._device.launch(self._functions[function], launch, self._stream(stream), parameters, parameter_count)

    def _allocate(self, size: int, stream: int, host_shared: int) -> int:
        address = size and self._device.allocate(size, bool(host_shared & 1), _queue_or_default(stream))
        self._allocations.add(address)
        return address

    def _free(self, address: int, stream: int) -> None:
        if not address:
            return
        if address not in self._allocations:
            raise ProgramFault("double_free", "this buffer was freed before, or did not come from gpu.alloc")
        self._allocations.remove(address)
        self._device.free(address, _queue_or_default(stream))

    def _copy(self, target: int, source: int, size: int, stream: int) -> None:
        if size:
            self._device.copy(target, source, size, self._stream(stream))


def _queue_or_default(stream: int) -> int:
    """Older callers of the allocator pass no stream, so any other value means nothing."""
    return QUEUE if stream == QUEUE else 0


def invalid_launch(problem: str, hint: str | None = None) -> ProgramFault:
    return ProgramFault("invalid_launch", f"the kernel cannot be launched: {problem}", hint)


def _extent(rank: int, descriptor: int, element_bytes: int) -> tuple[int, int]:
    """The address and the size of the memory that a memref spans."""
    memref = Descriptor.ranked(descriptor, rank)
    reaches = [(size - 1) * stride for size, stride in zip(memref.sizes, memref.strides, strict=True)]
    first = memref.offset + sum(min(reach, 0) for reach in reaches)
    elements = 1 + sum(map(abs, reaches)) if all(memref.sizes) else 0
    return memref.aligned + first * element_bytes, elements * element_bytes


def _choose_device(number: int) -> None:
    if number:
        raise ProgramFault("bad_builtin_call", f"there is no GPU {number}: a job has one, whose number is 0")
