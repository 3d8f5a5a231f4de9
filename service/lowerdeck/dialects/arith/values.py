"""Constants, comparisons and selection."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from lowerdeck.dialects.arith.base import FASTMATH, FASTMATH_FORMAT, Elementwise
from lowerdeck.dialects.semantics import floats, integers
from lowerdeck.dialects.semantics.constants import Constants, filled, fold_elements, splat_of
from lowerdeck.dialects.ub import POISON
from lowerdeck.ir.attributes import FALSE, TRUE, IntegerAttr, OpaqueAttr, StringAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.constraints import BOOL_LIKE, FLOAT_LIKE, INTEGER_LIKE, bool_like, is_signless, same_as
from lowerdeck.ir.dense import DenseElementsAttr, constant_attr
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Effect, Folded, Value
from lowerdeck.ir.types import I1, IntegerType, ShapedType, VectorType, scalar_of, with_scalar
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import NO_FLAGS, TYPED_ATTR, Cases
from lowerdeck.syntax.op import Op

if TYPE_CHECKING:
    from lowerdeck.syntax.parser import Parser
    from lowerdeck.syntax.printer import Printer

INTEGER_PREDICATE, FLOAT_PREDICATE = Cases(integers.PREDICATES), Cases(floats.PREDICATES)


class ConstantOp(Op, name="arith.constant"):
    """A number, or a vector or tensor of numbers."""

    value = Attr(TYPED_ATTR)
    result = Result(same_as("value"))
    effects = Effect.NONE
    format = "attr-dict $value"

    def verify(self) -> None:
        value, type = self.value, self.results[0].type
        scalar = scalar_of(type)
        if isinstance(scalar, IntegerType) and not is_signless(scalar):
            raise self.error(f"makes signless integers, not {scalar}", hint=f"use i{scalar.width}")
        if isinstance(value, StringAttr) or (isinstance(value, OpaqueAttr) and not isinstance(type, ShapedType)):
            raise self.error(f"takes an integer, a float or dense elements, not {value.text[:200]}")
        is_scalable = isinstance(type, VectorType) and type.scalable
        if is_scalable and not (isinstance(value, DenseElementsAttr) and value.is_splat):
            raise self.error(f"cannot list the elements of {type}, whose length is unknown", hint="give one value")

    def constant_value(self) -> Attribute:
        return self.attrs["value"]

    def result_names(self) -> tuple[str, ...]:
        value = self.value
        if not isinstance(value, IntegerAttr):
            return ("cst",)
        if value.type is I1:
            return (value.text,)
        return (f"c{value.value}_{value.type}" if isinstance(value.type, IntegerType) else f"c{value.value}",)


class CmpIOp(Elementwise, name="arith.cmpi"):
    """Compares two integers, as signed or as unsigned numbers."""

    predicate = Attr(INTEGER_PREDICATE)
    lhs = Operand(INTEGER_LIKE)
    rhs = Operand(same_as("lhs"))
    result = Result(bool_like("lhs"))
    format = "$predicate , $lhs , $rhs attr-dict : type($lhs)"

    def fold(self, constants: Constants) -> Folded:
        return integers.fold_comparison(self.predicate, self, constants)


class CmpFOp(Elementwise, name="arith.cmpf"):
    """Compares two floats. A NaN makes the ordered predicates false and the unordered ones true."""

    predicate = Attr(FLOAT_PREDICATE)
    lhs = Operand(FLOAT_LIKE)
    rhs = Operand(same_as("lhs"))
    fastmath = Attr(FASTMATH, default=NO_FLAGS)
    result = Result(bool_like("lhs"))
    format = f"$predicate , $lhs , $rhs {FASTMATH_FORMAT} attr-dict : type($lhs)"

    def fold(self, constants: Constants) -> Folded:
        if self.predicate in ("false", "true"):
            return filled(self.predicate == "true", self.result.type)
        return floats.fold_floats(constants, self, functools.partial(floats.compare, self.predicate))


class _SelectTypes(Element):
    """The result's type, after the condition's unless that is i1."""

    def parse(self, parser: Parser, state: OpState) -> None:
        first = parser.type()
        condition, result = (first, parser.type()) if parser.accept(",") else (I1, first)
        state.types.update(condition=(condition,), true_value=(result,))

    def print(self, printer: Printer, op: SelectOp) -> str:
        return op.result.type.text if op.condition.type is I1 else f"{op.condition.type}, {op.result.type}"


class SelectOp(Elementwise, name="arith.select"):
    """Selects one of two values by a condition; a vector of conditions selects each element."""

    condition = Operand(BOOL_LIKE)
    true_value = Operand()
    false_value = Operand(same_as("true_value"))
    result = Result(same_as("true_value"))
    format = ("$condition , $true_value , $false_value attr-dict :", _SelectTypes())

    def verify(self) -> None:
        condition, result = self.condition.type, self.result.type
        if condition is not I1 and condition is not with_scalar(result, I1):
            raise self.error(f"needs a condition that is i1, or i1 in the shape of {result}, not {condition}")

    def fold(self, constants: Constants) -> Folded:
        condition, if_true, if_false = self.operands
        known, true_constant, false_constant = constants
        if if_true is if_false or splat_of(known) is TRUE or false_constant is POISON:
            return if_true
        if splat_of(known) is FALSE or true_constant is POISON:
            return if_false
        if condition.type is if_true.type and (splat_of(true_constant), splat_of(false_constant)) == (TRUE, FALSE):
            return condition
        test = condition.op
        if isinstance(test, CmpIOp) and test.predicate in ("eq", "ne") and {*test.operands} == {if_true, if_false}:
            return if_false if test.predicate == "eq" else if_true
        return fold_elements(constants, if_true.type, lambda chosen, first, second: first if chosen else second)


def constant(builder: Builder, number: int | float, type: Type) -> Value:
    """`number` as a scalar of `type`, or as a splat if that is a vector."""
    return builder.value(ConstantOp, (), type, {"value": constant_attr(number, type)})


def compare(builder: Builder, predicate: str, lhs: Value, rhs: Value) -> Value:
    """Builds a cmpi or a cmpf, according to the operands' type."""
    definition, kind = (CmpFOp, FLOAT_PREDICATE) if FLOAT_LIKE.accepts(lhs.type) else (CmpIOp, INTEGER_PREDICATE)
    return builder.value(definition, (lhs, rhs), with_scalar(lhs.type, I1), {"predicate": kind.wrap(predicate)})
