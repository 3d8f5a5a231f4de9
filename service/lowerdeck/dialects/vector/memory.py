"""Loads and stores."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.memref.rules import verify_indices
from lowerdeck.dialects.vector.base import (
    LANES,
    MASK,
    Maskable,
    Pure,
    Shape,
    VectorOp,
    reject_unsupported,
    shape_of,
    verify_type,
)
from lowerdeck.ir.constraints import ANY_VECTOR, RANKED_MEMREF, RANKED_TENSOR, Constraint, bool_like, same_as
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, OptionalResult, Result
from lowerdeck.ir.interfaces import DestinationStyle, ExplicitExtent, IndexedAccess, ViewLike
from lowerdeck.ir.layouts import row_major
from lowerdeck.ir.operation import Effect, Operation, Use, Value
from lowerdeck.ir.types import INDEX, IntegerType, MemRefType, ShapedType, TensorType, VectorType, scalar_of
from lowerdeck.syntax.kinds import ALIGNMENT, BOOLEAN

MEMREF_OR_TENSOR = RANKED_MEMREF | RANKED_TENSOR
_OFFSETS = Constraint(
    "a vector of integers", lambda t: LANES.test(t) and (scalar_of(t) is INDEX or isinstance(scalar_of(t), IntegerType))
)


def verify_access(op: Operation, base: Value, vector: Value) -> None:
    """A memref of scalars is read in a block; one of vectors is read an element at a time."""
    memref, type = base.type_as(MemRefType), vector.type_as(VectorType)
    reject_unsupported(op.name, op.loc, (type,))
    if memref.element is not type and memref.element is not type.element:
        raise op.error(f"needs a memref of {type.element} or of {type}, not {memref}")
    if memref.element is not type and type.rank > max(memref.rank, 1 if type.size == 1 else 0):
        raise op.error(f"cannot fit the {type.rank} dimensions of {type} in {memref}")
    if memref.element is not type and type.size > 1 and (memref.strided is None or memref.strided.strides[-1] != 1):
        hint = "vector.transfer_read and vector.transfer_write take any strides"
        raise op.error(f"needs a last stride of 1, which {memref} does not have", hint=hint)


class Access(VectorOp):
    alignment = OptionalAttr(ALIGNMENT)


class _Plain(Access, ExplicitExtent):
    nontemporal = Attr(BOOLEAN, default=False)


class LoadOp(_Plain, IndexedAccess, name="vector.load"):
    """Reads a block of a memref."""

    base = Operand(RANKED_MEMREF, Effect.READ)
    indices = Operands(INDEX)
    result = Result(ANY_VECTOR)
    format = "$base [ $indices ] attr-dict : type($base) , type($result)"

    def verify_shapes(self) -> None:
        verify_indices(self, self.base, self.indices)
        verify_access(self, self.base, self.result)


class StoreOp(_Plain, IndexedAccess, name="vector.store"):
    """Writes a block of a memref."""

    value = Operand(ANY_VECTOR)
    base = Operand(RANKED_MEMREF, Effect.WRITE)
    indices = Operands(INDEX)
    format = "$value , $base [ $indices ] attr-dict : type($base) , type($value)"

    def verify_shapes(self) -> None:
        verify_indices(self, self.base, self.indices)
        verify_access(self, self.base, self.value)


class _Masked(Access):
    base = Operand(RANKED_MEMREF)
    indices = Operands(INDEX)

    def verify_shapes(self) -> None:
        verify_indices(self, self.base, self.indices)
        base, data = self.base.type, self.operands[-1]
        assert isinstance(base, ShapedType)
        if base.element is not scalar_of(data.type):
            kind = "tensor" if isinstance(base, TensorType) else "memref"
            raise self.error(f"needs a {kind} of {scalar_of(data.type)}, not {base}")


class MaskedRead(_Masked):
    base = Operand(RANKED_MEMREF, Effect.READ)
    mask = Operand(bool_like("result"))
    pass_thru = Operand(same_as("result"))
    result = Result(LANES)
    format = (
        "$base [ $indices ] , $mask , $pass_thru attr-dict : "
        "type($base) , type($mask) , type($pass_thru) into type($result)"
    )


class MaskedWrite(_Masked):
    base = Operand(RANKED_MEMREF, Effect.WRITE)
    mask = Operand(bool_like("value"))
    value = Operand(LANES)
    format = "$base [ $indices ] , $mask , $value attr-dict : type($base) , type($mask) , type($value)"


class MaskedLoadOp(MaskedRead, name="vector.maskedload"):
    """Reads the lanes that a mask selects; the others come from a pass-through vector."""


class MaskedStoreOp(MaskedWrite, name="vector.maskedstore"):
    """Writes the lanes that a mask selects."""


class ExpandLoadOp(MaskedRead, name="vector.expandload"):
    """Reads consecutive elements into the lanes that a mask selects."""


class CompressStoreOp(MaskedWrite, name="vector.compressstore"):
    """Writes the lanes that a mask selects to consecutive elements."""


class _Indexed(_Masked):
    offsets = Operand(_OFFSETS)
    mask = Operand(MASK)

    def verify_shapes(self) -> None:
        super().verify_shapes()
        data = self.operands[-1]
        if not shape_of(self.offsets) == shape_of(self.mask) == shape_of(data):
            raise self.error(f"needs offsets and a mask in the shape of {data.type}")


class GatherOp(_Indexed, Maskable, name="vector.gather"):
    """Reads each lane that a mask selects from its own offset along the last dimension."""

    base = Operand(MEMREF_OR_TENSOR, Effect.READ)
    pass_thru = Operand(same_as("result"))
    result = Result(LANES)
    format = (
        "$base [ $indices ] [ $offsets ] , $mask , $pass_thru attr-dict : "
        "type($base) , type($offsets) , type($mask) , type($pass_thru) into type($result)"
    )

    def mask_shape(self) -> Shape:
        return shape_of(self.result)


class TensorUpdate(VectorOp, DestinationStyle):
    """A write that may go to a tensor, and then has the updated tensor as its result."""

    updated = OptionalResult(RANKED_TENSOR)

    def destinations(self) -> Sequence[Use]:
        return [Use(self, position) for position, type in enumerate(self.operand_types) if isinstance(type, TensorType)]

    def verify(self) -> None:
        super().verify()
        if self.result_types != tuple(use.value.type for use in self.destinations()):
            raise self.error("has a result only if it writes to a tensor, and that has the tensor's type")


class ScatterOp(_Indexed, TensorUpdate, name="vector.scatter"):
    """Writes each lane that a mask selects at its own offset along the last dimension."""

    base = Operand(MEMREF_OR_TENSOR, Effect.WRITE)
    value = Operand(LANES)
    format = (
        "$base [ $indices ] [ $offsets ] , $mask , $value attr-dict : "
        "type($base) , type($offsets) , type($mask) , type($value) (? -> type($updated) ?)"
    )

    @property
    def effects(self) -> Effect:  # type: ignore[override]
        return Effect.NONE if self.results else Effect.WRITE

    def is_speculatable(self) -> bool:
        return False

    def effect_on(self, position: int) -> Effect:
        return Effect.READ | Effect.WRITE if position == 0 and self.results else super().effect_on(position)


class TypeCastOp(Pure, ViewLike, name="vector.type_cast"):
    """Views a memref with its last dimensions moved into, or out of, a vector element."""

    source = Operand(RANKED_MEMREF)
    result = Result(RANKED_MEMREF)
    format = "$source attr-dict : type($source) to type($result)"

    def verify_shapes(self) -> None:
        source, result = self.source.type_as(MemRefType), self.result.type_as(MemRefType)
        for type in (source, result):
            if not type.has_static_shape or type.strided is not row_major(type.shape):
                raise self.error(f"needs a static shape and the identity layout, not {type}")
        verify_type(self, "elements", scalar_of(result.element), scalar_of(source.element))
        if _all_sizes(source) != _all_sizes(result) or source.space is not result.space:
            raise self.error(f"needs the same sizes and memory space on both sides, but has {source} and {result}")


def _all_sizes(type: MemRefType) -> tuple[int | None, ...]:
    return type.shape + (type.element.shape if isinstance(type.element, VectorType) else ())
