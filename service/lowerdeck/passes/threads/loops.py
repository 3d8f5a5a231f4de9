"""Splits scf.parallel and scf.forall into tasks.

That is legal where `hazards.py` finds nothing. Each task reduces its own iterations, and the partial results are then
combined in order. That regroups the reduction, so one on floats needs `target.math` "relaxed".
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.combiners import KINDS, allow_regrouping, neutral
from lowerdeck.analysis.placement import is_on_host
from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import arith, memref, scf
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import CallLike, LoopLike
from lowerdeck.ir.operation import Operation, Value, frame_around, replace_all_uses
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX, FloatType, IntegerType, MemRefType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.loops.forall import forall_to_parallel
from lowerdeck.passes.threads.hazards import Hazard, Hazards
from lowerdeck.passes.threads.remarks import note_serial, note_split
from lowerdeck.passes.threads.tasks import (
    MAX_TASKS,
    Dimension,
    Range,
    Splitter,
    is_task_loop,
    outside_tasks,
    wants_threads,
)
from lowerdeck.passes.threads.work import Estimator, Work, may_pay, repeated, tasks_for

_HEAVY_TRIP = 1024  # of work. A trip this long is vectorised already, if at all.


class SplitLoops(Pass, name="scf-split-into-tasks"):
    """Splits each outermost scf.parallel and scf.forall that is worth threads into tasks."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        estimator, hazards = Estimator(context.symbols), Hazards(context.symbols)
        builder = Splitter(root, context.symbols)
        split: set[Operation] = set()
        for op in outside_tasks(root, context.symbols):
            if isinstance(op, scf.LoopNest) and op not in split and is_on_host(op):
                inside = op.walk()
                try:
                    split.update(inside if _split(op, builder, estimator, hazards, context) else ())
                except Hazard as hazard:
                    note_serial(op, hazard, context)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        if not (survey.has(scf.ParallelOp, scf.ForallOp) and wants_threads(context)):
            return None
        estimator, loops = Estimator(SymbolTables()), (*survey.ops_of(scf.ParallelOp), *survey.ops_of(scf.ForallOp))
        return self if any(not is_task_loop(op) and may_pay(_work(op, estimator)) for op in loops) else None


def _ranges(loop: scf.LoopNest) -> list[Range]:
    bounds = zip(*loop.bounds, strict=True)
    return [Range(*(item if isinstance(item, int) else known(item) for item in each)) for each in bounds]


def _work(loop: scf.LoopNest, estimator: Estimator) -> Work:
    return repeated(estimator.of_regions(loop), _ranges(loop))


def _split(loop: scf.LoopNest, builder: Splitter, estimator: Estimator, hazards: Hazards, context: Context) -> bool:
    ranges, work = _ranges(loop), _work(loop, estimator)
    variables = [each.variable for each, range in zip(loop.ranges(), ranges, strict=True) if range.trips != 1]
    if loop.shared() or not variables or not may_pay(work):
        return False
    hazards.check(loop, variables)
    combiners = _combiners(loop, context)
    is_innermost = not any(isinstance(op, LoopLike | CallLike) for op in loop.walk()[1:])
    is_light = is_innermost and estimator.of_regions(loop).total() < _HEAVY_TRIP
    dimensions = [Dimension(at, each, is_light and at == len(ranges) - 1) for at, each in enumerate(ranges)]
    builder.move_ahead_of(loop)
    if (made := builder.split(dimensions, tasks_for(work, loop, builder))) is None:
        return False
    tasks, pieces = made
    note_split(tasks, context)
    if isinstance(loop, scf.ForallOp):
        forall, loop = loop, forall_to_parallel(loop, builder)
        forall.erase()
    assert isinstance(loop, scf.ParallelOp)
    loop.detach()
    builder.insert(loop)
    builder.move_ahead_of(loop)
    lowers, uppers, steps = zip(*(pieces.get(at, each) for at, each in enumerate(ranges)), strict=True)
    inits = loop.init_vals
    identities = [_identity(builder, combiner) for combiner in combiners]
    loop.set_operands([*map(builder.index, (*lowers, *uppers, *steps)), *identities])
    if combiners:
        _combine_partial_results(loop, tasks, inits, combiners, builder)
    return True


def _combiners(loop: scf.LoopNest, context: Context) -> list[Operation]:
    """The one op in each region of the loop's scf.reduce."""
    end, found = loop.regions[0].entry.terminator, []
    for block in (region.entry for region in (end.regions if isinstance(end, scf.ReduceOp) else ())):
        op, type = block.ops[0], block.args[0].type
        is_plain = len(block.ops) == 2 and set(op.operands) == set(block.args) and op.results == block.ops[1].operands
        if not (is_plain and op.__class__ in KINDS and (type is INDEX or isinstance(type, IntegerType | FloatType))):
            raise Hazard(end, "is not one associative op on scalars")
        if isinstance(type, FloatType) and context.math != "relaxed":
            raise Hazard(op, "reduces floats, which keep their order unless target.math is 'relaxed'")
        found.append(op)
    return found


def _identity(builder: Builder, combiner: Operation) -> Value:
    kind, type = KINDS[combiner.__class__], combiner.result_types[0]
    if type is INDEX and kind in ("maxsi", "minsi"):  # Its width is not known yet.
        highest = builder.like(arith.ShRUIOp, arith.constant(builder, -1, type), arith.constant(builder, 1, type))
        return highest if kind == "minsi" else builder.like(arith.XOrIOp, highest, arith.constant(builder, -1, type))
    return arith.constant(builder, neutral(kind, type), type)


def _combine_partial_results(
    loop: scf.ParallelOp,
    tasks: scf.ParallelOp,
    inits: Sequence[Value],
    combiners: Sequence[Operation],
    builder: Splitter,
) -> None:
    frame = frame_around(builder.block)
    with builder.at(frame, frame.first):
        types = [MemRefType((MAX_TASKS,), type) for type in loop.result_types]
        partials = [builder.build(memref.AllocaOp, memref=type).memref for type in types]
    assert tasks.parent is not None
    builder.move_to(tasks.parent, tasks.next)
    total = builder.insert(
        scf.ForOp.over(builder.loc, tasks.lower_bound[0], tasks.upper_bound[0], tasks.step[0], inits)
    )
    replace_all_uses(loop.results, total.results)

    builder.move_to(total.body.entry)
    combined = []
    for combiner, partial, so_far in zip(combiners, partials, total.iter_args, strict=True):
        allow_regrouping(combiner)
        part = builder.build(memref.LoadOp, memref=partial, indices=[total.induction_variable]).result
        combined.append(builder.value(type(combiner), (so_far, part), part.type, combiner.attrs))
    builder.insert(scf.YieldOp(builder.loc, combined))

    builder.move_to(tasks.body.entry, tasks.body.entry.last)
    for result, partial in zip(loop.results, partials, strict=True):
        builder.build(memref.StoreOp, value=result, memref=partial, indices=tasks.body.entry.args)
