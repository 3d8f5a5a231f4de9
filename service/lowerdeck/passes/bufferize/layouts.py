"""The memref type of each tensor's buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch

from lowerdeck.dialects import tensor
from lowerdeck.dialects.memref.reshapes import collapsed_type, expanded_type, is_known_contiguous
from lowerdeck.dialects.memref.views import subview_type
from lowerdeck.dialects.tensor import tensor_type
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.layouts import Extent, StridedLayout
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import AnyMemRefType, FunctionType, MemRefType, TensorType, UnrankedMemRefType, ranked_shape

INFER, IDENTITY, DYNAMIC = LAYOUT_CHOICES = ("infer-layout-map", "identity-layout-map", "fully-dynamic-layout-map")


def dense_type(like: TensorType | AnyMemRefType, space: Attribute | None = None) -> AnyMemRefType:
    """The type of a new buffer."""
    if isinstance(like, UnrankedMemRefType) or like.shape is None:
        return UnrankedMemRefType(like.element, space)
    return MemRefType(like.shape, like.element, None, space)


def any_layout(type: AnyMemRefType) -> AnyMemRefType:
    """The type that every buffer of this shape can be cast to."""
    if isinstance(type, UnrankedMemRefType):
        return type
    return MemRefType(type.shape, type.element, StridedLayout((None,) * type.rank, None), type.space)


def _extents(type: MemRefType) -> tuple[Extent, ...]:
    assert type.strided is not None
    return (type.strided.offset, *type.strided.strides)


def can_cast(source: AnyMemRefType, target: AnyMemRefType) -> bool:
    """Whether the types alone show that the source has the target's layout."""
    if source.space is not target.space:
        return False
    if isinstance(source, UnrankedMemRefType) or isinstance(target, UnrankedMemRefType):
        return isinstance(target, UnrankedMemRefType) or target is any_layout(target)
    if source.layout is target.layout:
        return True
    if source.strided is None or target.strided is None or (target.layout is None and None in _extents(target)):
        return False
    return all(due in (None, given) for given, due in zip(_extents(source), _extents(target), strict=True))


def common_type(types: Sequence[AnyMemRefType]) -> AnyMemRefType:
    """The most precise type that buffers of one shape and memory space can all be cast to."""
    first = types[0]
    if isinstance(first, UnrankedMemRefType) or all(type is first for type in types):
        return first
    columns = zip(*(_extents(type) for type in types if isinstance(type, MemRefType)), strict=True)
    offset, *strides = (column[0] if len(set(column)) == 1 else None for column in columns)
    return MemRefType(first.shape, first.element, StridedLayout(tuple(strides), offset), first.space)


@dataclass(frozen=True)
class Layouts:
    """The types that the options choose where the program does not."""

    boundary: str = INFER
    unknown: str = DYNAMIC
    encoding_is_space: bool = False

    def allocated(self, type: TensorType) -> AnyMemRefType:
        return dense_type(type, type.encoding if self.encoding_is_space else None)

    def of_unknown(self, type: TensorType) -> AnyMemRefType:
        return self.allocated(type) if self.unknown == IDENTITY else any_layout(self.allocated(type))

    def at_boundary(self, type: Type) -> Type:
        """The memref type of a function's parameter or result, also in the type of a function value."""
        if isinstance(type, FunctionType):
            return FunctionType(tuple(map(self.at_boundary, type.inputs)), tuple(map(self.at_boundary, type.results)))
        if not isinstance(type, TensorType):
            return type
        return self.allocated(type) if self.boundary == IDENTITY else any_layout(self.allocated(type))


@singledispatch
def view_type(op: Operation, source: AnyMemRefType) -> AnyMemRefType | None:
    """The type of a view of `source`. None if there is no such view, so that the source must be copied first."""
    raise TypeError(f"{op.name} has no view type")


@view_type.register
def _cast(op: tensor.CastOp, source: AnyMemRefType) -> AnyMemRefType:
    dense = dense_type(tensor_type(op.dest), source.space)
    if isinstance(source, UnrankedMemRefType) or isinstance(dense, UnrankedMemRefType):
        return any_layout(dense)
    return MemRefType(dense.shape, dense.element, source.layout, dense.space)


@view_type.register
def _slice(op: tensor.ExtractSliceOp, source: MemRefType) -> AnyMemRefType:
    return subview_type(source, op, op.kept_dimensions)


@view_type.register
def _expand(op: tensor.ExpandShapeOp, source: MemRefType) -> AnyMemRefType:
    return expanded_type(source, op.reassociation, ranked_shape(op.result.type))


@view_type.register
def _collapse(op: tensor.CollapseShapeOp, source: MemRefType) -> AnyMemRefType | None:
    if not all(is_known_contiguous(source, group) for group in op.reassociation):
        return None
    return collapsed_type(source, op.reassociation, ranked_shape(op.result.type))


@view_type.register
def _reshape(op: tensor.ReshapeOp, source: AnyMemRefType) -> AnyMemRefType | None:
    is_dense = isinstance(source, MemRefType) and source.layout is None
    return dense_type(tensor_type(op.result), source.space) if is_dense else None
