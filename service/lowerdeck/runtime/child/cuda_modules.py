"""Loads modules on the cuda device, and sets the limits of the context from what their kernels need."""

from __future__ import annotations

import ctypes
import graphlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from lowerdeck.codegen import launches
from lowerdeck.runtime.child.cuda_driver import SUCCESS, Driver
from lowerdeck.runtime.child.utilities import ProgramFault

_LOG_BYTES = 2000
_FULL_LEVEL = 4  # the driver's default
_DEFAULT_STACK_BYTES = 1024
_DYNAMIC_STACK_BYTES = 16 * 1024  # as on the cpu device
# The printf buffer holds a record of each call, which is larger than its text. When it is full the oldest are lost.
_RECORD_BYTES_PER_BYTE = 64
_MAX_PRINTF_BYTES = 2**28

_FUNCTION = re.compile(rb"\.(?:func|entry)\s+(?:\([^)]*\)\s*)?([\w$]+)")
_CALL = re.compile(rb"\bcall(?:\.uni)?\s+(?:\([^)]*\)\s*,\s*)?([%\w$]+)")
_ALLOCA = re.compile(rb"\balloca\.u\d")


class Needs(NamedTuple):
    prints: bool
    allocates: bool
    has_dynamic_stack: bool
    """The driver grows the stack to a kernel's fixed frames by itself, but not for recursion or a dynamic alloca."""


def needs_of(ptx: bytes) -> Needs:
    _, *parts = _FUNCTION.split(ptx)
    calls = {name: set(_CALL.findall(body)) for name, body in zip(parts[::2], parts[1::2], strict=True)}
    callees = {callee for each in calls.values() for callee in each}
    try:
        graphlib.TopologicalSorter(calls).prepare()
        may_recurse = any(callee.startswith(b"%") for callee in callees)
    except graphlib.CycleError:
        may_recurse = True
    return Needs(b"vprintf" in callees, b"malloc" in callees, may_recurse or bool(_ALLOCA.search(ptx)))


class Function(NamedTuple):
    handle: int
    name: str
    prints: bool


class Modules:
    def __init__(self, driver: Driver, memory_bytes: int, output_bytes: int) -> None:
        self._driver, self._memory_bytes, self._output_bytes = driver, memory_bytes, output_bytes
        self._needs: dict[int, Needs] = {}
        self._limits: dict[str, int] = {}
        self.cubins: Mapping[str, bytes] = {}
        """What `compile` made for a program, by the fingerprint of the PTX."""

    def _options(self, opt_level: int, log: bytearray) -> tuple[int, list[Any], list[object]]:
        """LLVM's levels 2 and 3 are its full ones."""
        option = self._driver.api.CUjit_option
        options = {
            option.CU_JIT_ERROR_LOG_BUFFER: log,
            option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: len(log),
            option.CU_JIT_OPTIMIZATION_LEVEL: opt_level if opt_level in (0, 1) else _FULL_LEVEL,
        }
        return len(options), [*options], [*options.values()]

    def compile(self, ptx: bytes, opt_level: int) -> bytes:
        """A cubin for this GPU, or nothing if the driver refuses the PTX: a run that loads it will say why."""
        api, call, log = self._driver.api, self._driver.call, bytearray(_LOG_BYTES)
        state = call("cuLinkCreate", *self._options(opt_level, log))
        try:
            call("cuLinkAddData", state, api.CUjitInputType.CU_JIT_INPUT_PTX, ptx + b"\0", len(ptx) + 1, b"", 0, [], [])
            address, size = call("cuLinkComplete", state)
            return ctypes.string_at(int(address), size)
        except ProgramFault:
            return b""
        finally:
            call("cuLinkDestroy", state)

    def load(self, text: bytes, address: int, opt_level: int) -> int:
        """`text` is what lies at the address, up to a NUL: all of PTX, and only the start of a binary."""
        driver, needs, log = self._driver, needs_of(text), bytearray(_LOG_BYTES)
        # These two cannot be set once a kernel has used them.
        if needs.prints:
            self._raise_limit("PRINTF_FIFO_SIZE", min(self._output_bytes * _RECORD_BYTES_PER_BYTE, _MAX_PRINTF_BYTES))
        if needs.allocates and "MALLOC_HEAP_SIZE" not in self._limits:
            self._raise_limit("MALLOC_HEAP_SIZE", min(self._memory_bytes, self._free_bytes() // 4))
        cubin = self.cubins.get(launches.fingerprint(text))
        for image in [cubin, address] if cubin else [address]:  # The cubin may have been made for another GPU.
            status, module = driver.api.cuModuleLoadDataEx(image, *self._options(opt_level, log))
            if status == SUCCESS:
                self._needs[int(module)] = needs
                return int(module)
        if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
            raise driver.fault("cuModuleLoadDataEx", status)
        complaint = log.partition(b"\0")[0].decode(errors="replace").strip()
        message = f"the driver refused the module with {driver.explain(status)}. {complaint}".strip()
        raise ProgramFault("cuda_error", message, f"this GPU is {driver.chip}: target.gpu_arch may be no newer")

    def function(self, module: int, name: bytes) -> Function:
        driver, needs = self._driver, self._needs[module]
        handle = int(driver.call("cuModuleGetFunction", module, name))
        function = Function(handle, name.decode(errors="replace"), needs.prints)
        frame = driver.call(
            "cuFuncGetAttribute", driver.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, handle
        )
        self._reserve_stack(
            function, min(frame + _DYNAMIC_STACK_BYTES * needs.has_dynamic_stack, launches.MAX_PRIVATE_BYTES)
        )
        return function

    def _reserve_stack(self, function: Function, size: int) -> None:
        """The driver sets a stack aside for every thread that the GPU can hold, however few are launched."""
        reserved = self._limits.get("STACK_SIZE", _DEFAULT_STACK_BYTES)
        if size <= reserved:
            return
        threads = self._driver.attribute("MULTIPROCESSOR_COUNT") * self._driver.attribute(
            "MAX_THREADS_PER_MULTIPROCESSOR"
        )
        if size > (most := reserved + self._free_bytes() // threads):
            raise ProgramFault(
                "limit_exceeded",
                f"the kernel '{function.name}' needs {size:,} bytes of private memory for each of the {threads:,}"
                f" threads that this GPU can hold, and there is room for {most:,}",
                "keep a large buffer in memory from gpu.alloc, with a part for each thread",
            )
        self._raise_limit("STACK_SIZE", size)

    def _raise_limit(self, name: str, size: int) -> None:
        if size > self._limits.get(name, 0):
            self._driver.call("cuCtxSetLimit", getattr(self._driver.api.CUlimit, f"CU_LIMIT_{name}"), size)
            self._limits[name] = size

    def _free_bytes(self) -> int:
        return int(self._driver.call("cuMemGetInfo")[0])
