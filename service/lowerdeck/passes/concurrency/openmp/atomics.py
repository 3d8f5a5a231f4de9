"""Atomic accesses. A type that LLVM cannot access atomically is accessed under a lock."""

from __future__ import annotations

from collections.abc import Callable

from lowerdeck.dialects import llvm, omp, scf
from lowerdeck.dialects.omp.atomics import Atomic
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Region, Value
from lowerdeck.ir.types import I1, FloatType, IntegerType
from lowerdeck.passes.concurrency.openmp.builder import TeamBuilder

_LOCK = "atomic"


def expand_atomic(op: Atomic, b: TeamBuilder) -> None:
    steps = op.body.entry.ops[:-1] if isinstance(op, omp.AtomicCaptureOp) else [op]
    read = next((step for step in steps if isinstance(step, omp.AtomicReadOp)), None)
    change = next((step for step in steps if step is not read), None)
    address, ordering = steps[0].operands[0], (op.memory_order or "relaxed").replace("relaxed", "monotonic")
    if read is not None:
        type = read.element_type
    else:
        type = op.value.type if isinstance(op, omp.AtomicWriteOp) else op.regions[0].entry.args[0].type

    def changed(old: Value) -> Value:
        assert change is not None
        return change.value if isinstance(change, omp.AtomicWriteOp) else b.inline(change.regions[0], [old], [type])[0]

    if (bits := _as_bits(type)) is None:
        with b.holding(_LOCK):
            old = new = b.cv.load(address, type)
            if change is not None:
                new = changed(old)
                b.cv.store(new, address)
    elif change is None:
        old = new = _load(b, address, type, ordering)
    elif isinstance(op, omp.AtomicWriteOp):
        b.build(llvm.StoreOp, value=op.value, address=address, ordering=ordering, alignment=_bytes(type))
        return
    else:
        old, new = _exchange(b, address, type, bits, ordering, changed)
    if read is not None:
        b.cv.store(old if read is steps[0] else new, read.target)


def _as_bits(type: Type) -> Type | None:
    """The type that cmpxchg takes for it."""
    if isinstance(type, IntegerType | FloatType) and type.width in (8, 16, 32, 64):
        return IntegerType(type.width)
    return type if isinstance(type, llvm.PointerType) else None


def _bytes(type: Type) -> int:
    return type.width // 8 if isinstance(type, IntegerType | FloatType) else 8


def _load(b: TeamBuilder, address: Value, type: Type, ordering: str) -> Value:
    return b.build(llvm.LoadOp, address=address, result=type, ordering=ordering, alignment=_bytes(type)).result


def _exchange(
    b: TeamBuilder, address: Value, type: Type, bits: Type, ordering: str, changed: Callable[[Value], Value]
) -> tuple[Value, Value]:
    """Retries until no other thread came between. Gives the old value and the new."""

    def cast(value: Value, to: Type) -> Value:
        return value if value.type is to else b.value(llvm.BitcastOp, (value,), to)

    attempt, retry = Block([bits]), Block([bits, type, type])
    first = _load(b, address, bits, "monotonic")
    loop = b.insert(scf.WhileOp(b.loc, (first,), retry.arg_types, regions=(Region(attempt), Region(retry))))
    retry.insert(scf.YieldOp(b.loc, retry.args[:1]))
    with b.at(attempt):
        old = cast(attempt.args[0], type)
        new = changed(old)
        fields = {"expected": attempt.args[0], "value": cast(new, bits), "success_ordering": ordering}
        outcome = b.build(llvm.CmpXchgOp, address=address, failure_ordering="monotonic", **fields).result
        has_lost = b.like(llvm.XOrOp, b.cv.extract(outcome, 1), b.cv.constant(1, I1))
        b.insert(scf.ConditionOp(b.loc, (has_lost, b.cv.extract(outcome, 0), old, new)))
    return loop.results[1], loop.results[2]
