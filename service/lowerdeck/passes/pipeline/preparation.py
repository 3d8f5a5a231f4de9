"""The passes that prepare a fully lowered module for LLVM, and then for a run.

They are no part of the request's pipeline, and run after its outputs are taken, so only the trace shows them.
"""

from __future__ import annotations

from collections.abc import Iterator

from lowerdeck.codegen.listing import Listing
from lowerdeck.codegen.shared_lines import SharedLines
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context
from lowerdeck.passes.conversion.gpu_to_cpu.conversion import ConvertGPUToCPU
from lowerdeck.passes.conversion.to_llvm.vector.arguments import ScalarizeBooleanArguments
from lowerdeck.passes.loops.outlining import has_many_loops, outline_and_share
from lowerdeck.passes.pipeline.parsing import Step
from lowerdeck.passes.threads.dispatch import DispatchTasks, task_functions
from lowerdeck.passes.transforms.guard_divisions import GuardDivisions, needs_guards
from lowerdeck.passes.transforms.inline_bf16 import InlineBF16Rounding, computes_in_bf16


def codegen_steps(module: Operation, listing: Listing, shared: SharedLines) -> Iterator[Step]:
    """Those that rewrite what LLVM would take quadratic time over, or crash on. `listing` is the module's."""
    if has_many_loops(module):
        yield Step(outline_and_share(shared))
    if any("<1 x i1>" in line for line in listing.lines):
        yield Step(ScalarizeBooleanArguments())


def preparation_steps(module: Operation, context: Context, device: str) -> Iterator[Step]:
    """The steps that the module needs. Run each before asking for the next: kernels get division guards too."""
    if device == "cpu" and context.device_modules:
        yield Step(ConvertGPUToCPU())
    if any(task_functions(module)):
        yield Step(DispatchTasks())
    if needs_guards(module):
        yield Step(GuardDivisions())
    if computes_in_bf16(module):
        yield Step(InlineBF16Rounding())
