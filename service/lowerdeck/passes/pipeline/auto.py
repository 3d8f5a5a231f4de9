"""`auto`: picks the passes from the ops in the input."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from functools import cache

from lowerdeck.dialects import gpu
from lowerdeck.dialects.builtin import ModuleOp
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.devices import kind_of_chip
from lowerdeck.passes.gpu.rocdl import ConvertGPUToROCDL
from lowerdeck.passes.pipeline.parsing import MAX_PIPELINE_LENGTH, Pipeline, Step, parse_pipeline
from lowerdeck.syntax.registry import OPS

# A pass runs if it lowers an op that is there, or that an earlier stage may have made.
STAGES = (
    "convert-linalg-to-loops",
    "expand-realloc",
    "lower-affine",
    "convert-parallel-loops-to-gpu",
    "gpu-launch-sink-index-computations",
    "gpu-kernel-outlining",
    "convert-gpu-to-spirv",
    "spirv-lower-abi-attrs",
    "convert-spirv-launches",
    "convert-scf-to-cf",
    "convert-spirv-to-llvm",
    "gpu.module(convert-gpu-to-nvvm)",
    "gpu.module(convert-gpu-to-rocdl)",
    "gpu-to-llvm",
    "convert-to-llvm",
    "reconcile-unrealized-casts",
    "gpu-module-to-binary",
)


@cache
def steps_of(text: str) -> tuple[Step, ...]:
    return tuple(parse_pipeline([text], MAX_PIPELINE_LENGTH).steps)


@cache
def ops_named(names: tuple[str, ...]) -> frozenset[type[Operation]]:
    """Each name is an op's or a whole dialect's."""
    return frozenset(op for name, op in OPS.items() if name in names or name.partition(".")[0] in names)


def with_index_width(steps: Iterable[Step], width: int) -> list[Step]:
    """A width of 0 leaves the choice to each pass."""
    change = {"index_bitwidth": width}
    return [
        step._replace(action=dataclasses.replace(step.action, **change))
        if width and hasattr(step.action, "index_bitwidth")
        else step
        for step in steps
    ]


def plan(module: Operation, pointer_width: int = 64, gpu_arch: str = "") -> Pipeline:
    present = set(map(type, module.walk()))
    chosen: list[Step] = []
    for step in (step for stage in STAGES for step in steps_of(stage)):
        if step.action.name == "convert-gpu-to-nvvm" and gpu.ModuleOp in present and kind_of_chip(gpu_arch) == "rocdl":
            # A module that is tied to neither kind of GPU goes to the first conversion.
            chosen.append(Step(ConvertGPUToROCDL(), path_to(module, step.path)))
        action = step.action.planned_for(module, present)
        if action is not None:
            chosen.append(Step(action, path_to(module, step.path)))
            present.difference_update(() if step.path else action.lowers())
            present.update(ops_named(action.introduces))
    return Pipeline(with_index_width(chosen, 0 if pointer_width == 64 else pointer_width))


def path_to(module: Operation, path: tuple[str, ...]) -> tuple[str, ...]:
    """A path names the module's children only. With none, a pass finds its anchors in nested modules too."""
    return () if path and any(isinstance(op, ModuleOp) for op in module.regions[0].entry.ops) else path
