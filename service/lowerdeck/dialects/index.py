"""The index dialect: arithmetic on `index`, whose width is not known until it is lowered."""

from __future__ import annotations

from typing import ClassVar

from lowerdeck.dialects.semantics import integers
from lowerdeck.dialects.semantics.constants import Constants
from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Effect, Folded
from lowerdeck.ir.types import I1, INDEX, IntegerType
from lowerdeck.syntax.kinds import BOOLEAN, INDEX_ATTR, Enum
from lowerdeck.syntax.op import Op

_CASTABLE = Constraint("an integer or index", lambda type: type is INDEX or isinstance(type, IntegerType))


class _Pure(Op):
    effects = Effect.NONE


class _Constant(_Pure):
    format = "attr-dict $value"

    def constant_value(self) -> Attribute:
        return self.attrs["value"]


class ConstantOp(_Constant, name="index.constant"):
    """An index constant."""

    value = Attr(INDEX_ATTR)
    result = Result(INDEX)

    def result_names(self) -> tuple[str, ...]:
        return (f"idx{self.value}",)


class BoolConstantOp(_Constant, name="index.bool.constant"):
    """True or false."""

    value = Attr(BOOLEAN)
    result = Result(I1)

    def result_names(self) -> tuple[str, ...]:
        return ("true" if self.value else "false",)


class SizeOfOp(_Pure, name="index.sizeof"):
    """The bit width of an index, once it is lowered."""

    result = Result(INDEX)
    format = "attr-dict"


class CmpOp(_Pure, name="index.cmp"):
    """Compares two indices, as signed or as unsigned numbers."""

    pred = Attr(Enum("index.cmp_predicate", integers.PREDICATES, bracketed=False))
    lhs = Operand(INDEX)
    rhs = Operand(INDEX)
    result = Result(I1)
    format = "$pred ( $lhs , $rhs ) attr-dict"

    def fold(self, constants: Constants) -> Folded:
        return integers.fold_comparison(self.pred, self, constants)


class Cast(_Pure):
    is_signed: ClassVar[bool]
    input = Operand(_CASTABLE)
    output = Result(_CASTABLE)
    format = "$input attr-dict : type($input) to type($output)"

    def verify(self) -> None:
        source, target = self.input.type, self.output.type
        if (source is INDEX) == (target is INDEX):
            raise self.error(f"casts between index and an integer, not from {source} to {target}")

    def fold(self, constants: Constants) -> Folded:
        target = self.output.type
        if isinstance(target, IntegerType) and target.signedness != "signless":
            return None  # no op makes a constant of such a type
        original = integers.undone_resize(self, (CastSOp, CastUOp))
        return original or integers.fold_resize(self, constants, is_signed=self.is_signed)


class CastSOp(Cast, name="index.casts"):
    """Converts between index and an integer, extending the sign."""

    is_signed = True


class CastUOp(Cast, name="index.castu"):
    """Converts between index and an integer, extending with zeros."""

    is_signed = False


class Binary(_Pure):
    rule: ClassVar[integers.IntegerRule]
    lhs = Operand(INDEX)
    rhs = Operand(INDEX)
    result = Result(INDEX)
    format = "$lhs , $rhs attr-dict"

    def fold(self, constants: Constants) -> Folded:
        return self.rule.fold(self, constants)

    def is_speculatable(self) -> bool:
        return self.rule.cannot_trap(self)


class AddOp(Binary, name="index.add"):
    """The sum of two indices."""

    rule = integers.ADD
    is_commutative = True


class SubOp(Binary, name="index.sub"):
    """The difference of two indices."""

    rule = integers.SUB


class MulOp(Binary, name="index.mul"):
    """The product of two indices."""

    rule = integers.MUL
    is_commutative = True


class DivSOp(Binary, name="index.divs"):
    """The signed quotient, rounded towards zero."""

    rule = integers.DIV_S


class DivUOp(Binary, name="index.divu"):
    """The unsigned quotient, rounded down."""

    rule = integers.DIV_U


class CeilDivSOp(Binary, name="index.ceildivs"):
    """The signed quotient, rounded up."""

    rule = integers.CEIL_DIV_S


class CeilDivUOp(Binary, name="index.ceildivu"):
    """The unsigned quotient, rounded up."""

    rule = integers.CEIL_DIV_U


class FloorDivSOp(Binary, name="index.floordivs"):
    """The signed quotient, rounded down."""

    rule = integers.FLOOR_DIV_S


class RemSOp(Binary, name="index.rems"):
    """The signed remainder, which has the sign of the dividend."""

    rule = integers.REM_S


class RemUOp(Binary, name="index.remu"):
    """The unsigned remainder."""

    rule = integers.REM_U


class MaxSOp(Binary, name="index.maxs"):
    """The larger index, taking both as signed."""

    rule = integers.MAX_S
    is_commutative = True


class MaxUOp(Binary, name="index.maxu"):
    """The larger index, taking both as unsigned."""

    rule = integers.MAX_U
    is_commutative = True


class MinSOp(Binary, name="index.mins"):
    """The smaller index, taking both as signed."""

    rule = integers.MIN_S
    is_commutative = True


class MinUOp(Binary, name="index.minu"):
    """The smaller index, taking both as unsigned."""

    rule = integers.MIN_U
    is_commutative = True


class ShlOp(Binary, name="index.shl"):
    """An index shifted left; poison if by its width or more."""

    rule = integers.SHL


class ShrSOp(Binary, name="index.shrs"):
    """An index shifted right with its sign; poison if by its width or more."""

    rule = integers.SHR_S


class ShrUOp(Binary, name="index.shru"):
    """An index shifted right with zeros; poison if by its width or more."""

    rule = integers.SHR_U


class AndOp(Binary, name="index.and"):
    """Bitwise and of two indices."""

    rule = integers.AND
    is_commutative = True


class OrOp(Binary, name="index.or"):
    """Bitwise or of two indices."""

    rule = integers.OR
    is_commutative = True


class XOrOp(Binary, name="index.xor"):
    """Bitwise exclusive or of two indices."""

    rule = integers.XOR
    is_commutative = True
