"""The types that StableHLO ops take. A '?' size is compatible with every size."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.interning import Type
from lowerdeck.ir.layouts import Extent, spell_extent
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import (
    F32,
    F64,
    I1,
    INDEX,
    ComplexType,
    FloatType,
    IntegerType,
    Shape,
    TensorType,
    TupleType,
    ranked_shape,
)
from lowerdeck.syntax.registry import TYPE_PARSERS

ElementKind = Literal["boolean", "signed", "unsigned", "float", "complex", "index"]
_PLURALS = {
    "boolean": "booleans",
    "signed": "signless integers",
    "unsigned": "unsigned integers",
    "float": "floats",
    "complex": "complex numbers",
    "index": "indices",
}


class TokenType(Type):
    """Orders side effects, and holds no data."""

    def spell(self) -> str:
        return "!stablehlo.token"


TOKEN = TokenType()
TYPE_PARSERS["stablehlo.token"] = lambda parser: TOKEN


def element_kind(element: Type) -> ElementKind | None:
    """None for a type that StableHLO does not have. Its signed integers are spelt signless."""
    if element is I1:
        return "boolean"
    if isinstance(element, IntegerType) and element.width in (2, 4, 8, 16, 32, 64) and element.signedness != "signed":
        return "unsigned" if element.signedness == "unsigned" else "signed"
    if isinstance(element, FloatType) and element.width <= F64.width and element.name != "tf32":
        return "float"
    if isinstance(element, ComplexType) and element.element in (F32, F64):
        return "complex"
    return "index" if element is INDEX else None


def tensor_of(*kinds: ElementKind, rank: int | None = None) -> Constraint:
    def test(type: Type) -> bool:
        if not isinstance(type, TensorType) or type.shape is None:
            return False
        return element_kind(type.element) in kinds and rank in (None, type.rank)

    *others, last = [_PLURALS[kind] for kind in kinds]
    elements = f"{', '.join(others)} or {last}" if others else last
    return Constraint(f"a {'ranked' if rank is None else f'{rank}-D'} tensor of {elements}", test)


INTEGERS: tuple[ElementKind, ...] = ("signed", "unsigned")
INEXACT: tuple[ElementKind, ...] = ("float", "complex")
ELEMENTS: tuple[ElementKind, ...] = ("boolean", *INTEGERS, *INEXACT)

TENSOR = tensor_of(*ELEMENTS)
SCALAR_TENSOR = tensor_of(*ELEMENTS, rank=0)
BOOLEAN_TENSOR = tensor_of("boolean")
INTEGER_TENSOR = tensor_of(*INTEGERS)
FLOAT_TENSOR = tensor_of("float")
COMPLEX_TENSOR = tensor_of("complex")
INEXACT_TENSOR = tensor_of(*INEXACT)
SHAPE_TENSOR = tensor_of(*INTEGERS, "index", rank=1)  # the sizes that a dynamic_* op takes


def _is_value(type: Type) -> bool:
    return all(map(_is_value, type.elements)) if isinstance(type, TupleType) else type is TOKEN or TENSOR.test(type)


VALUE = Constraint("a ranked tensor, a token or a tuple of them", _is_value)


def is_aggregate(type: Type) -> bool:
    """Whether the type flattens to any number of tensors: a tuple to those inside it, and a token to none."""
    return not isinstance(type, TensorType) and VALUE.accepts(type)


def flattened(types: Iterable[Type]) -> tuple[Type, ...]:
    """Without tokens, and with each tuple replaced by the tensors in it, depth first."""
    leaves: list[Type] = []
    for type in types:
        if not is_aggregate(type):
            leaves.append(type)
        elif isinstance(type, TupleType):
            leaves += flattened(type.elements)
    return tuple(leaves)


def shape_of(value: Value) -> Shape:
    return ranked_shape(value.type)


def rank_of(value: Value) -> int:
    return len(shape_of(value))


def element_of(value: Value) -> Type:
    return value.type_as(TensorType).element


def real_type(element: Type) -> Type:
    """The type of a complex number's parts; any other type itself."""
    return element.element if isinstance(element, ComplexType) else element


def scalar_tensor(element: Type) -> TensorType:
    return TensorType((), element)


def sizes_agree(*sizes: Extent) -> bool:
    return len(set(sizes) - {None}) <= 1


def shapes_agree(*shapes: Sequence[Extent]) -> bool:
    return len(set(map(len, shapes))) <= 1 and all(sizes_agree(*sizes) for sizes in zip(*shapes, strict=True))


def types_agree(first: Type, second: Type) -> bool:
    if isinstance(first, TensorType) and isinstance(second, TensorType):
        if first.shape is None or second.shape is None:
            return first.element is second.element
        return first.element is second.element and shapes_agree(first.shape, second.shape)
    if isinstance(first, TupleType) and isinstance(second, TupleType):
        return all_types_agree(first.elements, second.elements)
    return first is second


def all_types_agree(first: Sequence[Type], second: Sequence[Type]) -> bool:
    return len(first) == len(second) and all(map(types_agree, first, second))


def is_promotable(source: Type, target: Type) -> bool:
    """Whether a reduction may accumulate elements of one type in the other."""
    kinds = {element_kind(source), element_kind(target)}
    parts = real_type(source), real_type(target)
    if not (isinstance(parts[0], IntegerType | FloatType) and isinstance(parts[1], IntegerType | FloatType)):
        return False
    return (len(kinds) == 1 or kinds == set(INTEGERS)) and parts[0].width <= parts[1].width


def spell_shape(shape: Iterable[Extent]) -> str:
    return f"[{', '.join(map(spell_extent, shape))}]"
