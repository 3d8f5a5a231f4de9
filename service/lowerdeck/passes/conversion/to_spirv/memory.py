"""The memref dialect. A view costs no op of its own: it changes the arithmetic of each access."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import arith, memref, spirv
from lowerdeck.dialects.memref.geometry import Geometry
from lowerdeck.ir.attributes import ArrayAttr
from lowerdeck.ir.dense import DenseElementsAttr, require_data
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import F32, F64, INDEX, IntegerType, MemRefType, scalar_of
from lowerdeck.passes.conversion.to_spirv import buffers
from lowerdeck.passes.conversion.to_spirv.buffers import Extent, Extents, Place, Storage, view_of
from lowerdeck.passes.conversion.to_spirv.constructs import count_up, raw_extent
from lowerdeck.passes.conversion.to_spirv.regions import write_region
from lowerdeck.passes.conversion.to_spirv.storage_classes import storage_class
from lowerdeck.passes.conversion.to_spirv.target import Target
from lowerdeck.passes.conversion.to_spirv.writer import View, Writer, pattern
from lowerdeck.rewrite.conversion import UnconvertibleType
from lowerdeck.rewrite.walk import Replacement
from lowerdeck.syntax.registry import OPS

_INTEGER_ATOMICS = {"addi": "IAdd", "andi": "And", "ori": "Or", "xori": "Xor", "assign": "Exchange"}
_INTEGER_ATOMICS |= {"maxs": "SMax", "maxu": "UMax", "mins": "SMin", "minu": "UMin"}
_FLOAT_ADDITION: dict[Type, str] = {F32: "AtomicFloat32AddEXT", F64: "AtomicFloat64AddEXT"}
_MAX_TABLE = 1 << 16  # SPIR-V counts an instruction's words in 16 bits


def _ranked(value: Value) -> MemRefType:
    if not isinstance(value.type, MemRefType):
        raise UnconvertibleType(value.type, "is unranked, which SPIR-V cannot express", "give it a rank")
    return value.type


def _fixed_storage(w: Writer, type: MemRefType, storage: str) -> tuple[Storage, spirv.ArrayType]:
    room = Storage.of(w, type, storage)
    if room.length is None:
        raise w.refuse(f"cannot set aside a {type}, whose size is not known", "give it a static shape and layout")
    return room, spirv.ArrayType(room.length, room.cell)


def private_memory(w: Writer, type: MemRefType) -> View:
    room, array = _fixed_storage(w, type, "Function")
    return room.view(w.variable(array))


def workgroup_memory(w: Writer, type: MemRefType, key: object) -> View:
    """One variable for each `key`."""
    if key not in w.views:
        room, array = _fixed_storage(w, type, "Workgroup")
        variable = w.unit.variable(key, w.op, "__workgroup_mem__", type=spirv.PointerType(array, "Workgroup"))
        w.views[key] = room.view(w.address_of(variable))
    return w.views[key]


def _is_shared(w: Writer, type: MemRefType) -> bool:
    return storage_class(w.op, type, is_kernel=w.target.is_kernel) == "Workgroup"


@pattern(memref.AllocOp, memref.AllocaOp)
def _allocate(op: memref.AllocOp | memref.AllocaOp, w: Writer) -> Replacement:
    type = op.type
    return w.wrap(workgroup_memory(w, type, op) if _is_shared(w, type) else private_memory(w, type), type)


@pattern(memref.GetGlobalOp)
def _global(op: memref.GetGlobalOp, w: Writer) -> Replacement:
    symbol, type = w.unit.source.get(op.global_name), _ranked(op.result)
    assert isinstance(symbol, memref.GlobalOp)
    values = symbol.attrs.get("initial_value")
    require_data(values, symbol.loc)
    if _is_shared(w, type) and not isinstance(values, DenseElementsAttr):
        return w.wrap(workgroup_memory(w, type, symbol), type)
    if not (symbol.constant and isinstance(values, DenseElementsAttr) and 0 < values.size < _MAX_TABLE - 3):
        why = "can name only workgroup memory, or a constant of up to 65,532 elements, in SPIR-V"
        raise w.refuse(why, "pass the memref to the kernel as an argument")
    if symbol not in w.views:
        room, array = _fixed_storage(w, type, "Function")
        if type.layout is not None:
            raise w.refuse("names a constant that has a layout", "give it the identity layout")
        items = ArrayAttr(tuple(w.carried(values.at(index)) for index in range(values.size)))
        variable = w.variable(array)
        assert variable.op is not None
        with w.builder.at(w.entry, variable.op):
            variable.op.set_operands([w.make("Constant", type=array, attrs={"value": items})])
        w.views[symbol] = room.view(variable)
    return w.wrap(w.views[symbol], type)


@pattern(memref.DeallocOp, memref.PrefetchOp)
def _nothing(op: Operation, w: Writer) -> Replacement:
    return ()


@pattern(memref.LoadOp)
def _load(op: memref.LoadOp, w: Writer) -> Replacement:
    return buffers.read(w, op.memref, op.indices, op.result.type)


@pattern(memref.StoreOp)
def _store(op: memref.StoreOp, w: Writer) -> Replacement:
    buffers.write(w, op.memref, op.indices, op.value)
    return ()


def _index(w: Writer, extent: Extent) -> Value:
    return w.wrap(raw_extent(w, extent), INDEX)


def size_of(w: Writer, source: Value, dimension: int) -> Value:
    return _index(w, view_of(w, source).geometry.sizes[dimension])


@pattern(memref.CopyOp)
def _copy(op: memref.CopyOp, w: Writer) -> Replacement:
    type, sizes = _ranked(op.source), [view_of(w, each).geometry.sizes for each in op.operands]

    def nest(indices: Sequence[Value]) -> Sequence[Value]:
        if len(indices) == type.rank:
            buffers.write(w, op.target, indices, buffers.read(w, op.source, indices, type.element))
            return ()
        size = next((each[len(indices)] for each in sizes if each[len(indices)] is not None), None)
        return count_up(w, [_index(w, each) for each in (0, size, 1)], (), lambda state: nest([*indices, *state]))

    return nest(())


def _view(w: Writer, source: Value, result: Value, geometry: Geometry[Value | None]) -> Value:
    return w.wrap(View(view_of(w, source).buffer, geometry.refined(_strided(result))), result.type)


def _strided(value: Value) -> MemRefType:
    if (type := _ranked(value)).strided is None:
        raise UnconvertibleType(type, "has a layout that is no strides and offset", "use a strided layout")
    return type


@pattern(memref.SubViewOp, memref.TransposeOp, memref.ExpandShapeOp, memref.CollapseShapeOp)
def _strided_view(op: memref.StridedView, w: Writer) -> Replacement:
    return _view(w, op.source, op.result, op.geometry(Extents(w), view_of(w, op.source).geometry))


@pattern(memref.ReinterpretCastOp)
def _reinterpret(op: memref.ReinterpretCastOp, w: Writer) -> Replacement:
    return _view(w, op.source, op.result, op.geometry(Extents(w)))


@pattern(memref.CastOp, memref.MemorySpaceCastOp, memref.AssumeAlignmentOp, memref.DistinctObjectsOp)
def _same_view(op: Operation, w: Writer) -> Replacement:
    return [_view(w, old, new, view_of(w, old).geometry) for old, new in zip(op.operands, op.results, strict=True)]


@pattern(memref.ReshapeOp)
def _reshape(op: memref.ReshapeOp, w: Writer) -> Replacement:
    def load_size(dimension: int) -> Value:
        size = buffers.read(w, op.shape, [_index(w, dimension)], _ranked(op.shape).element)
        return w.raw(w.cast(arith.IndexCastOp, size, INDEX))

    sizes = [load_size(dimension) if size is None else size for dimension, size in enumerate(_ranked(op.result).shape)]
    return _view(w, op.source, op.result, Geometry(0, sizes, Extents(w).row_major(sizes)))


@pattern(memref.ExtractStridedMetadataOp)
def _metadata(op: memref.ExtractStridedMetadataOp, w: Writer) -> Replacement:
    base, *parts = op.results
    extents = zip(parts, view_of(w, op.source).geometry.flat, strict=True)
    numbers = [_index(w, extent if part.uses else 0) for part, extent in extents]
    return [_view(w, op.source, base, Geometry(0, (), ())), *numbers]


@pattern(memref.RankOp)
def _rank(op: memref.RankOp, w: Writer) -> Replacement:
    return _index(w, _ranked(op.memref).rank)


@pattern(memref.DimOp)
def _dimension(op: memref.DimOp, w: Writer) -> Replacement:
    rank, known = _ranked(op.source).rank, w.raw(op.index).constant_int
    if known is not None and 0 <= known < rank:
        return size_of(w, op.source, known)
    size = _index(w, 0)
    for dimension in range(rank):
        size = w.select(w.compare("eq", op.index, dimension), size_of(w, op.source, dimension), size)
    return size


def _instruction(op: Operation, target: Target) -> str | None:
    """The one atomic op that does this update, if the target has it."""
    if not isinstance(op, memref.AtomicRMWOp):
        return None
    type = op.result.type
    if op.kind == "addf" and type in _FLOAT_ADDITION and target.has(_FLOAT_ADDITION[type]):
        return "EXT.AtomicFAdd"
    is_word = isinstance(type, IntegerType) and type.width in (32, 64)
    return f"Atomic{_INTEGER_ATOMICS[op.kind]}" if is_word and op.kind in _INTEGER_ATOMICS else None


def updated_in_words(ops: Sequence[Operation], target: Target) -> set[Type]:
    """The scalars that some op updates by compare-and-swap, which SPIR-V has only for 32- and 64-bit integers."""
    atomics = (op for op in ops if isinstance(op, memref.AtomicRMWOp | memref.GenericAtomicRMWOp))
    return {scalar_of(op.results[0].type) for op in atomics if _instruction(op, target) is None}


@pattern(memref.AtomicRMWOp)
def _atomic(op: memref.AtomicRMWOp, w: Writer) -> Replacement:
    def combine(old: Value) -> Value:
        name = op.kind + "i" * op.kind.endswith(("s", "u"))
        return op.value if op.kind == "assign" else w.apply(OPS[f"arith.{name}"], old, op.value)

    instruction, (place,) = _instruction(op, w.target), Place.of_element(w, op.memref, op.indices, 1)
    return place.update(combine, None if instruction is None else (instruction, op.value))


@pattern(memref.GenericAtomicRMWOp)
def _generic_atomic(op: memref.GenericAtomicRMWOp, w: Writer) -> Replacement:
    (place,) = Place.of_element(w, op.memref, op.indices, 1)
    return place.update(lambda old: write_region(w, op.atomic_body, [old], op.result_types)[0])
