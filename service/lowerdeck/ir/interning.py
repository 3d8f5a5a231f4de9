"""Immutable objects that exist once per value, so that `is` compares them."""

from __future__ import annotations

import dataclasses
import inspect
from functools import cached_property
from typing import Any, ClassVar, Self, dataclass_transform
from weakref import WeakValueDictionary

# Large constants, and whatever holds one. Unlike the tables of the classes, this keeps nothing alive.
TRANSIENT: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


@dataclass_transform(eq_default=False, frozen_default=True)
class Interned:
    """Subclasses declare their fields as a dataclass does, and say how MLIR spells them."""

    _instances: ClassVar[dict[tuple[Any, ...], Any]]
    _signature: ClassVar[inspect.Signature]
    is_transient: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        declared: Any = dataclasses.dataclass(init=False, eq=False, repr=False, frozen=True)(cls)
        cls._instances = {}
        cls._signature = inspect.Signature([_as_parameter(field) for field in dataclasses.fields(declared)])

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance: Self | None = None if kwargs else cls._instances.get(args)
        if instance is not None:
            return instance
        names = cls._signature.parameters
        if kwargs or len(args) != len(names):
            bound = cls._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            values = cls.canonical(bound.args)
        else:
            values = cls.canonical(args)
        instance = cls._instances.get(values)
        if instance is None and TRANSIENT and holds_transient(values):
            holder: Self = TRANSIENT.setdefault((cls, values), super().__new__(cls))
            holder.__dict__.update(zip(names, values, strict=True), is_transient=True)
            return holder
        if instance is None:
            instance = cls._instances[values] = super().__new__(cls)
            instance.__dict__.update(zip(names, values, strict=True))
        if not kwargs:
            cls._instances[args] = instance
        return instance

    @classmethod
    def canonical(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """Map field values that mean the same thing to one form."""
        return values

    def spell(self) -> str:
        raise TypeError(f"{type(self).__name__} has no spelling")

    @cached_property
    def text(self) -> str:
        return self.spell()

    def __repr__(self) -> str:
        return self.text


def holds_transient(values: tuple[Any, ...]) -> bool:
    return any(
        holds_transient(value) if isinstance(value, tuple) else getattr(value, "is_transient", False)
        for value in values
    )


def _as_parameter(field: dataclasses.Field[Any]) -> inspect.Parameter:
    default = inspect.Parameter.empty if field.default is dataclasses.MISSING else field.default
    return inspect.Parameter(field.name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)


class Type(Interned):
    """The type of a value."""


class Attribute(Interned):
    """Constant data on an op or in a type."""

    @property
    def short_text(self) -> str:
        """The spelling inside arrays and memref types, where `: i64` and `: f64` are implied."""
        return self.text
