"""linalg to loops: sequential, affine or parallel."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from itertools import groupby
from typing import ClassVar, TypeAlias

from lowerdeck.analysis.aliasing import Aliasing
from lowerdeck.dialects import affine, arith, linalg, memref, scf
from lowerdeck.dialects.affine.roles import Role, Roles
from lowerdeck.dialects.linalg.structured import PARALLEL
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import AffineConstant, AffineMap, AffineSymbol
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX, MemRefType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.linalg import decompose, interchange
from lowerdeck.passes.linalg.generalize import STRUCTURED_OPS
from lowerdeck.passes.loops.affine_arithmetic import IndexRewriter
from lowerdeck.passes.loops.lower_affine import lower_misplaced_affine_ops
from lowerdeck.passes.transforms.affine_rules import hide_forbidden_operands
from lowerdeck.rewrite.walk import Replacement, Rewriter

MAX_DEPTH = 200  # of the loops that are made, with the regions around them

Box: TypeAlias = Mapping[int, tuple[Mixed, Mixed]]
"""The start and the end of those loops of an op that are to run only in part."""


class _NestRewriter(IndexRewriter):
    def __init__(self, root: Operation, symbols: SymbolTables) -> None:
        super().__init__(root, symbols)
        self.aliasing = Aliasing()
        self.box: Box = {}


class _Nest:
    """Builds one op's loops out of scf.for. Each loop that it opens becomes the insertion point."""

    def __init__(self, op: linalg.Structured, builder: _NestRewriter, sizes: Sequence[Mixed]) -> None:
        self.op, self.builder, self.sizes = op, builder, sizes
        self.positions: dict[int, Value] = {}

    def lower(self) -> None:
        op, builder = self.op, self.builder
        schedule = interchange.faster_schedule(op, self.sizes)
        if schedule is None:
            self.build(op.body)
            return
        faster = _InterchangedNest(op, builder, self.sizes, schedule)
        tests = interchange.conditions(op, self.sizes[schedule.row], builder, builder.aliasing)
        if not tests:
            faster.build(op.body)
            return
        condition = reduce(lambda lhs, rhs: builder.like(arith.AndIOp, lhs, rhs), tests)
        choice = builder.insert(scf.IfOp.on(builder.loc, condition))
        self.enter(choice.then_region, scf.YieldOp)
        faster.build(Cloner().region(op.body))
        self.enter(choice.else_region, scf.YieldOp)
        self.build(op.body)

    def build(self, body: Region) -> None:
        """Uses the body up."""
        op, builder, block = self.op, self.builder, body.entry
        self.open_all()
        positions = [self.positions[loop] for loop in range(len(self.sizes))]
        maps = op.maps()
        for operand, map, element in zip(op.operands, maps, block.args, strict=True):
            if element.uses:
                is_buffer = isinstance(operand.type, MemRefType)
                element.replace_uses(self.load(operand, map, positions) if is_buffer else operand)
        for inner in block.ops:
            if isinstance(inner, linalg.IndexOp):
                inner.replace((positions[inner.dim],))
        end = block.terminator
        block.move_ops(builder.block, builder.before)
        for value, output, map in zip(end.operands, op.outs, maps[op.input_count :], strict=True):
            self.store(value, output, map, positions)
        end.erase()

    def enter(self, region: Region, terminator: type[Operation]) -> None:
        end = terminator(self.builder.loc)
        region.entry.insert(end)
        self.builder.move_to(region.entry, end)

    def count_to(self, size: Mixed, step: int = 1, start: Mixed = 0) -> Value:
        index = self.builder.index
        made = self.builder.insert(scf.ForOp.over(self.builder.loc, index(start), index(size), index(step)))
        self.enter(made.body, scf.YieldOp)
        return made.induction_variable

    def open(self, loops: Sequence[int]) -> None:
        for loop in loops:
            start, end = self.builder.box.get(loop, (0, self.sizes[loop]))
            self.positions[loop] = self.count_to(end, start=start)

    def open_all(self) -> None:
        self.open(range(len(self.sizes)))

    def subscripts(self, map: AffineMap, positions: Sequence[Value]) -> list[Value]:
        return [self.builder.index(item) for item in self.builder.evaluate(self.op, map.results, map.dims, positions)]

    def load(self, buffer: Value, map: AffineMap, positions: Sequence[Value]) -> Value:
        return self.builder.build(memref.LoadOp, memref=buffer, indices=self.subscripts(map, positions)).result

    def store(self, value: Value, buffer: Value, map: AffineMap, positions: Sequence[Value]) -> None:
        self.builder.build(memref.StoreOp, value=value, memref=buffer, indices=self.subscripts(map, positions))


class _InterchangedNest(_Nest):
    """The loop along the output's rows goes innermost."""

    def __init__(
        self, op: linalg.Structured, builder: _NestRewriter, sizes: Sequence[Mixed], schedule: interchange.Schedule
    ) -> None:
        super().__init__(op, builder, sizes)
        self.row, self.tile = schedule
        self.local: tuple[Value, Value] | None = None  # the buffer that stands in for the output, and the place in it

    def open_all(self) -> None:
        builder, row, tile = self.builder, self.row, self.tile
        others = [loop for loop in range(len(self.sizes)) if loop != row]
        if tile is None:
            self.open([*others, row])
            return
        (output,), kept = self.op.outs, self.op.maps()[-1].projected_dims or ()
        self.open([loop for loop in others if loop in kept])
        start = 0 if tile == self.sizes[row] else self.count_to(self.sizes[row], tile)
        local = _stack_buffer(self.op, MemRefType((tile,), output.type_as(MemRefType).element))

        def along_tile() -> Value:
            place = self.count_to(tile)
            self.positions[row] = builder.index(builder.add(start, place))
            return place

        def copy_tile(*, is_back: bool) -> None:
            with builder.at(builder.block, builder.before):
                ends = [(local, [along_tile()]), (output, [self.positions[loop] for loop in kept])]
                (source, read_at), (target, written_at) = ends if is_back else reversed(ends)
                element = builder.build(memref.LoadOp, memref=source, indices=read_at).result
                builder.build(memref.StoreOp, value=element, memref=target, indices=written_at)

        copy_tile(is_back=False)
        copy_tile(is_back=True)
        assert builder.before is not None
        builder.move_to(builder.block, builder.before.prev)  # between the two copies
        self.open([loop for loop in others if loop not in kept])
        self.local = local, along_tile()

    def load(self, buffer: Value, map: AffineMap, positions: Sequence[Value]) -> Value:
        return super().load(*self._redirected(buffer, map, positions))

    def store(self, value: Value, buffer: Value, map: AffineMap, positions: Sequence[Value]) -> None:
        super().store(value, *self._redirected(buffer, map, positions))

    def _redirected(
        self, buffer: Value, map: AffineMap, positions: Sequence[Value]
    ) -> tuple[Value, AffineMap, Sequence[Value]]:
        if self.local is None or buffer is not self.op.outs[0]:
            return buffer, map, positions
        return self.local[0], AffineMap.identity(1), self.local[1:]


def _stack_buffer(user: Operation, type: MemRefType) -> Value:
    """A stack buffer, allocated once for all iterations of the sequential loops around `user`."""
    outermost = user
    for parent in user.ancestors():
        if parent.is_isolated or (parent.is_allocation_scope and not isinstance(parent, scf.ForOp | affine.ForOp)):
            break
        outermost = parent
    assert outermost.parent is not None and outermost.parent.parent is not None
    entry = outermost.parent.parent.entry
    op = memref.AllocaOp(user.loc, (), (type,), segments=(0, 0))
    entry.insert(op, entry.first)
    return op.results[0]


class _NestInOrder(_Nest):
    def lower(self) -> None:
        self.build(self.op.body)


class _ParallelNest(_NestInOrder):
    def open(self, loops: Sequence[int]) -> None:
        index = self.builder.index
        for iterator, run in groupby(loops, self.op.iterators().__getitem__):
            group = list(run)
            if iterator != PARALLEL:
                super().open(group)
                continue
            made = self.builder.build(
                scf.ParallelOp,
                lower_bound=[index(0)] * len(group),
                upper_bound=[index(self.sizes[loop]) for loop in group],
                step=[index(1)] * len(group),
                body=Region(Block([INDEX] * len(group))),
            )
            self.positions.update(zip(group, made.body.entry.args, strict=True))
            self.enter(made.body, scf.ReduceOp)


class _AffineNest(_Nest):
    def lower(self) -> None:
        roles = Roles()
        if all(isinstance(size, int) or roles.of(size, self.op) is Role.SYMBOL for size in self.sizes):
            self.build(self.op.body)
        else:  # a size that changes inside the function cannot bound an affine loop
            _Nest(self.op, self.builder, self.sizes).lower()

    def open(self, loops: Sequence[int]) -> None:
        for loop in loops:
            size = self.sizes[loop]
            bound, symbols = (AffineConstant(size), ()) if isinstance(size, int) else (AffineSymbol(0), (size,))
            made = self.builder.build(
                affine.ForOp,
                lower_bound_map=AffineMap(0, 0, (AffineConstant(0),)),
                upper_bound_map=AffineMap(0, len(symbols), (bound,)),
                upper_bound_operands=symbols,
                step=1,
                body=Region(Block([INDEX])),
            )
            self.positions[loop] = made.body.entry.args[0]
            self.enter(made.body, affine.YieldOp)

    def load(self, buffer: Value, map: AffineMap, positions: Sequence[Value]) -> Value:
        return self.builder.build(affine.LoadOp, memref=buffer, map=map, indices=positions).result

    def store(self, value: Value, buffer: Value, map: AffineMap, positions: Sequence[Value]) -> None:
        self.builder.build(affine.StoreOp, value=value, memref=buffer, map=map, indices=positions)


def _size(axis: linalg.Axis, builder: IndexRewriter) -> Mixed:
    if axis.size is not None:
        return axis.size
    return builder.value(memref.DimOp, (axis.array, builder.index(axis.dimension)), INDEX)


def loop_sizes(op: linalg.Structured, builder: IndexRewriter) -> list[Mixed]:
    return [_size(axis, builder) for axis in linalg.shape_rules(op).loops]


def lower_to_loops(
    root: Operation,
    symbols: SymbolTables,
    only: Collection[Operation] | None = None,
    nest: type[_Nest] = _Nest,
    boxes: Mapping[Operation, Box] | None = None,
) -> None:
    """Lowers the structured ops in `root`, or those of them in `only`."""
    chosen, uses_indices = None if only is None else set(only), False

    def lower(op: linalg.Structured, builder: _NestRewriter) -> Replacement:
        nonlocal uses_indices
        if chosen is not None and op not in chosen:
            return None
        uses_indices |= any(isinstance(inner, linalg.IndexOp) for inner in op.body.entry.ops)
        if op.results:
            return None  # it waits for bufferization
        sizes, builder.box = loop_sizes(op, builder), boxes.get(op, {}) if boxes else {}
        if len(sizes) + sum(1 for _ in op.ancestors()) > MAX_DEPTH:
            raise LimitExceeded(f"the loops of '{op.name}' pass the nesting limit of {MAX_DEPTH} levels", op.loc)
        nest(op, builder, sizes).lower()
        return ()

    _NestRewriter(root, symbols).apply(dict.fromkeys(STRUCTURED_OPS, lower))
    if uses_indices:  # a linalg.index is an affine symbol, and a loop's variable is not
        lower_misplaced_affine_ops(root, symbols)
    hide_forbidden_operands(root)


def lower_boxes_in_order(root: Operation, symbols: SymbolTables, boxes: Mapping[Operation, Box]) -> None:
    """Lowers these ops, each to the part of its loops that its box gives, in their order."""
    lower_to_loops(root, symbols, boxes, _NestInOrder, boxes)


def lower_in_order(op: linalg.Structured, symbols: SymbolTables) -> list[scf.ForOp]:
    """Lowers one op on buffers to one scf.for for each of its loops, in their order. Returns those."""
    depth, block, following = len(op.iterators()), op.parent, op.next
    assert block is not None and block.parent_op is not None
    lower_to_loops(block.parent_op, symbols, [op], _NestInOrder)
    nest = block.last if following is None else following.prev
    return [loop for loop in nest.walk() if isinstance(loop, scf.ForOp)][:depth] if nest else []


def _decompose_on_buffers(op: linalg.SoftmaxOp, builder: Rewriter) -> Replacement:
    return None if op.results else decompose.PATTERNS[linalg.SoftmaxOp](op, builder)


class _ToLoops(Pass):
    nest: ClassVar[type[_Nest]]

    def run(self, root: Operation, context: Context) -> None:
        Rewriter(root, context.symbols).apply({linalg.SoftmaxOp: _decompose_on_buffers})
        lower_to_loops(root, context.symbols, nest=self.nest)

    def lowers(self) -> Collection[type[Operation]]:
        return [*STRUCTURED_OPS, linalg.IndexOp, linalg.YieldOp, linalg.SoftmaxOp]


class ConvertLinalgToLoops(_ToLoops, name="convert-linalg-to-loops"):
    """Lowers linalg ops on memrefs to nests of scf.for."""

    nest = _Nest


class ConvertLinalgToAffineLoops(_ToLoops, name="convert-linalg-to-affine-loops"):
    """Lowers linalg ops on memrefs to nests of affine.for."""

    nest = _AffineNest


class ConvertLinalgToParallelLoops(_ToLoops, name="convert-linalg-to-parallel-loops"):
    """Lowers linalg ops on memrefs to scf.parallel, with scf.for for the reductions."""

    nest = _ParallelNest
