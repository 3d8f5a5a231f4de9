"""Integer arithmetic at any width.

`index` may be lowered to 32 or to 64 bits, so nothing that involves it folds unless both give the same answer.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from lowerdeck.dialects.semantics.constants import Constants, filled, fold_elements, splat_of
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, bit_width, scalar_of

NARROW_INDEX_WIDTH = 32

Special = int | Literal["lowest", "highest"]  # the extremes are the signed ones


def unsigned(value: int, width: int) -> int:
    return value & ((1 << width) - 1)


def signed(value: int, width: int) -> int:
    half = 1 << width >> 1
    return unsigned(value + half, width) - half


def portable_int(value: Value) -> int | None:
    """The value of a constant, unless it is an index whose value would differ at 32 bits."""
    number = value.constant_int
    return None if number is None or (value.type is INDEX and number != signed(number, NARROW_INDEX_WIDTH)) else number


def fold_integers(
    constants: Constants, source: Type, result: Type, compute: Callable[..., int | None]
) -> Attribute | None:
    """`compute(width, *operands)` gets signed operands of `source`'s width, and gives None for no defined result."""
    width = bit_width(source)
    if scalar_of(source) is not INDEX:
        return fold_elements(constants, result, lambda *operands: compute(width, *operands))
    kept = NARROW_INDEX_WIDTH if scalar_of(result) is INDEX else bit_width(result)

    def at_both_widths(*operands: int) -> int | None:
        wide = compute(width, *operands)
        narrow = compute(NARROW_INDEX_WIDTH, *(signed(operand, NARROW_INDEX_WIDTH) for operand in operands))
        return None if wide is None or narrow is None or unsigned(wide - narrow, kept) else wide

    return fold_elements(constants, result, at_both_widths)


def is_special(constant: Attribute | None, special: Special | None) -> bool:
    """Whether every element is that number, whatever width `index` gets."""
    scalar = splat_of(constant)
    if special is None or not isinstance(scalar, IntegerAttr):
        return False
    if isinstance(special, int):
        return scalar is IntegerAttr(special, scalar.type)
    half = 1 << scalar.type.width >> 1
    return scalar.type is not INDEX and scalar.value == (-half if special == "lowest" else half - 1)


@dataclass(frozen=True)
class IntegerRule:
    """A binary operation: its value on unbounded integers, and its identities."""

    exact: Callable[[int, int], int]
    is_signed: bool = True
    kind: Literal["total", "division", "remainder", "shift"] = "total"
    neutral: Special | None = None  # x op neutral = x
    absorbing: Special | None = None  # x op absorbing = absorbing
    zeroing: Special | None = None  # x op zeroing = 0
    on_itself: Literal["itself", "zero"] | None = None  # x op x

    @property
    def divides(self) -> bool:
        return self.kind in ("division", "remainder")

    def compute(self, width: int, lhs: int, rhs: int, flags: Collection[str] = ()) -> int | None:
        """None where the result is poison or the behaviour undefined. `flags`: any of nsw, nuw and exact."""
        read = signed if self.is_signed else unsigned
        lhs, rhs = read(lhs, width), read(rhs, width)
        if self.kind == "shift" and not 0 <= rhs < width:
            return None
        if self.divides and (rhs == 0 or (self.kind == "division" and rhs == -1 and lhs == -1 << (width - 1))):
            return None
        if "exact" in flags and lhs % (1 << rhs if self.kind == "shift" else rhs):
            return None
        for flag, reading in (("nsw", signed), ("nuw", unsigned)):
            if flag in flags:
                unbounded = self.exact(reading(lhs, width), reading(rhs, width))
                if unbounded != reading(unbounded, width):
                    return None
        return self.exact(lhs, rhs)

    def fold(self, op: Operation, constants: Constants, flags: Collection[str] = ()) -> Value | Attribute | None:
        lhs, rhs = op.operands
        if None not in constants:
            return fold_integers(constants, lhs.type, lhs.type, functools.partial(self.compute, flags=flags))
        if lhs is rhs and self.on_itself:
            return lhs if self.on_itself == "itself" else filled(0, lhs.type)
        other, constant = (rhs, constants[0]) if op.is_commutative and constants[0] else (lhs, constants[1])
        if constant is None:
            return None
        if is_special(constant, self.neutral):
            return other
        if is_special(constant, self.absorbing):
            return constant
        return filled(0, lhs.type) if is_special(constant, self.zeroing) else None

    def cannot_trap(self, op: Operation) -> bool:
        if not self.divides:
            return True
        divisor = splat_of(op.operands[1].constant)
        if not isinstance(divisor, IntegerAttr):
            return False
        value = signed(divisor.value, NARROW_INDEX_WIDTH) if divisor.type is INDEX else divisor.value
        return value != 0 and not (self.is_signed and value == -1)


def _ceiling_divide(lhs: int, rhs: int) -> int:
    return -(-lhs // rhs)


def _truncating_divide(lhs: int, rhs: int) -> int:
    return lhs // rhs if (lhs < 0) == (rhs < 0) else _ceiling_divide(lhs, rhs)


def _remainder(lhs: int, rhs: int) -> int:
    return lhs - rhs * _truncating_divide(lhs, rhs)


ADD = IntegerRule(operator.add, neutral=0)
SUB = IntegerRule(operator.sub, neutral=0, on_itself="zero")
MUL = IntegerRule(operator.mul, neutral=1, absorbing=0)
DIV_S = IntegerRule(_truncating_divide, kind="division", neutral=1)
DIV_U = IntegerRule(operator.floordiv, is_signed=False, kind="division", neutral=1)
CEIL_DIV_S = IntegerRule(_ceiling_divide, kind="division", neutral=1)
CEIL_DIV_U = IntegerRule(_ceiling_divide, is_signed=False, kind="division", neutral=1)
FLOOR_DIV_S = IntegerRule(operator.floordiv, kind="division", neutral=1)
REM_S = IntegerRule(_remainder, kind="remainder", zeroing=1)
REM_U = IntegerRule(operator.mod, is_signed=False, kind="remainder", zeroing=1)
AND = IntegerRule(operator.and_, neutral=-1, absorbing=0, on_itself="itself")
OR = IntegerRule(operator.or_, neutral=0, absorbing=-1, on_itself="itself")
XOR = IntegerRule(operator.xor, neutral=0, on_itself="zero")
SHL = IntegerRule(operator.lshift, kind="shift", neutral=0)
SHR_S = IntegerRule(operator.rshift, kind="shift", neutral=0)
SHR_U = IntegerRule(operator.rshift, is_signed=False, kind="shift", neutral=0)
MAX_S = IntegerRule(max, neutral="lowest", absorbing="highest", on_itself="itself")
MIN_S = IntegerRule(min, neutral="highest", absorbing="lowest", on_itself="itself")
MAX_U = IntegerRule(max, is_signed=False, neutral=0, absorbing=-1, on_itself="itself")
MIN_U = IntegerRule(min, is_signed=False, neutral=-1, absorbing=0, on_itself="itself")

# In the order of their numbers in MLIR.
PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
RELATIONS: dict[str, Callable[[float, float], bool]] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


def fold_comparison(predicate: str, op: Operation, constants: Constants) -> Attribute | None:
    lhs, rhs = op.operands
    holds = RELATIONS[predicate[-2:]]
    read = unsigned if predicate[0] == "u" else signed
    if lhs is rhs:
        return filled(holds(0, 0), op.results[0].type)

    def compare(width: int, left: int, right: int) -> int:
        return holds(read(left, width), read(right, width))

    return fold_integers(constants, lhs.type, op.results[0].type, compare)


def fold_resize(op: Operation, constants: Constants, *, is_signed: bool) -> Attribute | None:
    """An extension or a truncation, to or from `index` too."""
    read = signed if is_signed else unsigned
    return fold_integers(constants, op.operands[0].type, op.results[0].type, lambda width, value: read(value, width))


def undone_resize(op: Operation, resizes: Sequence[type[Operation]]) -> Value | None:
    """The original value, if `op` losslessly undoes a cast by one of `resizes`."""
    inner = op.operands[0].op
    if inner is None or type(inner) not in resizes or inner.operands[0].type is not op.results[0].type:
        return None
    middle = scalar_of(op.operands[0].type)
    room = NARROW_INDEX_WIDTH if middle is INDEX else bit_width(middle)
    return inner.operands[0] if room >= bit_width(op.results[0].type) else None
