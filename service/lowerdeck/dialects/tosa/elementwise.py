"""TOSA's elementwise ops. A dimension of size 1 is broadcast, also where the size is known only at run time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import ClassVar

from lowerdeck.dialects.tosa.base import (
    BOOLEANS,
    FLOATS,
    NAN_MODE,
    ONE_I8,
    ONE_NUMBER,
    TENSOR,
    WIDE_INTEGERS,
    Inferred,
    TensorOp,
    element_of,
    is_float,
    is_integer,
    of_rank,
    only_number,
    shape_of,
    spell_shape,
)
from lowerdeck.ir.attributes import FloatAttr, IntegerAttr, ScalarAttr
from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.layouts import Extent
from lowerdeck.ir.operation import Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import bit_width
from lowerdeck.syntax.kinds import BOOLEAN, Kind
from lowerdeck.syntax.op import define


class _Number(Kind[ScalarAttr]):
    description = "an integer or a float"

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, IntegerAttr | FloatAttr)


class Elementwise(TensorOp):
    output = Result(TENSOR)

    @property
    def broadcast_operands(self) -> Sequence[Value]:
        """They come first."""
        return self.operands

    def verify_rules(self) -> None:
        self.check_same_elements(*self.broadcast_operands, self.output)

    def infer(self) -> Inferred:
        shapes = [shape for shape in map(shape_of, self.broadcast_operands) if shape is not None]
        sizes: list[Extent] = []
        for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
            known = set(column) - {1, None}
            if len(known) > 1:
                message = f"cannot broadcast {' with '.join(map(spell_shape, shapes))}"
                raise self.error(message, hint="in each dimension the sizes must be equal, or 1")
            sizes.append(known.pop() if known else None if None in column else 1)
        return [tuple(reversed(sizes)) if len(shapes) == len(self.broadcast_operands) else None]

    def verify_strictly(self, symbols: SymbolTables) -> None:
        super().verify_strictly(symbols)
        if len({len(shape) for shape in map(shape_of, self.broadcast_operands) if shape is not None}) > 1:
            raise self.error("needs operands of one rank", hint="tosa-make-broadcastable adds the reshapes")


class Plain(Elementwise):
    """Applies one function, which is named as in the front ends' table."""

    function: ClassVar[str]


class _Comparison(Plain):
    input1 = Operand(TENSOR)
    input2 = Operand(TENSOR)
    output = Result(BOOLEANS)

    def verify_rules(self) -> None:
        self.check_same_elements(*self.operands)


class Extremum(Plain):
    input1 = Operand(TENSOR)
    input2 = Operand(TENSOR)
    nan_mode = Attr(NAN_MODE, default="PROPAGATE")


_UNARY: dict[str, tuple[str, Constraint, str]] = {
    "abs": ("abs", TENSOR, "The absolute value"),
    "bitwise_not": ("not", TENSOR, "The complement"),
    "ceil": ("ceil", TENSOR, "The ceiling"),
    "clz": ("count_leading_zeros", TENSOR, "The number of leading zero bits"),
    "cos": ("cos", FLOATS, "The cosine"),
    "erf": ("erf", TENSOR, "The error function"),
    "exp": ("exp", TENSOR, "The exponential"),
    "floor": ("floor", TENSOR, "The floor"),
    "log": ("log", TENSOR, "The natural logarithm"),
    "logical_not": ("not", BOOLEANS, "The negation"),
    "rsqrt": ("rsqrt", TENSOR, "The reciprocal square root"),
    "sigmoid": ("logistic", TENSOR, "The logistic function"),
    "sin": ("sin", FLOATS, "The sine"),
    "tanh": ("tanh", TENSOR, "The hyperbolic tangent"),
}
_BINARY: dict[str, tuple[str, Constraint, str]] = {
    "add": ("add", TENSOR, "The sum"),
    "bitwise_and": ("and", TENSOR, "The bitwise and"),
    "bitwise_or": ("or", TENSOR, "The bitwise or"),
    "bitwise_xor": ("xor", TENSOR, "The bitwise exclusive or"),
    "intdiv": ("divide", WIDE_INTEGERS, "The quotient, rounded towards zero"),
    "logical_and": ("and", BOOLEANS, "The conjunction"),
    "logical_left_shift": ("shift_left", TENSOR, "A shift to the left"),
    "logical_or": ("or", BOOLEANS, "The disjunction"),
    "logical_right_shift": ("shift_right_logical", TENSOR, "A shift to the right that brings in zeros"),
    "logical_xor": ("xor", BOOLEANS, "The exclusive or"),
    "pow": ("power", TENSOR, "The power"),
    "sub": ("subtract", TENSOR, "The difference"),
}


def _define(family: type[Plain], name: str, function: str, summary: str, **fields: Operand) -> type[Plain]:
    return define(family, f"tosa.{name}", f"{summary}, element by element.", function=function, **fields)


PLAIN = [
    *(_define(Plain, name, f, summary, input1=Operand(rule)) for name, (f, rule, summary) in _UNARY.items()),
    *(
        _define(Plain, name, f, summary, input1=Operand(rule), input2=Operand(rule))
        for name, (f, rule, summary) in _BINARY.items()
    ),
    _define(_Comparison, "equal", "eq", "Whether two tensors are equal"),
    _define(_Comparison, "greater", "gt", "Whether the first tensor is greater"),
    _define(_Comparison, "greater_equal", "ge", "Whether the first tensor is at least the second"),
    _define(Extremum, "maximum", "maximum", "The greater of two tensors"),
    _define(Extremum, "minimum", "minimum", "The lesser of two tensors"),
]


class ReciprocalOp(Elementwise, name="tosa.reciprocal"):
    """One divided by each element."""

    input1 = Operand(TENSOR)


class IdentityOp(Elementwise, name="tosa.identity"):
    """Its operand."""

    input1 = Operand(TENSOR)


class ArithmeticRightShiftOp(Elementwise, name="tosa.arithmetic_right_shift"):
    """A shift to the right that keeps the sign, and may round to nearest."""

    input1 = Operand(TENSOR)
    input2 = Operand(TENSOR)
    round = Attr(BOOLEAN)


class ClampOp(Elementwise, name="tosa.clamp"):
    """Limits each element to a range."""

    input = Operand(TENSOR)
    min_val = Attr(_Number())
    max_val = Attr(_Number())
    nan_mode = Attr(NAN_MODE, default="PROPAGATE")

    def verify_rules(self) -> None:
        super().verify_rules()
        element = element_of(self.input)
        for bound in (self.min_val, self.max_val):
            if bound.type is not element:
                raise self.error(f"needs bounds of type {element}, not {bound}")
            if math.isnan(bound.value):
                raise self.error("cannot have NaN as a bound")
        if self.min_val.value > self.max_val.value and bit_width(element) > 1:
            raise self.error(f"needs min_val <= max_val, but has {self.min_val.value} and {self.max_val.value}")


class MulOp(Elementwise, name="tosa.mul"):
    """The product, element by element. Integers may widen, and are then shifted to the right with rounding."""

    input1 = Operand(TENSOR)
    input2 = Operand(TENSOR)
    shift = Operand(ONE_I8)

    @property
    def broadcast_operands(self) -> Sequence[Value]:
        return self.operands[:2]

    def verify_rules(self) -> None:
        self.check_same_elements(self.input1, self.input2)
        factor, product, shift = element_of(self.input1), element_of(self.output), only_number(self.shift) or 0
        if is_float(factor) or is_float(product):
            self.check_same_elements(self.input1, self.output)
            if shift:
                raise self.error(f"needs a shift of 0 for floats, not {shift}")
        elif bit_width(product) < bit_width(factor):
            raise self.error(f"cannot give {product}, which is narrower than its operands' {factor}")


class NegateOp(Elementwise, name="tosa.negate"):
    """The negation of each element, about a zero point. Integers saturate."""

    input1 = Operand(TENSOR)
    input1_zp = Operand(ONE_NUMBER)
    output_zp = Operand(ONE_NUMBER)

    @property
    def broadcast_operands(self) -> Sequence[Value]:
        return self.operands[:1]

    def verify_rules(self) -> None:
        super().verify_rules()
        self.check_zero_point(self.input1_zp, self.input1)
        self.check_zero_point(self.output_zp, self.output)

    def verify_strictly(self, symbols: SymbolTables) -> None:
        super().verify_strictly(symbols)
        self.check_zero_points_strictly(self.input1_zp, self.output_zp)


class SelectOp(Elementwise, name="tosa.select"):
    """The second operand's element where the first is true, and else the third's."""

    input1 = Operand(BOOLEANS)
    input2 = Operand(TENSOR)
    input3 = Operand(TENSOR)

    def verify_rules(self) -> None:
        self.check_same_elements(self.input2, self.input3, self.output)


class TableOp(Elementwise, name="tosa.table"):
    """Looks each i8 up in a table of 256 entries, or interpolates each i16 in one of 513."""

    input1 = Operand(TENSOR)
    table = Operand(of_rank(1))

    @property
    def broadcast_operands(self) -> Sequence[Value]:
        return self.operands[:1]

    def verify_rules(self) -> None:
        if not is_integer(element_of(self.input1)):
            raise self.error(f"looks up integers, not {element_of(self.input1)}")
