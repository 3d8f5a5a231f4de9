"""Rewrites the globals whose initial value LLVM's PTX backend cannot write.

That backend aborts on a scalar half, on f80 and on aggregates of f128 or of packed bits. It writes `.u24` for an i24,
which is no PTX type, and it leaves out the padding between the elements of an array. Such a global becomes an array of
the same bytes. Pointers are opaque, so its users do not change.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import llvm
from lowerdeck.dialects.llvm.attributes import PlaceholderAttr
from lowerdeck.dialects.llvm.constants import flatten, resized
from lowerdeck.ir.attributes import (
    ArrayAttr,
    IntegerAttr,
    ScalarAttr,
    StringAttr,
    SymbolRefAttr,
    TypeAttr,
    string_bytes,
)
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.interfaces import ElementAccess
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.symbols import SymbolTable
from lowerdeck.ir.types import F32, F64, I8, I64, FloatType, IntegerType, TensorType, VectorType, bit_width
from lowerdeck.passes.base import Context
from lowerdeck.passes.gpu.data_layout import layout, member_offset, padded
from lowerdeck.syntax.kinds import I64_ARRAY

_PTX_WIDTHS = (1, 8, 16, 32, 64)
_MAX_ELEMENT_BYTES = 16


class _NotPlainData(Exception):
    """The value holds an address, or is computed in a way that only LLVM can evaluate."""


def legalize_globals(module: Operation, context: Context) -> None:
    for op in module.regions[0].entry.ops:
        if isinstance(op, llvm.GlobalOp) and _needs_rewriting(op):
            try:
                _store_as_bytes(op, context.max_constant_elements)
            except _NotPlainData:
                message = f"LLVM may lay out the initial value of this {op.global_type} wrongly in PTX"
                hint = (
                    "keep addresses out of it, or use scalars of 8, 16, 32 or 64 bits; the cpu device is not affected"
                )
                context.warn("unsupported", message, op.loc, hint)
    _prevent_splitting(module)


def _prevent_splitting(module: Operation) -> None:
    """LLVM splits an internal global into one for each access, of the accessed type, unless it is marked as used."""
    table = SymbolTable(module)
    variables = [op for op in table.block.ops if isinstance(op, llvm.GlobalOp) and _may_be_split(op)]
    name = next((name for name in ("llvm.compiler.used", "llvm.used") if table.get(name) is None), None)
    if not variables or name is None:
        return
    accesses = (op for op in module.walk() if isinstance(op, ElementAccess))
    if all(_is_writable((op.results or op.operands)[0].type) for op in accesses):
        return
    type, b = llvm.ArrayType(len(variables), llvm.PTR), Builder(module.loc, Block())
    used = b.value(llvm.PoisonOp, (), type)
    for index, variable in enumerate(variables):
        attrs = {"global_name": SymbolRefAttr(variable.sym_name)}
        address = b.value(llvm.AddressOfOp, (), llvm.PointerType(variable.addr_space), attrs)
        address = b.value(llvm.AddrSpaceCastOp, (address,), llvm.PTR) if variable.addr_space else address
        used = b.value(llvm.InsertValueOp, (used, address), type, {"position": I64_ARRAY.wrap((index,))})
    b.insert(llvm.ReturnOp(b.loc, (used,)))
    fields = {"linkage": "appending", "section": "llvm.metadata", "initializer": Region(b.block)}
    table.add(llvm.GlobalOp.build(b.loc, sym_name=name, global_type=type, **fields))


def _may_be_split(op: llvm.GlobalOp) -> bool:
    has_value = op.value is not None or not op.initializer.is_empty
    return has_value and not op.constant and op.linkage in ("private", "internal")


def _needs_rewriting(op: llvm.GlobalOp) -> bool:
    type = op.global_type
    if _is_writable(type):
        return False
    has_no_ptx_type = isinstance(type, IntegerType | FloatType) and type.width not in _PTX_WIDTHS
    return has_no_ptx_type or not op.initializer.is_empty or not (op.value is None or _is_zero(op.value))


def _is_writable(type: Type) -> bool:
    if isinstance(type, IntegerType):
        return type.width in _PTX_WIDTHS or type.width == 128
    if isinstance(type, FloatType):
        return type in (F32, F64) or type.width == 128
    return _is_writable_member(type, needs_padding=False)


def _is_writable_member(type: Type, *, needs_padding: bool) -> bool:
    if isinstance(type, llvm.StructType):
        return all(_is_writable_member(field, needs_padding=False) for field in type.fields)
    if isinstance(type, llvm.ArrayType):
        return _is_writable_member(type.element, needs_padding=True)
    scalar, lanes = (type.element, type.size) if isinstance(type, VectorType) else (type, 1)
    if not isinstance(scalar, IntegerType | FloatType):
        return not needs_padding or lanes.bit_count() == 1
    if isinstance(scalar, FloatType) and scalar.width > F64.width:
        return False
    if scalar is not type and scalar.width != 8 * layout(scalar)[0]:
        return False
    return not needs_padding or -(-lanes * scalar.width // 8) == layout(type)[0]


def _store_as_bytes(op: llvm.GlobalOp, max_elements: int) -> None:
    type = op.global_type
    size, alignment = layout(type)
    if op.value is not None or not op.initializer.is_empty:
        if flatten(type)[0] > max_elements or size > _MAX_ELEMENT_BYTES * max_elements:
            limit = f"{max_elements:,} elements (LOWERDECK_CONSTANT_ELEMENTS)"
            raise LimitExceeded(f"the constants expand to more than the limit of {limit}", op.loc)
        image = _evaluate(op.initializer.entry) if op.value is None else _encode(op.value, type)
        op.set_attr("value", DenseElementsAttr(TensorType((size,), I8), tuple(memoryview(image).cast("b"))))
    for block in op.initializer.blocks:
        block.erase()
    op.set_attr("global_type", TypeAttr(llvm.ArrayType(size, I8)))
    op.set_attr("alignment", IntegerAttr(op.alignment or alignment, I64))


def _is_zero(value: Attribute) -> bool:
    return isinstance(value, PlaceholderAttr) or (isinstance(value, DenseElementsAttr) and not any(value.values))


def _evaluate(initializer: Block) -> bytes:
    """The image of a region that builds its value from constants with llvm.insertvalue."""
    images: dict[Value, bytearray] = {}
    for op in initializer.ops[:-1]:
        (result,) = op.results
        if isinstance(op, llvm.ConstantOp):
            images[result] = bytearray(_encode(op.value, result.type))
        elif isinstance(op, llvm.ZeroOp | llvm.UndefOp | llvm.PoisonOp):
            images[result] = bytearray(layout(result.type)[0])
        elif isinstance(op, llvm.InsertValueOp):
            whole, member = (images[operand] for operand in op.operands)
            images[result] = whole if len(op.operands[0].uses) == 1 else whole.copy()
            start = member_offset(result.type, op.position)
            images[result][start : start + len(member)] = member
        else:
            raise _NotPlainData
    return bytes(images[initializer.terminator.operands[0]])


def _encode(value: Attribute, type: Type) -> bytes:
    """The little-endian image of a constant, with its padding."""
    size, image = layout(type)[0], bytearray()
    if isinstance(value, ScalarAttr):
        return _pack([value.raw], value.type, type)
    if isinstance(value, DenseElementsAttr):
        row = type
        while isinstance(row, llvm.ArrayType):
            row = row.element
        lanes = row.size if isinstance(row, VectorType) else 1
        if value.is_splat:
            return _pack(value.values * lanes, value.element, row) * (value.size // lanes)
        raws = value.values
        return b"".join(_pack(raws[start : start + lanes], value.element, row) for start in range(0, len(raws), lanes))
    if isinstance(value, StringAttr):
        return string_bytes(value.value)
    if isinstance(value, ArrayAttr) and isinstance(type, llvm.ArrayType):
        return b"".join(_encode(item, type.element) for item in value.items)
    if isinstance(value, ArrayAttr) and isinstance(type, llvm.StructType):
        for item, field in zip(value.items, type.fields, strict=True):
            image = image.ljust(padded(len(image), 1 if type.packed else layout(field)[1]), b"\0")
            image += _encode(item, field)
    elif not isinstance(value, PlaceholderAttr):
        raise _NotPlainData
    return bytes(image).ljust(size, b"\0")


def _pack(raws: Sequence[int], written: Type, type: Type) -> bytes:
    """A scalar or a vector. The lanes of a vector are packed without padding, down to single bits."""
    scalar = flatten(type)[1]
    width = bit_width(scalar)
    if isinstance(scalar, IntegerType):
        raws = [resized(raw, written, scalar) for raw in raws]
    bits = "".join(f"{raw % (1 << width):0{width}b}" for raw in reversed(raws))
    return int(bits, 2).to_bytes(layout(type)[0], "little")
