"""Constraints and verifier rules that several memref ops share."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.layouts import Extent, StridedLayout
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.slips import WrongSubscripts
from lowerdeck.ir.types import AnyMemRefType, MemRefType, TensorType, ranked_shape

STRIDED_MEMREF = Constraint(
    "a ranked memref with a strided layout", lambda type: isinstance(type, MemRefType) and type.strided is not None
)


def ranked(value: Value) -> MemRefType:
    return value.type_as(MemRefType)


def any_memref(value: Value) -> AnyMemRefType:
    assert isinstance(value.type, AnyMemRefType)
    return value.type


def has_identity_layout(type: MemRefType) -> bool:
    """`strided<[1]>` counts, as its map is `(i) -> (i)`."""
    return type.layout is None or type.layout is StridedLayout((1,))


def may_be_equal(left: Sequence[Extent], right: Sequence[Extent]) -> bool:
    return len(left) == len(right) and all(a is None or b is None or a == b for a, b in zip(left, right, strict=True))


def verify_same_element(op: Operation, source: AnyMemRefType, result: AnyMemRefType) -> None:
    if source.element is not result.element:
        raise op.error(f"needs one element type on both sides, but has {source.element} and {result.element}")


def verify_same_space(op: Operation, source: AnyMemRefType, result: AnyMemRefType) -> None:
    if source.space is not result.space:
        message = f"needs one memory space on both sides, but has {source} and {result}"
        raise op.error(message, hint="memref.memory_space_cast changes the memory space")


def verify_compatible_shapes(op: Operation, source: AnyMemRefType, result: AnyMemRefType) -> None:
    if (
        isinstance(source, MemRefType)
        and isinstance(result, MemRefType)
        and not may_be_equal(source.shape, result.shape)
    ):
        raise op.error(f"needs shapes that can be equal, but has {source} and {result}")


def verify_identity_layouts(op: Operation, *types: AnyMemRefType) -> None:
    for type in types:
        if isinstance(type, MemRefType) and not has_identity_layout(type):
            raise op.error(f"works only on memrefs with the identity layout, not on {type}")


def verify_dynamic_sizes(op: Operation, type: MemRefType | TensorType, given: int) -> None:
    if given != (due := ranked_shape(type).count(None)):
        message = f"has {count(given, 'size operand')}, but {type} has {count(due, 'dynamic dimension')}"
        raise op.error(message, hint="give one size for each '?' in the shape, in order")


def verify_indices(op: Operation, memref: Value, indices: Sequence[Value]) -> None:
    if len(indices) != (rank := len(ranked_shape(memref.type))):
        raise op.error(
            f"needs one index for each dimension of {memref.type}: {rank}, not {len(indices)}",
            slip=WrongSubscripts(memref, len(indices)),
        )
