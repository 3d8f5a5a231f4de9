"""What an operand's or a result's type may be."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import (
    I1,
    INDEX,
    AnyMemRefType,
    FloatType,
    IntegerType,
    MemRefType,
    ShapedType,
    TensorType,
    VectorType,
    scalar_of,
    with_scalar,
)


@dataclass(frozen=True)
class Constraint:
    """A set of types. `description` completes "must be ..."."""

    description: str
    test: Callable[[Type], bool]
    _verdicts: dict[Type, bool] = field(default_factory=dict, compare=False)

    def accepts(self, type: Type) -> bool:
        verdict = self._verdicts.get(type)
        if verdict is None:
            verdict = self._verdicts[type] = self.test(type)
        return verdict

    def __or__(self, other: Constraint) -> Constraint:
        return Constraint(f"{self.description} or {other.description}", lambda t: self.test(t) or other.test(t))


@dataclass(frozen=True)
class Derived:
    """A type that follows from the type of another field, so that a format need not spell it.

    `rule` gives None when the other type is of the wrong kind. `description` completes "must have ...".
    """

    source: str
    rule: Callable[[Type], Type | None]
    description: str


TypeRule = Type | Constraint | Derived


def same_as(source: str) -> Derived:
    return Derived(source, lambda type: type, f"the type of '{source}'")


def element_of(source: str) -> Derived:
    return Derived(source, _element, f"the element type of '{source}'")


def bool_like(source: str) -> Derived:
    return Derived(source, lambda type: with_scalar(type, I1), f"i1 elements in the shape of '{source}'")


def _element(type: Type) -> Type | None:
    return type.element if isinstance(type, ShapedType) else None


def elementwise(scalar: Constraint) -> Constraint:
    """Accepts a matching scalar, or a vector or tensor of such scalars."""
    return Constraint(
        f"{scalar.description} (or a vector or tensor of them)", lambda type: scalar.test(scalar_of(type))
    )


def is_signless(type: Type) -> bool:
    return isinstance(type, IntegerType) and type.signedness == "signless"


ANY_TYPE = Constraint("any type", lambda type: True)
ANY_INTEGER = Constraint("an integer", lambda type: isinstance(type, IntegerType))
SIGNLESS_INTEGER = Constraint("a signless integer", is_signless)
INTEGER_OR_INDEX = Constraint("a signless integer or index", lambda type: type is INDEX or is_signless(type))
ANY_FLOAT = Constraint("a float", lambda type: isinstance(type, FloatType))
ANY_VECTOR = Constraint("a vector", lambda type: isinstance(type, VectorType))
RANKED_MEMREF = Constraint("a ranked memref", lambda type: isinstance(type, MemRefType))
ANY_MEMREF = Constraint("a memref", lambda type: isinstance(type, AnyMemRefType))
ANY_TENSOR = Constraint("a tensor", lambda type: isinstance(type, TensorType))
RANKED_TENSOR = Constraint("a ranked tensor", lambda type: isinstance(type, TensorType) and type.shape is not None)
BOOL_LIKE = elementwise(Constraint("i1", lambda type: type is I1))
INTEGER_LIKE = elementwise(INTEGER_OR_INDEX)
FIXED_INTEGER_LIKE = elementwise(SIGNLESS_INTEGER)
FLOAT_LIKE = elementwise(ANY_FLOAT)
