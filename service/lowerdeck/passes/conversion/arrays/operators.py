"""Python's operators, for scalars and arrays alike. Each is a function of the table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self, TypeVar

T = TypeVar("T", bound="Operators")


def _operator(name: str) -> Callable[[T, Any], T]:
    return lambda self, other: self.apply(name, self, other)


def _reflected(name: str) -> Callable[[T, Any], T]:
    return lambda self, other: self.apply(name, other, self)


class Operators(ABC):
    """`/` and `//` both truncate integers, `%` has the dividend's sign, and `==` is identity: use `eq` and `ne`."""

    @abstractmethod
    def apply(self, name: str, *operands: Any) -> Self:
        """A function of the table. A Python number among the operands takes the dtype of the others."""

    def call(self, name: str, *others: Any) -> Self:
        """As in `x.call("exp")` and `x.call("maximum", 0)`."""
        return self.apply(name, self, *others)

    def __neg__(self) -> Self:
        return self.call("negate")

    def __invert__(self) -> Self:
        return self.call("not")

    def __abs__(self) -> Self:
        return self.call("abs")

    def __bool__(self) -> bool:
        raise TypeError("its value is known only at run time: use where() or cond()")

    __add__ = _operator("add")
    __radd__ = _reflected("add")
    __sub__ = _operator("subtract")
    __rsub__ = _reflected("subtract")
    __mul__ = _operator("multiply")
    __rmul__ = _reflected("multiply")
    __truediv__ = _operator("divide")
    __rtruediv__ = _reflected("divide")
    __floordiv__ = _operator("divide")
    __rfloordiv__ = _reflected("divide")
    __mod__ = _operator("remainder")
    __rmod__ = _reflected("remainder")
    __pow__ = _operator("power")
    __rpow__ = _reflected("power")
    __xor__ = _operator("xor")
    __rxor__ = _reflected("xor")
    __lshift__ = _operator("shift_left")
    __rlshift__ = _reflected("shift_left")
    __rshift__ = _operator("shift_right")
    __rrshift__ = _reflected("shift_right")
    __and__ = _operator("and")
    __rand__ = _reflected("and")
    __or__ = _operator("or")
    __ror__ = _reflected("or")
    __lt__ = _operator("lt")
    __le__ = _operator("le")
    __gt__ = _operator("gt")
    __ge__ = _operator("ge")
    eq = _operator("eq")
    ne = _operator("ne")
