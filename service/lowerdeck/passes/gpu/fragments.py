"""Builds with the fragments of tensor cores: their registers, their elements, and where those lie in memory."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import llvm, nvvm
from lowerdeck.dialects.llvm.memory import DYNAMIC_INDEX
from lowerdeck.dialects.nvvm.fragments import LANES_IN_ROW, Fragment, as_result
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value, types_of
from lowerdeck.ir.types import I64, VectorType
from lowerdeck.passes.conversion.to_llvm.converter import Converter, Position
from lowerdeck.passes.conversion.to_llvm.descriptors import resize
from lowerdeck.passes.conversion.to_llvm.vector import lanes
from lowerdeck.syntax.kinds import I32_ARRAY, TYPE


def bitcast(cv: Converter, value: Value, type: Type) -> Value:
    return value if value.type is type else cv.value(llvm.BitcastOp, (value,), type)


def unpack(cv: Converter, packed: Value) -> list[Value]:
    """The registers of an intrinsic's result."""
    if not isinstance(packed.type, llvm.StructType):
        return [packed]
    return [cv.extract(packed, position) for position in range(len(packed.type.fields))]


def pack(cv: Converter, registers: Sequence[Value]) -> Value:
    members: dict[Position, Value] = {(position,): register for position, register in enumerate(registers)}
    return cv.pack(as_result(types_of(registers)), members) if len(registers) > 1 else registers[0]


def elements_of(cv: Converter, fragment: Fragment, registers: Sequence[Value]) -> Value:
    """A vector of the lane's share."""
    distinct = registers[: fragment.share // fragment.per_register]
    if isinstance(distinct[0].type, VectorType):
        return lanes.pick(cv, [lane for register in distinct for lane in lanes.lanes_of(register)])
    return bitcast(cv, lanes.from_scalars(cv, distinct), VectorType((fragment.share,), fragment.element))


def registers_of(cv: Converter, fragment: Fragment, elements: Value) -> list[Value]:
    type, step, count = fragment.registers[0], fragment.per_register, fragment.share // fragment.per_register
    if isinstance(type, VectorType):
        distinct = [lanes.pick(cv, lanes.lanes_of(elements, at, at + step)) for at in range(0, fragment.share, step)]
    else:
        words = bitcast(cv, elements, VectorType((count,), type))
        distinct = [lanes.get_lane(cv, words, position) for position in range(count)]
    return distinct * (fragment.length // fragment.share)


def addresses(
    cv: Converter, fragment: Fragment, lane: Value, matrix: Value, element: Type, stride: Value, layout: str
) -> Value:
    """A vector of the addresses of a lane's share of the matrix."""
    lane, four = resize(cv, lane, I64), cv.constant(LANES_IN_ROW, I64)
    across = cv.like(llvm.MulOp, cv.like(llvm.URemOp, lane, four), cv.constant(fragment.run, I64))
    rows, columns = (
        cv.like(llvm.AddOp, lanes.splat(cv, start, fragment.share), lanes.numbers(cv, steps, I64))
        for start, steps in zip(
            (cv.like(llvm.UDivOp, lane, four), across), zip(*fragment.places, strict=True), strict=True
        )
    )
    major, minor = (rows, columns) if (layout == "row") != (fragment.role == "b") else (columns, rows)
    strides = lanes.splat(cv, resize(cv, stride, I64), fragment.share)
    offsets = cv.like(llvm.AddOp, cv.like(llvm.MulOp, major, strides), minor)
    attrs = {"elem_type": TYPE.wrap(element), "rawConstantIndices": I32_ARRAY.wrap([DYNAMIC_INDEX])}
    return cv.value(llvm.GEPOp, (matrix, offsets), VectorType((fragment.share,), matrix.type), attrs)


def accessed(cv: Converter, op: nvvm.WmmaAccess, lane: Value) -> Value:
    return addresses(cv, op.fragment, lane, op.address, op.fragment.element, op.stride, op.layout)
