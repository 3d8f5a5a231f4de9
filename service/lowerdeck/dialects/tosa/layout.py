"""Data movement ops."""

from __future__ import annotations

import math

from lowerdeck.dialects.tosa.base import (
    NOT_RANK_0,
    ONE_NUMBER,
    SHAPE,
    TENSOR,
    Inferred,
    TensorOp,
    of_rank,
    shape_of,
    sizes_of,
    spell_shape,
    tensor_of,
)
from lowerdeck.dialects.tosa.shapes import known_sizes
from lowerdeck.ir.fields import Attr, Operand, Operands, Result
from lowerdeck.ir.layouts import Extent
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I32, I64, Shape
from lowerdeck.syntax.kinds import I32_ARRAY, I32_ATTR

UNSTATED = -1  # in a shape operand: a size that follows from the others, or that is left open
_INDICES = tensor_of("a tensor of i32 or i64 of rank 2", lambda type: type in (I32, I64), lambda shape: len(shape) == 2)


class _Movement(TensorOp):
    input1 = Operand(NOT_RANK_0)
    output = Result(NOT_RANK_0)

    def verify_rules(self) -> None:
        self.check_same_elements(self.input1, self.output)

    def stated(self, what: str, shape: Value, per_dimension: int | None = None) -> Shape:
        """The sizes of a shape operand, with None for those that are unstated."""
        sizes, input = known_sizes(shape), shape_of(self.input1)
        if per_dimension is not None and input is not None:
            self.check_length(what, sizes, per_dimension * len(input))
        if any(size is not None and size < UNSTATED for size in sizes):
            raise self.error(f"needs no negative number but -1 in '{what}', which is {spell_shape(sizes)}")
        return tuple(None if size == UNSTATED else size for size in sizes)


def _total(*sizes: Extent) -> Extent:
    return None if None in sizes else sum(size or 0 for size in sizes)


def _product(*sizes: Extent) -> Extent:
    return None if None in sizes else math.prod(size or 0 for size in sizes)


class ConcatOp(TensorOp, name="tosa.concat"):
    """Joins tensors along an axis."""

    inputs = Operands(NOT_RANK_0)
    axis = Attr(I32_ATTR)
    output = Result(NOT_RANK_0)

    def verify_rules(self) -> None:
        if not self.inputs:
            raise self.error("needs at least one operand")
        self.check_same_elements(*self.inputs, self.output)
        for input in self.inputs:
            self.check_axis(self.axis, input)

    def infer(self) -> Inferred:
        rank = self.agreed("their rank", *(len(shape) for shape in map(shape_of, self.inputs) if shape))
        if rank is None:
            return [None]
        columns = enumerate(zip(*(sizes_of(input, rank) for input in self.inputs), strict=True))
        return [tuple(_total(*s) if i == self.axis else self.agreed(f"dimension {i}", *s) for i, s in columns)]


class PadOp(_Movement, name="tosa.pad"):
    """Adds a constant before and after each dimension."""

    padding = Operand(SHAPE)
    pad_const = Operand(ONE_NUMBER)

    def verify_rules(self) -> None:
        self.check_same_elements(self.input1, self.pad_const, self.output)

    def infer(self) -> Inferred:
        padding = self.stated("padding", self.padding, 2)
        return [tuple(map(_total, sizes_of(self.input1, len(padding) // 2), padding[::2], padding[1::2]))]


class ReshapeOp(_Movement, name="tosa.reshape"):
    """The same elements in another shape, in which one size may be -1."""

    input1 = Operand(TENSOR)
    shape = Operand(SHAPE)
    output = Result(TENSOR)

    def infer(self) -> Inferred:
        if known_sizes(self.shape).count(UNSTATED) > 1:
            raise self.error(f"can work out only one size, but its shape is {spell_shape(known_sizes(self.shape))}")
        sizes, input = self.stated("shape", self.shape), shape_of(self.input1)
        total = None if input is None else _product(*input)
        if total is None or sizes.count(None) > 1:
            return [sizes]
        others = math.prod(size for size in sizes if size is not None)
        inferred = tuple(total // (others or 1) if size is None else size for size in sizes)
        if _product(*inferred) != total:
            raise self.error(f"cannot put the {total} elements of {self.input1.type} in shape {spell_shape(sizes)}")
        return [inferred if others else sizes]


class ReverseOp(_Movement, name="tosa.reverse"):
    """Reverses the order along an axis."""

    axis = Attr(I32_ATTR)

    def infer(self) -> Inferred:
        self.check_axis(self.axis, self.input1)
        return [shape_of(self.input1)]


class SliceOp(_Movement, name="tosa.slice"):
    """A box of a tensor. A size of -1 takes the rest of its dimension."""

    start = Operand(SHAPE)
    size = Operand(SHAPE)

    def infer(self) -> Inferred:
        starts = self.stated("start", self.start, 1)
        self.check_length("size", self.stated("size", self.size, 1), len(starts))
        sizes: list[Extent] = []
        for start, size, whole in zip(starts, known_sizes(self.size), sizes_of(self.input1, len(starts)), strict=True):
            if size == UNSTATED:
                sizes.append(None if start is None or whole is None else max(whole - start, 0))
            else:
                sizes.append(size)
        return [tuple(sizes)]


class TileOp(_Movement, name="tosa.tile"):
    """Repeats a tensor along each dimension."""

    multiples = Operand(SHAPE)

    def infer(self) -> Inferred:
        multiples = self.stated("multiples", self.multiples, 1)
        return [tuple(map(_product, sizes_of(self.input1, len(multiples)), multiples))]


class TransposeOp(_Movement, name="tosa.transpose"):
    """Dimension i of the result is dimension perms[i] of the input."""

    perms = Attr(I32_ARRAY)

    def infer(self) -> Inferred:
        shape = sizes_of(self.input1, len(self.perms))
        if sorted(self.perms) != list(range(len(shape))):
            raise self.error(f"needs a permutation of the dimensions of {self.input1.type}, not {list(self.perms)}")
        return [tuple(shape[dimension] for dimension in self.perms)]


class GatherOp(TensorOp, name="tosa.gather"):
    """output[n, w, c] = values[n, indices[n, w], c]."""

    values = Operand(of_rank(3))
    indices = Operand(_INDICES)
    output = Result(of_rank(3))

    def verify_rules(self) -> None:
        self.check_same_elements(self.values, self.output)

    def infer(self) -> Inferred:
        values, indices = sizes_of(self.values, 3), sizes_of(self.indices, 2)
        return [(self.agreed("the batch size", values[0], indices[0]), indices[1], values[2])]


class ScatterOp(TensorOp, name="tosa.scatter"):
    """The values, with values[n, indices[n, w], c] replaced by input[n, w, c]."""

    values_in = Operand(of_rank(3))
    indices = Operand(_INDICES)
    input = Operand(of_rank(3))
    values_out = Result(of_rank(3))

    def verify_rules(self) -> None:
        self.check_same_elements(self.values_in, self.input, self.values_out)

    def infer(self) -> Inferred:
        values, indices, input = sizes_of(self.values_in, 3), sizes_of(self.indices, 2), sizes_of(self.input, 3)
        self.agreed("the number of updates", indices[1], input[1])
        batch = self.agreed("the batch size", values[0], indices[0], input[0])
        return [(batch, values[1], self.agreed("the number of channels", values[2], input[2]))]
