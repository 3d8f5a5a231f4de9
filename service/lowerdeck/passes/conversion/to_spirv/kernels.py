"""Kernels and the functions that they call: parameters, attributions, ids and barriers."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import arith, gpu, spirv
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.dialects.spirv.constants import SpecConstantCompositeOp, SpecConstantOp
from lowerdeck.ir.attributes import DictionaryAttr, IntegerAttr, string_bytes
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Value
from lowerdeck.ir.types import (
    F16,
    F32,
    I1,
    I8,
    I32,
    I64,
    INDEX,
    FloatType,
    FunctionType,
    IntegerType,
    MemRefType,
    VectorType,
    bit_width,
)
from lowerdeck.passes.conversion.to_spirv import memory
from lowerdeck.passes.conversion.to_spirv.buffers import Storage
from lowerdeck.passes.conversion.to_spirv.regions import write_region
from lowerdeck.passes.conversion.to_spirv.storage_classes import storage_class
from lowerdeck.passes.conversion.to_spirv.writer import Unit, Writer, pattern
from lowerdeck.rewrite.conversion import UnconvertibleType
from lowerdeck.rewrite.walk import Replacement

_VECTOR_BUILT_INS: dict[type[Operation], str] = {
    gpu.ThreadIdOp: "LocalInvocationId",
    gpu.BlockIdOp: "WorkgroupId",
    gpu.BlockDimOp: "WorkgroupSize",
    gpu.GridDimOp: "NumWorkgroups",
    gpu.GlobalIdOp: "GlobalInvocationId",
}
SUBGROUP_BUILT_INS: dict[type[Operation], str] = {
    gpu.SubgroupIdOp: "SubgroupId",
    gpu.NumSubgroupsOp: "NumSubgroups",
    gpu.SubgroupSizeOp: "SubgroupSize",
    gpu.LaneIdOp: "SubgroupLocalInvocationId",
}


def write_function(unit: Unit, function: FunctionLike, abi: spirv.EntryPointAbiAttr | None = None) -> None:
    """Convert a function. With an `abi`, it becomes an entry point."""
    w = Writer(unit, function, Block())
    w.workgroup_size = None if abi is None else abi.workgroup_size
    try:
        results = write_region(
            w, function.body, _arguments(w, function, is_entry=abi is not None), function.type.results
        )
        raws = [w.raw(result) for result in results]
    except UnconvertibleType as problem:
        raise CompileError("unsupported_type", str(problem), w.op.loc, hint=problem.hint) from None
    assert function.body.last is not None
    w.entry.insert((spirv.ReturnValueOp if raws else spirv.ReturnOp)(function.body.last.terminator.loc, raws))
    is_bound = abi is not None and not unit.target.is_kernel
    converted = spirv.FuncOp.build(
        function.loc,
        {} if abi is None else {spirv.ENTRY_POINT_ABI_KEY: abi},
        sym_name=function.sym_name,
        function_type=FunctionType(w.entry.arg_types, tuple(raw.type for raw in raws)),
        function_control=frozenset(),
        arg_attrs=_bindings(function, w.entry.arg_types) if is_bound and w.entry.args else None,
        body=Region(w.entry),
    )
    unit.table.block.insert(converted)
    unit.table.add(converted)
    for op in reversed(converted.walk()):
        is_pure = op.effects is Effect.NONE or (isinstance(op, spirv.LoadOp) and not op.attrs)
        if is_pure and op.results and not any(result.uses for result in op.results):
            op.erase()


def _bindings(kernel: FunctionLike, types: Sequence[Type]) -> list[DictionaryAttr]:
    """Each argument's stated binding, or else set 0 and the argument's position."""
    written = [each.mapping.get(spirv.INTERFACE_VAR_ABI_KEY) for each in kernel.arg_attrs or ()]
    if any(written) and not all(isinstance(abi, spirv.InterfaceVarAbiAttr) for abi in written):
        raise kernel.error(f"needs a #{spirv.INTERFACE_VAR_ABI_KEY} on every argument, or on none")
    bindings: list[Attribute] = [abi for abi in written if abi is not None] or [
        spirv.InterfaceVarAbiAttr(0, position, None if isinstance(type, spirv.PointerType) else "StorageBuffer")
        for position, type in enumerate(types)
    ]
    return [DictionaryAttr.of({spirv.INTERFACE_VAR_ABI_KEY: abi}) for abi in bindings]


def _arguments(w: Writer, function: FunctionLike, *, is_entry: bool) -> list[Value]:
    if not is_entry:
        return [w.wrap(w.entry.add_argument(w.target.carrier(type)), type) for type in function.type.inputs]
    assert isinstance(function, gpu.FuncOp)
    inputs = function.type.inputs
    values = [_buffer(w, type) if isinstance(type, MemRefType) else _scalar(w, type) for type in inputs]
    values += [w.wrap(memory.workgroup_memory(w, v.type_as(MemRefType), v), v.type) for v in function.workgroup]
    return values + [w.wrap(memory.private_memory(w, v.type_as(MemRefType)), v.type) for v in function.private]


def _buffer(w: Writer, type: MemRefType) -> Value:
    is_kernel = w.target.is_kernel
    allowed = ("CrossWorkgroup", "UniformConstant") if is_kernel else ("StorageBuffer", "Uniform")
    storage = storage_class(w.op, type, is_kernel=is_kernel)
    storage = allowed[0] if storage == "Generic" else storage  # space 1, which is a GPU's global memory
    if storage not in allowed:
        raise w.refuse(f"takes a {type}, but the host cannot fill {storage} memory", f"use {' or '.join(allowed)}")
    room = Storage.of(w, type, storage)
    return w.wrap(room.view(w.entry.add_argument(room.bound_pointer(storage, is_kernel=is_kernel))), type)


def _scalar(w: Writer, type: Type) -> Value:
    """A boolean is passed in 32 bits. In a shader, so is every other narrower scalar."""
    carrier = w.target.carrier(type)
    if isinstance(type, VectorType):
        if w.is_split(type) or carrier is not type or bit_width(type) < (8 if w.target.is_kernel else I32.width):
            raise w.refuse(f"cannot take a {type} in SPIR-V", "pass its lanes, or a memref")
    elif type is F16 and not w.target.is_kernel:
        return w.cast(arith.TruncFOp, w.wrap(w.entry.add_argument(F32), F32), F16)
    elif isinstance(type, IntegerType) and type.width < I32.width:
        return w.fit(w.entry.add_argument(carrier if w.target.is_kernel and type is not I1 else I32), type)
    return w.wrap(w.entry.add_argument(carrier), type)


def built_in(w: Writer, name: str, type: Type) -> Value:
    pointer = spirv.PointerType(type, "Input")
    return w.load(w.address_of(w.unit.variable(name, w.op, f"__builtin__{name}__", type=pointer, built_in=name)))


def _along(w: Writer, name: str, axis: int, type: Type) -> Value:
    if name == "WorkgroupSize" and w.workgroup_size:
        return w.constant(w.workgroup_size[axis], type)
    sizes = built_in(w, name, VectorType((3,), w.target.id_type))
    return w.fit(w.member(sizes, axis, w.target.id_type), type, is_signed=False)


def workgroup_extents(w: Writer) -> list[Value]:
    return [_along(w, "WorkgroupSize", axis, I32) for axis in range(3)]


@pattern(*_VECTOR_BUILT_INS)
def _axis_query(op: gpu.AxisQuery, w: Writer) -> Replacement:
    return _along(w, _VECTOR_BUILT_INS[type(op)], "xyz".index(op.dimension), INDEX)


@pattern(*SUBGROUP_BUILT_INS)
def _subgroup_query(op: Operation, w: Writer) -> Replacement:
    return w.fit(built_in(w, SUBGROUP_BUILT_INS[type(op)], I32), INDEX, is_signed=False)


@pattern(gpu.PrintfOp)
def _print(op: gpu.PrintfOp, w: Writer) -> Replacement:
    if not w.target.is_kernel:
        raise w.refuse("has no counterpart in a shader", "use a target with the Kernel capability")
    w.require("Int8")
    arguments = [_promoted(w, argument) for argument in op.arguments]
    start = w.make("Bitcast", w.address_of(_text(w, op.text)), type=spirv.PointerType(I8, "UniformConstant"))
    w.make("CL.printf", start, *arguments, type=I32)
    return ()


def _promoted(w: Writer, value: Value) -> Value:
    """An index is printed with %ld, as on every other path, so it needs 64 bits."""
    if isinstance(value.type, FloatType):
        return w.raw(value)
    wide = w.target.carrier(I64) if bit_width(value.type) > I32.width else I32
    is_signed = value.type is not I1 and getattr(value.type, "signedness", None) != "unsigned"
    return w.resize(w.signed(value) if is_signed else w.unsigned(value), wide, is_signed=is_signed)


def _text(w: Writer, text: str) -> spirv.GlobalVariableOp:
    """MLIR initializes a global variable only from specialization constants."""
    data = string_bytes(text) + b"\0"
    array, unit = spirv.ArrayType(len(data), I8), w.unit

    def byte(value: int) -> str:
        return unit.symbol(
            ("byte", value), w.op, SpecConstantOp, "__byte__", default_value=IntegerAttr(value, I8)
        ).sym_name

    fields = {"constituents": [byte(value) for value in data], "composite_type": array}
    initializer = unit.symbol(("bytes", text), w.op, SpecConstantCompositeOp, "__bytes__", **fields).sym_name
    pointer = spirv.PointerType(array, "UniformConstant")
    return unit.variable(("text", text), w.op, "__text__", type=pointer, initializer=initializer)


def workgroup_barrier(w: Writer) -> None:
    """Orders accesses to buffers as well as to workgroup memory, as gpu.barrier promises."""
    buffers = "CrossWorkgroupMemory" if w.target.is_kernel else "UniformMemory"
    semantics = frozenset(("AcquireRelease", "WorkgroupMemory", buffers))
    scopes = {"execution_scope": "Workgroup", "memory_scope": "Workgroup"}
    w.builder.build(spirv.ControlBarrierOp, memory_semantics=semantics, **scopes)


@pattern(gpu.BarrierOp)
def _barrier(op: gpu.BarrierOp, w: Writer) -> Replacement:
    workgroup_barrier(w)
    return ()
