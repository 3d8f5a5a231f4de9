"""Where each part of a SPIR-V type lies in memory.

A value has a natural LLVM type whatever its decorations. Only memory follows the offsets and strides.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from lowerdeck.dialects.spirv.types import (
    ArrayType,
    MatrixType,
    PointerType,
    RuntimeArrayType,
    StructType,
    member_count,
)
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import I1, VectorType, bit_width
from lowerdeck.rewrite.conversion import UnconvertibleType

POINTER_BYTES = 8  # in a composite, on every target
MAX_BYTES = 1 << 40


@dataclass(frozen=True, eq=False)
class Layout:
    """A struct has `offsets` and as many `members`. Any other composite has a `stride` and one member."""

    type: Type
    size: int
    alignment: int  # natural, for when no offset is given
    scalar_alignment: int  # the most that an explicit layout guarantees
    is_plain: bool = True  # the bytes are those of its LLVM type, so one load or store moves it
    stride: int = 0
    offsets: tuple[int, ...] = ()
    members: tuple[Layout, ...] = ()
    pieces: int = 1  # how many plain parts it has
    is_unsized: bool = False  # it holds a runtime array, which counts for no bytes

    def member(self, index: int) -> tuple[int, Layout]:
        """A member's offset and layout."""
        if isinstance(self.type, StructType):
            return self.offsets[index], self.members[index]
        return index * self.stride, self.members[0]

    def parts(self) -> Iterator[tuple[int, Layout]]:
        return map(self.member, range(member_count(self.type) or 0))

    @property
    def holds_bits(self) -> bool:
        """LLVM keeps a vector of booleans as bits, whose lanes have no address."""
        return isinstance(self.type, VectorType) and self.type.element is I1

    @property
    def extent(self) -> int:
        """Its size without the padding at its end."""
        count = member_count(self.type)
        if not count or self.holds_bits:
            return self.size
        last = self.parts() if isinstance(self.type, StructType) else [self.member(count - 1)]
        return max(offset + member.extent for offset, member in last)


class _MatrixRule(NamedTuple):
    """A struct member's decorations, which hold for every matrix in it."""

    stride: int
    is_row_major: bool


def round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def layout_of(type: Type) -> Layout:
    return _layout(type, None)


@cache
def _layout(type: Type, rule: _MatrixRule | None) -> Layout:
    if isinstance(type, StructType):
        layout = _struct(type)
    elif isinstance(type, ArrayType | RuntimeArrayType):
        layout = _repeated(type, _layout(type.element, rule), type.stride)
    elif isinstance(type, MatrixType):
        layout = _matrix(type, rule)
    elif isinstance(type, VectorType):
        lane = layout_of(type.element)
        bits = bit_width(type) * (4 if type.size == 3 else type.size)
        size = round_up(bits, 8) // 8
        layout = Layout(type, size, size, lane.size, stride=lane.size, members=(lane,))
    else:
        size = POINTER_BYTES if isinstance(type, PointerType) else round_up(bit_width(type), 8) // 8
        layout = Layout(type, size, size, size)
    if layout.size > MAX_BYTES:
        raise UnconvertibleType(type, f"takes more than the fixed limit of {MAX_BYTES:,} bytes")
    return layout


def _is_plain_member(member: Layout) -> bool:
    return member.is_plain and not isinstance(member.type, PointerType)


def _require_aligned(type: Type, noun: str, distance: int, member: Layout) -> None:
    if distance % member.scalar_alignment:
        reason = f"has the {noun} {distance}, which misaligns {member.type.text[:80]}"
        raise UnconvertibleType(type, reason, f"use a multiple of {member.scalar_alignment}")


def _repeated(type: Type, element: Layout, stride: int) -> Layout:
    """A stride of 0 asks for the natural one."""
    if stride and stride < element.extent:
        raise UnconvertibleType(type, f"has the stride {stride}, but an element takes {element.extent} bytes")
    return _strided(type, element, stride or round_up(element.size, element.alignment))


def _strided(type: Type, element: Layout, stride: int) -> Layout:
    _require_aligned(type, "stride", stride, element)
    count = member_count(type)
    is_plain = _is_plain_member(element) and stride == element.size and not isinstance(type, VectorType)
    return Layout(
        type,
        size=max((count or 0) * stride, ((count or 1) - 1) * stride + element.size if count else 0),
        alignment=element.alignment,
        scalar_alignment=element.scalar_alignment,
        is_plain=is_plain,
        stride=stride,
        members=(element,),
        pieces=1 if is_plain else (count or 0) * element.pieces,
        is_unsized=count is None or element.is_unsized,
    )


def _matrix(type: MatrixType, rule: _MatrixRule | None) -> Layout:
    if rule is None or not rule.is_row_major:
        return _repeated(type, layout_of(type.element), rule.stride if rule else 0)
    lane = layout_of(type.element.element)
    rows = _repeated(type, layout_of(VectorType((type.size,), lane.type)), rule.stride)
    return _strided(type, _strided(type.element, lane, rows.stride), lane.size)


def _matrix_rule(type: StructType, index: int) -> _MatrixRule | None:
    decorations = dict(type.decorations_of(index))
    stride = decorations.get("MatrixStride", IntegerAttr(0))
    if not isinstance(stride, IntegerAttr) or stride.value < 0:
        raise UnconvertibleType(type, "has a MatrixStride that is no number of bytes", "write MatrixStride=16")
    return _MatrixRule(stride.value, "RowMajor" in decorations) if stride.value or "RowMajor" in decorations else None


def _struct(type: StructType) -> Layout:
    """With no offsets it is laid out as C would, which is what OpenCL asks for."""
    members = tuple(_layout(member, _matrix_rule(type, index)) for index, member in enumerate(type.members))
    is_packed = "CPacked" in dict(type.decorations)
    offsets, end, is_plain = [], 0, not type.offsets
    for index, member in enumerate(members):
        offset = type.offsets[index] if type.offsets else end if is_packed else round_up(end, member.alignment)
        _require_aligned(type, "offset", offset, member)
        is_plain &= offset == end and _is_plain_member(member)
        offsets.append(offset)
        end = max(end, offset + member.size)
    scalar_alignment = max((member.scalar_alignment for member in members), default=1)
    alignment = scalar_alignment if is_packed else max((member.alignment for member in members), default=1)
    size = end if type.offsets else round_up(end, alignment)
    is_plain &= size == end
    return Layout(
        type,
        size,
        alignment,
        scalar_alignment,
        is_plain,
        offsets=tuple(offsets),
        members=members,
        pieces=1 if is_plain else sum(member.pieces for member in members),
        is_unsized=any(member.is_unsized for member in members),
    )
