"""The GLSL.std.450 (`spirv.GL`) and OpenCL.std (`spirv.CL`) instruction sets."""

from __future__ import annotations

from lowerdeck.dialects.spirv.arithmetic import FloatBinary, FloatUnary, IntegerBinary, IntegerUnary, Unary
from lowerdeck.dialects.spirv.base import Pure, lane_of, rows
from lowerdeck.dialects.spirv.types import (
    FLOATS,
    INTEGER,
    INTEGERS,
    NARROW_FLOATS,
    POINTER,
    VALUE,
    WORD,
    WORDS,
    StructType,
    lanes,
)
from lowerdeck.ir.constraints import same_as
from lowerdeck.ir.fields import Operand, Operands, Result
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import F32, I32, VectorType, scalar_of
from lowerdeck.syntax.op import Op

_CONVERTING = "attr-dict $operand : type($operand) -> type($result)"


class NarrowFloatUnary(Unary):
    operand = Operand(NARROW_FLOATS)


class WordUnary(Unary):
    operand = Operand(WORDS)

    def verify_strictly(self, symbols: SymbolTables) -> None:
        if scalar_of(self.operand.type) is not I32:
            raise self.error(f"needs signless i32, not {self.operand.type}")


class Ternary(Pure):
    x = Operand()
    y = Operand(same_as("x"))
    z = Operand(same_as("x"))
    result = Result(same_as("x"))
    format = "$x , $y , $z attr-dict : type($x)"


class FloatTernary(Ternary):
    x = Operand(FLOATS)


class IntegerTernary(Ternary):
    x = Operand(INTEGERS)


_TRANSCENDENTAL = {
    "Sin": "The sine.",
    "Cos": "The cosine.",
    "Tan": "The tangent.",
    "Asin": "The arc sine.",
    "Acos": "The arc cosine.",
    "Atan": "The arc tangent.",
    "Sinh": "The hyperbolic sine.",
    "Cosh": "The hyperbolic cosine.",
    "Tanh": "The hyperbolic tangent.",
    "Asinh": "The inverse hyperbolic sine.",
    "Acosh": "The inverse hyperbolic cosine.",
    "Atanh": "The inverse hyperbolic tangent.",
    "Exp": "e to a power.",
    "Log": "The natural logarithm.",
}
_EXACT = {
    "FAbs": "The magnitude of a float.",
    "Ceil": "Rounds up to a whole number.",
    "Floor": "Rounds down to a whole number.",
    "Round": "The nearest whole number, a half going away from zero.",
    "Sqrt": "The square root.",
}


def _in_both(gl: type[Op], cl: type[Op], summaries: dict[str, str]) -> None:
    rows(gl, {f"GL.{name}": summary for name, summary in summaries.items()})
    rows(cl, {f"CL.{name.lower()}": summary for name, summary in summaries.items()})


_in_both(NarrowFloatUnary, FloatUnary, _TRANSCENDENTAL)
_in_both(FloatUnary, FloatUnary, _EXACT)
_in_both(FloatBinary, FloatBinary, {"FMax": "The greater float.", "FMin": "The lesser float."})
_in_both(FloatTernary, FloatTernary, {"Fma": "x * y + z, rounded once."})
rows(NarrowFloatUnary, {"GL.Exp2": "Two to a power.", "GL.Log2": "The logarithm to base two."})
rows(
    FloatUnary,
    {
        **dict.fromkeys(("GL.RoundEven", "CL.rint"), "The nearest whole number, a half going to the even one."),
        **dict.fromkeys(("GL.InverseSqrt", "CL.rsqrt"), "One over the square root."),
        "GL.FSign": "1, 0 or -1, as a float is above, at or below zero.",
        "GL.Fract": "How far a float lies above its floor.",
        "GL.Normalize": "A vector in the same direction, of length one.",
        "CL.erf": "The error function.",
    },
)
rows(
    FloatBinary,
    {
        "CL.pow": "A float to a power.",
        "CL.atan2": "The angle of the point (rhs, lhs).",
        "GL.Reflect": "A direction reflected in a surface with a unit normal.",
    },
)
rows(FloatTernary, {"GL.FClamp": "The float x, held between y and z.", "CL.mix": "The blend x + (y - x) * z."})
rows(
    IntegerUnary,
    {
        **dict.fromkeys(("GL.SAbs", "CL.s_abs"), "The magnitude of a signed integer."),
        "GL.SSign": "1, 0 or -1, as an integer is above, at or below zero.",
        "GL.FindILsb": "The position of the lowest set bit, or -1.",
    },
)
rows(
    WordUnary,
    {
        "GL.FindUMsb": "The position of the highest set bit, or -1.",
        "GL.FindSMsb": "The position of the highest bit that differs from the sign, or -1.",
    },
)
rows(
    IntegerBinary,
    {
        **dict.fromkeys(("GL.SMax", "CL.s_max"), "The greater signed integer."),
        **dict.fromkeys(("GL.SMin", "CL.s_min"), "The lesser signed integer."),
        **dict.fromkeys(("GL.UMax", "CL.u_max"), "The greater unsigned integer."),
        **dict.fromkeys(("GL.UMin", "CL.u_min"), "The lesser unsigned integer."),
    },
)
rows(
    IntegerTernary,
    {"GL.SClamp": "The signed x, held between y and z.", "GL.UClamp": "The unsigned x, held between y and z."},
)


class PowOp(FloatBinary, name="spirv.GL.Pow"):
    """A float to a power."""

    lhs = Operand(NARROW_FLOATS)


class CrossOp(FloatBinary, name="spirv.GL.Cross"):
    """The cross product."""

    def verify(self) -> None:
        if lanes(self.lhs.type) != 3:
            raise self.error(f"takes vectors of three lanes, not {self.lhs.type}")


class FMixOp(FloatTernary, name="spirv.GL.FMix"):
    """The blend x * (1 - z) + y * z."""

    format = "attr-dict $x : type($x) , $y : type($y) , $z : type($z) -> type($result)"


class LengthOp(FloatUnary, name="spirv.GL.Length"):
    """The Euclidean length of a vector."""

    result = Result(lane_of("operand"))
    format = "$operand attr-dict : type($operand) -> type($result)"


class DistanceOp(FloatBinary, name="spirv.GL.Distance"):
    """The Euclidean distance between two points."""

    result = Result(lane_of("lhs"))
    format = "$lhs , $rhs attr-dict : type($lhs) , type($rhs) -> type($result)"


class LdexpOp(FloatBinary, name="spirv.GL.Ldexp"):
    """A float times two to an integer power."""

    rhs = Operand(INTEGERS)
    format = "attr-dict $lhs : type($lhs) , $rhs : type($rhs) -> type($result)"

    def verify(self) -> None:
        self.verify_same_lanes(self.lhs.type, self.rhs.type)


class FrexpStructOp(FloatUnary, name="spirv.GL.FrexpStruct"):
    """Splits a float into a significand and a power of two."""

    result = Result()
    format = _CONVERTING

    def verify(self) -> None:
        members = self.result.type.members if isinstance(self.result.type, StructType) else ()
        if len(members) != 2 or members[0] is not self.operand.type or not WORDS.accepts(members[1]):
            raise self.error(f"gives a struct of {self.operand.type} and 32-bit integers, not {self.result.type}")
        self.verify_same_lanes(*members)


class PackHalfOp(Unary, name="spirv.GL.PackHalf2x16"):
    """Two floats as halves in one integer."""

    operand = Operand(VectorType((2,), F32))
    result = Result(WORD)
    format = _CONVERTING


class PackSnormOp(Unary, name="spirv.GL.PackSnorm4x8"):
    """Four floats from -1 to 1 as signed bytes in one integer."""

    operand = Operand(VectorType((4,), F32))
    result = Result(WORD)
    format = _CONVERTING


class UnpackHalfOp(Unary, name="spirv.GL.UnpackHalf2x16"):
    """The two halves in an integer, as floats."""

    operand = Operand(WORD)
    result = Result(VectorType((2,), F32))
    format = _CONVERTING


class UnpackSnormOp(Unary, name="spirv.GL.UnpackSnorm4x8"):
    """The four signed bytes in an integer, as floats from -1 to 1."""

    operand = Operand(WORD)
    result = Result(VectorType((4,), F32))
    format = _CONVERTING


class PrintfOp(Op, name="spirv.CL.printf"):
    """Prints values by a format."""

    template = Operand(POINTER)
    arguments = Operands(VALUE)
    result = Result(INTEGER)
    format = "$template $arguments attr-dict : type($template) (? , type($arguments) ?) -> type($result)"
