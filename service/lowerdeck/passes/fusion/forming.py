"""form-kernels."""

from __future__ import annotations

import math

from lowerdeck.analysis.placement import device_code
from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import linalg
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import TensorType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.fusion.grouping import Grouping
from lowerdeck.passes.fusion.reading import spanned_axes, static_size
from lowerdeck.passes.fusion.timeline import shares_memory, updates_memrefs
from lowerdeck.passes.linalg import decompose, from_elementwise, from_tensor
from lowerdeck.rewrite.walk import Patterns, Rewriter

MIN_TRIPS = 8192  # of one op. Below it a kernel takes far longer to compile than plain loops take to run
_LIKELY_REPEATS = 64  # of a loop whose count is not known
_TO_LINALG = Patterns[Rewriter](from_tensor.PATTERNS | from_elementwise.PATTERNS | decompose.PATTERNS)


def wants_fast_code(context: Context) -> bool:
    """With checks each op stays apart, so that a fault names the one that the user wrote."""
    return context.machine.opt_level > 0 and not context.has_checks


def is_large(op: Operation) -> bool:
    """Whether a linalg op, or one that becomes one, may do enough work to deserve a kernel."""
    if isinstance(op, linalg.Structured):
        sizes = [static_size(axes) for axes in spanned_axes(op)]
    elif type(op) in _TO_LINALG and op.results and isinstance(result := op.results[0].type, TensorType):
        sizes = list(result.shape or ())
    else:
        return False
    trips = math.prod(MIN_TRIPS if size is None else size for size in sizes)
    loops = (up for up in op.ancestors() if isinstance(up, LoopLike))
    if _LIKELY_REPEATS <= trips < MIN_TRIPS:
        trips *= math.prod(loop.constant_trip_count() or _LIKELY_REPEATS for loop in loops)
    return trips >= MIN_TRIPS


class FormKernels(Pass, name="form-kernels"):
    """Fuses linalg ops on tensors, and the views between them, into fused.kernel ops."""

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        if not (context.offloads or wants_fast_code(context)) or not survey.types_of(TensorType):
            return None
        if context.offloads:
            return self
        return self if any(op.results and is_large(op) for op in survey.ops) else None

    def run(self, root: Operation, context: Context) -> None:
        if (context.has_checks and not context.offloads) or updates_memrefs(root):
            return
        Rewriter(root, context.symbols).apply(_TO_LINALG)
        is_shared, on_device = shares_memory(root), device_code(root, context.symbols)
        holders = (op.parent for op in root.walk() if isinstance(op, linalg.Structured) and op.results)
        blocks = {block: None for block in holders if block is not None and block.last not in on_device}
        # Inner blocks first: they look through the fills of the blocks around them.
        for block in sorted(blocks, key=lambda block: -sum(1 for _ in block.terminator.ancestors())):
            Grouping(block, context, shares_memory=is_shared).run()
