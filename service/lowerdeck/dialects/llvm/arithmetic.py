"""The llvm dialect's arithmetic, comparisons and casts."""

from __future__ import annotations

from typing import ClassVar

from lowerdeck.dialects.llvm.attributes import FASTMATH, FLOAT_PREDICATE, INTEGER_PREDICATE, OVERFLOW
from lowerdeck.dialects.llvm.types import BOOLEANS, FLOATS, INTEGERS, POINTERS, VALUE, PointerType
from lowerdeck.ir.constraints import bool_like, same_as
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.interfaces import ViewLike
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.types import I1, VectorType, bit_width, scalar_of, with_scalar
from lowerdeck.syntax.kinds import FLAG, NO_FLAGS
from lowerdeck.syntax.op import Op


class Pure(Op):
    effects = Effect.NONE


class WithFastMath(Op):
    fastmath = Attr(FASTMATH, default=NO_FLAGS, key="fastmathFlags")


class WithOverflow(Op):
    overflow = Attr(OVERFLOW, default=NO_FLAGS, key="overflowFlags")


class Binary(Pure):
    lhs = Operand(INTEGERS)
    rhs = Operand(same_as("lhs"))
    result = Result(same_as("lhs"))
    format = "$lhs , $rhs attr-dict : type($lhs)"


class _Overflowing(Binary, WithOverflow):
    format = "$lhs , $rhs (? overflow < $overflow > ?) attr-dict : type($lhs)"


class _Exact(Binary):
    exact = Attr(FLAG, default=False, key="isExact")
    format = "(? exact $exact ?) $lhs , $rhs attr-dict : type($lhs)"


class _Division(Binary):
    def is_speculatable(self) -> bool:
        return self.rhs.constant_int not in (None, 0, -1)


class _FloatBinary(Binary, WithFastMath):
    lhs = Operand(FLOATS)


class AddOp(_Overflowing, name="llvm.add"):
    """Integer addition."""


class SubOp(_Overflowing, name="llvm.sub"):
    """Integer subtraction."""


class MulOp(_Overflowing, name="llvm.mul"):
    """Integer multiplication."""


class ShlOp(_Overflowing, name="llvm.shl"):
    """Shift left."""


class UDivOp(_Exact, _Division, name="llvm.udiv"):
    """Unsigned division."""


class SDivOp(_Exact, _Division, name="llvm.sdiv"):
    """Signed division, rounded towards zero."""


class URemOp(_Division, name="llvm.urem"):
    """Unsigned remainder."""


class SRemOp(_Division, name="llvm.srem"):
    """Signed remainder, with the sign of the dividend."""


class LShrOp(_Exact, name="llvm.lshr"):
    """Shift right, filling with zeros."""


class AShrOp(_Exact, name="llvm.ashr"):
    """Shift right, filling with the sign."""


class AndOp(Binary, name="llvm.and"):
    """Bitwise and."""


class OrOp(Binary, name="llvm.or"):
    """Bitwise or."""

    disjoint = Attr(FLAG, default=False, key="isDisjoint")
    format = "(? disjoint $disjoint ?) $lhs , $rhs attr-dict : type($lhs)"


class XOrOp(Binary, name="llvm.xor"):
    """Bitwise exclusive or."""


class FAddOp(_FloatBinary, name="llvm.fadd"):
    """Float addition."""


class FSubOp(_FloatBinary, name="llvm.fsub"):
    """Float subtraction."""


class FMulOp(_FloatBinary, name="llvm.fmul"):
    """Float multiplication."""


class FDivOp(_FloatBinary, name="llvm.fdiv"):
    """Float division."""


class FRemOp(_FloatBinary, name="llvm.frem"):
    """Float remainder, with the sign of the dividend."""


class FNegOp(Pure, WithFastMath, name="llvm.fneg"):
    """Flips a float's sign."""

    value = Operand(FLOATS)
    result = Result(same_as("value"))
    format = "$value attr-dict : type($value)"


class FreezeOp(Pure, name="llvm.freeze"):
    """Turns undef or poison into some fixed value."""

    value = Operand(VALUE)
    result = Result(same_as("value"))
    format = "$value attr-dict : type($value)"


class ICmpOp(Pure, name="llvm.icmp"):
    """Compares integers or pointers."""

    predicate = Attr(INTEGER_PREDICATE)
    lhs = Operand(INTEGERS | POINTERS)
    rhs = Operand(same_as("lhs"))
    result = Result(bool_like("lhs"))
    format = "$predicate $lhs , $rhs attr-dict : type($lhs)"


class FCmpOp(Pure, WithFastMath, name="llvm.fcmp"):
    """Compares floats."""

    predicate = Attr(FLOAT_PREDICATE)
    lhs = Operand(FLOATS)
    rhs = Operand(same_as("lhs"))
    result = Result(bool_like("lhs"))
    format = ICmpOp.format


class SelectOp(Pure, WithFastMath, name="llvm.select"):
    """Selects one of two values."""

    condition = Operand(BOOLEANS)
    true_value = Operand(VALUE)
    false_value = Operand(same_as("true_value"))
    result = Result(same_as("true_value"))
    format = "$condition , $true_value , $false_value attr-dict : type($condition) , type($true_value)"

    def verify(self) -> None:
        if self.condition.type not in (I1, with_scalar(self.result.type, I1)):
            raise self.error(f"cannot choose between two {self.result.type} by {self.condition.type}")


class Cast(Pure):
    """`direction` is 1 if the result must be wider, and -1 if it must be narrower."""

    value = Operand(INTEGERS)
    result = Result(INTEGERS)
    format = "$value attr-dict : type($value) to type($result)"
    direction: ClassVar[int] = 0

    def verify(self) -> None:
        source, target = self.value.type, self.result.type
        if with_scalar(source, I1) is not with_scalar(target, I1):
            raise self.error(f"cannot change the shape, from {source} to {target}")
        if self.direction and (bit_width(target) - bit_width(source)) * self.direction <= 0:
            raise self.error(
                f"needs a {'wider' if self.direction > 0 else 'narrower'} type than {source}, not {target}"
            )


class _NonNegative(Cast):
    non_negative = Attr(FLAG, default=False, key="nonNeg")
    format = f"(? nneg $non_negative ?) {Cast.format}"


class SExtOp(Cast, name="llvm.sext"):
    """Widens an integer with its sign."""

    direction = 1


class ZExtOp(_NonNegative, name="llvm.zext"):
    """Widens an integer with zeros."""

    direction = 1


class TruncOp(Cast, WithOverflow, name="llvm.trunc"):
    """Keeps an integer's low bits."""

    format = "$value (? overflow < $overflow > ?) attr-dict : type($value) to type($result)"
    direction = -1


class _FloatCast(Cast, WithFastMath):
    value = Operand(FLOATS)
    result = Result(FLOATS)


class FPExtOp(_FloatCast, name="llvm.fpext"):
    """Widens a float."""

    direction = 1


class FPTruncOp(_FloatCast, name="llvm.fptrunc"):
    """Rounds a float to a narrower one."""

    direction = -1


class SIToFPOp(Cast, name="llvm.sitofp"):
    """A signed integer as a float."""

    result = Result(FLOATS)


class UIToFPOp(_NonNegative, name="llvm.uitofp"):
    """An unsigned integer as a float."""

    result = Result(FLOATS)


class FPToSIOp(Cast, name="llvm.fptosi"):
    """A float as a signed integer, rounded towards zero."""

    value = Operand(FLOATS)


class FPToUIOp(Cast, name="llvm.fptoui"):
    """A float as an unsigned integer, rounded towards zero."""

    value = Operand(FLOATS)


class PtrToIntOp(Cast, name="llvm.ptrtoint"):
    """A pointer's address."""

    value = Operand(POINTERS)


class IntToPtrOp(Cast, name="llvm.inttoptr"):
    """The pointer at an address."""

    result = Result(POINTERS)


class AddrSpaceCastOp(Cast, ViewLike, name="llvm.addrspacecast"):
    """Casts a pointer to another address space."""

    value = Operand(POINTERS)
    result = Result(POINTERS)


class BitcastOp(Cast, name="llvm.bitcast"):
    """Reinterprets the bits as another type."""

    value = Operand(INTEGERS | FLOATS | POINTERS)
    result = Result(INTEGERS | FLOATS | POINTERS)

    def verify(self) -> None:
        source, target = self.value.type, self.result.type
        pointers = [isinstance(scalar_of(type), PointerType) for type in (source, target)]
        if all(pointers):
            super().verify()
            if source is not target:
                raise self.error(
                    f"cannot change the address space, from {source} to {target}", hint="use llvm.addrspacecast"
                )
        elif any(pointers):
            raise self.error(f"cannot cast {source} to {target}", hint="use llvm.ptrtoint or llvm.inttoptr")
        elif _total_bits(source) != _total_bits(target):
            raise self.error(f"cannot cast the {_total_bits(source)} bits of {source} to {target}")


def _total_bits(type: Type) -> int:
    return bit_width(type) * (type.size if isinstance(type, VectorType) else 1)
