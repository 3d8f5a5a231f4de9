"""The ops that give the same elements, in the same order, in another shape."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.memref import rules
from lowerdeck.dialects.memref.geometry import STATIC, Arithmetic, Geometry, T, static_geometry, strided_type
from lowerdeck.dialects.memref.views import StridedView
from lowerdeck.dialects.regrouping import COLLAPSE_FORMAT, EXPAND_FORMAT, Expansion, Groups, Regrouping
from lowerdeck.ir.constraints import ANY_MEMREF, INTEGER_OR_INDEX, Constraint
from lowerdeck.ir.fields import Operand, Result
from lowerdeck.ir.interfaces import ViewLike
from lowerdeck.ir.layouts import Extent
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.types import MemRefType, Shape
from lowerdeck.syntax.op import Op

_SHAPE = Constraint(
    "a memref of rank 1 that holds signless integers or index",
    lambda type: isinstance(type, MemRefType) and type.rank == 1 and INTEGER_OR_INDEX.test(type.element),
)


def _regrouped_type(source: MemRefType, shape: Shape, geometry: Geometry[None]) -> MemRefType:
    if rules.has_identity_layout(source):
        return MemRefType(shape, source.element, None, source.space)
    return strided_type(Geometry(geometry.offset, shape, geometry.strides), source)


def _split(math: Arithmetic[T], source: Geometry[T], groups: Groups, sizes: Sequence[int | T]) -> Geometry[T]:
    strides: list[int | T] = [] if groups else [1] * len(sizes)
    for group, stride in zip(groups, source.strides, strict=True):
        strides += math.row_major([sizes[i] for i in group], stride)
    return Geometry(source.offset, sizes, strides)


def expanded_type(source: MemRefType, groups: Groups, shape: Shape) -> MemRefType:
    return _regrouped_type(source, shape, _split(STATIC, static_geometry(source), groups, shape))


def collapsed_type(source: MemRefType, groups: Groups, shape: Shape) -> MemRefType:
    geometry = static_geometry(source)
    strides = [_static_stride(geometry, group) for group in groups]
    return _regrouped_type(source, shape, Geometry(geometry.offset, shape, strides))


def is_known_contiguous(source: MemRefType, group: Sequence[int]) -> bool:
    """Whether the type alone shows that these dimensions can be merged."""
    moving = [i for i in group if source.shape[i] != 1]
    if source.layout is None or len(moving) < 2:
        return True
    return all(stride is not None and stride == due for stride, due in _strides_and_dense(source, group))


def _strides_and_dense(source: MemRefType, group: Sequence[int]) -> list[tuple[Extent, Extent]]:
    """For each dimension of the group whose size is not 1: its stride, and the one that would leave no gap."""
    geometry = static_geometry(source)
    dense = STATIC.row_major([geometry.sizes[i] for i in group], _static_stride(geometry, group))
    return [(geometry.strides[i], due) for i, due in zip(group, dense, strict=True) if geometry.sizes[i] != 1]


def _static_stride(source: Geometry[None], group: Sequence[int]) -> Extent:
    """The merged dimension's stride, as the result type must state it."""
    inner = _innermost_step(source, group)
    return source.strides[inner] if inner == group[0] or source.sizes[inner] is not None else None


class ExpandShapeOp(Expansion, StridedView, name="memref.expand_shape"):
    """Splits dimensions into several."""

    format = EXPAND_FORMAT
    printed_as = ("expand_shape",)

    def geometry(self, math: Arithmetic[T], source: Geometry[T]) -> Geometry[T]:
        return _split(math, source, self.reassociation, math.operands(self.mixed_sizes))

    def verify(self) -> None:
        self.verify_groups(self.source_type, self.type)
        if (due := expanded_type(self.source_type, self.reassociation, self.type.shape)) is not self.type:
            raise self.wrong_type(due)
        self.verify_output_shape()


class CollapseShapeOp(Regrouping, StridedView, name="memref.collapse_shape"):
    """Merges neighbouring dimensions, which must be contiguous, into one."""

    format = COLLAPSE_FORMAT
    printed_as = ("collapse_shape",)

    def geometry(self, math: Arithmetic[T], source: Geometry[T]) -> Geometry[T]:
        groups = self.reassociation
        sizes = [math.product(source.sizes[i] for i in group) for group in groups]
        if self.source_type.layout is None:
            return Geometry(source.offset, sizes, [source.strides[group[-1]] for group in groups])
        return Geometry(source.offset, sizes, [_merged_stride(math, source, group) for group in groups])

    def verify(self) -> None:
        source = self.source_type
        self.verify_groups(self.type, source)
        for group in self.reassociation if source.layout is not None else ():
            if not all(rules.may_be_equal([stride], [due]) for stride, due in _strides_and_dense(source, group)):
                message = f"cannot merge the dimensions {list(group)} of {source}: they are not contiguous"
                raise self.error(message, hint="memref.copy the elements to a new buffer first")
        if (due := collapsed_type(source, self.reassociation, self.type.shape)) is not self.type:
            raise self.wrong_type(due)


def _innermost_step(source: Geometry[T], group: Sequence[int]) -> int:
    """The last dimension of a group that is not known to have size 1, or else its first."""
    return next((i for i in reversed(group) if source.sizes[i] != 1), group[0])


def _merged_stride(math: Arithmetic[T], source: Geometry[T], group: Sequence[int]) -> int | T:
    """The stride of the innermost dimension whose size is not 1 at run time: a unit dimension may have any stride."""
    moving = [i for i in group if source.sizes[i] != 1] or [group[0]]
    first = next((i for i in reversed(moving) if isinstance(source.sizes[i], int)), moving[0])
    stride = source.strides[first]
    for dimension in moving[moving.index(first) + 1 :]:
        stride = math.if_one(source.sizes[dimension], stride, source.strides[dimension])
    return stride


class ReshapeOp(Op, ViewLike, name="memref.reshape"):
    """Reshapes a contiguous memref to the shape that another memref holds."""

    source = Operand(ANY_MEMREF)
    shape = Operand(_SHAPE, Effect.READ)
    result = Result(ANY_MEMREF)
    format = "$source ( $shape ) attr-dict : functional-type(operands,results)"
    printed_as = ("reshape",)

    def verify(self) -> None:
        source, result = rules.any_memref(self.source), rules.any_memref(self.result)
        rules.verify_same_element(self, source, result)
        rules.verify_identity_layouts(self, source, result)
        (length,) = rules.ranked(self.shape).shape
        if isinstance(result, MemRefType) and length != result.rank:
            raise self.error(f"needs a shape of length {result.rank} for {result}, not {self.shape.type}")
