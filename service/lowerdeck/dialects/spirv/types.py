"""The spirv dialect's types. Scalars and vectors are the builtin ones."""

from __future__ import annotations

from collections.abc import Callable

from lowerdeck.dialects.spirv.attributes import STORAGE_CLASS, parse_word
from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.types import BF16, F16, F32, F64, I1, FloatType, IntegerType, VectorType, scalar_of
from lowerdeck.syntax.registry import TYPE_PARSERS
from lowerdeck.syntax.type_parser import TypeParser

VECTOR_SIZES = (2, 3, 4, 8, 16)

# Each is a name, with its value if it has one.
Decorations = tuple[tuple[str, Attribute | None], ...]


class PointerType(Type):
    pointee: Type
    storage_class: str

    def spell(self) -> str:
        return f"!spirv.ptr<{self.pointee}, {self.storage_class}>"


class ArrayType(Type):
    """A stride of 0 leaves the layout open."""

    size: int
    element: Type
    stride: int = 0

    def spell(self) -> str:
        return f"!spirv.array<{self.size} x {self.element}{_spell_stride(self.stride)}>"


class RuntimeArrayType(Type):
    element: Type
    stride: int = 0

    def spell(self) -> str:
        return f"!spirv.rtarray<{self.element}{_spell_stride(self.stride)}>"


class MatrixType(Type):
    """`size` columns, each an `element`."""

    size: int
    element: VectorType

    def spell(self) -> str:
        return f"!spirv.matrix<{self.size} x {self.element}>"


class StructType(Type):
    """`offsets` and `member_decorations` each have one item for every member, or none at all."""

    members: tuple[Type, ...]
    offsets: tuple[int, ...] = ()
    member_decorations: tuple[Decorations, ...] = ()
    decorations: Decorations = ()
    name: str | None = None

    def decorations_of(self, index: int) -> Decorations:
        return self.member_decorations[index] if self.member_decorations else ()

    def spell(self) -> str:
        def member(index: int) -> str:
            notes = [*map(str, self.offsets[index : index + 1]), *_spell_decorations(self.decorations_of(index))]
            return f"{self.members[index]} [{', '.join(notes)}]" if notes else self.members[index].text

        members = f"({', '.join(map(member, range(len(self.members))))})"
        return f"!spirv.struct<{', '.join(filter(None, (self.name, members, *_spell_decorations(self.decorations))))}>"


def _spell_stride(stride: int) -> str:
    return f", stride={stride}" if stride else ""


def _spell_decorations(decorations: Decorations) -> list[str]:
    return [name if value is None else f"{name}={value.short_text}" for name, value in decorations]


CompositeType = VectorType | ArrayType | RuntimeArrayType | MatrixType | StructType
SpirvType = PointerType | ArrayType | RuntimeArrayType | MatrixType | StructType


def member_count(type: Type) -> int | None:
    """None for a runtime array, and 0 for a type that is not a composite."""
    if isinstance(type, StructType):
        return len(type.members)
    if isinstance(type, VectorType | ArrayType | MatrixType):
        return type.size
    return None if isinstance(type, RuntimeArrayType) else 0


def member_type(type: Type, index: int) -> Type:
    """The type of a composite's member. The index matters only for a struct."""
    assert isinstance(type, CompositeType)
    return type.members[index] if isinstance(type, StructType) else type.element


def lanes(type: Type) -> int:
    return type.size if isinstance(type, VectorType) else 1


def _is_vector(type: Type) -> bool:
    return (
        isinstance(type, VectorType)
        and type.rank == 1
        and type.size in VECTOR_SIZES
        and not type.scalable
        and SCALAR.accepts(type.element)
    )


def scalar_or_vector(scalar: Constraint) -> Constraint:
    return Constraint(
        f"{scalar.description} (or a vector of 2, 3, 4, 8 or 16 of them)",
        lambda type: scalar.test(scalar_of(type)) and (scalar_of(type) is type or _is_vector(type)),
    )


def vector_of(scalar: Constraint) -> Constraint:
    return Constraint(f"a vector of {scalar.description}", lambda t: _is_vector(t) and scalar.test(scalar_of(t)))


BOOL = Constraint("i1", lambda type: type is I1)
INTEGER = Constraint(
    "an integer of 8, 16, 32 or 64 bits", lambda type: isinstance(type, IntegerType) and type.width in (8, 16, 32, 64)
)
WORD = Constraint("a 32-bit integer", lambda type: isinstance(type, IntegerType) and type.width == 32)
FLOAT = Constraint("f16, f32 or f64", lambda type: type in (F16, F32, F64))
NARROW_FLOAT = Constraint("f16 or f32", lambda type: type in (F16, F32))
ANY_FLOAT = Constraint("f16, bf16, f32 or f64", lambda type: type in (F16, BF16, F32, F64))
SCALAR = Constraint("a SPIR-V scalar", (BOOL | INTEGER | ANY_FLOAT).test)
VECTOR = Constraint("a vector of 2, 3, 4, 8 or 16 scalars", _is_vector)
BOOLS, INTEGERS, WORDS, FLOATS = map(scalar_or_vector, (BOOL, INTEGER, WORD, FLOAT))
NARROW_FLOATS, ANY_FLOATS = scalar_or_vector(NARROW_FLOAT), scalar_or_vector(ANY_FLOAT)
POINTER = Constraint("a !spirv.ptr", lambda type: isinstance(type, PointerType))
MATRIX = Constraint("a !spirv.matrix", lambda type: isinstance(type, MatrixType))
VALUE = Constraint("a SPIR-V type", lambda type: isinstance(type, SpirvType) or SCALAR.test(type) or _is_vector(type))
COMPOSITE = Constraint("a SPIR-V composite", lambda type: isinstance(type, CompositeType) and VALUE.test(type))


def _member(parser: TypeParser) -> Type:
    at, type = parser.pos, parser.type()
    if not VALUE.accepts(type):
        hint = "SPIR-V has i1, integers of 8 to 64 bits, floats of 16 to 64, and vectors of 2, 3, 4, 8 or 16 of those"
        raise parser.error(f"a SPIR-V type cannot hold {type}", at, hint=hint)
    return type


def _count(parser: TypeParser, example: str) -> int:
    at = parser.pos
    shape, scalable = parser.dimensions()
    if shape is None or len(shape) != 1 or not shape[0] or shape[0] >= 1 << 32 or scalable:
        raise parser.error(f"expected one positive 32-bit size, as in {example}", at)
    return shape[0]


def _stride(parser: TypeParser) -> int:
    """`, stride=4>` or `>`"""
    stride = 0
    if parser.accept(","):
        parser.expect("stride")
        parser.expect("=")
        stride = parse_word(parser)
        if not stride:
            raise parser.error("a stride must be positive", parser.pos - 1)
    parser.expect(">")
    return stride


def _pointer(parser: TypeParser) -> Type:
    parser.expect("<")
    pointee = _member(parser)
    parser.expect(",", "and a storage class")
    type = PointerType(pointee, parser.one_of(STORAGE_CLASS.cases))
    parser.expect(">")
    return type


def _array(parser: TypeParser) -> Type:
    return ArrayType(_count(parser, "!spirv.array<4 x f32>"), _member(parser), _stride(parser))


def _runtime_array(parser: TypeParser) -> Type:
    parser.expect("<")
    return RuntimeArrayType(_member(parser), _stride(parser))


def _matrix(parser: TypeParser) -> Type:
    at = parser.pos
    size, column = _count(parser, "!spirv.matrix<3 x vector<3xf32>>"), _member(parser)
    is_column = isinstance(column, VectorType) and column.size <= 4 and isinstance(column.element, FloatType)
    if not (is_column and 2 <= size <= 4):
        raise parser.error("a matrix has 2, 3 or 4 columns, each a vector of 2, 3 or 4 floats", at)
    assert isinstance(column, VectorType)
    parser.expect(">")
    return MatrixType(size, column)


def _decoration(parser: TypeParser) -> tuple[str, Attribute | None]:
    return parser.keyword("a decoration"), parser.attribute() if parser.accept("=") else None


def _struct(parser: TypeParser) -> Type:
    start = parser.pos
    parser.expect("<")
    name = None if parser.token == "(" else parser.keyword("'(' or the struct's name")
    if name is not None:
        if parser.token == ">":
            hint = "hold the link as an integer address, and use spirv.ConvertUToPtr"
            raise parser.error("a struct that refers to itself is not supported", start, code="unsupported", hint=hint)
        parser.expect(",", "and the members")
    offsets: list[int] = []
    decorations: list[Decorations] = []

    def member() -> Type:
        type = _member(parser)
        written: Decorations = ()
        if parser.accept("["):
            if has_offset := parser.at_integer():
                offsets.append(parse_word(parser))
            if not has_offset or parser.accept(","):
                written = tuple(parser.separated(lambda: _decoration(parser)))
            parser.expect("]")
        decorations.append(written)
        return type

    members = tuple(parser.delimited("(", member))
    if len(offsets) not in (0, len(members)):
        raise parser.error("give every member of a struct an offset, or none", start)
    own = tuple(parser.separated(lambda: _decoration(parser))) if parser.accept(",") else ()
    parser.expect(">")
    return StructType(members, tuple(offsets), tuple(decorations) if any(decorations) else (), own, name)


_PARSERS: dict[str, Callable[[TypeParser], Type]] = {
    "ptr": _pointer,
    "array": _array,
    "rtarray": _runtime_array,
    "matrix": _matrix,
    "struct": _struct,
}
TYPE_PARSERS.update({f"spirv.{name}": parse for name, parse in _PARSERS.items()})
