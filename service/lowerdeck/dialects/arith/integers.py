"""Integer arithmetic."""

from __future__ import annotations

from collections.abc import Collection
from typing import ClassVar

from lowerdeck.dialects.arith.base import OVERFLOW, OVERFLOW_FORMAT, Elementwise
from lowerdeck.dialects.semantics import integers as rules
from lowerdeck.dialects.semantics.constants import Constants, filled
from lowerdeck.ir.constraints import INTEGER_LIKE, bool_like, same_as
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.operation import Folded, Operation, Value
from lowerdeck.syntax.kinds import FLAG, NO_FLAGS


class IntegerBinary(Elementwise):
    rule: ClassVar[rules.IntegerRule]
    lhs = Operand(INTEGER_LIKE)
    rhs = Operand(same_as("lhs"))
    result = Result(same_as("lhs"))
    format = "$lhs , $rhs attr-dict : type($lhs)"

    @property
    def promises(self) -> Collection[str]:
        """The flags that make the result poison if they are violated."""
        return ()

    def cancel(self) -> Value | None:
        """The folded value if this op is the inverse of the op that defines an operand."""
        return None

    def fold(self, constants: Constants) -> Folded:
        return self.rule.fold(self, constants, self.promises) or self.cancel()

    def is_speculatable(self) -> bool:
        return self.rule.cannot_trap(self)


class Overflowing(IntegerBinary):
    overflow_flags = Attr(OVERFLOW, default=NO_FLAGS, key="overflowFlags")
    format = f"$lhs , $rhs {OVERFLOW_FORMAT} attr-dict : type($lhs)"

    @property
    def promises(self) -> Collection[str]:
        return self.overflow_flags


class MaybeExact(IntegerBinary):
    is_exact = Attr(FLAG, default=False, key="isExact")
    format = "$lhs , $rhs (? exact $is_exact ?) attr-dict : type($lhs)"

    @property
    def promises(self) -> Collection[str]:
        return ("exact",) if self.is_exact else ()


def _other_operand(value: Value, definition: type[Operation], known: Value) -> Value | None:
    """If `value` is such an op applied to `known` and another value, in either order: that other value."""
    if not isinstance(value.op, definition) or known not in value.op.operands:
        return None
    lhs, rhs = value.op.operands
    return lhs if rhs is known else rhs


class AddIOp(Overflowing, name="arith.addi"):
    """Adds two integers, wrapping around."""

    rule = rules.ADD
    is_commutative = True

    def cancel(self) -> Value | None:
        for difference, addend in (self.operands, self.operands[::-1]):
            if isinstance(difference.op, SubIOp) and difference.op.rhs is addend:
                return difference.op.lhs
        return None


class SubIOp(Overflowing, name="arith.subi"):
    """Subtracts one integer from another, wrapping around."""

    rule = rules.SUB

    def cancel(self) -> Value | None:
        if isinstance(self.rhs.op, SubIOp) and self.rhs.op.lhs is self.lhs:
            return self.rhs.op.rhs
        return _other_operand(self.lhs, AddIOp, self.rhs)


class MulIOp(Overflowing, name="arith.muli"):
    """Multiplies two integers, wrapping around."""

    rule = rules.MUL
    is_commutative = True


class DivSIOp(MaybeExact, name="arith.divsi"):
    """Divides signed integers, rounding towards zero."""

    rule = rules.DIV_S


class DivUIOp(MaybeExact, name="arith.divui"):
    """Divides unsigned integers, rounding down."""

    rule = rules.DIV_U


class CeilDivSIOp(IntegerBinary, name="arith.ceildivsi"):
    """Divides signed integers, rounding up."""

    rule = rules.CEIL_DIV_S


class CeilDivUIOp(IntegerBinary, name="arith.ceildivui"):
    """Divides unsigned integers, rounding up."""

    rule = rules.CEIL_DIV_U


class FloorDivSIOp(IntegerBinary, name="arith.floordivsi"):
    """Divides signed integers, rounding down."""

    rule = rules.FLOOR_DIV_S


class RemSIOp(IntegerBinary, name="arith.remsi"):
    """The remainder of a signed division, with the sign of the dividend."""

    rule = rules.REM_S


class RemUIOp(IntegerBinary, name="arith.remui"):
    """The remainder of an unsigned division."""

    rule = rules.REM_U


class AndIOp(IntegerBinary, name="arith.andi"):
    """Bitwise and of two integers."""

    rule = rules.AND
    is_commutative = True


class OrIOp(IntegerBinary, name="arith.ori"):
    """Bitwise or of two integers."""

    rule = rules.OR
    is_commutative = True


class XOrIOp(IntegerBinary, name="arith.xori"):
    """Bitwise exclusive or of two integers."""

    rule = rules.XOR
    is_commutative = True

    def cancel(self) -> Value | None:
        return _other_operand(self.lhs, XOrIOp, self.rhs) or _other_operand(self.rhs, XOrIOp, self.lhs)


class ShLIOp(Overflowing, name="arith.shli"):
    """Shifts left. A shift by the width or more gives poison."""

    rule = rules.SHL


class ShRSIOp(MaybeExact, name="arith.shrsi"):
    """Shifts right, copying the sign bit. A shift by the width or more gives poison."""

    rule = rules.SHR_S


class ShRUIOp(MaybeExact, name="arith.shrui"):
    """Shifts right, filling with zeros. A shift by the width or more gives poison."""

    rule = rules.SHR_U


class MaxSIOp(IntegerBinary, name="arith.maxsi"):
    """The larger of two signed integers."""

    rule = rules.MAX_S
    is_commutative = True


class MaxUIOp(IntegerBinary, name="arith.maxui"):
    """The larger of two unsigned integers."""

    rule = rules.MAX_U
    is_commutative = True


class MinSIOp(IntegerBinary, name="arith.minsi"):
    """The smaller of two signed integers."""

    rule = rules.MIN_S
    is_commutative = True


class MinUIOp(IntegerBinary, name="arith.minui"):
    """The smaller of two unsigned integers."""

    rule = rules.MIN_U
    is_commutative = True


class Extended(Elementwise):
    """An op whose second result holds the carry or the high half."""

    rule: ClassVar[rules.IntegerRule]
    is_signed: ClassVar[bool] = False
    lhs = Operand(INTEGER_LIKE)
    rhs = Operand(same_as("lhs"))
    is_commutative = True

    def fold(self, constants: Constants) -> Folded:
        low = self.rule.fold(self, constants)
        if low is None:
            return None
        if None not in constants:
            high = rules.fold_integers(constants, self.lhs.type, self.results[1].type, self._high_part)
        elif self.is_signed and isinstance(low, Value):
            return None  # times one, the high half is the other operand's sign
        else:
            high = filled(0, self.results[1].type)
        return None if high is None else (low, high)

    def _high_part(self, width: int, lhs: int, rhs: int) -> int:
        read = rules.signed if self.is_signed else rules.unsigned
        return self.rule.exact(read(lhs, width), read(rhs, width)) >> width


class AddUIExtendedOp(Extended, name="arith.addui_extended"):
    """The sum of two unsigned integers, and its carry."""

    rule = rules.ADD
    sum = Result(same_as("lhs"))
    overflow = Result(bool_like("lhs"))
    format = "$lhs , $rhs attr-dict : type($lhs) , type($overflow)"
    printed_as = ("sum", "overflow")


class ExtendedProduct(Extended):
    rule = rules.MUL
    low = Result(same_as("lhs"))
    high = Result(same_as("lhs"))
    format = "$lhs , $rhs attr-dict : type($lhs)"
    printed_as = ("low", "high")


class MulSIExtendedOp(ExtendedProduct, name="arith.mulsi_extended"):
    """The low and the high half of the full product of two signed integers."""

    is_signed = True


class MulUIExtendedOp(ExtendedProduct, name="arith.mului_extended"):
    """The low and the high half of the full product of two unsigned integers."""
