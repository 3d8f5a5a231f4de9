"""Reads and writes the rows of a block of a memref of scalars."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import llvm
from lowerdeck.dialects.llvm.memory import DYNAMIC_INDEX
from lowerdeck.ir.attributes import UNIT
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import ScalarType, VectorType
from lowerdeck.passes.conversion.to_llvm.converter import Converter, Position
from lowerdeck.passes.conversion.to_llvm.descriptors import Extent, MemRefDescriptor, add, multiply
from lowerdeck.passes.conversion.to_llvm.elementwise import LLVMEmitter
from lowerdeck.passes.conversion.to_llvm.memref.sizes import is_device_code
from lowerdeck.passes.conversion.to_llvm.vector.lanes import from_scalars, get_lane, length, numbers, splat
from lowerdeck.syntax.kinds import I32_ARRAY, I64_ATTR, TYPE

_MAX_ALIGNMENT = 1 << 30  # what the masked intrinsics can state


def is_packed(element: object) -> bool:
    """Whether a vector of this element has the memory layout of an array. A vector of i1, say, is bit-packed."""
    return isinstance(element, ScalarType) and element.width in (8, 16, 32, 64, 128)


class Block:
    """The elements from `indices` on. Dimension i of the vector runs along the memref's `dims[i]`, or along none."""

    def __init__(
        self,
        cv: Converter,
        memref: MemRefDescriptor,
        indices: Sequence[Extent],
        dims: Sequence[int | None],
        width: int,
        *,
        alignment: int | None = None,
        nontemporal: bool = False,
    ) -> None:
        self.cv, self.element, self.start = cv, memref.element, memref.address(indices)
        self.row_type = VectorType((width,), self.element)
        *self.strides, self.stride = [1 if dim is None else memref.stride(dim) for dim in dims]
        self.is_dense = is_packed(self.element) and (self.stride == 1 or width == 1)
        size = self.element.width // 8 if isinstance(self.element, ScalarType) and is_packed(self.element) else 1
        self._element_alignment = min(size, 8)
        self._first_alignment = min(alignment or self._element_alignment, _MAX_ALIGNMENT)
        self._hints: dict[str, Attribute] = {"nontemporal": UNIT} if nontemporal else {}

    def address(self, at: Position) -> Value:
        offset: Extent = 0
        for index, stride in zip(at, self.strides, strict=True):
            offset = add(self.cv, offset, multiply(self.cv, index, stride))
        return self._advance(self.start, offset)

    def _advance(self, address: Value, offset: Extent) -> Value:
        return address if offset == 0 else self.cv.gep(address, self.element, offset)

    def _alignment(self, at: Position) -> int:
        """The op's alignment attribute applies only to its first row."""
        return min(self._first_alignment, self._element_alignment) if any(at) else self._first_alignment

    def _lane_addresses(self, at: Position) -> list[Value]:
        start = self.address(at)
        return [self._advance(start, multiply(self.cv, lane, self.stride)) for lane in range(self.row_type.size)]

    def _steps(self) -> Value:
        return numbers(self.cv, range(self.row_type.size), self.cv.index_type)

    def read(self, at: Position, mask: Value | None = None, others: Value | None = None) -> Value:
        """Loads a row. Masked-off lanes are not accessed, and take their values from `others`."""
        cv = self.cv
        # A GPU loads such lanes one by one either way, and LLVM aborts on some aligned llvm.masked.load for NVIDIA's.
        if mask is not None and (not self.is_dense or is_device_code(cv)):
            return self.gather(at, self._steps(), mask, others)
        if mask is not None:
            return self._masked_read("masked.load", self.address(at), self._alignment(at), mask, others)
        if not self.is_dense:
            return from_scalars(cv, [cv.load(address, self.element) for address in self._lane_addresses(at)])
        attrs = {"alignment": I64_ATTR.wrap(self._alignment(at)), **self._hints}
        return cv.load(self.address(at), self.row_type, attrs)

    def write(self, at: Position, row: Value, mask: Value | None = None) -> None:
        cv = self.cv
        if mask is not None and not self.is_dense:
            self.scatter(at, self._steps(), mask, row)
        elif mask is not None:
            fields = {"value": row, "address": self.address(at), "mask": mask, "alignment": self._alignment(at)}
            cv.build(llvm.INTRINSICS["masked.store"], **fields)
        elif not self.is_dense:
            for lane, address in enumerate(self._lane_addresses(at)):
                cv.store(get_lane(cv, row, lane), address)
        else:
            cv.store(row, self.address(at), {"alignment": I64_ATTR.wrap(self._alignment(at)), **self._hints})

    def gather(self, at: Position, steps: Value, mask: Value, others: Value | None) -> Value:
        """Gathers each lane from its own offset along the row."""
        return self._masked_read("masked.gather", self._addresses(at, steps), self._element_alignment, mask, others)

    def scatter(self, at: Position, steps: Value, mask: Value, row: Value) -> None:
        fields = {"value": row, "address": self._addresses(at, steps), "mask": mask}
        self.cv.build(llvm.INTRINSICS["masked.scatter"], alignment=self._element_alignment, **fields)

    def _masked_read(self, name: str, address: Value, alignment: int, mask: Value, others: Value | None) -> Value:
        fields = {"address": address, "mask": mask, "pass_through": others, "alignment": alignment}
        return self.cv.build(llvm.INTRINSICS[name], result=self.row_type, **fields).results[0]

    def _addresses(self, at: Position, steps: Value) -> Value:
        cv, start = self.cv, self.address(at)
        if self.stride != 1:
            steps = LLVMEmitter(cv).resize(steps, cv.index_type, is_signed=True)
            steps = cv.like(llvm.MulOp, steps, splat(cv, cv.index(self.stride), length(steps)))
        attrs = {"elem_type": TYPE.wrap(self.element), "rawConstantIndices": I32_ARRAY.wrap([DYNAMIC_INDEX])}
        return cv.value(llvm.GEPOp, (start, steps), VectorType((length(steps),), start.type), attrs)
