"""Casts of memrefs, and assumptions about them."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.memref import rules
from lowerdeck.ir.constraints import ANY_MEMREF, RANKED_MEMREF, same_as
from lowerdeck.ir.fields import Attr, Operand, Operands, Result, Results
from lowerdeck.ir.interfaces import ViewLike
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Folded, Operation, Use, Value
from lowerdeck.ir.types import I32, MemRefType, UnrankedMemRefType, spell_types
from lowerdeck.syntax.kinds import Integer
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer


class _Cast(Op, ViewLike):
    source = Operand(ANY_MEMREF)
    dest = Result(ANY_MEMREF)
    format = "$source attr-dict : type($source) to type($dest)"
    effects = Effect.NONE
    keeps_shape = True

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        if self.source.type is self.dest.type:
            return self.source
        earlier = self.source.op
        if isinstance(earlier, type(self)) and earlier.source.type is self.dest.type:
            return earlier.source
        return None


class CastOp(_Cast, name="memref.cast"):
    """Casts a memref to a more or less static rank, shape or layout."""

    printed_as = ("cast",)

    def verify(self) -> None:
        source, dest = rules.any_memref(self.source), rules.any_memref(self.dest)
        rules.verify_same_element(self, source, dest)
        rules.verify_same_space(self, source, dest)
        rules.verify_compatible_shapes(self, source, dest)
        if isinstance(source, UnrankedMemRefType) and isinstance(dest, UnrankedMemRefType):
            raise self.error("needs a ranked memref on at least one side")
        if isinstance(source, MemRefType) and isinstance(dest, MemRefType) and not _layouts_agree(source, dest):
            hint = "memref.reinterpret_cast changes the offset and the strides"
            raise self.error(f"needs layouts that can be equal, but has {source} and {dest}", hint=hint)


def _layouts_agree(source: MemRefType, dest: MemRefType) -> bool:
    if source.layout is dest.layout:
        return True
    if source.strided is None or dest.strided is None:
        return False
    return rules.may_be_equal(
        (source.strided.offset, *source.strided.strides), (dest.strided.offset, *dest.strided.strides)
    )


class MemorySpaceCastOp(_Cast, name="memref.memory_space_cast"):
    """The same memref, addressed through another memory space."""

    printed_as = ("memspacecast",)

    def verify(self) -> None:
        source, dest = rules.any_memref(self.source), rules.any_memref(self.dest)
        if isinstance(source, MemRefType):
            due: Type = MemRefType(source.shape, source.element, source.layout, dest.space)
        else:
            due = UnrankedMemRefType(source.element, dest.space)
        if dest is not due:
            raise self.error(f"changes only the memory space, so its result must be {due}, not {dest}")


class AssumeAlignmentOp(Op, ViewLike, name="memref.assume_alignment"):
    """The same memref, with the assumption that its first element is aligned to the given number of bytes."""

    memref = Operand(RANKED_MEMREF)
    alignment = Attr(Integer(I32, "a positive power of two", lambda value: value > 0 and value.bit_count() == 1))
    result = Result(same_as("memref"))
    format = "$memref , $alignment attr-dict : type($memref)"
    effects = Effect.NONE
    keeps_shape = True
    printed_as = ("assume_align",)

    def is_speculatable(self) -> bool:
        return False  # the assumption may hold only at this point

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        earlier = self.memref.op
        return self.memref if isinstance(earlier, AssumeAlignmentOp) and earlier.alignment >= self.alignment else None


class DistinctObjectsOp(Op, ViewLike, name="memref.distinct_objects"):
    """The same memrefs, with the assumption that no two of them alias."""

    inputs = Operands(RANKED_MEMREF)
    outputs = Results(RANKED_MEMREF)
    effects = Effect.NONE
    keeps_shape = True

    def views(self) -> Sequence[tuple[Value, Use]]:
        return [(result, Use(self, position)) for position, result in enumerate(self.results)]

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        refs, attrs = parser.operands(), parser.attr_dict()
        parser.expect(":", "and the types")
        types = parser.types()
        return cls(loc, parser.resolve_all(refs, types, loc), types, attrs)

    def print(self, printer: Printer) -> str:
        return f" {printer.names(self.operands)}{printer.attr_dict(self)} : {spell_types(self.operand_types)}"

    def verify(self) -> None:
        if not self.operands or self.operand_types != self.result_types:
            raise self.error("needs at least one operand, and one result of the same type for each")

    def is_speculatable(self) -> bool:
        return False  # the assumption may hold only at this point
