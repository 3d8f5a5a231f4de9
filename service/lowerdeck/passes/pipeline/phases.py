"""The way down to LLVM, as one list. `auto` follows it, and the hints for a pipeline that stops short name its passes.

To add a phase, add a line. Each of its passes runs only if `Pass.planned_for` says that the IR needs it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from lowerdeck.ir.operation import Operation
from lowerdeck.passes.pipeline.parsing import MAX_PIPELINE_LENGTH, Step, parse_pipeline


@dataclass(frozen=True)
class Phase:
    name: str
    passes: str
    illegal: tuple[str, ...] = ()
    """The ops, or whole dialects, that must be gone after it. A phase with none is optional: no hint names it."""
    hinted: str = ""
    """The passes that a hint names instead, where users would write others than `auto` runs."""

    @cached_property
    def steps(self) -> list[Step]:
        return parse_pipeline([self.passes], MAX_PIPELINE_LENGTH).steps

    @cached_property
    def hinted_steps(self) -> list[Step]:
        return parse_pipeline([self.hinted or self.passes], MAX_PIPELINE_LENGTH).steps if self.illegal else []

    def forbids(self, op: Operation) -> bool:
        return op.name in self.illegal or op.dialect in self.illegal


_BOUNDARIES = "bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"
_BUFFERIZE = f"one-shot-bufferize{{{_BOUNDARIES} write-public-arguments=false}}"
_BUFFERIZE_AS_USUAL = f"one-shot-bufferize{{{_BOUNDARIES}}}"
_TOSA = (
    "tosa-infer-shapes,tosa-to-mlprogram,tosa-to-scf,tosa-to-linalg-named,tosa-to-linalg,tosa-to-tensor,tosa-to-arith"
)
_ERASE_SCHEDULE = "test-transform-dialect-erase-schedule"
_STABLEHLO = "stablehlo-legalize-to-linalg"
_OUTLINE = "gpu-launch-sink-index-computations,gpu-kernel-outlining"
# A conversion takes every module that is tied to no kind of GPU, so the other kind has a turn both before and after it.
_DEVICES = "gpu.module(convert-gpu-to-nvvm,convert-gpu-to-rocdl,convert-gpu-to-nvvm)"
_ASYNC = (
    "async-func-to-async-runtime,async-to-async-runtime,async-runtime-ref-counting,async-runtime-ref-counting-opt,"
    "convert-async-to-llvm"
)
_PIECEWISE = (
    "gpu-to-llvm,convert-vector-to-llvm,convert-math-to-llvm,convert-math-to-libm,finalize-memref-to-llvm,"
    "convert-func-to-llvm,convert-arith-to-llvm,convert-index-to-llvm,convert-cf-to-llvm,convert-ub-to-llvm,"
    "convert-complex-to-llvm,convert-openmp-to-llvm,convert-to-llvm"
)

# These phases make buffers and accesses to them. The run-time checks are inserted after the last of them.
TO_BUFFERS: tuple[Phase, ...] = (
    Phase("schedules", f"{_ERASE_SCHEDULE}{{warn-unused erase-fused}}", ("transform",), _ERASE_SCHEDULE),
    Phase("stablehlo", f"stablehlo-simplify,{_STABLEHLO}", ("stablehlo", "chlo", "sdy", "shape"), _STABLEHLO),
    Phase("tosa", _TOSA, ("tosa",)),
    Phase("tm_tensor", "tm-tensor-to-linalg", ("tm_tensor",)),
    Phase("fusion", "form-kernels"),
    Phase("destinations", "eliminate-empty-tensors{decompose}"),
    Phase("buffers", _BUFFERIZE, ("tensor",), _BUFFERIZE_AS_USUAL),
    Phase("model state", "lower-ml-program", ("ml_program",)),
    Phase("softmax on buffers", "linalg-decompose-aggregates"),
    Phase("deallocation", "place-tensor-buffers,free-tensor-buffers"),
    Phase("clones", "convert-bufferization-to-memref", ("bufferization.clone", "bufferization.dealloc")),
    Phase("layouts", "normalize-memrefs"),
    Phase("offload", "offload-kernels"),
)

TO_LLVM = (
    Phase("fused kernels", "lower-kernels", ("fused",)),
    Phase("linalg tasks", "linalg-split-into-tasks"),
    Phase("loops", "convert-linalg-to-loops", ("linalg",)),
    Phase("reallocation", "expand-realloc", ("memref.realloc",)),
    Phase("affine", "lower-affine", ("affine",)),
    Phase("complex numbers", "convert-complex-to-standard"),
    Phase("small floats", "arith-emulate-unsupported-floats,math-extend-to-supported-types"),
    Phase("kernels", _OUTLINE, ("gpu.launch",), hinted="gpu-kernel-outlining"),
    Phase("shaders", "convert-gpu-to-spirv,spirv-lower-abi-attrs"),
    Phase("mapped loops", f"convert-parallel-loops-to-gpu,{_OUTLINE}"),
    Phase("relaxed math", "relax-arithmetic,approximate-math"),
    Phase("async", _ASYNC, ("async",)),
    Phase("tasks", "scf-split-into-tasks,scf-outline-tasks,gpu-describe-block-accesses"),
    Phase("branches", "convert-spirv-launches,convert-scf-to-cf", ("scf",)),
    Phase("spirv", "convert-spirv-to-llvm", ("spirv",)),
    Phase("device code", _DEVICES, ("gpu.func",)),
    Phase(
        "host code",
        "gpu-to-llvm,convert-to-llvm",
        ("func", "arith", "math", "complex", "index", "cf", "memref", "vector", "ub", "omp"),
        _PIECEWISE,
    ),
    Phase("casts", "reconcile-unrealized-casts", ("builtin.unrealized_conversion_cast",)),
    Phase("binaries", "lower-kernel-checks,gpu-module-to-binary", ("gpu.module",)),
    Phase("teams", "llvm-expand-openmp"),
    Phase("checks", "lower-checks", ("check",)),
)

PHASES = (*TO_BUFFERS, *TO_LLVM)
