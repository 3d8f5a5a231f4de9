"""The call frame: a slot for each parameter and result of a lowered entry. Its layout depends on the types alone."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from lowerdeck.codegen import abi
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import (
    I32,
    I64,
    AnyMemRefType,
    FunctionType,
    IntegerType,
    MemRefType,
    TensorType,
    UnrankedMemRefType,
)
from lowerdeck.runtime.elements import Element
from lowerdeck.runtime.program import Entry
from lowerdeck.runtime.protocol import MAX_RANK
from lowerdeck.runtime.scalars import BadValue, Unsupported

_SLOT_ALIGNMENT = 16

_Scalars = list[tuple[str, int]]


class Place(NamedTuple):
    """The slot of one argument or result. It holds the value, or the descriptor of a memref."""

    type: Type
    element: Element
    offset: int


class Frame:
    def __init__(self, entry: Entry) -> None:
        """Raises CompileError if the function cannot be an entry."""
        self.entry = entry
        self.size = 0
        self.arguments: list[Place] = []
        self.results: list[Place] = []
        self._parameters: _Scalars = []
        self._returned: _Scalars = []
        lowered = _bufferized_type(entry)
        for number, type in enumerate(lowered.inputs):
            with self.blaming("argument", number):
                self.arguments.append(self._add_argument(type))
        for number, type in enumerate(lowered.results):
            with self.blaming("result", number):
                self.results.append(self._add_result(type))

    @property
    def signature(self) -> tuple[str, _Scalars, _Scalars]:
        """The entry's name, and the LLVM type and the offset of each of its parameters and results."""
        return self.entry.name, self._parameters, self._returned

    @contextmanager
    def blaming(self, kind: str, number: int) -> Iterator[None]:
        entry = self.entry
        try:
            yield
        except (BadValue, Unsupported) as error:
            type = (entry.inputs if kind == "argument" else entry.outputs)[number]
            subject = f"{kind} {number} of '{entry.name}' ({type})"
            if isinstance(error, BadValue):
                raise CompileError("bad_argument", f"{subject}: {error}", entry.loc) from None
            hint = "call it from another function, and make that the entry"
            raise CompileError("bad_entry", f"{subject} cannot be passed: {error}", entry.loc, hint=hint) from None

    def descriptor(self, rank: int | None) -> abi.DescriptorLayout:
        return abi.DescriptorLayout(rank, self.entry.index_width)

    def _add_argument(self, type: Type) -> Place:
        if self.entry.takes_argv and type is not I32:
            address = Element(I64, self.entry.index_width)
            self._parameters.append(("ptr", offset := self._reserve(address.size)))
            return Place(type, address, offset)
        if not isinstance(type, AnyMemRefType):
            return self._add_value(type, self._parameters)
        place, _, scalars = self._add_memref(type)
        self._parameters += [scalars[abi.ALIGNED]] if self.entry.bare_pointers else scalars
        return place

    def _add_result(self, type: Type) -> Place:
        if not isinstance(type, AnyMemRefType):
            return self._add_value(type, self._returned)
        place, whole, scalars = self._add_memref(type)
        self._returned.append(scalars[abi.ALIGNED] if self.entry.bare_pointers else (whole, place.offset))
        return place

    def _add_value(self, type: Type, scalars: _Scalars) -> Place:
        element = Element(type, self.entry.index_width)
        scalars.append((element.llvm, offset := self._reserve(element.size)))
        return Place(type, element, offset)

    def _add_memref(self, type: AnyMemRefType) -> tuple[Place, str, _Scalars]:
        """Also returns the descriptor's LLVM type, and its scalars."""
        if self.entry.index_width not in abi.INDEX_WIDTHS:
            raise Unsupported("a memref needs an index width of 8, 16, 32 or 64 bits")
        if isinstance(type, MemRefType) and type.rank > MAX_RANK:
            raise Unsupported(f"its rank is over the fixed limit of {MAX_RANK}")
        if self.entry.bare_pointers and not _is_static(type):
            raise Unsupported("as a bare pointer, a memref needs a static shape and layout")
        element = Element(type.element, self.entry.index_width)
        if isinstance(type, MemRefType):
            strides_and_offset(type)
        layout = self.descriptor(type.rank if isinstance(type, MemRefType) else None)
        slot = self._reserve(layout.format.size)
        scalars = [(scalar, slot + layout.offset_of(number)) for number, scalar in enumerate(layout.llvm_scalars)]
        return Place(type, element, slot), layout.llvm_type, scalars

    def _reserve(self, size: int) -> int:
        offset = self.size
        self.size += padded(size)
        return offset


def padded(size: int) -> int:
    return size + -size % _SLOT_ALIGNMENT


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


def strides_and_offset(type: MemRefType) -> tuple[tuple[int | None, ...], int | None]:
    """Any other layout has been normalized away, and the function then takes a buffer of another shape."""
    if (strided := type.strides_and_offset()) is None:
        raise Unsupported("its layout is not strided")
    return strided


def _is_static(type: AnyMemRefType) -> bool:
    if not isinstance(type, MemRefType) or (strided := type.strides_and_offset()) is None:
        return False
    strides, offset = strided
    return None not in (*type.shape, *strides, offset)
