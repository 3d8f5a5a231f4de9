"""The ops that read or replace a rectangular part of a tensor."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from lowerdeck.dialects.mixed import DYNAMIC, Mixed
from lowerdeck.dialects.tensor.base import Constants, Sized, TensorOp, tensor_type, verify_same_element
from lowerdeck.dialects.windows import WINDOW_FORMAT, Window
from lowerdeck.ir.constraints import RANKED_TENSOR, same_as
from lowerdeck.ir.fields import Operand, Result
from lowerdeck.ir.interfaces import DestinationStyle, ViewLike
from lowerdeck.ir.operation import Effect, Folded, Use, Value
from lowerdeck.ir.types import TensorType, ranked_shape
from lowerdeck.syntax.op import Op


class SliceOp(Window, TensorOp):
    """The part may leave out dimensions of size 1."""

    @property
    @abstractmethod
    def whole(self) -> Value: ...

    @property
    @abstractmethod
    def part(self) -> Value: ...

    def _match_dimensions(self) -> list[int] | None:
        """Where unit dimensions look alike, the outer ones are dropped."""
        wanted, kept = list(ranked_shape(self.part.type)), []
        for dimension, size in reversed(list(enumerate(self.static_sizes))):
            if wanted and wanted[-1] == (None if size == DYNAMIC else size):
                wanted.pop()
                kept.append(dimension)
            elif size != 1:
                return None
        return None if wanted else kept[::-1]

    @property
    def kept_dimensions(self) -> list[int]:
        """For each dimension of the slice, the corresponding dimension of the whole tensor."""
        kept = self._match_dimensions()
        assert kept is not None
        return kept

    @property
    def is_whole(self) -> bool:
        is_dense = set(self.static_offsets) <= {0} and set(self.static_strides) <= {1}
        return is_dense and not self.sizes and self.part.type is self.whole.type

    def is_speculatable(self) -> bool:
        return super().is_speculatable() and min(self.static_strides, default=0) >= 0

    def has_window_of(self, other: SliceOp) -> bool:
        mine, theirs = ((op.mixed_offsets, op.mixed_sizes, op.mixed_strides, op.part.type) for op in (self, other))
        return mine == theirs

    def verify(self) -> None:
        whole = tensor_type(self.whole)
        self.verify_lists(whole.rank, whole.rank)
        verify_same_element(self, self.whole, self.part)
        if self._match_dimensions() is None:
            due = TensorType(tuple(None if size == DYNAMIC else size for size in self.static_sizes), whole.element)
            remark = ", or that without some dimensions of size 1" if 1 in self.static_sizes else ""
            raise self.error(f"has the sizes of a {due}{remark}, but its slice is a {self.part.type}")
        self.verify_bounds(ranked_shape(whole))


class ExtractSliceOp(SliceOp, Sized, ViewLike, name="tensor.extract_slice"):
    """A rectangular part of a tensor, with a step in each dimension."""

    source = Operand(RANKED_TENSOR)
    result = Result(RANKED_TENSOR)
    format = ("$source", *WINDOW_FORMAT, "attr-dict : type($source) to type($result)")
    printed_as = ("extracted_slice",)

    @property
    def whole(self) -> Value:
        return self.source

    @property
    def part(self) -> Value:
        return self.result

    def result_sizes(self) -> Sequence[Mixed]:
        sizes = self.mixed_sizes
        return [sizes[dimension] for dimension in self.kept_dimensions]

    def fold(self, constants: Constants) -> Folded:
        maker = self.source.op
        if isinstance(maker, InsertSliceOp) and self.has_window_of(maker):
            return maker.source
        return self.source if self.is_whole else None


class _Into(Op):
    source = Operand(RANKED_TENSOR, Effect.READ)
    dest = Operand(RANKED_TENSOR, Effect.READ | Effect.WRITE)


class SliceInsertion(SliceOp, _Into):
    source = Operand(RANKED_TENSOR, Effect.READ)
    format = ("$source into $dest", *WINDOW_FORMAT, "attr-dict : type($source) into type($dest)")

    @property
    def whole(self) -> Value:
        return self.dest

    @property
    def part(self) -> Value:
        return self.source


class InsertSliceOp(SliceInsertion, DestinationStyle, name="tensor.insert_slice"):
    """A tensor with a rectangular part replaced."""

    result = Result(same_as("dest"))
    printed_as = ("inserted_slice",)

    def destinations(self) -> Sequence[Use]:
        return (Use(self, 1),)

    def fold(self, constants: Constants) -> Folded:
        maker = self.source.op
        if isinstance(maker, ExtractSliceOp) and maker.source is self.dest and self.has_window_of(maker):
            return self.dest
        return self.source if self.is_whole else None


class ParallelInsertSliceOp(SliceInsertion, name="tensor.parallel_insert_slice"):
    """Writes one iteration's slice of a shared output of scf.forall."""

    effects = Effect.WRITE  # it has no result to keep it alive
    parents = ("scf.forall.in_parallel",)
