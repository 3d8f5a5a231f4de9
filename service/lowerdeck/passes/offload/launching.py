"""Launches, and what their threads do together, written as Python calls."""

from __future__ import annotations

from collections.abc import Callable

from lowerdeck.dialects import arith, gpu, memref
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import I32, INDEX, MemRefType
from lowerdeck.passes.base import Context
from lowerdeck.passes.devices import kind_of_chip
from lowerdeck.passes.kernels.emitter import Emitter, Scratch
from lowerdeck.passes.offload.memory import allocate_on_device, free_on_device

WARP = 32
BLOCK = 256  # threads. Each may then have all the 255 registers that a thread can name
_WAVEFRONT = 64  # AMD may run two of our warps as one
_VECTOR_BYTES = 16


def power_of_two_from(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


class DeviceEmitter(Emitter):
    def __init__(self, root: Operation, context: Context) -> None:
        super().__init__(root, context.symbols)
        self._shuffle_width = WARP if kind_of_chip(context.gpu_arch) == "nvvm" else _WAVEFRONT

    def launch(self, blocks: Mixed, threads: int, body: Callable[[Value, Value], object]) -> None:
        """`body` takes the number of the block and that of the thread in it. There may be no block."""

        def emit() -> None:
            sizes = [self.index(size) for size in (blocks, 1, 1, threads, 1, 1)]
            entry = self.insert(gpu.LaunchOp.over(self.loc, sizes, body=Region(Block([INDEX] * 12)))).body.entry
            with self.at(entry):
                body(entry.args[0], entry.args[3])
                self.insert(gpu.TerminatorOp(self.loc))

        self.when(self.is_less(0, blocks), emit)

    def for_each_thread(self, count: Mixed, body: Callable[[Mixed], object]) -> None:
        """Launches a thread for each number below `count`."""
        threads = min(BLOCK, power_of_two_from(count)) if isinstance(count, int) else BLOCK

        def thread(block: Value, within: Value) -> None:
            number = self.add(self.multiply(block, threads), within)
            is_exact = isinstance(count, int) and count % threads == 0
            self.when(is_exact or self.is_less(number, count), lambda: body(number))

        self.launch(self.pieces(count, threads), threads, thread)

    def shared(self, count: int, element: Type) -> Value:
        type = MemRefType((count,), element, None, gpu.WORKGROUP)
        return self.build(memref.AllocaOp, alignment=_VECTOR_BYTES, memref=type).memref

    def load(self, buffer: Value, position: Mixed) -> Value:
        return self.value(memref.LoadOp, (buffer, self.index(position)), buffer.type_as(MemRefType).element)

    def store(self, value: Value, buffer: Value, position: Mixed) -> None:
        self.insert(memref.StoreOp(self.loc, (value, buffer, self.index(position))))

    def barrier(self) -> None:
        self.build(gpu.BarrierOp)

    def exchange(self, value: Value, distance: int) -> Value:
        """The value of the lane whose number differs from this one's by that bit."""
        offset, width = arith.constant(self, distance, I32), arith.constant(self, self._shuffle_width, I32)
        return self.build(gpu.ShuffleOp, value=value, offset=offset, width=width, mode="xor").result


class DeviceScratch(Scratch):
    """Buffers in the device's memory, for the launches of one kernel."""

    def allocate(self, count: Mixed, element: Type, element_bytes: int) -> Value:
        buffer = allocate_on_device(self._builder, MemRefType((None,), element), [self._builder.index(count)])
        self._on_heap.append(buffer)
        return buffer

    def free(self) -> None:
        for buffer in self._on_heap:
            free_on_device(self._builder, buffer)
