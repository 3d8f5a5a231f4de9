"""Passes that expand to a whole GPU pipeline, or exist for compatibility with such pipelines."""

from __future__ import annotations

from lowerdeck.passes.base import Pass, option

_TO_BRANCHES = (
    *("expand-realloc", "lower-affine", "lower-vector-mask", "lower-vector-multi-reduction", "convert-vector-to-scf"),
    *("lower-affine", "gpu-launch-sink-index-computations", "gpu-kernel-outlining", "convert-scf-to-cf"),
)


class LowerToNVVM(Pass, name="gpu-lower-to-nvvm-pipeline"):
    """Lowers a GPU program completely: its kernels to PTX, and its host code to the llvm dialect."""

    cubin_chip: str = option(default="", help="the chip to compile for; empty takes target.gpu_arch")
    cubin_features: str = option(default="", help="LLVM's target features, such as +ptx80")
    cubin_format: str = option(default="isa", help="as the format of gpu-module-to-binary")
    opt_level: int = option(default=2, help="the optimisation level of the kernels")
    index_bitwidth: int = option(default=0, help="the bits of an index in kernels; 0 means 64")
    host_bare_ptr_calling_convention: bool = option(default=False, help="pass a memref to a function as one pointer")
    kernel_bare_ptr_calling_convention: bool = option(default=False, help="pass a memref to a kernel as one pointer")

    ignored_options = ("cubin-triple", "ptxas-cmd-options", "allow-pattern-rollback")

    def expansion(self) -> str:
        target = f'chip="{self.cubin_chip}" features="{self.cubin_features}" O={self.opt_level}'
        bare = self.kernel_bare_ptr_calling_convention
        host = f"use-bare-pointers-for-host={self.host_bare_ptr_calling_convention}"
        device = f"index-bitwidth={self.index_bitwidth} use-bare-ptr-memref-call-conv={bare}"
        passes = (
            *_TO_BRANCHES,
            f"nvvm-attach-target{{{target}}}",
            f"gpu.module(convert-gpu-to-nvvm{{{device}}})",
            f"gpu-to-llvm{{{host} use-bare-pointers-for-kernels={bare}}}",
            "reconcile-unrealized-casts",
            f'gpu-module-to-binary{{format="{self.cubin_format}"}}',
        )
        return ",".join(passes)


# Upstream's spelled-out GPU pipelines name this.


class ConvertNVVMToLLVM(Pass, name="convert-nvvm-to-llvm"):
    """Changes nothing: upstream lowers the nvvm ops that have no intrinsic, and those here all have one."""
