"""Gives each access the checker's record of its buffer, and tells the checker of stack and global buffers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from lowerdeck.codegen.checker_abi import RECORD_FIELDS, Kind
from lowerdeck.dialects import llvm
from lowerdeck.ir.attributes import TypeAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.marks import Mark, has_mark
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.ir.types import I8, I64, FloatType, IntegerType, VectorType, scalar_of
from lowerdeck.passes.checks.pointers import Origin, Origins, is_workgroup, stays_local
from lowerdeck.passes.checks.probe import Number, Probe
from lowerdeck.passes.conversion.to_llvm.memref.sizes import max_bytes
from lowerdeck.passes.conversion.to_llvm.type_converter import SHARED_SPACE

_STACK_SAVE, _STACK_RESTORE = llvm.INTRINSICS["stacksave"], llvm.INTRINSICS["stackrestore"]
_NODE_WORDS = 3  # see __check_push in runtime/checker/registry.ll
_MAX_LOCAL_BYTES = 1024
_SIZE_OF_LAUNCH = -1


def bytes_touched(type: Type, p: Probe) -> Number:
    """The size of a load or a store of this type."""
    scalar = scalar_of(type)
    if not isinstance(scalar, IntegerType | FloatType):
        return p.size_of(type)
    return -(-scalar.width * (type.size if isinstance(type, VectorType) else 1) // 8)


def _is_dynamic(variable: llvm.GlobalOp) -> bool:
    return variable.is_declaration or not max_bytes(variable.global_type)


def _scoped_allocas(ops: Sequence[Operation], entry: Block) -> set[Operation]:
    """The allocas that may run repeatedly or be released before the return. Empty if a stackrestore is unpaired."""
    if any(isinstance(op, _STACK_RESTORE) and not isinstance(op.operands[0].op, _STACK_SAVE) for op in ops):
        return set()
    unscoped = set(takewhile(lambda op: op.parent is entry and not isinstance(op, _STACK_SAVE), ops))
    return {op for op in ops if isinstance(op, llvm.AllocaOp) and op not in unscoped}


class Buffers:
    """A record is looked up once, where its pointer is defined, and so stays out of the loops that use it."""

    def __init__(self, p: Probe) -> None:
        self._p = p
        self._stack_kind = Kind.PRIVATE if p.on_device else Kind.STACK
        self.origins = Origins()
        self._records: dict[Origin, Value] = {}
        self._frame: list[tuple[Value, Value]] = []  # the record and the address of each buffer that a return ends
        self._scoped: Value | None = None  # the head of the run-time list of the other stack buffers

    def is_own(self, address: Value) -> bool:
        """Whether the address is on this function's stack."""
        return isinstance(self.origins[address].value.op, llvm.AllocaOp)

    def record(self, address: Value) -> Value:
        p, origin = self._p, self.origins[address]
        if isinstance(origin.value.type, VectorType):
            return p.value(llvm.ZeroOp, (), llvm.PTR)
        if origin not in self._records:
            loc = p.loc
            with p.at(p.block, p.before):
                p.behind_definition(origin.value)
                pointer = p.extract(origin.value, *origin.position) if origin.position else origin.value
                self._records[origin] = p.ask("find", p.number(pointer))
            p.loc = loc
        return self._records[origin]

    def workgroup_span(self, address: Value) -> tuple[Value, Value] | None:
        """The start and the size of its buffer, if that is workgroup memory of a static size."""
        p, origin = self._p, self.origins[address]
        if not (p.on_device and is_workgroup(origin) and isinstance(op := origin.value.op, llvm.AddressOfOp)):
            return None
        variable = p.symbols.lookup(op, op.global_name)
        if not isinstance(variable, llvm.GlobalOp) or _is_dynamic(variable):
            return None
        return p.number(origin.value), p.size_of(variable.global_type)

    def track_stack(self, ops: Sequence[Operation]) -> None:
        """`ops` are all those of the function, in order."""
        p = self._p
        scoped = _scoped_allocas(ops, p.function.body.entry)
        if scoped:
            p.behind_prologue()
            self._scoped = p.stack_slot(llvm.PTR)
            p.store(p.value(llvm.ZeroOp, (), llvm.PTR), self._scoped)
        for op in ops:
            if isinstance(op, llvm.AllocaOp):
                self._track_alloca(op, self._scoped if op in scoped else None)
            elif isinstance(op, _STACK_SAVE) and self._scoped is not None:
                self._track_scope(op, self._scoped)

    def _track_scope(self, save: Operation, head: Value) -> None:
        p = self._p
        p.behind(save)
        newest = p.load(head, llvm.PTR)
        for restore in [user for user in save.results[0].uses if isinstance(user, _STACK_RESTORE)]:
            p.move_ahead_of(restore)
            p.tell("unwind", head, newest, p.place, True)

    def _track_alloca(self, op: llvm.AllocaOp, head: Value | None) -> None:
        p, count = self._p, op.size.constant_int
        in_entry = head is None and op.parent is p.function.body.entry
        most = max_bytes(op.element_type) * (count or 0)
        is_local = in_entry and 0 < most <= _MAX_LOCAL_BYTES and stays_local(op)
        p.behind(op)
        address, size = p.number(op.result), p.size_of(op.element_type, op.size)
        kind = self._stack_kind
        if is_local:  # Nothing will look it up, so its record can be on the stack too.
            record = p.alloca(I64, len(RECORD_FIELDS))
            p.tell("local", record, p.alloca(I8, most), address, size, kind, p.place)
        else:
            record = p.ask("stack", address, size, kind, p.place)
            if head is not None:
                p.tell("push", head, p.alloca(I64, _NODE_WORDS), record, address)
            elif in_entry:
                self._frame.append((record, address))
        self._records[Origin(op.result)] = record

    def track_parameters(self) -> None:
        """A byval parameter points to a copy on the stack."""
        p = self._p
        for parameter, attrs in zip(p.function.body.entry.args, p.function.arg_attrs or (), strict=False):
            if isinstance(copied := attrs.mapping.get("llvm.byval"), TypeAttr):
                record = p.ask("stack", p.number(parameter), p.size_of(copied.value), self._stack_kind, p.place)
                p.tell("escape", record)
                self._records[Origin(parameter)] = record

    def retire_frame(self, op: Operation) -> None:
        p = self._p
        p.move_ahead_of(op)
        if self._scoped is not None:
            p.tell("unwind", self._scoped, p.value(llvm.ZeroOp, (), llvm.PTR), p.place, False)
        for record, address in self._frame:
            p.tell("retire", record, address, p.place, False)

    def track_global(self, op: llvm.AddressOfOp) -> None:
        p = self._p
        variable = p.symbols.lookup(op, op.global_name)
        if isinstance(variable, llvm.GlobalOp) and not (p.on_device and variable.addr_space == SHARED_SPACE):
            p.behind(op)
            p.loc = variable.loc
            kind = Kind.DEVICE_GLOBAL if p.on_device else Kind.GLOBAL
            size, is_set = p.size_of(variable.global_type), not has_mark(variable.loc, Mark.UNINITIALIZED)
            record = p.ask("global", p.number(op.result), size, kind, p.place, is_set)
            self._records[Origin(op.result)] = record

    def track_workgroup(self, variable: llvm.GlobalOp) -> None:
        """Runs at the start of a kernel, since workgroup memory is uninitialised in each block."""
        p = self._p
        p.loc = variable.loc
        address = p.build(llvm.AddressOfOp, global_name=variable.sym_name, result=llvm.PointerType(SHARED_SPACE)).result
        size = _SIZE_OF_LAUNCH if _is_dynamic(variable) else p.size_of(variable.global_type)
        p.tell("workgroup", p.number(address), size, p.place, p.who)
