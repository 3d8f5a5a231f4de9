"""The passes that look for loops to fuse."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from lowerdeck.analysis.dependences import Dependences, accesses_in
from lowerdeck.dialects import affine, scf
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.loops import counted
from lowerdeck.passes.loops.fusion.adjacency import followers
from lowerdeck.passes.loops.fusion.producers import fuse_after_interchange, fuse_producer
from lowerdeck.passes.loops.fusion.siblings import fuse_siblings, fuse_under_guard, have_same_trips
from lowerdeck.passes.loops.nests import LoopT
from lowerdeck.passes.refusal import Refusal

_MAX_LOOPS_BACK = 16  # candidates for one loop
_MAX_OPS_BACK = 256
_MAX_FUSED_OPS = 1024  # a larger nest takes no more, so that a long chain takes linear time


def _blocks(root: Operation) -> Iterator[Block]:
    """Outer blocks first. The blocks inside one are looked for only once the caller has edited it."""
    pending = [root]
    while pending:
        for region in pending.pop().regions:
            for block in region.blocks:
                yield block
                pending += [op for op in reversed(block.ops) if op.regions]


def _earlier(loop: LoopT) -> Iterator[LoopT]:
    """The nearest loops of the same kind before it."""
    op, found = loop.prev, 0
    for _ in range(_MAX_OPS_BACK):
        if op is None or found == _MAX_LOOPS_BACK:
            return
        if isinstance(op, type(loop)):
            found += 1
            yield op
        op = op.prev


def _fuse_in(block: Block, kind: type[LoopT], fuse: Callable[[LoopT, LoopT], LoopT | None], context: Context) -> None:
    """Offers each loop the earlier ones, nearest first. `fuse` returns the fused loop, or None for no candidates."""
    for loop in [op for op in block.ops if isinstance(op, kind)]:
        refused: list[tuple[LoopT, Refusal]] = []
        candidates = _earlier(loop)
        while (earlier := next(candidates, None)) is not None:
            try:
                fused = fuse(earlier, loop)
            except Refusal as refusal:
                refused.append((earlier, refusal))
                continue
            if fused is not None:
                context.remark("fused", f"'{loop.name}' was fused with {_where(earlier)}", loop.loc)
                loop, candidates, refused = fused, _earlier(fused), []
                if len(fused.walk()) > _MAX_FUSED_OPS:
                    break
        for earlier, reason in refused:
            message = f"'{loop.name}' was not fused with {_where(earlier)}: {reason.reason}"
            context.remark("not_fused", message, loop.loc, reason.notes)


def _where(loop: Operation) -> str:
    return f"the loop on line {loop.loc.position.line}"


def _check_size(loop: Operation) -> None:
    if len(loop.walk()) > _MAX_FUSED_OPS:
        raise Refusal(f"that has over {_MAX_FUSED_OPS:,} ops, a fixed limit")


def _fuse_with_producer(
    producer: affine.ForOp, consumer: affine.ForOp, dependences: Dependences, tolerance: float
) -> affine.ForOp:
    """The ways that leave the simplest code come first. The last that fits the loops gives the reason to refuse."""
    followers(producer, consumer, dependences)  # each way needs this, so a refusal comes once
    ways: list[Callable[[], affine.ForOp | None]] = [
        lambda: fuse_siblings(producer, consumer, dependences),
        lambda: consumer if fuse_producer(producer, consumer, dependences, tolerance) else None,
        lambda: fuse_under_guard(producer, consumer, dependences),
        lambda: consumer if fuse_after_interchange(producer, consumer, dependences, tolerance) else None,
    ]
    refusals = []
    for way in ways:
        try:
            if (fused := way()) is not None:
                return fused
        except Refusal as refusal:
            refusals.append(refusal)
    raise refusals[-1]


class FuseAffineLoops(Pass, name="affine-loop-fusion"):
    """Fuses affine loop nests where one reads what the other writes, or both read the same buffer."""

    compute_tolerance: str = option(default="0.3", help="The share by which recomputation may raise the work.")
    maximal: bool = option(default=False, help="Fuse however much is then recomputed.")
    mode: str = option(default="greedy", choices=("greedy", "producer", "sibling"), help="Which loops to fuse.")
    ignored_options = ("fast-mem-space", "local-buf-threshold")

    def run(self, root: Operation, context: Context) -> None:
        dependences, tolerance = Dependences(context.symbols), self._tolerance()

        def buffers(loop: Operation, *, written: bool) -> set[Value]:
            accesses = [access for access in accesses_in(loop) if access.writes is written]
            return {dependences.buffers.base(access.buffer) for access in accesses if access.buffer is not None}

        def as_producer(earlier: affine.ForOp, later: affine.ForOp) -> affine.ForOp | None:
            if buffers(earlier, written=True).isdisjoint(buffers(later, written=False)):
                return None
            _check_size(earlier)
            return _fuse_with_producer(earlier, later, dependences, tolerance)

        def as_sibling(earlier: affine.ForOp, later: affine.ForOp) -> affine.ForOp | None:
            read = buffers(later, written=False)
            if read.isdisjoint(buffers(earlier, written=False)) or not read.isdisjoint(buffers(earlier, written=True)):
                return None
            _check_size(earlier)
            return fuse_siblings(earlier, later, dependences)

        for block in _blocks(root):
            if self.mode != "sibling":
                _fuse_in(block, affine.ForOp, as_producer, context)
            if self.mode != "producer":
                _fuse_in(block, affine.ForOp, as_sibling, context)
        counted.restore_affine_rules(root, context.symbols)

    def _tolerance(self) -> float:
        try:
            tolerance = float(self.compute_tolerance)
        except ValueError:
            tolerance = math.nan
        if not tolerance >= 0:
            message = f"option 'compute-tolerance' of {self.name} must be a number that is not negative"
            raise CompileError("invalid_option", f"{message}, not '{self.compute_tolerance[:100]}'")
        return math.inf if self.maximal else tolerance


class FuseParallelLoops(Pass, name="scf-parallel-loop-fusion"):
    """Fuses scf.parallel loops that have the same bounds and steps."""

    def run(self, root: Operation, context: Context) -> None:
        dependences = Dependences(context.symbols)

        def fuse(earlier: scf.ParallelOp, later: scf.ParallelOp) -> scf.ParallelOp | None:
            if not have_same_trips(earlier, later):
                return None
            _check_size(earlier)
            return fuse_siblings(earlier, later, dependences)

        for block in _blocks(root):
            _fuse_in(block, scf.ParallelOp, fuse, context)
