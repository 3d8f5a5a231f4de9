"""Reads a long list of numbers without tokenizing it. An invalid list is left to the parser to diagnose."""

from __future__ import annotations

import re

import numpy as np

from lowerdeck.ir import packing
from lowerdeck.ir.dense import DenseType, parts_in, scalar_in
from lowerdeck.ir.types import FloatType, IntegerType, ScalarType


def _list_of(number: bytes) -> re.Pattern[bytes]:
    item = rb"[\[(\s]*+" + number + rb"[\])\s]*+"
    return re.compile(rb"%s(?:,%s)*+" % (item, item))


_FLOATS = _list_of(rb"(?:0x[0-9A-Fa-f]{1,16}+|-?+[0-9]{1,400}+\.[0-9]{0,1100}+(?:[eE][-+]?+[0-9]{1,9}+)?+)")
_INTEGERS = _list_of(rb"-?+[0-9]{1,400}+")
_BOOLEANS = _list_of(rb"(?:true|false|0|1)")
_PUNCTUATION = b"[](),"
_NOT_PUNCTUATION = bytes(set(range(256)) - set(_PUNCTUATION))
_CHUNK = 1 << 20  # characters; the items of one chunk at a time are Python objects


def read_list(text: str, type: DenseType, shape: tuple[int, ...]) -> bytes | None:
    """The elements as `packing` lays them out, if `text` is a plain and valid literal of the type."""
    listed, scalar = text.encode(), scalar_in(type)
    syntax = _FLOATS if isinstance(scalar, FloatType) else _BOOLEANS if scalar.width == 1 else _INTEGERS
    if syntax is _FLOATS and scalar.width > packing.WIDEST_WORD:
        return None
    if not _has_shape(listed, shape, is_complex=parts_in(type) > 1) or not syntax.fullmatch(listed):
        return None
    listed = listed.translate(None, b"[]() \t\n")
    chunks, start = [], 0
    while start < len(listed):
        end = listed.find(b",", start + _CHUNK)
        end = len(listed) if end < 0 else end
        chunk = (_floats if isinstance(scalar, FloatType) else _integers)(listed[start:end], scalar)
        if chunk is None:
            return None
        chunks.append(chunk)
        start = end + 1
    return b"".join(chunks)


def _has_shape(listed: bytes, shape: tuple[int, ...], *, is_complex: bool) -> bool:
    """Whether the punctuation is exactly what the shape calls for."""
    found, due = listed.translate(None, _NOT_PUNCTUATION), b"(,)" * is_complex
    for size in reversed(shape):
        if not 0 < size * (len(due) + 1) < len(found):
            return False
        due = b"[%s%s]" % (due, (b"," + due) * (size - 1))
    return found == due


def _floats(listed: bytes, scalar: ScalarType) -> bytes | None:
    items = listed.split(b",")
    given = {at: int(item, 16) for at, item in enumerate(items) if item[:2] == b"0x"} if b"x" in listed else {}
    if any(bits >> scalar.width for bits in given.values()):
        return None
    for at in given:
        items[at] = b"0"
    bits = packing.numbers_to_bits(np.fromiter(map(float, items), np.float64, len(items)), scalar)
    bits[list(given)] = list(given.values())
    return packing.from_bits(bits, scalar)


def _integers(listed: bytes, scalar: ScalarType) -> bytes | None:
    signedness = scalar.signedness if isinstance(scalar, IntegerType) else "signed"
    numbers = list(map(int, listed.replace(b"true", b"1").replace(b"false", b"0").split(b",")))
    half = 1 << scalar.width >> 1
    least, most = 0 if signedness == "unsigned" else -half, half if signedness == "signed" else 2 * half
    if min(numbers) < least or max(numbers) >= most:
        return None
    return packing.from_raws(numbers, scalar)
