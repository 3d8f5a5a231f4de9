"""Lowers device code to llvm: functions, their memory, ids and assertions."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import cf, gpu, llvm, memref, vector
from lowerdeck.ir.attributes import DictionaryAttr, IntegerAttr, TypeAttr
from lowerdeck.ir.interfaces import ElementAccess, ExplicitExtent
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I8, MemRefType
from lowerdeck.passes.conversion.to_llvm.calls import convert_entry_block, give_results
from lowerdeck.passes.conversion.to_llvm.cf import require
from lowerdeck.passes.conversion.to_llvm.descriptors import MemRefDescriptor, cast_pointer, resize
from lowerdeck.passes.conversion.to_llvm.func import lowered_argument_attrs
from lowerdeck.passes.conversion.to_llvm.memref import PATTERNS as MEMREF_PATTERNS
from lowerdeck.passes.conversion.to_llvm.memref.sizes import buffer_alignment, measure
from lowerdeck.passes.conversion.to_llvm.type_converter import SHARED_SPACE
from lowerdeck.passes.gpu.device import DeviceConverter
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[DeviceConverter]()

_NOT_CARRIED = ("function_type", "arg_attrs", "res_attrs", "known_block_size", "known_grid_size", "known_cluster_size")
_DYNAMIC_SHARED = "__dynamic_shmem__"
_DYNAMIC_ALIGNMENT = 16
_LOCAL_SPACE = 5


@PATTERNS.on(gpu.FuncOp)
def _function(op: gpu.FuncOp, cv: DeviceConverter) -> Replacement:
    bare = cv.options.bare_pointers
    attrs = {key: attr for key, attr in op.attrs.items() if key not in (*_NOT_CARRIED, *op.ATTRIBUTION_KEYS)}
    attrs["function_type"] = TypeAttr(cv.types.signature(op.type, bare=bare))
    attrs.update(cv.kernel_attrs(op) if op.is_kernel else {})
    if argument_attrs := lowered_argument_attrs(cv, op, bare=bare):
        attrs["arg_attrs"] = argument_attrs
    entry, workgroup, private = op.body.entry, op.workgroup, op.private
    lowered = cv.table.add(cv.insert(llvm.FuncOp(op.loc, attrs=attrs, regions=[op.body.take()])))
    del entry.args[op.parameter_count :]
    with cv.at(entry, entry.first):
        for position, buffer in enumerate(workgroup):
            alignment = _alignment(op.workgroup_attrib_attrs, position)
            cv.substitute(buffer, _buffer(op, cv, buffer, alignment, f"__wg_{op.sym_name}_{position}"))
        for position, buffer in enumerate(private):
            cv.substitute(buffer, _buffer(op, cv, buffer, _alignment(op.private_attrib_attrs, position), None))
    convert_entry_block(cv, entry, bare=bare)
    lowered.signature.verify(lowered)
    lowered.verify()
    return ()


def _alignment(dictionaries: Sequence[DictionaryAttr] | None, position: int) -> int | None:
    asked: Attribute | None = dictionaries[position].mapping.get("llvm.align") if dictionaries else None
    return 1 << (asked.value - 1).bit_length() if isinstance(asked, IntegerAttr) and asked.value > 0 else None


def _buffer(op: Operation, cv: DeviceConverter, buffer: Value, alignment: int | None, shared_as: str | None) -> Value:
    """Allocate for the kernel's lifetime: shared memory under the name `shared_as`, or else private memory."""
    type = buffer.type_as(MemRefType)
    pointer, layout = cv.types.pointer(type), type.layout and type.strided
    if not type.has_static_shape or (layout and None in (*layout.strides, layout.offset)):
        hint = "give it a static shape and layout, or take a memref.view of gpu.dynamic_shared_memory"
        raise op.error(f"cannot set aside a {type}, whose size is not known", code="unsupported", hint=hint)
    if pointer.space not in (0, _LOCAL_SPACE if shared_as is None else SHARED_SPACE):
        space = gpu.PRIVATE if shared_as is None else gpu.WORKGROUP
        raise op.error(f"cannot set aside a {type} in that memory space", code="unsupported", hint=f"use {space}")
    footprint = measure(cv, type, dynamic_sizes=())
    element, count = footprint.element, footprint.elements
    assert isinstance(count, int)
    alignment = alignment and buffer_alignment(op, alignment, element)
    if shared_as is None:
        room = cv.stack_slot(element, count, alignment)
    else:
        room = cv.shared_memory(shared_as, llvm.ArrayType(max(count, 1), element), alignment)
    address = cast_pointer(cv, room, pointer)
    return MemRefDescriptor.from_geometry(cv, type, address, address, footprint.geometry).value


@PATTERNS.on(gpu.ReturnOp)
def _return(op: gpu.ReturnOp, cv: DeviceConverter) -> Replacement:
    cv.insert(llvm.ReturnOp(cv.loc, give_results(cv, op.values, bare=cv.options.bare_pointers)))
    return ()


def _is_shared(cv: DeviceConverter, buffer: Value) -> bool:
    return isinstance(buffer.type, MemRefType) and cv.types.pointer(buffer.type).space == SHARED_SPACE


@PATTERNS.on(memref.AllocOp, memref.AllocaOp)
def _allocate(op: memref.AllocOp | memref.AllocaOp, cv: DeviceConverter) -> Replacement:
    """Shared memory has no heap or stack, so an allocation there is one static buffer, like an attribution."""
    if _is_shared(cv, op.results[0]):
        return _buffer(op, cv, op.results[0], op.alignment, "__wg_buffer")
    if isinstance(op, memref.AllocaOp) and cv.types.pointer(op.type).space not in (0, _LOCAL_SPACE):
        raise op.error(f"cannot put a {op.type} on a thread's stack", code="unsupported", hint=f"use {gpu.PRIVATE}")
    return MEMREF_PATTERNS[type(op)](op, cv)


@PATTERNS.on(memref.DeallocOp)
def _free(op: memref.DeallocOp, cv: DeviceConverter) -> Replacement:
    return () if _is_shared(cv, op.memref) else MEMREF_PATTERNS[memref.DeallocOp](op, cv)


@PATTERNS.on(gpu.DynamicSharedMemoryOp)
def _dynamic_shared_memory(op: gpu.DynamicSharedMemoryOp, cv: DeviceConverter) -> Replacement:
    needs_size = any(_may_read_size(user, op.result) for user in op.result.uses)
    size = _as_index(cv, cv.dynamic_shared_bytes()) if needs_size else 0
    existing = cv.table.get(_DYNAMIC_SHARED)
    if isinstance(existing, llvm.GlobalOp) and existing.is_declaration and existing.addr_space == SHARED_SPACE:
        address = cv.shared_address(_DYNAMIC_SHARED)
    else:
        address = cv.shared_memory(_DYNAMIC_SHARED, llvm.ArrayType(0, I8), _DYNAMIC_ALIGNMENT, "external")
    return MemRefDescriptor.pack(cv, op.result.type_as(MemRefType), address, address, 0, [size], [1]).value


def _may_read_size(user: Operation, buffer: Value) -> bool:
    is_access = isinstance(user, ElementAccess) and user.accessed.value is buffer
    return not (is_access or isinstance(user, ExplicitExtent))


def _as_index(cv: DeviceConverter, value: Value) -> Value:
    return resize(cv, value, cv.index_type, signed=False)


@PATTERNS.on(gpu.ThreadIdOp, gpu.BlockIdOp, gpu.BlockDimOp, gpu.GridDimOp)
def axis_query(op: gpu.AxisQuery, cv: DeviceConverter) -> Replacement:
    return _as_index(cv, cv.query(type(op), op.dimension))


@PATTERNS.on(gpu.GlobalIdOp)
def _global_id(op: gpu.AxisQuery, cv: DeviceConverter) -> Replacement:
    parts = (gpu.BlockIdOp, gpu.BlockDimOp, gpu.ThreadIdOp)
    block, size, thread = (_as_index(cv, cv.query(part, op.dimension)) for part in parts)
    return cv.like(llvm.AddOp, cv.like(llvm.MulOp, block, size), thread)


PATTERNS.update(
    {
        gpu.LaneIdOp: lambda op, cv: _as_index(cv, cv.lane()),
        gpu.SubgroupSizeOp: lambda op, cv: _as_index(cv, cv.warp_size()),
        gpu.SubgroupIdOp: lambda op, cv: _as_index(cv, cv.warp_number()),
        gpu.NumSubgroupsOp: lambda op, cv: _as_index(cv, cv.warp_count()),
    }
)


@PATTERNS.on(gpu.BarrierOp)
def _barrier(op: gpu.BarrierOp, cv: DeviceConverter) -> Replacement:
    cv.barrier()
    return ()


@PATTERNS.on(cf.AssertOp)
def _assert(op: cf.AssertOp, cv: DeviceConverter) -> Replacement:
    return require(cv, cv.get(op.condition), lambda: cv.fail(op, op.message))


@PATTERNS.on(vector.PrintOp)
def _host_print(op: Operation, cv: DeviceConverter) -> Replacement:
    raise op.error("runs only on the host", code="unsupported", hint="print from a kernel with gpu.printf")


@PATTERNS.on(
    *(gpu.LaunchFuncOp, gpu.WaitOp, gpu.AllocOp, gpu.DeallocOp, gpu.MemcpyOp, gpu.MemsetOp),
    *(gpu.HostRegisterOp, gpu.HostUnregisterOp, gpu.SetDefaultDeviceOp),
)
def _host_op(op: Operation, cv: DeviceConverter) -> Replacement:
    raise op.error("runs only on the host", code="unsupported", hint="move it out of the kernel")
