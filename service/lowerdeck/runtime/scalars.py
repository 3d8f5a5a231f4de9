"""Integers, floats and complex numbers, between JSON values and bytes.

In between they are `Rows`: one row of little-endian bytes for each value, as in a base64 array. An integer that does
not fill its row is sign-extended, or zero-extended if it is unsigned or a boolean.
"""

from __future__ import annotations

import contextlib
import math
import re
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lowerdeck.dialects.llvm.types import FLOAT_NAMES
from lowerdeck.ir import packing
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import ComplexType, FloatType, IndexType, IntegerType

Rows: TypeAlias = NDArray[np.uint8]

_MAX_INTEGER_WIDTH = 8192  # Python refuses to write much wider integers in decimal.
_INTEGER_DTYPE = re.compile(r"(i|si|ui)([1-9]\d{0,3})")
_NON_FINITE = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}


class BadValue(Exception):
    """A value does not suit its type. `position` counts the elements before it, in row-major order."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position


class Unsupported(Exception):
    """A type has no form in JSON."""


def power_of_two_ceiling(number: int) -> int:
    return 1 << (number - 1).bit_length()


class Scalar(ABC):
    parts: tuple[int, ...] = ()
    """The dimensions that one value takes in nested lists."""

    def __init__(self, name: str, llvm: str, width: int) -> None:
        self.name, self.llvm, self.width = name, llvm, width
        # LLVM's allocation size on the hosts that we run on.
        self.size = power_of_two_ceiling(-(-width // 8)) if width <= 128 else -(-width // 128) * 16

    @abstractmethod
    def parse(self, values: Sequence[Any]) -> Rows: ...

    @abstractmethod
    def values(self, rows: Rows) -> NDArray[Any]:
        """A flat array whose `tolist` gives JSON values."""

    def accept(self, rows: Rows, dtype: str) -> Rows:
        """Check the rows of a base64 array."""
        return rows

    def is_called(self, dtype: str) -> bool:
        return dtype == self.name

    def to_memory(self, rows: Rows) -> Rows:
        return rows

    def from_memory(self, rows: Rows) -> Rows:
        return rows

    def _rows(self, array: NDArray[Any]) -> Rows:
        return array.view(np.uint8).reshape(-1, self.size)


class Integer(Scalar):
    def __init__(self, name: str, width: int) -> None:
        super().__init__(name, f"i{width}", width)
        self._is_signed = name != "i1" and not name.startswith("u")
        # A signless integer may be given as either kind.
        self._lowest = 0 if name.startswith("u") else -(2 ** (width - 1))
        self._highest = 2 ** (width - name.startswith("s")) - 1
        self._value_bits: Rows = self._pack([2**width - 1])[0]

    def parse(self, values: Sequence[Any]) -> Rows:
        kinds = {int, bool} if self.width == 1 else {int}
        if not kinds.issuperset(map(type, values)):
            position = next(index for index, value in enumerate(values) if type(value) not in kinds)
            wanted = "a boolean" if self.name == "i1" else "an integer"
            raise BadValue(f"expected {wanted}, got {reprlib.repr(values[position])}", position)
        if values and (min(values) < self._lowest or max(values) > self._highest):
            position = next(index for index, value in enumerate(values) if not self._lowest <= value <= self._highest)
            raise self._out_of_range(values[position], position)
        return self._pack(values)

    def is_called(self, dtype: str) -> bool:
        """Whether a dtype fits: any integer of the same width, or the machine integer that holds an odd width."""
        found = _INTEGER_DTYPE.fullmatch(dtype)
        return dtype == self.name or bool(found and int(found[2]) in (self.width, self.size * 8))

    def accept(self, rows: Rows, dtype: str) -> Rows:
        if self.width == self.size * 8 and (dtype == self.name or self.name.startswith("i")):
            return rows  # Every pattern of bits is in range.
        numbers = self._numbers(rows, signed=not dtype.startswith("u"))
        outside = np.flatnonzero((numbers < self._lowest) | (numbers > self._highest))
        if outside.size:
            raise self._out_of_range(int(numbers[outside[0]]), int(outside[0]))
        return rows

    def values(self, rows: Rows) -> NDArray[Any]:
        return rows[:, 0] != 0 if self.name == "i1" else self._numbers(rows, signed=self._is_signed)

    def to_memory(self, rows: Rows) -> Rows:
        return rows if self.width == self.size * 8 else rows & self._value_bits

    def from_memory(self, rows: Rows) -> Rows:
        """Normalizes rows read from memory, where LLVM leaves the bits beyond the width unspecified."""
        if self.width == self.size * 8:
            return rows
        rows = rows & self._value_bits
        if self._is_signed:
            byte, bit = divmod(self.width - 1, 8)
            rows[rows[:, byte] >> bit != 0] |= ~self._value_bits
        return rows

    def _pack(self, values: Sequence[int]) -> Rows:
        if self.size <= 8:
            with contextlib.suppress(OverflowError):
                return self._rows(np.array(values, dtype=np.int64).astype(f"<i{self.size}"))
        modulus = 2 ** (self.size * 8)
        data = b"".join((value % modulus).to_bytes(self.size, "little") for value in values)
        return self._rows(np.frombuffer(data, np.uint8))

    def _numbers(self, rows: Rows, *, signed: bool) -> NDArray[Any]:
        if self.size <= 8:
            return np.ascontiguousarray(rows).view(f"<{'i' if signed else 'u'}{self.size}").reshape(-1)
        return np.array([int.from_bytes(row.tobytes(), "little", signed=signed) for row in rows], dtype=object)

    def _out_of_range(self, value: int, position: int) -> BadValue:
        bounds = f", which is {self._lowest} to {self._highest}" if self.width <= 128 else ""
        return BadValue(f"{reprlib.repr(value)} is outside the range of {self.name}{bounds}", position)


class Float(Scalar):
    """A format that LLVM has no type for is passed as an integer of its width."""

    def __init__(self, type: FloatType) -> None:
        super().__init__(type.name, FLOAT_NAMES.get(type.name, f"i{type.width}"), type.width)
        self._type = type

    def parse(self, values: Sequence[Any]) -> Rows:
        if not {float}.issuperset(map(type, values)):
            values = [self._double(value, position) for position, value in enumerate(values)]
        doubles = np.array(values, dtype=np.float64)
        rows = self._rows(packing.numbers_to_bits(doubles, self._type).astype(f"<u{self.size}", copy=False))
        outside = np.flatnonzero(self._is_outside(doubles, self._doubles(rows)))
        if outside.size:
            position = int(outside[0])
            raise BadValue(f"{doubles[position]:g} is outside the range of {self.name}", position)
        return rows

    def _is_outside(self, given: NDArray[np.float64], rounded: NDArray[np.float64]) -> NDArray[np.bool_]:
        format = self._type.format
        outside: NDArray[np.bool_] = (np.isinf(given) != np.isinf(rounded)) | (np.isnan(given) != np.isnan(rounded))
        if format.specials == "none":  # It saturates.
            largest, next_largest = format.decode(format.largest), format.decode(format.largest - 1)
            outside |= np.abs(given) >= largest + (largest - next_largest) / 2
        if not format.is_signed:
            outside |= given == 0
        return outside

    def accept(self, rows: Rows, dtype: str) -> Rows:
        if self.width < 8 * self.size and (outside := np.flatnonzero(self._bits(rows) >> self.width)).size:
            raise BadValue(f"{self.name} has {self.width} bits, but a higher one is set", int(outside[0]))
        return rows

    def from_memory(self, rows: Rows) -> Rows:
        """Normalizes rows read from memory, where LLVM leaves the bits beyond the width unspecified."""
        return rows if self.width == 8 * self.size else self._rows(self._bits(rows) & ((1 << self.width) - 1))

    def values(self, rows: Rows) -> NDArray[Any]:
        doubles = self._doubles(rows)
        if np.isfinite(doubles).all():
            return doubles
        spelled = doubles.astype(object)
        spelled[np.isnan(doubles)] = "nan"
        spelled[np.isposinf(doubles)] = "inf"
        spelled[np.isneginf(doubles)] = "-inf"
        return spelled

    def _double(self, value: object, position: int) -> float:
        if type(value) is float:
            return value
        if type(value) is str and value in _NON_FINITE:
            return _NON_FINITE[value]
        if type(value) is not int:
            raise BadValue(f'expected a number, "nan", "inf" or "-inf", got {reprlib.repr(value)}', position)
        excess = value.bit_length() - 53
        if excess > 0 and self.width < 64 and value % (1 << excess):
            value = (value >> excess | 1) << excess  # Rounding to odd, so that rounding again is still correct.
        try:
            return float(value)
        except OverflowError:
            raise BadValue(f"{reprlib.repr(value)} is outside the range of {self.name}", position) from None

    def _bits(self, rows: Rows) -> NDArray[Any]:
        return np.ascontiguousarray(rows).reshape(-1).view(f"<u{self.size}")

    def _doubles(self, rows: Rows) -> NDArray[np.float64]:
        with np.errstate(invalid="ignore"):
            return packing.bits_to_numbers(self._bits(rows), self._type).astype(np.float64)


class Complex(Scalar):
    """The real part, then the imaginary part. `parse` and `values` take and give them as two values."""

    parts = (2,)

    def __init__(self, part: Scalar) -> None:
        super().__init__(f"complex<{part.name}>", f"{{ {part.llvm}, {part.llvm} }}", 2 * part.width)
        self.size, self._part = 2 * part.size, part

    def parse(self, values: Sequence[Any]) -> Rows:
        return self._joined(self._part.parse(values))

    def values(self, rows: Rows) -> NDArray[Any]:
        return self._part.values(self._split(rows))

    def accept(self, rows: Rows, dtype: str) -> Rows:
        try:
            return self._joined(self._part.accept(self._split(rows), self._part.name))
        except BadValue as error:
            raise BadValue(str(error), error.position and error.position // 2) from None

    def to_memory(self, rows: Rows) -> Rows:
        return self._joined(self._part.to_memory(self._split(rows)))

    def from_memory(self, rows: Rows) -> Rows:
        return self._joined(self._part.from_memory(self._split(rows)))

    def _split(self, rows: Rows) -> Rows:
        return rows.reshape(-1, self._part.size)

    def _joined(self, rows: Rows) -> Rows:
        return rows.reshape(-1, self.size)


def scalar_for(type: Type, index_width: int) -> Scalar:
    if isinstance(type, ComplexType):
        return Complex(scalar_for(type.element, index_width))
    if isinstance(type, IndexType):
        return Integer("index", index_width)
    if isinstance(type, IntegerType) and 0 < type.width <= _MAX_INTEGER_WIDTH:
        return Integer(str(type), type.width)
    if isinstance(type, FloatType) and type.width <= 64:
        return Float(type)
    raise Unsupported(
        f"only integers of up to {_MAX_INTEGER_WIDTH} bits, index and floats of up to 64 bits can be,"
        " and complex numbers, vectors, memrefs and tensors of them"
    )
