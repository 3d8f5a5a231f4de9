"""linalg to loops: sequential, affine or parallel."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce
from itertools import groupby
from typing import ClassVar

from lowerdeck.dialects import affine, arith, linalg, memref, scf
from lowerdeck.dialects.affine.roles import Role, Roles
from lowerdeck.dialects.linalg.structured import PARALLEL
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import AffineConstant, AffineMap, AffineSymbol
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.rewriter import Replacement
from lowerdeck.ir.types import INDEX, MemRefType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.expand.affine_arithmetic import IndexRewriter
from lowerdeck.passes.linalg import interchange
from lowerdeck.passes.linalg.generalize import STRUCTURED_OPS
from lowerdeck.passes.transforms.affine_rules import hide_dimensions_used_as_symbols

MAX_DEPTH = 200  # of the loops that are made, with the regions around them


class _Nest:
    """Builds one op's loops out of scf.for. Each loop that it opens becomes the insertion point."""

    def __init__(self, op: linalg.Structured, builder: IndexRewriter, sizes: Sequence[Mixed]) -> None:
        self.op, self.builder, self.sizes = op, builder, sizes
        self.positions: dict[int, Value] = {}

    def lower(self) -> None:
        own_order = range(len(self.sizes))
        order = interchange.faster_order(self.op, self.sizes)
        tests = [] if order is None else interchange.conditions(self.op, self.sizes[order[-1]], self.builder)
        if order is None or not tests:
            self.build(order or own_order, self.op.body)
            return
        builder = self.builder
        condition = reduce(lambda lhs, rhs: builder.like(arith.AndIOp, lhs, rhs), tests)
        choice = builder.insert(scf.IfOp.on(builder.loc, condition))
        self.enter(choice.then_region, scf.YieldOp)
        self.build(order, Cloner().region(self.op.body))
        self.enter(choice.else_region, scf.YieldOp)
        self.build(own_order, self.op.body)

    def build(self, order: Sequence[int], body: Region) -> None:
        """Uses the body up."""
        op, builder, block = self.op, self.builder, body.entry
        self.open(order)
        positions = [self.positions[loop] for loop in range(len(order))]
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

    def open(self, loops: Sequence[int]) -> None:
        index = self.builder.index
        for loop in loops:
            made = self.builder.insert(scf.ForOp.over(self.builder.loc, index(0), index(self.sizes[loop]), index(1)))
            self.positions[loop] = made.induction_variable
            self.enter(made.body, scf.YieldOp)

    def subscripts(self, map: AffineMap, positions: Sequence[Value]) -> list[Value]:
        return [self.builder.index(item) for item in self.builder.evaluate(self.op, map.results, map.dims, positions)]

    def load(self, buffer: Value, map: AffineMap, positions: Sequence[Value]) -> Value:
        return self.builder.build(memref.LoadOp, memref=buffer, indices=self.subscripts(map, positions)).result

    def store(self, value: Value, buffer: Value, map: AffineMap, positions: Sequence[Value]) -> None:
        self.builder.build(memref.StoreOp, value=value, memref=buffer, indices=self.subscripts(map, positions))


class _ParallelNest(_Nest):
    def lower(self) -> None:
        self.build(range(len(self.sizes)), self.op.body)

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
            self.build(range(len(self.sizes)), self.op.body)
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
    return builder.value(memref.DimOp, (axis.memref, builder.index(axis.dimension)), INDEX)


class _ToLoops(Pass):
    nest: ClassVar[type[_Nest]]

    def run(self, root: Operation, context: Context) -> None:
        IndexRewriter(root, context.symbols).apply(dict.fromkeys(STRUCTURED_OPS, self._lower))

    def lowers(self) -> Collection[type[Operation]]:
        return [*STRUCTURED_OPS, linalg.IndexOp, linalg.YieldOp]

    def _lower(self, op: linalg.Structured, builder: IndexRewriter) -> Replacement:
        sizes = [_size(axis, builder) for axis in linalg.shape_rules(op).loops]
        if len(sizes) + sum(1 for _ in op.ancestors()) > MAX_DEPTH:
            raise LimitExceeded(f"the loops of '{op.name}' pass the nesting limit of {MAX_DEPTH} levels", op.loc)
        self.nest(op, builder, sizes).lower()
        return ()


_SEQUENTIAL_OPS = (
    *("arith", "scf.for", "scf.if", "scf.yield", "memref.dim", "memref.load", "memref.store"),
    *("memref.extract_aligned_pointer_as_index", "memref.extract_strided_metadata"),
)


class ConvertLinalgToLoops(_ToLoops, name="convert-linalg-to-loops"):
    """Lowers linalg ops on memrefs to nests of scf.for."""

    nest = _Nest
    introduces = _SEQUENTIAL_OPS


class ConvertLinalgToAffineLoops(_ToLoops, name="convert-linalg-to-affine-loops"):
    """Lowers linalg ops on memrefs to nests of affine.for."""

    nest = _AffineNest
    introduces = (*_SEQUENTIAL_OPS, "affine.for", "affine.yield", "affine.load", "affine.store")

    def run(self, root: Operation, context: Context) -> None:
        super().run(root, context)
        hide_dimensions_used_as_symbols(root)  # a linalg.index may stand for a symbol; a loop's variable may not


class ConvertLinalgToParallelLoops(_ToLoops, name="convert-linalg-to-parallel-loops"):
    """Lowers linalg ops on memrefs to scf.parallel, with scf.for for the reductions."""

    nest = _ParallelNest
    introduces = (*_SEQUENTIAL_OPS, "scf.parallel", "scf.reduce")
