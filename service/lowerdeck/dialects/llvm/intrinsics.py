"""The families of `llvm.intr.*` ops: their fields, their syntax, and how LLVM names them."""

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
from lowerdeck.syntax.op import Op

_CALL = "( $value ) attr-dict : functional-type(operands,results)"


class Intrinsic(Op):
    """A call of `llvm.<name>` on the operands, followed by the attributes that `immediates` names.

    `overloads` are the operands (-1: the result) whose types complete the name. With None, LLVM works them out.
    """

    immediates: ClassVar[tuple[str, ...]] = ()
    overloads: ClassVar[tuple[int, ...] | None] = (0,)
    effects = Effect.NONE


class Unary(Intrinsic):
    value = Operand(INTEGERS)
    result = Result(same_as("value"))
    format: ClassVar[FormatSpec | None] = _CALL


class Binary(Unary):
    second = Operand(same_as("value"))
    format: ClassVar[FormatSpec | None] = _CALL.replace("$value", "$value , $second")


class Ternary(Binary):
    third = Operand(same_as("value"))
    format = _CALL.replace("$value", "$value , $second , $third")


class FloatUnary(Unary, WithFastMath):
    value = Operand(FLOATS)


class FloatBinary(Binary, WithFastMath):
    value = Operand(FLOATS)


class FloatTernary(Ternary, WithFastMath):
    value = Operand(FLOATS)


class FloatAndInteger(FloatBinary):
    second = Operand(INTEGERS)
    overloads = (0, 1)


class FloatToStruct(FloatUnary):
    result = Result(VALUE)
    overloads = None


class RoundToInteger(Unary):
    value = Operand(FLOATS)
    result = Result(INTEGERS)
    overloads = (-1, 0)


class ThreeWay(Binary):
    result = Result(INTEGERS)
    overloads = (-1, 0)


class CountZeros(Unary):
    is_zero_poison = Attr(BOOLEAN)
    format, immediates = None, ("is_zero_poison",)


class Abs(Unary):
    is_int_min_poison = Attr(BOOLEAN)
    format, immediates = None, ("is_int_min_poison",)


class FloatClass(Intrinsic):
    value = Operand(FLOATS)
    bit = Attr(I32_ATTR)
    result = Result(bool_like("value"))
    immediates = ("bit",)


class Checked(Binary):
    result = Result(Derived("value", lambda t: StructType((t, with_scalar(t, I1))), "a struct of the value and a flag"))
    format = None


class Expect(Binary):
    format = "$value , $second attr-dict : type($value)"


class Reduction(Intrinsic):
    value = Operand(VECTOR)
    result = Result(element_of("value"))


class FloatReduction(Reduction, WithFastMath):
    format = _CALL


class OrderedReduction(Intrinsic, WithFastMath):
    start = Operand(ANY_FLOAT)
    value = Operand(VECTOR)
    result = Result(element_of("value"))
    overloads = (1,)


class Unchecked(Intrinsic):
    """LLVM checks the types."""

    inputs = Operands(VALUE)
    result = Result(VALUE)
    overloads = None


class Generator(Intrinsic):
    result = Result(VALUE)
    format = "attr-dict : type($result)"
    overloads = (-1,)


class LaneMask(Binary):
    result = Result(BOOLEANS)
    format = "$value , $second attr-dict : type($value) , type($second) to type($result)"
    overloads = (-1, 0)


class Subvector(Intrinsic):
    value = Operand(VECTOR)
    pos = Attr(I64_ATTR)
    result = Result(VECTOR)
    format, immediates = "$value [ $pos ] attr-dict : type($result) from type($value)", ("pos",)
    overloads: ClassVar[tuple[int, ...] | None] = (-1, 0)


class InsertSubvector(Subvector):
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


class Effectful(Intrinsic):
    effects = Effect.UNKNOWN


class Trap(Effectful):
    format = "attr-dict"
    overloads = ()


class Assume(Effectful):
    condition = Operand(I1)
    op_bundle_sizes = Attr(I32_ARRAY, default=())
    format = "$condition : type($condition) attr-dict"
    overloads = ()


class OnPointer(Effectful):
    address = Operand(POINTER)
    format: ClassVar[FormatSpec | None] = "$address attr-dict : type($address)"


class StackSave(Effectful):
    result = Result(POINTER)
    format = Generator.format
    overloads = (-1,)


class Prefetch(OnPointer):
    rw = Attr(I32_ATTR)
    hint = Attr(I32_ATTR)
    cache = Attr(I32_ATTR)
    format, immediates = None, ("rw", "hint", "cache")


class Transfer(Effectful):
    destination = Operand(POINTER, Effect.WRITE)
    source = Operand(POINTER, Effect.READ)
    size = Operand(SIGNLESS_INTEGER)
    volatile = Attr(BOOLEAN, key="isVolatile")
    arg_attrs = OptionalAttr(ArrayOf(DICTIONARY))
    immediates = ("isVolatile",)
    overloads: ClassVar[tuple[int, ...] | None] = (0, 1, 2)


class Fill(Transfer):
    source = Operand(I8)
    overloads = (0, 2)


class MaskedAccess(Effectful):
    """`alignment` goes on the operand `address`."""

    alignment = Attr(I32_ATTR)


class MaskedLoad(MaskedAccess):
    address = Operand(POINTERS, Effect.READ)
    mask = Operand(BOOLEANS)
    pass_through = OptionalOperand(VECTOR)
    nontemporal = Attr(FLAG, default=False)
    result = Result(VECTOR)
    format = "$address , $mask (? , $pass_through ?) attr-dict : functional-type(operands,results)"
    overloads = (-1, 0)


class MaskedStore(MaskedAccess):
    value = Operand(VECTOR)
    address = Operand(POINTERS, Effect.WRITE)
    mask = Operand(bool_like("value"))
    format = "$value , $address , $mask attr-dict : type($value) , type($mask) into type($address)"
    overloads = (0, 1)


class Predicate(Intrinsic):
    value = Operand(VALUE)
    result = Result(I1)


class SamePointer(Intrinsic):
    value = Operand(POINTER)
    result = Result(same_as("value"))
    format = "$value attr-dict : type($value)"
    effects = Effect.UNKNOWN


class PointerMask(Binary):
    value = Operand(POINTERS)
    second = Operand(INTEGERS)
    format = "$value , $second attr-dict : functional-type(operands,results)"
    overloads = (0, 1)


class CopyList(Effectful):
    destination = Operand(POINTER, Effect.WRITE)
    source = Operand(POINTER, Effect.READ)
    format = "$source to $destination attr-dict : type($destination) , type($source)"


class InlineTransfer(Effectful):
    destination = Operand(POINTER, Effect.WRITE)
    source = Operand(VALUE, Effect.READ)
    size = Attr(I64_ATTR, key="len")
    volatile = Attr(BOOLEAN, key="isVolatile")
    arg_attrs = OptionalAttr(ArrayOf(DICTIONARY))
    immediates, overloads = ("len", "isVolatile"), None


class Transpose(Unchecked):
    rows = Attr(I32_ATTR)
    columns = Attr(I32_ATTR)
    format = "$inputs attr-dict : type($inputs) into type($result)"
    immediates = ("rows", "columns")


class MatrixProduct(Unchecked):
    lhs_rows = Attr(I32_ATTR)
    lhs_columns = Attr(I32_ATTR)
    rhs_columns = Attr(I32_ATTR)
    format = "$inputs attr-dict : functional-type(operands,results)"
    immediates = ("lhs_rows", "lhs_columns", "rhs_columns")


class MatrixAccess(Effectful):
    """The stride is the number of elements from one column's start to the next."""

    is_volatile = Attr(BOOLEAN, key="isVolatile")
    rows = Attr(I32_ATTR)
    columns = Attr(I32_ATTR)
    immediates = ("isVolatile", "rows", "columns")
    overloads = None


class MatrixLoad(MatrixAccess):
    address = Operand(POINTER, Effect.READ)
    stride = Operand(INTEGERS)
    result = Result(VECTOR)
    format = "$address , < stride = $stride > attr-dict : type($result) from type($address) stride type($stride)"


class MatrixStore(MatrixAccess):
    matrix = Operand(VECTOR)
    address = Operand(POINTER, Effect.WRITE)
    stride = Operand(INTEGERS)
    format = (
        "$matrix , $address , < stride = $stride > attr-dict : type($matrix) to type($address) stride type($stride)"
    )


class UncheckedStore(Effectful):
    inputs = Operands(VALUE, Effect.WRITE)
    overloads = None


class UncheckedLoad(Unchecked, Effectful):
    pass


class Compress(Effectful):
    value = Operand(VECTOR)
    address = Operand(POINTER, Effect.WRITE)
    mask = Operand(bool_like("value"))
