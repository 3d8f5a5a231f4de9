"""A value as one SPIR-V value, for where converted code meets other code: a cast, a call, a branch.

A vector that SPIR-V lacks, and a small tensor, is an array. A complex number is a vector of two. A memref is a pointer.
"""

from __future__ import annotations

import math

from lowerdeck.dialects import spirv
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.memref.geometry import static_geometry
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import ComplexType, MemRefType, TensorType, VectorType
from lowerdeck.passes.conversion.to_spirv.buffers import OWN_STORAGE, Storage
from lowerdeck.passes.conversion.to_spirv.writer import MAX_LANES, Held, View, Writer, pattern
from lowerdeck.rewrite.conversion import UnconvertibleType
from lowerdeck.rewrite.walk import Replacement
from lowerdeck.syntax.kinds import EnumAttr


def spirv_type(w: Writer, type: Type) -> Type:
    if isinstance(type, MemRefType):
        storage = _stated_storage(type)
        room = Storage.of(w, type, storage)
        if storage not in OWN_STORAGE:
            return room.bound_pointer(storage, is_kernel=w.target.is_kernel)
        if room.length is None:
            raise UnconvertibleType(type, f"is in {storage} memory, where SPIR-V needs a static size")
        return spirv.PointerType(spirv.ArrayType(room.length, room.cell), storage)
    if isinstance(type, ComplexType):
        return w.target.carrier(VectorType((2,), type.element))
    if isinstance(type, TensorType):
        extents: list[int] = [0] if type.shape is None else [extent or 0 for extent in type.shape]
        size = math.prod(extents)
        if not 0 < size <= MAX_LANES:
            raise UnconvertibleType(type, f"needs a static shape of 1 to {MAX_LANES:,} elements in SPIR-V")
        return spirv.ArrayType(size, w.target.carrier(type.element))
    if isinstance(type, VectorType) and w.is_split(type):
        lane = w.target.carrier(type.element)
        return lane if type.size == 1 else spirv.ArrayType(type.size, lane)
    return w.target.carrier(type)


def _stated_storage(type: MemRefType) -> str:
    if isinstance(type.space, EnumAttr) and spirv.STORAGE_CLASS.accepts(type.space):
        return type.space.cases[0]
    raise UnconvertibleType(type, "has no SPIR-V storage class", "run map-memref-spirv-storage-class first")


def pack(w: Writer, value: Value) -> Value:
    """The raw value of the type that `spirv_type` gives."""
    held, type = w.held[value], spirv_type(w, value.type)
    if isinstance(held, list):
        return w.make("CompositeConstruct", *held, type=type) if isinstance(type, spirv.ArrayType) else held[0]
    if not isinstance(held, View):
        return held
    is_static = list(held.geometry.flat) == list(static_geometry(value.type_as(MemRefType)).flat)
    if held.buffer.pointer.type is not type or not is_static:
        raise w.refuse(f"has a {value.type} that is not a whole SPIR-V variable", "use convert-gpu-to-spirv alone")
    return held.buffer.pointer


def unpack(w: Writer, raw: Value, type: Type) -> Held:
    if isinstance(type, MemRefType):
        return Storage.of(w, type, _stated_storage(type)).view(raw)
    if not w.is_split(type):
        return raw
    if isinstance(array := raw.type, spirv.ArrayType):
        return [w.member(raw, index, array.element) for index in range(array.size)]
    return [raw]


@pattern(CastOp)
def _cast(op: CastOp, w: Writer) -> Replacement:
    """One that a pass for a single dialect has left in a kernel."""
    if len(op.operands) == len(op.results) == 1:
        raw, type = pack(w, op.operands[0]), op.results[0].type
        if raw.type is spirv_type(w, type) and (raw.type is type or raw.type is op.operands[0].type):
            return w.wrap(unpack(w, raw, type), type)
    raise w.refuse("joins types that SPIR-V does not hold alike", "give all passes to SPIR-V the same options")
