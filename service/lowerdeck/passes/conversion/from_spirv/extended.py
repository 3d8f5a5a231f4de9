"""The GL and CL instruction sets."""

from __future__ import annotations

from functools import partial

from lowerdeck.dialects import llvm
from lowerdeck.ir.attributes import FALSE
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import F16, F32, I8, I32, VectorType, bit_width, with_scalar
from lowerdeck.passes.conversion.from_spirv.arithmetic import as_one
from lowerdeck.passes.conversion.from_spirv.converter import SpirvConverter, Table

PATTERNS = Table()

_IN_BOTH = (
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("Exp", "Log", "Sqrt", "FAbs", "Ceil", "Floor", "Round", "Fma"),
)
# By the name of the function in C, or of the intrinsic that means the same.
_FUNCTIONS = {
    **{name.lower(): (f"GL.{name}", f"CL.{name.lower()}") for name in (*_IN_BOTH, "Pow")},
    "roundeven": ("GL.RoundEven", "CL.rint"),
    "maxnum": ("GL.FMax", "CL.fmax"),
    "minnum": ("GL.FMin", "CL.fmin"),
    "exp2": ("GL.Exp2",),
    "log2": ("GL.Log2",),
    "erf": ("CL.erf",),
    "atan2": ("CL.atan2",),
}
_EXTREMES = {
    "smax": ("GL.SMax", "CL.s_max"),
    "smin": ("GL.SMin", "CL.s_min"),
    "umax": ("GL.UMax", "CL.u_max"),
    "umin": ("GL.UMin", "CL.u_min"),
}
_CLAMPS = {"GL.FClamp": ("maxnum", "minnum"), "GL.SClamp": ("smax", "smin"), "GL.UClamp": ("umax", "umin")}
_SNORM_SCALE = 127.0
_LARGEST_EXPONENT = 1 << 16  # beyond it, every float has overflowed or vanished


def _function(name: str, cv: SpirvConverter, *operands: Value) -> Value:
    return cv.function(name, *operands)


def _clamp(greater: str, lesser: str, cv: SpirvConverter, value: Value, low: Value, high: Value) -> Value:
    return cv.like(llvm.INTRINSICS[lesser], cv.like(llvm.INTRINSICS[greater], value, low), high)


def _within(cv: SpirvConverter, clamp: str, value: Value, bound: float) -> Value:
    return _clamp(*_CLAMPS[clamp], cv, value, cv.constant(-bound, value.type), cv.constant(bound, value.type))


for _name, _ops in _FUNCTIONS.items():
    PATTERNS.formula(*_ops)(partial(_function, _name))
for _name, _ops in _EXTREMES.items():
    PATTERNS.formula(*_ops)(partial(as_one, llvm.INTRINSICS[_name]))
for _name, _pair in _CLAMPS.items():
    PATTERNS.formula(_name)(partial(_clamp, *_pair))


@PATTERNS.formula("GL.InverseSqrt", "CL.rsqrt")
def _inverse_root(cv: SpirvConverter, value: Value) -> Value:
    return cv.like(llvm.FDivOp, cv.constant(1.0, value.type), cv.function("sqrt", value))


@PATTERNS.formula("GL.Fract")
def _fraction(cv: SpirvConverter, value: Value) -> Value:
    return cv.like(llvm.FSubOp, value, cv.function("floor", value))


@PATTERNS.formula("GL.FSign")
def _float_sign(cv: SpirvConverter, value: Value) -> Value:
    return cv.select(cv.test("one", value, 0.0), cv.function("copysign", cv.constant(1.0, value.type), value), value)


@PATTERNS.formula("GL.SSign")
def _integer_sign(cv: SpirvConverter, value: Value) -> Value:
    return _within(cv, "GL.SClamp", value, 1)


@PATTERNS.formula("GL.SAbs", "CL.s_abs")
def _magnitude(cv: SpirvConverter, value: Value) -> Value:
    return cv.intrinsic("abs", (value,), value.type, {"is_int_min_poison": FALSE})


@PATTERNS.formula("GL.FMix")
def _weighted_blend(cv: SpirvConverter, x: Value, y: Value, weight: Value) -> Value:
    rest = cv.like(llvm.FSubOp, cv.constant(1.0, x.type), weight)
    return cv.like(llvm.FAddOp, cv.like(llvm.FMulOp, x, rest), cv.like(llvm.FMulOp, y, weight))


@PATTERNS.formula("CL.mix")
def _stepped_blend(cv: SpirvConverter, x: Value, y: Value, weight: Value) -> Value:
    return cv.like(llvm.FAddOp, x, cv.like(llvm.FMulOp, cv.like(llvm.FSubOp, y, x), weight))


@PATTERNS.formula("GL.FindILsb")
def _lowest_bit(cv: SpirvConverter, value: Value) -> Value:
    zeros = cv.intrinsic("cttz", (value,), value.type, {"is_zero_poison": FALSE})
    return cv.select(cv.test("ne", value, 0), zeros, -1)


@PATTERNS.formula("GL.FindUMsb")
def _highest_bit(cv: SpirvConverter, value: Value) -> Value:
    zeros = cv.intrinsic("ctlz", (value,), value.type, {"is_zero_poison": FALSE})
    return cv.like(llvm.SubOp, cv.constant(bit_width(value.type) - 1, value.type), zeros)


@PATTERNS.formula("GL.FindSMsb")
def _highest_signed_bit(cv: SpirvConverter, value: Value) -> Value:
    return _highest_bit(cv, cv.like(llvm.XOrOp, value, cv.arith(llvm.AShrOp, value, bit_width(value.type) - 1)))


@PATTERNS.formula("GL.Length")
def _length(cv: SpirvConverter, value: Value) -> Value:
    if isinstance(value.type, VectorType):
        return cv.function("sqrt", cv.dot(value, value))
    return cv.function("fabs", value)


@PATTERNS.formula("GL.Distance")
def _distance(cv: SpirvConverter, lhs: Value, rhs: Value) -> Value:
    return _length(cv, cv.like(llvm.FSubOp, lhs, rhs))


@PATTERNS.formula("GL.Normalize")
def _normalize(cv: SpirvConverter, value: Value) -> Value:
    return cv.like(llvm.FDivOp, value, cv.splat(_length(cv, value), value.type))


@PATTERNS.formula("GL.Cross")
def _cross(cv: SpirvConverter, lhs: Value, rhs: Value) -> Value:
    def term(first: Value, second: Value) -> Value:
        return cv.like(llvm.FMulOp, cv.shuffle(first, first, (1, 2, 0)), cv.shuffle(second, second, (2, 0, 1)))

    return cv.like(llvm.FSubOp, term(lhs, rhs), term(rhs, lhs))


@PATTERNS.formula("GL.Reflect")
def _reflect(cv: SpirvConverter, incident: Value, normal: Value) -> Value:
    scale = cv.splat(cv.arith(llvm.FMulOp, cv.dot(normal, incident), 2.0), normal.type)
    return cv.like(llvm.FSubOp, incident, cv.like(llvm.FMulOp, scale, normal))


@PATTERNS.formula("GL.Ldexp")
def _scale(cv: SpirvConverter, value: Value, exponent: Value) -> Value:
    if bit_width(exponent.type) > I32.width:
        exponent = _within(cv, "GL.SClamp", exponent, _LARGEST_EXPONENT)
    return cv.intrinsic("ldexp", (value, cv.resize(exponent, I32, is_signed=True)), value.type)


@PATTERNS.formula("GL.FrexpStruct")
def _split(cv: SpirvConverter, value: Value) -> Value:
    parts = cv.intrinsic("frexp", (value,), llvm.StructType((value.type, with_scalar(value.type, I32))))
    return cv.composite(cv.result_type(), [cv.extract(parts, 0), cv.extract(parts, 1)])


@PATTERNS.formula("GL.PackHalf2x16")
def _pack_halves(cv: SpirvConverter, value: Value) -> Value:
    return as_one(llvm.BitcastOp, cv, cv.cast(llvm.FPTruncOp, value, F16))


@PATTERNS.formula("GL.UnpackHalf2x16")
def _unpack_halves(cv: SpirvConverter, word: Value) -> Value:
    return cv.cast(llvm.FPExtOp, cv.value(llvm.BitcastOp, (word,), VectorType((2,), F16)), F32)


@PATTERNS.formula("GL.PackSnorm4x8")
def _pack_bytes(cv: SpirvConverter, value: Value) -> Value:
    scaled = cv.function("round", cv.arith(llvm.FMulOp, _within(cv, "GL.FClamp", value, 1.0), _SNORM_SCALE))
    return as_one(llvm.BitcastOp, cv, cv.cast(llvm.FPToSIOp, scaled, I8))


@PATTERNS.formula("GL.UnpackSnorm4x8")
def _unpack_bytes(cv: SpirvConverter, word: Value) -> Value:
    lanes = cv.cast(llvm.SIToFPOp, cv.value(llvm.BitcastOp, (word,), VectorType((4,), I8)), F32)
    return _within(cv, "GL.FClamp", cv.arith(llvm.FDivOp, lanes, _SNORM_SCALE), 1.0)
