"""memref.copy, with no library call and no stack room."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.dialects import llvm, memref
from lowerdeck.dialects.memref.geometry import STATIC, static_geometry
from lowerdeck.ir.interning import Type
from lowerdeck.ir.layouts import StridedLayout
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import MemRefType, UnrankedMemRefType
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.descriptors import (
    Extent,
    IndexArithmetic,
    MemRefDescriptor,
    UnrankedDescriptor,
    multiply,
)
from lowerdeck.passes.conversion.to_llvm.memref.loops import Loop, with_branches
from lowerdeck.passes.conversion.to_llvm.memref.sizes import bytes_of, element_access
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()


@PATTERNS.on(memref.CopyOp)
def _copy(op: memref.CopyOp, cv: Converter) -> Replacement:
    ranks = [type.rank for type in op.operand_types if isinstance(type, MemRefType)]
    if not ranks:
        unranked = UnrankedDescriptor.of(cv, op.source), UnrankedDescriptor.of(cv, op.target)
        return with_branches(cv, "copy", lambda: _copy_unranked(cv, *unranked))
    source, target = _ranked(cv, op.source, ranks[0]), _ranked(cv, op.target, ranks[0])

    def copy(length: Extent, writing: Value, reading: Value) -> None:
        if length == 1:
            _copy_element(cv, source.element, writing, reading)
        else:
            # Two views of one buffer may overlap. LLVM makes this a memcpy where it can see that they do not.
            cv.copy_bytes(writing, reading, bytes_of(cv, source.element, length), "memmove")

    for_each_run(cv, (target, source), copy)
    return ()


def _copy_element(cv: Converter, element: Type, writing: Value, reading: Value) -> None:
    attrs = element_access(cv, element)
    cv.store(cv.load(reading, element, attrs), writing, attrs)


def _ranked(cv: Converter, value: Value, rank: int) -> MemRefDescriptor:
    type = value.type
    if not isinstance(type, UnrankedMemRefType):
        return MemRefDescriptor.of(cv, value)
    unknown = (None,) * rank
    general = MemRefType(unknown, type.element, StridedLayout(unknown, None), type.space)
    return UnrankedDescriptor.of(cv, value).as_ranked(general)


def _outer_dimensions(type: MemRefType) -> int:
    """The number of dimensions outside the innermost ones that are known to be contiguous."""
    if type.layout is None:
        return 0
    strides, dense = static_geometry(type).strides, STATIC.row_major(type.shape)
    gaps = (i for i, size in enumerate(type.shape) if size != 1 and (strides[i] is None or strides[i] != dense[i]))
    return max(gaps, default=-1) + 1


def for_each_run(cv: Converter, buffers: Sequence[MemRefDescriptor], action: Callable[..., None]) -> None:
    """Iterates over memrefs of one shape in contiguous runs. `action` takes a run's length and its addresses."""
    outer = max(_outer_dimensions(buffer.type) for buffer in buffers)

    def loop() -> tuple[()]:
        sizes = [buffers[-1].size(i) if size is None else size for i, size in enumerate(buffers[0].type.shape)]
        length = IndexArithmetic(cv).product(sizes[outer:])
        addresses = [buffer.address() for buffer in buffers]
        loops = []
        for dimension in range(outer):
            strides = [buffer.stride(dimension) for buffer in buffers]
            loops.append(Loop(cv, sizes[dimension]))
            steps = [multiply(cv, loops[-1].index, stride) for stride in strides]
            addresses = [cv.gep(start, buffers[0].element, step) for start, step in zip(addresses, steps, strict=True)]
        action(length, *addresses)
        for each in reversed(loops):
            each.end()
        return ()

    if outer:
        with_branches(cv, "copy", loop)
    else:
        loop()


def _copy_unranked(cv: Converter, source: UnrankedDescriptor, target: UnrankedDescriptor) -> tuple[()]:
    """Row by row. A row's number is split into its indices, so that no counter needs memory."""
    element, one = cv.types.convert(source.type.element), cv.index(1)
    starts = [cv.gep(side.aligned(), element, side.offset()) for side in (source, target)]
    last = cv.like(llvm.SubOp, source.rank(), one)
    # At rank 0 these read the offset, which lies just ahead of the sizes, and nothing depends on what they get.
    length = cv.like(llvm.SelectOp, cv.compare("slt", last, cv.index(0)), one, source.size(last))
    steps = source.stride(last), target.stride(last)

    counting = Loop(cv, last, cv.intrinsic("smin", (length, one), one.type))
    (row_count,) = counting.end(cv.like(llvm.MulOp, counting.carried[0], source.size(counting.index)))

    rows = Loop(cv, row_count)
    splitting = Loop(cv, last, rows.index, *starts)
    rest, *pointers = splitting.carried
    dimension = cv.like(llvm.SubOp, cv.like(llvm.SubOp, last, one), splitting.index)
    size = source.size(dimension)
    index = cv.like(llvm.URemOp, rest, size)
    moved = [
        cv.gep(pointer, element, multiply(cv, index, side.stride(dimension)))
        for pointer, side in zip(pointers, (source, target), strict=True)
    ]
    _, reading, writing = splitting.end(cv.like(llvm.UDivOp, rest, size), *moved)

    columns = Loop(cv, length)
    reading = cv.gep(reading, element, multiply(cv, columns.index, steps[0]))
    _copy_element(cv, element, cv.gep(writing, element, multiply(cv, columns.index, steps[1])), reading)
    columns.end()
    rows.end()
    return ()
