"""Short ways to build tensor ops. A size is a number where it is known, and else a value."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import arith
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor.base import tensor_type
from lowerdeck.dialects.tensor.creation import EmptyOp
from lowerdeck.dialects.tensor.elements import ExtractOp
from lowerdeck.dialects.tensor.shapes import CastOp, DimOp, known_size
from lowerdeck.dialects.tensor.slices import ExtractSliceOp, InsertSliceOp
from lowerdeck.dialects.windows import window_fields
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import INDEX, Shape, TensorType


def as_index(builder: Builder, item: Mixed) -> Value:
    return item if isinstance(item, Value) else arith.constant(builder, item, INDEX)


def add_sizes(builder: Builder, lhs: Mixed, rhs: Mixed) -> Mixed:
    if isinstance(lhs, int) and isinstance(rhs, int):
        return lhs + rhs
    if 0 in (lhs, rhs):
        return lhs or rhs
    return builder.like(arith.AddIOp, as_index(builder, lhs), as_index(builder, rhs))


def subtract_sizes(builder: Builder, lhs: Mixed, rhs: Mixed) -> Mixed:
    if isinstance(rhs, int):
        return add_sizes(builder, lhs, -rhs)
    return builder.like(arith.SubIOp, as_index(builder, lhs), rhs)


def multiply_sizes(builder: Builder, lhs: Mixed, rhs: Mixed) -> Mixed:
    if isinstance(lhs, int) and isinstance(rhs, int):
        return lhs * rhs
    if 1 in (lhs, rhs):
        return rhs if lhs == 1 else lhs
    return builder.like(arith.MulIOp, as_index(builder, lhs), as_index(builder, rhs))


def count_tiles(builder: Builder, size: Mixed, tile: Mixed) -> Mixed:
    """The last tile may be incomplete."""
    if isinstance(size, int) and isinstance(tile, int):
        return -(-size // tile)
    return size if tile == 1 else builder.like(arith.CeilDivSIOp, as_index(builder, size), as_index(builder, tile))


def static_shape(sizes: Sequence[Mixed]) -> Shape:
    return tuple(size if isinstance(size, int) else None for size in sizes)


def size(builder: Builder, tensor: Value, dimension: int) -> Mixed:
    """A dimension's size: a number if the type is static there, and a value otherwise."""
    known = known_size(tensor, dimension)
    if known is None:
        return builder.value(DimOp, (tensor, as_index(builder, dimension)), INDEX)
    shape = tensor_type(tensor).shape
    return known if shape is not None and shape[dimension] is not None else as_index(builder, known)


def sizes(builder: Builder, tensor: Value) -> list[Mixed]:
    return [size(builder, tensor, dimension) for dimension in range(tensor_type(tensor).rank)]


def empty(builder: Builder, sizes: Sequence[Mixed], element: Type) -> Value:
    dynamic = [size for size in sizes if isinstance(size, Value)]
    return builder.value(EmptyOp, dynamic, TensorType(static_shape(sizes), element))


def empty_as(builder: Builder, sizes: Sequence[Mixed], type: TensorType) -> Value:
    """A tensor.empty of exactly this type. `sizes` are used only where it has a '?'."""
    assert type.shape is not None
    dynamic = [as_index(builder, size) for size, static in zip(sizes, type.shape, strict=True) if static is None]
    return builder.value(EmptyOp, dynamic, type)


def cast(builder: Builder, tensor: Value, type: Type) -> Value:
    return tensor if tensor.type is type else builder.value(CastOp, (tensor,), type)


def extract(builder: Builder, tensor: Value, indices: Sequence[Mixed]) -> Value:
    operands = (tensor, *(as_index(builder, index) for index in indices))
    return builder.value(ExtractOp, operands, tensor_type(tensor).element)


def extract_slice(
    builder: Builder, source: Value, offsets: Sequence[Mixed], sizes: Sequence[Mixed], strides: Sequence[Mixed] = ()
) -> Value:
    """The strides are 1 unless they are given."""
    type = TensorType(static_shape(sizes), tensor_type(source).element)
    return ExtractSliceOp.create(builder, source, offsets, sizes, strides or [1] * len(sizes), type)


def insert_slice(
    builder: Builder,
    source: Value,
    dest: Value,
    offsets: Sequence[Mixed],
    sizes: Sequence[Mixed],
    strides: Sequence[Mixed] = (),
) -> Value:
    window = window_fields(offsets, sizes, strides or [1] * len(sizes))
    return builder.build(InsertSliceOp, source=source, dest=dest, **window).result
