"""Loads, stores, prefetches and atomic updates."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import llvm, memref
from lowerdeck.dialects.branches import Edge
from lowerdeck.ir.attributes import UNIT
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Attrs, Block, Operation, Value
from lowerdeck.ir.types import IntegerType, bit_width
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.descriptors import MemRefDescriptor
from lowerdeck.passes.conversion.to_llvm.memref.loops import with_branches
from lowerdeck.passes.conversion.to_llvm.memref.sizes import element_access
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()

_ATOMIC_OPERATIONS = {
    "addf": "fadd",
    "addi": "add",
    "assign": "xchg",
    "andi": "_and",
    "ori": "_or",
    "xori": "_xor",
    "maximumf": "fmaximum",
    "maxnumf": "fmax",
    "maxs": "max",
    "maxu": "umax",
    "minimumf": "fminimum",
    "minnumf": "fmin",
    "mins": "min",
    "minu": "umin",
}
_RETRIED_OPERATIONS: dict[str, type[Operation]] = {"mulf": llvm.FMulOp, "muli": llvm.MulOp}  # atomicrmw has neither
_ATOMIC_WIDTHS = (8, 16, 32, 64, 128)


def _address(cv: Converter, buffer: Value, indices: Sequence[Value]) -> Value:
    return MemRefDescriptor.of(cv, buffer).address(cv.get_all(indices), in_bounds=True)


def _access_attrs(op: memref.LoadOp | memref.StoreOp, cv: Converter, element: Type) -> Attrs:
    attrs = element_access(cv, element)
    if not op.attrs:
        return attrs
    attrs = {**attrs, "nontemporal": UNIT} if op.nontemporal else attrs
    return attrs if op.alignment is None else {**attrs, "alignment": op.attrs["alignment"]}


@PATTERNS.on(memref.LoadOp)
def _load(op: memref.LoadOp, cv: Converter) -> Replacement:
    element = cv.types.convert(op.result.type)
    return cv.load(_address(cv, op.memref, op.indices), element, _access_attrs(op, cv, element))


@PATTERNS.on(memref.StoreOp)
def _store(op: memref.StoreOp, cv: Converter) -> Replacement:
    value = cv.get(op.value)
    cv.store(value, _address(cv, op.memref, op.indices), _access_attrs(op, cv, value.type))
    return ()


@PATTERNS.on(memref.PrefetchOp)
def _prefetch(op: memref.PrefetchOp, cv: Converter) -> Replacement:
    address = MemRefDescriptor.of(cv, op.memref).address(cv.get_all(op.indices))
    fields = {"rw": int(op.is_write), "hint": op.locality_hint, "cache": int(op.is_data_cache)}
    cv.build(llvm.INTRINSICS["prefetch"], address=address, **fields)
    return ()


def _atomic_address(op: memref.AtomicRMWOp | memref.GenericAtomicRMWOp, cv: Converter) -> Value:
    if bit_width(op.result.type) not in _ATOMIC_WIDTHS:
        hint = "use elements of 8, 16, 32 or 64 bits"
        raise op.error(f"cannot be atomic on {op.result.type}", code="unsupported_type", hint=hint)
    return _address(cv, op.memref, op.indices)


@PATTERNS.on(memref.AtomicRMWOp)
def _atomic(op: memref.AtomicRMWOp, cv: Converter) -> Replacement:
    address, value = _atomic_address(op, cv), cv.get(op.value)
    if value.type is not op.value.type and op.kind != "assign":
        hint = "use memref.generic_atomic_rmw, and compute in a wider float"
        raise op.error(
            f"cannot {op.kind} {op.value.type}: LLVM has no such arithmetic", code="unsupported_type", hint=hint
        )
    if op.kind in _ATOMIC_OPERATIONS:
        operation = _ATOMIC_OPERATIONS[op.kind]
        return cv.build(llvm.AtomicRMWOp, operation=operation, address=address, value=value, ordering="acq_rel").result

    def retry() -> Sequence[Value]:
        update = _Update(cv, address, value.type)
        new, done = cv.like(_RETRIED_OPERATIONS[op.kind], update.current, value), cv.new_block()
        update.attempt(new, done)
        cv.move_to(done)
        return [update.current]

    return with_branches(cv, "atomic", retry)


@PATTERNS.on(memref.GenericAtomicRMWOp)
def _generic_atomic(op: memref.GenericAtomicRMWOp, cv: Converter) -> Replacement:
    cv.unranked_lifetimes.survey(op)
    address, blocks = _atomic_address(op, cv), op.atomic_body.blocks
    with cv.control_flow() as following:
        update = _Update(cv, address, cv.types.convert(op.result.type))
        cv.substitute(blocks[0].args.pop(), update.current)
        cv.insert(llvm.BrOp.to(cv.loc, blocks[0]))
        assert following.parent is not None
        op.atomic_body.move_blocks(following.parent, following)
        for block in blocks:
            if isinstance(end := block.terminator, memref.AtomicYieldOp):
                end.erase()
                cv.move_to(block)
                update.attempt(cv.get(end.value), following)
    return update.current


class _Update:
    """A compare-and-swap loop. It compares bits, so that a NaN does not keep it going for ever."""

    def __init__(self, cv: Converter, address: Value, type: Type) -> None:
        self._cv, self._address, self._bits = cv, address, IntegerType(bit_width(type))
        alignment = self._bits.width // 8
        first = cv.build(llvm.LoadOp, address=address, result=self._bits, ordering="monotonic", alignment=alignment)
        self._header = cv.new_block(self._bits)
        cv.insert(llvm.BrOp.to(cv.loc, self._header, first.results))
        cv.move_to(self._header)
        self.current = self._reinterpret(self._header.args[0], type)

    def _reinterpret(self, value: Value, type: Type) -> Value:
        return value if value.type is type else self._cv.value(llvm.BitcastOp, (value,), type)

    def attempt(self, new: Value, done: Block) -> None:
        """Store `new` and go to `done`, or start again if the element has changed."""
        cv = self._cv
        outcome = cv.build(
            llvm.CmpXchgOp,
            address=self._address,
            expected=self._header.args[0],
            value=self._reinterpret(new, self._bits),
            success_ordering="acq_rel",
            failure_ordering="monotonic",
        ).result
        again = Edge(self._header, [cv.extract(outcome, 0)])
        cv.insert(llvm.CondBrOp.on(cv.loc, cv.extract(outcome, 1), Edge(done), again))
