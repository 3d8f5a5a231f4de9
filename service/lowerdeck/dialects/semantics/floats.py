"""Float arithmetic, for the types that a Python float holds exactly.

A double has more than twice the digits of the narrower types, so a sum, product, quotient or square root taken
in it and rounded again is the correctly rounded one. A NaN result never folds: its bits are the target's to choose.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from lowerdeck.dialects.semantics.constants import Constants, fold_elements, splat_of
from lowerdeck.dialects.semantics.integers import RELATIONS
from lowerdeck.ir.attributes import FloatAttr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import BF16, F16, F32, F64, FloatType, scalar_of

FOLDED_TYPES = (F16, BF16, F32, F64)

Number = float | Fraction  # an int will do for either


def fold_floats(constants: Constants, op: Operation, compute: Callable[..., Number | None]) -> Attribute | None:
    """`compute` takes floats. Its result is rounded once to the result type, unless that holds integers."""
    source, result = scalar_of(op.operands[0].type), op.results[0].type
    if not isinstance(source, FloatType) or source not in FOLDED_TYPES:
        return None
    decode = source.format.decode
    return fold_elements(constants, result, lambda *bits: encode(compute(*map(decode, bits)), result))


def encode(number: Number | None, type: Type) -> int | None:
    scalar = scalar_of(type)
    if number is None or (isinstance(number, float) and math.isnan(number)):
        return None
    if not isinstance(scalar, FloatType):
        return int(number)
    return scalar.format.encode(number) if scalar in FOLDED_TYPES or scalar.width > F64.width else None


def is_exactly(constant: Attribute | None, number: float | None) -> bool:
    """Whether every element is that number, with that sign."""
    scalar = splat_of(constant)
    if number is None or not isinstance(scalar, FloatAttr) or scalar.type not in FOLDED_TYPES:
        return False
    return scalar is FloatAttr.of(number, scalar.type)


@dataclass(frozen=True)
class FloatRule:
    """A binary operation: its value, and the identities that hold for zeros, infinities and NaNs too."""

    compute: Callable[[float, float], float | None]
    neutral: float | None = None  # x op neutral = x
    is_idempotent: bool = False  # x op x = x

    def fold(self, op: Operation, constants: Constants) -> Value | Attribute | None:
        lhs, rhs = op.operands
        if is_exactly(constants[1], self.neutral) or (lhs is rhs and self.is_idempotent):
            return lhs
        if op.is_commutative and is_exactly(constants[0], self.neutral):
            return rhs
        return fold_floats(constants, op, self.compute)


def _divide(lhs: float, rhs: float) -> float:
    return lhs / rhs if rhs else lhs * math.copysign(math.inf, rhs)


def _remainder(lhs: float, rhs: float) -> float:
    return math.fmod(lhs, rhs) if rhs and math.isfinite(lhs) else math.nan


def maximum(lhs: float, rhs: float) -> float:
    if math.isnan(lhs) or math.isnan(rhs):
        return math.nan
    return max(lhs, rhs, key=lambda number: (number, math.copysign(1, number)))


def minimum(lhs: float, rhs: float) -> float:
    return -maximum(-lhs, -rhs)


def _max_number(lhs: float, rhs: float) -> float | None:
    if math.isnan(lhs) or math.isnan(rhs):
        return rhs if math.isnan(lhs) else lhs
    is_either_zero = lhs == rhs and math.copysign(1, lhs) != math.copysign(1, rhs)
    return None if is_either_zero else max(lhs, rhs)


def _min_number(lhs: float, rhs: float) -> float | None:
    negated = _max_number(-lhs, -rhs)
    return None if negated is None else -negated


ADD = FloatRule(operator.add, neutral=-0.0)
SUB = FloatRule(operator.sub, neutral=0.0)
MUL = FloatRule(operator.mul, neutral=1.0)
DIV = FloatRule(_divide, neutral=1.0)
REM = FloatRule(_remainder)
MAXIMUM = FloatRule(maximum, neutral=-math.inf, is_idempotent=True)
MINIMUM = FloatRule(minimum, neutral=math.inf, is_idempotent=True)
MAX_NUMBER = FloatRule(_max_number, neutral=math.nan, is_idempotent=True)
MIN_NUMBER = FloatRule(_min_number, neutral=math.nan, is_idempotent=True)

# In the order of their numbers in MLIR.
PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)


def compare(predicate: str, lhs: float, rhs: float) -> bool:
    if math.isnan(lhs) or math.isnan(rhs):
        return predicate[0] == "u" or predicate == "true"
    relation = RELATIONS.get(predicate[1:])
    return predicate in ("ord", "true") if relation is None else relation(lhs, rhs)
