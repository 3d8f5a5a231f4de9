"""The ops that query a memref's rank, sizes, strides and address."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.memref import rules
from lowerdeck.dialects.memref.allocation import AllocLike
from lowerdeck.dialects.memref.casts import CastOp
from lowerdeck.dialects.memref.reshapes import ExpandShapeOp
from lowerdeck.dialects.memref.views import ReinterpretCastOp, SubViewOp, ViewOp
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.constraints import ANY_MEMREF, Constraint
from lowerdeck.ir.fields import Operand, Result, Results
from lowerdeck.ir.interfaces import ViewLike, viewed
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Effect, Folded, Value
from lowerdeck.ir.types import INDEX, MemRefType, UnrankedMemRefType, spell_types
from lowerdeck.syntax.op import Op

_HAS_DIMENSIONS = Constraint(
    "a memref that is unranked or has at least one dimension",
    lambda type: isinstance(type, UnrankedMemRefType) or (isinstance(type, MemRefType) and type.rank > 0),
)
_MAX_CASTS = 8  # casts that a folder looks through, which keeps a long chain linear


def known_size(memref: Value, dimension: int) -> Mixed | None:
    """A dimension's size, from the type or from the op that defines the memref."""
    for _ in range(_MAX_CASTS):
        type, maker = memref.type, memref.op
        if isinstance(type, MemRefType):
            if not 0 <= dimension < type.rank:
                return None
            if (size := type.shape[dimension]) is not None:
                return size
            if isinstance(maker, AllocLike | ViewOp):
                sizes = maker.sizes if isinstance(maker, ViewOp) else maker.dynamic_sizes
                return sizes[type.shape[:dimension].count(None)]
        if isinstance(maker, SubViewOp):
            return maker.mixed_sizes[maker.kept_dimensions[dimension]]
        if isinstance(maker, ReinterpretCastOp | ExpandShapeOp):
            return maker.mixed_sizes[dimension]
        if not (isinstance(maker, ViewLike) and maker.keeps_shape and (source := viewed(memref))):
            return None
        memref = source
    return None


class DimOp(Op, name="memref.dim"):
    """The size of one dimension."""

    source = Operand(_HAS_DIMENSIONS)
    index = Operand(INDEX)
    result = Result(INDEX)
    format = "attr-dict $source , $index : type($source)"
    effects = Effect.NONE
    printed_as = ("dim",)

    def is_speculatable(self) -> bool:
        type, index = self.source.type, self.index.constant_int
        return isinstance(type, MemRefType) and index is not None and 0 <= index < type.rank

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        index = constants[1]
        size = known_size(self.source, index.value) if isinstance(index, IntegerAttr) else None
        return IntegerAttr(size, INDEX) if isinstance(size, int) else size


class RankOp(Op, name="memref.rank"):
    """The number of dimensions."""

    memref = Operand(ANY_MEMREF)
    result = Result(INDEX)
    format = "$memref attr-dict : type($memref)"
    effects = Effect.NONE

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        type, maker = self.memref.type, self.memref.op
        if isinstance(maker, CastOp) and not isinstance(type, MemRefType):
            type = maker.source.type
        return IntegerAttr(type.rank, INDEX) if isinstance(type, MemRefType) else None


class ExtractAlignedPointerAsIndexOp(Op, name="memref.extract_aligned_pointer_as_index"):
    """The address from which a memref's offset is counted."""

    source = Operand(ANY_MEMREF)
    aligned_pointer = Result(INDEX)
    format = "$source : type($source) -> type($aligned_pointer) attr-dict"
    effects = Effect.NONE
    printed_as = ("intptr",)


class ExtractStridedMetadataOp(Op, ViewLike, name="memref.extract_strided_metadata"):
    """Decomposes a memref into its base buffer, offset, sizes and strides."""

    source = Operand(rules.STRIDED_MEMREF)
    parts = Results()
    format = "$source : type($source) -> type($parts) attr-dict"
    effects = Effect.NONE

    @staticmethod
    def part_types(source: MemRefType) -> tuple[Type, ...]:
        return (MemRefType((), source.element, None, source.space), *[INDEX] * (1 + 2 * source.rank))

    def verify(self) -> None:
        due = self.part_types(rules.ranked(self.source))
        if self.result_types != due:
            raise self.error(f"must have the results ({spell_types(due)}), not ({spell_types(self.result_types)})")

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        if self.source.type is not self.parts[0].type:
            return None
        return [self.source, IntegerAttr(0, INDEX)]

    def result_names(self) -> tuple[str, ...]:
        rank = len(self.results) // 2 - 1
        return ("base_buffer", "offset", *["sizes"] * rank, *["strides"] * rank)
