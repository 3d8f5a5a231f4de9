"""One element, with its signedness."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from lowerdeck.dialects import arith
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import NO_ATTRS, Attrs, Operation, Value
from lowerdeck.ir.types import F32, I1, INDEX, ComplexType, FloatType, IntegerType, bit_width
from lowerdeck.passes.conversion.arrays.operators import Operators
from lowerdeck.syntax.registry import OPS

Kind = Literal["boolean", "signed", "unsigned", "float", "complex"]
Number = bool | int | float | complex
# The name of an op whose result has the type of its operands, or a formula.
Definition = str | Callable[..., "Scalar"] | None


def kind_of(dtype: Type) -> Kind:
    """A signless integer counts as signed, and so does an index."""
    if isinstance(dtype, IntegerType):
        return "boolean" if dtype is I1 else "unsigned" if dtype.signedness == "unsigned" else "signed"
    return "float" if isinstance(dtype, FloatType) else "complex" if isinstance(dtype, ComplexType) else "signed"


def signless(dtype: Type) -> Type:
    return IntegerType(dtype.width) if isinstance(dtype, IntegerType) else dtype


class Function(NamedTuple):
    """A row of the table: how to compute it on each kind of element. `integer` serves for signed and unsigned."""

    boolean: Definition = None
    integer: Definition = None
    unsigned: Definition = None
    float: Definition = None
    complex: Definition = None
    keeps_narrow_floats: bool = False  # otherwise a float narrower than f32 is computed in f32 and rounded once

    def on(self, kind: Kind) -> Definition:
        if kind in ("signed", "unsigned"):
            return (self.unsigned if kind == "unsigned" else None) or self.integer
        definition: Definition = getattr(self, kind)
        return definition


FUNCTIONS: dict[str, Function] = {}
_RIGHT_IDENTITIES = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


@dataclass(frozen=True, eq=False)
class Scalar(Operators):
    builder: Builder
    value: Value
    dtype: Type

    @staticmethod
    def constant(builder: Builder, number: Number, dtype: Type) -> Scalar:
        if isinstance(dtype, ComplexType):
            parts = [Scalar.constant(builder, part, dtype.element) for part in (number.real, number.imag)]
            return parts[0].call("complex", parts[1])
        assert not isinstance(number, complex)
        return Scalar(builder, arith.constant(builder, number, signless(dtype)), dtype)

    @property
    def kind(self) -> Kind:
        return kind_of(self.dtype)

    @property
    def width(self) -> int:
        return bit_width(self.dtype)

    def like(self, other: Scalar | Number) -> Scalar:
        """A number as a constant of this dtype."""
        return other if isinstance(other, Scalar) else Scalar.constant(self.builder, other, self.dtype)

    def emit(
        self, op: str | type[Operation], *others: Scalar, dtype: Type | None = None, attrs: Attrs = NO_ATTRS
    ) -> Scalar:
        """One op, with this as its first operand. The result has this dtype unless another is given."""
        dtype, operands = dtype or self.dtype, [self.value, *(other.value for other in others)]
        value = self.builder.value(OPS[op] if isinstance(op, str) else op, operands, signless(dtype), attrs)
        return Scalar(self.builder, value, dtype)

    def apply(self, name: str, *operands: Any) -> Scalar:
        if self.dtype is INDEX and _is_identity(name, operands[-1]):
            return self
        function = FUNCTIONS[name]
        first, *others = [self.like(operand) for operand in operands]
        if first.kind == "float" and first.width < F32.width and not function.keeps_narrow_floats:
            wide = [each.astype(F32) if each.dtype is first.dtype else each for each in (first, *others)]
            result = wide[0].apply(name, *wide)
            return result.astype(first.dtype) if result.dtype is F32 else result
        definition = function.on(first.kind)
        if definition is None:
            message = f"'{name}' is not defined on {first.dtype}"
            raise CompileError("unsupported_type", message, self.builder.loc, hint="convert the operands first")
        return first.emit(definition, *others) if isinstance(definition, str) else definition(first, *others)

    def astype(self, dtype: Type) -> Scalar:
        """The nearest value. A float is truncated and saturated to an integer, NaN to 0; an integer wraps."""
        return self if dtype is self.dtype else CONVERSIONS[self.kind, kind_of(dtype)](self, dtype)

    def view(self, dtype: Type) -> Scalar:
        """The same bits, as a type of the same width."""
        if signless(dtype) is self.value.type:
            return Scalar(self.builder, self.value, dtype)
        return self.emit(arith.BitcastOp, dtype=dtype)

    @property
    def bits(self) -> Scalar:
        return self.view(IntegerType(self.width, "unsigned"))


CONVERSIONS: dict[tuple[Kind, Kind], Callable[[Scalar, Any], Scalar]] = {}


def _is_identity(name: str, last_operand: object) -> bool:
    return isinstance(last_operand, int) and last_operand == _RIGHT_IDENTITIES.get(name)


def where(condition: Scalar, if_true: Scalar | Number, if_false: Scalar | Number) -> Scalar:
    """One of the two must be a `Scalar`, which gives the dtype."""
    model = if_true if isinstance(if_true, Scalar) else if_false
    assert isinstance(model, Scalar)
    return condition.emit(arith.SelectOp, model.like(if_true), model.like(if_false), dtype=model.dtype)
