"""Which buffers live on the device.

Buffers that views, branches, loops or calls connect form a class, and a class lives on one side. It moves to the device
if a kernel uses it and we can follow all that happens to it. Otherwise it is pinned to the host.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from lowerdeck.analysis.aliasing import Aliasing
from lowerdeck.analysis.buffer_flow import BufferFlow, is_buffer, local_flows, returns_of
from lowerdeck.analysis.captures import defined_by
from lowerdeck.analysis.placement import is_on_device
from lowerdeck.dialects import arith, func, gpu, memref
from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.dialects.memref.allocation import AllocLike
from lowerdeck.ir.interfaces import CallLike, ViewLike
from lowerdeck.ir.marks import Mark, has_mark
from lowerdeck.ir.operation import Effect, Operation, Use, Value
from lowerdeck.ir.symbols import visibility
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.base import Context
from lowerdeck.passes.bufferize.deallocation.passes import has_unfreed_tensors
from lowerdeck.passes.offload.selection import Selection, buffers_of, is_from_tensors

_QUERIES = (memref.DimOp, memref.RankOp, memref.ExtractAlignedPointerAsIndexOp)


def _is_dense(buffer: Value) -> bool:
    return isinstance(buffer.type, MemRefType) and buffer.type.layout is None


class Residency:
    """A snapshot. `on_device` has the buffers to move, and `host_accesses` the host's ops that use their elements."""

    def __init__(self, root: Operation, context: Context, selection: Selection) -> None:
        self.flow = flow = BufferFlow(root, context.symbols)
        self._symbols, self._aliasing = context.symbols, Aliasing()
        self._has_frees = not has_unfreed_tensors(context)
        self._kernel_ops = {inner for op in selection.work for inner in op.walk()}
        self._copies = selection.copies
        self._forwarded = {use for op in flow.ops for use, _ in local_flows(op)}
        self._called = {callee for op in flow.ops if isinstance(op, CallLike) for callee in flow.callees(op)}
        functions = [op for op in flow.ops if isinstance(op, func.FuncOp) and not op.is_declaration]
        # The functions that code outside the module may call.
        self.entries = [
            op
            for op in functions
            if visibility(op) == "public" or op.sym_name == context.entry or op not in self._called
        ]
        self._buffers = {value: None for op in flow.ops for value in defined_by(op) if is_buffer(value)}
        pinned = self._classes_of(self._immovable(functions))
        self.on_device = self._classes_of({value for op in selection.work for value in buffers_of(op)} - pinned)
        self._spread_over_copies(pinned)
        accesses = (use.op for value in self._buffers if value in self.on_device for use in self._host_uses(value))
        self.host_accesses = list(dict.fromkeys(accesses))

    def _classes_of(self, buffers: Iterable[Value]) -> set[Value]:
        found, new = set[Value](), set(buffers)
        while new:
            found |= new
            new = (self.flow.origins(new) | self.flow.reached(new)) - found
        return found

    def _host_uses(self, buffer: Value) -> list[Use]:
        return [
            use
            for use in buffer.operand_uses()
            if use not in self._forwarded
            and use.op not in self._kernel_ops
            and use.op not in self._copies
            and not isinstance(use.op, (*_QUERIES, memref.DeallocOp, ReturnLike, CallLike))
        ]

    def _spread_over_copies(self, pinned: set[Value]) -> None:
        """A buffer that is only copied to or from the device, as the result of a concatenation may be, moves too."""
        seen, pending = pinned | self.on_device, list(self.on_device)
        while pending:
            copies = (op for op in pending.pop().uses if op in self._copies and is_from_tensors(op))
            for other in (other for op in copies for other in op.operands if other not in seen):
                seen |= (members := self._classes_of([other]))
                if not any(map(self._host_uses, members)):
                    self.on_device |= members
                    pending += members

    def _immovable(self, functions: Iterable[func.FuncOp]) -> Iterator[Value]:
        flow, entries = self.flow, set(self.entries)
        yield from flow.escaping
        parameters = {value for function in entries for value in function.body.entry.args}
        for buffer in self._buffers:
            is_known = flow.has_sources(buffer) or buffer in parameters or self._is_movable_root(buffer)
            if not (is_known and self._is_movable(buffer)):
                yield buffer
        for function in functions:
            arguments = list(filter(is_buffer, function.body.entry.args))
            results = [value for end in returns_of(function) for value in end.operands if is_buffer(value)]
            if flow.is_address_taken(function) or (function in entries and function in self._called):
                yield from (*arguments, *results)
            elif function in entries:
                # Arguments may alias each other, so a copy of one is right only while none of them changes.
                is_changed = any(map(self._may_change, flow.reached(arguments)))
                yield from (each for each in arguments if is_changed or not _is_dense(each))
                is_on_tensors = has_mark(function.loc, Mark.BUFFERIZED)
                are_owned = self._has_frees and is_on_tensors and visibility(function) == "public"
                yield from (each for each in results if not (are_owned and _is_dense(each)))

    def _is_movable(self, buffer: Value) -> bool:
        if not isinstance(buffer.type, MemRefType) or buffer.type.space is not None:
            return False
        can_be_mirrored = not self._host_uses(buffer) or _is_dense(self._aliasing.base(buffer))
        return can_be_mirrored and all(map(self._is_followed, buffer.operand_uses()))

    def _is_movable_root(self, buffer: Value) -> bool:
        op = buffer.op
        if isinstance(op, memref.GetGlobalOp):
            source = self._symbols.lookup(op, op.global_name)
            return isinstance(source, memref.GlobalOp) and source.constant and _is_dense(buffer)
        if not isinstance(op, AllocLike) or not _is_dense(buffer) or (op.is_on_stack and op.operands):
            return False
        return (has_mark(op.loc, Mark.BUFFERIZED) or is_from_tensors(op)) and op.enclosing(func.FuncOp) is not None

    def _is_followed(self, use: Use) -> bool:
        """Whether the use can be served when the buffer is on the device."""
        op = use.op
        if op in self._kernel_ops:
            return True
        if isinstance(op, gpu.AsyncOp | gpu.HostRegisterOp) or is_on_device(op):
            return False  # the program manages the device itself
        if isinstance(op, CallLike):
            callees = self.flow.callees(op)
            return bool(callees) and not any(callee.is_declaration for callee in callees)
        if isinstance(op, memref.ExtractAlignedPointerAsIndexOp):
            return all(isinstance(user, arith.CmpIOp) for user in op.results[0].uses)
        if isinstance(op, memref.DeallocOp):
            return any(isinstance(each.op, AllocLike) for each in self.flow.origins([use.value]))
        return use in self._forwarded or not (isinstance(op, ViewLike) or any(map(is_buffer, op.results)))

    def _may_change(self, buffer: Value) -> bool:
        return any(
            not self._is_followed(use) or (use.effect & Effect.WRITE and not self._only_passes(use))
            for use in buffer.operand_uses()
        )

    def _only_passes(self, use: Use) -> bool:
        return use in self._forwarded or isinstance(use.op, CallLike | ReturnLike)

    def passes_buffers(self, op: Operation) -> bool:
        """Whether the op makes, frees or hands on a device buffer, other than as a view."""
        if isinstance(op, ViewLike):
            return False
        uses = (Use(op, position) for position, value in enumerate(op.operands) if value in self.on_device)
        is_handed_on = any(self._only_passes(use) or isinstance(op, memref.DeallocOp) for use in uses)
        return is_handed_on or not self.on_device.isdisjoint(op.results)
