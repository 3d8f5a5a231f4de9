"""Expands the ops of tensor cores, each of which is a meeting of the whole warp, and asynchronous copies.

For a product, each lane scatters its fragments into three tiles of f64 in runtime/child/gpu.ll. The first lane to go on
multiplies them, and each lane gathers its part of the result. f64 holds every product and every integer sum exactly.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import llvm, nvvm
from lowerdeck.dialects.nvvm.fragments import TILE_ROWS, Fragment, Shape
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import F32, F64, I1, I16, I32, I64, IntegerType, VectorType, with_scalar
from lowerdeck.passes.conversion.gpu_to_cpu.primitives import CpuEmitter
from lowerdeck.passes.conversion.to_llvm.descriptors import cast_pointer, resize
from lowerdeck.passes.gpu import fragments

_TF32_BITS = -1 << 13  # Tensor cores ignore the low bits of an f32.
_ALIGNMENT = 16
_ROWS = 4  # the tile that ldmatrix uses


def _meet(e: CpuEmitter) -> None:
    e.meet(e.i32(-1), e.i32(0))
    e.support("require_whole_warp", [])


def require_alignment(address: Value, alignment: int, e: CpuEmitter) -> None:
    e.support("require_alignment", [e.value(llvm.PtrToIntOp, (address,), I64), e.i32(alignment)])


def _gather(addresses: Value, element: Type, e: CpuEmitter) -> Value:
    type = with_scalar(addresses.type, element)
    fields = {"address": addresses, "mask": e.constant(1, with_scalar(type, I1)), "pass_through": e.poison(type)}
    return e.build(llvm.INTRINSICS["masked.gather"], result=type, alignment=1, **fields).results[0]


def _scatter(elements: Value, addresses: Value, e: CpuEmitter) -> None:
    mask = e.constant(1, with_scalar(elements.type, I1))
    e.build(llvm.INTRINSICS["masked.scatter"], value=elements, address=addresses, mask=mask, alignment=1)


def _accessed(op: nvvm.WmmaAccess, e: CpuEmitter) -> Value:
    _meet(e)
    for address in (op.address, e.gep(op.address, op.fragment.element, resize(e, op.stride, I64))):
        require_alignment(address, _ALIGNMENT, e)
    return fragments.accessed(e, op, e.lane())


def load(op: nvvm.WmmaLoadOp, e: CpuEmitter) -> Sequence[Value]:
    elements = _gather(_accessed(op, e), op.fragment.element, e)
    return [fragments.pack(e, fragments.registers_of(e, op.fragment, elements))]


def store(op: nvvm.WmmaStoreOp, e: CpuEmitter) -> Sequence[Value]:
    addresses = _accessed(op, e)
    _scatter(fragments.elements_of(e, op.fragment, op.registers), addresses, e)
    _meet(e)
    return []


def _in_tile(number: int, fragment: Fragment, e: CpuEmitter) -> Value:
    (tile,) = e.support("tile", [e.i32(number)], llvm.PTR)
    return fragments.addresses(e, fragment, e.lane(), tile, F64, e.i32(fragment.sizes[1]), "row")


def _widened(elements: Value, fragment: Fragment, e: CpuEmitter) -> Value:
    wide = with_scalar(elements.type, F64)
    if isinstance(fragment.element, IntegerType):
        return e.value(llvm.UIToFPOp if fragment.type.startswith("u") else llvm.SIToFPOp, (elements,), wide)
    if fragment.type == "tf32":
        words = fragments.bitcast(e, elements, with_scalar(wide, I32))
        elements = fragments.bitcast(e, e.like(llvm.AndOp, words, e.constant(_TF32_BITS, words.type)), elements.type)
    return elements if elements.type is wide else e.value(llvm.FPExtOp, (elements,), wide)


def _narrowed(sums: Value, fragment: Fragment, e: CpuEmitter, *, saturates: bool) -> Value:
    type = with_scalar(sums.type, fragment.element)
    if saturates:
        return e.llvm_intrinsic("fptosi.sat", [sums], type)
    if fragment.element is I32:
        return e.value(llvm.TruncOp, (e.value(llvm.FPToSIOp, (sums,), with_scalar(type, I64)),), type)
    for step in (with_scalar(type, F32), type):
        if sums.type is not type:
            sums = e.value(llvm.FPTruncOp, (sums,), step)
    return sums


def multiply(op: nvvm.Product, e: CpuEmitter) -> Sequence[Value]:
    *inputs, d = op.fragments
    for number, fragment in enumerate(inputs):
        elements = fragments.elements_of(e, fragment, op.registers_of(number))
        _scatter(_widened(elements, fragment, e), _in_tile(number, fragment, e), e)
    _meet(e)
    e.support("multiply", [e.lane(), *map(e.i32, d.shape)])
    sums = _gather(_in_tile(len(inputs), d, e), F64, e)
    return [fragments.pack(e, fragments.registers_of(e, d, _narrowed(sums, d, e, saturates=op.saturates)))]


def load_tiles(op: nvvm.LdMatrixOp, e: CpuEmitter) -> Sequence[Value]:
    """Each lane copies the row that it names to a table, from which they all read. The other lanes name none."""
    _meet(e)
    (table,), row = e.support("tile", [e.i32(_ROWS)], llvm.PTR), VectorType((TILE_ROWS,), I16)
    names_row = e.compare("ult", e.lane(), e.i32(TILE_ROWS * op.num))
    address = e.like(llvm.SelectOp, names_row, cast_pointer(e, op.address, llvm.PTR), table)
    require_alignment(address, op.ROW_BYTES, e)
    e.store(e.load(address, row), e.gep(table, row, e.lane()))
    _meet(e)
    tile, words = Fragment(Shape(TILE_ROWS, TILE_ROWS, TILE_ROWS), "a", "bf16"), []
    for number in range(op.num):
        start = e.gep(table, row, TILE_ROWS * number)
        addresses = fragments.addresses(e, tile, e.lane(), start, I16, e.i32(TILE_ROWS), op.layout)
        words.append(fragments.bitcast(e, _gather(addresses, I16, e), I32))
    return [fragments.pack(e, words)]


def copy(op: nvvm.CpAsyncOp, e: CpuEmitter) -> Sequence[Value]:
    """An asynchronous copy ends at once, which is one of the schedules that it allows."""
    size = e.i32(op.size)
    read = size if op.read is None else e.intrinsic("umin", (op.read, size), I32)
    source = e.like(llvm.SelectOp, e.compare("ne", read, e.i32(0)), op.source, e.value(llvm.ZeroOp, (), op.source.type))
    for address in (op.target, source):
        require_alignment(address, op.size, e)
    if op.read is not None:
        e.store(e.constant(0, IntegerType(8 * op.size)), op.target, {"alignment": IntegerAttr(op.size)})
    e.copy_bytes(op.target, op.source, read)
    return []
