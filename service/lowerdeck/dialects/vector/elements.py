"""The ops that make vectors from elements, and take them apart."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowerdeck.dialects.mixed import DYNAMIC, Mixed, MixedList, mixed, split_mixed, verify_mixed
from lowerdeck.dialects.semantics.constants import Constants, filled, splat_of
from lowerdeck.dialects.ub import POISON
from lowerdeck.dialects.vector.base import Pure, reject_unsupported, shape_of, shaped, verify_same_element, verify_type
from lowerdeck.ir.attributes import ScalarAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.constraints import ANY_VECTOR, Constraint, element_of, same_as
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import LimitExceeded, count
from lowerdeck.ir.fields import Attr, Operand, Operands, Result, Results
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Folded, Operation, Value
from lowerdeck.ir.types import INDEX, VectorType, scalar_of
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import I64_ARRAY
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

POISON_INDEX = -1
MAX_ELEMENTS = 1 << 16  # of a vector that is taken apart or rearranged

_POSITION = MixedList("dynamic_position", "static_position")


class BroadcastOp(Pure, name="vector.broadcast"):
    """Repeats a scalar or a vector along new leading dimensions, and along those of size 1."""

    source = Operand()
    result = Result(ANY_VECTOR)
    format = "$source attr-dict : type($source) to type($result)"

    def verify_shapes(self) -> None:
        verify_same_element(self, self.source, self.result)
        source, result = shape_of(self.source), shape_of(self.result)
        if len(source) > len(result) or any(a not in (1, b) for a, b in zip(source[::-1], result[::-1], strict=False)):
            hint = "each dimension of the source is 1, or equals the result's, counted from the last"
            raise self.error(f"cannot stretch {self.source.type} to {self.result.type}", hint=hint)

    def fold(self, constants: Constants) -> Folded:
        return fold_rearrangement(self, constants, is_identity=self.source.type is self.result.type)


def fold_rearrangement(op: Operation, constants: Constants, *, is_identity: bool) -> Folded:
    """For an op whose result holds only elements of its first operand."""
    if is_identity:
        return op.operands[0]
    if constants[0] is POISON:
        return POISON
    splat = splat_of(constants[0])
    return None if splat is None else filled(splat.raw, op.results[0].type)


class _Positioned(Pure):
    static_position = Attr(I64_ARRAY)

    @property
    def position(self) -> list[Mixed]:
        return mixed(self.static_position, self.operands[len(self.signature.operands) - 1 :])

    def verify_position(self, whole: Value, part: Value, dynamic: Sequence[Value]) -> None:
        static, shape, element = self.static_position, shape_of(whole), scalar_of(whole.type)
        verify_mixed(self, "position", static, dynamic)
        if len(static) > len(shape):
            raise self.error(f"has {count(len(static), 'position')}, but {whole.type} has rank {len(shape)}")
        for index, size in zip(static, shape, strict=False):
            if index != DYNAMIC and not POISON_INDEX <= index < size:
                raise self.error(f"has the position {index} in a dimension of size {size}")
        verify_type(self, "a part", part.type, *self.part_types(shape[len(static) :], element))

    @staticmethod
    def part_types(shape: tuple[int, ...], element: Type) -> tuple[Type, ...]:
        """A single element may also be held in a vector."""
        return (shaped(shape, element),) if shape else (element, VectorType((), element), VectorType((1,), element))


class ExtractOp(_Positioned, name="vector.extract"):
    """The element, or the vector of lower rank, at a position."""

    source = Operand(ANY_VECTOR)
    dynamic_position = Operands(INDEX)
    result = Result()
    format = ("$source", _POSITION, "attr-dict : type($result) from type($source)")

    def verify_shapes(self) -> None:
        self.verify_position(self.source, self.result, self.dynamic_position)

    def fold(self, constants: Constants) -> Folded:
        static, source, type = self.static_position, self.source.op, self.result.type
        if POISON_INDEX in static:
            return POISON
        if isinstance(source, BroadcastOp) and source.source.type is type and not shape_of(self.result):
            return source.source
        if isinstance(source, InsertOp) and source.position == self.position and source.value.type is type:
            return source.value
        whole = constants[0]
        if DYNAMIC not in static and type is scalar_of(type):
            shape = shape_of(self.source)
            flat = sum(index * math.prod(shape[dim + 1 :]) for dim, index in enumerate(static))
            if isinstance(source, FromElementsOp):
                return source.elements[flat]
            if isinstance(whole, DenseElementsAttr):
                return whole.at(flat)
        return fold_rearrangement(self, constants, is_identity=not static and type is self.source.type)


class InsertOp(_Positioned, name="vector.insert"):
    """A vector with the element, or the vector of lower rank, at a position replaced."""

    value = Operand()
    dest = Operand(ANY_VECTOR)
    dynamic_position = Operands(INDEX)
    result = Result(same_as("dest"))
    format = ("$value , $dest", _POSITION, "attr-dict : type($value) into type($dest)")

    def verify_shapes(self) -> None:
        self.verify_position(self.dest, self.value, self.dynamic_position)

    def fold(self, constants: Constants) -> Folded:
        if POISON_INDEX in self.static_position:
            return POISON
        return self.value if not self.static_position and self.value.type is self.dest.type else None


def extract(builder: Builder, source: Value, position: Sequence[Mixed]) -> Value:
    if not position:
        return source
    static, dynamic = split_mixed(position)
    type = shaped(shape_of(source)[len(position) :], scalar_of(source.type))
    return builder.value(ExtractOp, (source, *dynamic), type, {"static_position": I64_ARRAY.wrap(static)})


def insert(builder: Builder, value: Value, dest: Value, position: Sequence[Mixed]) -> Value:
    if not position:
        return value
    static, dynamic = split_mixed(position)
    return builder.value(InsertOp, (value, dest, *dynamic), dest.type, {"static_position": I64_ARRAY.wrap(static)})


class FromElementsOp(Pure, name="vector.from_elements"):
    """A vector of the given elements, in row-major order."""

    elements = Operands(element_of("result"))
    result = Result(ANY_VECTOR)
    format = "$elements attr-dict : type($result)"

    def verify_shapes(self) -> None:
        _verify_count(self, self.result, self.elements)

    def fold(self, constants: Constants) -> Folded:
        source = self.elements[0].op
        if isinstance(source, ToElementsOp) and (source.results, source.source.type) == (
            self.operands,
            self.result.type,
        ):
            return source.source
        scalars = [constant for constant in constants if isinstance(constant, ScalarAttr)]
        return (
            DenseElementsAttr.of(self.result.type_as(VectorType), scalars) if len(scalars) == len(constants) else None
        )


class _ElementTypes(Element):
    def parse(self, parser: Parser, state: OpState) -> None:
        source = state.types["source"][0]
        reject_unsupported("vector.to_elements", state.loc, (source,))
        if isinstance(source, VectorType):
            if source.size > MAX_ELEMENTS:
                raise LimitExceeded(f"{source} passes the limit of {MAX_ELEMENTS} elements", state.loc)
            state.types["elements"] = (source.element,) * source.size

    def print(self, printer: Printer, op: Operation) -> str:
        return ""


class ToElementsOp(Pure, name="vector.to_elements"):
    """All the elements of a vector, in row-major order."""

    source = Operand(ANY_VECTOR)
    elements = Results(element_of("source"))
    format = ("$source attr-dict : type($source)", _ElementTypes())

    def verify_shapes(self) -> None:
        _verify_count(self, self.source, self.elements)

    def fold(self, constants: Constants) -> Folded:
        return self.source.op.elements if isinstance(self.source.op, FromElementsOp) else None


def _verify_count(op: Operation, vector: Value, elements: Sequence[Value]) -> None:
    if len(elements) != (size := vector.type_as(VectorType).size):
        raise op.error(f"has {count(len(elements), 'element')}, but {vector.type} holds {size}")


class StepOp(Pure, name="vector.step"):
    """The indices 0, 1, 2 and so on."""

    result = Result(
        Constraint("a 1-D vector of index", lambda t: isinstance(t, VectorType) and t.rank == 1 and t.element is INDEX)
    )
    format = "attr-dict : type($result)"
