"""The math dialect, by the GL instruction set in a shader and the CL set in a kernel."""

from __future__ import annotations

import math as real
from collections.abc import Callable, Sequence
from functools import partial

from lowerdeck.dialects import arith, math
from lowerdeck.dialects.arith import AddFOp, AndIOp, DivFOp, MulFOp, OrIOp, SubFOp
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import F16, F32, F64, I1, I32, FloatType, bit_width, scalar_of
from lowerdeck.passes.conversion.to_spirv.arithmetic import as_one, by_formula, magnitude
from lowerdeck.passes.conversion.to_spirv.constructs import count_up, iterate
from lowerdeck.passes.conversion.to_spirv.writer import RULES, Writer, pattern, rule
from lowerdeck.rewrite.walk import Replacement

Formula = Callable[..., Value]

_EXACT = {math.AbsFOp: "FAbs", math.CeilOp: "Ceil", math.FloorOp: "Floor", math.SqrtOp: "Sqrt", math.FmaOp: "Fma"}
_TRANSCENDENTAL = (
    *(math.SinOp, math.CosOp, math.TanOp, math.AsinOp, math.AcosOp, math.AtanOp, math.ExpOp, math.LogOp),
    *(math.SinhOp, math.CoshOp, math.TanhOp, math.AsinhOp, math.AcoshOp, math.AtanhOp),
)


def _instruction(name: str, w: Writer, *operands: Value, in_kernel: str | None = None) -> Value:
    full = f"CL.{in_kernel or name.lower()}" if w.target.is_kernel else f"GL.{name}"
    return as_one(full, w, operands[0].type, *operands)


def exact(definition: type[Operation]) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        RULES[definition] = partial(by_formula, formula)
        return formula

    return register


def approximate(definition: type[Operation]) -> Callable[[Formula], Formula]:
    """An f16 is computed as an f32, so that it is rounded once."""

    def register(formula: Formula) -> Formula:
        def compute(w: Writer, type: Type, *operands: Value) -> Value:
            if scalar_of(type) is F64 and not w.target.is_kernel:
                raise w.refuse(
                    "has no f64 form in a shader", "compute in f32, or use a target with the Kernel capability"
                )
            if scalar_of(type) is not F16:
                return formula(w, *operands)
            widened = [w.cast(arith.ExtFOp, each, F32) if each.type is type else each for each in operands]
            return w.cast(arith.TruncFOp, formula(w, *widened), F16)

        RULES[definition] = compute
        return formula

    return register


for _definition, _name in _EXACT.items():
    exact(_definition)(partial(_instruction, _name))
for _definition in _TRANSCENDENTAL:
    approximate(_definition)(partial(_instruction, _definition.name.removeprefix("math.").title()))
exact(math.RoundEvenOp)(partial(_instruction, "RoundEven", in_kernel="rint"))
exact(math.RsqrtOp)(partial(_instruction, "InverseSqrt", in_kernel="rsqrt"))
exact(math.AbsIOp)(magnitude)
RULES[math.IsNaNOp] = partial(as_one, "IsNan")
RULES[math.IsInfOp] = partial(as_one, "IsInf")


def _has_sign(w: Writer, x: Value) -> Value:
    return w.compare("slt", w.bits(x), 0)


@exact(math.IsFiniteOp)
def _is_finite(w: Writer, x: Value) -> Value:
    return w.compare("olt", w.apply(math.AbsFOp, x), real.inf)


@exact(math.IsNormalOp)
def _is_normal(w: Writer, x: Value) -> Value:
    type = scalar_of(x.type)
    assert isinstance(type, FloatType)
    smallest = type.format.decode(1 << type.format.fraction_bits)
    return w.apply(AndIOp, _is_finite(w, x), w.compare("oge", w.apply(math.AbsFOp, x), smallest))


@exact(math.CopySignOp)
def _copy_sign(w: Writer, x: Value, sign: Value) -> Value:
    top = -1 << (bit_width(x.type) - 1)
    bits = w.apply(OrIOp, w.apply(AndIOp, w.bits(x), ~top), w.apply(AndIOp, w.bits(sign), top))
    return w.cast(arith.BitcastOp, bits, scalar_of(x.type))


@exact(math.TruncOp)
def _truncate(w: Writer, x: Value) -> Value:
    return w.select(w.compare("olt", x, 0.0), w.apply(math.CeilOp, x), w.apply(math.FloorOp, x))


@exact(math.RoundOp)
def _round(w: Writer, x: Value) -> Value:
    """GL.Round may round ties either way."""
    size = w.apply(math.AbsFOp, x)
    whole = w.apply(math.FloorOp, size)
    goes_up = w.compare("oge", w.apply(SubFOp, size, whole), 0.5)
    return _copy_sign(w, w.select(goes_up, w.apply(AddFOp, whole, 1.0), whole), x)


@exact(math.ClampFOp)
def _clamp(w: Writer, x: Value, lowest: Value, highest: Value) -> Value:
    return w.apply(arith.MaximumFOp, w.apply(arith.MinimumFOp, x, highest), lowest)


@pattern(math.SincosOp)
def _sine_and_cosine(op: math.SincosOp, w: Writer) -> Replacement:
    return w.apply(math.SinOp, op.operand), w.apply(math.CosOp, op.operand)


def _power_of_size(w: Writer, size: Value, y: Value) -> Value:
    """The power of a non-negative base. GL.Pow is undefined at zero."""
    power = _instruction("Pow", w, size, y)
    at_zero = w.select(w.compare("olt", y, 0.0), w.constant(real.inf, y.type), 0.0)
    power = w.select(w.apply(AndIOp, w.compare("oeq", size, 0.0), w.compare("ord", y, y)), at_zero, power)
    return w.select(w.apply(AndIOp, w.compare("une", size, 1.0), w.compare("une", y, 0.0)), power, 1.0)


def _is_whole(w: Writer, x: Value) -> Value:
    return w.compare("oeq", w.apply(math.FloorOp, x), x)


@approximate(math.PowFOp)
def _power(w: Writer, x: Value, y: Value) -> Value:
    """GL.Pow is undefined for a negative base."""
    if w.target.is_kernel:
        return _instruction("Pow", w, x, y)
    power, is_whole = _power_of_size(w, w.apply(math.AbsFOp, x), y), _is_whole(w, y)
    is_odd = w.apply(arith.XOrIOp, is_whole, w.apply(AndIOp, is_whole, _is_whole(w, w.apply(MulFOp, y, 0.5))))
    is_real = w.apply(OrIOp, is_whole, w.apply(OrIOp, w.compare("uge", x, 0.0), w.compare("oeq", x, -real.inf)))
    return w.select(is_real, w.select(is_odd, _copy_sign(w, power, x), power), real.nan)


@approximate(math.FPowIOp)
def _whole_power(w: Writer, x: Value, exponent: Value) -> Value:
    """The sign comes from the integer, since a long one loses its last bit as a float."""
    power = _power_of_size(w, w.apply(math.AbsFOp, x), w.cast(arith.SIToFPOp, exponent, scalar_of(x.type)))
    return w.select(w.cast(arith.TruncIOp, exponent, I1), _copy_sign(w, power, x), power)


@approximate(math.Exp2Op)
def _power_of_two(w: Writer, x: Value) -> Value:
    return _instruction("Pow", w, w.constant(2.0, x.type), x) if w.target.is_kernel else _instruction("Exp2", w, x)


def _logarithm(base: float, w: Writer, x: Value) -> Value:
    """Exact at the powers of the base."""
    if base == 2 and not w.target.is_kernel:
        return _instruction("Log2", w, x)
    estimate = w.apply(DivFOp, w.apply(math.LogOp, x), real.log(base))
    whole = w.apply(math.RoundEvenOp, estimate)
    return w.select(w.compare("oeq", _instruction("Pow", w, w.constant(base, x.type), whole), x), whole, estimate)


approximate(math.Log2Op)(partial(_logarithm, 2.0))
approximate(math.Log10Op)(partial(_logarithm, 10.0))


@approximate(math.ExpM1Op)
def _exponential_less_one(w: Writer, x: Value) -> Value:
    """Near zero, x / log(exp(x)) cancels the error of exp(x) (Kahan)."""
    power = w.apply(math.ExpOp, x)
    plain = w.apply(SubFOp, power, 1.0)
    corrected = w.apply(MulFOp, plain, w.apply(DivFOp, x, w.apply(math.LogOp, power)))
    near_zero = w.select(w.compare("oeq", power, 1.0), x, corrected)
    return w.select(_is_small(w, x), near_zero, plain)


@approximate(math.Log1pOp)
def _logarithm_of_one_more(w: Writer, x: Value) -> Value:
    """Near zero, x / ((1 + x) - 1) cancels the error of the sum (Kahan)."""
    total = w.apply(AddFOp, x, 1.0)
    plain = w.apply(math.LogOp, total)
    corrected = w.apply(MulFOp, plain, w.apply(DivFOp, x, w.apply(SubFOp, total, 1.0)))
    return w.select(w.compare("olt", x, 1.0), w.select(w.compare("oeq", total, 1.0), x, corrected), plain)


@approximate(math.CbrtOp)
def _cube_root(w: Writer, x: Value) -> Value:
    """A step of Newton's method makes up for the rounding of one third."""
    size = w.apply(math.AbsFOp, x)
    root = _instruction("Pow", w, size, w.constant(1 / 3, x.type))
    excess = w.apply(SubFOp, root, w.apply(DivFOp, size, w.apply(MulFOp, root, root)))
    root = w.apply(SubFOp, root, w.apply(DivFOp, excess, 3.0))
    return w.select(w.apply(AndIOp, _is_finite(w, x), w.compare("one", x, 0.0)), _copy_sign(w, root, x), x)


@approximate(math.Atan2Op)
def _angle(w: Writer, y: Value, x: Value) -> Value:
    if w.target.is_kernel:
        return _instruction("Atan2", w, y, x)
    rise, run = w.apply(math.AbsFOp, y), w.apply(math.AbsFOp, x)
    diagonal = w.select(w.compare("oeq", rise, 0.0), rise, 1.0)  # for 0 / 0, and for two infinities
    acute = w.apply(math.AtanOp, w.select(w.compare("oeq", rise, run), diagonal, w.apply(DivFOp, rise, run)))
    return _copy_sign(w, w.select(_has_sign(w, x), w.apply(SubFOp, w.constant(real.pi, x.type), acute), acute), y)


def _error_series(w: Writer, x: Value) -> Value:
    """erf by its Maclaurin series, for a magnitude below 1."""
    square, total = w.apply(MulFOp, x, x), w.constant(0.0, x.type)
    for n in reversed(range(20 if scalar_of(x.type) is F64 else 11)):
        coefficient = (-1) ** n * 2 / real.sqrt(real.pi) / (real.factorial(n) * (2 * n + 1))
        total = w.apply(AddFOp, w.apply(MulFOp, total, square), coefficient)
    return w.apply(MulFOp, total, x)


def _error_tail(w: Writer, x: Value) -> Value:
    """erfc of the magnitude by Laplace's continued fraction, for 1 and above. Past 30 it is zero in every type."""
    size, terms = w.apply(math.AbsFOp, x), 220 if scalar_of(x.type) is F64 else 50
    size = w.select(w.compare("ult", size, 30.0), size, 30.0)

    def step(state: Sequence[Value]) -> Sequence[Value]:
        _, numerator, fraction = state
        return w.apply(SubFOp, numerator, 0.5), w.apply(AddFOp, size, w.apply(DivFOp, numerator, fraction))

    bounds = [w.constant(bound, I32) for bound in (0, terms, 1)]
    fraction = count_up(w, bounds, (w.constant(terms / 2, x.type), size), step)[1]
    # The square of `coarse` is exact, so exp does not magnify its rounding.
    coarse = w.apply(DivFOp, w.apply(math.FloorOp, w.apply(MulFOp, size, 64.0)), -64.0)
    rest = w.apply(MulFOp, w.apply(AddFOp, coarse, size), w.apply(SubFOp, coarse, size))
    scaled = w.apply(DivFOp, w.apply(math.ExpOp, rest), w.apply(MulFOp, fraction, real.sqrt(real.pi)))
    return w.apply(MulFOp, scaled, w.apply(math.ExpOp, w.apply(MulFOp, coarse, w.apply(arith.NegFOp, coarse))))


def _is_small(w: Writer, x: Value) -> Value:
    return w.compare("olt", w.apply(math.AbsFOp, x), 1.0)


@approximate(math.ErfOp)
def _error_function(w: Writer, x: Value) -> Value:
    if w.target.is_kernel:
        return _instruction("Erf", w, x)
    large = _copy_sign(w, w.apply(SubFOp, w.constant(1.0, x.type), _error_tail(w, x)), x)
    return w.select(_is_small(w, x), _error_series(w, x), large)


@approximate(math.ErfcOp)
def _error_complement(w: Writer, x: Value) -> Value:
    tail = _error_tail(w, x)
    large = w.select(w.compare("olt", x, 0.0), w.apply(SubFOp, w.constant(2.0, x.type), tail), tail)
    return w.select(_is_small(w, x), w.apply(SubFOp, w.constant(1.0, x.type), _error_series(w, x)), large)


@exact(math.CtPopOp)
def _count_ones(w: Writer, x: Value) -> Value:
    return w.fit(w.make("BitCount", w.unsigned(x)), x.type)


@exact(math.CountTrailingZerosOp)
def _count_trailing_zeros(w: Writer, x: Value) -> Value:
    return _count_ones(w, w.apply(AndIOp, w.apply(arith.SubIOp, x, 1), w.apply(arith.XOrIOp, x, -1)))


@exact(math.CountLeadingZerosOp)
def _count_leading_zeros(w: Writer, x: Value) -> Value:
    for doublings in range((w.target.width(x.type) - 1).bit_length()):
        x = w.apply(OrIOp, x, w.apply(arith.ShRUIOp, x, 1 << doublings))
    return _count_ones(w, w.apply(arith.XOrIOp, x, -1))


@rule(math.IPowIOp)
def _integer_powers(w: Writer, type: Type, base: Value, exponent: Value) -> Value:
    return w.each_lane(_integer_power, type, base, exponent)


def _integer_power(w: Writer, type: Type, base: Value, exponent: Value) -> Value:
    """Squares and multiplies. A negative exponent, read as unsigned, applies to the reciprocal: 1, -1 or 0."""

    def step(state: Sequence[Value]) -> Sequence[Value]:
        product, factor, remaining = state
        product = w.select(w.cast(arith.TruncIOp, remaining, I1), w.apply(arith.MulIOp, product, factor), product)
        return product, w.apply(arith.MulIOp, factor, factor), w.apply(arith.ShRUIOp, remaining, 1)

    stays = w.apply(OrIOp, w.compare("sge", exponent, 0), w.compare("eq", magnitude(w, base), 1))
    inits = (w.constant(1, type), w.select(stays, base, 0), exponent)
    return iterate(w, inits, lambda state: w.compare("ne", state[2], 0), step)[0]
