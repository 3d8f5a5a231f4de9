"""Finds the base of each pointer in a lowered function, and the accesses that need fewer checks."""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.dialects import check, llvm, nvvm
from lowerdeck.ir.interfaces import CallLike, ElementAccess, ViewLike, viewed
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Effect, Operation, Value
from lowerdeck.ir.types import FloatType, IntegerType
from lowerdeck.passes.conversion.to_llvm.type_converter import SHARED_SPACE


def written_operands(op: Operation) -> list[Value]:
    """The operands that an op is declared to write through."""
    if not op.signature.effects & Effect.WRITE:
        return []
    return [operand for position, operand in enumerate(op.operands) if op.effect_on(position) & Effect.WRITE]


class Origin(NamedTuple):
    """A pointer, or the member of an aggregate that is one. An access must stay in the buffer that it points to."""

    value: Value
    position: tuple[int, ...] = ()


class Origins(dict[Value, Origin]):
    def __missing__(self, pointer: Value) -> Origin:
        value, position, passed = pointer, tuple[int, ...](), [pointer]
        while position or value not in self:
            op = value.op
            if (source := viewed(value)) is not None:
                value = source
            elif isinstance(op, llvm.ExtractValueOp):
                value, position = op.operands[0], (*op.position, *position)
            elif isinstance(op, llvm.InsertValueOp):
                depth = len(op.position)
                is_member = position[:depth] == tuple(op.position)
                value, position = (op.operands[1], position[depth:]) if is_member else (op.operands[0], position)
            else:
                break
            passed += [] if position else [value]
        origin = Origin(value, position) if position else self.get(value, Origin(value))
        self.update(dict.fromkeys(passed, origin))
        return origin


def stays_local(alloca: llvm.AllocaOp) -> bool:
    """Whether it does not escape: it is only loaded from and stored to, through pointers derived directly from it."""
    pending, seen = [alloca.result], set[Operation]()
    while pending:
        value = pending.pop()
        for user in value.uses.keys() - seen:
            if isinstance(user, ViewLike | llvm.InsertValueOp | llvm.ExtractValueOp):
                seen.add(user)
                type = user.results[0].type
                pending += user.results if isinstance(type, llvm.PointerType | llvm.StructType | llvm.ArrayType) else ()
            elif not isinstance(user, ElementAccess) or value.uses[user] != [user.accessed.position]:
                return False
    return True


def repeated_accesses(function: llvm.FuncOp, *, checks_stores: bool) -> set[Operation]:
    """The host's loads and stores of an address that their block has already loaded, and so has already checked.

    `checks_stores` keeps the stores, which may race with an asynchronous read where the load did not.
    """
    numbers: dict[object, int] = {}  # value numbering
    repeated = set[Operation]()
    for block in function.body.blocks:
        known = set[tuple[int, Type]]()
        for op in block.ops:
            if isinstance(op, llvm.LoadOp | llvm.StoreOp):
                type = (op.results or op.operands)[0].type
                place = numbers.setdefault(op.address, len(numbers)), type
                if is_copied(op):
                    known.clear()
                elif place in known and not (checks_stores and isinstance(op, llvm.StoreOp)):
                    repeated.add(op)
                elif (
                    isinstance(op, llvm.LoadOp)
                    and isinstance(type, FloatType | IntegerType)
                    and not is_part_of_word(op)
                ):
                    known.add(place)
            elif op.effects is not Effect.NONE:
                if not isinstance(op, check.Check):
                    known.clear()
            elif len(op.results) == 1:
                operands = [numbers.setdefault(operand, len(numbers)) for operand in op.operands]
                recipe = op.name, op.results[0].type, *op.attrs.items(), *operands
                numbers.setdefault(op.results[0], numbers.setdefault(recipe, len(numbers)))
    return repeated


def _have_one_source(first: Operation, second: Operation) -> bool:
    """Whether they were lowered from the same op of the submitted text."""
    return (first.loc.source, first.loc.token) == (second.loc.source, second.loc.token)


def is_copied(access: llvm.LoadOp | llvm.StoreOp) -> bool:
    """A load and a store that were lowered from one op, such as memref.copy or linalg.copy, only move bytes."""
    value = (access.results or access.operands)[0]
    load, (store, *others) = value.op, value.uses or (None,)
    if others or not isinstance(load, llvm.LoadOp) or not isinstance(store, llvm.StoreOp):
        return False
    if store.value is not value or not _have_one_source(load, store) or store.parent is not load.parent:
        return False
    between: Operation | None = load  # The copy is checked at the store, so its source must last until then.
    while between is not None and between is not store:
        if isinstance(between, llvm.CallOp) and between.callee == "free":
            return False
        between = between.next
    return True


def is_part_of_word(op: llvm.LoadOp | llvm.AtomicRMWOp | llvm.CmpXchgOp) -> bool:
    """SPIR-V keeps narrow elements in 32-bit words. It reads one by shifting, and writes it by `and` and then `or`."""
    if isinstance(op, llvm.LoadOp):
        users = op.result.uses
        return bool(users) and all(
            isinstance(user, llvm.AShrOp | llvm.LShrOp) and _have_one_source(user, op) for user in users
        )
    if not isinstance(op, llvm.AtomicRMWOp) or op.operation not in ("_and", "_or"):
        return False
    others = (user for user in op.address.uses if user is not op)
    return any(isinstance(other, llvm.AtomicRMWOp) and _have_one_source(other, op) for other in others)


def is_workgroup(origin: Origin) -> bool:
    return isinstance(origin.value.op, llvm.AddressOfOp) and origin.value.type is llvm.PointerType(SHARED_SPACE)


def undisturbed_loads(kernel: llvm.FuncOp, origins: Origins) -> set[Operation]:
    """The loads of workgroup memory that a barrier separates from every possible write to it. They cannot race."""
    leaders: dict[Block | Operation, Block | Operation] = {}  # union-find; a stretch starts at a block or a barrier

    def leader(stretch: Block | Operation) -> Block | Operation:
        while (above := leaders.get(stretch, stretch)) is not stretch:
            leaders[stretch] = stretch = leaders.get(above, above)
        return stretch

    loads: dict[Operation, Block | Operation] = {}
    written: list[Block | Operation] = []
    for block in kernel.body.blocks:
        stretch: Block | Operation = block
        for op in block.ops:
            if isinstance(op, nvvm.Barrier0Op):
                stretch = op
            elif isinstance(op, llvm.LoadOp):
                loads.update({op: stretch} if is_workgroup(origins[op.address]) else {})
            elif _may_write_workgroup(op, kernel, origins):
                written.append(stretch)
        for successor in block.successors:
            leaders[leader(successor)] = leader(stretch)
    disturbed = set(map(leader, written))
    return {op for op, stretch in loads.items() if leader(stretch) not in disturbed}


def _may_write_workgroup(op: Operation, kernel: llvm.FuncOp, origins: Origins) -> bool:
    if isinstance(op, CallLike):
        is_libdevice = isinstance(op, llvm.CallOp) and (op.callee or "").startswith("__nv_")
        return not is_libdevice
    bases = (origins[pointer].value for pointer in written_operands(op))
    return any(not _is_parameter(base, kernel) and not isinstance(base.op, llvm.AllocaOp) for base in bases)


def _is_parameter(value: Value, function: llvm.FuncOp) -> bool:
    return value.op is None and value.block is function.body.entry
