"""Names that stand for a whole lowering to the llvm dialect."""

from __future__ import annotations

from lowerdeck.passes.base import Pass, option


class LowerToLLVM(Pass, name="test-lower-to-llvm"):
    """Lowers linalg on buffers, vector, affine, scf, math, memref and arith, by upstream's list of passes."""

    reassociate_fp_reductions: bool = option(default=False, help="let float reductions combine lanes in any order")

    def expansion(self) -> str:
        passes = (
            "func.func(convert-vector-to-scf,convert-linalg-to-loops),lower-affine,convert-scf-to-cf,canonicalize,cse",
            f"convert-vector-to-llvm{{reassociate-fp-reductions={self.reassociate_fp_reductions}}}",
            "func.func(convert-math-to-llvm),expand-strided-metadata,lower-affine,finalize-memref-to-llvm",
            "convert-func-to-llvm,convert-arith-to-llvm,convert-cf-to-llvm,convert-index-to-llvm,convert-ub-to-llvm",
            "reconcile-unrealized-casts",
        )
        return ",".join(passes)
