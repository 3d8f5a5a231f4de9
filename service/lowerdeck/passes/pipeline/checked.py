"""What `execute.checks` makes of a pipeline."""

from __future__ import annotations

from dataclasses import replace

from lowerdeck.passes.checks.insertion import InsertChecks
from lowerdeck.passes.checks.lowering import LowerChecks, LowerKernelChecks
from lowerdeck.passes.gpu.binaries import ModuleToBinary
from lowerdeck.passes.pipeline.parsing import Pipeline, Step


def with_checks(pipeline: Pipeline) -> Pipeline:
    """Of its own result it makes the same again. Checks that a pipeline lowers too early are moved."""
    kept = [step for step in pipeline.steps if not isinstance(step.action, InsertChecks | LowerChecks)]
    steps = [Step(InsertChecks(kernels=all(step.action.name != "convert-gpu-to-spirv" for step in kept)))]
    for step in kept:
        if isinstance(step.action, ModuleToBinary):
            steps.append(Step(LowerKernelChecks(), step.path))
        steps.append(step)
    return replace(pipeline, steps=[*steps, Step(LowerChecks())])
