"""The base of the conversion passes."""

from __future__ import annotations

from collections.abc import Collection
from typing import ClassVar

from lowerdeck.dialects.dlti import declared_index_width
from lowerdeck.dialects.llvm.types import MAX_INTEGER_WIDTH
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions
from lowerdeck.rewrite.walk import Patterns


class ConversionPass(Pass):
    """One table of patterns. Alone, it leaves casts where it meets ops that other passes convert."""

    index_bitwidth: int = option(default=0, help="the bits of an index; 0 takes them from the data layout, or 64")

    patterns: ClassVar[Patterns[Converter]]

    def options(self, index_width: int) -> LoweringOptions:
        return LoweringOptions(index_width)

    def index_width(self, root: Operation) -> int:
        declared = declared_index_width(root)
        width = self.index_bitwidth or (64 if declared is None else declared)
        if not 0 < width <= MAX_INTEGER_WIDTH:
            raise CompileError("invalid_option", f"an index cannot have {width} bits", hint="use 32 or 64")
        return width

    def run(self, root: Operation, context: Context) -> None:
        Converter(root, context, self.options(self.index_width(root))).apply(self.patterns)

    def lowers(self) -> Collection[type[Operation]]:
        return self.patterns.keys()
