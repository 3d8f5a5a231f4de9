"""Spreads scf.forall on buffers over the blocks or the threads of a gpu.launch.

Each processor strides over the iterations, so any launch size is right. The ops around a loop must still take effect
once: with more blocks they may only compute, and with more threads the first one runs them, between barriers.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

from lowerdeck.analysis.effects import is_pure
from lowerdeck.dialects import arith, gpu, scf
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.interfaces import RegionBranch
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Use, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.gpu.loops import MAX_THREADS, SIZE_LIMITS
from lowerdeck.passes.loops.affine_arithmetic import IndexRewriter
from lowerdeck.passes.refusal import Refusal, Unwise
from lowerdeck.rewrite.inlining import splice

_PROCESSOR = re.compile(r"#gpu\.(block|thread)<(?:([xyz])|linear_dim_(\d))>")
_FIRST_SLOT = {"block": 0, "thread": 3}  # among a launch's ids, and among its sizes


def _is_mapped_to(op: Operation, level: str) -> bool:
    mapping = op.mapping.items if isinstance(op, scf.ForallOp) and op.mapping is not None else ()
    return any(item.text.startswith(f"#gpu.{level}<") for item in mapping)


def _axes(loop: scf.ForallOp, level: str) -> tuple[list[int], bool]:
    """The axis of each dimension, and whether those are digits of one linear id."""
    if loop.results:
        raise Refusal("the scf.forall has shared tensors; bufferize it first")
    items = loop.mapping.items if loop.mapping is not None else ()
    matches = [match for item in items if (match := _PROCESSOR.fullmatch(item.text)) and match[1] == level]
    axes = ["xyz".index(match[2]) if match[2] else int(match[3]) for match in matches]
    kinds = {match[2] is None for match in matches}
    if len(kinds) != 1 or not len(items) == len(set(axes)) == loop.rank:
        raise Refusal(f"the scf.forall needs a different #gpu.{level} for each dimension: all linear, or none")
    return axes, kinds.pop()


def _check_sizes(sizes: Sequence[int], level: str) -> None:
    limits = SIZE_LIMITS[_FIRST_SLOT[level] :][:3]
    if len(sizes) != 3 or not all(0 < size <= limit for size, limit in zip(sizes, limits, strict=True)):
        raise Refusal(f"it needs three {level} counts, from 1 up to {', '.join(map(str, limits))}")
    if level == "thread" and math.prod(sizes) > MAX_THREADS:
        raise Refusal(f"a block has at most {MAX_THREADS} threads")


def _effects_around(root: Operation, loops: Sequence[Operation]) -> Iterator[Operation]:
    """The outermost ops in `root` that use memory or have another effect, and neither are nor hold one of the loops."""
    holders = {up for loop in loops for up in loop.ancestors()}
    pending = [root]
    while pending:
        for op in (op for region in pending.pop().regions for block in region.blocks for op in block.ops):
            if op in holders and isinstance(op, RegionBranch):
                pending.append(op)
            elif op in holders or not (op in loops or op.is_terminator or is_pure(op)):
                yield op


def _repeated(op: Operation, level: str) -> Unwise:
    return Unwise(f"every {level} would run an op that should run once", [Note(f"it is this '{op.name}'", op.loc)])


class _Spreader(IndexRewriter):
    def trips(self, loop: scf.ForallOp) -> list[Mixed]:
        spans = ((self.subtract(upper, lower), step) for lower, upper, step in zip(*loop.bounds, strict=True))
        return [self.clamp(self.ceildiv(span, step), 0, None) for span, step in spans]

    def clamp(self, size: Mixed, least: int, most: int | None) -> Mixed:
        if isinstance(size, int):
            return max(least, size if most is None else min(size, most))
        return self.emit(arith.MaxSIOp, size if most is None else self.emit(arith.MinSIOp, size, most), least)

    def resize(self, launch: gpu.LaunchOp, level: str, sizes: Sequence[Mixed]) -> None:
        self.move_ahead_of(launch)
        for number, size in enumerate(sizes):
            Use(launch, launch.segments[0] + _FIRST_SLOT[level] + number).set(self.index(size))

    def strided(self, first: Mixed, end: Mixed, step: Mixed) -> Mixed:
        """Moves into the loop over one processor's share, and returns its variable."""
        if isinstance(end, int) and end == step:
            return first
        loop = self.insert(scf.ForOp.over(self.loc, self.index(first), self.index(end), self.index(step)))
        loop.body.entry.insert(scf.YieldOp(self.loc))
        self.move_to(loop.body.entry, loop.body.entry.last)
        return loop.induction_variable

    def spread(self, loop: scf.ForallOp, launch: gpu.LaunchOp, level: str) -> None:
        self.move_ahead_of(loop)
        (axes, is_linear), trips = _axes(loop, level), self.trips(loop)
        ids, sizes = self.processors(launch, level)
        positions: dict[int, Mixed] = {}
        if is_linear:
            total, count = self.product(trips), self.product(sizes)
            rest = self.strided(self.linear_id(ids, sizes), total, count)
            for axis, size in sorted(zip(axes, trips, strict=True), key=lambda pair: pair[0]):
                base = self.clamp(size, 1, None)
                positions[axis], rest = self.mod(rest, base), self.floordiv(rest, base)
        else:
            by_axis = dict(zip(axes, trips, strict=True))
            positions = {axis: self.strided(ids[axis], by_axis.get(axis, 1), sizes[axis]) for axis in (2, 1, 0)}
        lowers, _, steps = loop.bounds
        body, values = loop.body.entry, zip(axes, lowers, steps, strict=True)
        variables = [self.add(lower, self.multiply(positions[axis], step)) for axis, lower, step in values]
        splice(body, list(map(self.index, variables)), self.block, self.before)
        loop.erase()

    def processors(self, launch: gpu.LaunchOp, level: str) -> tuple[Sequence[Value], list[Mixed]]:
        """The ids and the counts along x, y and z."""
        first, arguments = _FIRST_SLOT[level], launch.body.entry.args
        sizes: list[Mixed] = [
            launch.sizes[slot].constant_int or arguments[6 + slot] for slot in range(first, first + 3)
        ]
        return arguments[first : first + 3], sizes

    def linear_id(self, ids: Sequence[Value], sizes: Sequence[Mixed]) -> Mixed:
        return self.add(ids[0], self.multiply(self.add(ids[1], self.multiply(ids[2], sizes[1])), sizes[0]))

    def on_first_thread(self, op: Operation, launch: gpu.LaunchOp) -> None:
        self.move_ahead_of(op)
        self.insert(gpu.BarrierOp(self.loc))
        self.move_ahead_of(barrier := self.insert(gpu.BarrierOp(self.loc)))
        guard = Block()
        number = self.index(self.linear_id(*self.processors(launch, "thread")))
        is_first = arith.compare(self, "eq", number, self.index(0))
        self.insert(scf.IfOp(barrier.loc, (is_first,), (), {}, (Region(guard), Region())))
        op.detach()
        guard.insert(op)
        guard.insert(scf.YieldOp(self.loc))


def map_to_blocks(
    root: Operation, launch: gpu.LaunchOp | None, grid: Sequence[int], symbols: SymbolTables
) -> gpu.LaunchOp:
    """Takes the one outermost scf.forall in `root`. With no `grid`, each iteration gets a block if a GPU allows it."""
    found = [op for op in root.walk() if isinstance(op, scf.ForallOp)]
    loops = [loop for loop in found if not any(up in found for up in loop.ancestors())]
    if len(loops) != 1:
        raise Refusal(f"it needs one outermost scf.forall, and there are {len(loops)}")
    (loop,), builder = loops, _Spreader(root, symbols)
    axes, is_linear = _axes(loop, "block")
    if grid:
        _check_sizes(grid, "block")
    if launch is None and (loop.enclosing(gpu.LaunchOp) or loop.enclosing(gpu.ModuleOp)):
        raise Refusal("the scf.forall is in a kernel already")
    if launch is not None and not grid and not all(isinstance(item, int) for each in loop.bounds for item in each):
        raise Refusal("the scf.forall has dynamic bounds, so it needs grid_dims")
    if launch is not None and (other := next(_effects_around(launch, loops), None)) is not None:
        raise _repeated(other, "block")
    if launch is not None and loop.parent is not launch.body.entry:
        raise Unwise("the scf.forall is inside another op, and blocks cannot wait for each other")
    builder.move_ahead_of(launch or loop)
    sizes: list[Mixed] = list(grid) or [1] * 3
    for axis, trips in zip(axes, builder.trips(loop), strict=True) if not grid else ():
        slot = 0 if is_linear else axis
        sizes[slot] = builder.clamp(builder.multiply(sizes[slot], trips), 1, SIZE_LIMITS[slot])
    if launch is None:
        body = Block([INDEX] * 12)
        launch = builder.insert(gpu.LaunchOp.over(loop.loc, [builder.index(1)] * 6, body=Region(body)))
        loop.detach()
        body.insert(loop)
        body.insert(gpu.TerminatorOp(loop.loc))
    builder.resize(launch, "block", sizes)
    builder.spread(loop, launch, "block")
    return launch


def map_to_threads(launch: gpu.LaunchOp, sizes: Sequence[int], symbols: SymbolTables, *, waits: bool = True) -> None:
    """With `waits`, a barrier follows each loop. A loop inside a mapped one stays as it is."""
    _check_sizes(sizes, "thread")
    mapped = {op: None for op in launch.walk() if isinstance(op, scf.ForallOp) and _is_mapped_to(op, "thread")}
    loops = [loop for loop in mapped if mapped.keys().isdisjoint(loop.ancestors())]
    for loop in loops:
        _axes(loop, "thread")
    # A launch that has several threads already was written for them.
    was_serial = all(size.constant_int == 1 for size in launch.sizes[3:]) and math.prod(sizes) > 1
    around = [op for op in _effects_around(launch, loops) if was_serial and not isinstance(op, gpu.BarrierOp)]
    reads = [op for op in around if op.effects is Effect.READ and not op.regions]
    others = [op for op in around if op not in reads]
    for op in others:
        if op.results or any(inner in mapped or isinstance(inner, gpu.BarrierOp) for inner in op.walk()):
            raise _repeated(op, "thread")
    builder = _Spreader(launch, symbols)
    builder.resize(launch, "thread", sizes)
    for op in others:
        builder.on_first_thread(op, launch)
    for loop in loops:
        builder.move_ahead_of(loop)
        if reads:  # a slow thread must not see what the loop writes
            builder.insert(gpu.BarrierOp(loop.loc))
        if waits:
            builder.move_to(builder.block, loop.next)
            builder.insert(gpu.BarrierOp(loop.loc))
        builder.spread(loop, launch, "thread")
