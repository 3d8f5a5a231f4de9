"""Matrices that the lanes of a warp hold together, for tensor cores. Every lane of the warp must run each op."""

from __future__ import annotations

from lowerdeck.dialects.gpu.device import DeviceOp
from lowerdeck.dialects.memref.rules import verify_indices
from lowerdeck.ir.constraints import RANKED_MEMREF, Constraint, Derived, same_as
from lowerdeck.ir.fields import Attr, Operand, Operands, Result
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import BF16, F16, F32, F64, I32, INDEX, FloatType, IntegerType, MemRefType, scalar_of
from lowerdeck.syntax.kinds import FLAG, INDEX_ATTR, Enum
from lowerdeck.syntax.registry import TYPE_PARSERS
from lowerdeck.syntax.type_parser import TypeParser

SI8, UI8 = IntegerType(8, "signed"), IntegerType(8, "unsigned")
ROLES = ("AOp", "BOp", "COp")
_ELEMENTS = (SI8, UI8, I32, F16, BF16, F32, F64)
_ON_FLOATS = ("addf", "mulf", "subf", "maxf", "minf", "divf", "negatef", "extf")
_ON_INTEGERS = ("addi", "muli", "subi", "divs", "divu", "negates")
_UNARY = ("negatef", "negates", "extf")


class MMAMatrixType(Type):
    """`role` is its place in `C += A * B`: one of ROLES."""

    shape: tuple[int, int]
    element: Type
    role: str

    def spell(self) -> str:
        return f'!gpu.mma_matrix<{self.shape[0]}x{self.shape[1]}x{self.element}, "{self.role}">'


def _parse_matrix(parser: TypeParser) -> Type:
    at, dimensions = parser.pos, parser.dimensions()
    element = parser.type()
    parser.expect(",")
    role = parser.string()
    parser.expect(">")
    shape = tuple(filter(None, dimensions.shape or ()))
    if len(shape) != 2 or shape != dimensions.shape or dimensions.scalable:
        raise parser.error("a !gpu.mma_matrix has two sizes, which are positive constants", at)
    if element not in _ELEMENTS:
        raise parser.error(f"a !gpu.mma_matrix holds one of {', '.join(map(str, _ELEMENTS))}, not {element}", at)
    if role not in ROLES:
        raise parser.error('a !gpu.mma_matrix is an "AOp", a "BOp" or a "COp"', at)
    return MMAMatrixType((shape[0], shape[1]), element, role)


TYPE_PARSERS["gpu.mma_matrix"] = _parse_matrix
_MATRIX = Constraint("a !gpu.mma_matrix", lambda type: isinstance(type, MMAMatrixType))


def _in_role(role: str) -> Constraint:
    return Constraint(
        f'a !gpu.mma_matrix that is a "{role}"', lambda t: isinstance(t, MMAMatrixType) and t.role == role
    )


def _element_of(source: str) -> Derived:
    description = f"the element type of '{source}'"
    return Derived(source, lambda type: type.element if isinstance(type, MMAMatrixType) else None, description)


class MatrixOp(DeviceOp):
    def verify_strictly(self, symbols: SymbolTables) -> None:
        for type in self.result_types:
            if isinstance(type, MMAMatrixType) and type.element is BF16 and type not in self.operand_types:
                raise self.error("makes a matrix of bf16, which upstream's !gpu.mma_matrix cannot hold")


class MatrixAccess(MatrixOp):
    """It starts at the indices. Its rows, or with `transpose` its columns, are `lead_dimension` scalars apart."""

    lead_dimension = Attr(INDEX_ATTR, key="leadDimension")
    transpose = Attr(FLAG, default=False)
    memref: Operand
    indices: Operands
    matrix: Operand

    def verify(self) -> None:
        verify_indices(self, self.memref, self.indices)
        type, element = self.memref.type_as(MemRefType), self.matrix.type_as(MMAMatrixType).element
        if type.strided is None or type.strided.strides[-1:] not in ((), (1,)):
            raise self.error(f"needs a memref whose last stride is 1, not {type}")
        if not isinstance(scalar_of(type.element), IntegerType | FloatType):
            raise self.error(f"cannot access {element} in a {type}")
        if not 0 <= self.lead_dimension < 1 << 31:
            raise self.error(f"needs a leadDimension from 0 to 2147483647, not {self.lead_dimension}")


class SubgroupMmaLoadMatrixOp(MatrixAccess, name="gpu.subgroup_mma_load_matrix"):
    """Loads a matrix into the lanes of a warp."""

    memref = Operand(RANKED_MEMREF, Effect.READ)
    indices = Operands(INDEX)
    matrix = Result(_MATRIX)
    format = "$memref [ $indices ] attr-dict : type($memref) -> type($matrix)"


class SubgroupMmaStoreMatrixOp(MatrixAccess, name="gpu.subgroup_mma_store_matrix"):
    """Stores an accumulator from the lanes of a warp."""

    matrix = Operand(_in_role("COp"))
    memref = Operand(RANKED_MEMREF, Effect.WRITE)
    indices = Operands(INDEX)
    format = "$matrix , $memref [ $indices ] attr-dict : type($matrix) , type($memref)"


class SubgroupMmaComputeOp(MatrixOp, name="gpu.subgroup_mma_compute"):
    """Gives `a * b + c`, on the tensor cores."""

    a = Operand(_in_role("AOp"))
    b = Operand(_in_role("BOp"))
    c = Operand(same_as("result"))
    a_transpose = Attr(FLAG, default=False)
    b_transpose = Attr(FLAG, default=False)
    result = Result(_in_role("COp"))
    format = "$a , $b , $c attr-dict : type($a) , type($b) -> type($result)"

    def verify(self) -> None:
        a, b, c = (value.type_as(MMAMatrixType).shape for value in self.operands)
        if (a[0], a[1], b[1]) != (c[0], b[0], c[1]):
            raise self.error("cannot multiply {}x{} by {}x{} into {}x{}".format(*a, *b, *c))


class SubgroupMmaConstantMatrixOp(MatrixOp, name="gpu.subgroup_mma_constant_matrix"):
    """A matrix with one value in every element."""

    value = Operand(_element_of("result"))
    result = Result(_MATRIX)
    format = "$value attr-dict : type($result)"
    effects = Effect.NONE


class SubgroupMmaExtractThreadLocalOp(MatrixOp, name="gpu.subgroup_mma_extract_thread_local"):
    """One of the elements that this lane holds. Which of the matrix's those are is not defined."""

    matrix = Operand(_MATRIX)
    indices = Operands(INDEX)
    result = Result(_element_of("matrix"))
    format = "$matrix [ $indices ] attr-dict : type($matrix) -> type($result)"
    effects = Effect.NONE


class SubgroupMmaInsertThreadLocalOp(MatrixOp, name="gpu.subgroup_mma_insert_thread_local"):
    """Replaces one of the elements that this lane holds."""

    value = Operand(_element_of("matrix"))
    matrix = Operand(_MATRIX)
    indices = Operands(INDEX)
    result = Result(same_as("matrix"))
    format = "$value , $matrix [ $indices ] attr-dict : type($value) , type($matrix) -> type($result)"
    effects = Effect.NONE


class SubgroupMmaElementwiseOp(MatrixOp, name="gpu.subgroup_mma_elementwise"):
    """Applies an arithmetic operation to each element."""

    arguments = Operands(_MATRIX)
    kind = Attr(Enum("gpu.mma_element_wise", (*_ON_FLOATS, *_ON_INTEGERS), bracketed=False), key="opType")
    result = Result(_MATRIX)
    format = "$kind $arguments attr-dict : functional-type($arguments,$result)"
    effects = Effect.NONE

    def verify(self) -> None:
        result = self.result.type_as(MMAMatrixType)
        if (self.kind in _ON_FLOATS) != isinstance(result.element, FloatType):
            raise self.error(f"cannot give {result.element} by '{self.kind}'")
        if self.kind == "extf" and result.element is not F32:
            raise self.error("extends f16 to f32, and nothing else")
        due = MMAMatrixType(result.shape, F16, result.role) if self.kind == "extf" else result
        if self.operand_types != (due,) * (1 if self.kind in _UNARY else 2):
            raise self.error(f"needs {'one operand' if self.kind in _UNARY else 'two operands'} of the type {due}")
