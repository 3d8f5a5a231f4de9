"""The ops that rearrange a vector's elements."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.semantics.constants import Constants
from lowerdeck.dialects.vector.base import LANES, Pure, reject_unsupported, shape_of, verify_same_element, verify_type
from lowerdeck.dialects.vector.elements import POISON_INDEX, fold_rearrangement
from lowerdeck.ir.attributes import DenseArrayAttr
from lowerdeck.ir.constraints import ANY_VECTOR, Derived, same_as
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Folded, Operation
from lowerdeck.ir.types import ScalarType, VectorType, bit_width, scalar_of
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import I64_ARRAY, I64_ATTR, ArrayOf
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_NUMBERS = ArrayOf(I64_ATTR)
_CAST = "$source attr-dict : type($source) to type($result)"


def _verify_slice(op: Operation, offsets: Sequence[int], sizes: Sequence[int], shape: Sequence[int]) -> None:
    for offset, size, whole in zip(offsets, sizes, shape, strict=False):
        if offset < 0 or size < 1 or offset + size > whole:
            raise op.error(f"has a slice of size {size} at offset {offset} in a dimension of size {whole}")


def _verify_strides(op: Operation, strides: Sequence[int], length: int) -> None:
    if list(strides) != [1] * length:
        raise op.error(f"needs the strides {[1] * length}, not {list(strides)}", hint="vector.shuffle can skip lanes")


class ExtractStridedSliceOp(Pure, name="vector.extract_strided_slice"):
    """A block of a vector."""

    source = Operand(LANES)
    offsets = Attr(_NUMBERS)
    sizes = Attr(_NUMBERS)
    strides = Attr(_NUMBERS)
    result = Result(LANES)
    format = _CAST

    def verify_shapes(self) -> None:
        source, sizes = self.source.type_as(VectorType), self.sizes
        if not len(self.offsets) == len(sizes) <= source.rank:
            raise self.error(f"needs as many offsets as sizes, and at most {source.rank} of each")
        _verify_strides(self, self.strides, len(sizes))
        _verify_slice(self, self.offsets, sizes, source.shape)
        verify_type(self, "a result", self.result.type, VectorType(sizes + source.shape[len(sizes) :], source.element))

    def fold(self, constants: Constants) -> Folded:
        return fold_rearrangement(self, constants, is_identity=self.source.type is self.result.type)


class InsertStridedSliceOp(Pure, name="vector.insert_strided_slice"):
    """A vector with a block replaced."""

    value = Operand(LANES)
    dest = Operand(LANES)
    offsets = Attr(_NUMBERS)
    strides = Attr(_NUMBERS)
    result = Result(same_as("dest"))
    format = "$value , $dest attr-dict : type($value) into type($dest)"

    def verify_shapes(self) -> None:
        part, whole = shape_of(self.value), shape_of(self.dest)
        verify_same_element(self, self.value, self.dest)
        if not len(part) <= len(whole) == len(self.offsets):
            raise self.error(f"needs one offset for each dimension of {self.dest.type}, and a part of no higher rank")
        _verify_strides(self, self.strides, len(part))
        _verify_slice(self, self.offsets, (1,) * (len(whole) - len(part)) + part, whole)

    def fold(self, constants: Constants) -> Folded:
        return self.value if self.value.type is self.dest.type else None


def _shuffled(first: VectorType, length: int) -> VectorType:
    return VectorType((length, *first.shape[1:]), first.element)


class _ShuffledType(Element):
    def parse(self, parser: Parser, state: OpState) -> None:
        first, mask = state.types["first"][0], state.attrs["mask"]
        assert isinstance(mask, DenseArrayAttr)
        reject_unsupported("vector.shuffle", state.loc, (first,))
        if not isinstance(first, VectorType) or not mask.values:
            raise parser.error("a shuffle takes vectors and a mask that is not empty", state.loc.token)
        state.types["result"] = (_shuffled(first, len(mask.values)),)

    def print(self, printer: Printer, op: Operation) -> str:
        return ""


class ShuffleOp(Pure, name="vector.shuffle"):
    """Picks along the first dimension of two vectors; -1 picks poison."""

    first = Operand(ANY_VECTOR)
    second = Operand(ANY_VECTOR)
    mask = Attr(I64_ARRAY)
    result = Result(LANES)
    format = ("$first , $second $mask attr-dict : type($first) , type($second)", _ShuffledType())

    def verify_shapes(self) -> None:
        first, second = shape_of(self.first), shape_of(self.second)
        verify_same_element(self, self.first, self.second)
        if len(first) != len(second) or first[1:] != second[1:]:
            raise self.error(f"needs shapes that differ in the first size only: {self.first.type}, {self.second.type}")
        choices = first[0] + second[0] if first else 2
        for index in self.mask:
            if not POISON_INDEX <= index < choices:
                raise self.error(f"has {index} in its mask, but only {choices} to pick from")
        verify_type(self, "a result", self.result.type, _shuffled(self.first.type_as(VectorType), len(self.mask)))

    def fold(self, constants: Constants) -> Folded:
        is_identity = self.first.type is self.result.type and self.mask == tuple(range(len(self.mask)))
        return self.first if is_identity else None


def _doubled(type: Type) -> Type | None:
    if not isinstance(type, VectorType):
        return None
    return VectorType((*type.shape[:-1], 2 * (type.shape or (1,))[-1]), type.element, type.scalable)


class InterleaveOp(Pure, name="vector.interleave"):
    """Takes the elements of two vectors in turn, along the last dimension."""

    lhs = Operand(ANY_VECTOR)
    rhs = Operand(same_as("lhs"))
    result = Result(Derived("lhs", _doubled, "twice the last size of 'lhs'"))
    format = "$lhs , $rhs attr-dict : type($lhs) -> type($result)"


class DeinterleaveOp(Pure, name="vector.deinterleave"):
    """The elements at the even and at the odd places of the last dimension."""

    source = Operand(Derived("evens", _doubled, "twice the last size of the results"))
    evens = Result(LANES)
    odds = Result(same_as("evens"))
    format = "$source attr-dict : type($source) -> type($evens)"
    printed_as = ("res1", "res2")


class ShapeCastOp(Pure, name="vector.shape_cast"):
    """The same elements, in row-major order, in another shape."""

    source = Operand(ANY_VECTOR)
    result = Result(ANY_VECTOR)
    format = _CAST

    def verify_shapes(self) -> None:
        verify_same_element(self, self.source, self.result)
        source, result = self.source.type_as(VectorType), self.result.type_as(VectorType)
        if source.size != result.size:
            raise self.error(f"cannot change the number of elements, from {source.size} to {result.size}")

    def fold(self, constants: Constants) -> Folded:
        type, inner = self.result.type_as(VectorType), self.source.op
        if isinstance(inner, ShapeCastOp) and inner.source.type is type:
            return inner.source
        if isinstance(constants[0], DenseElementsAttr):
            return constants[0].reshaped(type)
        return fold_rearrangement(self, constants, is_identity=self.source.type is type)


class BitCastOp(Pure, name="vector.bitcast"):
    """The same bits as other elements; only the last dimension may change."""

    source = Operand(ANY_VECTOR)
    result = Result(ANY_VECTOR)
    format = _CAST

    def verify_shapes(self) -> None:
        def layout(type: VectorType) -> tuple[object, ...]:
            if not isinstance(scalar_of(type), ScalarType):
                raise self.error(f"takes vectors of numbers, not {type}")
            return type.rank, type.shape[:-1], (type.shape or (1,))[-1] * bit_width(type)

        source, result = self.source.type_as(VectorType), self.result.type_as(VectorType)
        if layout(source) != layout(result):
            hint = "keep the rank, the leading sizes and the number of bits in the last dimension"
            raise self.error(f"cannot read {source} as {result}", hint=hint)

    def fold(self, constants: Constants) -> Folded:
        return self.source if self.source.type is self.result.type else None


class TransposeOp(Pure, name="vector.transpose"):
    """Reorders the dimensions: the result's dimension i is the source's dimension permutation[i]."""

    source = Operand(ANY_VECTOR)
    permutation = Attr(I64_ARRAY)
    result = Result(ANY_VECTOR)
    format = "$source , $permutation attr-dict : type($source) to type($result)"

    def verify_shapes(self) -> None:
        source = self.source.type_as(VectorType)
        if sorted(self.permutation) != list(range(source.rank)):
            raise self.error(f"needs each dimension of {source} once, not {list(self.permutation)}")
        shape = tuple(source.shape[dim] for dim in self.permutation)
        verify_type(self, "a result", self.result.type, VectorType(shape, source.element))

    def fold(self, constants: Constants) -> Folded:
        order, inner = self.permutation, self.source.op
        if isinstance(inner, TransposeOp) and [inner.permutation[dim] for dim in order] == sorted(order):
            return inner.source
        return fold_rearrangement(self, constants, is_identity=list(order) == sorted(order))
