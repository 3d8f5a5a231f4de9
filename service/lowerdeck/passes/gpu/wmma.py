"""Lowers the gpu.subgroup_mma ops to nvvm.wmma. A matrix becomes the registers of one lane."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import gpu, llvm, nvvm
from lowerdeck.dialects.gpu import matrices
from lowerdeck.dialects.nvvm.fragments import FAMILIES, Fragment
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import F16, F32, I32, MemRefType, VectorType
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.descriptors import MemRefDescriptor
from lowerdeck.passes.conversion.to_llvm.type_converter import GLOBAL_SPACE, SHARED_SPACE
from lowerdeck.passes.conversion.to_llvm.vector import lanes
from lowerdeck.passes.gpu.fragments import bitcast, elements_of, pack, registers_of, unpack
from lowerdeck.rewrite.conversion import UnconvertibleType
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()

_PTX_NAMES: dict[Type, str] = {matrices.SI8: "s8", matrices.UI8: "u8", I32: "s32"}
_SHAPES = dict.fromkeys(shape for family in FAMILIES.values() for shape in family.wmma)
_ARITHMETIC: dict[str, type[Operation]] = {
    "addf": llvm.FAddOp,
    "subf": llvm.FSubOp,
    "mulf": llvm.FMulOp,
    "divf": llvm.FDivOp,
    "negatef": llvm.FNegOp,
    "addi": llvm.AddOp,
    "subi": llvm.SubOp,
    "muli": llvm.MulOp,
    "divs": llvm.SDivOp,
    "divu": llvm.UDivOp,
}


def find_fragment(type: gpu.MMAMatrixType) -> Fragment | None:
    role = type.role[0].lower()
    name = "tf32" if type.element is F32 and role != "c" else _PTX_NAMES.get(type.element, type.element.text)
    candidates = (Fragment(shape, role, name, is_wmma=True) for shape in _SHAPES)
    return next((each for each in candidates if each.sizes == type.shape and each.first_chip), None)


def fragment_of(type: Type) -> Fragment:
    assert isinstance(type, gpu.MMAMatrixType)
    if (fragment := find_fragment(type)) is None:
        raise UnconvertibleType(type, "is no matrix that tensor cores take", "docs/tensor-cores.md lists those")
    return fragment


def _registers(cv: Converter, matrix: Value) -> list[Value]:
    return unpack(cv, cv.get(matrix))


def _elements(cv: Converter, matrix: Value) -> Value:
    return elements_of(cv, fragment_of(matrix.type), _registers(cv, matrix))


def _matrix(cv: Converter, like: Value, elements: Value) -> Value:
    return pack(cv, registers_of(cv, fragment_of(like.type), elements))


def _access(op: matrices.MatrixAccess, cv: Converter) -> dict[str, object]:
    fragment, address = fragment_of(op.matrix.type), MemRefDescriptor.of(cv, op.memref).address(cv.get_all(op.indices))
    if op.memref.type_as(MemRefType).space is gpu.PRIVATE or address.type_as(llvm.PointerType).space not in (
        0,
        GLOBAL_SPACE,
        SHARED_SPACE,
    ):
        raise op.error("can access only global and workgroup memory", code="unsupported")
    fields = {"address": address, "stride": cv.constant(op.lead_dimension, I32), "element": fragment.type}
    return {**fields, **fragment.shape._asdict(), "layout": "col" if op.transpose else "row"}


@PATTERNS.on(gpu.SubgroupMmaLoadMatrixOp)
def _load(op: gpu.SubgroupMmaLoadMatrixOp, cv: Converter) -> Replacement:
    fragment = fragment_of(op.matrix.type)
    return cv.build(nvvm.WmmaLoadOp, role=fragment.role, result=fragment.packed, **_access(op, cv)).result


@PATTERNS.on(gpu.SubgroupMmaStoreMatrixOp)
def _store(op: gpu.SubgroupMmaStoreMatrixOp, cv: Converter) -> Replacement:
    cv.build(nvvm.WmmaStoreOp, registers=_registers(cv, op.matrix), **_access(op, cv))
    return ()


def _multiply(cv: Converter, a: Fragment, d: Fragment, registers: Sequence[Value], layouts: Sequence[str]) -> Value:
    fields = {"layout_a": layouts[0], "layout_b": layouts[1], "multiplicand": a.type, "accumulator": d.type}
    product = cv.build(nvvm.WmmaMmaOp, registers=registers, result=d.packed, **a.shape._asdict(), **fields)
    return product.result


def _layout(registers: Value, *, transpose: bool) -> str:
    """PTX asks for the layout that the matrix was loaded with, which the op's own flag need not state."""
    return registers.op.layout if isinstance(registers.op, nvvm.WmmaLoadOp) else "col" if transpose else "row"


@PATTERNS.on(gpu.SubgroupMmaComputeOp)
def _compute(op: gpu.SubgroupMmaComputeOp, cv: Converter) -> Replacement:
    a, b, c = (fragment_of(type) for type in op.operand_types)
    if a.type != b.type or c.type not in FAMILIES[a.type].accumulators:
        message = f"multiplies {a.type} by {b.type} into {c.type}, which tensor cores do not"
        raise op.error(message, code="unsupported", hint="docs/tensor-cores.md lists what they do")
    layouts = _layout(cv.get(op.a), transpose=op.a_transpose), _layout(cv.get(op.b), transpose=op.b_transpose)
    return _multiply(cv, a, c, [each for matrix in op.operands for each in _registers(cv, matrix)], layouts)


def _filled(cv: Converter, fragment: Fragment, scalar: Value) -> list[Value]:
    return registers_of(cv, fragment, lanes.splat(cv, scalar, fragment.share))


@PATTERNS.on(gpu.SubgroupMmaConstantMatrixOp)
def _constant(op: gpu.SubgroupMmaConstantMatrixOp, cv: Converter) -> Replacement:
    return pack(cv, _filled(cv, fragment_of(op.result.type), cv.get(op.value)))


def _position(op: gpu.SubgroupMmaExtractThreadLocalOp | gpu.SubgroupMmaInsertThreadLocalOp, cv: Converter) -> Value:
    if len(op.indices) != 1:
        raise op.error("needs one index, since a lane's elements are one list", code="unsupported")
    share, position = fragment_of(op.matrix.type).share, op.indices[0].constant_int
    if position is not None and not 0 <= position < share:
        raise op.error(f"has the index {position}, and a lane holds {share} elements of this matrix")
    return cv.get(op.indices[0])


@PATTERNS.on(gpu.SubgroupMmaExtractThreadLocalOp)
def _extract(op: gpu.SubgroupMmaExtractThreadLocalOp, cv: Converter) -> Replacement:
    return lanes.get_lane(cv, _elements(cv, op.matrix), _position(op, cv))


@PATTERNS.on(gpu.SubgroupMmaInsertThreadLocalOp)
def _insert(op: gpu.SubgroupMmaInsertThreadLocalOp, cv: Converter) -> Replacement:
    return _matrix(cv, op.result, lanes.set_lane(cv, _elements(cv, op.matrix), _position(op, cv), cv.get(op.value)))


@PATTERNS.on(gpu.SubgroupMmaElementwiseOp)
def _elementwise(op: gpu.SubgroupMmaElementwiseOp, cv: Converter) -> Replacement:
    """Each element of the registers counts here: on sm_70, those past a lane's share are not copies."""
    fragment = fragment_of(op.result.type)
    if op.kind == "extf":
        return _extended(cv, fragment, _registers(cv, op.arguments[0]))
    unpacked = VectorType((fragment.per_register,), fragment.element)
    results = []
    for registers in zip(*(_registers(cv, matrix) for matrix in op.arguments), strict=True):
        result = _apply(cv, op.kind, [bitcast(cv, register, unpacked) for register in registers])
        results.append(bitcast(cv, result, registers[0].type))
    return pack(cv, results)


def _apply(cv: Converter, kind: str, operands: Sequence[Value]) -> Value:
    if kind == "negates":
        return cv.like(llvm.SubOp, cv.constant(0, operands[0].type), *operands)
    if kind in ("maxf", "minf"):
        return cv.intrinsic(f"{kind[:3]}imum", operands, operands[0].type)
    return cv.like(_ARITHMETIC[kind], *operands)


def _extended(cv: Converter, wide: Fragment, narrow: Sequence[Value]) -> Value:
    """PTX may lay out accumulators of f16 and of f32 differently, so the tensor cores convert: -0 * 0 + c."""
    a, b = (wide._replace(role=role, type="f16") for role in "ab")
    zeros = [*_filled(cv, a, cv.constant(-0.0, F16)), *_filled(cv, b, cv.constant(0.0, F16))]
    return _multiply(cv, a, wide, [*zeros, *narrow], ("row", "col"))
