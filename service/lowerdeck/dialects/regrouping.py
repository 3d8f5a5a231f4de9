"""What expand_shape and collapse_shape share, on memrefs and on tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

from lowerdeck.dialects.mixed import DYNAMIC, Mixed, MixedList, mixed, verify_mixed
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Operands
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.layouts import Extent, spell_extent
from lowerdeck.ir.operation import Folded
from lowerdeck.ir.types import INDEX, Shape, ranked_shape
from lowerdeck.syntax.formats import FormatSpec
from lowerdeck.syntax.kinds import I64_ARRAY, I64_ATTR, ArrayOf
from lowerdeck.syntax.op import Op

Groups = Sequence[Sequence[int]]
_TYPES = "attr-dict : type($source) into type($result)"
COLLAPSE_FORMAT: FormatSpec = f"$source $reassociation {_TYPES}"
EXPAND_FORMAT: FormatSpec = (
    "$source $reassociation",
    MixedList("output_shape", "static_output_shape", label="output_shape"),
    _TYPES,
)


def merged_size(shape: Shape, group: Sequence[int]) -> Extent:
    sizes = [size for i in group if (size := shape[i]) is not None]
    return math.prod(sizes) if len(sizes) == len(group) else None


class Regrouping(Op):
    """`reassociation` lists, for each dimension of the lower rank, the dimensions of the higher that it stands for."""

    reassociation = Attr(ArrayOf(ArrayOf(I64_ATTR)))
    is_lenient: ClassVar[bool] = False  # a size that the op determines may still be written as dynamic

    def verify_groups(self, collapsed: Type, expanded: Type) -> None:
        groups, few, many = self.reassociation, ranked_shape(collapsed), ranked_shape(expanded)
        if len(few) > len(many):
            is_expansion = isinstance(self, Expansion)
            ranks = (len(few), len(many)) if is_expansion else (len(many), len(few))
            hint = f"use {'collapse_shape' if is_expansion else 'expand_shape'}"
            raise self.error(f"cannot go from rank {ranks[0]} to {ranks[1]}", hint=hint)
        if len(groups) != len(few):
            raise self.error(f"needs one group for each dimension of {collapsed}, but has {len(groups)}")
        if not groups:
            if set(many) - ({1, None} if self.is_lenient else {1}):
                raise self.error(f"matches rank 0 only with sizes of 1, not with {expanded}")
            return
        if () in groups or [i for group in groups for i in group] != list(range(len(many))):
            raise self.error(f"needs groups that list each dimension of {expanded} once, in order")
        for size, group in zip(few, groups, strict=True):
            if size != merged_size(many, group):
                spelled = "x".join(spell_extent(many[i]) for i in group)
                hint = "a size is the product of its group, and is '?' exactly when one in the group is"
                raise self.error(f"cannot match the size {spell_extent(size)} with {spelled}", hint=hint)

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        source, type_ = self.operands[0], self.results[0].type
        if source.type is type_:
            return source
        earlier, shape = source.op, ranked_shape(type_)
        if not isinstance(earlier, Regrouping) or earlier.operands[0].type is not type_:
            return None
        if None not in shape:
            return earlier.operands[0]
        if earlier.reassociation != self.reassociation or type(earlier) is type(self):
            return None
        # Two dynamic sizes in one group could be split differently.
        parts = ([shape[i] for i in group] for group in (self.reassociation if isinstance(self, Expansion) else ()))
        return earlier.operands[0] if all(part.count(None) <= 1 and 0 not in part for part in parts) else None


class Expansion(Regrouping):
    output_shape = Operands(INDEX)
    static_output_shape = Attr(I64_ARRAY)

    @property
    def mixed_sizes(self) -> list[Mixed]:
        return mixed(self.static_output_shape, self.output_shape)

    def verify_output_shape(self) -> None:
        result, written = self.results[0].type, self.static_output_shape
        shape = ranked_shape(result)
        if len(written) != len(shape):
            raise self.error(f"needs {count(len(shape), 'size')} in output_shape, but has {len(written)}")
        verify_mixed(self, "size", written, self.output_shape)
        for size, claimed in zip((None if size == DYNAMIC else size for size in written), shape, strict=True):
            if claimed not in (None, size) and not (size is None and self.is_lenient):
                raise self.error(f"has {spell_extent(size)} in output_shape where {result} has {claimed}")
            if size is not None and size < 0:
                raise self.error(f"has the negative size {size}")
