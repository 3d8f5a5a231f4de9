"""One call of an entry function: its arguments laid out in memory, and its results read back.

The memory is a list of segments. The first is the call frame, with a slot for each parameter and result of the lowered
function; each of the others is the buffer of a memref or tensor argument.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import mul
from typing import NamedTuple, TypeAlias

import numpy as np

from lowerdeck.codegen import abi
from lowerdeck.ir.diagnostics import CompileError, LimitExceeded, count
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import AnyMemRefType, FunctionType, IntegerType, MemRefType, TensorType, UnrankedMemRefType
from lowerdeck.runtime.elements import Element, Pattern, Shape, is_addressable
from lowerdeck.runtime.program import Entry
from lowerdeck.runtime.protocol import MAX_RANK, BrokenMessage, Fields, Pointer, ReturnedMemRef
from lowerdeck.runtime.scalars import BadValue, Rows, Unsupported
from lowerdeck_api.models import ExecuteOptions, Limits
from lowerdeck_api.values import LARGE_BYTES, EncodedArray, RawArray, Value

# Reads a value from the segments after the run.
_Reader: TypeAlias = Callable[[Sequence[bytearray]], Value]

_SLOT_ALIGNMENT = 16
# The size that one list entry counts for against the limit on a reply.
_LIST_ENTRY_BYTES = 8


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
    def __init__(self, entry: Entry, options: ExecuteOptions, limits: Limits) -> None:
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
        self._frame = bytearray()
        self._buffers: list[memoryview] = []
        self._pointers: list[Pointer] = []
        self._parameters: list[tuple[str, int]] = []
        self._result_slots: list[tuple[str, int]] = []
        self._arguments: list[_Reader | None] = []
        self._results: list[_Reader | _MemRefResult] = []
        # Half is left for LLVM, and for what the program allocates.
        self._bytes_left = limits.memory_bytes // 2

        if len(options.args) != len(entry.inputs):
            types = f" ({', '.join(map(str, entry.inputs))})" if entry.inputs else ""
            wanted = f"'{entry.name}' takes {count(len(entry.inputs), 'argument')}{types}"
            raise CompileError("bad_argument", f"{wanted}, but execute.args has {len(options.args)}", entry.loc)
        subject, lowered = "", _bufferized_type(entry)
        try:
            for number, (type, value) in enumerate(zip(entry.inputs, options.args, strict=True)):
                subject = f"argument {number} of '{entry.name}' ({type})"
                reader = self._add_argument(lowered.inputs[number], value)
                self._arguments.append(None if isinstance(type, TensorType) else reader)
            for number, type in enumerate(entry.outputs):
                subject = f"result {number} of '{entry.name}' ({type})"
                self._results.append(self._add_result(lowered.results[number]))
        except BadValue as error:
            raise CompileError("bad_argument", f"{subject}: {error}", entry.loc) from None
        except Unsupported as error:
            hint = "call it from another function, and make that the entry"
            raise CompileError("bad_entry", f"{subject} cannot be passed: {error}", entry.loc, hint=hint) from None
        self.segments = [memoryview(self._frame), *self._buffers]

    def fields(self) -> Fields:
        """What the child needs, besides the segments."""
        return {
            "entry": self.entry.name,
            "index_width": self.entry.index_width,
            "parameters": self._parameters,
            "results": self._result_slots,
            "pointers": self._pointers,
            "result_limit": self.result_limit,
            "returned_memrefs": [result.place for result in self._results if isinstance(result, _MemRefResult)],
        }

    def read(
        self, blobs: Sequence[bytearray], shapes: Sequence[Sequence[int]]
    ) -> tuple[list[Value | None], list[Value]]:
        """The arguments and the results, from the child's reply."""
        segments, copies = blobs[: len(self.segments)], blobs[len(self.segments) :]
        returned = sum(isinstance(result, _MemRefResult) for result in self._results)
        if list(map(len, segments)) != list(map(len, self.segments)) or not len(copies) == len(shapes) == returned:
            raise BrokenMessage
        self._bytes_left = self._limits.body_bytes
        memrefs = zip(shapes, copies, strict=True)
        results = [
            self._read_memref(result, *next(memrefs)) if isinstance(result, _MemRefResult) else result(segments)
            for result in self._results
        ]
        return [None if reader is None else reader(segments) for reader in self._arguments], results

    def _add_argument(self, type: Type, value: Value) -> _Reader:
        dtype = value.dtype if isinstance(value, EncodedArray) else None
        if isinstance(type, AnyMemRefType):
            return self._add_memref_argument(type, value, dtype)
        element = Element(type, self.entry.index_width)
        _, data = element.read(value, ())
        self._parameters.append((element.llvm, self._slot(data.tobytes())))
        return lambda _: element.write((), data, dtype, raw=isinstance(value, RawArray))

    def _add_memref_argument(self, type: AnyMemRefType, value: Value, dtype: str | None) -> _Reader:
        element = self._element_of(type)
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

        self._pass_descriptor(type, layout, segment, -reach.start * element.size)

        def read_back(segments: Sequence[bytearray]) -> Value:
            after = segments[segment]
            elements = np.frombuffer(after, np.uint8) if dense else layout.view(after, element.size)
            return element.write(sizes, elements.reshape(-1, element.size), dtype, raw=isinstance(value, RawArray))

        return read_back

    def _pass_descriptor(self, type: AnyMemRefType, layout: _Layout, segment: int, start: int) -> None:
        """Add the parameters for a memref whose pointers refer to byte `start` of `segment`."""
        ranked, slot = self._abi(len(layout.sizes)), self._descriptor(layout)
        for field in (abi.ALLOCATED, abi.ALIGNED):
            self._pointers.append(Pointer(0, slot + ranked.offset_of(field), segment, start))
        if not isinstance(type, MemRefType):
            unranked = self._abi(None)
            outer = self._slot(unranked.format.pack(*abi.unranked_members(0, len(layout.sizes))))
            self._pointers.append(Pointer(0, outer + unranked.offset_of(abi.RANKED), 0, slot))
            self._parameters += _scalar_slots(unranked, outer)
        else:
            scalars = _scalar_slots(ranked, slot)
            self._parameters += [scalars[abi.ALIGNED]] if self.entry.bare_pointers else scalars

    def _add_result(self, type: Type) -> _Reader | _MemRefResult:
        if isinstance(type, AnyMemRefType):
            return self._add_memref_result(type)
        element = Element(type, self.entry.index_width)
        self._charge(element.size)
        offset = self._slot(bytes(element.size))
        self._result_slots.append((element.llvm, offset))

        def read_back(segments: Sequence[bytearray]) -> Value:
            self._charge_lists(element.list_shape)
            return element.write((), np.frombuffer(segments[0], np.uint8, element.size, offset).reshape(1, -1), None)

        return read_back

    def _add_memref_result(self, type: AnyMemRefType) -> _MemRefResult:
        element = self._element_of(type)
        if isinstance(type, MemRefType):
            _strided(type)
        descriptor = self._abi(type.rank if isinstance(type, MemRefType) else None)
        if isinstance(type, MemRefType) and self.entry.bare_pointers:
            # Only the pointer is returned. It is stored into a descriptor that is filled in from the type.
            offset = self._descriptor(_layout_of(type, tuple(size or 0 for size in type.shape)))
            self._result_slots.append(_scalar_slots(descriptor, offset)[abi.ALIGNED])
        else:
            offset = self._slot(bytes(descriptor.format.size))
            self._result_slots.append((descriptor.llvm_type, offset))
        return _MemRefResult(element, type, ReturnedMemRef(offset, descriptor.rank, element.size))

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

    def _element_of(self, type: AnyMemRefType) -> Element:
        if self.entry.index_width not in abi.INDEX_WIDTHS:
            raise Unsupported("a memref needs an index width of 8, 16, 32 or 64 bits")
        if isinstance(type, MemRefType) and type.rank > MAX_RANK:
            raise Unsupported(f"its rank is over the fixed limit of {MAX_RANK}")
        if self.entry.bare_pointers and not _is_static(type):
            raise Unsupported("as a bare pointer, a memref needs a static shape and layout")
        return Element(type.element, self.entry.index_width)

    def _abi(self, rank: int | None) -> abi.DescriptorLayout:
        return abi.DescriptorLayout(rank, self.entry.index_width)

    def _descriptor(self, layout: _Layout) -> int:
        """Add a slot that holds a ranked descriptor, with its two pointers left null."""
        scalars = (0, 0, layout.offset, *layout.sizes, *layout.strides)
        try:
            return self._slot(self._abi(len(layout.sizes)).format.pack(*scalars))
        except struct.error:
            raise BadValue(f"its sizes or strides do not fit an index of {self.entry.index_width} bits") from None

    def _slot(self, contents: bytes) -> int:
        offset = len(self._frame)
        self._frame += contents + bytes(-len(contents) % _SLOT_ALIGNMENT)
        return offset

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


def _bufferized_type(entry: Entry) -> FunctionType:
    """The entry's type as written, with each tensor replaced by the memref that the passes made of it."""
    written = FunctionType(tuple(entry.inputs), tuple(entry.outputs))
    lowered = entry.lowered_type or FunctionType(tuple(map(_dense, entry.inputs)), tuple(map(_dense, entry.outputs)))
    before, after = (*written.inputs, *written.results), (*lowered.inputs, *lowered.results)
    inputs = len(written.inputs)
    if (len(lowered.inputs), len(after)) == (inputs, len(before)):
        pairs = list(zip(before, after, strict=True))
        if all(_is_buffer_of(old, new) for old, new in pairs if isinstance(old, TensorType)):
            types = tuple(_with_element(new, old.element) if isinstance(old, TensorType) else old for old, new in pairs)
            return FunctionType(types[:inputs], types[inputs:])
    message = f"the pipeline changed the type of '{entry.name}' from {written} to {lowered}, so it cannot be run"
    hint = (
        "leave out the passes that change signatures, such as buffer-results-to-out-params and"
        " drop-equivalent-buffer-results, or emit 'mlir' after them and run that with the new arguments"
    )
    raise CompileError("bad_entry", message, entry.loc, hint=hint)


def _dense(type: Type) -> Type:
    if not isinstance(type, TensorType):
        return type
    return UnrankedMemRefType(type.element) if type.shape is None else MemRefType(type.shape, type.element)


def _is_buffer_of(tensor: TensorType, buffer: Type) -> bool:
    """A front end makes signed and unsigned elements signless."""
    elements = (tensor.element, IntegerType(tensor.element.width) if isinstance(tensor.element, IntegerType) else None)
    if isinstance(buffer, UnrankedMemRefType):
        return tensor.shape is None and buffer.element in elements
    return isinstance(buffer, MemRefType) and buffer.shape == tensor.shape and buffer.element in elements


def _with_element(buffer: Type, element: Type) -> Type:
    assert isinstance(buffer, AnyMemRefType)
    return replace(buffer, element=element)


def _scalar_slots(descriptor: abi.DescriptorLayout, slot: int) -> list[tuple[str, int]]:
    return [(type, slot + descriptor.offset_of(number)) for number, type in enumerate(descriptor.llvm_scalars)]


def _layout_of(type: AnyMemRefType, sizes: Shape) -> _Layout:
    if not isinstance(type, MemRefType):
        return _layout(sizes, (None,) * len(sizes), 0)
    return _layout(sizes, *_strided(type))


def _strided(type: MemRefType) -> tuple[tuple[int | None, ...], int | None]:
    """Any other layout has been normalized away, and the function then takes a buffer of another shape."""
    if (strided := type.strides_and_offset()) is None:
        raise Unsupported("its layout is not strided")
    return strided


def _is_static(type: AnyMemRefType) -> bool:
    if not isinstance(type, MemRefType) or (strided := type.strides_and_offset()) is None:
        return False
    strides, offset = strided
    return None not in (*type.shape, *strides, offset)
