"""Names that stand for several passes of a SPIR-V lowering."""

from __future__ import annotations

from lowerdeck.passes.base import Pass

_TO_SHADERS = (
    *("convert-linalg-to-loops", "expand-realloc", "lower-affine", "convert-parallel-loops-to-gpu"),
    *("gpu-launch-sink-index-computations", "gpu-kernel-outlining"),
    *("convert-gpu-to-spirv", "spirv-lower-abi-attrs", "spirv-update-vce"),
)
_HOST = ("gpu-to-llvm", "reconcile-unrealized-casts", "gpu-module-to-binary")


class LowerHostToLLVM(Pass, name="lower-host-to-llvm"):
    """Lowers host code, and each launch of a SPIR-V shader to a run of its whole grid on the cpu device."""

    def expansion(self) -> str:
        return ",".join(("convert-spirv-launches", *_HOST))


class SpirvCpuPipeline(Pass, name="spirv-cpu-pipeline"):
    """Lowers a program completely: its kernels by way of SPIR-V, and its host code as `auto` would."""

    def expansion(self) -> str:
        return ",".join((*_TO_SHADERS, "convert-spirv-launches", "convert-scf-to-cf", "convert-spirv-to-llvm", *_HOST))


class CpuRunnerPipeline(SpirvCpuPipeline, name="test-spirv-cpu-runner-pipeline"):
    """Upstream's name for spirv-cpu-pipeline."""
