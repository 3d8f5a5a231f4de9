"""Inlines the functions that contain barriers or shuffles: a thread can be suspended only in its kernel's own frame."""

from __future__ import annotations

from collections.abc import Iterable

from lowerdeck.analysis.call_graph import bottom_up, call_graph
from lowerdeck.dialects import llvm
from lowerdeck.ir.attributes import TypeAttr
from lowerdeck.ir.cfg import erase_unreachable
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import symbol_references
from lowerdeck.passes.conversion.gpu_to_cpu.primitives import CpuEmitter, Suspend
from lowerdeck.passes.conversion.gpu_to_cpu.storage import is_static
from lowerdeck.rewrite.inlining import inline_region, instantiate

# The budget for one module: _FREE_COPIES ops, plus _COPIES_PER_OP for each op that it has.
_FREE_COPIES = 200_000
_COPIES_PER_OP = 4


def reachable(roots: Iterable[Operation], e: CpuEmitter) -> list[Operation]:
    """These symbols and all that they refer to, transitively."""
    found = list(roots)
    seen = set(found)
    for symbol in found:
        for reference in (reference for op in symbol.walk() for reference in symbol_references(op)):
            target = e.definitions.get(reference.root)
            if target is not None and target not in seen:
                seen.add(target)
                found.append(target)
    return found


def passed_by_value(function: llvm.FuncOp) -> list[Type | None]:
    """Each parameter's llvm.byval type, or None."""
    attrs = [each.mapping.get("llvm.byval") for each in function.arg_attrs or ()] or [None] * len(function.type.inputs)
    return [attr.value if isinstance(attr, TypeAttr) else None for attr in attrs]


class SuspensionInliner:
    """Finds the functions that may suspend, directly or through a callee, and inlines every call of one."""

    def __init__(self, e: CpuEmitter) -> None:
        self._e = e
        self._limit = self._copies_left = _FREE_COPIES + _COPIES_PER_OP * len(e.root.walk())
        self._suspending: set[Operation | None] = set()
        graph = call_graph(e.root, e.symbols)
        for component in bottom_up(graph):
            callees = {callee for function in component for callee in graph[function]}
            suspends = any(isinstance(op, Suspend) for function in component for op in function.walk())
            if suspends or not self._suspending.isdisjoint(callees):
                if component[0] in callees:
                    raise _cannot_suspend(component[0], "is a recursive function")
                self._suspending.update(component)
        for op in e.root.walk():
            if isinstance(op, llvm.AddressOfOp) and e.definitions.get(op.global_name) in self._suspending:
                raise _cannot_suspend(op, "points to a function")

    def inline(self, first: llvm.CallOp) -> None:
        """Inline this call, and then, recursively, the calls in its body that may suspend."""
        pending = [first]
        while pending:
            # The last call of a block comes first, so that each op is moved once.
            copies = self._inline_one(pending.pop())
            pending += [op for op in copies if isinstance(op, llvm.CallOp) and self._callee(op) in self._suspending]

    def _callee(self, call: llvm.CallOp) -> Operation | None:
        return self._e.definitions.get(call.callee or "")

    def _inline_one(self, call: llvm.CallOp) -> list[Operation]:
        """Returns the ops that it copied."""
        e, callee = self._e, self._callee(call)
        assert isinstance(callee, llvm.FuncOp) and call.parent is not None
        if callee.function_type.variadic:
            raise _cannot_suspend(callee, "is a variadic function")
        e.move_ahead_of(call)
        pairs = zip(call.operands, passed_by_value(callee), strict=True)
        body = instantiate(callee.body, [value if type is None else _copy_of(value, type, e) for value, type in pairs])
        erase_unreachable(body)
        copies: list[Operation] = []
        body.collect(copies)
        self._copies_left -= len(copies)
        if self._copies_left < 0:
            message = f"inlined, the functions with barriers or shuffles pass the fixed limit of {self._limit:,} ops"
            raise LimitExceeded(message, call.loc, hint="make fewer calls to them, in a loop")

        allocas = [op for op in copies if isinstance(op, llvm.AllocaOp)]
        for alloca in filter(is_static, allocas):
            e.loc = alloca.loc
            alloca.replace([_in_callers_frame(alloca, e)])
        if any(op.parent for op in allocas):  # The dynamic ones must still be freed where the callee returned.
            e.loc = call.loc
            stack = e.intrinsic("stacksave", (), llvm.PTR)
            call.parent.insert(llvm.INTRINSICS["stackrestore"](call.loc, (stack,)), call.next)
        inline_region(call, body, llvm.BrOp)
        return copies


def _copy_of(pointer: Value, type: Type, e: CpuEmitter) -> Value:
    slot = e.stack_slot(type)
    e.copy_bytes(slot, pointer, e.size_of(type))
    return slot


def _in_callers_frame(alloca: llvm.AllocaOp, e: CpuEmitter) -> Value:
    slot = e.stack_slot(alloca.element_type, alloca.size.constant_int or 0, alloca.alignment)
    return e.value(llvm.AddrSpaceCastOp, (slot,), alloca.result.type)


def _cannot_suspend(op: Operation, what: str) -> Exception:
    message = f"{what} with a barrier or a shuffle, which the cpu device cannot run"
    return op.error(message, code="unsupported", hint="move the barrier or the shuffle to its caller")
