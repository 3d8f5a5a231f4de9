"""Large initializers, as arrays of bytes.

A global's type in LLVM IR only gives its size and default alignment, since accesses carry their own types. So a large
one is written as `[N x i8]` with an explicit alignment, which is far quicker to write and for LLVM to read.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable

from lowerdeck.dialects import llvm
from lowerdeck.dialects.llvm.constants import part_of
from lowerdeck.ir import packing
from lowerdeck.ir.attributes import BARE_NAME
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.types import FloatType, IntegerType

DEFAULT_ALIGNMENT = 16  # what LLVM gives a global of more than 16 bytes
_LONG_SPLAT = 1 << 20  # elements


def contents_of(op: llvm.GlobalOp, expand: Callable[[int], None]) -> bytes | None:
    """A large global's memory on a little-endian target, if every such target lays it out alike.

    `expand` is told the elements of a splat before they are made.
    """
    value, element = op.value, op.global_type
    if not isinstance(value, DenseElementsAttr) or op.linkage == "appending":
        return None
    is_long_splat = value.is_splat and value.size >= _LONG_SPLAT and not value.is_zero
    if not (value.is_large or is_long_splat):
        return None
    while isinstance(element, llvm.ArrayType):
        element = element.element
    scalar, written = part_of(element) or element, value.scalar
    if not isinstance(scalar, IntegerType | FloatType) or scalar.width > packing.WIDEST_WORD:
        return None
    if is_long_splat:
        if scalar.width != written.width:
            return None
        expand(value.size)
        return packing.from_raws(value.values, scalar) * value.size
    if scalar.width == written.width:
        return value.data
    numbers = packing.to_bits(value.data, written)
    return packing.from_bits(numbers if written.width == 1 else packing.bits_to_numbers(numbers, written), scalar)


def can_be_imported(op: llvm.GlobalOp, name: str) -> bool:
    """Whether a declaration, bound to an address when the code is loaded, can stand for the definition."""
    is_placed = op.section or op.comdat is not None or op.thread_local or op.addr_space
    is_plain_name = BARE_NAME.fullmatch(name) is not None and not name.startswith("llvm.")
    is_valid = op.linkage in ("private", "internal", "external") and op.visibility == "default"
    return is_valid and is_plain_name and not is_placed and (op.alignment or 1) <= mmap.PAGESIZE
