"""The check dialect: the preconditions of the next op. A check ends the run if its condition does not hold.

The ops take memrefs directly and compute nothing with other dialects, so they pass through any pipeline unchanged.
"""

from __future__ import annotations

from lowerdeck.dialects.gpu.attributes import TOKEN
from lowerdeck.ir.constraints import ANY_MEMREF, ANY_VECTOR, INTEGER_OR_INDEX, RANKED_MEMREF
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalOperand, Result
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I1, INDEX, MemRefType, VectorType, scalar_of
from lowerdeck.syntax.kinds import AFFINE_MAP, FLAG, I64_ARRAY, TypeOf
from lowerdeck.syntax.op import Op


class Check(Op):
    def require(self, holds: bool, what: str) -> None:
        if not holds:
            raise self.error(f"needs {what}")


def _rank(memref: Value) -> int:
    return memref.type_as(MemRefType).rank


class BoundsOp(Check, name="check.bounds"):
    """Every element that an access selects lies inside each dimension of the memref."""

    memref = Operand(RANKED_MEMREF)
    indices = Operands(INDEX)
    masks = Operands(ANY_VECTOR)
    offsets = OptionalOperand(ANY_VECTOR)  # each lane's offset in the last dimension, instead of its position
    shape = Attr(I64_ARRAY, default=())  # the shape of the accessed vector
    dims = Attr(I64_ARRAY, default=())  # the memref's dimension for each of `shape`, or -1
    clipped = Attr(I64_ARRAY, default=())  # a lane that is outside one of these dimensions is not selected
    packed = Attr(FLAG, default=False)  # the selected lanes of a row lie next to each other
    format = (
        "$memref [ $indices ] (? masks ( $masks : type($masks) ) ?) (? offsets ( $offsets : type($offsets) ) ?)"
        " attr-dict : type($memref)"
    )

    def verify(self) -> None:
        rank, shape = _rank(self.memref), tuple(self.shape)
        self.require(len(self.indices) == rank, "an index for each dimension")
        self.require(len(self.dims) == len(shape), "as many dims as its shape has")
        self.require(all(-1 <= dim < rank for dim in self.dims), "dims that the memref has")
        self.require(all(mask.type is VectorType(shape, I1) for mask in self.masks), "masks of its shape")
        self.require(bool(shape) if self.masks else not (self.packed or self.offsets), "a mask with a shape")
        if self.offsets is not None:
            is_integer = INTEGER_OR_INDEX.accepts(scalar_of(self.offsets.type))
            self.require(is_integer and self.offsets.type_as(VectorType).shape == shape, "integer offsets of its shape")


class DimOp(Check, name="check.dim"):
    """A memref has a dimension with this index."""

    memref = Operand(ANY_MEMREF)
    index = Operand(INDEX)
    format = "$memref , $index attr-dict : type($memref)"


class SliceOp(Check, name="check.slice"):
    """A subview lies inside its source."""

    memref = Operand(RANKED_MEMREF)
    dynamic = Operands(INDEX)
    window = Attr(I64_ARRAY)  # the offsets, the sizes and the strides
    filled = Attr(I64_ARRAY, default=())  # the place in `window` of each dynamic value
    format = "$memref [ $dynamic ] attr-dict : type($memref)"

    def verify(self) -> None:
        self.require(len(self.window) == 3 * _rank(self.memref), "an offset, a size and a stride for each dimension")
        self.require(len(self.filled) == len(self.dynamic), "a place for each dynamic value")


class CastOp(Check, name="check.cast"):
    """A memref has the rank, the sizes, the strides and the offset that a type states."""

    memref = Operand(ANY_MEMREF)
    target = Attr(TypeOf(MemRefType, "a ranked memref type"))
    format = "$memref attr-dict : type($memref)"

    def verify(self) -> None:
        type = self.memref.type
        self.require(not isinstance(type, MemRefType) or type.rank == self.target.rank, "a target of the same rank")


class _OnAxes(Check):
    memrefs = Operands(RANKED_MEMREF)
    dims = Attr(I64_ARRAY)  # a dimension of each memref
    numbers = Attr(I64_ARRAY)  # which operand of the checked op each memref is
    format = "$memrefs attr-dict : type($memrefs)"

    def verify_axes(self, count: int) -> None:
        self.require(len(self.memrefs) == len(self.dims) == len(self.numbers) == count, f"{count} of each")
        pairs = zip(self.memrefs, self.dims, strict=True)
        self.require(all(0 <= dim < _rank(memref) for memref, dim in pairs), "dims that the memrefs have")


class SameSizeOp(_OnAxes, name="check.same_size"):
    """Two dimensions have the same size."""

    def verify(self) -> None:
        self.verify_axes(2)


class CoversOp(_OnAxes, name="check.covers"):
    """A subscript stays inside the first dimension on the first and last iteration of loops over the others."""

    subscript = Attr(AFFINE_MAP)

    def verify(self) -> None:
        self.verify_axes(1 + self.subscript.dims)
        self.require(len(self.subscript.results) == 1 and not self.subscript.symbols, "one subscript, with no symbols")


class SplitOp(Check, name="check.split"):
    """A dimension's size, or the number of all elements, is the product of the sizes that it is split into."""

    memref = Operand(RANKED_MEMREF)
    dynamic = Operands(INDEX)
    fixed = Attr(I64_ARRAY)  # the dimension or -1 for all, and then the static sizes
    format = "$memref [ $dynamic ] attr-dict : type($memref)"

    def verify(self) -> None:
        self.require(bool(self.fixed) and -1 <= self.fixed[0] < _rank(self.memref), "a dimension that the memref has")


class SweepOp(Check, name="check.sweep"):
    """The next op accesses every element of these memrefs, so they are checked in bulk."""

    read = Operands(RANKED_MEMREF)
    written = Operands(RANKED_MEMREF)
    unread = Operands(RANKED_MEMREF)  # not accessed, but the op does nothing if one is empty
    format = (
        "(? read ( $read : type($read) ) ?) (? written ( $written : type($written) ) ?)"
        " (? unread ( $unread : type($unread) ) ?) attr-dict"
    )


class LiveOp(Check, name="check.live"):
    """A memref's buffer has not been freed."""

    memref = Operand(ANY_MEMREF)
    format = "$memref attr-dict : type($memref)"


class BeginOp(Check, name="check.begin"):
    """The ops up to the next check.end stand for one asynchronous op with these dependencies."""

    dependencies = Operands(TOKEN)
    format = "[ $dependencies ] attr-dict"


class EndOp(Check, name="check.end"):
    """Ends what check.begin began, and gives the asynchronous op's token."""

    token = Result(TOKEN)
    format = "attr-dict"


class WaitOp(Check, name="check.wait"):
    """The host waits for these tokens."""

    dependencies = Operands(TOKEN)
    format = "[ $dependencies ] attr-dict"
