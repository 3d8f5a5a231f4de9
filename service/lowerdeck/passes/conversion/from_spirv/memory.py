"""Variables, access chains, loads, stores and atomics."""

from __future__ import annotations

from functools import partial

from lowerdeck.dialects import llvm, spirv
from lowerdeck.dialects.spirv.memory import (
    AtomicCompareExchange,
    AtomicStep,
    CopyMemoryOp,
    MemoryBarrierOp,
    PtrAccessChain,
)
from lowerdeck.ir.attributes import UNIT, IntegerAttr
from lowerdeck.ir.diagnostics import LimitExceeded, Note
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Attrs, Operation, Value
from lowerdeck.ir.types import I8, VectorType
from lowerdeck.passes.conversion.from_spirv.converter import Place, SpirvConverter, Table, named, unsupported
from lowerdeck.passes.conversion.from_spirv.layout import Layout, layout_of
from lowerdeck.passes.conversion.to_llvm.elementwise import MAX_UNROLLED
from lowerdeck.rewrite.walk import Replacement

PATTERNS = Table()

_BLOCK_BYTES = 256
_FLAGS = {"Volatile": "volatile_", "Nontemporal": "nontemporal"}
_ORDERINGS = {
    "Acquire": "acquire",
    "Release": "release",
    "AcquireRelease": "acq_rel",
    "SequentiallyConsistent": "seq_cst",
}
_UPDATES = {
    "AtomicIAdd": "add",
    "AtomicISub": "sub",
    "AtomicIIncrement": "add",
    "AtomicIDecrement": "sub",
    "AtomicAnd": "_and",
    "AtomicOr": "_or",
    "AtomicXor": "_xor",
    "AtomicExchange": "xchg",
    "EXT.AtomicFAdd": "fadd",
    "AtomicSMax": "max",
    "AtomicSMin": "min",
    "AtomicUMax": "umax",
    "AtomicUMin": "umin",
}


def pointee_layout(pointer: Value) -> Layout:
    return layout_of(pointer.type_as(spirv.PointerType).pointee)


def _place(cv: SpirvConverter, pointer: Value) -> Place:
    return cv.places.get(pointer) or Place(cv.get(pointer), pointee_layout(pointer))


def _offset(cv: SpirvConverter, address: Value, distance: int) -> Value:
    return cv.gep(address, I8, distance) if distance else address


def _step(cv: SpirvConverter, address: Value, index: Value, stride: int, element: Layout) -> Value:
    is_natural = stride == element.size and element.is_plain and not isinstance(element.type, spirv.PointerType)
    unit = cv.types.convert(element.type) if is_natural else llvm.ArrayType(stride, I8)
    return cv.gep(address, unit, cv.get(index))


def _follow(cv: SpirvConverter, op: spirv.AccessChainOp | PtrAccessChain, place: Place) -> Value:
    address, layout, lane = place
    for index in op.indices:
        if isinstance(layout.type, spirv.StructType):
            distance, layout = layout.member(index.constant_int or 0)
            address = _offset(cv, address, distance)
        elif layout.holds_bits:
            lane = cv.get(index)
        else:
            address, layout = _step(cv, address, index, layout.stride, layout.members[0]), layout.members[0]
    if lane is not None or layout is not pointee_layout(op.result):
        _require_direct_uses(op, "a lane of a vector of booleans" if lane else "a matrix with a layout of its own")
        cv.places[op.result] = Place(address, layout, lane)
    return address


def _require_direct_uses(chain: Operation, target: str) -> None:
    """A pointer with a Place carries a layout or a lane besides its address, so it must not escape."""
    pointer = chain.results[0]
    for user in pointer.uses:
        is_direct = isinstance(user, spirv.LoadOp | spirv.AccessChainOp | CopyMemoryOp)
        if not (is_direct or (isinstance(user, spirv.StoreOp) and user.pointer is pointer)):
            message, notes = (
                f"takes a pointer to {target}, which is not supported",
                [Note("it is made here", chain.loc)],
            )
            raise user.error(message, code="unsupported", hint="copy the value to a spirv.Variable", notes=notes)


@PATTERNS.on(spirv.AccessChainOp)
def _access_chain(op: spirv.AccessChainOp, cv: SpirvConverter) -> Replacement:
    return _follow(cv, op, _place(cv, op.base))


@PATTERNS.on(*named("PtrAccessChain", "InBoundsPtrAccessChain"))
def _pointer_chain(op: PtrAccessChain, cv: SpirvConverter) -> Replacement:
    """MLIR's pointer types have no ArrayStride, so the step is that of an array with none."""
    layout = pointee_layout(op.base)
    stride = layout_of(spirv.RuntimeArrayType(layout.type)).stride
    return _follow(cv, op, Place(_step(cv, cv.get(op.base), op.element, stride, layout), layout))


def _access_attrs(access: frozenset[str], layout: Layout) -> Attrs:
    attrs: dict[str, Attribute] = {key: UNIT for flag, key in _FLAGS.items() if flag in access}
    return attrs | {"alignment": IntegerAttr(layout.scalar_alignment)}


def _require_movable(cv: SpirvConverter, layout: Layout) -> None:
    if layout.is_unsized:
        raise cv.op.error(f"cannot move {layout.type}, whose size is not known", hint="access its elements")
    if layout.pieces > MAX_UNROLLED:
        message = f"'{cv.op.name}' would be split into {layout.pieces} accesses, past the limit of {MAX_UNROLLED}"
        raise LimitExceeded(message, cv.loc, hint="loop over the elements")


def _load(cv: SpirvConverter, place: Place, access: frozenset[str]) -> Value:
    address, layout, lane = place
    _require_movable(cv, layout)
    type = cv.types.convert(layout.type)
    if not layout.is_plain:
        parts = [_load(cv, Place(_offset(cv, address, distance), part), access) for distance, part in layout.parts()]
        return cv.composite(type, parts)
    value = cv.load(address, type, _access_attrs(access, layout))
    return value if lane is None else cv.component(value, lane)


def store(cv: SpirvConverter, value: Value, place: Place, access: frozenset[str] = frozenset()) -> None:
    """Padding is left as it is."""
    address, layout, lane = place
    _require_movable(cv, layout)
    if lane is not None:
        value = cv.with_lane(cv.like(llvm.FreezeOp, _load(cv, Place(address, layout), access)), value, lane)
    if layout.is_plain:
        cv.store(value, address, _access_attrs(access, layout))
        return
    for index, (distance, part) in enumerate(layout.parts()):
        member = cv.component(value, index) if isinstance(value.type, VectorType) else cv.extract(value, index)
        store(cv, member, Place(_offset(cv, address, distance), part), access)


def allocate(cv: SpirvConverter, layout: Layout) -> Place:
    if layout.is_unsized:
        raise unsupported(cv.op, "holds a runtime array", "give the array a size, or keep it in a storage buffer")
    return Place(cv.stack_slot(cv.types.storage(layout), alignment=layout.alignment), layout)


def _is_block(layout: Layout, access: frozenset[str]) -> bool:
    """Whether to copy it with memcpy. LLVM scalarizes aggregate loads and stores, which is slow for large ones."""
    is_whole = layout.is_plain and not layout.is_unsized and layout.size == layout.extent
    return is_whole and layout.size >= _BLOCK_BYTES and "Volatile" not in access


def _copy_block(cv: SpirvConverter, target: Value, source: Value, layout: Layout) -> None:
    cv.copy_bytes(target, source, cv.index(layout.size), "memmove")


def _in_memory(cv: SpirvConverter, written: Value) -> Value | None:
    """The address of a copy of a value that was loaded as a block, or is a constant."""
    if written in cv.copies:
        return cv.copies[written]
    constant = cv.get(written).op
    if not isinstance(constant, llvm.ConstantOp):
        return None
    key = cv.table, constant.value, constant.result.type
    if key not in cv.constant_names:
        cv.constant_names[key] = name = cv.table.unused_name("__spv_constant")
        fields = {"global_type": constant.result.type, "value": constant.value, "linkage": "private", "constant": True}
        cv.table.add(llvm.GlobalOp.build(constant.loc, sym_name=name, **fields))
    return cv.address_of(cv.constant_names[key])


def _store_written(cv: SpirvConverter, written: Value, place: Place, access: frozenset[str] = frozenset()) -> None:
    if (
        place.layout is layout_of(written.type)
        and _is_block(place.layout, access)
        and (source := _in_memory(cv, written))
    ):
        _copy_block(cv, place.address, source, place.layout)
    elif written in cv.copies:
        store(cv, _load(cv, Place(cv.copies[written], layout_of(written.type)), frozenset()), place, access)
    else:
        store(cv, cv.get(written), place, access)


@PATTERNS.on(spirv.VariableOp)
def _variable(op: spirv.VariableOp, cv: SpirvConverter) -> Replacement:
    place = allocate(cv, pointee_layout(op.result))
    if op.initializer is not None:
        _store_written(cv, op.initializer, place)
    return place.address


@PATTERNS.on(spirv.LoadOp)
def _lower_load(op: spirv.LoadOp, cv: SpirvConverter) -> Replacement:
    place, layout = _place(cv, op.pointer), pointee_layout(op.pointer)
    is_only_stored = all(isinstance(user, spirv.StoreOp | spirv.VariableOp) for user in op.result.uses)
    if not (is_only_stored and place.layout is layout and _is_block(layout, op.memory_access)):
        return _load(cv, place, op.memory_access)
    cv.copies[op.result] = copy = allocate(cv, layout).address
    _copy_block(cv, copy, place.address, layout)
    return cv.poison(cv.result_type())


@PATTERNS.on(spirv.StoreOp)
def _lower_store(op: spirv.StoreOp, cv: SpirvConverter) -> Replacement:
    _store_written(cv, op.value, _place(cv, op.pointer), op.memory_access)
    return ()


@PATTERNS.on(CopyMemoryOp)
def _copy(op: CopyMemoryOp, cv: SpirvConverter) -> Replacement:
    source, target = _place(cv, op.source), _place(cv, op.target)
    source_access = op.source_memory_access if "source_memory_access" in op.attrs else op.memory_access
    if source.layout is target.layout and _is_block(source.layout, op.memory_access | source_access):
        _copy_block(cv, target.address, source.address, source.layout)
    else:
        store(cv, _load(cv, source, source_access), target, op.memory_access)
    return ()


def _ordering(semantics: frozenset[str]) -> str:
    return next((ordering for flag, ordering in _ORDERINGS.items() if flag in semantics), "monotonic")


def _update(operation: str, op: AtomicStep, cv: SpirvConverter) -> Replacement:
    address, *given = cv.get_all(op.operands)
    value = given[0] if given else cv.constant(1, cv.result_type())
    fields = {"operation": operation, "ordering": _ordering(op.semantics), "volatile": "Volatile" in op.semantics}
    return cv.build(llvm.AtomicRMWOp, address=address, value=value, **fields).result


for _name, _operation in _UPDATES.items():
    PATTERNS.on(*named(_name))(partial(_update, _operation))


@PATTERNS.on(*named("AtomicCompareExchange", "AtomicCompareExchangeWeak"))
def _compare_exchange(op: AtomicCompareExchange, cv: SpirvConverter) -> Replacement:
    """The weak form is strong too: it gives only the old value, so a spurious failure could not be seen."""
    address, value, expected = cv.get_all(op.operands)
    failure = _ordering(op.unequal_semantics)
    exchange = cv.build(
        llvm.CmpXchgOp,
        address=address,
        expected=expected,
        value=value,
        success_ordering=_ordering(op.equal_semantics),
        failure_ordering={"release": "monotonic", "acq_rel": "acquire"}.get(failure, failure),
    )
    return cv.extract(exchange.result, 0)


@PATTERNS.on(MemoryBarrierOp)
def _memory_barrier(op: MemoryBarrierOp, cv: SpirvConverter) -> Replacement:
    if (ordering := _ordering(op.memory_semantics)) != "monotonic":
        cv.build(llvm.FenceOp, ordering=ordering)
    return ()
