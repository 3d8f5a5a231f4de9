"""The complex dialect.

A fold keeps every bit of the result, unless the op's fastmath flags allow otherwise.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from lowerdeck.dialects.arith import FASTMATH, FASTMATH_FORMAT
from lowerdeck.dialects.semantics.constants import Constants
from lowerdeck.ir.attributes import ArrayAttr, FloatAttr, ScalarAttr, spell_scalar
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.constraints import SIGNLESS_INTEGER, Constraint, Derived, same_as
from lowerdeck.ir.fields import Attr, Operand, OptionalAttr, Result
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Effect, Folded, Value
from lowerdeck.ir.types import I1, ComplexType, FloatType, IntegerType, bit_width
from lowerdeck.syntax.kinds import ARRAY, NO_FLAGS
from lowerdeck.syntax.literals import read_number, skip_number
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS

if TYPE_CHECKING:
    from lowerdeck.syntax.attribute_parser import AttributeParser

ANY_COMPLEX = Constraint("a complex number", lambda type: isinstance(type, ComplexType))
FLOAT_COMPLEX = Constraint(
    "a complex number with float parts",
    lambda type: isinstance(type, ComplexType) and isinstance(type.element, FloatType),
)
_NUMBER = Constraint(
    "an integer, a float or a complex number", lambda type: isinstance(type, IntegerType | FloatType | ComplexType)
)


def _part_of(source: str) -> Derived:
    description = f"the type of the parts of '{source}'"
    return Derived(source, lambda type: type.element if isinstance(type, ComplexType) else None, description)


class NumberAttr(Attribute):
    real: FloatAttr
    imaginary: FloatAttr

    @property
    def type(self) -> ComplexType:
        return ComplexType(self.real.type)

    def spell(self) -> str:
        parts = ", ".join(spell_scalar(part.bits, part.type) for part in (self.real, self.imaginary))
        return f"#complex.number<:{self.real.type} {parts}> : {self.type}"


def _parse_number(parser: AttributeParser) -> NumberAttr:
    parser.expect("<")
    parser.expect(":", "before the type of the parts")
    at, part = parser.pos, parser.type()
    if not isinstance(part, FloatType):
        raise parser.error(f"the parts of a #complex.number must be floats, not {part}", at)
    real = FloatAttr(read_number(parser, skip_number(parser), part), part)
    parser.expect(",", "between the real and the imaginary part")
    number = NumberAttr(real, FloatAttr(read_number(parser, skip_number(parser), part), part))
    parser.expect(">")
    if parser.accept(":") and (written := parser.type()) is not number.type:
        raise parser.error(f"a number with {part} parts is a {number.type}, not {written}", at)
    return number


ATTRIBUTE_PARSERS["complex.number"] = _parse_number


class ConstantOp(Op, name="complex.constant"):
    """A complex number, given as its real and imaginary parts."""

    value = Attr(ARRAY)
    result = Result(ANY_COMPLEX)
    effects = Effect.NONE
    format = "$value attr-dict : type($result)"
    printed_as = ("cst",)

    def verify(self) -> None:
        part = self.result.type_as(ComplexType).element
        if not is_constant_of(self.value, self.result.type):
            zero = "0.0" if isinstance(part, FloatType) else "0"
            message = f"needs a real and an imaginary part of type {part}, not {self.value.text[:200]}"
            raise self.error(message, hint=f"write them as in [{zero} : {part}, {zero} : {part}]")

    def constant_value(self) -> Attribute:
        return self.value


def is_constant_of(value: Attribute, type: Type) -> bool:
    if not isinstance(value, ArrayAttr) or not isinstance(type, ComplexType) or len(value.items) != 2:
        return False
    return all(isinstance(part, ScalarAttr) and part.type is type.element for part in value.items)


def constant(builder: Builder, number: complex, type: ComplexType) -> Value:
    assert isinstance(type.element, FloatType)
    return builder.value(ConstantOp, (), type, {"value": _pair(number, type.element)})


def _pair(number: complex, part: FloatType) -> ArrayAttr:
    return ArrayAttr((FloatAttr.of(number.real, part), FloatAttr.of(number.imag, part)))


class CreateOp(Op, name="complex.create"):
    """A complex number from its real and imaginary parts."""

    real = Operand(_part_of("result"))
    imaginary = Operand(_part_of("result"))
    result = Result(FLOAT_COMPLEX)
    effects = Effect.NONE
    format = "$real , $imaginary attr-dict : type($result)"

    def fold(self, constants: Constants) -> Folded:
        real, imaginary = self.real.op, self.imaginary.op
        if isinstance(real, ReOp) and isinstance(imaginary, ImOp) and real.operand is imaginary.operand:
            return real.operand
        parts = tuple(part for part in constants if isinstance(part, FloatAttr))
        return ArrayAttr(parts) if len(parts) == 2 else None


class BitcastOp(Op, name="complex.bitcast"):
    """The bits of a complex number as an integer or a float, or the reverse. The real part is the low half."""

    operand = Operand(_NUMBER)
    result = Result(_NUMBER)
    effects = Effect.NONE
    format = "$operand attr-dict : type($operand) to type($result)"

    def verify(self) -> None:
        source, target = self.operand.type, self.result.type
        if source is not target and isinstance(source, ComplexType) == isinstance(target, ComplexType):
            raise self.error(f"needs a complex type on exactly one side, but casts {source} to {target}")
        if _width(source) != _width(target):
            raise self.error(f"cannot cast the {_width(source)} bits of {source} to the {_width(target)} of {target}")

    def fold(self, constants: Constants) -> Folded:
        source = self.operand.op.operand if isinstance(self.operand.op, BitcastOp) else None
        return next((value for value in (self.operand, source) if value and value.type is self.result.type), None)


def _width(type: Type) -> int:
    return 2 * bit_width(type.element) if isinstance(type, ComplexType) else bit_width(type)


class _Unary(Op):
    operand = Operand(FLOAT_COMPLEX)
    fastmath = Attr(FASTMATH, default=NO_FLAGS)
    effects = Effect.NONE
    format = f"$operand {FASTMATH_FORMAT} attr-dict : type($operand)"


class ToReal(_Unary):
    result = Result(_part_of("operand"))


class Unary(_Unary):
    result = Result(same_as("operand"))


class Binary(Op):
    lhs = Operand(FLOAT_COMPLEX)
    rhs = Operand(same_as("lhs"))
    fastmath = Attr(FASTMATH, default=NO_FLAGS)
    result = Result(same_as("lhs"))
    effects = Effect.NONE
    format = f"$lhs , $rhs {FASTMATH_FORMAT} attr-dict : type($lhs)"

    def _is(self, constant: Attribute | None, number: complex) -> bool:
        """Whether the value is this constant, bit for bit unless the signs of zeros do not matter."""
        parts = constant.items if isinstance(constant, ArrayAttr) else ()
        values = [part.value for part in parts if isinstance(part, FloatAttr)]
        return len(values) == 2 and (
            complex(*values) == number if "nsz" in self.fastmath else repr(complex(*values)) == repr(number)
        )


class Comparison(Op):
    lhs = Operand(FLOAT_COMPLEX)
    rhs = Operand(same_as("lhs"))
    result = Result(I1)
    effects = Effect.NONE
    format = "$lhs , $rhs attr-dict : type($lhs)"


class Part(ToReal):
    position: ClassVar[int]

    def fold(self, constants: Constants) -> Folded:
        if isinstance(constants[0], ArrayAttr):
            return constants[0].items[self.position]
        return self.operand.op.operands[self.position] if isinstance(self.operand.op, CreateOp) else None


class _Involution(Unary):
    def fold(self, constants: Constants) -> Folded:
        inner = self.operand.op
        return inner.operands[0] if inner is not None and type(inner) is type(self) else None


class ReOp(Part, name="complex.re"):
    """The real part."""

    position = 0


class ImOp(Part, name="complex.im"):
    """The imaginary part."""

    position = 1


class AbsOp(ToReal, name="complex.abs"):
    """The modulus."""


class AngleOp(ToReal, name="complex.angle"):
    """The argument, from -pi to pi."""


class EqualOp(Comparison, name="complex.eq"):
    """Whether both parts are equal. A NaN makes it false."""


class NotEqualOp(Comparison, name="complex.neq"):
    """Whether either part differs. A NaN makes it true."""


class NegOp(_Involution, name="complex.neg"):
    """Flips the signs of both parts."""


class ConjOp(_Involution, name="complex.conj"):
    """Flips the sign of the imaginary part."""


_CANCELS = frozenset({"reassoc", "nsz"})
_IGNORES_SPECIAL_VALUES = frozenset({"nnan", "nsz"})


class AddOp(Binary, name="complex.add"):
    """Adds two complex numbers."""

    is_commutative = True

    def fold(self, constants: Constants) -> Folded:
        for first, second in (self.operands, self.operands[::-1]):
            if isinstance(first.op, SubOp) and first.op.rhs is second and self.fastmath >= _CANCELS:
                return first.op.lhs
        return self.lhs if self._is(constants[1], complex(-0.0, -0.0)) else None


class SubOp(Binary, name="complex.sub"):
    """Subtracts one complex number from another."""

    def fold(self, constants: Constants) -> Folded:
        if isinstance(self.lhs.op, AddOp) and self.lhs.op.rhs is self.rhs and self.fastmath >= _CANCELS:
            return self.lhs.op.lhs
        return self.lhs if self._is(constants[1], 0j) else None


class _Scaling(Binary):
    def fold(self, constants: Constants) -> Folded:
        return self.lhs if self.fastmath >= _IGNORES_SPECIAL_VALUES and self._is(constants[1], 1 + 0j) else None


class MulOp(_Scaling, name="complex.mul"):
    """Multiplies two complex numbers."""

    is_commutative = True


class DivOp(_Scaling, name="complex.div"):
    """Divides one complex number by another."""


class PowOp(Binary, name="complex.pow"):
    """The principal value of one complex number to the power of another."""


class Atan2Op(Binary, name="complex.atan2"):
    """The arctangent of y and x, extended to complex numbers: -i log((x + iy) / sqrt(x^2 + y^2))."""


class PowiOp(Op, name="complex.powi"):
    """A complex number to a signed integer power."""

    lhs = Operand(FLOAT_COMPLEX)
    rhs = Operand(SIGNLESS_INTEGER)
    fastmath = OptionalAttr(FASTMATH)
    result = Result(same_as("lhs"))
    effects = Effect.NONE
    format = f"$lhs , $rhs {FASTMATH_FORMAT} attr-dict : type($lhs) , type($rhs)"


class ExpOp(Unary, name="complex.exp"):
    """e to the power z."""

    def fold(self, constants: Constants) -> Folded:
        """log(exp(z)) never folds: it wraps the imaginary part."""
        inner = self.operand.op
        return inner.operand if isinstance(inner, LogOp) and "reassoc" in self.fastmath & inner.fastmath else None


class Expm1Op(Unary, name="complex.expm1"):
    """exp(z) - 1, accurate near zero."""


class LogOp(Unary, name="complex.log"):
    """The principal natural logarithm."""


class Log1pOp(Unary, name="complex.log1p"):
    """log(1 + z), accurate near zero."""


class SqrtOp(Unary, name="complex.sqrt"):
    """The square root whose real part is not negative."""


class RsqrtOp(Unary, name="complex.rsqrt"):
    """One over the square root."""


class SignOp(Unary, name="complex.sign"):
    """z / |z|, or z itself if it is zero."""


class SinOp(Unary, name="complex.sin"):
    """The sine."""


class CosOp(Unary, name="complex.cos"):
    """The cosine."""


class TanOp(Unary, name="complex.tan"):
    """The tangent."""


class TanhOp(Unary, name="complex.tanh"):
    """The hyperbolic tangent."""
