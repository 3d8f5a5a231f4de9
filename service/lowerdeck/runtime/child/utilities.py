"""The part of the support library that is Python, called through ctypes: memref printers, clocks, random numbers.

The text that they print matches that of MLIR's runner utilities, which users' CHECK lines rely on.
"""

from __future__ import annotations

import ctypes
import json
import math
import os
import random
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_double, c_int, c_int64, c_uint64
from functools import partial
from itertools import product, starmap
from typing import Any, NamedTuple, TypeAlias

from lowerdeck.runtime import symbols
from lowerdeck.runtime.child.confinement import libc
from lowerdeck.runtime.child.memory import BadDescriptor, Descriptor
from lowerdeck.runtime.protocol import MAX_RANK, Stop

STDOUT_STREAM = ctypes.c_void_p.in_dll(libc, "stdout")
_STDOUT, _STDERR = 1, 2
_CHUNK_PIECES, _PIECE_ELEMENTS = 512, 256
_MISMATCHES_SHOWN = 10

Scalar: TypeAlias = "type[ctypes._SimpleCData[Any]]"


class ProgramFault(Exception):
    """Ends the run with this diagnostic when a built-in raises it. `place` defaults to the line of the call."""

    def __init__(
        self,
        code: str,
        message: str,
        hint: str | None = None,
        *,
        place: tuple[int, int] | None = None,
        notes: Sequence[tuple[str, int, int]] = (),
    ) -> None:
        super().__init__(message)
        report = {"code": code, "message": message[:2000], "hint": hint, "place": place, "notes": notes}
        self.record = json.dumps(report).encode()


class OutOfMemory(Exception):
    def __init__(self, size: int) -> None:
        self.size = size


def _real(value: float) -> str:
    return "-nan" if math.isnan(value) and math.copysign(1, value) < 0 else f"{value:g}"


def _complex(real: float, imaginary: float) -> str:
    return f"({_real(real)},{_real(imaginary)})"


def _vector_4x4(*values: float) -> str:
    rows = [f"({', '.join(map(_real, values[start : start + 4]))})" for start in range(0, 16, 4)]
    return f"({rows[0]},   {rows[1]},   {rows[2]},  {rows[3]})"


class _Element(NamedTuple):
    layout: struct.Struct
    show: Callable[..., str]
    tolerance: float | None = None
    """The relative error that verifyMemRef allows; None compares exactly."""
    missing_bytes: int = 0
    """The low bytes of `layout` that are not stored: a bfloat is the top half of a float."""

    def load(self, memref: Descriptor, position: int) -> tuple[float, ...]:
        size = self.layout.size - self.missing_bytes
        return self.layout.unpack(bytes(self.missing_bytes) + ctypes.string_at(memref.aligned + position * size, size))

    def load_row(self, memref: Descriptor, position: int, count: int) -> Iterator[tuple[float, ...]]:
        size = self.layout.size
        return self.layout.iter_unpack(ctypes.string_at(memref.aligned + position * size, count * size))

    def matches(self, actual: tuple[float, ...], expected: tuple[float, ...]) -> bool:
        if self.tolerance is None:
            return actual == expected
        finite = math.isfinite(actual[0]) and math.isfinite(expected[0])
        return finite and abs(actual[0] - expected[0]) <= self.tolerance * abs(expected[0])


_ELEMENTS = {
    "I8": _Element(struct.Struct("=B"), chr),  # C++ prints an int8_t as a character.
    "I16": _Element(struct.Struct("=h"), str),
    "I32": _Element(struct.Struct("=i"), str),
    "I64": _Element(struct.Struct("=q"), str),
    "Ind": _Element(struct.Struct("=Q"), str),
    "F16": _Element(struct.Struct("=e"), _real),
    "BF16": _Element(struct.Struct("=f"), _real, missing_bytes=2),
    "F32": _Element(struct.Struct("=f"), _real, 1e-6),
    "F64": _Element(struct.Struct("=d"), _real, 1e-12),
    "C32": _Element(struct.Struct("=2f"), _complex),
    "C64": _Element(struct.Struct("=2d"), _complex),
}
_VECTOR_4X4 = _Element(struct.Struct("=16f"), _vector_4x4)


def flush_output() -> None:
    libc.fflush(STDOUT_STREAM)


def _write(descriptor: int, text: str) -> bool:
    """Returns False once the output limit is reached."""
    data = text.encode("latin-1")
    flush_output()
    try:
        return os.write(descriptor, data) == len(data)
    except OSError:
        return False


def _metadata(memref: Descriptor) -> str:
    base = hex(memref.aligned) if memref.aligned else "0"
    return (
        f"base@ = {base} rank = {len(memref.sizes)} offset = {memref.offset}"
        f" sizes = {list(memref.sizes)} strides = {list(memref.strides)}"
    )


def _data(element: _Element, memref: Descriptor, dimension: int, position: int) -> Iterator[str]:
    rank = len(memref.sizes)
    if dimension == rank:
        yield element.show(*element.load(memref, position))
        return
    separator = (", \n" if dimension < rank - 1 else ", ") + " " * (dimension + 1)
    size, stride = memref.sizes[dimension], memref.strides[dimension]
    is_dense_row = dimension == rank - 1 and stride == 1 and not element.missing_bytes
    yield "["
    for index in range(0, size, _PIECE_ELEMENTS if is_dense_row else 1):
        if index:
            yield separator
        if is_dense_row:
            row = element.load_row(memref, position + index, min(_PIECE_ELEMENTS, size - index))
            yield separator.join(starmap(element.show, row))
        else:
            yield from _data(element, memref, dimension + 1, position + index * stride)
    yield "]"


def _print_memref(element: _Element, memref: Descriptor, kind: str = "Unranked Memref") -> None:
    opening, closing = ("", "\n") if memref.sizes else ("[", "]\n")
    if not _write(_STDOUT, f"{kind} {_metadata(memref)} data = \n{opening}"):
        return
    pieces = []
    for piece in _data(element, memref, 0, memref.offset):
        pieces.append(piece)
        if len(pieces) == _CHUNK_PIECES:
            if not _write(_STDOUT, "".join(pieces)):
                return
            pieces.clear()
    _write(_STDOUT, "".join(pieces) + closing)


def _print_ranked(element: _Element, rank: int, address: int) -> None:
    _print_memref(element, Descriptor.ranked(address, rank), "Memref")


def _print_shape(memref: Descriptor) -> None:
    _write(_STDOUT, f"Unranked Memref {_metadata(memref)}\n")


def _verify(element: _Element, actual: Descriptor, expected: Descriptor) -> int:
    """The number of elements that differ, or -1 if the layouts do."""
    if (actual.offset, actual.sizes, actual.strides) != (expected.offset, expected.sizes, expected.strides):
        _write(_STDERR, _metadata(actual) + _metadata(expected))
        return -1
    mismatches = 0
    for indices in product(*map(range, actual.sizes)):
        position = actual.offset + sum(index * stride for index, stride in zip(indices, actual.strides, strict=True))
        left, right = element.load(actual, position), element.load(expected, position)
        if not element.matches(left, right):
            mismatches += 1
            if mismatches <= _MISMATCHES_SHOWN:
                _write(_STDERR, f"{element.show(*left)} != {element.show(*right)} offset = {position}\n")
    return mismatches


class _Generators:
    """C++'s mt19937 behind libstdc++'s distributions, so that a seed gives the numbers that it gives upstream."""

    def __init__(self) -> None:
        self._live: dict[int, random.Random] = {}
        self._made = 0

    def create(self, seed: int) -> int:
        state = [seed % 2**32]
        for index in range(1, 624):
            state.append((1812433253 * (state[-1] ^ state[-1] >> 30) + index) % 2**32)
        self._made += 1
        self._live[self._made] = random.Random(0)
        self._live[self._made].setstate((3, (*state, 624), None))
        return self._made

    def draw(self, handle: int, highest: int) -> int:
        bits = partial(self._live[handle].getrandbits, 32)
        if highest >= 2**32:
            while (wide := (self.draw(handle, highest >> 32) << 32) + bits()) > highest:
                pass
            return wide
        choices = highest + 1
        while (scaled := bits() * choices) % 2**32 < 2**32 % choices:
            pass
        return scaled >> 32

    def destroy(self, handle: int) -> None:
        del self._live[handle]


class Utilities:
    def __init__(self, stop: Callable[..., None]) -> None:
        self.addresses: dict[str, int] = {}
        self.on_exit: Callable[[int], object] = os._exit
        self._stop = stop
        self._callbacks: list[object] = []

        generators = _Generators()
        self.define("exit", None, [c_int], self._exit)
        self.define("nanoTime", c_int64, [], time.time_ns)
        self.define("rtclock", c_double, [], time.time)
        self.define("rtsrand", c_uint64, [c_uint64], generators.create)
        self.define("rtrand", c_uint64, [c_uint64, c_uint64], generators.draw)
        self.define("rtdrand", None, [c_uint64], generators.destroy)
        for suffix, element in _ELEMENTS.items():
            self._define_unranked(f"printMemref{suffix}", None, 1, partial(_print_memref, element))
            self._define_unranked(f"printMemrefShape{suffix}", None, 1, _print_shape)
            self._define_unranked(f"verifyMemRef{suffix}", c_int64, 2, partial(_verify, element))
        for name, (rank, suffix) in symbols.RANKED_PRINTERS.items():
            self.define(symbols.C_INTERFACE + name, None, [c_uint64], partial(_print_ranked, _ELEMENTS[suffix], rank))
        vector_printer = partial(_print_ranked, _VECTOR_4X4, 2)
        self.define(symbols.C_INTERFACE + "printMemrefVector4x4xf32", None, [c_uint64], vector_printer)

    def _exit(self, code: int) -> None:
        self.on_exit(code)

    def _define_unranked(self, name: str, result: Scalar | None, count: int, function: Callable[..., object]) -> None:
        """Define both forms: each memref as a rank and a pointer, and as a pointer to that pair."""

        def unpacked(*values: int) -> object:
            if count == 2 and not 0 <= values[2] <= MAX_RANK:
                # Upstream's C function takes one rank and two pointers, though no memref call is lowered to that.
                values = (values[0], values[1], values[0], values[2])
            return function(*map(Descriptor.ranked, values[1::2], values[::2]))

        def by_pointer(*addresses: int) -> object:
            return function(*map(Descriptor.unranked, addresses))

        self.define(name, result, [c_int64, c_uint64] * count, unpacked)
        self.define(symbols.C_INTERFACE + name, result, [c_uint64] * count, by_pointer)

    def define(
        self, name: str, result: Scalar | None, parameters: Sequence[Scalar], function: Callable[..., object]
    ) -> None:
        def guarded(*arguments: int) -> object:
            # ctypes would print an exception and let the program go on.
            try:
                return function(*arguments)
            except (MemoryError, OverflowError):
                self._stop(Stop.OUT_OF_MEMORY)
            except (BadDescriptor, KeyError):
                self._stop(Stop.BAD_DESCRIPTOR)
            except OutOfMemory as error:
                self._stop(Stop.OUT_OF_MEMORY, error.size)
            except ProgramFault as fault:
                self._stop(Stop.REPORTED, 0, fault.record)
            except Exception as error:
                self._stop(Stop.REPORTED, 0, ProgramFault("bad_builtin_call", f"{name} failed: {error!r}").record)
            return None

        callback = ctypes.CFUNCTYPE(result, *parameters)(guarded)
        self._callbacks.append(callback)
        self.addresses[name] = ctypes.cast(callback, ctypes.c_void_p).value or 0
