"""The llvm dialect's types. Integers, floats and 1-D vectors are the builtin ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from lowerdeck.ir.attributes import quote
from lowerdeck.ir.constraints import ANY_FLOAT, SIGNLESS_INTEGER, Constraint, is_signless
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import FloatType, VectorType
from lowerdeck.syntax.registry import TYPE_PARSERS
from lowerdeck.syntax.type_parser import TypeParser

FLOAT_NAMES = {"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double", "f80": "x86_fp80", "f128": "fp128"}
MAX_INTEGER_WIDTH = 1 << 23
MAX_ADDRESS_SPACE = (1 << 24) - 1


def _inner(types: Iterable[Type]) -> str:
    return ", ".join(type.text.removeprefix("!llvm.") for type in types)


class VoidType(Type):
    def spell(self) -> str:
        return "!llvm.void"


class TokenType(Type):
    def spell(self) -> str:
        return "!llvm.token"


class PointerType(Type):
    space: int = 0

    def spell(self) -> str:
        return f"!llvm.ptr<{self.space}>" if self.space else "!llvm.ptr"


class ArrayType(Type):
    size: int
    element: Type

    def spell(self) -> str:
        return f"!llvm.array<{self.size} x {_inner([self.element])}>"


class StructType(Type):
    """A named struct may be opaque, and then has no fields."""

    fields: tuple[Type, ...]
    packed: bool = False
    name: str | None = None
    opaque: bool = False

    def spell(self) -> str:
        body = "opaque" if self.opaque else f"{'packed ' * self.packed}({_inner(self.fields)})"
        return f"!llvm.struct<{body}>" if self.name is None else f"!llvm.struct<{quote(self.name)}, {body}>"


class FuncType(Type):
    result: Type
    inputs: tuple[Type, ...]
    variadic: bool = False

    @property
    def results(self) -> tuple[Type, ...]:
        return () if self.result is VOID else (self.result,)

    def spell(self) -> str:
        rest = (", ..." if self.inputs else "...") * self.variadic
        return f"!llvm.func<{_inner([self.result])} ({_inner(self.inputs)}{rest})>"


VOID, PTR, TOKEN = VoidType(), PointerType(), TokenType()


def is_value_type(type: Type) -> bool:
    """Whether LLVM has values of this type."""
    if isinstance(type, VectorType):
        return type.rank == 1 and is_value_type(type.element)
    if isinstance(type, ArrayType):
        return VALUE.accepts(type.element)
    if isinstance(type, StructType):
        return not type.opaque and all(map(VALUE.accepts, type.fields))
    return (
        is_signless(type) or isinstance(type, PointerType) or (isinstance(type, FloatType) and type.name in FLOAT_NAMES)
    )


def member_type(aggregate: Type, position: Sequence[int]) -> Type | None:
    """The type at a position in nested arrays and structs; None if the position is invalid."""
    for index in position:
        if isinstance(aggregate, StructType) and 0 <= index < len(aggregate.fields):
            aggregate = aggregate.fields[index]
        elif isinstance(aggregate, ArrayType) and 0 <= index < aggregate.size:
            aggregate = aggregate.element
        else:
            return None
    return aggregate


def _lanes_of(scalar: Constraint) -> Constraint:
    def test(type: Type) -> bool:
        return is_value_type(type) and scalar.test(type.element if isinstance(type, VectorType) else type)

    return Constraint(f"{scalar.description} (or a 1-D vector of them)", test)


VALUE = Constraint("a type that LLVM has", is_value_type)
POINTER = Constraint("an !llvm.ptr", lambda type: isinstance(type, PointerType))
VECTOR = Constraint("a 1-D vector", lambda type: isinstance(type, VectorType) and is_value_type(type))
AGGREGATE = Constraint("an LLVM array or struct", lambda t: isinstance(t, ArrayType | StructType) and is_value_type(t))
INTEGERS, FLOATS, POINTERS = _lanes_of(SIGNLESS_INTEGER), _lanes_of(ANY_FLOAT), _lanes_of(POINTER)
BOOLEANS = _lanes_of(Constraint("i1", lambda type: type.text == "i1"))


def _nested(parser: TypeParser) -> Type:
    """Inside an LLVM type, the `!llvm.` prefix may be left out."""
    if parser.token not in _PARSERS:
        return parser.type()
    parser.enter()
    type = _PARSERS[parser.advance()](parser)
    parser.leave()
    return type


def _member(parser: TypeParser) -> Type:
    at = parser.pos
    type = _nested(parser)
    if isinstance(type, VoidType | FuncType):
        raise parser.error(f"there are no values of type {type}", at)
    return type


def _pointer(parser: TypeParser) -> Type:
    if not parser.accept("<"):
        return PTR
    if not parser.at_integer():
        raise parser.expected("an address space", hint="pointers have no pointee type: write !llvm.ptr")
    space = parser.unsigned_integer()
    if space > MAX_ADDRESS_SPACE:
        raise parser.error(f"an address space is at most {MAX_ADDRESS_SPACE}", parser.pos - 1)
    parser.expect(">")
    return PointerType(space)


def _array(parser: TypeParser) -> Type:
    at = parser.pos
    shape, scalable = parser.dimensions()
    if shape is None or len(shape) != 1 or shape[0] is None or scalable:
        raise parser.error("an array has one constant size, as in !llvm.array<4 x i32>", at)
    type = ArrayType(shape[0], _member(parser))
    parser.expect(">")
    return type


def _struct(parser: TypeParser) -> Type:
    parser.expect("<")
    name = parser.string() if parser.token.startswith('"') else None
    if name is not None:
        parser.expect(",", "and the struct's fields")
    if name is not None and parser.accept("opaque"):
        type = StructType((), name=name, opaque=True)
    else:
        packed = parser.accept("packed")
        type = StructType(tuple(parser.delimited("(", lambda: _member(parser))), packed, name)
    parser.expect(">")
    return type


def _function(parser: TypeParser) -> Type:
    parser.expect("<")
    result = _nested(parser)
    inputs = parser.delimited("(", lambda: None if parser.accept("...") else _member(parser))
    if None in inputs[:-1]:
        raise parser.error("'...' must come last", parser.pos - 1)
    parser.expect(">")
    return FuncType(result, tuple(type for type in inputs if type is not None), None in inputs)


_PARSERS: dict[str, Callable[[TypeParser], Type]] = {
    "void": lambda parser: VOID,
    "token": lambda parser: TOKEN,
    "ptr": _pointer,
    "array": _array,
    "struct": _struct,
    "func": _function,
}
TYPE_PARSERS.update({f"llvm.{name}": parse for name, parse in _PARSERS.items()})
