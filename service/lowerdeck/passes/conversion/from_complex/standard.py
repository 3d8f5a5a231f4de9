"""convert-complex-to-standard."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from functools import partial

from lowerdeck.dialects import arith, complex
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import NO_ATTRS, Operation, Value
from lowerdeck.ir.types import F32, F64, ComplexType, FloatType, bit_width
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.conversion.from_complex import algebraic, transcendental
from lowerdeck.passes.conversion.from_complex.algebraic import Complex
from lowerdeck.passes.transforms.expand.reals import Arithmetic, Condition, Real
from lowerdeck.rewrite.walk import Patterns, Rewriter

Formula = Callable[..., Complex | Real | Condition]

IMPROVED = "improved"
RANGES = (IMPROVED, "basic", "none")
RANGE_HELP = "improved keeps division right near overflow and for infinities; basic and none use the plain formula"

# These ops take the fastmath flags. The other formulas rely on infinities and on their order of operations.
_PLAIN: dict[type[Operation], Formula] = {
    complex.AddOp: operator.add,
    complex.SubOp: operator.sub,
    complex.MulOp: operator.mul,
    complex.NegOp: operator.neg,
    complex.ConjOp: Complex.conjugate,
    complex.EqualOp: Complex.equals,
    complex.NotEqualOp: Complex.differs,
    complex.AngleOp: algebraic.angle,
}
_PLAIN_DIVISION: dict[type[Operation], Formula] = {complex.DivOp: algebraic.divide_plainly}
_SCALED: dict[type[Operation], Formula] = {complex.AbsOp: algebraic.modulus, complex.DivOp: algebraic.divide}
# These round many times, so they are computed in f64 unless the flag `afn` allows an approximation.
_FUNCTIONS: dict[type[Operation], Formula] = {
    complex.SignOp: algebraic.sign,
    complex.SqrtOp: algebraic.sqrt,
    complex.RsqrtOp: algebraic.rsqrt,
    complex.ExpOp: transcendental.exp,
    complex.Expm1Op: transcendental.expm1,
    complex.LogOp: transcendental.log,
    complex.Log1pOp: transcendental.log1p,
    complex.PowOp: transcendental.power,
    complex.PowiOp: transcendental.power,
    complex.SinOp: transcendental.sin,
    complex.CosOp: transcendental.cos,
    complex.TanOp: transcendental.tan,
    complex.TanhOp: transcendental.tanh,
    complex.Atan2Op: transcendental.atan2,
}


def resized(builder: Builder, value: Value, type: Type) -> Value:
    """Converts a float, or a complex number, to another precision."""
    if value.type is type:
        return value
    if isinstance(type, ComplexType):
        parts = [resized(builder, part, type.element) for part in _parts(builder, value)]
        return builder.value(complex.CreateOp, parts, type)
    return builder.value(arith.ExtFOp if bit_width(value.type) < bit_width(type) else arith.TruncFOp, (value,), type)


def _parts(builder: Builder, number: Value) -> list[Value]:
    part = number.type_as(ComplexType).element
    return [builder.value(definition, (number,), part) for definition in (complex.ReOp, complex.ImOp)]


def _operand(arithmetic: Arithmetic, value: Value) -> Complex:
    builder, type = arithmetic.builder, arithmetic.type
    if not isinstance(value.type, ComplexType):  # the exponent of powi
        return Complex(Real(arithmetic, builder.value(arith.SIToFPOp, (value,), type)), arithmetic.real(0))
    return Complex(*(Real(arithmetic, resized(builder, part, type)) for part in _parts(builder, value)))


def _expand(op: Operation, builder: Builder, *, formula: Formula, is_plain: bool) -> Value:
    part, flags = op.operands[0].type_as(ComplexType).element, getattr(op, "fastmath", None) or frozenset()
    working = max(F64 if type(op) in _FUNCTIONS and "afn" not in flags else F32, part, key=bit_width)
    assert isinstance(working, FloatType)
    attrs = {"fastmath": arith.FASTMATH.wrap(flags)} if flags and is_plain else NO_ATTRS
    arithmetic = Arithmetic(builder, working, attrs)
    result = formula(*(_operand(arithmetic, value) for value in op.operands))
    if isinstance(result, Complex):
        parts = [resized(builder, each.value, part) for each in (result.re, result.im)]
        return builder.value(complex.CreateOp, parts, ComplexType(part))
    return resized(builder, result.value, op.results[0].type)


def expansions(complex_range: str) -> Patterns[Rewriter]:
    """The expansion patterns. They produce arith and math ops, plus complex.re, complex.im and complex.create."""
    plain = _PLAIN if complex_range == IMPROVED else _PLAIN | _PLAIN_DIVISION
    formulas: dict[type[Operation], Formula] = {**_SCALED, **_FUNCTIONS, **plain}
    return Patterns({op: partial(_expand, formula=formula, is_plain=op in plain) for op, formula in formulas.items()})


class ConvertComplexToStandard(Pass, name="convert-complex-to-standard"):
    """Rewrites complex arithmetic as arith and math ops on the real and imaginary parts."""

    complex_range: str = option(default=IMPROVED, help=RANGE_HELP, choices=RANGES)

    def run(self, root: Operation, context: Context) -> None:
        Rewriter(root, context.symbols).apply(expansions(self.complex_range))

    def lowers(self) -> Collection[type[Operation]]:
        return (*_PLAIN, *_SCALED, *_FUNCTIONS)
