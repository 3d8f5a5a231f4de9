"""Making, taking apart and multiplying SPIR-V's vectors, arrays, structs and matrices."""

from __future__ import annotations

from lowerdeck.dialects.spirv.base import Pure, lane_of, verify_type, walk_members
from lowerdeck.dialects.spirv.types import (
    COMPOSITE,
    FLOAT,
    INTEGER,
    MATRIX,
    VALUE,
    VECTOR,
    MatrixType,
    lanes,
    member_count,
    member_type,
    vector_of,
)
from lowerdeck.ir.attributes import ArrayAttr
from lowerdeck.ir.constraints import same_as
from lowerdeck.ir.diagnostics import CompileError, count
from lowerdeck.ir.fields import Attr, Operand, Operands, Result
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import VectorType, scalar_of
from lowerdeck.syntax.kinds import I32_ATTR, ArrayOf
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

INDICES = ArrayOf(I32_ATTR)
UNDEFINED_LANE = -1


def _member_at(composite: Type, indices: tuple[int, ...]) -> Type | str:
    return walk_members(composite, indices, check_bounds=True) if indices else "needs at least one index"


class CompositeConstructOp(Pure, name="spirv.CompositeConstruct"):
    """A composite made of its members. A vector may also be made of shorter vectors."""

    constituents = Operands(VALUE)
    result = Result(COMPOSITE)
    format = "$constituents attr-dict : functional-type($constituents,$result)"

    def verify(self) -> None:
        type, given = self.result.type, self.operand_types
        if isinstance(type, VectorType):
            given = tuple(scalar_of(part) for part in given for _ in range(lanes(part)))
        if len(given) != member_count(type):
            raise self.error(f"cannot make {type} of {count(len(given), 'member')}")
        for index, part in enumerate(given):
            verify_type(self, f"member {index}", part, member_type(type, index))


class CompositeExtractOp(Pure, name="spirv.CompositeExtract"):
    """The member at a constant position."""

    composite = Operand(COMPOSITE)
    indices = Attr(INDICES)
    result = Result(VALUE)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        ref, indices = parser.operand(), parser.attribute()
        attrs, type = parser.attr_dict(), parser.colon_type()
        member: Type | str = "takes a list of i32 indices, as in [0 : i32]"
        if isinstance(indices, ArrayAttr) and INDICES.accepts(indices):
            member = _member_at(type, INDICES.unwrap(indices))
        if isinstance(member, str):
            raise CompileError("invalid_op", f"'{cls.name}' {member}", loc)
        return cls(loc, [parser.resolve(ref, type)], [member], {**attrs, "indices": indices})

    def print(self, printer: Printer) -> str:
        return f" {printer.name(self.composite)}{self.attrs['indices']} : {self.composite.type}"

    def verify(self) -> None:
        verify_type(self, "result", self.result.type, _member_at(self.composite.type, self.indices))


class CompositeInsertOp(Pure, name="spirv.CompositeInsert"):
    """A composite with the member at a constant position replaced."""

    member = Operand(VALUE)
    composite = Operand(COMPOSITE)
    indices = Attr(INDICES)
    result = Result(same_as("composite"))
    format = "$member , $composite $indices attr-dict : type($member) into type($composite)"

    def verify(self) -> None:
        verify_type(self, "member", self.member.type, _member_at(self.composite.type, self.indices))


class VectorExtractDynamicOp(Pure, name="spirv.VectorExtractDynamic"):
    """The lane at a computed position."""

    vector = Operand(VECTOR)
    index = Operand(INTEGER)
    result = Result(lane_of("vector"))
    format = "$vector [ $index ] attr-dict : type($vector) , type($index)"


class VectorInsertDynamicOp(Pure, name="spirv.VectorInsertDynamic"):
    """A vector with the lane at a computed position replaced."""

    vector = Operand(VECTOR)
    component = Operand(lane_of("vector"))
    index = Operand(INTEGER)
    result = Result(same_as("vector"))
    format = "$component , $vector [ $index ] attr-dict : type($vector) , type($index)"


class VectorShuffleOp(Pure, name="spirv.VectorShuffle"):
    """A vector of lanes picked from two others."""

    lhs = Operand(VECTOR)
    rhs = Operand(VECTOR)
    components = Attr(INDICES)
    result = Result(VECTOR)
    format = "attr-dict $components $lhs , $rhs : type($lhs) , type($rhs) -> type($result)"

    def verify(self) -> None:
        element, total = scalar_of(self.lhs.type), lanes(self.lhs.type) + lanes(self.rhs.type)
        verify_type(self, "second vector's lanes", scalar_of(self.rhs.type), element)
        verify_type(self, "result", self.result.type, VectorType((len(self.components),), element))
        for component in self.components:
            if not UNDEFINED_LANE <= component < total:
                raise self.error(f"picks lane {component}, but the two vectors have {total}")


class VectorTimesScalarOp(Pure, name="spirv.VectorTimesScalar"):
    """Scales a float vector."""

    lhs = Operand(vector_of(FLOAT))
    rhs = Operand(lane_of("lhs"))
    result = Result(same_as("lhs"))
    format = "$lhs , $rhs attr-dict : functional-type(operands,results)"


class MatrixTimesScalarOp(Pure, name="spirv.MatrixTimesScalar"):
    """Scales a matrix."""

    lhs = Operand(MATRIX)
    rhs = Operand(FLOAT)
    result = Result(same_as("lhs"))
    format = "$lhs , $rhs attr-dict : type($lhs) , type($rhs)"

    def verify(self) -> None:
        verify_type(self, "scalar", self.rhs.type, self.lhs.type_as(MatrixType).element.element)


def _row_type(matrix: MatrixType) -> VectorType:
    return VectorType((matrix.size,), matrix.element.element)


class _Product(Pure):
    lhs = Operand(MATRIX)
    rhs = Operand(MATRIX)
    result = Result()
    format = "$lhs , $rhs attr-dict : type($lhs) , type($rhs) -> type($result)"


class MatrixTimesVectorOp(_Product, name="spirv.MatrixTimesVector"):
    """A matrix times a column."""

    rhs = Operand(VECTOR)

    def verify(self) -> None:
        matrix = self.lhs.type_as(MatrixType)
        verify_type(self, "vector", self.rhs.type, _row_type(matrix))
        verify_type(self, "result", self.result.type, matrix.element)


class VectorTimesMatrixOp(_Product, name="spirv.VectorTimesMatrix"):
    """A row times a matrix."""

    lhs = Operand(VECTOR)

    def verify(self) -> None:
        matrix = self.rhs.type_as(MatrixType)
        verify_type(self, "vector", self.lhs.type, matrix.element)
        verify_type(self, "result", self.result.type, _row_type(matrix))


class MatrixTimesMatrixOp(_Product, name="spirv.MatrixTimesMatrix"):
    """The product of two matrices."""

    def verify(self) -> None:
        left, right = self.lhs.type_as(MatrixType), self.rhs.type_as(MatrixType)
        verify_type(self, "second matrix's columns", right.element, _row_type(left))
        verify_type(self, "result", self.result.type, MatrixType(right.size, left.element))


class TransposeOp(Pure, name="spirv.Transpose"):
    """The transpose of a matrix."""

    matrix = Operand(MATRIX)
    result = Result(MATRIX)
    format = "$matrix attr-dict : type($matrix) -> type($result)"

    def verify(self) -> None:
        matrix = self.matrix.type_as(MatrixType)
        verify_type(self, "result", self.result.type, MatrixType(matrix.element.size, _row_type(matrix)))
