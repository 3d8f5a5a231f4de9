"""The passes that have been renamed or split up."""

from __future__ import annotations

from typing import ClassVar

from lowerdeck.passes.base import Pass, option


class OldPass(Pass):
    stands_for: ClassVar[str]
    then_on_module: ClassVar[str] = (
        ""  # passes that follow, outside the gpu.module or function that it may be nested on
    )

    def expansion(self) -> str:
        return self.stands_for


class StdToLLVM(OldPass, name="convert-std-to-llvm"):
    """Old: lowers what the std dialect held, which is arith, math, memref, cf, func and splats."""

    index_bitwidth: int = option(default=0, help="the bits of an index; 0 takes the data layout's")
    use_bare_ptr_memref_call_conv: bool = option(default=False, help="pass each memref as one pointer")
    use_aligned_alloc: bool = option(default=False, help="allocate with aligned_alloc")
    emit_c_wrappers: bool = option(default=False, help="give every function an _mlir_ciface_ wrapper")

    ignored_options = ("data-layout", "use-alloca")

    def expansion(self) -> str:
        width = f"index-bitwidth={self.index_bitwidth}"
        passes = (
            *["llvm-request-c-wrappers"] * self.emit_c_wrappers,
            f"finalize-memref-to-llvm{{{width} use-aligned-alloc={self.use_aligned_alloc}}}",
            f"convert-func-to-llvm{{{width} use-bare-ptr-memref-call-conv={self.use_bare_ptr_memref_call_conv}}}",
            f"convert-to-llvm{{{width} filter-dialects=arith,cf,math,ub,vector}}",
            "reconcile-unrealized-casts",
        )
        return ",".join(passes)


class MemRefToLLVM(OldPass, name="convert-memref-to-llvm"):
    """Old name of finalize-memref-to-llvm."""

    index_bitwidth: int = option(default=0, help="the bits of an index; 0 takes the data layout's")
    use_aligned_alloc: bool = option(default=False, help="allocate with aligned_alloc")
    use_generic_functions: bool = option(default=False, help="allocate with _mlir_memref_to_llvm_alloc")

    def expansion(self) -> str:
        allocator = f"use-aligned-alloc={self.use_aligned_alloc} use-generic-functions={self.use_generic_functions}"
        return f"finalize-memref-to-llvm{{index-bitwidth={self.index_bitwidth} {allocator}}}"


class _Serializer(OldPass):
    chip: str = option(default="", help="the chip to compile for; empty takes target.gpu_arch")

    then_on_module = "gpu-module-to-binary"
    ignored_options = ("triple", "features", "opt-level", "gpu-binary-annotation", "dump-ptx", "rocm-path")

    def expansion(self) -> str:
        return f'{self.stands_for}{{chip="{self.chip}"}}'


class ToCubin(_Serializer, name="gpu-to-cubin"):
    """Old: nvvm-attach-target, and then gpu-module-to-binary."""

    stands_for = "nvvm-attach-target"


class ToHsaco(_Serializer, name="gpu-to-hsaco"):
    """Old: rocdl-attach-target, and then gpu-module-to-binary."""

    stands_for = "rocdl-attach-target"


_FROM_LOOPS = "lower-affine,convert-scf-to-cf,convert-std-to-llvm"
_RENAMED = {
    **dict.fromkeys(("convert-scf-to-std", "convert-loop-to-std", "lower-to-cfg"), "convert-scf-to-cf"),
    **dict.fromkeys(("convert-linalg-to-llvm", "linalg-convert-to-llvm"), f"convert-linalg-to-loops,{_FROM_LOOPS}"),
    **dict.fromkeys(("test-lower-to-nvvm", "gpu-lower-to-nvvm"), "gpu-lower-to-nvvm-pipeline"),
    "lower-to-llvm": "convert-scf-to-cf,convert-std-to-llvm",
    "buffer-deallocation": "buffer-deallocation-pipeline",
    "std-expand": "memref-expand,arith-expand",
    "linalg-lower-to-loops": "convert-linalg-to-loops",
    "linalg-lower-to-affine-loops": "convert-linalg-to-affine-loops",
    "lower-gpu-ops-to-nvvm-ops": "convert-gpu-to-nvvm",
    "lower-gpu-ops-to-rocdl-ops": "convert-gpu-to-rocdl",
    "test-gpu-greedy-parallel-loop-mapping": "gpu-map-parallel-loops",
    "launch-func-to-cuda": "gpu-to-llvm{gpu-binary-annotation=nvvm.cubin}",
    "launch-func-to-gpu-runtime": "gpu-to-llvm{gpu-binary-annotation=nvvm.cubin}",
}
for _name, _passes in _RENAMED.items():
    _summary = f"Old: {_passes.replace(',', ', then ')}."
    type(_name.title().replace("-", ""), (OldPass,), {"__doc__": _summary, "stands_for": _passes}, name=_name)


class _Bufferizer(OldPass):
    """The first old bufferization pass does the work of all. They used identity layouts and wrote no argument."""

    stands_for = ""
    then_on_module = (
        "one-shot-bufferize{bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"
        " write-public-arguments=false}"
    )
    ignored_options = (
        *("alignment", "constant-only", "allow-return-memref", "allow-return-allocs", "allow-unknown-ops"),
        *("create-deallocs", "use-alloca", "init-tensor-elimination", "analysis-fuzzer-seed"),
    )


for _part in (
    *("linalg", "tensor", "arith", "func", "scf", "std", "tensor-constant", "vector", "bufferization", "finalizing"),
    "linalg-comprehensive-module",
):
    _summary = "Old: one-shot-bufferize of the whole module, with identity layouts."
    type(f"{_part.title().replace('-', '')}Bufferize", (_Bufferizer,), {"__doc__": _summary}, name=f"{_part}-bufferize")
