"""Constants and specialization constants. Each is read as its scalars, in order; a splat as just one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import cycle, islice

from lowerdeck.dialects import llvm, spirv
from lowerdeck.dialects.spirv.constants import (
    ConstantReplicateOp,
    ReferenceOfOp,
    SpecConstantCompositeOp,
    SpecConstantOp,
    SpecConstantReplicateOp,
    SpecSymbol,
)
from lowerdeck.dialects.spirv.types import CompositeType, member_count, member_type
from lowerdeck.ir.attributes import ArrayAttr, ScalarAttr, scalar_attr, wrap_integer
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I8, IntegerType, ScalarType, TensorType, VectorType
from lowerdeck.passes.conversion.from_spirv.converter import SpirvConverter, Table
from lowerdeck.passes.conversion.from_spirv.layout import Layout
from lowerdeck.rewrite.walk import Replacement

PATTERNS = Table()

_MAX_MEMBERS = 1 << 16  # of a constant that is built one member at a time


@cache
def _scalar_count(type: Type) -> int:
    if isinstance(type, spirv.StructType):
        return sum(map(_scalar_count, type.members))
    return (member_count(type) or 0) * _scalar_count(member_type(type, 0)) if isinstance(type, CompositeType) else 1


@cache
def _member_total(type: Type) -> int:
    """The number of members, nested ones included."""
    if isinstance(type, spirv.StructType):
        return sum(1 + _member_total(member) for member in type.members)
    return type.size * (1 + _member_total(type.element)) if isinstance(type, spirv.ArrayType) else 0


def _limit(cv: SpirvConverter, size: int) -> None:
    if size > (most := cv.context.max_constant_elements):
        message = f"a constant has more than the limit of {most:,} elements (LOWERDECK_CONSTANT_ELEMENTS)"
        raise LimitExceeded(message, cv.loc)


def _all_of(cv: SpirvConverter, scalars: Sequence[int], type: Type) -> Iterator[int]:
    """Expands a splat to all its scalars."""
    _limit(cv, _scalar_count(type))
    return islice(cycle(scalars), _scalar_count(type))


def _joined(cv: SpirvConverter, members: Iterator[Sequence[int]], type: Type) -> list[int]:
    _limit(cv, _scalar_count(type))
    return [raw for index, member in enumerate(members) for raw in _all_of(cv, member, member_type(type, index))]


def _written_scalars(cv: SpirvConverter, value: Attribute, type: Type) -> Sequence[int]:
    if isinstance(value, ArrayAttr):
        members = (_written_scalars(cv, item, member_type(type, i)) for i, item in enumerate(value.items))
        return _joined(cv, members, type)
    assert isinstance(value, ScalarAttr | DenseElementsAttr)
    return value.values if isinstance(value, DenseElementsAttr) else (value.raw,)


def default_scalars(cv: SpirvConverter, constant: Operation) -> Sequence[int]:
    if isinstance(constant, SpecConstantOp):
        return _written_scalars(cv, constant.default_value, constant.value_type)
    if isinstance(constant, SpecConstantReplicateOp):
        return default_scalars(cv, cv.symbol_of[constant, constant.constituent])
    assert isinstance(constant, SpecConstantCompositeOp)
    members = (default_scalars(cv, cv.symbol_of[constant, name]) for name in constant.constituents)
    return _joined(cv, members, constant.value_type) if _scalar_count(constant.value_type) else ()


def dense_constant(cv: SpirvConverter, scalars: Sequence[int], type: Type) -> Attribute | None:
    """A scalar or dense attribute, or None if the type contains a struct."""
    shape, element = [], cv.types.convert(type)
    while isinstance(element, llvm.ArrayType | VectorType):
        shape.append(element.size)
        element = element.element
    if not isinstance(element, ScalarType):
        return None
    if not shape:
        return scalar_attr(scalars[0], element)
    raws = scalars if len(scalars) == 1 else _all_of(cv, scalars, type)
    values = tuple(wrap_integer(raw, element) for raw in raws) if isinstance(element, IntegerType) else tuple(raws)
    shaped = VectorType if isinstance(type, VectorType) else TensorType
    return DenseElementsAttr(shaped(tuple(shape), element), values)


def constant_bytes(cv: SpirvConverter, scalars: Sequence[int], layout: Layout) -> Attribute:
    """The memory that holds a constant, little-endian."""
    _limit(cv, layout.size)
    memory, raws = bytearray(layout.size), _all_of(cv, scalars, layout.type)

    def write(start: int, part: Layout) -> None:
        if not part.size:
            return
        if part.members and not part.holds_bits:
            for offset, member in part.parts():
                write(start + offset, member)
        else:
            lanes = list(islice(raws, _scalar_count(part.type)))
            is_bits = part.holds_bits or part.type is IntegerType(1)
            raw = sum((lane & 1) << bit for bit, lane in enumerate(lanes)) if is_bits else lanes[0]
            memory[start : start + part.size] = (raw % (1 << 8 * part.size)).to_bytes(part.size, "little")

    write(0, layout)
    return DenseElementsAttr(TensorType((layout.size,), I8), tuple(memoryview(memory).cast("b")))


def _constant(cv: SpirvConverter, scalars: Sequence[int], type: Type) -> Value:
    value = dense_constant(cv, scalars, type)
    if value is not None:
        return cv.value(llvm.ConstantOp, (), cv.types.convert(type), {"value": value})
    if (members_made := _member_total(type)) > _MAX_MEMBERS:
        message = f"a constant with structs has {members_made:,} members, past the limit of {_MAX_MEMBERS:,}"
        raise LimitExceeded(message, cv.loc, hint="use an array for each field")
    raws = _all_of(cv, scalars, type)
    types = [member_type(type, index) for index in range(member_count(type) or 0)]
    members = [_constant(cv, list(islice(raws, _scalar_count(member))), member) for member in types]
    return cv.composite(cv.types.convert(type), members)


@PATTERNS.on(spirv.ConstantOp)
def _written(op: spirv.ConstantOp, cv: SpirvConverter) -> Replacement:
    return _constant(cv, _written_scalars(cv, op.value, op.result.type), op.result.type)


@PATTERNS.on(ConstantReplicateOp)
def _replicated(op: ConstantReplicateOp, cv: SpirvConverter) -> Replacement:
    return _constant(cv, _written_scalars(cv, op.value, op.member_type), op.result.type)


@PATTERNS.on(ReferenceOfOp)
def _reference(op: ReferenceOfOp, cv: SpirvConverter) -> Replacement:
    return _constant(cv, default_scalars(cv, cv.symbol_of[op, op.spec_const]), op.result.type)


@PATTERNS.on(SpecConstantOp, SpecConstantCompositeOp, SpecConstantReplicateOp)
def _specialization_constant(op: SpecSymbol, cv: SpirvConverter) -> Replacement:
    """Dropped: every use is replaced by its default value."""
    cv.table.symbols.pop(op.sym_name, None)
    return ()


@PATTERNS.formula("Undef")
def _undefined(cv: SpirvConverter) -> Value:
    """Frozen, since a shader may branch on it."""
    return cv.like(llvm.FreezeOp, cv.value(llvm.UndefOp, (), cv.result_type()))
