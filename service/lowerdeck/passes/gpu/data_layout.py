"""Sizes and alignments of LLVM types, which are the same on a 64-bit host and on an NVIDIA GPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lowerdeck.codegen.abi import POINTER_BYTES
from lowerdeck.dialects import llvm
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import FloatType, IntegerType, VectorType

_MAX_SCALAR_ALIGNMENT = 16


def padded(size: int, alignment: int) -> int:
    return size + -size % alignment


def layout(type: Type) -> tuple[int, int]:
    """A type's size and alignment in bytes. The size includes padding."""
    if isinstance(type, llvm.ArrayType):
        size, alignment = layout(type.element)
        return size * type.size, alignment
    if isinstance(type, llvm.StructType):
        return sequence_layout([(size, 1 if type.packed else each) for size, each in map(layout, type.fields)])
    scalar, count = (type.element, type.size) if isinstance(type, VectorType) else (type, 1)
    size = -(-count * (scalar.width if isinstance(scalar, IntegerType | FloatType) else 8 * POINTER_BYTES) // 8)
    alignment = 1 << max(size - 1, 0).bit_length()
    alignment = alignment if isinstance(type, VectorType) else min(alignment, _MAX_SCALAR_ALIGNMENT)
    return padded(size, alignment), alignment


def sequence_layout(members: Iterable[tuple[int, int]]) -> tuple[int, int]:
    end, widest = 0, 1
    for size, alignment in members:
        end, widest = padded(end, alignment) + size, max(widest, alignment)
    return padded(end, widest), widest


def member_offset(type: Type, position: Sequence[int]) -> int:
    """The byte offset of a member of nested arrays and structs."""
    offset = 0
    for index in position:
        if isinstance(type, llvm.ArrayType):
            offset, type = offset + index * layout(type.element)[0], type.element
            continue
        assert isinstance(type, llvm.StructType)
        end = 0
        for size, alignment in map(layout, type.fields[: index + 1]):
            start = end if type.packed else padded(end, alignment)
            end = start + size
        offset, type = offset + start, type.fields[index]
    return offset
