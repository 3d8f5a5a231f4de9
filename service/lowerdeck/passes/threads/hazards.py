"""What keeps a parallel loop on one thread.

The loop promises that its iterations are independent, and is believed unless it plainly breaks that promise: each write
to shared memory must go to an address that is computed from every induction variable, and written views whose sizes
vary must be disjoint. It also stays serial if anything that it does could show the order of its iterations, or if it
may need more stack than a thread of the pool has.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lowerdeck.analysis.aliasing import Aliasing
from lowerdeck.analysis.dependences import Dependences, Instance, conjunction, differ
from lowerdeck.analysis.dependences.accesses import Access, own_accesses
from lowerdeck.codegen.abi import TASK_STACK_BYTES
from lowerdeck.dialects import func, linalg, memref, scf
from lowerdeck.dialects.atomics import INTEGER_KINDS
from lowerdeck.ir.interfaces import AllocationLike, IndexedAccess, LoopLike, viewed
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX, ComplexType, MemRefType, ScalarType, VectorType, bit_width

_MOST_STACK_BYTES = TASK_STACK_BYTES // 2  # The rest is for spills, and for libc.
_REGISTER_BYTES = 1024  # A larger vector is taken to live on the stack.
_MAX_CALL_DEPTH = 32
_MAX_VIEW_DEPTH = 32
_OPS_PER_ATOMIC = 64  # With fewer, threads would spend their time taking the cache line from each other.

_RESIZED = "writes a view of varying size, which may overlap that of another iteration"


class Hazard(Exception):
    """The message follows the name of the op."""

    def __init__(self, op: Operation, message: str) -> None:
        super().__init__(message)
        self.op = op


class _Write(NamedTuple):
    op: Operation
    buffer: Value
    address: Sequence[Value]  # what decides which elements it writes, the buffer included
    sizes: Sequence[Value] = ()  # the indices from which a callee computes the size of the view that it writes


@dataclass
class _Summary:
    """What some code does beyond its own memory."""

    writes: list[_Write] = field(default_factory=list)
    atomics: list[memref.AtomicRMWOp] = field(default_factory=list)
    stack_bytes: int = 0
    touches_memory: bool = False


class Hazards:
    def __init__(self, symbols: SymbolTables) -> None:
        self._symbols, self._aliasing = symbols, Aliasing()
        self._functions: dict[Operation, _Summary | Hazard] = {}
        self._open: list[Operation] = []

    def check(self, loop: Operation, variables: Sequence[Value]) -> None:
        """Raises a Hazard, unless the loop's iterations with different values of these variables may run at once."""
        summary = self._summarize(loop)
        resized: dict[Operation, Operation] = {}  # views whose sizes vary, each with an op that writes it
        for variable in variables if summary.writes else ():
            varying = _computed_from(variable)
            for op, buffer, address, sizes in summary.writes:
                if varying.isdisjoint(address):
                    raise Hazard(op, "may write the same element in several iterations")
                if not varying.isdisjoint(sizes):
                    raise Hazard(op, _RESIZED)
                if view := _resized_view(buffer, varying):
                    resized[view] = op
        for view, op in resized.items():
            if self._may_overlap_itself(view, loop, variables):
                raise Hazard(op, _RESIZED)
        for op in summary.atomics:
            if (op.kind, op.value.type) != (summary.atomics[0].kind, summary.atomics[0].value.type):
                raise Hazard(op, "may not commute with the loop's other atomic updates")
        if summary.atomics:
            self._check_atomics(loop, summary.atomics)

    def _may_overlap_itself(self, view: Operation, loop: Operation, variables: Sequence[Value]) -> bool:
        def apart(one: Instance, other: Instance) -> str:
            ones, others = ([each.term(variable) for variable in variables] for each in (one, other))
            return conjunction([differ(ones, others), one.system.product_order()])

        whole = [Access(view, view.results[0], True)]
        return Dependences(self._symbols).find(whole, whole, (loop,), apart) is not None

    def _check_atomics(self, loop: Operation, atomics: Sequence[memref.AtomicRMWOp]) -> None:
        ops, updated = loop.walk()[1:], {self._aliasing.base(op.memref) for op in atomics}
        if len(ops) < _OPS_PER_ATOMIC * len(atomics):
            for atomic in atomics:
                nearest = next(up for up in atomic.ancestors() if up is loop or isinstance(up, LoopLike))
                if not any(isinstance(inner, LoopLike) for inner in nearest.walk()[1:]):
                    raise Hazard(atomic, "runs so often that threads would only contend for it")
        for op, buffer, _ in (access for inner in ops for access in accesses_of(inner)):
            may_use = self._aliasing.base(buffer) in updated if buffer else not self.touches_no_memory(op)
            if may_use and not isinstance(op, memref.AtomicRMWOp):
                raise Hazard(op, "may use a buffer that is being updated atomically")

    def touches_no_memory(self, op: Operation) -> bool:
        """Whether it calls a function that uses no memory but its own."""
        return isinstance(op, func.CallOp) and not self._callee(op)[1].touches_memory

    def _summarize(self, root: Operation) -> _Summary:
        summary, ops = _Summary(), root.walk()[1:]
        inside, callee_stack = set(ops), 0

        def is_shared(buffer: Value) -> bool:
            origin = self._aliasing.base(buffer).op
            return not (isinstance(origin, AllocationLike) and origin in inside)

        for op in ops:
            written: list[_Write] = []
            if isinstance(op, func.CallOp):
                callee, inner = self._callee(op)
                given = dict(zip(callee.body.entry.args, op.operands, strict=True))
                written = [
                    _Write(op, given[buffer], [given[each] for each in at], [given[each] for each in sizes])
                    for _, buffer, at, sizes in inner.writes
                ]
                callee_stack = max(callee_stack, inner.stack_bytes)
                summary.touches_memory |= inner.touches_memory
            elif isinstance(op, memref.AtomicRMWOp) and op.kind in INTEGER_KINDS and not op.result.uses:
                summary.atomics.append(op)
            else:
                written = [_Write(op, buffer, (buffer, *_subscripts(op))) for buffer in _written_by(op)]
            summary.writes += [write for write in written if is_shared(write.buffer)]
            summary.touches_memory |= any(buffer and is_shared(buffer) for _, buffer, _ in accesses_of(op))
            summary.stack_bytes += _stack_bytes(op, root)
            if summary.stack_bytes + callee_stack > _MOST_STACK_BYTES:
                raise Hazard(op, f"may need more than a thread's {_MOST_STACK_BYTES // 2**20} MiB of stack")
        summary.stack_bytes += callee_stack
        return summary

    def _callee(self, call: func.CallOp) -> tuple[func.FuncOp, _Summary]:
        """A function may write only its own buffers and its parameters."""
        function = self._symbols.lookup(call, call.callee)
        if not isinstance(function, func.FuncOp) or function.is_declaration:
            raise Hazard(call, "calls out of the module")
        if function in self._open or len(self._open) > _MAX_CALL_DEPTH:
            raise Hazard(call, "may recurse too deeply for a thread's stack")
        if function not in self._functions:
            self._open.append(function)
            try:
                self._functions[function] = self._summarize_function(function)
            except Hazard as hazard:
                self._functions[function] = hazard
            self._open.pop()
        if isinstance(found := self._functions[function], Hazard):
            raise Hazard(found.op, str(found))
        return function, found

    def _summarize_function(self, function: func.FuncOp) -> _Summary:
        """Its writes are given in terms of its parameters."""
        summary, parameters = self._summarize(function), function.body.entry.args
        if summary.atomics:
            raise Hazard(summary.atomics[0], "is in a function that the loop calls")
        derived = {each: _computed_from(each) for each in parameters if summary.writes}
        distinct: dict[tuple[Value, tuple[Value, ...], tuple[Value, ...]], Operation] = {}
        for op, buffer, address, sizes in summary.writes:
            if (base := self._aliasing.base(buffer)) not in derived:
                raise Hazard(op, "may write the same element in several iterations")
            placing = tuple(each for each in parameters if not derived[each].isdisjoint(address))
            sizing = tuple(
                each
                for each in parameters
                if each.type is INDEX and (_resized_view(buffer, derived[each]) or not derived[each].isdisjoint(sizes))
            )
            distinct[base, placing, sizing] = op
        summary.writes = [_Write(op, *place) for place, op in distinct.items()]
        return summary


def accesses_of(op: Operation) -> list[Access]:
    """Two ops declare effects only so that they are neither moved nor removed."""
    return [] if isinstance(op, linalg.IndexOp | scf.WhileOp) else own_accesses(op)


def _written_by(op: Operation) -> Iterator[Value]:
    if op.dialect == "gpu" or (op.dialect == "llvm" and op.effects):
        raise Hazard(op, "may not be safe on threads")
    if isinstance(op, memref.AtomicRMWOp | memref.GenericAtomicRMWOp):
        raise Hazard(op, "gives a result that depends on the order of the iterations")
    for _, buffer, writes in accesses_of(op):
        if buffer is None:
            raise Hazard(op, "prints, or has another effect whose order shows")
        if writes:
            yield buffer


def _subscripts(op: Operation) -> Sequence[Value]:
    if isinstance(op, IndexedAccess):
        return op.index_operands
    return [operand for operand in op.operands if operand.type is INDEX]


def _resized_view(buffer: Value | None, varying: set[Value]) -> Operation | None:
    """The nearest subview behind the buffer that has a varying size.

    The subscripts of a write to it prove nothing: a loop over its last elements starts at a varying place too.
    """
    for _ in range(_MAX_VIEW_DEPTH):
        if buffer is None:
            break
        if isinstance(view := buffer.op, memref.SubViewOp) and not varying.isdisjoint(view.sizes):
            return view
        buffer = viewed(buffer)
    return None


def _computed_from(variable: Value) -> set[Value]:
    """The values that arithmetic, views and the starts of loops derive from it. What memory holds may be anything."""
    found, pending = {variable}, [variable]
    while pending:
        for user in (source := pending.pop()).uses:
            derived: list[Value] = []
            if user.is_terminator and user.parent_op is not None:
                derived += user.parent_op.results
            elif _only_ends(source, user):
                derived += user.results
            elif isinstance(user, memref.SubViewOp) and source is not user.source and source not in user.offsets:
                continue  # Views that differ only in their sizes or strides start at one element.
            elif not user.effects & Effect.READ or isinstance(user, func.CallOp | LoopLike):
                derived += [
                    *user.results,
                    *(arg for region in user.regions if region.first for arg in region.entry.args),
                ]
            pending += [value for value in derived if value not in found]
            found.update(derived)
    return found


def _only_ends(value: Value, loop: Operation) -> bool:
    """Whether the op is a loop that takes the value only as an upper bound."""
    ends = [each.upper for each in loop.ranges()] if isinstance(loop, LoopLike) else []
    return loop.operands.count(value) == ends.count(value)


def _stack_bytes(op: Operation, root: Operation) -> int:
    if not isinstance(op, memref.AllocaOp):
        sizes = (_bytes(type) for type in op.result_types if isinstance(type, VectorType))
        return sum(size for size in sizes if size > _REGISTER_BYTES)
    for up in op.ancestors():
        if len(up.regions[0].blocks) > 1 or isinstance(up, scf.WhileOp) or (isinstance(up, LoopLike) and _carries(up)):
            return TASK_STACK_BYTES  # It may run many times before it is freed.
        if up is root:
            break
    return _bytes(op.type) if op.type.layout is None else TASK_STACK_BYTES


def _carries(loop: Operation) -> bool:
    return not all(isinstance(type, ScalarType | VectorType) for type in loop.result_types)


def _bytes(type: Type) -> int:
    """An upper bound."""
    if isinstance(type, MemRefType | VectorType):
        return math.prod(TASK_STACK_BYTES if size is None else size for size in type.shape) * _bytes(type.element)
    if isinstance(type, ComplexType):
        return 2 * _bytes(type.element)
    return max(1 << (bit_width(type) - 1).bit_length(), 8) // 8 if isinstance(type, ScalarType) else TASK_STACK_BYTES
