"""Moves a block's memory from globals to the stack, so that several threads of the host can run one kernel's blocks."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.codegen.abi import POINTER_BYTES, TASK_STACK_BYTES
from lowerdeck.codegen.block_accesses import BlockAccesses
from lowerdeck.dialects import llvm
from lowerdeck.ir.attributes import FALSE, TypeAttr
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I8, I64, IntegerType
from lowerdeck.passes.conversion.gpu_to_cpu.calls import reachable
from lowerdeck.passes.conversion.gpu_to_cpu.phases import Step
from lowerdeck.passes.conversion.gpu_to_cpu.primitives import PREFIX, CpuEmitter, ReadId
from lowerdeck.passes.conversion.gpu_to_cpu.storage import SHARED_SPACE, frame_bytes, is_static
from lowerdeck.passes.gpu.data_layout import layout


def with_widths(accesses: BlockAccesses | None, kernel: llvm.FuncOp) -> BlockAccesses | None:
    """None if the kernel was lowered with other parameters than were described, as with bare pointers."""
    if accesses is None or len(accesses.widths) != len(kernel.type.inputs):
        return None
    widths = [
        type.width // 8 if isinstance(type, IntegerType) else POINTER_BYTES * isinstance(type, llvm.PointerType)
        for type in kernel.type.inputs
    ]
    return accesses._replace(widths=widths)


def take_block_memory(step: Step, e: CpuEmitter) -> list[llvm.GlobalOp] | None:
    """Gives the step a parameter for each global that holds a block's state, and returns those globals.

    None, with nothing changed, if it has other state, or too much for the stack.
    """
    function = step.function
    _, *used = reachable([function], e)
    state = [op for op in used if isinstance(op, llvm.GlobalOp) and not op.constant]
    callees = [op for op in used if isinstance(op, llvm.FuncOp)]
    if not step.in_lockstep or any(op.is_declaration and op.sym_name.startswith(PREFIX) for op in callees):
        return None
    if not all(op.addr_space == SHARED_SPACE or op.sym_name.startswith(PREFIX) for op in state):
        return None
    if not set(state).isdisjoint(reachable(callees, e)) or any(
        isinstance(op, ReadId) for f in callees for op in f.walk()
    ):
        return None
    if not all(is_static(op) for each in (function, *callees) for op in each.walk() if isinstance(op, llvm.AllocaOp)):
        return None
    size = sum(layout(op.global_type)[0] for op in state) + sum(map(frame_bytes, (function, *callees)))
    if size > TASK_STACK_BYTES // 2:
        return None
    entry = function.body.entry
    parameters = {op.sym_name: entry.add_argument(llvm.PointerType(op.addr_space)) for op in state}
    for op in function.walk():
        if isinstance(op, llvm.AddressOfOp) and op.global_name in parameters:
            op.replace([parameters[op.global_name]])
    function.set_attr("function_type", TypeAttr(llvm.FuncType(function.function_type.result, entry.arg_types)))
    return state


def allocate_block_memory(state: Sequence[llvm.GlobalOp], e: CpuEmitter) -> list[Value]:
    """Shared memory starts as zeros, so that not even a read of what was never written depends on the thread."""
    addresses = []
    for op in state:
        size, alignment = layout(op.global_type)
        address = e.alloca(op.global_type, 1, max(alignment, op.alignment or 1))
        if op.addr_space == SHARED_SPACE:
            operands = (address, e.constant(0, I8), e.constant(size, I64))
            e.insert(llvm.INTRINSICS["memset"](e.loc, operands, (), {"isVolatile": FALSE}))
            address = e.value(llvm.AddrSpaceCastOp, (address,), llvm.PointerType(SHARED_SPACE))
        addresses.append(address)
    return addresses
