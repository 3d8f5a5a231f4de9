"""Float values with Python's operators, so that a formula reads like the mathematics. Each operator builds an op."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from math import inf
from typing import TypeAlias

from lowerdeck.dialects import arith, math
from lowerdeck.ir.attributes import FloatAttr, ScalarAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.floats import FloatFormat
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import NO_ATTRS, Attrs, Operation, Value
from lowerdeck.ir.types import FloatType, TensorType, VectorType, with_scalar

Term: TypeAlias = "Real | float | Fraction"  # a number stands for a constant


class Arithmetic:
    """Builds one formula's ops in one float type. An op that the formula repeats is built once.

    If `shaped` is a vector or a static tensor, the values have its shape.
    """

    def __init__(self, builder: Builder, type: FloatType, flags: Attrs = NO_ATTRS, shaped: Type | None = None) -> None:
        self.builder, self.type, self._flags = builder, type, flags
        self.whole = with_scalar(shaped or type, type)
        self._built: dict[object, Value] = {}

    def _once(self, key: object, build: Callable[[], Value]) -> Value:
        if key not in self._built:
            self._built[key] = build()
        return self._built[key]

    def real(self, term: Term) -> Real:
        if isinstance(term, Real):
            return term
        return Real(self, self.constant(FloatAttr.of(term if isinstance(term, Fraction) else float(term), self.type)))

    def constant(self, scalar: ScalarAttr) -> Value:
        type = with_scalar(self.whole, scalar.type)
        attrs = {
            "value": DenseElementsAttr(type, (scalar.raw,)) if isinstance(type, VectorType | TensorType) else scalar
        }
        return self._once(scalar, lambda: self.builder.value(arith.ConstantOp, (), type, attrs))

    def apply(self, definition: type[Operation], *terms: Term, flags: Attrs = NO_ATTRS) -> Real:
        operands, attrs = tuple(self.real(term).value for term in terms), flags or self._flags
        key = definition, operands, *flags.values()
        return Real(self, self._once(key, lambda: self.builder.value(definition, operands, self.whole, attrs)))

    def cast(self, definition: type[Operation], value: Value, scalar: Type) -> Value:
        type = with_scalar(self.whole, scalar)
        return self._once((definition, value, type), lambda: self.builder.value(definition, (value,), type))

    def compare(self, predicate: str, lhs: Real, rhs: Term) -> Condition:
        operands = lhs.value, self.real(rhs).value
        key = predicate, operands
        return Condition(self, self._once(key, lambda: arith.compare(self.builder, predicate, *operands)))

    def like(self, definition: type[Operation], *operands: Value) -> Value:
        """An op with no flags, and with the type of its last operand."""
        return self._once((definition, operands), lambda: self.builder.value(definition, operands, operands[-1].type))


@dataclass(frozen=True, eq=False)
class Condition:
    arithmetic: Arithmetic
    value: Value

    def __and__(self, other: Condition) -> Condition:
        return Condition(self.arithmetic, self.arithmetic.like(arith.AndIOp, self.value, other.value))

    def __or__(self, other: Condition) -> Condition:
        return Condition(self.arithmetic, self.arithmetic.like(arith.OrIOp, self.value, other.value))

    def __bool__(self) -> bool:
        raise TypeError("a condition is known only at run time: use where()")


@dataclass(frozen=True, eq=False)
class Real:
    """Every comparison but `differs` is false for a NaN."""

    arithmetic: Arithmetic
    value: Value

    @property
    def format(self) -> FloatFormat:
        return self.arithmetic.type.format

    def __add__(self, other: Term) -> Real:
        return self.arithmetic.apply(arith.AddFOp, self, other)

    def __sub__(self, other: Term) -> Real:
        return self.arithmetic.apply(arith.SubFOp, self, other)

    def __mul__(self, other: Term) -> Real:
        return self.arithmetic.apply(arith.MulFOp, self, other)

    def __truediv__(self, other: Term) -> Real:
        return self.arithmetic.apply(arith.DivFOp, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Term) -> Real:
        return self.arithmetic.apply(arith.SubFOp, other, self)

    def __rtruediv__(self, other: Term) -> Real:
        return self.arithmetic.apply(arith.DivFOp, other, self)

    def __neg__(self) -> Real:
        return self.arithmetic.apply(arith.NegFOp, self)

    def __abs__(self) -> Real:
        return self.arithmetic.apply(math.AbsFOp, self)

    def __lt__(self, other: Term) -> Condition:
        return self.arithmetic.compare("olt", self, other)

    def __gt__(self, other: Term) -> Condition:
        return self.arithmetic.compare("ogt", self, other)

    def equals(self, other: Term) -> Condition:
        return self.arithmetic.compare("oeq", self, other)

    def differs(self, other: Term) -> Condition:
        return self.arithmetic.compare("une", self, other)

    @property
    def is_nan(self) -> Condition:
        return self.arithmetic.compare("uno", self, self)

    @property
    def is_infinite(self) -> Condition:
        return abs(self).equals(inf)

    @property
    def is_finite(self) -> Condition:
        return abs(self) < inf

    @property
    def is_not_finite(self) -> Condition:
        return self.arithmetic.compare("ueq", abs(self), inf)


def where(condition: Condition, if_true: Term, if_false: Term) -> Real:
    arithmetic = condition.arithmetic
    choices = arithmetic.real(if_true).value, arithmetic.real(if_false).value
    return Real(arithmetic, arithmetic.like(arith.SelectOp, condition.value, *choices))


def larger(first: Real, second: Real) -> Real:
    return where(first < second, second, first)


def _function(definition: type[Operation]) -> Callable[..., Real]:
    def call(*terms: Term) -> Real:
        return next(term for term in terms if isinstance(term, Real)).arithmetic.apply(definition, *terms)

    return call


sqrt, power, fma, copysign = map(_function, (math.SqrtOp, math.PowFOp, math.FmaOp, math.CopySignOp))
exp, expm1, log, log1p = map(_function, (math.ExpOp, math.ExpM1Op, math.LogOp, math.Log1pOp))
sin, cos, tan, atan2 = map(_function, (math.SinOp, math.CosOp, math.TanOp, math.Atan2Op))
sinh, cosh = map(_function, (math.SinhOp, math.CoshOp))
