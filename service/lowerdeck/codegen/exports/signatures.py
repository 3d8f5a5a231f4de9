"""How each parameter and result of a function crosses to C.

C scalars go by value and all else by pointer, so no target's rules for passing structs apply.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from lowerdeck.codegen import abi
from lowerdeck.dialects import llvm
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import (
    F32,
    F64,
    AnyMemRefType,
    ComplexType,
    FloatType,
    IndexType,
    IntegerType,
    MemRefType,
    TensorType,
    UnrankedMemRefType,
    VectorType,
)


class Scalar(NamedTuple):
    """A C type, and the LLVM type of its storage."""

    c: str
    llvm: str
    is_signed: bool = False


class Passing(Enum):
    VALUE = auto()
    POINTER = auto()
    DESCRIPTOR = auto()


class Slot(NamedTuple):
    """A parameter or a result."""

    name: str
    written: Type
    """As the user wrote it."""
    lowered: Type
    """As it was converted to LLVM: a memref, for a tensor."""
    passing: Passing
    element: Scalar | None
    """The C type of the value or of its elements. None if C has none."""

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.written, TensorType)

    @property
    def rank(self) -> int | None:
        return len(self.lowered.shape) if isinstance(self.lowered, MemRefType) else None

    def parts(self, index_width: int) -> tuple[str, ...]:
        """The LLVM types of a descriptor's scalars."""
        return abi.DescriptorLayout(self.rank, index_width).llvm_scalars


@dataclass(frozen=True)
class Export:
    """A public function as C sees it."""

    name: str
    symbol: str
    function: llvm.FuncOp
    index_width: int
    parameters: Sequence[Slot]
    results: Sequence[Slot]
    written_tensors: frozenset[int]
    """The positions of the tensor arguments whose buffers it may write."""
    owns_results: bool
    """Whether each returned buffer is sure to be a new allocation."""

    @property
    def returned(self) -> Slot | None:
        """The result that is the C function's own. Any others are written through leading pointers."""
        return self.results[0] if len(self.results) == 1 and self.results[0].passing is Passing.VALUE else None


def slot(name: str, written: Type, lowered: Type, index_width: int, *, bare_pointers: bool) -> Slot:
    if isinstance(lowered, AnyMemRefType):
        source = written if isinstance(written, TensorType | MemRefType | UnrankedMemRefType) else lowered
        element = _stored(source.element, index_width)
        if bare_pointers:
            return Slot(name, written, lowered, Passing.VALUE, Scalar(f"{element.c if element else 'void'} *", "ptr"))
        return Slot(name, written, lowered, Passing.DESCRIPTOR, element)
    if scalar := _scalar(written, index_width):
        return Slot(name, written, lowered, Passing.VALUE, scalar)
    if isinstance(written, VectorType) and len(written.shape) <= 1:  # LLVM pads rows, and packs narrow integers
        lane = written.element
        is_packed = isinstance(lane, IntegerType | FloatType) and lane.width not in abi.INDEX_WIDTHS
        return Slot(name, written, lowered, Passing.POINTER, None if is_packed else _scalar(lane, index_width))
    return Slot(name, written, lowered, Passing.POINTER, _stored(written, index_width))


def _stored(type: Type, index_width: int) -> Scalar | None:
    """The C type that has the same bytes in memory. An integer such as i24 has padding, so it has none."""
    if isinstance(type, ComplexType) and type.element in (F32, F64):
        return Scalar(f"lowerdeck_complex_{type.element.text}", "")
    if isinstance(type, IntegerType) and type.width not in (1, *abi.INDEX_WIDTHS):
        return None
    return _scalar(type, index_width)


def _scalar(type: Type, index_width: int) -> Scalar | None:
    if type in (F32, F64):
        return Scalar("float", "float") if type is F32 else Scalar("double", "double")
    if isinstance(type, llvm.PointerType):
        return Scalar("void *", "ptr")
    if not isinstance(type, IntegerType | IndexType | FloatType):
        return None
    width = index_width if isinstance(type, IndexType) else type.width
    if width == 1:
        return Scalar("bool", "i8")
    bits = next((each for each in abi.INDEX_WIDTHS if each >= width), None)
    if bits is None:
        return None
    is_signed = not (isinstance(type, FloatType) or type.text.startswith("u"))  # other floats travel as their bits
    return Scalar(f"{'' if is_signed else 'u'}int{bits}_t", f"i{bits}", is_signed)
