"""generate-runtime-verification: a cf.assert ahead of each op that has a precondition, with upstream's message.

Unlike insert-checks, it needs no checker at run time, and it takes tensors too. It finds less: see docs/checks.md.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

from lowerdeck.dialects import affine, arith, cf, linalg, memref, tensor
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor.building import as_index
from lowerdeck.ir.affine import AffineExpr, AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.layouts import StridedLayout
from lowerdeck.ir.operation import Operation, Region, Value
from lowerdeck.ir.types import INDEX, AnyMemRefType, MemRefType, TensorType
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.syntax.printer import Printer, PrintOptions

Conditions = Iterator[tuple[Value, str]]  # what must hold, and what to say if it does not


class _Sizes(Builder):
    """Arithmetic on the sizes of memrefs and tensors."""

    def arithmetic(self, definition: type[Operation], lhs: Mixed, rhs: Mixed) -> Value:
        return self.like(definition, as_index(self, lhs), as_index(self, rhs))

    def test(self, predicate: str, lhs: Mixed, rhs: Mixed) -> Value:
        return arith.compare(self, predicate, as_index(self, lhs), as_index(self, rhs))

    def all_of(self, conditions: Sequence[Value]) -> Value:
        return reduce(lambda lhs, rhs: self.like(arith.AndIOp, lhs, rhs), conditions)

    def any_of(self, conditions: Sequence[Value]) -> Value:
        return reduce(lambda lhs, rhs: self.like(arith.OrIOp, lhs, rhs), conditions)

    def rank(self, array: Value) -> Mixed:
        if (shape := _shape(array)) is not None:
            return len(shape)
        return self.value(memref.RankOp if isinstance(array.type, AnyMemRefType) else tensor.RankOp, (array,), INDEX)

    def size(self, array: Value, dimension: int) -> Mixed:
        if (shape := _shape(array)) is not None and (static := shape[dimension]) is not None:
            return static
        query = memref.DimOp if isinstance(array.type, AnyMemRefType) else tensor.DimOp
        return self.value(query, (array, as_index(self, dimension)), INDEX)


def _shape(array: Value) -> Sequence[int | None] | None:
    return array.type.shape if isinstance(array.type, MemRefType | TensorType) else None


def _in_bounds(array: Value, indices: Sequence[Value], b: _Sizes) -> Conditions:
    if indices:  # Read as unsigned, a negative index is too large.
        yield (
            b.all_of([b.test("ult", at, b.size(array, dim)) for dim, at in enumerate(indices)]),
            "out-of-bounds access",
        )


def _buffer_access(op: memref.LoadOp, b: _Sizes) -> Conditions:
    return _in_bounds(op.buffer.value, op.index_operands, b)


def _dim(op: memref.DimOp | tensor.DimOp, b: _Sizes) -> Conditions:
    array, index = op.operands
    yield b.test("ult", index, b.rank(array)), "index is out of bounds"


def _cast(op: memref.CastOp | tensor.CastOp, b: _Sizes) -> Conditions:
    source, target = op.operands[0], op.results[0].type
    if (shape := _shape(op.results[0])) is None:
        return
    if _shape(source) is None:
        yield b.test("eq", b.rank(source), len(shape)), "rank mismatch"
    for dim, due in enumerate(shape):
        if due is not None and isinstance(size := b.size(source, dim), Value):
            yield b.test("eq", size, due), f"size mismatch of dim {dim}"
    if isinstance(target, MemRefType) and target.strided is not None and _is_strided(source):
        unknown = (None,) * len(shape)
        general = MemRefType(unknown, target.element, StridedLayout(unknown, None), target.space)
        query = memref.ExtractStridedMetadataOp
        parts = b.insert(query(b.loc, [b.value(memref.CastOp, (source,), general)], query.part_types(general))).results
        if target.strided.offset is not None:
            yield b.test("eq", parts[1], target.strided.offset), "offset mismatch"
        for dim, due in enumerate(target.strided.strides):
            if due is not None:
                yield b.test("eq", parts[2 + len(shape) + dim], due), f"stride mismatch of dim {dim}"


def _is_strided(buffer: Value) -> bool:
    return not isinstance(buffer.type, MemRefType) or buffer.type.strided is not None


def _copy(op: memref.CopyOp, b: _Sizes) -> Conditions:
    if (shape := _shape(op.source)) is not None and _shape(op.target) is not None:
        for dim in range(len(shape)):
            sizes = b.size(op.source, dim), b.size(op.target, dim)
            if any(isinstance(size, Value) for size in sizes):
                yield b.test("eq", *sizes), f"size of {dim}-th source/target dim does not match"


def _slice(op: memref.SubViewOp | tensor.ExtractSliceOp, b: _Sizes) -> Conditions:
    """An empty slice may start at the end."""
    for dim, (first, count, stride) in enumerate(zip(op.mixed_offsets, op.mixed_sizes, op.mixed_strides, strict=True)):
        size = b.size(op.source, dim)
        is_at_end = b.all_of([b.test("eq", count, 0), b.test("eq", first, size)])
        yield b.any_of([b.test("ult", first, size), is_at_end]), f"offset {dim} is out-of-bounds"
        last = b.arithmetic(
            arith.AddIOp, first, b.arithmetic(arith.MulIOp, b.arithmetic(arith.SubIOp, count, 1), stride)
        )
        message = f"{op.name.partition('.')[2]} runs out-of-bounds along dimension {dim}"
        yield b.any_of([b.test("sle", count, 0), b.test("ult", last, size)]), message


def _expand(op: memref.ExpandShapeOp, b: _Sizes) -> Conditions:
    shape = op.result.type_as(MemRefType).shape
    for dim, group in enumerate(op.reassociation):
        size, factor = b.size(op.source, dim), math.prod(each for at in group if (each := shape[at]) is not None)
        if isinstance(size, Value):
            remainder = b.arithmetic(arith.RemSIOp, size, factor) if factor else size
            yield b.test("eq", remainder, 0), "static result dims in reassoc group do not divide src dim evenly"


def _aligned(op: memref.AssumeAlignmentOp, b: _Sizes) -> Conditions:
    address = b.value(memref.ExtractAlignedPointerAsIndexOp, (op.memref,), INDEX)
    yield (
        b.test("eq", b.arithmetic(arith.RemUIOp, address, op.alignment), 0),
        f"memref is not aligned to {op.alignment}",
    )


def _structured(op: linalg.Structured, b: _Sizes) -> Conditions:
    """Judges each subscript at the first and the last iteration. Nothing is required if there is no iteration."""
    rules = linalg.shape_rules(op)
    trips = [b.size(axis.array, axis.dimension) for axis in rules.loops]
    idle = [b.test("sle", count, 0) for count in trips]
    loop_of = {axis: loop for loop, axis in rules.equal}
    subscripts = dict(rules.covering)
    ends: list[list[Mixed]] = [[0] * len(trips), [b.arithmetic(arith.SubIOp, count, 1) for count in trips]]
    for axis in sorted([*loop_of, *subscripts], key=lambda axis: axis[:2]):
        size = b.size(axis.array, axis.dimension)
        place = f"dimension #{axis.dimension} of input/output operand #{axis.operand}"
        if axis in loop_of:
            fits = b.test("eq", size, trips[rules.loops.index(loop_of[axis])])
        else:
            reached = [_subscript(subscripts[axis], end, b) for end in ends]
            is_positive = b.all_of([b.test("sge", index, 0) for index in reached])
            yield b.any_of([*idle, is_positive]), f"unexpected negative result on {place}"
            fits = b.all_of([b.test("slt", index, size) for index in reached])
        yield b.any_of([*idle, fits]), f"{place} is incompatible with inferred dimension size"


def _subscript(subscript: AffineExpr, position: Sequence[Mixed], b: _Sizes) -> Value:
    inputs = [as_index(b, each) for each in position]
    return b.build(affine.ApplyOp, map=AffineMap(len(inputs), 0, (subscript,)), inputs=inputs).result


_CONDITIONS: dict[type[Operation], Callable[[Any, _Sizes], Conditions]] = {
    **dict.fromkeys((memref.LoadOp, memref.StoreOp, memref.AtomicRMWOp, memref.GenericAtomicRMWOp), _buffer_access),
    **dict.fromkeys((memref.DimOp, tensor.DimOp), _dim),
    **dict.fromkeys((memref.CastOp, tensor.CastOp), _cast),
    **dict.fromkeys((memref.SubViewOp, tensor.ExtractSliceOp), _slice),
    tensor.ExtractOp: lambda op, b: _in_bounds(op.tensor, op.indices, b),
    tensor.InsertOp: lambda op, b: _in_bounds(op.dest, op.indices, b),
    linalg.Structured: _structured,
    memref.CopyOp: _copy,
    memref.ExpandShapeOp: _expand,
    memref.AssumeAlignmentOp: _aligned,
}


class _OneLinePrinter(Printer):
    def region(self, region: Region, *, arguments: bool = True, elide_terminator: bool = False) -> str:
        return "{...}"

    def attribute(self, attr: Attribute) -> str:
        return attr.text


class GenerateRuntimeVerification(Pass, name="generate-runtime-verification"):
    """Asserts the preconditions of memref, tensor and linalg ops."""

    verbose_level: int = option(default=1, help="1 quotes the op in each message; 0 gives its location alone")

    def run(self, root: Operation, context: Context) -> None:
        if self.verbose_level not in (0, 1):
            raise CompileError("invalid_option", f"verbose-level must be 0 or 1, not {self.verbose_level}")
        printer = _OneLinePrinter(root, PrintOptions())
        for op in root.walk():
            conditions = _CONDITIONS.get(linalg.Structured if isinstance(op, linalg.Structured) else type(op))
            # The region of an atomic may hold no op with effects.
            if conditions is None or op.enclosing(memref.GenericAtomicRMWOp):
                continue
            assert op.parent is not None
            builder, quoted = _Sizes(op.loc, op.parent, op), f"{printer.operation(op)}\n" * self.verbose_level
            where = op.loc.annotation or 'loc("<stdin>":{}:{})'.format(*op.loc.position)
            for condition, complaint in conditions(op, builder):
                message = f"ERROR: Runtime op verification failed\n{quoted}^ {complaint}\nLocation: {where}"
                builder.build(cf.AssertOp, condition=condition, message=message)
