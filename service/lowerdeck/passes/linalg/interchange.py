"""Loop interchange: moves the loop along the output's rows inside the reductions, so that LLVM can vectorize it.

That turns a matmul's (i, j, k) into (i, k, j). The other loops keep their order, so each element of the output sees the
same operations in the same order. This holds only while no input overlaps the output and no two elements of the output
share an address; what the types and the allocations do not prove is tested at run time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.analysis.aliasing import Aliasing
from lowerdeck.dialects import arith, linalg, memref
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import AffineDim
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.types import INDEX, FloatType, IntegerType, MemRefType
from lowerdeck.passes.loops.affine_arithmetic import IndexRewriter

MIN_ROW = 8  # shorter rows do not fill a vector
MAX_WHOLE_ROW = 128  # LLVM may unroll a row this short, and then vectorizes it only if it is in a local buffer
CROSSING_TILES = (2, 3)  # sums kept going at once across strided rows; with more, LLVM picks slow gathers
MIN_TRIPS = 512  # a smaller nest is not worth a second copy


class Schedule(NamedTuple):
    row: int  # the loop that goes innermost
    tile: int | None  # if set, this many elements of the row at a time are accumulated in a local buffer


def faster_schedule(op: linalg.Structured, sizes: Sequence[Mixed]) -> Schedule | None:
    """A faster loop order, or None if the op's own order is best."""
    if len(op.outs) != 1 or not (kept := op.maps()[-1].projected_dims):
        return None
    row = kept[-1]
    if set(kept).issuperset(range(row, len(sizes))):
        return None
    static = [size for size in sizes if isinstance(size, int)]
    if (len(static) == len(sizes) and math.prod(static) < MIN_TRIPS) or _is_less(sizes[row], MIN_ROW):
        return None
    if not all(_is_pure(inner) for inner in op.body.entry.ops) or any(up.dialect == "gpu" for up in op.ancestors()):
        return None
    if any(value is op.outs[0] for value in _read_buffers(op)):
        return None
    if not all(has_plain_addresses(type) for type in op.operand_types if isinstance(type, MemRefType)):
        return None
    length = sizes[row]
    if any(AffineDim(row) in subscript.walk() for map in op.maps() for subscript in map.results[:-1]):
        tiles = [tile for tile in CROSSING_TILES if isinstance(length, int) and length % tile == 0]
        return Schedule(row, tiles[0]) if tiles else None
    return Schedule(row, length if isinstance(length, int) and length <= MAX_WHOLE_ROW else None)


def conditions(op: linalg.Structured, row_size: Mixed, builder: IndexRewriter, aliasing: Aliasing) -> list[Value]:
    """The run-time conditions that must all hold for the faster order to be valid."""
    tests: list[Value] = []
    if isinstance(row_size, Value):
        tests.append(arith.compare(builder, "sge", row_size, builder.index(MIN_ROW)))
    (output,) = op.outs
    return tests + separation(output, [each for each in _read_buffers(op) if aliasing.may_alias(each, output)], builder)


def separation(output: Value, suspects: Sequence[Value], builder: IndexRewriter) -> list[Value]:
    """Run-time conditions under which `output` overlaps neither itself nor a suspect. All have plain addresses."""
    tests: list[Value] = []

    def require(predicate: str, lhs: Mixed, rhs: Mixed) -> None:
        tests.append(arith.compare(builder, predicate, builder.index(lhs), builder.index(rhs)))

    def footprint(buffer: Value) -> _Footprint:
        type = buffer.type_as(MemRefType)
        offset, sizes, strides = geometry(buffer, builder)
        span: Mixed = 1
        for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
            if type.layout is not None:  # each dimension must step over all those inside it
                require("sge", stride, span)
            span = builder.add(span, builder.multiply(builder.subtract(size, 1), stride))
        assert isinstance(type.element, IntegerType | FloatType)
        width = type.element.width // 8
        base = builder.value(memref.ExtractAlignedPointerAsIndexOp, (buffer,), INDEX)
        return _Footprint(builder.add(base, builder.multiply(offset, width)), builder.multiply(span, width))

    if suspects or output.type_as(MemRefType).layout is not None:
        written = footprint(output)
        for read in map(footprint, suspects):
            # Distances that wrap around stay right when an index is narrower than an address.
            require("uge", builder.subtract(read.start, written.start), written.length)
            require("uge", builder.subtract(written.start, read.start), read.length)
    return tests


class _Footprint(NamedTuple):
    """In bytes."""

    start: Mixed
    length: Mixed


def geometry(buffer: Value, builder: IndexRewriter) -> tuple[Mixed, Sequence[Mixed], Sequence[Mixed]]:
    """The offset, the sizes and the strides."""
    type = buffer.type_as(MemRefType)
    assert type.strided is not None
    static = (type.strided.offset, *type.shape, *type.strided.strides)
    parts: list[Mixed] = [number for number in static if number is not None]
    if len(parts) < len(static):
        types = memref.ExtractStridedMetadataOp.part_types(type)
        found = builder.build(memref.ExtractStridedMetadataOp, source=buffer, parts=types).results[1:]
        parts = [value if number is None else number for number, value in zip(static, found, strict=True)]
    return parts[0], parts[1 : 1 + type.rank], parts[1 + type.rank :]


def _is_less(size: Mixed, bound: int) -> bool:
    return isinstance(size, int) and size < bound


def _is_pure(op: Operation) -> bool:
    return isinstance(op, linalg.IndexOp) or (op.effects is Effect.NONE and not op.regions)


def _read_buffers(op: linalg.Structured) -> list[Value]:
    return list(dict.fromkeys(value for position, value in enumerate(op.ins) if op.effect_on(position) & Effect.READ))


def has_plain_addresses(type: Type) -> bool:
    if not isinstance(type, MemRefType):
        return False
    is_whole_bytes = isinstance(type.element, IntegerType | FloatType) and type.element.width in (8, 16, 32, 64)
    return is_whole_bytes and type.strided is not None and type.space is None
