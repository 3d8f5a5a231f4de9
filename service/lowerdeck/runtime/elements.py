"""Arrays of scalars or vectors, between their forms on the wire and their layout in memory."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pybase64

from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import VectorType
from lowerdeck.runtime.protocol import MAX_RANK
from lowerdeck.runtime.scalars import BadValue, Rows, Unsupported, power_of_two_ceiling, scalar_for
from lowerdeck_api.values import EncodedArray, RawArray, Value

Shape: TypeAlias = tuple[int, ...]
Pattern: TypeAlias = tuple[int | None, ...]


class Element:
    """What a memref holds, or what is passed by value: a scalar or a vector.

    An n-D vector is an array of 1-D vectors. Each of those packs its lanes with no bits between them, and is padded
    to a power of two bytes.
    """

    def __init__(self, type: Type, index_width: int) -> None:
        self._is_vector = isinstance(type, VectorType)
        self.shape: Shape = ()
        if isinstance(type, VectorType):
            if type.scalable or type.rank > MAX_RANK:
                raise Unsupported(f"a vector must have a fixed size, and a rank of {MAX_RANK} at most")
            self.shape, type = type.shape, type.element
        self.scalar = scalar_for(type, index_width)
        self.llvm, self.size = self.scalar.llvm, self.scalar.size
        self.list_shape = self.shape + self.scalar.parts
        if self._is_vector:
            *outer, self._lanes = self.shape or (1,)
            self._line_bytes = power_of_two_ceiling(-(-self._lanes * self.scalar.width // 8))
            self.size = math.prod(outer) * self._line_bytes
            self.llvm = f"<{self._lanes} x {self.llvm}>"
            for size in reversed(outer):
                self.llvm = f"[{size} x {self.llvm}]"

    def read(self, value: Value, outer: Pattern | None) -> tuple[Shape, Rows]:
        """An array's shape, less the vector dimensions, and each element's bytes. `outer` is None for any rank."""
        if isinstance(value, EncodedArray):
            shape, inner = tuple(value.shape), self.shape
        else:
            inner = self.list_shape
            shape, leaves = _flatten(value, outer, inner)
        self._check_shape(shape, outer, inner)
        try:
            rows = self._decode(value) if isinstance(value, EncodedArray) else self.scalar.parse(leaves)
        except BadValue as error:
            if error.position is None or not shape:
                raise
            indices = [int(index) for index in np.unravel_index(error.position, shape)]
            raise BadValue(f"at {indices}, {error}") from None
        return shape[: len(shape) - len(inner)], self._pack(self.scalar.to_memory(rows))

    def write(self, shape: Shape, elements: Rows, dtype: str | None, *, raw: bool = False) -> Value:
        """As nested lists when `dtype` is None, and otherwise under that name, as bytes or in base64."""
        rows = self.scalar.from_memory(self._unpack(elements))
        if dtype is None:
            nested: Value = self.scalar.values(rows).reshape(shape + self.list_shape).tolist()
            return nested
        data = np.ascontiguousarray(rows).reshape(-1).data
        if raw:
            return RawArray.of([*shape, *self.shape], dtype, data)
        return EncodedArray(shape=[*shape, *self.shape], dtype=dtype, base64=pybase64.b64encode_as_string(data))

    def _check_shape(self, shape: Shape, outer: Pattern | None, inner: Shape) -> None:
        if len(shape) - len(inner) > MAX_RANK:
            raise BadValue(f"its rank is over the fixed limit of {MAX_RANK}")
        wanted = ((None,) * (len(shape) - len(inner)) if outer is None else outer) + inner
        if len(shape) != len(wanted) or any(want not in (None, size) for size, want in zip(shape, wanted, strict=True)):
            form = "" if inner == self.shape else ": a complex number is written [re, im]"
            raise BadValue(f"expected {_describe(wanted)}, got {_describe(shape)}{form}")
        if not is_addressable(shape, self.scalar.size):
            raise BadValue(f"{_describe(shape)} is too large")

    def _decode(self, array: EncodedArray) -> Rows:
        if not self.scalar.is_called(array.dtype):
            raise BadValue(f"expected dtype '{self.scalar.name}', got {reprlib.repr(array.dtype)}")
        try:
            data = array.data if isinstance(array, RawArray) else pybase64.b64decode(array.base64, validate=True)
        except ValueError as error:
            raise BadValue(f"its base64 is not valid: {error}") from None
        wanted = math.prod(array.shape) * self.scalar.size
        if len(data) != wanted:
            held = f"its {'blob' if isinstance(array, RawArray) else 'base64'} holds {len(data)}"
            raise BadValue(f"{_describe(array.shape)} takes {count(wanted, 'byte')}, but {held}")
        return self.scalar.accept(np.frombuffer(data, np.uint8).reshape(-1, self.scalar.size), array.dtype)

    def _pack(self, rows: Rows) -> Rows:
        if not self._is_vector:
            return rows
        width = self.scalar.width
        if width % 8:
            bits = np.unpackbits(rows, axis=1, count=width, bitorder="little")
            lines = np.packbits(bits.reshape(-1, self._lanes * width), axis=1, bitorder="little")
        else:
            lines = rows[:, : width // 8].reshape(-1, self._lanes * width // 8)
        return _widen(lines, self._line_bytes).reshape(-1, self.size)

    def _unpack(self, elements: Rows) -> Rows:
        if not self._is_vector:
            return elements
        width, lines = self.scalar.width, elements.reshape(-1, self._line_bytes)
        if width % 8:
            bits = np.unpackbits(lines, axis=1, count=self._lanes * width, bitorder="little")
            rows = np.packbits(bits.reshape(-1, width), axis=1, bitorder="little")
        else:
            rows = lines[:, : self._lanes * width // 8].reshape(-1, width // 8)
        return _widen(rows, self.scalar.size)


def is_addressable(shape: Sequence[int], element_bytes: int) -> bool:
    """NumPy refuses a shape that would overflow, even when a zero in it leaves no elements."""
    return math.prod(filter(None, shape)) * element_bytes < 2**60


def _widen(rows: Rows, size: int) -> Rows:
    return rows if rows.shape[1] == size else np.pad(rows, ((0, 0), (0, size - rows.shape[1])))


def _flatten(value: Value, outer: Pattern | None, inner: Shape) -> tuple[Shape, list[Any]]:
    shape: list[int] = []
    level: list[Any] = [value]
    while level and isinstance(level[0], list) and len(shape) <= 2 * MAX_RANK:
        size = len(level[0])
        if any(not isinstance(item, list) or len(item) != size for item in level):
            raise BadValue(f"its lists at depth {len(shape) + 1} are not all of one length")
        shape.append(size)
        level = list(chain.from_iterable(level))
    if not level:  # An empty list says nothing about the dimensions inside it.
        shape += inner if outer is None else [size or 0 for size in (outer + inner)[len(shape) :]]
    return tuple(shape), level


def _describe(shape: Sequence[int | None]) -> str:
    return f"shape {'x'.join('?' if size is None else str(size) for size in shape)}" if shape else "a single value"
