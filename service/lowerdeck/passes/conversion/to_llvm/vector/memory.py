"""Loads and stores, plain, masked and indexed."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import arith, llvm, memref, vector
from lowerdeck.dialects.vector.base import shape_of
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import IntegerType, MemRefType, VectorType, scalar_of
from lowerdeck.passes.conversion.to_llvm import memref as memref_to_llvm
from lowerdeck.passes.conversion.to_llvm.converter import Converter, Position
from lowerdeck.passes.conversion.to_llvm.descriptors import Extent, MemRefDescriptor
from lowerdeck.passes.conversion.to_llvm.elementwise import LLVMEmitter, row_type
from lowerdeck.passes.conversion.to_llvm.vector.blocks import Block, is_packed
from lowerdeck.passes.conversion.to_llvm.vector.lanes import length, shuffle
from lowerdeck.passes.conversion.to_llvm.vector.rows import Rows, build_rows
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()


def _block(op: Operation, cv: Converter, base: Value, indices: Sequence[Extent], shape: Sequence[int]) -> Block:
    """A block that runs along the memref's last dimensions."""
    source, shape = MemRefDescriptor.of(cv, base), shape or (1,)
    if len(shape) > max(source.type.rank, 1) and any(size > 1 for size in shape):
        raise op.error(f"cannot fit {len(shape)} dimensions in {source.type}", hint="use vector.shape_cast")
    dims = [dim if dim >= 0 else None for dim in range(source.type.rank - len(shape), source.type.rank)]
    alignment, nontemporal = getattr(op, "alignment", None), getattr(op, "nontemporal", False)
    return Block(cv, source, indices, dims, shape[-1], alignment=alignment, nontemporal=nontemporal)


def _read(op: Operation, cv: Converter, base: Value, indices: Sequence[Extent]) -> Value:
    return build_rows(cv, op.results[0], _block(op, cv, base, indices, shape_of(op.results[0])).read)


def _write(op: Operation, cv: Converter, base: Value, indices: Sequence[Extent]) -> tuple[()]:
    rows = Rows.of(cv, op.operands[0])
    block = _block(op, cv, base, indices, rows.shape)
    for at in rows.positions:
        block.write(at, rows.row(at))
    return ()


@PATTERNS.on(vector.LoadOp)
def _load(op: vector.LoadOp, cv: Converter) -> Replacement:
    if op.base.type_as(MemRefType).element is op.result.type:
        whole = memref.LoadOp(op.loc, op.operands, op.result_types, op.attrs)
        return _as_memref_op(whole, cv)
    return _read(op, cv, op.base, cv.get_all(op.indices))


@PATTERNS.on(vector.StoreOp)
def _store(op: vector.StoreOp, cv: Converter) -> Replacement:
    if op.base.type_as(MemRefType).element is op.value.type:
        return _as_memref_op(memref.StoreOp(op.loc, op.operands, (), op.attrs), cv)
    return _write(op, cv, op.base, cv.get_all(op.indices))


def _as_memref_op(op: Operation, cv: Converter) -> Replacement:
    """Lowers an op that is in no block."""
    replacement = memref_to_llvm.PATTERNS[type(op)](op, cv)
    op.erase()
    return replacement


@PATTERNS.on(vector.MaskedLoadOp, vector.ExpandLoadOp)
def _masked_load(op: vector.MaskedLoadOp | vector.ExpandLoadOp, cv: Converter) -> Replacement:
    mask, others = Rows.of(cv, op.mask), Rows.of(cv, op.pass_thru)
    block = _block(op, cv, op.base, cv.get_all(op.indices), mask.shape)

    def row(at: Position) -> Value:
        lanes, rest = mask.row(at), others.row(at)
        if isinstance(op, vector.MaskedLoadOp):
            return block.read(at, lanes, rest)
        if _compresses_in_place(block):
            return cv.intrinsic("masked.expandload", (block.address(at), lanes, rest), rest.type)
        return block.gather(at, _set_before(cv, lanes), lanes, rest)

    return build_rows(cv, op.result, row)


@PATTERNS.on(vector.MaskedStoreOp, vector.CompressStoreOp)
def _masked_store(op: vector.MaskedStoreOp | vector.CompressStoreOp, cv: Converter) -> Replacement:
    mask, value = Rows.of(cv, op.mask), Rows.of(cv, op.value)
    block = _block(op, cv, op.base, cv.get_all(op.indices), mask.shape)
    for at in mask.positions:
        lanes, row = mask.row(at), value.row(at)
        if isinstance(op, vector.MaskedStoreOp):
            block.write(at, row, lanes)
        elif _compresses_in_place(block):
            cv.build(llvm.INTRINSICS["masked.compressstore"], value=row, address=block.address(at), mask=lanes)
        else:
            block.scatter(at, _set_before(cv, lanes), lanes, row)
    return ()


def _compresses_in_place(block: Block) -> bool:
    """LLVM's expandload and compressstore take a pointer in address space 0 only."""
    return block.is_dense and block.start.type is llvm.PTR


def _set_before(cv: Converter, mask: Value) -> Value:
    """The exclusive prefix sum of the mask."""
    width = length(mask)
    own = counts = LLVMEmitter(cv).cast(arith.ExtUIOp, mask, cv.index_type)
    zeros = cv.constant(0, counts.type)
    for distance in (1 << step for step in range((width - 1).bit_length())):
        counts = cv.like(llvm.AddOp, counts, shuffle(cv, zeros, counts, range(width - distance, 2 * width - distance)))
    return cv.like(llvm.SubOp, counts, own)


def _offsets(cv: Converter, offsets: Value) -> Rows:
    rows, element = Rows.of(cv, offsets), scalar_of(offsets.type)
    if isinstance(element, IntegerType) and element.signedness == "unsigned":
        return rows.map(lambda row: LLVMEmitter(cv).resize(row, cv.index_type, is_signed=False))
    return rows


@PATTERNS.on(vector.GatherOp)
def _gather(op: vector.GatherOp, cv: Converter, outer: Value | None = None) -> Replacement:
    offsets, mask, others = _offsets(cv, op.offsets), Rows.of(cv, op.mask), Rows.of(cv, op.pass_thru)
    block = _block(op, cv, op.base, cv.get_all(op.indices), mask.shape[-1:])
    selected = None if outer is None else Rows.of(cv, outer)

    def row(at: Position) -> Value:
        lanes, rest = mask.row(at), others.row(at)
        if selected is not None:
            lanes = cv.like(llvm.AndOp, selected.row(at), lanes)
            rest = cv.like(llvm.SelectOp, selected.row(at), rest, cv.value(llvm.ZeroOp, (), rest.type))
        return block.gather((), offsets.row(at), lanes, rest)

    return build_rows(cv, op.result, row)


@PATTERNS.on(vector.ScatterOp)
def _scatter(op: vector.ScatterOp, cv: Converter) -> Replacement:
    offsets, mask, value = _offsets(cv, op.offsets), Rows.of(cv, op.mask), Rows.of(cv, op.value)
    block = _block(op, cv, op.base, cv.get_all(op.indices), mask.shape[-1:])
    for at in mask.positions:
        block.scatter((), offsets.row(at), mask.row(at), value.row(at))
    return ()


@PATTERNS.on(vector.TypeCastOp)
def _type_cast(op: vector.TypeCastOp, cv: Converter) -> Replacement:
    source, type = MemRefDescriptor.of(cv, op.source), op.result.type_as(MemRefType)
    if not isinstance(source.type.element, VectorType) and isinstance(type.element, VectorType):
        for user in list(op.result.uses):
            _access_scalars(user, cv, op.source, type.element)
    if op.result.uses and not _lie_alike(cv, source.type, type):
        message = f"cannot view {source.type} as {type}, as LLVM pads or packs such a vector in memory"
        raise op.error(message, code="unsupported", hint="use vector.load and vector.store on the memref of scalars")
    return MemRefDescriptor.from_static(cv, type, source.aligned(), source.allocated()).value


def _access_scalars(user: Operation, cv: Converter, scalars: Value, element: VectorType) -> None:
    """A load or store of a whole vector goes to the memref of scalars, which need not be aligned or laid out as one."""
    is_load = isinstance(user, memref.LoadOp | vector.LoadOp)
    is_store = isinstance(user, memref.StoreOp | vector.StoreOp)
    if user.parent is None or not (is_load or is_store) or (user.results or user.operands)[0].type is not element:
        return
    loc, cv.loc = cv.loc, user.loc
    with cv.at(user.parent, user):
        indices: list[Extent] = [*cv.get_all(user.operands[1 + is_store :]), *[0] * element.rank]
        cv.replace(user, [_read(user, cv, scalars, indices)] if is_load else _write(user, cv, scalars, indices))
    cv.loc = loc


def _lie_alike(cv: Converter, *types: MemRefType) -> bool:
    vectors = [type for type in types if isinstance(type.element, VectorType) and type.element.rank]
    if len(vectors) != 1:
        return True
    type = vectors[0]
    assert isinstance(type.element, VectorType)
    width = type.element.shape[-1]
    is_one_row = type.element.size == width and all(size == 1 for size in type.shape)
    return is_packed(scalar_of(row_type(cv, type.element))) and (is_one_row or width.bit_count() == 1)
