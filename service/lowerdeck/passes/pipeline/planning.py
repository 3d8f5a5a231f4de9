"""All the steps of a request: those written, those of `auto`, and those that `execute.checks` adds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lowerdeck.dialects import memref
from lowerdeck.passes.checks.insertion import InsertChecks
from lowerdeck.passes.checks.lowering import LowerChecks, LowerKernelChecks
from lowerdeck.passes.conversion.to_spirv.conversion import ConvertGpuToSpirv
from lowerdeck.passes.gpu.binaries import ModuleToBinary
from lowerdeck.passes.pipeline import phases
from lowerdeck.passes.pipeline.auto import steps_for
from lowerdeck.passes.pipeline.parsing import Pipeline, Step
from lowerdeck.passes.pipeline.running import Runner


def plan(pipeline: Pipeline, runner: Runner, *, checks: bool) -> Iterator[Step]:
    """The caller must run each step before it asks for the next. Idempotent, with or without `checks`."""
    place = _place_of_checks(pipeline, runner) if checks else None
    for number, step in enumerate(pipeline.steps):
        if number == place:
            yield _insert_checks(pipeline, runner)
        if checks and isinstance(step.action, ModuleToBinary):
            yield Step(LowerKernelChecks(), step.path)
        if not (checks and isinstance(step.action, InsertChecks | LowerChecks)):
            yield step
    if pipeline.ends_in_auto:
        yield from steps_for(phases.TO_BUFFERS, runner)
    if place == len(pipeline.steps):
        yield _insert_checks(pipeline, runner)
    if pipeline.ends_in_auto:
        yield from steps_for(phases.TO_LLVM, runner)
    elif checks:
        yield Step(LowerChecks())


def _place_of_checks(pipeline: Pipeline, runner: Runner) -> int:
    """How many written steps precede insert-checks. It must see every access, so it runs after bufferization."""
    early = [step.action for phase in phases.TO_BUFFERS for step in (*phase.steps, *phase.hinted_steps)]
    if not any(action.planned_for(runner.survey, runner.context) for action in early):
        return 0
    steps = pipeline.steps
    for number, step in enumerate(steps):
        if isinstance(step.action, InsertChecks):
            return number
        if memref.LoadOp in step.action.lowers():
            return _after_last(steps[:number], {action.name for action in early})
    return len(steps)


def _after_last(steps: Sequence[Step], names: set[str]) -> int:
    return max((number + 1 for number, step in enumerate(steps) if step.action.name in names), default=0)


def _insert_checks(pipeline: Pipeline, runner: Runner) -> Step:
    """SPIR-V cannot hold a check, so kernels that are bound for it get none."""
    actions = [step.action for step in pipeline.steps]
    spares_kernels = (
        InsertChecks(kernels=False) in actions
        or any(isinstance(action, ConvertGpuToSpirv) for action in actions)
        or (pipeline.ends_in_auto and ConvertGpuToSpirv().planned_for(runner.survey, runner.context) is not None)
    )
    return Step(InsertChecks(kernels=not spares_kernels))
