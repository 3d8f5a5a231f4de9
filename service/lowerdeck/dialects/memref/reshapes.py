"""The ops that give the same elements, in the same order, in another shape."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.memref import rules
from lowerdeck.dialects.memref.geometry import STATIC, Arithmetic, Geometry, T, static_geometry, strided_type
from lowerdeck.dialects.memref.views import StridedView
from lowerdeck.dialects.mixed import Mixed, MixedList, mixed, verify_mixed
from lowerdeck.ir.constraints import ANY_MEMREF, INTEGER_OR_INDEX, Constraint
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Operand, Operands, Result
from lowerdeck.ir.interfaces import ViewLike
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.layouts import Extent, spell_extent
from lowerdeck.ir.operation import Effect, Folded
from lowerdeck.ir.types import INDEX, MemRefType
from lowerdeck.syntax.kinds import I64_ARRAY, I64_ATTR, ArrayOf
from lowerdeck.syntax.op import Op

_SHAPE = Constraint(
    "a memref of rank 1 that holds signless integers or index",
    lambda type: isinstance(type, MemRefType) and type.rank == 1 and INTEGER_OR_INDEX.test(type.element),
)
_TYPES = "attr-dict : type($source) into type($result)"


class _Regrouping(StridedView):
    """`reassociation` lists, for each dimension of the lower rank, the dimensions of the higher that it stands for."""

    reassociation = Attr(ArrayOf(ArrayOf(I64_ATTR)))

    def verify_groups(self, collapsed: MemRefType, expanded: MemRefType) -> None:
        groups = self.reassociation
        if collapsed.rank > expanded.rank:
            other = "collapse_shape" if collapsed is self.source_type else "expand_shape"
            raise self.error(f"cannot go from rank {self.source_type.rank} to {self.type.rank}", hint=f"use {other}")
        if len(groups) != collapsed.rank:
            raise self.error(f"needs one group for each dimension of {collapsed}, but has {len(groups)}")
        if not groups:
            if set(expanded.shape) - {1}:
                raise self.error(f"matches rank 0 only with sizes of 1, not with {expanded}")
            return
        if () in groups or [i for group in groups for i in group] != list(range(expanded.rank)):
            raise self.error(f"needs groups that list each dimension of {expanded} once, in order")
        for size, group in zip(collapsed.shape, groups, strict=True):
            sizes = [expanded.shape[i] for i in group]
            if size != (None if None in sizes else STATIC.product(sizes)):
                spelled = "x".join(map(spell_extent, sizes))
                hint = "a size is the product of its group, and is '?' exactly when one in the group is"
                raise self.error(f"cannot match the size {spell_extent(size)} with {spelled}", hint=hint)

    def verify_type(self, geometry: Geometry[None]) -> None:
        source = self.source_type
        due = MemRefType(self.type.shape, source.element, None, source.space)
        if not rules.has_identity_layout(source):
            due = strided_type(Geometry(geometry.offset, self.type.shape, geometry.strides), source)
        if self.type is not due:
            raise self.wrong_type(due)

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        if self.source.type is self.type:
            return self.source
        earlier = self.source.op
        if not isinstance(earlier, _Regrouping) or earlier.source.type is not self.type:
            return None
        if self.type.has_static_shape:
            return earlier.source
        if earlier.reassociation != self.reassociation or type(earlier) is type(self):
            return None
        # Two dynamic sizes of one group could be split anew in another way.
        groups = self.reassociation if isinstance(self, ExpandShapeOp) else ()
        shapes = ([self.type.shape[i] for i in group] for group in groups)
        return earlier.source if all(shape.count(None) <= 1 and 0 not in shape for shape in shapes) else None


class ExpandShapeOp(_Regrouping, name="memref.expand_shape"):
    """Splits dimensions into several."""

    output_shape = Operands(INDEX)
    static_output_shape = Attr(I64_ARRAY)
    format = ("$source $reassociation", MixedList("output_shape", "static_output_shape", label="output_shape"), _TYPES)

    @property
    def mixed_sizes(self) -> list[Mixed]:
        return mixed(self.static_output_shape, self.output_shape)

    def _split(self, math: Arithmetic[T], source: Geometry[T], sizes: Sequence[int | T]) -> Geometry[T]:
        strides: list[int | T] = [] if self.reassociation else [1] * len(sizes)
        for group, stride in zip(self.reassociation, source.strides, strict=True):
            strides += math.row_major([sizes[i] for i in group], stride)
        return Geometry(source.offset, sizes, strides)

    def geometry(self, math: Arithmetic[T], source: Geometry[T]) -> Geometry[T]:
        return self._split(math, source, math.operands(self.mixed_sizes))

    def verify(self) -> None:
        result = self.type
        self.verify_groups(self.source_type, result)
        self.verify_type(self._split(STATIC, static_geometry(self.source_type), result.shape))
        if len(self.static_output_shape) != result.rank:
            given = len(self.static_output_shape)
            raise self.error(f"needs {count(result.rank, 'size')} in output_shape, but has {given}")
        verify_mixed(self, "size", self.static_output_shape, self.output_shape)
        for written, claimed in zip(STATIC.operands(self.mixed_sizes), result.shape, strict=True):
            if claimed is not None and written != claimed:
                raise self.error(f"has {spell_extent(written)} in output_shape where {result} has {claimed}")
            if written is not None and written < 0:
                raise self.error(f"has the negative size {written}")


class CollapseShapeOp(_Regrouping, name="memref.collapse_shape"):
    """Merges neighbouring dimensions, which must be contiguous, into one."""

    format = f"$source $reassociation {_TYPES}"

    def geometry(self, math: Arithmetic[T], source: Geometry[T]) -> Geometry[T]:
        groups = self.reassociation
        sizes = [math.product(source.sizes[i] for i in group) for group in groups]
        if self.source_type.layout is None:
            return Geometry(source.offset, sizes, [source.strides[group[-1]] for group in groups])
        return Geometry(source.offset, sizes, [_merged_stride(math, source, group) for group in groups])

    def verify(self) -> None:
        self.verify_groups(self.type, self.source_type)
        source = static_geometry(self.source_type)
        strides = [self._static_stride(source, group) for group in self.reassociation]
        self.verify_type(Geometry(source.offset, self.type.shape, strides))

    def _static_stride(self, source: Geometry[None], group: Sequence[int]) -> Extent:
        """Of the merged dimension, as the result type must have it."""
        inner = _innermost_step(source, group)
        stride = source.strides[inner] if inner == group[0] or source.sizes[inner] is not None else None
        dense = STATIC.row_major([source.sizes[i] for i in group], stride)
        for dimension, due in zip(group, dense, strict=True):
            has_gap = not rules.may_be_equal([source.strides[dimension]], [due])
            if has_gap and source.sizes[dimension] != 1 and self.source_type.layout is not None:
                message = f"cannot merge the dimensions {list(group)} of {self.source_type}: they are not contiguous"
                raise self.error(message, hint="memref.copy the elements to a new buffer first")
        return stride


def _innermost_step(source: Geometry[T], group: Sequence[int]) -> int:
    """The last dimension of a group that is not known to have size 1, or else its first."""
    return next((i for i in reversed(group) if source.sizes[i] != 1), group[0])


def _merged_stride(math: Arithmetic[T], source: Geometry[T], group: Sequence[int]) -> int | T:
    """That of the innermost dimension whose size is not 1 at run time: a unit dimension may have any stride."""
    moving = [i for i in group if source.sizes[i] != 1] or [group[0]]
    first = next((i for i in reversed(moving) if isinstance(source.sizes[i], int)), moving[0])
    stride = source.strides[first]
    for dimension in moving[moving.index(first) + 1 :]:
        stride = math.if_one(source.sizes[dimension], stride, source.strides[dimension])
    return stride


class ReshapeOp(Op, ViewLike, name="memref.reshape"):
    """A contiguous memref in the shape that another memref holds."""

    source = Operand(ANY_MEMREF)
    shape = Operand(_SHAPE, Effect.READ)
    result = Result(ANY_MEMREF)
    format = "$source ( $shape ) attr-dict : functional-type(operands,results)"

    def verify(self) -> None:
        source, result = rules.any_memref(self.source), rules.any_memref(self.result)
        rules.verify_same_element(self, source, result)
        rules.verify_identity_layouts(self, source, result)
        (length,) = rules.ranked(self.shape).shape
        if isinstance(result, MemRefType) and length != result.rank:
            raise self.error(f"needs a shape of length {result.rank} for {result}, not {self.shape.type}")
