"""One call of an entry function: its arguments laid out in memory, and its results read back.

The memory is a list of segments. The first is the call frame, and each of the others is the buffer of a memref or
tensor argument.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple, TypeAlias

import numpy as np

from lowerdeck.codegen import abi
from lowerdeck.ir.diagnostics import CompileError, LimitExceeded, count
from lowerdeck.ir.types import AnyMemRefType, MemRefType, TensorType
from lowerdeck.runtime.elements import Element, Pattern, Shape, is_addressable
from lowerdeck.runtime.frame import Frame, Place, padded, strides_and_offset
from lowerdeck.runtime.program import Entry
from lowerdeck.runtime.protocol import BrokenMessage, Fields, Pointer, ReturnedMemRef
from lowerdeck.runtime.scalars import BadValue, Rows
from lowerdeck_api.models import ExecuteOptions, Limits
from lowerdeck_api.values import LARGE_BYTES, EncodedArray, RawArray, Value

# Reads a value from the segments after the run.
_Reader: TypeAlias = Callable[[Sequence[bytearray]], Value]

# The size that one list entry counts for against the limit on a reply.
_LIST_ENTRY_BYTES = 8
_POINTER_BYTES = 8


class _Layout(NamedTuple):
    """Where a memref's elements lie, counted in elements."""

    sizes: Shape
    strides: Shape
    offset: int

    def reach(self) -> range:
        """The positions from the lowest element to the highest, extended to include position 0."""
        if 0 in self.sizes:
            return range(0)
        spans = [(size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True)]
        lowest = self.offset + sum(span for span in spans if span < 0)
        highest = self.offset + sum(span for span in spans if span > 0)
        return range(min(lowest, 0), max(highest, 0) + 1)

    def is_dense(self) -> bool:
        return 0 in self.sizes or self == _layout(self.sizes, (None,) * len(self.sizes), 0)

    def view(self, buffer: bytearray, element_bytes: int) -> Rows:
        """The elements in a buffer that covers `reach`, each as a last dimension of bytes."""
        steps = [stride * element_bytes * (size > 1) for size, stride in zip(self.sizes, self.strides, strict=True)]
        start = (self.offset - self.reach().start) * element_bytes
        return np.ndarray((*self.sizes, element_bytes), np.uint8, buffer, start, (*steps, 1))


def _layout(sizes: Shape, strides: Pattern, offset: int | None) -> _Layout:
    """Choose the dynamic strides so that no elements overlap. If all are dynamic, the layout is row-major."""
    span = 1 + sum(max(size - 1, 0) * abs(stride or 0) for size, stride in zip(sizes, strides, strict=True))
    chosen = []
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        chosen.append(span if stride is None else stride)
        if stride is None:
            span *= max(size, 1)
    return _Layout(sizes, tuple(reversed(chosen)), offset or 0)


class _MemRefResult(NamedTuple):
    element: Element
    type: AnyMemRefType
    place: ReturnedMemRef


class Call:
    def __init__(self, entry: Entry, options: ExecuteOptions, limits: Limits, frame: Frame | None = None) -> None:
        """`frame` is the entry's, if it is already laid out."""
        self.entry = entry
        self._limits = limits
        self._encodes_results = options.arrays != "lists"
        self._least_raw_bytes = {"blobs": 0, "auto": LARGE_BYTES}.get(options.arrays, math.inf)
        self.result_limit = (
            (
                min(limits.memory_bytes // 4, limits.blob_bytes),
                "a quarter of LOWERDECK_MEMORY_BYTES, and LOWERDECK_BLOB_BYTES",
            )
            if options.arrays in ("blobs", "auto")
            else (limits.body_bytes, "LOWERDECK_BODY_BYTES")
        )
        """The most bytes of returned memrefs, and the setting that says so."""
        self.repeat, self.threads = options.repeat, limits.run_threads(options)
        self.is_profiled = options.profile and options.device == "cpu"
        self._buffers: list[memoryview] = []
        self._unread: set[int] = set()  # the segments of tensors and of argv, which the child sends back empty
        self._pointers: list[Pointer] = []
        self._arguments: list[_Reader | None] = []
        self._results: list[_Reader | _MemRefResult] = []
        # Half is left for LLVM, and for what the program allocates.
        self._bytes_left = limits.memory_bytes // 2

        _check_count(entry, options)
        self.frame = frame = frame or Frame(entry)
        self._charge(frame.size)
        self._slots = bytearray(frame.size)
        if entry.takes_argv:
            self._add_command_line([entry.name, *options.argv])
        for number, (place, value) in enumerate(zip(frame.arguments, options.args, strict=False)):
            with frame.blaming("argument", number):
                reader = self._add_argument(place, value)
            if is_tensor := isinstance(entry.inputs[number], TensorType):
                self._unread.add(len(self._buffers))
            self._arguments.append(None if is_tensor else reader)
        for number, place in enumerate(frame.results):
            with frame.blaming("result", number):
                self._results.append(self._add_result(place))
        self.segments = [memoryview(self._slots), *self._buffers]

    def fields(self) -> Fields:
        """What the child needs, besides the segments."""
        return {
            "entry": self.entry.name,
            "index_width": self.entry.index_width,
            "repeat": self.repeat,
            "threads": self.threads,
            "profile": self.is_profiled,
            "pointers": self._pointers,
            "unread": sorted(self._unread),
            "result_limit": self.result_limit,
            "returned_memrefs": [result.place for result in self._results if isinstance(result, _MemRefResult)],
        }

    def read(
        self, blobs: Sequence[bytearray], shapes: Sequence[Sequence[int]]
    ) -> tuple[list[Value | None], list[Value]]:
        """The arguments and the results, from the child's reply."""
        segments, copies = blobs[: len(self.segments)], blobs[len(self.segments) :]
        returned = sum(isinstance(result, _MemRefResult) for result in self._results)
        sizes = [0 if number in self._unread else len(each) for number, each in enumerate(self.segments)]
        if list(map(len, segments)) != sizes or not len(copies) == len(shapes) == returned:
            raise BrokenMessage
        self._bytes_left = self._limits.body_bytes
        memrefs = zip(shapes, copies, strict=True)
        results = [
            self._read_memref(result, *next(memrefs)) if isinstance(result, _MemRefResult) else result(segments)
            for result in self._results
        ]
        return [None if reader is None else reader(segments) for reader in self._arguments], results

    def _add_command_line(self, words: Sequence[str]) -> None:
        """One segment for the strings, and one for argv. The null that ends argv is also the empty environment."""
        strings = [word.encode() + b"\0" for word in words]
        self._buffers += [memoryview(b"".join(strings)), memoryview(bytes(_POINTER_BYTES * (len(words) + 1)))]
        self._charge(sum(map(len, self._buffers)))
        text, table = len(self._buffers) - 1, len(self._buffers)
        self._unread.update((text, table))
        for number, start in enumerate(accumulate(map(len, strings[:-1]), initial=0)):
            self._pointers.append(Pointer(table, _POINTER_BYTES * number, text, start))
        argc, *lists = self.frame.arguments
        self._store(argc.offset, struct.pack("=i", len(words)))
        for place, start in zip(lists, (0, _POINTER_BYTES * len(words)), strict=False):
            self._pointers.append(Pointer(0, place.offset, table, start))

    def _add_argument(self, place: Place, value: Value) -> _Reader:
        dtype = value.dtype if isinstance(value, EncodedArray) else None
        if isinstance(place.type, AnyMemRefType):
            return self._add_memref_argument(place.type, place, value, dtype)
        _, data = place.element.read(value, ())
        self._store(place.offset, data.tobytes())
        return lambda _: place.element.write((), data, dtype, raw=isinstance(value, RawArray))

    def _add_memref_argument(self, type: AnyMemRefType, place: Place, value: Value, dtype: str | None) -> _Reader:
        element = place.element
        sizes, data = element.read(value, type.shape if isinstance(type, MemRefType) else None)
        layout = _layout_of(type, sizes)
        reach, dense = layout.reach(), layout.is_dense()
        self._charge((reach.stop - reach.start) * element.size)
        if dense:
            self._buffers.append(np.ascontiguousarray(data).reshape(-1).data)
        else:
            buffer = bytearray(len(reach) * element.size)
            view, given = layout.view(buffer, element.size), data.reshape(*sizes, element.size)
            view[...] = given
            if not np.array_equal(view, given):
                raise BadValue("its layout puts several elements in one place, and their values differ")
            self._buffers.append(memoryview(buffer))
        segment = len(self._buffers)

        self._pass_descriptor(place, layout, segment, -reach.start * element.size)

        def read_back(segments: Sequence[bytearray]) -> Value:
            after = segments[segment]
            elements = np.frombuffer(after, np.uint8) if dense else layout.view(after, element.size)
            return element.write(sizes, elements.reshape(-1, element.size), dtype, raw=isinstance(value, RawArray))

        return read_back

    def _pass_descriptor(self, place: Place, layout: _Layout, segment: int, start: int) -> None:
        """Fill in the descriptor of a memref whose pointers refer to byte `start` of `segment`."""
        ranked, slot = self.frame.descriptor(len(layout.sizes)), place.offset
        if not isinstance(place.type, MemRefType):  # The ranked descriptor goes after the frame's own slots.
            unranked, slot = self.frame.descriptor(None), len(self._slots)
            self._slots += bytes(padded(ranked.format.size))
            self._store(place.offset, unranked.format.pack(*abi.unranked_members(0, len(layout.sizes))))
            self._pointers.append(Pointer(0, place.offset + unranked.offset_of(abi.RANKED), 0, slot))
        self._store_descriptor(slot, layout)
        for field in (abi.ALLOCATED, abi.ALIGNED):
            self._pointers.append(Pointer(0, slot + ranked.offset_of(field), segment, start))

    def _add_result(self, place: Place) -> _Reader | _MemRefResult:
        type, element, offset = place
        if isinstance(type, AnyMemRefType):
            if isinstance(type, MemRefType) and self.entry.bare_pointers:
                # Only the pointer is returned. The rest of the descriptor follows from the type.
                self._store_descriptor(offset, _layout_of(type, tuple(size or 0 for size in type.shape)))
            rank = type.rank if isinstance(type, MemRefType) else None
            return _MemRefResult(element, type, ReturnedMemRef(offset, rank, element.size))

        def read_back(segments: Sequence[bytearray]) -> Value:
            self._charge_lists(element.list_shape)
            return element.write((), np.frombuffer(segments[0], np.uint8, element.size, offset).reshape(1, -1), None)

        return read_back

    def _read_memref(self, result: _MemRefResult, shape: Sequence[int], data: bytearray) -> Value:
        element = result.element
        if len(data) != math.prod(shape) * element.size or result.place.rank not in (None, len(shape)):
            raise BrokenMessage
        if not is_addressable((*shape, *element.shape), element.scalar.size):
            raise CompileError("bad_result", f"a returned {result.type} is not valid: its sizes are {list(shape)}")
        if not self._encodes_results:
            self._charge_lists((*shape, *element.list_shape))
        elements = np.frombuffer(data, np.uint8).reshape(-1, element.size)
        dtype = element.scalar.name if self._encodes_results else None
        return element.write(tuple(shape), elements, dtype, raw=len(data) >= self._least_raw_bytes)

    def _store_descriptor(self, slot: int, layout: _Layout) -> None:
        """A ranked one, with its two pointers left null."""
        scalars = (0, 0, layout.offset, *layout.sizes, *layout.strides)
        try:
            self._store(slot, self.frame.descriptor(len(layout.sizes)).format.pack(*scalars))
        except struct.error:
            raise BadValue(f"its sizes or strides do not fit an index of {self.entry.index_width} bits") from None

    def _store(self, slot: int, contents: bytes) -> None:
        self._slots[slot : slot + len(contents)] = contents

    def _charge(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            limit = f"{self._limits.memory_bytes / 2**20:,g} MiB (LOWERDECK_MEMORY_BYTES)"
            raise LimitExceeded(f"the call's values need over half of the memory limit of {limit}", self.entry.loc)

    def _charge_lists(self, shape: Shape) -> None:
        self._bytes_left -= max(accumulate(shape, mul, initial=1)) * _LIST_ENTRY_BYTES
        if self._bytes_left < 0:
            limit = f"{self._limits.body_bytes // _LIST_ENTRY_BYTES:,} list entries (LOWERDECK_BODY_BYTES)"
            message = f"a result of shape {list(shape)} takes the results past the limit of {limit}"
            raise LimitExceeded(message, hint='set execute.arrays to "base64"')


def _check_count(entry: Entry, options: ExecuteOptions) -> None:
    types = f" ({', '.join(map(str, entry.inputs))})" if entry.inputs else ""
    wanted = f"'{entry.name}' takes {count(len(entry.inputs), 'argument')}{types}"
    if entry.takes_argv:
        if options.args:
            message, hint = f"'{entry.name}' takes a command line, not execute.args", "give its words in execute.argv"
            raise CompileError("bad_argument", message, entry.loc, hint=hint)
    elif options.argv and entry.inputs:
        hint = "execute.argv is for an entry that takes (i32, !llvm.ptr), as C's main does"
        raise CompileError("bad_argument", f"{wanted}, and no command line", entry.loc, hint=hint)
    elif len(options.args) != len(entry.inputs):
        raise CompileError("bad_argument", f"{wanted}, but execute.args has {len(options.args)}", entry.loc)


def _layout_of(type: AnyMemRefType, sizes: Shape) -> _Layout:
    if not isinstance(type, MemRefType):
        return _layout(sizes, (None,) * len(sizes), 0)
    return _layout(sizes, *strides_and_offset(type))
