"""gpu-to-llvm: lowers the host side of a GPU program to calls of the runtime's `mgpu*` functions."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

from lowerdeck.analysis.survey import Survey
from lowerdeck.codegen.launches import QUEUE
from lowerdeck.dialects import gpu, llvm
from lowerdeck.dialects.gpu.launches import Kernel
from lowerdeck.ir.attributes import FALSE
from lowerdeck.ir.interning import Type
from lowerdeck.ir.marks import Mark, has_mark
from lowerdeck.ir.operation import Operation, Value, types_of
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I8, I32, I64, INDEX, AnyMemRefType, FloatType, IntegerType, MemRefType
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.conversion.to_llvm import combined
from lowerdeck.passes.conversion.to_llvm.calls import unpack
from lowerdeck.passes.conversion.to_llvm.cf import abort, require
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions
from lowerdeck.passes.conversion.to_llvm.descriptors import (
    Extent,
    MemRefDescriptor,
    UnrankedDescriptor,
    cast_pointer,
    resize,
    size_type,
)
from lowerdeck.passes.conversion.to_llvm.memref.copies import for_each_run
from lowerdeck.passes.conversion.to_llvm.memref.loops import Loop, with_branches
from lowerdeck.passes.conversion.to_llvm.memref.sizes import bytes_of, max_bytes, measure
from lowerdeck.passes.gpu.streams import StreamPlan, starts_stream
from lowerdeck.rewrite.walk import Patterns, Replacement


class HostConverter(Converter):
    def __init__(self, root: Operation, context: Context, options: LoweringOptions, *, bare_kernels: bool) -> None:
        super().__init__(root, context, options)
        self.bare_kernels = bare_kernels
        self.plan = StreamPlan(root)
        self.streams: dict[gpu.AsyncOp, Value] = {}

    def default_stream(self) -> Value:
        return self.value(llvm.ZeroOp, (), llvm.PTR)

    def stream_for(self, op: gpu.AsyncOp) -> Value:
        """Choose the op's stream, and make that stream wait for the op's other dependencies."""
        awaited = list(dict.fromkeys(self.get_all(op.dependencies)))
        if awaited and not starts_stream(op):
            stream = awaited.pop(0)
        elif has_mark(op.loc, Mark.QUEUED):
            stream = self.value(llvm.IntToPtrOp, (self.constant(QUEUE, I64),), llvm.PTR)
        elif op in self.plan.owners:
            stream = self.streams[op] = self.call("mgpuStreamCreate", [], llvm.PTR)[0]
        else:
            stream = self.default_stream()
        for other in awaited:
            (event,) = self.call("mgpuEventCreate", [], llvm.PTR)
            self.call("mgpuEventRecord", [event, other])
            self.call("mgpuStreamWaitEvent", [stream, event])
            self.call("mgpuEventDestroy", [event])
        return stream

    def finish(self, op: gpu.AsyncOp, stream: Value | None, *results: Value) -> Sequence[Value]:
        """Synchronize unless the op is async, destroy the streams that end here, and return the op's results."""
        if stream is not None and op.token is None and not has_mark(op.loc, Mark.QUEUED):
            self.call("mgpuStreamSynchronize", [stream])
        for start in self.plan.ends_at.get(op, ()):
            self.call("mgpuStreamDestroy", [self.streams[start]])
        return results if stream is None or op.token is None else (*results, stream)


PATTERNS = Patterns[HostConverter]()


@PATTERNS.on(gpu.WaitOp)
def _wait(op: gpu.WaitOp, cv: HostConverter) -> Replacement:
    if op.token is not None:
        return cv.finish(op, cv.stream_for(op))
    for stream in dict.fromkeys(cv.get_all(op.dependencies)):
        cv.call("mgpuStreamSynchronize", [stream])
    return cv.finish(op, None)


@PATTERNS.on(gpu.AllocOp)
def _alloc(op: gpu.AllocOp, cv: HostConverter) -> Replacement:
    type, stream = op.memref.type_as(MemRefType), cv.stream_for(op)
    footprint = measure(cv, type, dynamic_sizes=op.dynamic_sizes, symbols=op.symbol_operands)
    element, count = footprint.element, footprint.elements
    if isinstance(count, Value):
        most = cv.constant((1 << (size_type(cv).width - 1)) // max(max_bytes(element), 1) - 1, count.type)
        require(
            cv, cv.compare("ule", count, most), lambda: abort(cv, "the size of a gpu.alloc is negative or too large")
        )
    arguments = [bytes_of(cv, element, count), stream, cv.constant(op.host_shared, I8)]
    address = cast_pointer(cv, cv.call("mgpuMemAlloc", arguments, llvm.PTR)[0], cv.types.pointer(type))
    return cv.finish(op, stream, MemRefDescriptor.from_geometry(cv, type, address, address, footprint.geometry).value)


@PATTERNS.on(gpu.DeallocOp)
def _dealloc(op: gpu.DeallocOp, cv: HostConverter) -> Replacement:
    stream = cv.stream_for(op)
    cv.call("mgpuMemFree", [cast_pointer(cv, MemRefDescriptor.of(cv, op.memref).allocated(), llvm.PTR), stream])
    return cv.finish(op, stream)


def _copy(cv: HostConverter, target: Value, source: Value, size: Value, stream: Value) -> None:
    cv.call("mgpuMemcpy", [cast_pointer(cv, target, llvm.PTR), cast_pointer(cv, source, llvm.PTR), size, stream])


@PATTERNS.on(gpu.MemcpyOp)
def _memcpy(op: gpu.MemcpyOp, cv: HostConverter) -> Replacement:
    stream, target, source = cv.stream_for(op), MemRefDescriptor.of(cv, op.target), MemRefDescriptor.of(cv, op.source)

    def copy(count: Extent, writing: Value, reading: Value) -> None:
        _copy(cv, writing, reading, bytes_of(cv, source.element, count), stream)

    for_each_run(cv, (target, source), copy)
    return cv.finish(op, stream)


@PATTERNS.on(gpu.MemsetOp)
def _memset(op: gpu.MemsetOp, cv: HostConverter) -> Replacement:
    stream, target, value = cv.stream_for(op), MemRefDescriptor.of(cv, op.target), cv.get(op.value)
    element = value.type

    def fill(count: Extent, address: Value) -> None:
        if isinstance(element, IntegerType | FloatType) and element.width in (16, 32):
            bits = cv.value(llvm.BitcastOp, (value,), IntegerType(element.width))
            size = resize(cv, cv.index(count), size_type(cv))
            cv.call(f"mgpuMemset{element.width}", [cast_pointer(cv, address, llvm.PTR), bits, size, stream])
        else:
            _fill_by_doubling(cv, address, cv.index(count), value, stream)

    for_each_run(cv, (target,), fill)
    return cv.finish(op, stream)


def _fill_by_doubling(cv: HostConverter, address: Value, count: Value, value: Value, stream: Value) -> None:
    """The runtime has memset only for 16 and 32 bits. Copy one element in, then keep doubling the filled prefix."""
    element, one = value.type, cv.index(1)
    slot, first = cv.stack_slot(element), cv.intrinsic("umin", (count, one), one.type)
    cv.store(value, slot)
    _copy(cv, address, slot, bytes_of(cv, element, first), stream)
    cv.call("mgpuStreamSynchronize", [stream])  # so that the slot may be reused

    def double() -> tuple[()]:
        spare_bits = cv.intrinsic("ctlz", (cv.like(llvm.SubOp, count, first),), one.type, {"is_zero_poison": FALSE})
        loop = Loop(cv, cv.like(llvm.SubOp, cv.index(cv.index_type.width), spare_bits))
        filled = cv.like(llvm.ShlOp, one, loop.index)
        more = cv.intrinsic("umin", (filled, cv.like(llvm.SubOp, count, filled)), one.type)
        _copy(cv, cv.gep(address, element, filled), address, bytes_of(cv, element, more), stream)
        loop.end()
        return ()

    with_branches(cv, "fill", double)


@PATTERNS.on(gpu.HostRegisterOp, gpu.HostUnregisterOp)
def _register(op: gpu.HostRegisterOp | gpu.HostUnregisterOp, cv: HostConverter) -> Replacement:
    buffer = UnrankedDescriptor.of(cv, op.memref)
    name = "mgpuMemHostRegisterMemRef" if isinstance(op, gpu.HostRegisterOp) else "mgpuMemHostUnregisterMemRef"
    cv.call(name, [*buffer.parameters(), bytes_of(cv, cv.types.convert(buffer.type.element), 1)])
    return ()


@PATTERNS.on(gpu.SetDefaultDeviceOp)
def _set_device(op: gpu.SetDefaultDeviceOp, cv: HostConverter) -> Replacement:
    return cv.call("mgpuSetDefaultDevice", [cv.get(op.device)])


@PATTERNS.on(gpu.LaunchFuncOp)
def _launch(op: gpu.LaunchFuncOp, cv: HostConverter) -> Replacement:
    """The op remains, with converted operands, until translation: its gpu.binary may not exist before then."""
    parameters = _parameters(op, cv)
    stream = cv.stream_for(op) if op.token or op.dependencies or has_mark(op.loc, Mark.QUEUED) else None
    launch = gpu.LaunchFuncOp.over(
        cv.loc,
        cv.get_all([*op.sizes, *op.cluster]),
        op.attrs,
        shared_bytes=op.shared_bytes and cv.get(op.shared_bytes),
        arguments=parameters,
        stream=stream or (op.stream and cv.get(op.stream)),
    )
    cv.block.insert(launch, cv.before)  # not through the converter, which would lower it again
    return cv.finish(op, stream)


def _parameters(op: gpu.LaunchFuncOp, cv: HostConverter) -> list[Value]:
    """The kernel's parameters: descriptors are expanded, and indices resized to the kernel's index width."""
    groups = [unpack(cv, value.type, cv.get(value), bare=cv.bare_kernels) for value in op.arguments]
    parameters = [parameter for group in groups for parameter in group]
    kernel = op.find_kernel(cv.symbols)
    if kernel is None or isinstance(kernel.op, gpu.FuncOp):
        return parameters
    written = [value.type for value, group in zip(op.arguments, groups, strict=True) for _ in group]
    if len(parameters) == len(kernel.parameters):
        parameters = [_fitted(cv, *each) for each in zip(parameters, written, kernel.parameters, strict=True)]
    hint = "give use-bare-pointers-for-kernels exactly when the kernel was lowered with use-bare-ptr-memref-call-conv"
    has_memref = any(isinstance(type, AnyMemRefType) for type in written)
    op.check_arguments(types_of(parameters), kernel, hint if has_memref else None)
    return parameters


def _fitted(cv: HostConverter, parameter: Value, written: Type, due: Type) -> Value:
    is_index = parameter.type is cv.index_type and (written is INDEX or isinstance(written, MemRefType))
    return resize(cv, parameter, due) if is_index and isinstance(due, IntegerType) and due in (I32, I64) else parameter


_EVERY_PATTERN: dict[type[Operation], Callable[[Any, HostConverter], Replacement]] = {**combined.PATTERNS, **PATTERNS}


class GPUToLLVM(ConversionPass, name="gpu-to-llvm"):
    """Lowers all the host's code, as convert-to-llvm does, and its gpu ops to calls of the GPU runtime."""

    use_bare_pointers_for_host: bool = option(default=False, help="pass each memref to a function as one pointer")
    use_bare_pointers_for_kernels: bool = option(default=False, help="pass each memref to a kernel as one pointer")

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        options = LoweringOptions(self.index_width(root), bare_pointers=self.use_bare_pointers_for_host)
        HostConverter(root, context, options, bare_kernels=self.use_bare_pointers_for_kernels).apply(_EVERY_PATTERN)

    def lowers(self) -> Collection[type[Operation]]:
        return _EVERY_PATTERN.keys()

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        if not survey.has(*PATTERNS):
            return None
        symbols = SymbolTables()
        launches = survey.ops_of(gpu.LaunchFuncOp)
        is_bare = any(_takes_bare_pointers(launch, launch.find_kernel(symbols)) for launch in launches)
        return dataclasses.replace(self, use_bare_pointers_for_kernels=is_bare)


def _takes_bare_pointers(launch: gpu.LaunchFuncOp, kernel: Kernel | None) -> bool:
    """Whether the kernel is already lowered, with one parameter for each memref."""
    if kernel is None or isinstance(kernel.op, gpu.FuncOp) or len(kernel.parameters) != len(launch.arguments):
        return False
    return any(isinstance(value.type, MemRefType) and value.type.has_static_shape for value in launch.arguments)
