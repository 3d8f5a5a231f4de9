"""convert-to-llvm: every conversion's patterns in one walk."""

from __future__ import annotations

from collections.abc import Collection

from lowerdeck.ir.diagnostics import CompileError, did_you_mean
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, option
from lowerdeck.passes.conversion.to_llvm import arith, cf, complex, func, index, libm, math, memref, openmp, ub, vector
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions
from lowerdeck.rewrite.walk import Patterns

TABLES = [
    arith.PATTERNS,
    index.PATTERNS,
    libm.PATTERNS,
    math.PATTERNS,  # after libm, so that an intrinsic wins over a call
    complex.PATTERNS,
    ub.PATTERNS,
    cf.PATTERNS,
    memref.PATTERNS,
    func.PATTERNS,
    vector.PATTERNS,
    openmp.PATTERNS,
]
PATTERNS = Patterns[Converter]({definition: pattern for table in TABLES for definition, pattern in table.items()})


class ConvertToLLVM(ConversionPass, name="convert-to-llvm"):
    """Runs every conversion to the llvm dialect at once, so that no casts stand between them."""

    filter_dialects: tuple[str, ...] = option(default=(), help="convert only the ops of these dialects")

    ignored_options = ("allow-pattern-rollback", "dynamic")

    def options(self, index_width: int) -> LoweringOptions:
        return LoweringOptions(index_width, omit_unused_aggregates=True)

    def _selected(self) -> Patterns[Converter]:
        if not self.filter_dialects:
            return PATTERNS
        known = {definition.name.partition(".")[0] for definition in PATTERNS}
        for dialect in set(self.filter_dialects) - known:
            raise CompileError("invalid_option", f"no conversion of '{dialect}'", hint=did_you_mean(dialect, known))
        prefixes = tuple(f"{dialect}." for dialect in self.filter_dialects)
        return Patterns({key: pattern for key, pattern in PATTERNS.items() if key.name.startswith(prefixes)})

    def run(self, root: Operation, context: Context) -> None:
        Converter(root, context, self.options(self.index_width(root))).apply(self._selected())

    def lowers(self) -> Collection[type[Operation]]:
        return self._selected().keys()
