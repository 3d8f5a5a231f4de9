"""Float arithmetic."""

from __future__ import annotations

import operator
from typing import ClassVar

from lowerdeck.dialects.arith.base import FASTMATH, FASTMATH_FORMAT, Elementwise
from lowerdeck.dialects.semantics import floats as float_rules
from lowerdeck.dialects.semantics.constants import Constants
from lowerdeck.ir.constraints import FLOAT_LIKE, same_as
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.operation import Folded
from lowerdeck.syntax.kinds import NO_FLAGS


class FloatUnary(Elementwise):
    operand = Operand(FLOAT_LIKE)
    fastmath = Attr(FASTMATH, default=NO_FLAGS)
    result = Result(same_as("operand"))
    format = f"$operand {FASTMATH_FORMAT} attr-dict : type($operand)"


class FloatBinary(Elementwise):
    lhs = Operand(FLOAT_LIKE)
    rhs = Operand(same_as("lhs"))
    fastmath = Attr(FASTMATH, default=NO_FLAGS)
    result = Result(same_as("lhs"))
    format = f"$lhs , $rhs {FASTMATH_FORMAT} attr-dict : type($lhs)"


class _Arithmetic(FloatBinary):
    rule: ClassVar[float_rules.FloatRule]

    def fold(self, constants: Constants) -> Folded:
        return self.rule.fold(self, constants)


class NegFOp(FloatUnary, name="arith.negf"):
    """Flips the sign of a float."""

    def fold(self, constants: Constants) -> Folded:
        if isinstance(self.operand.op, NegFOp):
            return self.operand.op.operand
        return float_rules.fold_floats(constants, self, operator.neg)


class AddFOp(_Arithmetic, name="arith.addf"):
    """Adds two floats."""

    rule = float_rules.ADD
    is_commutative = True


class SubFOp(_Arithmetic, name="arith.subf"):
    """Subtracts one float from another."""

    rule = float_rules.SUB


class MulFOp(_Arithmetic, name="arith.mulf"):
    """Multiplies two floats."""

    rule = float_rules.MUL
    is_commutative = True


class DivFOp(_Arithmetic, name="arith.divf"):
    """Divides one float by another."""

    rule = float_rules.DIV


class RemFOp(_Arithmetic, name="arith.remf"):
    """The remainder of a float division, with the sign of the dividend."""

    rule = float_rules.REM


class MaximumFOp(_Arithmetic, name="arith.maximumf"):
    """The larger of two floats: NaN if either is, and +0 rather than -0."""

    rule = float_rules.MAXIMUM
    is_commutative = True


class MinimumFOp(_Arithmetic, name="arith.minimumf"):
    """The smaller of two floats: NaN if either is, and -0 rather than +0."""

    rule = float_rules.MINIMUM
    is_commutative = True


class MaxNumFOp(_Arithmetic, name="arith.maxnumf"):
    """The larger of two floats, ignoring a NaN operand."""

    rule = float_rules.MAX_NUMBER
    is_commutative = True


class MinNumFOp(_Arithmetic, name="arith.minnumf"):
    """The smaller of two floats, ignoring a NaN operand."""

    rule = float_rules.MIN_NUMBER
    is_commutative = True
