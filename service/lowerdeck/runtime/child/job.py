"""Runs a child's single job. Each message to the worker names an event:

    ready -> generated                        for `generate`
    ready -> started -> returned -> finished  for `execute`

`refused` may take the place of any but the first. A child that faults just ends, leaving a fault record.
"""

from __future__ import annotations

import ctypes
import math
import os
import signal
import socket
import sys
import time
from typing import NoReturn

from lowerdeck.codegen import gpus, native
from lowerdeck.codegen.launches import Kernel
from lowerdeck.codegen.targets import Machine
from lowerdeck.ir.diagnostics import CompileError, LimitExceeded
from lowerdeck.runtime import protocol
from lowerdeck.runtime.checker.library import Checker
from lowerdeck.runtime.child.cpu_device import CpuDevice
from lowerdeck.runtime.child.global_data import GlobalMemory
from lowerdeck.runtime.child.gpu import Device, GpuRuntime
from lowerdeck.runtime.child.jit import Executable, Jit
from lowerdeck.runtime.child.memory import Arena, BadDescriptor, Descriptor
from lowerdeck.runtime.child.thunk import Signature, Slot
from lowerdeck.runtime.child.utilities import ProgramFault
from lowerdeck.runtime.protocol import Fields, Pointer, ReturnedMemRef, Stop

FAILED = 70


def decline(channel: socket.socket, problem: str) -> NoReturn:
    protocol.send(channel, {"event": "ready", "problem": problem})
    os._exit(0)


def serve(channel: socket.socket, jit: Jit, sandbox_problem: str | None, gpu: Device | None) -> NoReturn:
    """With no `gpu`, kernels run on the cpu device."""
    protocol.send(channel, {"event": "ready", "problem": sandbox_problem})
    try:
        request, (text_size, *sizes) = protocol.receive_fields(channel, sys.maxsize)
        llvm_ir = protocol.read_exactly(channel, text_size).decode()
        machine = Machine(*request["machine"])
        if request["job"] == "generate":
            libraries = [bytes(protocol.read_exactly(channel, size)) for size in sizes]
            _generate(channel, request, llvm_ir, libraries, machine)
        else:
            _Run(channel, request, jit, sizes).execute(llvm_ir, machine, gpu)
    except CompileError as error:
        found = error.diagnostic
        protocol.send(channel, {"event": "refused", "code": found.code, "message": found.message, "hint": found.hint})
    except (native.InvalidLLVMIR, RuntimeError, UnicodeError) as error:
        protocol.send(channel, {"event": "refused", "code": "codegen_failed", "message": f"LLVM failed: {error}"})
    except ProgramFault as fault:
        jit.support.stop(Stop.REPORTED, 0, fault.record)
    except MemoryError:
        jit.support.stop(Stop.OUT_OF_MEMORY)
    os._exit(0)


def _generate(channel: socket.socket, request: Fields, llvm_ir: str, libraries: list[bytes], machine: Machine) -> None:
    module = native.parse_for(machine, llvm_ir)
    for bitcode in libraries:
        gpus.link_libdevice(module, bitcode)
    native.optimize(module, machine)
    optimized = str(module) if request["optimized"] else ""
    assembly = native.emit_assembly(module, machine) if request["assembly"] else ""
    texts = [optimized.encode(), assembly.encode()]
    if sum(map(len, texts)) > request["reply_bytes"]:
        limit = f"{request['reply_bytes']:,} bytes (LOWERDECK_BODY_BYTES)"
        raise LimitExceeded(f"the generated code is larger than the limit of {limit}")
    protocol.send(channel, {"event": "generated"}, texts)


class _Run:
    def __init__(self, channel: socket.socket, request: Fields, jit: Jit, sizes: list[int]) -> None:
        self._channel, self._request, self._jit = channel, request, jit
        count = len(request["gpu_modules"] or ())
        self._gpu_modules = [protocol.read_exactly(channel, size).decode() for size in sizes[:count]]
        arguments = count + len(request["data"])
        self._globals = GlobalMemory(channel, request["data"], sizes[count:arguments])
        jit.data = self._globals.addresses
        self._arena = Arena(sizes[arguments:])
        for segment in self._arena.segments:
            protocol.read_into(channel, segment)
        for pointer in request["pointers"]:
            self._arena.store(Pointer(*pointer))
        self._reply_bytes_left: int = request["result_limit"][0]
        self._checker = Checker(jit, self._arena) if request["checked"] else None

    def _compile(self, llvm_ir: str, machine: Machine, gpu: Device | None) -> tuple[Executable, Device | None]:
        request, utilities = self._request, self._jit.support.utilities
        parameters, results = ([Slot(*slot) for slot in request[key]] for key in ("parameters", "results"))
        signature = Signature(request["entry"], parameters, results)
        inlined = self._checker.inlined if self._checker else ""
        if request["gpu_modules"] is None:
            return self._jit.compile(llvm_ir, machine, signature, inlined=inlined), None
        if gpu is not None:
            GpuRuntime(gpu, utilities)
            return self._jit.compile(llvm_ir, machine, signature), gpu
        device = CpuDevice([(code, [Kernel(*row) for row in rows]) for code, rows in request["gpu_modules"]], utilities)
        GpuRuntime(device, utilities)
        executable = self._jit.compile(llvm_ir, machine, signature, self._gpu_modules, device.symbols, inlined)
        device.addresses = executable.addresses
        return executable, device

    def execute(self, llvm_ir: str, machine: Machine, gpu: Device | None) -> NoReturn:
        request, support = self._request, self._jit.support
        executable, device = self._compile(llvm_ir, machine, gpu)
        support.set_range("code_range", *executable.code)
        support.set_range("argument_range", self._arena.start, self._arena.size)
        protocol.send(self._channel, {"event": "started"}, [executable.line_table])

        destructors = list(executable.destructors)
        signal.setitimer(signal.ITIMER_REAL, request["timeout_s"])
        start = time.perf_counter()

        def finish(exit_code: int | None) -> NoReturn:
            kernel_ms = device.finish() if device else None
            run_ms = (time.perf_counter() - start) * 1000
            protocol.send(self._channel, {"event": "returned", "run_ms": run_ms})
            # Copy the results first, since a destructor may free their memory.
            returned = request["returned_memrefs"] if exit_code is None else []
            copies = [self._copy_out(ReturnedMemRef(*memref)) for memref in returned]
            while destructors:
                destructors.pop(0)()
            signal.setitimer(signal.ITIMER_REAL, 0)
            fields = {
                "event": "finished",
                "exit_code": exit_code,
                "kernel_ms": kernel_ms,
                "argument_freed": support.argument_freed,
                "warnings": self._checker.conclude(has_returned=exit_code is None) if self._checker else [],
                "shapes": [shape for shape, _ in copies],
            }
            protocol.send(self._channel, fields, [*self._arena.segments, *(data for _, data in copies)])
            os._exit(0)

        support.utilities.on_exit = finish
        for constructor in executable.constructors:
            constructor()
        executable.call(self._arena.address(0))
        finish(None)

    def _copy_out(self, memref: ReturnedMemRef) -> tuple[list[int], bytearray]:
        """A returned memref's shape, and its elements in row-major order."""
        address, index_width = self._arena.address(0) + memref.offset, self._request["index_width"]
        try:
            if memref.rank is None:
                source = Descriptor.unranked(address, index_width)
            else:
                source = Descriptor.ranked(address, memref.rank, index_width)
        except BadDescriptor as error:
            raise CompileError("bad_result", f"a returned memref is not valid: {error}") from None
        if self._checker:
            self._checker.require_live(source.aligned)
        shape, rank = list(source.sizes), len(source.sizes)
        size = math.prod(shape) * memref.element_bytes
        self._reply_bytes_left -= size
        if self._reply_bytes_left < 0:
            most, setting = self._request["result_limit"]
            raise LimitExceeded(
                f"a returned memref of shape {shape} takes the results past the limit of {most:,} bytes ({setting})",
                hint='set execute.arrays to "blobs"' if setting == "LOWERDECK_BODY_BYTES" else None,
            )
        data = bytearray(size)
        if data:
            indices = ctypes.c_int64 * rank
            self._jit.support.copy_strided(
                memref.element_bytes,
                rank,
                indices(*shape),
                source.aligned + source.offset * memref.element_bytes,
                indices(*source.strides),
                (ctypes.c_char * size).from_buffer(data),
                indices(*(math.prod(shape[dimension + 1 :]) for dimension in range(rank))),
            )
        return shape, data
