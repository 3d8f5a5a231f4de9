"""The `llvm.intr.*` ops. Each is a row: a family, a name and a summary."""

from __future__ import annotations

from typing import ClassVar

from lowerdeck.dialects.llvm.arithmetic import WithFastMath
from lowerdeck.dialects.llvm.attributes import EXCEPTION_BEHAVIOR, ROUNDING
from lowerdeck.dialects.llvm.types import BOOLEANS, FLOATS, INTEGERS, POINTER, POINTERS, VALUE, VECTOR, StructType
from lowerdeck.ir.constraints import ANY_FLOAT, SIGNLESS_INTEGER, Derived, bool_like, element_of, same_as
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, OptionalOperand, Result
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.types import I1, I8, with_scalar
from lowerdeck.syntax.formats import FormatSpec
from lowerdeck.syntax.kinds import BOOLEAN, DICTIONARY, FLAG, I32_ARRAY, I32_ATTR, I64_ATTR, ArrayOf
from lowerdeck.syntax.op import Op, define

_CALL = "( $value ) attr-dict : functional-type(operands,results)"


class Intrinsic(Op):
    """A call of `llvm.<name>` on the operands, followed by the attributes that `immediates` names.

    `overloads` are the operands (-1: the result) whose types complete the name. With None, LLVM works them out.
    """

    immediates: ClassVar[tuple[str, ...]] = ()
    overloads: ClassVar[tuple[int, ...] | None] = (0,)
    effects = Effect.NONE


class _Unary(Intrinsic):
    value = Operand(INTEGERS)
    result = Result(same_as("value"))
    format: ClassVar[FormatSpec | None] = _CALL


class _Binary(_Unary):
    second = Operand(same_as("value"))
    format: ClassVar[FormatSpec | None] = _CALL.replace("$value", "$value , $second")


class _Ternary(_Binary):
    third = Operand(same_as("value"))
    format = _CALL.replace("$value", "$value , $second , $third")


class _FloatUnary(_Unary, WithFastMath):
    value = Operand(FLOATS)


class _FloatBinary(_Binary, WithFastMath):
    value = Operand(FLOATS)


class _FloatTernary(_Ternary, WithFastMath):
    value = Operand(FLOATS)


class _FloatAndInteger(_FloatBinary):
    second = Operand(INTEGERS)
    overloads = (0, 1)


class _FloatToStruct(_FloatUnary):
    result = Result(VALUE)
    overloads = None


class _RoundToInteger(_Unary):
    value = Operand(FLOATS)
    result = Result(INTEGERS)
    overloads = (-1, 0)


class _ThreeWay(_Binary):
    result = Result(INTEGERS)
    overloads = (-1, 0)


class _CountZeros(_Unary):
    is_zero_poison = Attr(BOOLEAN)
    format, immediates = None, ("is_zero_poison",)


class _Abs(_Unary):
    is_int_min_poison = Attr(BOOLEAN)
    format, immediates = None, ("is_int_min_poison",)


class _FloatClass(Intrinsic):
    value = Operand(FLOATS)
    bit = Attr(I32_ATTR)
    result = Result(bool_like("value"))
    immediates = ("bit",)


class _Checked(_Binary):
    result = Result(Derived("value", lambda t: StructType((t, with_scalar(t, I1))), "a struct of the value and a flag"))
    format = None


class _Expect(_Binary):
    format = "$value , $second attr-dict : type($value)"


class _Reduction(Intrinsic):
    value = Operand(VECTOR)
    result = Result(element_of("value"))


class _FloatReduction(_Reduction, WithFastMath):
    format = _CALL


class _OrderedReduction(Intrinsic, WithFastMath):
    start = Operand(ANY_FLOAT)
    value = Operand(VECTOR)
    result = Result(element_of("value"))
    overloads = (1,)


class _Any(Intrinsic):
    """LLVM checks the types."""

    inputs = Operands(VALUE)
    result = Result(VALUE)
    overloads = None


class _Generator(Intrinsic):
    result = Result(VALUE)
    format = "attr-dict : type($result)"
    overloads = (-1,)


class _LaneMask(_Binary):
    result = Result(BOOLEANS)
    format = "$value , $second attr-dict : type($value) , type($second) to type($result)"
    overloads = (-1, 0)


class _Subvector(Intrinsic):
    value = Operand(VECTOR)
    pos = Attr(I64_ATTR)
    result = Result(VECTOR)
    format, immediates = "$value [ $pos ] attr-dict : type($result) from type($value)", ("pos",)
    overloads: ClassVar[tuple[int, ...] | None] = (-1, 0)


class _InsertSubvector(_Subvector):
    part = Operand(VECTOR)
    result = Result(same_as("value"))
    format = "$part , $value [ $pos ] attr-dict : type($part) into type($value)"
    overloads = (0, 1)


class ConstrainedTruncation(Intrinsic):
    value = Operand(FLOATS)
    rounding_mode = Attr(ROUNDING, key="roundingmode")
    exception_behavior = Attr(EXCEPTION_BEHAVIOR, key="fpExceptionBehavior")
    result = Result(FLOATS)
    format = "$value $rounding_mode $exception_behavior attr-dict : type($value) to type($result)"
    overloads = (-1, 0)


class _Effectful(Intrinsic):
    effects = Effect.UNKNOWN


class _Trap(_Effectful):
    format = "attr-dict"
    overloads = ()


class _Assume(_Effectful):
    condition = Operand(I1)
    op_bundle_sizes = Attr(I32_ARRAY, default=())
    format = "$condition : type($condition) attr-dict"
    overloads = ()


class _OnPointer(_Effectful):
    address = Operand(POINTER)
    format: ClassVar[FormatSpec | None] = "$address attr-dict : type($address)"


class _StackSave(_Effectful):
    result = Result(POINTER)
    format = _Generator.format
    overloads = (-1,)


class _Prefetch(_OnPointer):
    rw = Attr(I32_ATTR)
    hint = Attr(I32_ATTR)
    cache = Attr(I32_ATTR)
    format, immediates = None, ("rw", "hint", "cache")


class _Transfer(_Effectful):
    destination = Operand(POINTER)
    source = Operand(POINTER)
    size = Operand(SIGNLESS_INTEGER)
    volatile = Attr(BOOLEAN, key="isVolatile")
    arg_attrs = OptionalAttr(ArrayOf(DICTIONARY))
    immediates = ("isVolatile",)
    overloads: ClassVar[tuple[int, ...] | None] = (0, 1, 2)


class _Fill(_Transfer):
    source = Operand(I8)
    overloads = (0, 2)


class MaskedAccess(_Effectful):
    """`alignment` goes on the operand `address`."""

    alignment = Attr(I32_ATTR)


class MaskedLoad(MaskedAccess):
    address = Operand(POINTERS)
    mask = Operand(BOOLEANS)
    pass_through = OptionalOperand(VECTOR)
    nontemporal = Attr(FLAG, default=False)
    result = Result(VECTOR)
    format = "$address , $mask (? , $pass_through ?) attr-dict : functional-type(operands,results)"
    overloads = (-1, 0)


class _MaskedStore(MaskedAccess):
    value = Operand(VECTOR)
    address = Operand(POINTERS)
    mask = Operand(bool_like("value"))
    format = "$value , $address , $mask attr-dict : type($value) , type($mask) into type($address)"
    overloads = (0, 1)


class _Expand(_Any, _Effectful):
    pass


class _Compress(_Effectful):
    value = Operand(VECTOR)
    address = Operand(POINTER)
    mask = Operand(bool_like("value"))


_ROWS: list[tuple[type[Intrinsic], str, str]] = [
    (_FloatUnary, "sin cos tan asin acos atan sinh cosh tanh exp exp2 exp10 log log2 log10 sqrt", "The function {}."),
    (_FloatUnary, "ceil floor trunc round roundeven rint nearbyint", "Rounds to a whole number, as C's {} does."),
    (_FloatUnary, "fabs", "A float's magnitude."),
    (_FloatBinary, "pow atan2 copysign", "The function {}."),
    (_FloatBinary, "maxnum minnum", "The extreme of two floats; a NaN loses."),
    (_FloatBinary, "maximum minimum", "The extreme of two floats; a NaN wins."),
    (_FloatTernary, "fma", "Multiplies and adds, rounding once."),
    (_FloatTernary, "fmuladd", "Multiplies and adds, rounding once or twice."),
    (_FloatAndInteger, "powi", "A float to an integer power."),
    (_FloatAndInteger, "ldexp", "A float times a power of two."),
    (_FloatToStruct, "frexp sincos", "Both results of {}, as a struct."),
    (_RoundToInteger, "lround llround lrint llrint", "Rounds to an integer, as C's {} does."),
    (_FloatClass, "is.fpclass", "Whether a float is in any of a set of classes."),
    (ConstrainedTruncation, "experimental.constrained.fptrunc", "Narrows a float with a given rounding."),
    (_Unary, "bitreverse", "Reverses the bits."),
    (_Unary, "bswap", "Reverses the bytes."),
    (_Unary, "ctpop", "Counts the set bits."),
    (_CountZeros, "ctlz cttz", "Counts the zeros at one end."),
    (_Abs, "abs", "An integer's magnitude."),
    (_Binary, "smax smin umax umin", "The extreme of two integers."),
    (_Binary, "sadd.sat uadd.sat ssub.sat usub.sat sshl.sat ushl.sat", "Arithmetic that stops at the type's limits."),
    (_Ternary, "fshl fshr", "Shifts two integers as one."),
    (_ThreeWay, "scmp ucmp", "Compares to -1, 0 or 1."),
    (
        _Checked,
        " ".join(f"{sign}{name}.with.overflow" for sign in "su" for name in ("add", "sub", "mul")),
        "The wrapped result, and whether it overflowed.",
    ),
    (_Expect, "expect", "A value, with a hint of what it will be."),
    (_Assume, "assume", "Tells the optimiser that a condition holds."),
    (_Trap, "trap debugtrap", "Stops the program."),
    (_StackSave, "stacksave", "The state of the stack."),
    (_OnPointer, "stackrestore", "Frees what was put on the stack since a stacksave."),
    (_OnPointer, "lifetime.start lifetime.end", "Marks when a stack slot is in use."),
    (_OnPointer, "vastart vaend", "Starts or ends the reading of variadic arguments."),
    (_Prefetch, "prefetch", "Hints that memory will be used."),
    (_Transfer, "memcpy memmove", "Copies bytes, as C's {} does."),
    (_Fill, "memset", "Fills bytes."),
    (_Any, "threadlocal.address", "This thread's copy of a global."),
    (_Any, "vector.interleave2 vector.deinterleave2", "Zips or unzips the lanes of two vectors."),
    (_Generator, "stepvector", "The vector 0, 1, 2 and so on."),
    (_LaneMask, "get.active.lane.mask", "Which lanes, counted from a base, are below a bound."),
    (_Subvector, "vector.extract", "A run of lanes."),
    (_InsertSubvector, "vector.insert", "A vector with a run of lanes replaced."),
    (
        _Reduction,
        " ".join(
            f"vector.reduce.{name}" for name in ("add", "mul", "and", "or", "xor", "smax", "smin", "umax", "umin")
        ),
        "Combines all the lanes.",
    ),
    (
        _FloatReduction,
        " ".join(f"vector.reduce.{name}" for name in ("fmax", "fmin", "fmaximum", "fminimum")),
        "The extreme lane.",
    ),
    (_OrderedReduction, "vector.reduce.fadd vector.reduce.fmul", "Combines all the lanes, in order."),
    (MaskedLoad, "masked.load masked.gather", "Reads the lanes that a mask selects."),
    (_MaskedStore, "masked.store masked.scatter", "Writes the lanes that a mask selects."),
    (_Expand, "masked.expandload", "Reads consecutive elements into the lanes that a mask selects."),
    (_Compress, "masked.compressstore", "Writes the lanes that a mask selects to consecutive elements."),
]

INTRINSICS: dict[str, type[Intrinsic]] = {
    name: define(family, f"llvm.intr.{name}", summary.format(name))
    for family, names, summary in _ROWS
    for name in names.split()
}
