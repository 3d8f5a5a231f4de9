"""Transfers move whole rows in the memref's own order; transposing and broadcasting happen in registers."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lowerdeck.dialects import llvm, vector
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I1, VectorType
from lowerdeck.passes.conversion.to_llvm.converter import Converter, Position
from lowerdeck.passes.conversion.to_llvm.descriptors import Extent, MemRefDescriptor, add
from lowerdeck.passes.conversion.to_llvm.memref.loops import with_branches
from lowerdeck.passes.conversion.to_llvm.memref.sizes import element_access
from lowerdeck.passes.conversion.to_llvm.vector.blocks import Block
from lowerdeck.passes.conversion.to_llvm.vector.branches import when
from lowerdeck.passes.conversion.to_llvm.vector.lanes import numbers, splat
from lowerdeck.passes.conversion.to_llvm.vector.rows import Rows
from lowerdeck.passes.vector.limits import limit_shape, positions
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()

Transfer = vector.TransferReadOp | vector.TransferWriteOp


class _Bounds:
    """Tests of whether a transfer is inside its memref. They are unsigned, so a negative index is outside."""

    def __init__(self, op: Transfer, cv: Converter) -> None:
        self.cv, self.memref, self.indices = cv, MemRefDescriptor.of(cv, op.base), cv.get_all(op.indices)
        self._unsure: set[int] = set()
        for dim, is_promised, steps in zip(op.memref_dims, op.in_bounds, op.vector_type.shape, strict=False):
            if dim is not None and not is_promised:
                start, size = op.indices[dim].constant_int, self.memref.type.shape[dim]
                if start is None or size is None or not 0 <= start <= size - steps:
                    self._unsure.add(dim)
        self._step_is_inside = functools.cache(self._test_step)

    def _test_step(self, dim: int, step: int) -> Value:
        cv = self.cv
        return cv.compare("ult", cv.index(add(cv, self.indices[dim], step)), cv.index(self.memref.size(dim)))

    def at(self, dims: Sequence[int | None], steps: Position) -> Value | None:
        """Whether a position is in bounds; None if it is statically known to be."""
        unsure = [(dim, step) for dim, step in zip(dims, steps, strict=True) if dim in self._unsure]
        return _all(self.cv, [self._step_is_inside(dim, step) for dim, step in unsure])

    def lanes(self, dim: int | None, width: int) -> Value | None:
        if dim is None or dim not in self._unsure:
            return None
        cv = self.cv
        places = cv.like(llvm.AddOp, splat(cv, self.indices[dim], width), numbers(cv, range(width), cv.index_type))
        return cv.compare("ult", places, splat(cv, cv.index(self.memref.size(dim)), width))


def _all(cv: Converter, conditions: Sequence[Value | None]) -> Value | None:
    given = [condition for condition in conditions if condition is not None]
    return functools.reduce(lambda lhs, rhs: cv.like(llvm.AndOp, lhs, rhs), given) if given else None


class _Tile:
    """The part of a memref of scalars that a transfer covers. It has the shape of the transfer's mask."""

    def __init__(self, op: Transfer, cv: Converter, outer_mask: Value | None) -> None:
        if op.base_type.element is not op.vector_type.element:
            message = f"cannot move the elements of {op.vector_type} to or from {op.base_type}"
            raise op.error(message, code="unsupported", hint="use the memref's element type, and vector.bitcast")
        limit_shape(op.mask_shape(), op.loc)
        self.cv, self.shape, self._bounds = cv, op.mask_shape(), _Bounds(op, cv)
        self.dims: list[int | None] = [*sorted(dim for dim in op.memref_dims if dim is not None)] or [None]
        self.block = Block(cv, self._bounds.memref, self._bounds.indices, self.dims, self.shape[-1])
        self._masks = [Rows.of(cv, mask) for mask in (op.mask, outer_mask) if mask is not None]
        self._lanes = self._bounds.lanes(self.dims[-1], self.shape[-1])

    def mask(self, at: Position) -> Value | None:
        """The lanes of a row that are selected and in bounds."""
        cv = self.cv
        lanes = _all(cv, [self._lanes, *(mask.row(at) for mask in self._masks)])
        is_inside = self._bounds.at(self.dims[:-1], at)
        if is_inside is None:
            return lanes
        type = VectorType(self.shape[-1:], I1)
        return cv.like(llvm.SelectOp, is_inside, lanes or cv.constant(1, type), cv.constant(0, type))


@PATTERNS.on(vector.TransferReadOp)
def _read(op: vector.TransferReadOp, cv: Converter, mask: Value | None = None) -> Replacement:
    if isinstance(op.base_type.element, VectorType):
        return _transfer_vectors(op, cv)
    tile = _Tile(op, cv, mask)
    padding = functools.cache(lambda: splat(cv, cv.get(op.padding), tile.shape[-1]))

    def row(at: Position) -> Value:
        lanes = tile.mask(at)
        return tile.block.read(at, lanes, lanes and padding())

    return Rows(cv, tile.shape, row).spread(op.mask_dims, op.vector_type.shape).pack(op.result.type)


@PATTERNS.on(vector.TransferWriteOp)
def _write(op: vector.TransferWriteOp, cv: Converter, mask: Value | None = None) -> Replacement:
    if isinstance(op.base_type.element, VectorType):
        return _transfer_vectors(op, cv)
    tile = _Tile(op, cv, mask)
    rows = Rows.of(cv, op.value).spread([tile.dims.index(dim) for dim in op.memref_dims], tile.shape)
    for at in rows.positions:
        tile.block.write(at, rows.row(at), tile.mask(at))
    return ()


def _transfer_vectors(op: Transfer, cv: Converter) -> Replacement:
    """Transfers on a memref of vectors, where each vector is moved whole or not at all."""
    type, dims = op.vector_type, op.memref_dims
    if op.base_type.element is not VectorType(type.shape[len(dims) :], type.element) or 0 < len(dims) == type.rank:
        message = f"needs a vector that ends in {op.base_type.element}, not {type}"
        raise op.error(message, code="unsupported", hint="use vector.shape_cast or vector.bitcast on the vector")
    limit_shape(type.shape, op.loc)
    bounds, parts = _Bounds(op, cv), {}

    def move(at: Position) -> Sequence[Value]:
        indices: list[Extent] = [*bounds.indices]
        for dim, step in zip(dims, at, strict=True):
            if dim is not None:
                indices[dim] = add(cv, indices[dim], step)
        address, attrs = bounds.memref.address(indices), element_access(cv, bounds.memref.element)
        if isinstance(op, vector.TransferReadOp):
            return [cv.load(address, bounds.memref.element, attrs)]
        cv.store(cv.extract(cv.get(op.value), *at) if at else cv.get(op.value), address, attrs)
        return []

    padding = [cv.get(op.padding)] if isinstance(op, vector.TransferReadOp) else []
    for at in positions(type.shape[: len(dims)]):
        build = functools.partial(move, at)
        if (is_inside := bounds.at(dims, at)) is not None:
            parts[at] = with_branches(cv, "transfer", functools.partial(when, cv, is_inside, build, *padding))
        else:
            parts[at] = build()
    if not op.results or not dims:
        return parts.get((), ())
    return cv.pack(cv.types.convert(type), {at: part[0] for at, part in parts.items()})
