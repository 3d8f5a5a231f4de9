"""Lowers a linalg op on buffers to loops, inside tasks that each take a box of its parallel loops.

A loop is split only if it is a subscript of every output, so each element is computed by one task, with the same
operations in the same order. No output may overlap itself or another buffer, except one that is read in step with it.
What the types and the allocations do not prove is tested at run time, and if the test fails there is one task.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import reduce

from lowerdeck.analysis.dependences.buffers import Buffers
from lowerdeck.analysis.placement import is_on_host
from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import arith, linalg, scf
from lowerdeck.dialects.linalg.structured import PARALLEL
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import AffineDim
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.linalg import interchange
from lowerdeck.passes.linalg.loops import Box, loop_sizes, lower_to_loops
from lowerdeck.passes.threads.hazards import Hazard, Hazards, accesses_of
from lowerdeck.passes.threads.remarks import note_serial, note_split
from lowerdeck.passes.threads.tasks import Dimension, Range, Splitter, outside_tasks, wants_threads
from lowerdeck.passes.threads.work import Estimator, Work, may_pay, repeated, tasks_for


class SplitStructuredOps(Pass, name="linalg-split-into-tasks"):
    """Lowers each linalg op on memrefs that is worth threads to tasks, which hold nests of scf.for."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        splitter = _OpSplitter(root, context)
        for op in outside_tasks(root, context.symbols):
            if isinstance(op, linalg.Structured) and _is_candidate(op, splitter.estimator, context):
                try:
                    splitter.split_op(op)
                except Hazard as hazard:
                    note_serial(op, hazard, context)
        if splitter.boxes:
            lower_to_loops(root, context.symbols, splitter.boxes, boxes=splitter.boxes)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        if not (wants_threads(context) and any(issubclass(kind, linalg.Structured) for kind in survey.classes)):
            return None
        estimator = Estimator(SymbolTables())
        ops = (op for op in survey.ops if isinstance(op, linalg.Structured))
        return self if any(_is_candidate(op, estimator, context) for op in ops) else None


def _work(op: linalg.Structured, sizes: Sequence[Mixed], estimator: Estimator) -> Work:
    trip = estimator.of_regions(op) + Counter({(): len(op.operands)})
    return repeated(trip, [Range(0, size) for size in sizes])


def _is_candidate(op: linalg.Structured, estimator: Estimator, context: Context) -> bool:
    """In a parallel loop, it is that loop which is split."""
    if op.results or not op.outs or any(isinstance(up, scf.LoopNest | linalg.Structured) for up in op.ancestors()):
        return False
    sizes = [axis.size for axis in linalg.shape_rules(op).loops]
    static = [size for size in sizes if size is not None]
    may_be_large = len(static) < len(sizes) and not context.has_tiny_arguments
    return is_on_host(op) and (may_be_large or may_pay(_work(op, static, estimator)))


class _OpSplitter(Splitter):
    def __init__(self, root: Operation, context: Context) -> None:
        super().__init__(root, context.symbols)
        self._context = context
        self._hazards, self._buffers = Hazards(context.symbols), Buffers(context.symbols, trusts_callers=False)
        self.estimator = Estimator(context.symbols)
        self.boxes: dict[Operation, Box] = {}

    def split_op(self, op: linalg.Structured) -> None:
        """Moves the op into a loop over tasks, and notes the box that it is to be lowered for."""
        written = op.maps()[op.input_count :]
        loops = [
            loop
            for loop, iterator in enumerate(op.iterators())
            if iterator == PARALLEL and all(AffineDim(loop) in map.results for map in written)
        ]
        if not loops:
            return
        suspects = self._suspects(op)
        self.move_ahead_of(op)
        sizes = loop_sizes(op, self)
        if (schedule := interchange.faster_schedule(op, sizes)) and schedule.tile:
            loops = [loop for loop in loops if loop != schedule.row]
        wanted = tasks_for(_work(op, sizes, self.estimator), op, self)
        tests = [test for out, others in suspects.items() for test in interchange.separation(out, others, self)]
        if tests:
            are_separate = reduce(lambda lhs, rhs: self.like(arith.AndIOp, lhs, rhs), tests)
            wanted = self.like(arith.SelectOp, are_separate, self.index(wanted), self.index(1))
        rows = {map.results[-1] for map in written}
        dimensions = [Dimension(loop, Range(0, sizes[loop]), AffineDim(loop) in rows) for loop in loops]
        if (made := self.split(dimensions, wanted)) is not None:
            tasks, pieces = made
            note_split(tasks, self._context)
            op.detach()
            self.insert(op)
            self.boxes[op] = {loop: (piece.lower, piece.upper) for loop, piece in pieces.items()}

    def _suspects(self, op: linalg.Structured) -> dict[Value, list[Value]]:
        """The outputs that need a run-time test, each with the buffers that it may overlap."""
        accesses = [each for each in zip(op.operands, op.maps(), strict=True) if isinstance(each[0].type, MemRefType)]
        read = self._read_in_body(op)
        suspects = {}
        for output, map in accesses[-len(op.outs) :]:
            others = [buffer for buffer, its_map in accesses if (buffer, its_map) != (output, map)] + read
            others = [buffer for buffer in dict.fromkeys(others) if not self._buffers.are_separate(buffer, output)]
            if others or not self._buffers.is_injective(output):
                if output in others or not all(
                    interchange.has_plain_addresses(each.type) for each in (output, *others)
                ):
                    raise Hazard(op, "has an output that may overlap another of its buffers, or itself")
                suspects[output] = others
        return suspects

    def _read_in_body(self, op: linalg.Structured) -> list[Value]:
        """The buffers that the body reads by itself. It must do nothing else with memory."""
        self._hazards.check(op, ())
        inside, read = op.walk()[1:], []
        for inner in inside:
            if self._hazards.touches_no_memory(inner):
                continue
            for _, buffer, writes in accesses_of(inner):
                if buffer is None or writes or buffer.block is None or buffer.block.parent_op in (op, *inside):
                    raise Hazard(inner, "may touch the memory of the op around it")
                read.append(buffer)
        return read
