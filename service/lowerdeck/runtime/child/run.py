"""Calls a linked program's entry, once or repeatedly, and sends back what the first call left."""

from __future__ import annotations

import ctypes
import math
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from lowerdeck.codegen import abi
from lowerdeck.ir.diagnostics import CompileError, LimitExceeded
from lowerdeck.runtime import protocol
from lowerdeck.runtime.child.heap import FreshBlocks, tune_allocator, with_room
from lowerdeck.runtime.child.jit import Executable
from lowerdeck.runtime.child.loader import Loader
from lowerdeck.runtime.child.memory import Arena, BadDescriptor, Descriptor, read
from lowerdeck.runtime.child.utilities import flush_output
from lowerdeck.runtime.protocol import Blob, Fields, Pointer, ReturnedMemRef


class Run:
    def __init__(self, channel: socket.socket, request: Fields, sizes: Sequence[int], loader: Loader) -> None:
        """Reads the call's segments, which have these sizes."""
        self._channel, self._request = channel, request
        self._support, self._checker, self._device = loader.support, loader.checker, loader.device
        self._arena = Arena(sizes)
        for segment in self._arena.segments:
            protocol.read_into(channel, segment)
        for pointer in request["pointers"]:
            self._arena.store(Pointer(*pointer))
        if self._checker:
            self._checker.track_arguments(self._arena)
        self._memrefs = [ReturnedMemRef(*memref) for memref in request["returned_memrefs"]]
        self._reply_bytes_left: int = request["result_limit"][0]
        self._times_ms: list[float] = []
        # What the first call left, once it has ended.
        self._copies: list[tuple[list[int], bytearray]] | None = None
        self._segments: list[Blob] = list(self._arena.segments)
        for number in request["unread"]:
            self._segments[number] = b""
        self._kernel_ms: float | None = None
        self._warnings: list[str] | None = None

    def execute(self, executable: Executable, line_table: Blob = b"") -> NoReturn:
        self.perform(executable, line_table)
        os._exit(0)

    def perform(self, executable: Executable, line_table: Blob = b"") -> None:
        """Returns once the reply is sent, unless the program calls `exit`."""
        self._support.set_range("argument_range", self._arena.start, self._arena.size)
        self._support.pool.use(self._request["threads"])
        tune_allocator()
        self._destructors = list(executable.destructors)
        self._support.utilities.on_exit = self._exit
        entry, repeats = executable.entries[self._request["entry"]], self._request["repeat"] - 1
        sent = list(map(bytes, self._arena.segments)) if repeats else []
        protocol.send(self._channel, {"event": "started"}, [line_table])
        if self._request["profile"]:
            self._support.profiler.start(self._request["timeout_s"], self._support.pool.size)
        else:
            signal.setitimer(signal.ITIMER_REAL, self._request["timeout_s"])
        self._start = self._call_start = time.perf_counter()
        for constructor in executable.constructors:
            constructor()
        self._call(entry)
        if repeats:
            self._keep_first_results(has_returned=True)
            self._segments = with_room(self._support, lambda: list(map(bytes, self._segments)))
            self._warnings = self._conclude(has_returned=True)
            self._repeat(entry, sent, repeats)
        self._finish(None)

    def _call(self, entry: Callable[[int], None]) -> None:
        frame = self._arena.address(0)
        self._call_start = time.perf_counter()
        entry(frame)
        self._support.pool.finish_tasks()
        self._end_call()

    def _end_call(self) -> None:
        kernel_ms = self._device.finish() if self._device else None
        self._times_ms.append(round((time.perf_counter() - self._call_start) * 1000, 6))
        if len(self._times_ms) == 1:
            self._kernel_ms = kernel_ms

    def _repeat(self, entry: Callable[[int], None], sent: Sequence[bytes], count: int) -> None:
        """The worker drops what is printed between the two pauses."""
        blocks, free = FreshBlocks(self._support), self._checker.free if self._checker else self._support.free
        # Copying a tensor in again would only empty the caches, if the first call left it as it was.
        pairs = enumerate(zip(self._arena.segments, sent, strict=True))
        changing = [
            pair for number, pair in pairs if number not in self._request["unread"] or not pair[1].startswith(pair[0])
        ]
        self._pause()
        for _ in range(count):
            for segment, contents in changing:
                segment[:] = contents
            self._call(entry)
            for block in [start for memref in self._memrefs for start in self._allocations(memref, blocks)]:
                if blocks.take(block):
                    free(block)
        blocks.close()
        self._pause()

    def _pause(self) -> None:
        flush_output()
        protocol.send(self._channel, {"event": "paused"})
        protocol.read_exactly(self._channel, len(protocol.RESUME))

    def _allocations(self, memref: ReturnedMemRef, blocks: FreshBlocks) -> list[int]:
        """Where a returned memref's buffer was allocated, and its ranked descriptor if it is unranked."""
        address, width = self._arena.address(0) + memref.offset, self._request["index_width"]
        descriptors = []
        if memref.rank is None:
            address = read(address, abi.DescriptorLayout(None, width).format.format)[abi.RANKED]
            descriptors.append(address)
        scalars = read(address, abi.DescriptorLayout(0, width).format.format)
        return [scalars[abi.ALLOCATED] or blocks.start_of(scalars[abi.ALIGNED]), *descriptors]

    def _keep_first_results(self, *, has_returned: bool) -> list[tuple[list[int], bytearray]]:
        if self._copies is None:
            self._copies = list(map(self._copy_out, self._memrefs)) if has_returned else []
        return self._copies

    def _conclude(self, *, has_returned: bool) -> list[str]:
        return self._checker.conclude(has_returned=has_returned) if self._checker else []

    def _exit(self, exit_code: int) -> NoReturn:
        self._finish(exit_code)
        os._exit(0)

    def _finish(self, exit_code: int | None) -> None:
        if exit_code is not None and not self._times_ms:
            self._end_call()
        flush_output()
        protocol.send(self._channel, {"event": "returned", "run_ms": (time.perf_counter() - self._start) * 1000})
        # Copy the results first, since a destructor may free their memory.
        copies = self._keep_first_results(has_returned=exit_code is None)
        while self._destructors:
            self._destructors.pop(0)()
        flush_output()
        signal.setitimer(signal.ITIMER_REAL, 0)
        fields = {
            "event": "finished",
            "exit_code": exit_code,
            "kernel_ms": self._kernel_ms,
            "times_ms": self._times_ms,
            "stacks": self._support.profiler.stacks() if self._request["profile"] else [],
            "argument_freed": self._support.argument_freed,
            "warnings": self._conclude(has_returned=exit_code is None) if self._warnings is None else self._warnings,
            "shapes": [shape for shape, _ in copies],
        }
        protocol.send(self._channel, fields, [*self._segments, *(data for _, data in copies)])

    def _returned(self, memref: ReturnedMemRef) -> Descriptor:
        address, index_width = self._arena.address(0) + memref.offset, self._request["index_width"]
        try:
            if memref.rank is None:
                return Descriptor.unranked(address, index_width)
            return Descriptor.ranked(address, memref.rank, index_width)
        except BadDescriptor as error:
            raise CompileError("bad_result", f"a returned memref is not valid: {error}") from None

    def _copy_out(self, memref: ReturnedMemRef) -> tuple[list[int], bytearray]:
        """A returned memref's shape, and its elements in row-major order."""
        source = self._returned(memref)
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
        data = with_room(self._support, lambda: bytearray(size))
        if data:
            indices = ctypes.c_int64 * rank
            self._support.copy_strided(
                memref.element_bytes,
                rank,
                indices(*shape),
                source.aligned + source.offset * memref.element_bytes,
                indices(*source.strides),
                (ctypes.c_char * size).from_buffer(data),
                indices(*(math.prod(shape[dimension + 1 :]) for dimension in range(rank))),
            )
        return shape, data
