"""Loads and stores."""

from __future__ import annotations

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
from lowerdeck.ir.constraints import ANY_VECTOR, RANKED_MEMREF, Constraint, bool_like, same_as
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, Result
from lowerdeck.ir.interfaces import ExplicitExtent, ViewLike
from lowerdeck.ir.layouts import row_major
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.types import INDEX, IntegerType, MemRefType, TensorType, VectorType, scalar_of
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import ALIGNMENT, BOOLEAN
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

# Tensors get this far so that they can be refused with advice.
BUFFER = Constraint("a ranked memref", lambda type: isinstance(type, MemRefType | TensorType))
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


class LoadOp(_Plain, name="vector.load"):
    """Reads a block of a memref."""

    base = Operand(RANKED_MEMREF, Effect.READ)
    indices = Operands(INDEX)
    result = Result(ANY_VECTOR)
    format = "$base [ $indices ] attr-dict : type($base) , type($result)"

    def verify_shapes(self) -> None:
        verify_indices(self, self.base, self.indices)
        verify_access(self, self.base, self.result)


class StoreOp(_Plain, name="vector.store"):
    """Writes a block of a memref."""

    value = Operand(ANY_VECTOR)
    base = Operand(RANKED_MEMREF, Effect.WRITE)
    indices = Operands(INDEX)
    format = "$value , $base [ $indices ] attr-dict : type($base) , type($value)"

    def verify_shapes(self) -> None:
        verify_indices(self, self.base, self.indices)
        verify_access(self, self.base, self.value)


class _Masked(Access):
    base = Operand(BUFFER)
    indices = Operands(INDEX)

    def verify_shapes(self) -> None:
        verify_indices(self, self.base, self.indices)
        memref, data = self.base.type_as(MemRefType), self.operands[-1]
        if memref.element is not scalar_of(data.type):
            raise self.error(f"needs a memref of {scalar_of(data.type)}, not {memref}")


class MaskedRead(_Masked):
    base = Operand(BUFFER, Effect.READ)
    mask = Operand(bool_like("result"))
    pass_thru = Operand(same_as("result"))
    result = Result(LANES)
    format = (
        "$base [ $indices ] , $mask , $pass_thru attr-dict : "
        "type($base) , type($mask) , type($pass_thru) into type($result)"
    )


class MaskedWrite(_Masked):
    base = Operand(BUFFER, Effect.WRITE)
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

    base = Operand(BUFFER, Effect.READ)
    pass_thru = Operand(same_as("result"))
    result = Result(LANES)
    format = (
        "$base [ $indices ] [ $offsets ] , $mask , $pass_thru attr-dict : "
        "type($base) , type($offsets) , type($mask) , type($pass_thru) into type($result)"
    )

    def mask_shape(self) -> Shape:
        return shape_of(self.result)


class _NoTensorResult(Element):
    """A scatter into a tensor goes on with a result type."""

    def parse(self, parser: Parser, state: OpState) -> None:
        reject_unsupported("vector.scatter", state.loc, state.types["base"])

    def print(self, printer: Printer, op: Operation) -> str:
        return ""


class ScatterOp(_Indexed, name="vector.scatter"):
    """Writes each lane that a mask selects at its own offset along the last dimension."""

    base = Operand(BUFFER, Effect.WRITE)
    value = Operand(LANES)
    format = (
        "$base [ $indices ] [ $offsets ] , $mask , $value attr-dict : "
        "type($base) , type($offsets) , type($mask) , type($value)",
        _NoTensorResult(),
    )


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
