"""Places the memory that must survive a suspension: each thread's private memory, and the block's shared memory."""

from __future__ import annotations

from collections.abc import Iterable

from lowerdeck.dialects import llvm
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I8, I64
from lowerdeck.passes.conversion.gpu_to_cpu.primitives import LINEAR, CpuEmitter
from lowerdeck.passes.conversion.to_llvm.descriptors import resize
from lowerdeck.passes.gpu.data_layout import layout, padded, sequence_layout

SHARED_SPACE = 3
_CACHE_LINE = 64
_STACK_SAVE, _STACK_RESTORE = llvm.INTRINSICS["stacksave"], llvm.INTRINSICS["stackrestore"]
_LIFETIME_MARKS = (llvm.INTRINSICS["lifetime.start"], llvm.INTRINSICS["lifetime.end"])


def is_static(alloca: llvm.AllocaOp) -> bool:
    """Whether it has a constant size and is in the entry block."""
    count = alloca.size.constant_int
    return count is not None and count >= 0 and alloca.parent is not None and alloca.parent.prev is None


def frame_bytes(function: Operation) -> int:
    allocas = [op for op in function.walk() if isinstance(op, llvm.AllocaOp) and is_static(op)]
    return sum(layout(op.element_type)[0] * (op.size.constant_int or 0) for op in allocas)


def shared_bytes(symbols: Iterable[Operation]) -> int:
    shared = [op for op in symbols if isinstance(op, llvm.GlobalOp) and op.addr_space == SHARED_SPACE]
    return sequence_layout(layout(op.global_type) for op in shared if not _is_dynamic(op))[0]


def _is_dynamic(op: Operation | None) -> bool:
    if not isinstance(op, llvm.GlobalOp) or op.addr_space != SHARED_SPACE:
        return False
    return op.is_declaration or layout(op.global_type)[0] == 0


def place_dynamic_shared_memory(e: CpuEmitter, most: int) -> None:
    """Make all unsized shared arrays alias one buffer, as they do on a GPU."""
    uses = [op for op in e.root.walk() if isinstance(op, llvm.AddressOfOp)]
    if uses := [op for op in uses if _is_dynamic(e.definitions.get(op.global_name))]:
        name = e.variable("dynamic_shared", llvm.ArrayType(most, I8), 1024, SHARED_SPACE)
        for op in uses:
            e.move_ahead_of(op)
            op.replace([e.address_of(name, SHARED_SPACE)])


def thread_slot(type: Type, threads: int, thread: Value, e: CpuEmitter, alignment: int = 1) -> Value:
    """This thread's element of a new array. Neighbouring threads have neighbouring elements, which vectorises."""
    name = e.variable("slot", llvm.ArrayType(threads, type), max(alignment, layout(type)[1], _CACHE_LINE))
    return e.gep(e.address_of(name), type, thread)


def move_stack(function: llvm.FuncOp, threads: int, e: CpuEmitter) -> None:
    """Move a function's allocas off the host's stack, which all threads share, into per-thread storage."""
    for op in function.walk():
        if isinstance(op, _LIFETIME_MARKS):
            op.erase()
        elif isinstance(op, (llvm.AllocaOp, _STACK_SAVE, _STACK_RESTORE)):
            e.move_ahead_of(op)
            addresses = _off_stack(op, threads, e.read_id(LINEAR), e)
            op.replace([e.value(llvm.AddrSpaceCastOp, addresses, type) for type in op.result_types])


def _off_stack(op: Operation, threads: int, thread: Value, e: CpuEmitter) -> list[Value]:
    if isinstance(op, _STACK_SAVE):
        return [*e.support("stack_save", [thread], llvm.PTR)]
    if not isinstance(op, llvm.AllocaOp):
        return [*e.support("stack_restore", [thread, e.value(llvm.AddrSpaceCastOp, op.operands, llvm.PTR)])]
    size, alignment = layout(op.element_type)
    alignment = max(alignment, op.alignment or 1)
    if is_static(op):
        room = llvm.ArrayType(padded(size * (op.size.constant_int or 0), alignment), I8)
        return [thread_slot(room, threads, thread, e, alignment)]
    count = resize(e, op.size, I64, signed=False)
    sizes = [count, e.constant(size, I64), e.constant(alignment, I64)]
    return [*e.support("stack_allocate", [thread, *sizes], llvm.PTR)]
