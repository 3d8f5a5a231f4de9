"""Lowers check ops, and the checks of divisions, to calls of the checker."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import product

from lowerdeck.codegen.abi import ALIGNED, OFFSET, RANK, RANKED, SIZES, STRIDES
from lowerdeck.codegen.checker_abi import Access, Failure
from lowerdeck.dialects import check, llvm
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.llvm.types import is_value_type
from lowerdeck.ir.affine import AffineExpr
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I1, I64, AnyMemRefType, IntegerType, MemRefType, bit_width, scalar_of
from lowerdeck.passes.checks.buffers import bytes_touched
from lowerdeck.passes.checks.probe import Number, Probe
from lowerdeck.passes.conversion.to_llvm.type_converter import TypeConverter
from lowerdeck.passes.conversion.to_llvm.vector.lanes import numbers, splat
from lowerdeck.passes.vector.limits import limit_shape
from lowerdeck.rewrite.walk import Patterns

PATTERNS = Patterns[Probe]()


class NotLowered(Exception):
    """The pipeline has not lowered an operand. The translation to LLVM IR will report that."""


def _lowered(value: Value) -> Value:
    """Looks through the casts that the pipeline left, since only they tell which index width it chose."""
    while isinstance(value.op, CastOp) and len(value.op.operands) == 1:
        value = value.op.operands[0]
    if not is_value_type(value.type):
        raise NotLowered
    return value


def _descriptor(memref: Value) -> Value:
    value = _lowered(memref)
    if not isinstance(value.type, llvm.StructType):
        raise NotLowered
    return value


def _size(memref: Value, dim: int, p: Probe) -> Number:
    static = memref.type_as(MemRefType).shape[dim]
    return p.extract(_descriptor(memref), SIZES, dim) if static is None else static


@PATTERNS.on(check.BoundsOp)
def _bounds(op: check.BoundsOp, p: Probe) -> None:
    starts = [p.number(_lowered(index)) for index in op.indices]
    sizes = [p.number(_size(op.memref, dim, p)) for dim in range(len(starts))]
    if op.masks:
        limit_shape(tuple(op.shape), op.loc)
        for row in product(*map(range, op.shape[:-1])):
            _masked_row(op, row, starts, sizes, p)
        return
    extents = dict(zip(op.dims, op.shape, strict=True))
    selected = []
    for dim in (dim for dim in op.clipped if 0 <= dim < len(starts)):
        last = p.add(starts[dim], extents.get(dim, 1) - 1)
        selected += [p.test("slt", starts[dim], sizes[dim]), p.test("sge", last, 0)]
    for dim, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        for step in () if dim in op.clipped else sorted({0, extents.get(dim, 1) - 1}):
            _index(selected, p.add(start, step) if step else start, dim, size, p)


def _index(selected: Sequence[Value], index: Value, dim: int, size: Value, p: Probe) -> None:
    p.fail_if([*selected, p.test("uge", index, size)], Failure.INDEX, index, dim, size)


def _masked_row(
    op: check.BoundsOp, row: tuple[int, ...], starts: Sequence[Value], sizes: Sequence[Value], p: Probe
) -> None:
    def row_of(vector: Value) -> Value:
        whole = _lowered(vector)
        return p.extract(whole, *row) if row else whole

    width, along = op.shape[-1], op.dims[-1]
    mask, steps = p.all_of([row_of(mask) for mask in op.masks]), numbers(p, range(width), I64)
    if op.packed:
        mask = p.compare("ult", steps, splat(p, p.reduced("add", p.number(mask)), width))
    if op.offsets is not None:
        steps = p.number(row_of(op.offsets))
    moved = dict(zip(op.dims[:-1], row, strict=True))
    places = {dim: p.add(start, moved.get(dim, 0)) for dim, start in enumerate(starts) if dim != along}
    selected = [p.test("ult", place, sizes[dim]) for dim, place in places.items() if dim in op.clipped]
    if along >= 0:
        lanes = p.like(llvm.AddOp, splat(p, starts[along], width), steps)
        size = splat(p, sizes[along], width)
        if along in op.clipped:
            mask = p.like(llvm.AndOp, mask, p.compare("ult", lanes, size))
        else:
            # A lane that is not selected may hold poison, which a select keeps out and an `and` would not.
            outside = p.like(llvm.SelectOp, mask, p.compare("uge", lanes, size), p.constant(0, mask.type))
            first = p.reduced("umin", p.like(llvm.SelectOp, outside, lanes, p.constant(-1, lanes.type)))
            p.fail_if([*selected, p.reduced("or", outside)], Failure.INDEX, first, along, sizes[along])
    selected.append(p.reduced("or", mask))
    for dim, place in places.items():
        if dim not in op.clipped:
            _index(selected, place, dim, sizes[dim], p)


@PATTERNS.on(check.DimOp)
def _dim(op: check.DimOp, p: Probe) -> None:
    type, index = op.memref.type, _lowered(op.index)
    rank = type.rank if isinstance(type, MemRefType) else p.extract(_descriptor(op.memref), RANK)
    p.fail_if([p.test("uge", index, rank)], Failure.DIMENSION, index, rank)


@PATTERNS.on(check.SliceOp)
def _slice(op: check.SliceOp, p: Probe) -> None:
    dynamic = {place: _lowered(value) for place, value in zip(op.filled, op.dynamic, strict=True)}
    window = [p.number(dynamic.get(place, number)) for place, number in enumerate(op.window)]
    rank = len(window) // 3
    has_elements = [p.test("ne", count, 0) for count in window[rank : 2 * rank]]
    for dim in range(rank):
        first, count, stride = window[dim::rank]
        last, size = p.add(first, p.mul(p.add(count, -1), stride)), _size(op.memref, dim, p)
        outside = p.like(llvm.OrOp, p.test("uge", first, size), p.test("uge", last, size))
        is_wrong = p.like(llvm.OrOp, outside, p.test("slt", count, 0))
        p.fail_if([p.all_of(has_elements), is_wrong], Failure.SLICE, first, last, dim, size)


def _ranked(memref: Value, rank: int, p: Probe) -> Value:
    """The ranked descriptor of a memref. An unranked one is read as if it had this rank."""
    descriptor = _descriptor(memref)
    if isinstance(memref.type, MemRefType):
        return descriptor
    index = p.extract(descriptor, 0).type
    extents = (llvm.ArrayType(rank, index),) * 2 if rank else ()
    return p.load(p.extract(descriptor, 1), llvm.StructType((llvm.PTR, llvm.PTR, index, *extents)))


@PATTERNS.on(check.CastOp)
def _cast(op: check.CastOp, p: Probe) -> None:
    target = op.target
    if not isinstance(op.memref.type, MemRefType):
        rank = p.extract(_descriptor(op.memref), 0)
        p.fail_if([p.test("ne", rank, target.rank)], Failure.CAST_RANK, rank, target.rank)
    descriptor = _ranked(op.memref, target.rank, p)
    sizes = [p.extract(descriptor, SIZES, dim) for dim in range(target.rank)]
    for dim, (size, due) in enumerate(zip(sizes, target.shape, strict=True)):
        if due is not None:
            p.fail_if([p.test("ne", size, due)], Failure.CAST_SIZE, dim, size, due)
    if target.strided is None:
        return
    # A stride or an offset that no access can use does not matter.
    has_elements = [p.all_of([p.test("ne", size, 0) for size in sizes])] if sizes else []
    dense: Number = 1
    for dim in reversed(range(target.rank)):
        stride, wanted = p.extract(descriptor, STRIDES, dim), target.strided.strides[dim] if target.layout else dense
        if wanted is not None:
            matters = [*has_elements, p.test("ne", sizes[dim], 1)]
            p.fail_if([*matters, p.test("ne", stride, wanted)], Failure.CAST_STRIDE, dim, stride, wanted)
        dense = p.mul(dense, sizes[dim])
    if (due := target.strided.offset) is not None:
        offset = p.extract(descriptor, OFFSET)
        p.fail_if([*has_elements, p.test("ne", offset, due)], Failure.CAST_OFFSET, offset, due)


def _sizes(op: check.SameSizeOp | check.CoversOp, p: Probe) -> list[Number]:
    return [_size(memref, dim, p) for memref, dim in zip(op.memrefs, op.dims, strict=True)]


@PATTERNS.on(check.SameSizeOp)
def _same_size(op: check.SameSizeOp, p: Probe) -> None:
    sizes = _sizes(op, p)
    values: list[Number] = [each for axis in zip(op.dims, op.numbers, sizes, strict=True) for each in axis]
    p.fail_if([p.test("ne", *sizes)], Failure.SIZES, *values)


def _evaluate(expr: AffineExpr, trip: Sequence[Number], p: Probe) -> Number | None:
    """Returns None for a subscript with a division, which is checked only against the buffer's bounds."""
    if any(expr.divisors()):
        return None
    return expr.evaluate(trip, (), int, lambda operator, lhs, rhs: (p.add if operator == "+" else p.mul)(lhs, rhs))


@PATTERNS.on(check.CoversOp)
def _covers(op: check.CoversOp, p: Probe) -> None:
    size, *loops = _sizes(op, p)
    runs = [p.test("sgt", trips, 0) for trips in loops]
    trips: list[list[Number]] = [[0] * len(loops), [p.add(each, -1) for each in loops]]
    for trip in trips:
        if (index := _evaluate(op.subscript.results[0], trip, p)) is not None:
            p.fail_if([*runs, p.test("uge", index, size)], Failure.SUBSCRIPT, index, op.dims[0], op.numbers[0], size)


@PATTERNS.on(check.SplitOp)
def _split(op: check.SplitOp, p: Probe) -> None:
    dim, *fixed = op.fixed
    factors: list[Number] = [*fixed, *(_lowered(value) for value in op.dynamic)]
    split = [dim] if dim >= 0 else range(op.memref.type_as(MemRefType).rank)
    size, total = (
        functools.reduce(p.mul, each, p.number(1)) for each in ([_size(op.memref, i, p) for i in split], factors)
    )
    p.fail_if([p.test("ne", size, total)], Failure.SPLIT if dim >= 0 else Failure.RESHAPE, dim, size, total)


@PATTERNS.on(check.SweepOp)
def _sweep(op: check.SweepOp, p: Probe) -> None:
    """Skipped in a kernel, where each access needs a race check, and for an op that has become a kernel."""
    if p.on_device or op.loc not in p.sweepable:
        return
    descriptors = {memref: _descriptor(memref) for memref in op.operands}
    shapes = {memref: range(memref.type_as(MemRefType).rank) for memref in descriptors}
    sizes = [p.test("sgt", _size(memref, dim, p), 0) for memref, dims in shapes.items() for dim in dims]
    runs = p.all_of([p.constant(1, I1), *sizes])
    for how, memrefs in ((Access.NEEDS_VALUE, op.read), (Access.WRITE, op.written)):
        for memref in memrefs:
            descriptor, dims = descriptors[memref], shapes[memref]
            element = TypeConverter(bit_width(p.extract(descriptor, OFFSET).type)).convert(
                memref.type_as(MemRefType).element
            )
            step, extents = p.size_of(element), p.stack_slot(I64, 2 * len(dims) + 1)
            for dim in dims:
                p.store(p.number(_size(memref, dim, p)), p.gep(extents, I64, 2 * dim))
                p.store(p.mul(p.extract(descriptor, STRIDES, dim), step), p.gep(extents, I64, 2 * dim + 1))
            aligned = p.number(p.extract(descriptor, ALIGNED))
            first = p.add(aligned, p.mul(p.extract(descriptor, OFFSET), step))
            size = p.choose(runs, bytes_touched(element, p), 0)
            p.tell("sweep", p.ask("find", aligned), first, size, len(dims), extents, how | p.hazards, p.place)
    p.swept.add(op.loc)


@PATTERNS.on(check.LiveOp)
def _live(op: check.LiveOp, p: Probe) -> None:
    p.tell("live", p.number(p.extract(_ranked(op.memref, 0, p), ALIGNED)), p.place, p.who)
    if p.hazards & Access.STREAMED and not p.on_device:
        _read_view(op.memref, p)


def _read_view(memref: Value, p: Probe) -> None:
    type, descriptor = memref.type, _descriptor(memref)
    assert isinstance(type, AnyMemRefType)
    rank: Number
    if isinstance(type, MemRefType):
        rank, address = type.rank, p.stack_slot(descriptor.type)
        p.store(descriptor, address)
    else:
        rank, address = p.extract(descriptor, RANK), p.extract(descriptor, RANKED)
    width = bit_width(p.extract(_ranked(memref, 0, p), OFFSET).type)
    p.tell("read_view", p.number(address), rank, width, p.size_of(TypeConverter(width).convert(type.element)), p.place)


@PATTERNS.on(check.BeginOp)
def _begin(op: check.BeginOp, p: Probe) -> None:
    for token in op.dependencies:
        p.tell("depend", _lowered(token))
    p.tell("begin", p.place)


@PATTERNS.on(check.EndOp)
def _end(op: check.EndOp, p: Probe) -> None:
    op.token.replace_uses(p.value(CastOp, (p.ask("end"),), op.token.type))


@PATTERNS.on(check.WaitOp)
def _wait(op: check.WaitOp, p: Probe) -> None:
    for token in op.dependencies:
        p.tell("wait", _lowered(token))


@PATTERNS.on(llvm.SDivOp, llvm.UDivOp, llvm.SRemOp, llvm.URemOp)
def _division(op: llvm.SDivOp, p: Probe) -> None:
    dividend, divisor = op.operands
    if divisor.constant_int:
        return
    is_zero = p.reduced("or", p.compare("eq", divisor, p.value(llvm.ZeroOp, (), divisor.type)))
    scalar = scalar_of(dividend.type)
    if scalar is dividend.type and isinstance(scalar, IntegerType) and scalar.width <= I64.width:
        p.fail_if([is_zero], Failure.DIVISION, dividend)
    else:
        p.fail_if([is_zero], Failure.WIDE_DIVISION)
