"""Reads and writes that may transpose, broadcast, be masked, and go out of bounds."""

from __future__ import annotations

import math
from typing import ClassVar

from lowerdeck.dialects.memref.rules import verify_indices
from lowerdeck.dialects.vector.base import MASK, Maskable, Shape, reject_unsupported
from lowerdeck.dialects.vector.memory import MEMREF_OR_TENSOR, TensorUpdate
from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineMap
from lowerdeck.ir.constraints import ANY_VECTOR, element_of
from lowerdeck.ir.diagnostics import CompileError, count
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalOperand, Result
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import (
    I1,
    INDEX,
    FloatType,
    IntegerType,
    MemRefType,
    TensorType,
    VectorType,
    ranked_shape,
    scalar_of,
)
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import AFFINE_MAP, BOOLEAN, ArrayOf
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_BOOLEANS = ArrayOf(BOOLEAN)
_BROADCAST = AffineConstant(0)


def transfer_rank(memref: MemRefType | TensorType, vector: VectorType) -> int:
    """How many of the vector's dimensions run along the memref. The rest lie in the memref's elements."""
    return vector.rank - (memref.element.rank if isinstance(memref.element, VectorType) else 0)


def _default_map(memref: MemRefType | TensorType, vector: VectorType) -> AffineMap | None:
    rank = transfer_rank(memref, vector)
    if not 0 <= rank <= memref.rank:
        return None
    return AffineMap.projection(memref.rank, range(memref.rank - rank, memref.rank))


def _mask_shape(map: AffineMap, vector: VectorType) -> Shape:
    """A mask has the memref's order of dimensions, and none that are broadcast."""
    sizes = {e.position: size for e, size in zip(map.results, vector.shape, strict=False) if isinstance(e, AffineDim)}
    return tuple(sizes[dim] for dim in sorted(sizes)) or (1,)


class _Attributes(Element):
    """The attribute dictionary, less what is implied."""

    def parse(self, parser: Parser, state: OpState) -> None:
        state.attrs.update(parser.attr_dict())

    def print(self, printer: Printer, op: Transfer) -> str:
        implied = {
            "permutation_map": op.permutation_map is _default_map(op.base_type, op.vector_type),
            "in_bounds": not any(op.in_bounds),
        }
        return printer.attr_dict(op, [key for key, is_implied in implied.items() if is_implied])[1:]


class _Implied(Element):
    """Has no syntax: it fills in the default attributes and the mask's type."""

    def __init__(self, name: str, vector_field: str) -> None:
        self.name, self.vector_field = name, vector_field

    def parse(self, parser: Parser, state: OpState) -> None:
        memref, vector = state.types["base"][0], state.types[self.vector_field][0]
        reject_unsupported(self.name, state.loc, (memref, vector))
        is_ranked = MEMREF_OR_TENSOR.accepts(memref)
        if not (is_ranked and isinstance(memref, MemRefType | TensorType) and isinstance(vector, VectorType)):
            message = f"'{self.name}' needs a ranked memref or tensor and a vector, not {memref} and {vector}"
            raise CompileError("invalid_op", message, state.loc)
        map = state.attrs.get("permutation_map") or _default_map(memref, vector)
        if not isinstance(map, AffineMap):
            message = f"'{self.name}' needs an affine map as permutation_map to lay {vector} along {memref}"
            raise CompileError("invalid_op", message, state.loc)
        state.attrs["permutation_map"] = map
        state.attrs.setdefault("in_bounds", _BOOLEANS.wrap([False] * len(map.results)))
        if isinstance(memref, TensorType):
            state.types["updated"] = (memref,)
        if state.operands.get("mask"):
            state.types["mask"] = (VectorType(_mask_shape(map, vector), I1),)

    def print(self, printer: Printer, op: Transfer) -> str:
        return ""


class Transfer(Maskable):
    permutation_map = Attr(AFFINE_MAP)
    in_bounds = Attr(_BOOLEANS)

    is_read: ClassVar[bool]

    @property
    def base_type(self) -> MemRefType | TensorType:
        type = self.operands[0 if self.is_read else 1].type
        assert isinstance(type, MemRefType | TensorType)
        return type

    @property
    def vector_type(self) -> VectorType:
        return (self.results if self.is_read else self.operands)[0].type_as(VectorType)

    @property
    def memref_dims(self) -> list[int | None]:
        """The memref dimension along which each vector dimension runs; None where it is broadcast."""
        return list(self.permutation_map.result_dims)

    @property
    def mask_dims(self) -> list[int]:
        """The vector dimension along which each dimension of a mask runs."""
        dims = self.memref_dims
        return [dims.index(dim) for dim in sorted(dim for dim in dims if dim is not None)]

    def mask_shape(self) -> Shape:
        return _mask_shape(self.permutation_map, self.vector_type)

    def verify_strictly(self, symbols: SymbolTables) -> None:
        def row_bits(type: Type) -> int:
            scalar, row = scalar_of(type), type.shape[-1:] if isinstance(type, VectorType) else ()
            return math.prod(row) * (scalar.width if isinstance(scalar, IntegerType | FloatType) else 64)

        element, vector = self.base_type.element, self.vector_type
        if element is not vector.element and row_bits(vector) % (row_bits(element) or 1):
            raise self.error(f"needs each row of {vector} to be a whole number of {element} elements")

    def verify_transfer(self, mask: Value | None) -> None:
        memref, vector, map = self.base_type, self.vector_type, self.permutation_map
        rank = transfer_rank(memref, vector)
        if rank < 0:
            raise self.error(f"needs a vector of at least the rank of {memref.element}, not {vector}")
        if (map.dims, map.symbols, len(map.results)) != (memref.rank, 0, rank):
            wanted = f"{count(memref.rank, 'dimension')}, no symbols and {count(rank, 'result')}"
            raise self.error(f"needs a permutation_map with {wanted}, not {map}")
        dims = [dim for dim in self.memref_dims if dim is not None]
        if len(set(dims)) + map.results.count(_BROADCAST) != rank:
            raise self.error(f"needs a permutation_map whose results are distinct dimensions or 0, not {map}")
        if len(self.in_bounds) != rank:
            raise self.error(f"needs {count(rank, 'value')} in in_bounds, not {len(self.in_bounds)}")
        if isinstance(memref.element, VectorType) and (mask is not None or self.is_masked):
            raise self.error("takes no mask on a memref of vectors")
        if mask is not None and mask.type is not (expected := VectorType(self.mask_shape(), I1)):
            hint = "a mask has the memref's order of dimensions, and none that are broadcast"
            raise self.error(f"needs a mask of type {expected}, not {mask.type}", hint=hint)


class TransferReadOp(Transfer, name="vector.transfer_read"):
    """Reads a block of a memref or a tensor; what is masked or out of bounds is the padding."""

    base = Operand(MEMREF_OR_TENSOR, Effect.READ)
    indices = Operands(INDEX)
    padding = Operand(element_of("base"))
    mask = OptionalOperand(MASK)
    result = Result(ANY_VECTOR)
    format = (
        "$base [ $indices ] , $padding (? , $mask ?)",
        _Attributes(),
        ": type($base) , type($result)",
        _Implied("vector.transfer_read", "result"),
    )
    is_read = True

    def verify_shapes(self) -> None:
        verify_indices(self, self.base, self.indices)
        self.verify_transfer(self.mask)


class TransferWriteOp(Transfer, TensorUpdate, name="vector.transfer_write"):
    """Writes a block of a memref or a tensor, except for what is masked or out of bounds."""

    value = Operand(ANY_VECTOR)
    base = Operand(MEMREF_OR_TENSOR, Effect.WRITE)
    indices = Operands(INDEX)
    mask = OptionalOperand(MASK)
    format = (
        "$value , $base [ $indices ] (? , $mask ?)",
        _Attributes(),
        ": type($value) , type($base)",
        _Implied("vector.transfer_write", "value"),
    )
    is_read = False

    def effect_on(self, position: int) -> Effect:
        effect = super().effect_on(position)
        return effect | Effect.READ if effect and self.results and not self._fills_base() else effect

    def _fills_base(self) -> bool:
        is_whole = self.permutation_map.is_identity and ranked_shape(self.base.type) == self.vector_type.shape
        is_masked = self.mask is not None or self.is_masked
        return is_whole and not is_masked and all(index.constant_int == 0 for index in self.indices)

    def verify_shapes(self) -> None:
        verify_indices(self, self.base, self.indices)
        self.verify_transfer(self.mask)
        if None in self.memref_dims:
            raise self.error(f"cannot broadcast, as {self.permutation_map} does")
