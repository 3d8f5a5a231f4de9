"""Lowers the nvgpu dialect to nvvm."""

from __future__ import annotations

from lowerdeck.dialects import llvm, nvgpu, nvvm
from lowerdeck.dialects.nvvm.fragments import Fragment, as_result
from lowerdeck.dialects.nvvm.matrices import ShapeAttr
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I32, VectorType
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.descriptors import MemRefDescriptor, cast_pointer, resize
from lowerdeck.passes.conversion.to_llvm.type_converter import GLOBAL_SPACE
from lowerdeck.passes.conversion.to_llvm.vector import lanes
from lowerdeck.passes.gpu.fragments import bitcast, elements_of, registers_of, unpack
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()


def _registers(cv: Converter, fragment: Fragment, vector: Value) -> list[Value]:
    rows = [cv.extract(cv.get(vector), row) for row in range(fragment.share // fragment.run)]
    return registers_of(cv, fragment, lanes.pick(cv, [lane for row in rows for lane in lanes.lanes_of(row)]))


def _from_rows(cv: Converter, like: Value, rows: list[Value]) -> Value:
    return cv.pack(cv.types.convert(like.type), {(position,): row for position, row in enumerate(rows)})


@PATTERNS.on(nvgpu.MmaSyncOp)
def _multiply(op: nvgpu.MmaSyncOp, cv: Converter) -> Replacement:
    """Integer sums saturate, as upstream's do."""
    a, b, c = op.fragments
    fields: dict[str, object] = {"layout_a": "row", "layout_b": "col", "type_a": a.type, "type_b": b.type}
    fields |= {each.role: _registers(cv, each, vector) for each, vector in zip((a, b, c), op.operands, strict=True)}
    fields |= {"shape": ShapeAttr("nvvm.shape", tuple(a.shape)), "overflow": "satfinite" if c.type == "s32" else None}
    sums = elements_of(cv, c, unpack(cv, cv.build(nvvm.MmaSyncOp, result=c.packed, **fields).result))
    rows = [lanes.pick(cv, lanes.lanes_of(sums, start, start + c.run)) for start in range(0, c.share, c.run)]
    return _from_rows(cv, op.result, rows)


@PATTERNS.on(nvgpu.LdMatrixOp)
def _load(op: nvgpu.LdMatrixOp, cv: Converter) -> Replacement:
    address, vector = MemRefDescriptor.of(cv, op.memref).address(cv.get_all(op.indices)), op.result.type_as(VectorType)
    fields = {"layout": "col" if op.transpose else "row", "shape": nvvm.LdMatrixOp.TILE, "element": "b16"}
    load = cv.build(nvvm.LdMatrixOp, address=address, num=op.tiles, result=as_result((I32,) * op.tiles), **fields)
    row = cv.types.convert(VectorType(vector.shape[1:], vector.element))
    return _from_rows(cv, op.result, [bitcast(cv, word, row) for word in unpack(cv, load.result)])


@PATTERNS.on(nvgpu.DeviceAsyncCopyOp)
def _copy(op: nvgpu.DeviceAsyncCopyOp, cv: Converter) -> Replacement:
    target = MemRefDescriptor.of(cv, op.target).address(cv.get_all(op.target_indices))
    source = MemRefDescriptor.of(cv, op.source).address(cv.get_all(op.source_indices))
    read = op.read and cv.like(llvm.MulOp, resize(cv, cv.get(op.read), I32), cv.constant(op.element_bytes, I32))
    cv.build(
        nvvm.CpAsyncOp,
        target=target,
        source=cast_pointer(cv, source, llvm.PointerType(GLOBAL_SPACE)),
        size=op.elements * op.element_bytes,
        cache="cg" if op.bypass_l1 else "ca",
        read=read,
    )
    return cv.constant(0, I32)


@PATTERNS.on(nvgpu.DeviceAsyncCreateGroupOp)
def _commit(op: nvgpu.DeviceAsyncCreateGroupOp, cv: Converter) -> Replacement:
    cv.build(nvvm.CpAsyncCommitGroupOp)
    return cv.constant(0, I32)


@PATTERNS.on(nvgpu.DeviceAsyncWaitOp)
def _wait(op: nvgpu.DeviceAsyncWaitOp, cv: Converter) -> Replacement:
    cv.build(nvvm.CpAsyncWaitGroupOp, n=op.pending or 0)
    return ()
