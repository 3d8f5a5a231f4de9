"""Vectors, arrays, structs and matrices as values."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import llvm, spirv
from lowerdeck.dialects.llvm.types import member_type
from lowerdeck.dialects.spirv.composites import UNDEFINED_LANE
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import VectorType
from lowerdeck.passes.conversion.from_spirv.converter import SpirvConverter, Table
from lowerdeck.rewrite.walk import Replacement

PATTERNS = Table()


@PATTERNS.formula("CompositeConstruct")
def _construct(cv: SpirvConverter, *members: Value) -> Value:
    type = cv.result_type()
    if isinstance(type, VectorType):
        return cv.composite(type, [lane for member in members for lane in cv.lanes(member)])
    return cv.composite(type, members)


def _ends_in_a_lane(composite: Value, indices: Sequence[int]) -> bool:
    return isinstance(member_type(composite.type, indices[:-1]), VectorType)


def _member(cv: SpirvConverter, composite: Value, indices: Sequence[int]) -> Value:
    return cv.extract(composite, *indices) if indices else composite


@PATTERNS.on(spirv.CompositeExtractOp)
def _extract(op: spirv.CompositeExtractOp, cv: SpirvConverter) -> Replacement:
    composite, indices = cv.get(op.composite), op.indices
    if _ends_in_a_lane(composite, indices):
        return cv.component(_member(cv, composite, indices[:-1]), indices[-1])
    return cv.extract(composite, *indices)


@PATTERNS.on(spirv.CompositeInsertOp)
def _insert(op: spirv.CompositeInsertOp, cv: SpirvConverter) -> Replacement:
    member, composite, indices = cv.get(op.member), cv.get(op.composite), op.indices
    if _ends_in_a_lane(composite, indices):
        member, indices = cv.with_lane(_member(cv, composite, indices[:-1]), member, indices[-1]), indices[:-1]
    return cv.with_member(composite, member, *indices) if indices else member


PATTERNS.formula("VectorExtractDynamic")(SpirvConverter.component)
PATTERNS.formula("VectorInsertDynamic")(SpirvConverter.with_lane)


@PATTERNS.on(spirv.VectorShuffleOp)
def _shuffle(op: spirv.VectorShuffleOp, cv: SpirvConverter) -> Replacement:
    lhs, rhs = vectors = cv.get_all(op.operands)
    sizes = [vector.type_as(VectorType).size for vector in vectors]
    width = max(sizes)
    if sizes[0] != sizes[1]:
        lhs, rhs = (cv.shuffle(v, v, [i % size for i in range(width)]) for v, size in zip(vectors, sizes, strict=True))
    # An undefined lane may hold anything, but not poison, which would spread.
    picks = [0 if pick == UNDEFINED_LANE else pick for pick in op.components]
    return cv.shuffle(lhs, rhs, [pick if pick < sizes[0] else pick - sizes[0] + width for pick in picks])


@PATTERNS.formula("VectorTimesScalar")
def _scale(cv: SpirvConverter, vector: Value, scalar: Value) -> Value:
    return cv.like(llvm.FMulOp, vector, cv.splat(scalar, vector.type))


def _columns(cv: SpirvConverter, matrix: Value) -> list[Value]:
    return [cv.extract(matrix, index) for index in range(matrix.type_as(llvm.ArrayType).size)]


@PATTERNS.formula("MatrixTimesScalar")
def _scale_matrix(cv: SpirvConverter, matrix: Value, scalar: Value) -> Value:
    return cv.composite(matrix.type, [_scale(cv, column, scalar) for column in _columns(cv, matrix)])


@PATTERNS.formula("MatrixTimesVector")
def _matrix_times_vector(cv: SpirvConverter, matrix: Value, vector: Value) -> Value:
    pairs = zip(_columns(cv, matrix), cv.lanes(vector), strict=True)
    return cv.total(llvm.FAddOp, [_scale(cv, *pair) for pair in pairs])


@PATTERNS.formula("VectorTimesMatrix")
def _vector_times_matrix(cv: SpirvConverter, vector: Value, matrix: Value) -> Value:
    return cv.composite(cv.result_type(), [cv.dot(vector, column) for column in _columns(cv, matrix)])


@PATTERNS.formula("MatrixTimesMatrix")
def _matrix_times_matrix(cv: SpirvConverter, lhs: Value, rhs: Value) -> Value:
    return cv.composite(cv.result_type(), [_matrix_times_vector(cv, lhs, column) for column in _columns(cv, rhs)])


@PATTERNS.formula("Transpose")
def _transpose(cv: SpirvConverter, matrix: Value) -> Value:
    type = cv.result_type()
    assert isinstance(type, llvm.ArrayType)
    rows = zip(*map(cv.lanes, _columns(cv, matrix)), strict=True)
    return cv.composite(type, [cv.composite(type.element, row) for row in rows])
