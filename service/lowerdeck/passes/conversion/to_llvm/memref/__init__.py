"""memref to llvm."""

from __future__ import annotations

from lowerdeck.passes.base import option
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions
from lowerdeck.passes.conversion.to_llvm.memref import access, allocation, copies, globals, queries, views
from lowerdeck.rewrite.walk import Patterns

PATTERNS = Patterns[Converter](
    item for module in (access, allocation, copies, globals, queries, views) for item in module.PATTERNS.items()
)


class FinalizeMemRefToLLVM(ConversionPass, name="finalize-memref-to-llvm"):
    """Lowers memrefs to descriptors: allocations, accesses, copies, globals and every kind of view."""

    use_aligned_alloc: bool = option(default=False, help="call aligned_alloc in place of malloc")
    use_generic_functions: bool = option(
        default=False, help="call _mlir_memref_to_llvm_alloc, _aligned_alloc and _free, which a host may replace"
    )

    patterns = PATTERNS
    needs_symbol_table = True

    def options(self, index_width: int) -> LoweringOptions:
        return LoweringOptions(
            index_width, use_aligned_alloc=self.use_aligned_alloc, use_generic_functions=self.use_generic_functions
        )
