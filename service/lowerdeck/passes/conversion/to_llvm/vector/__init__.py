"""vector to llvm. Every op is lowered here directly, whatever its rank, so no other pass has to come first."""

from __future__ import annotations

from lowerdeck.passes.base import option
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.vector import elements, masks, memory, printing, reductions, shapes, transfers
from lowerdeck.rewrite.walk import Patterns

PATTERNS = Patterns[Converter](
    item
    for module in (elements, masks, memory, printing, reductions, shapes, transfers)
    for item in module.PATTERNS.items()
)


class ConvertVectorToLLVM(ConversionPass, name="convert-vector-to-llvm"):
    """Lowers every vector op. An n-D vector becomes an array of 1-D vectors."""

    reassociate_fp_reductions: bool = option(default=False, help="let float reductions combine lanes in any order")

    patterns = PATTERNS
    ignored_options = (
        *("enable-amx", "enable-arm-bf16", "enable-arm-i8mm", "enable-arm-neon", "enable-arm-sve", "enable-x86vector"),
        *("force-32bit-vector-indices", "use-vector-alignment"),
        *("vector-contract-lowering", "vector-transpose-lowering"),
    )

    def options(self, index_width: int) -> reductions.Options:
        return reductions.Options(index_width, reassociate=self.reassociate_fp_reductions)
