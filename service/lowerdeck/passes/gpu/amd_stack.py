"""Moves stack operations into the address space that holds the stack on AMD's GPUs.

Target-independent passes, and users, write them on generic pointers, which LLVM's AMD backend refuses.
"""

from __future__ import annotations

from lowerdeck.dialects import llvm
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation, Value

_STACK_POINTER = llvm.PointerType(5)
_PRODUCERS = (llvm.AllocaOp, llvm.INTRINSICS["stacksave"])
_CONSUMERS = tuple(llvm.INTRINSICS[name] for name in ("stackrestore", "lifetime.start", "lifetime.end"))


def legalize_stack(module: Operation) -> None:
    ops = module.walk()
    for op in ops:
        if isinstance(op, _PRODUCERS) and op.result_types == (llvm.PTR,):
            builder = Builder.ahead_of(op)
            private = builder.value(type(op), op.operands, _STACK_POINTER, op.attrs)
            op.replace([builder.value(llvm.AddrSpaceCastOp, (private,), llvm.PTR)])
    for op in ops:
        if isinstance(op, _CONSUMERS) and op.operand_types == (llvm.PTR,):
            op.set_operands([_as_stack_pointer(op.operands[0], Builder.ahead_of(op))])


def _as_stack_pointer(pointer: Value, builder: Builder) -> Value:
    cast = pointer.op
    if isinstance(cast, llvm.AddrSpaceCastOp) and cast.operand_types == (_STACK_POINTER,):
        return cast.operands[0]  # A lifetime marker must take the alloca itself.
    return builder.value(llvm.AddrSpaceCastOp, (pointer,), _STACK_POINTER)
