"""The base of the conversion passes."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import ClassVar

from lowerdeck.dialects.llvm.types import MAX_INTEGER_WIDTH
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions
from lowerdeck.rewrite.walk import Patterns

_INDEX_ENTRY = re.compile(r"(?:dl_entry<\s*index\s*,|\bindex\s*=)\s*(\d{1,9})")


class ConversionPass(Pass):
    """One table of patterns. Alone, it leaves casts where it meets ops that other passes convert."""

    index_bitwidth: int = option(default=0, help="the bits of an index; 0 takes them from the data layout, or 64")

    patterns: ClassVar[Patterns[Converter]]

    def options(self, index_width: int) -> LoweringOptions:
        return LoweringOptions(index_width)

    def index_width(self, root: Operation) -> int:
        width = self.index_bitwidth or _declared_index_width(root)
        if not 0 < width <= MAX_INTEGER_WIDTH:
            raise CompileError("invalid_option", f"an index cannot have {width} bits", hint="use 32 or 64")
        return width

    def run(self, root: Operation, context: Context) -> None:
        Converter(root, context, self.options(self.index_width(root))).apply(self.patterns)

    def lowers(self) -> Collection[type[Operation]]:
        return self.patterns.keys()


def _declared_index_width(root: Operation) -> int:
    for op in (root, *root.ancestors()):
        if "dlti.dl_spec" in op.attrs and (entry := _INDEX_ENTRY.search(op.attrs["dlti.dl_spec"].text)):
            return int(entry[1])
    return 64
