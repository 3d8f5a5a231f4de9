"""What the programs for upstream's Vulkan runner need. Their shaders run on the cpu device."""

from __future__ import annotations

import re

from lowerdeck.dialects import func
from lowerdeck.dialects.linalg import building as linalg
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Operation
from lowerdeck.ir.types import F32, I8, I32, FunctionType, MemRefType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.from_spirv.pipelines import SpirvCpuPipeline

_FILL = re.compile(r"fillResource([123])D(Float|Int|Int8)")
_ELEMENTS = {"Float": F32, "Int": I32, "Int8": I8}


class DefineVulkanFills(Pass, name="define-vulkan-fills"):
    """Defines the functions of upstream's Vulkan runtime that a module declares, such as @fillResource1DFloat."""

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            if isinstance(op, func.FuncOp) and op.is_declaration and (named := _FILL.fullmatch(op.sym_name)):
                _define(op, int(named[1]), named[2])


def _define(function: func.FuncOp, rank: int, kind: str) -> None:
    element, inputs = _ELEMENTS[kind], function.type.inputs
    buffer = inputs[0] if inputs else None
    is_buffer = isinstance(buffer, MemRefType) and (buffer.rank, buffer.element) == (rank, element)
    if not is_buffer or inputs[1:] != (element,) or function.type.results:
        due = FunctionType((MemRefType((None,) * rank, element), element), ())
        raise function.error(f"declares a function of the Vulkan runtime, whose type is {due}")
    body = function.body.insert(Block(inputs))
    builder = Builder(function.loc, body)
    linalg.fill(builder, body.args[1], body.args[0])
    builder.insert(func.ReturnOp(function.loc, ()))


class VulkanRunnerPipeline(SpirvCpuPipeline, name="test-vulkan-runner-pipeline"):
    """spirv-cpu-pipeline, for a program that calls upstream's Vulkan runtime."""

    ignored_options = ("spirv-webgpu-prepare",)

    def expansion(self) -> str:
        return f"{DefineVulkanFills.name},{super().expansion()}"
