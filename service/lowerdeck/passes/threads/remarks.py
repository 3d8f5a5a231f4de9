"""Says which loops run on threads, and why a large one does not."""

from __future__ import annotations

from lowerdeck.dialects import scf
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context
from lowerdeck.passes.threads.hazards import Hazard


def note_split(tasks: scf.ParallelOp, context: Context) -> None:
    count = tasks.upper_bound[0].constant_int
    how = "as many tasks as its sizes are worth" if count is None else f"{count} tasks"
    context.remark("threaded", f"this runs on threads, as {how}", tasks.loc)


def note_serial(op: Operation, hazard: Hazard, context: Context) -> None:
    message = f"this runs on one thread: '{hazard.op.full_name}' {hazard}"
    context.remark("not_threaded", message, op.loc, [] if hazard.op is op else [Note("here", hazard.op.loc)])
