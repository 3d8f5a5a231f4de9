"""linalg.pack and linalg.unpack: a tensor cut into tiles, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from lowerdeck.dialects.linalg.aggregates import Aggregate
from lowerdeck.dialects.linalg.structured import PARALLEL
from lowerdeck.dialects.mixed import DYNAMIC, Mixed, MixedList, mixed, verify_mixed
from lowerdeck.dialects.tensor.base import tensor_type, verify_same_element
from lowerdeck.ir.constraints import same_as
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Operands, OptionalOperand, Result
from lowerdeck.ir.interfaces import Tileable
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import INDEX, ranked_shape
from lowerdeck.syntax.kinds import I64_ARRAY

_LAYOUT = (
    "(? outer_dims_perm = $outer_dims_perm ?) inner_dims_pos = $inner_dims_pos inner_tiles =",
    MixedList("inner_tiles", "static_inner_tiles"),
    "into $dest attr-dict : type($source) -> type($dest)",
)


class Relayout(Aggregate, Tileable):
    """The packed tensor has an outer dimension for each dimension of the plain one, and then one for each tile size."""

    outer_dims_perm = Attr(I64_ARRAY, default=())
    inner_dims_pos = Attr(I64_ARRAY)
    static_inner_tiles = Attr(I64_ARRAY)
    result = Result(same_as("dest"))
    packed_position: ClassVar[int]

    @property
    def packed(self) -> Value:
        return self.operands[self.packed_position]

    @property
    def plain(self) -> Value:
        return self.operands[1 - self.packed_position]

    @property
    def outer_dimensions(self) -> Sequence[int]:
        """The dimension of the plain tensor for each outer one."""
        return self.outer_dims_perm or range(tensor_type(self.plain).rank)

    @property
    def dynamic_tiles(self) -> Sequence[Value]:
        return self.operands[2:]

    @property
    def tiles(self) -> dict[int, Mixed]:
        """The tile size for each tiled dimension of the plain tensor, in the order of the inner dimensions."""
        return dict(zip(self.inner_dims_pos, mixed(self.static_inner_tiles, self.dynamic_tiles), strict=True))

    def iterators(self) -> Sequence[str]:
        return [PARALLEL] * tensor_type(self.plain).rank

    def verify(self) -> None:
        verify_same_element(self, self.source, self.dest)
        shape, tiled, sizes = ranked_shape(self.plain.type), self.inner_dims_pos, self.static_inner_tiles
        verify_mixed(self, "tile size", sizes, self.dynamic_tiles)
        if len(set(tiled)) != len(tiled) or not all(0 <= dimension < len(shape) for dimension in tiled):
            raise self.error(f"needs distinct dimensions of {self.plain.type} in inner_dims_pos, not {list(tiled)}")
        if sorted(self.outer_dimensions) != list(range(len(shape))):
            raise self.error(f"needs outer_dims_perm to list each dimension of {self.plain.type} once")
        if len(sizes) != len(tiled):
            raise self.error(f"tiles {count(len(tiled), 'dimension')}, but has {count(len(sizes), 'tile size')}")
        if any(DYNAMIC < size <= 0 for size in sizes):
            raise self.error("needs positive tile sizes")
        inner, outer = [None if size == DYNAMIC else size for size in sizes], list(shape)
        for dimension, tile in zip(tiled, inner, strict=True):
            size = shape[dimension]
            outer[dimension] = None if size is None or tile is None else -(-size // tile)
        self.verify_shape(self.packed_position, (*(outer[i] for i in self.outer_dimensions), *inner))
        if list(ranked_shape(self.packed.type)[len(shape) :]) != inner:
            raise self.error(f"needs {self.packed.type} to end in its tile sizes, with '?' for each that is a value")


class PackOp(Relayout, name="linalg.pack"):
    """Cuts dimensions into tiles, which become the innermost dimensions. The last tile may be padded."""

    padding_value = OptionalOperand()
    inner_tiles = Operands(INDEX)
    format = ("$source (? padding_value ( $padding_value : type($padding_value) ) ?)", *_LAYOUT)
    packed_position = 1
    printed_as = ("pack",)

    @property
    def dynamic_tiles(self) -> Sequence[Value]:
        return self.inner_tiles

    @property
    def partial_dimensions(self) -> list[int]:
        """The dimensions whose last tile may be incomplete."""
        shape = ranked_shape(self.source.type)
        return [
            dimension
            for dimension, tile in self.tiles.items()
            if tile != 1 and (isinstance(tile, Value) or (size := shape[dimension]) is None or size % tile)
        ]

    def verify(self) -> None:
        super().verify()
        source, padding = tensor_type(self.source), self.padding_value
        if padding is not None:
            if padding.type is not source.element:
                raise self.error(f"needs a padding value of type {source.element}, not {padding.type}")
            return
        for dimension in self.partial_dimensions:
            size, tile = ranked_shape(source)[dimension], self.tiles[dimension]
            if size is not None and isinstance(tile, int):
                message = f"cannot cut the {size} elements of dimension {dimension} into whole tiles of {tile}"
                raise self.error(message, hint=f"add padding_value(%value : {source.element})")


class UnPackOp(Relayout, name="linalg.unpack"):
    """The inverse of linalg.pack. It drops the padding."""

    inner_tiles = Operands(INDEX)
    format = ("$source", *_LAYOUT)
    packed_position = 0
    printed_as = ("unpack",)
