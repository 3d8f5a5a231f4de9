"""The passes that prepare a fully lowered module for a run.

They are no part of the request's pipeline, and run after its outputs are taken, so only the trace shows them.
"""

from __future__ import annotations

from collections.abc import Iterator

from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context
from lowerdeck.passes.conversion.gpu_to_cpu.conversion import ConvertGPUToCPU
from lowerdeck.passes.pipeline.parsing import Step
from lowerdeck.passes.transforms.guard_divisions import GuardDivisions, needs_guards


def preparation_steps(module: Operation, context: Context, device: str) -> Iterator[Step]:
    """The steps that the module needs. Run each before asking for the next: kernels get division guards too."""
    if device == "cpu" and context.device_modules:
        yield Step(ConvertGPUToCPU())
    if needs_guards(module):
        yield Step(GuardDivisions())
