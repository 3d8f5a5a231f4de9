"""`auto`: goes through the phases, and picks each pass from the IR as it then stands."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import gpu, llvm
from lowerdeck.dialects.builtin import CastOp, ModuleOp
from lowerdeck.ir.types import INDEX, IntegerType, MemRefType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.pipeline.parsing import Step
from lowerdeck.passes.pipeline.phases import Phase
from lowerdeck.passes.pipeline.running import Runner


def steps_for(phases: Iterable[Phase], runner: Runner) -> Iterator[Step]:
    """The caller must run each step before it asks for the next."""
    survey, context = runner.survey, runner.context
    for phase in phases:
        for step in phase.steps:
            if (action := step.action.planned_for(survey, context)) is not None:
                yield fitted(Step(action, step.path), runner)
                survey = runner.survey


def fitted(step: Step, runner: Runner, ahead: Iterable[Pass] = ()) -> Step:
    """The step, with the index width of the conversions that have run or lie `ahead`, and a path to all its anchors."""
    action, path = step
    if hasattr(action, "index_bitwidth") and (width := _index_width(runner.survey, runner.context, ahead)):
        action = dataclasses.replace(action, index_bitwidth=width)
    # A path names the module's children only. With none, a pass finds its anchors in nested modules too.
    return Step(action, () if path and len(runner.survey.ops_of(ModuleOp)) > 1 else path)


def _index_width(survey: Survey, context: Context, ahead: Iterable[Pass]) -> int:
    """0 leaves the choice to the pass. A gpu.module may have a width of its own, so its conversions do not count."""
    for action in (*context.ran, *ahead):
        if isinstance(action, ConversionPass) and action.anchor is None and action.index_bitwidth:
            return action.index_bitwidth
    width = next(filter(None, map(_width_of_cast, survey.ops_of(CastOp))), context.default_index_width)
    return 0 if width == 64 else width


def _width_of_cast(cast: CastOp) -> int:
    """The width that a conversion gave an index, if this cast joins converted code to the rest."""
    if len(cast.operands) != 1 or len(cast.results) != 1 or isinstance(cast.operands[0].op, CastOp):
        return 0
    if all(isinstance(user, CastOp) for user in cast.results[0].uses) or cast.enclosing(gpu.ModuleOp):
        return 0
    ends = (cast.operands[0].type, cast.results[0].type)
    for plain, converted in (ends, ends[::-1]):
        if plain is INDEX and isinstance(converted, IntegerType):
            return converted.width
        if isinstance(plain, MemRefType) and isinstance(converted, llvm.StructType):
            return next((field.width for field in converted.fields if isinstance(field, IntegerType)), 0)
    return 0
