"""The ops that pick or rearrange elements by changing only the offset, the sizes and the strides."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.memref import rules
from lowerdeck.dialects.memref.geometry import STATIC, Arithmetic, Geometry, T, static_geometry, strided_type
from lowerdeck.dialects.mixed import MixedList
from lowerdeck.dialects.windows import WINDOW_FORMAT, Window
from lowerdeck.ir.constraints import ANY_MEMREF, RANKED_MEMREF, Constraint
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Operand, Operands, Result
from lowerdeck.ir.interfaces import ExplicitExtent, ViewLike
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.layouts import spell_extent
from lowerdeck.ir.operation import Effect, Folded
from lowerdeck.ir.types import I8, INDEX, MemRefType
from lowerdeck.syntax.affine_parser import parse_affine_map
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import AFFINE_MAP
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_BYTES = Constraint(
    "a memref of i8 of rank 1", lambda type: isinstance(type, MemRefType) and type.rank == 1 and type.element is I8
)
_TYPES = "attr-dict : type($source) to type($result)"


class StridedView(Op, ViewLike):
    """A view whose geometry follows from that of its source."""

    source = Operand(rules.STRIDED_MEMREF)
    result = Result(rules.STRIDED_MEMREF)
    effects = Effect.NONE

    @property
    def source_type(self) -> MemRefType:
        return rules.ranked(self.source)

    @property
    def type(self) -> MemRefType:
        return rules.ranked(self.result)

    def geometry(self, math: Arithmetic[T], source: Geometry[T]) -> Geometry[T]:
        raise TypeError(f"{self.name} does not say what its geometry is")

    def wrong_type(self, due: MemRefType, remark: str = "") -> Exception:
        return self.error(f"must have the result type {due}{remark}, not {self.type}")


def _window_geometry(math: Arithmetic[T], source: Geometry[T], window: Window, kept: Sequence[int]) -> Geometry[T]:
    offset = math.dot(source.offset, math.operands(window.mixed_offsets), source.strides)
    sizes, steps = math.operands(window.mixed_sizes), math.operands(window.mixed_strides)
    return Geometry(offset, [sizes[i] for i in kept], [math.mul(source.strides[i], steps[i]) for i in kept])


def subview_type(source: MemRefType, window: Window, kept: Sequence[int]) -> MemRefType:
    """`kept` lists the dimensions of the source that the view has."""
    return strided_type(_window_geometry(STATIC, static_geometry(source), window, kept), source)


class SubViewOp(StridedView, Window, ExplicitExtent, name="memref.subview"):
    """A rectangular part of a memref, with a step in each dimension; dimensions of size 1 may be dropped."""

    format = ("$source", *WINDOW_FORMAT, _TYPES)
    printed_as = ("subview",)

    def _full_rank_type(self) -> MemRefType:
        return subview_type(self.source_type, self, range(self.source_type.rank))

    def _match_dimensions(self) -> list[int] | None:
        """Sizes and strides are matched together, as either alone can fit the wrong dimension.

        Where unit dimensions look alike, the outer ones are dropped.
        """
        full, result = static_geometry(self._full_rank_type()), static_geometry(self.type)
        wanted = list(zip(result.sizes, result.strides, strict=True))
        kept = []
        for dimension in reversed(range(len(full.sizes))):
            if wanted and wanted[-1] == (full.sizes[dimension], full.strides[dimension]):
                wanted.pop()
                kept.append(dimension)
            elif full.sizes[dimension] != 1:
                return None
        return None if wanted or full.offset != result.offset else kept[::-1]

    @property
    def kept_dimensions(self) -> list[int]:
        """The source's dimension for each of the result's."""
        kept = self._match_dimensions()
        assert kept is not None
        return kept

    def geometry(self, math: Arithmetic[T], source: Geometry[T]) -> Geometry[T]:
        return _window_geometry(math, source, self, self.kept_dimensions)

    def verify(self) -> None:
        source = self.source_type
        self.verify_lists(source.rank, source.rank)
        rules.verify_same_space(self, source, self.type)
        rules.verify_same_element(self, source, self.type)
        if self._match_dimensions() is None:
            remark = ", or that without some dimensions of size 1" if 1 in self.static_sizes else ""
            raise self.wrong_type(self._full_rank_type(), remark)
        self.verify_bounds(source.shape)

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        is_whole = set(self.static_offsets) <= {0} and set(self.static_strides) <= {1} and not self.sizes
        return self.source if is_whole and self.type is self.source.type else None


class ReinterpretCastOp(Window, ViewLike, name="memref.reinterpret_cast"):
    """The source's buffer with a new offset, sizes and strides. The source's own offset is ignored."""

    source = Operand(ANY_MEMREF)
    result = Result(rules.STRIDED_MEMREF)
    format = (
        "$source to offset :",
        MixedList("offsets", "static_offsets"),
        ", sizes :",
        MixedList("sizes", "static_sizes"),
        ", strides :",
        MixedList("strides", "static_strides"),
        _TYPES,
    )
    effects = Effect.NONE
    printed_as = ("reinterpret_cast",)

    def geometry(self, math: Arithmetic[T]) -> Geometry[T]:
        (offset,) = math.operands(self.mixed_offsets)
        return Geometry(offset, math.operands(self.mixed_sizes), math.operands(self.mixed_strides))

    def verify(self) -> None:
        source, result = rules.any_memref(self.source), rules.ranked(self.result)
        self.verify_lists(1, result.rank)
        rules.verify_same_space(self, source, result)
        rules.verify_same_element(self, source, result)
        given = self.geometry(STATIC)
        nouns = ["offset", *["size"] * result.rank, *["stride"] * result.rank]
        for noun, written, claimed in zip(nouns, given.flat, static_geometry(result).flat, strict=True):
            if claimed is not None and claimed != written:
                message = f"is given the {noun} {spell_extent(written)} where {result} has {claimed}"
                raise self.error(message, hint=f"these lists make a {strided_type(given, result)}")

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        is_static = None not in static_geometry(rules.ranked(self.result)).flat
        return self.source if is_static and self.source.type is self.result.type else None


class _BareMap(Element):
    keys = ("permutation",)

    def parse(self, parser: Parser, state: OpState) -> None:
        state.attrs["permutation"] = parse_affine_map(parser)

    def print(self, printer: Printer, op: TransposeOp) -> str:
        return " " + op.permutation.text.removeprefix("affine_map<").removesuffix(">")


class TransposeOp(StridedView, name="memref.transpose"):
    """The same elements with the dimensions in another order."""

    permutation = Attr(AFFINE_MAP)
    format = ("$source", _BareMap(), _TYPES)
    printed_as = ("transpose",)

    @property
    def order(self) -> list[int]:
        """The source's dimension for each of the result's."""
        return list(self.permutation.projected_dims or ())

    def geometry(self, math: Arithmetic[T], source: Geometry[T]) -> Geometry[T]:
        return source.select(self.order)

    def verify(self) -> None:
        source, result = self.source_type, self.type
        if self.permutation.dims != source.rank or not self.permutation.is_permutation:
            raise self.error(f"needs a permutation of {count(source.rank, 'dimension')}, not {self.permutation}")
        due = strided_type(self.geometry(STATIC, static_geometry(source)), source)
        if strided_type(static_geometry(result), result) is not due:
            raise self.wrong_type(due)

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        source, order = self.source, self.order
        if isinstance(earlier := source.op, TransposeOp) and order != sorted(order):
            inner = earlier.order
            source, order = earlier.source, [inner[dimension] for dimension in order]
        return source if order == sorted(order) and source.type is self.type else None


class ViewOp(Op, ViewLike, ExplicitExtent, name="memref.view"):
    """Views a byte buffer, from a byte offset on, as a contiguous memref of any shape and element type."""

    source = Operand(_BYTES)
    byte_shift = Operand(INDEX)
    sizes = Operands(INDEX)
    result = Result(RANKED_MEMREF)
    format = f"$source [ $byte_shift ] [ $sizes ] {_TYPES}"
    effects = Effect.NONE
    printed_as = ("view",)

    def verify(self) -> None:
        source, result = rules.ranked(self.source), rules.ranked(self.result)
        rules.verify_identity_layouts(self, source, result)
        rules.verify_same_space(self, source, result)
        rules.verify_dynamic_sizes(self, result, len(self.sizes))

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        is_whole = self.source.type is self.result.type and not self.sizes and self.byte_shift.constant_int == 0
        return self.source if is_whole else None
