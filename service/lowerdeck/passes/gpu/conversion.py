"""The base of the passes that lower a gpu.module for one kind of GPU."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import arith, gpu, math
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.conversion.to_llvm import combined
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import LoweringOptions
from lowerdeck.passes.conversion.to_llvm.elementwise import on_rows
from lowerdeck.passes.conversion.to_llvm.libm import Library
from lowerdeck.passes.conversion.to_llvm.reconcile import reconcile
from lowerdeck.passes.devices import kind_of_chip, kinds_of
from lowerdeck.passes.gpu import kernels, printing, warps
from lowerdeck.passes.gpu.device import DeviceConverter
from lowerdeck.rewrite.walk import Replacement

DevicePatterns = Mapping[type[Operation], Callable[[Any, DeviceConverter], Replacement]]

# Every GPU has exact instructions for these, so they need no library.
_BUILT_IN = (
    *(math.AbsFOp, math.CopySignOp, math.FmaOp, math.SqrtOp, math.RsqrtOp),
    *(math.CeilOp, math.FloorOp, math.TruncOp, math.RoundOp, math.RoundEvenOp),
)


def device_patterns(library: Library, *own: DevicePatterns) -> DevicePatterns:
    return {
        **combined.PATTERNS,
        **{op: pattern for op, pattern in library.patterns().items() if op not in _BUILT_IN},
        # A GPU's own remainder is x - trunc(x / y) * y, which is far off when the quotient is large.
        arith.RemFOp: on_rows(lambda op, e, lhs, rhs: library.call(op, e, "fmod", lhs, rhs)),
        **kernels.PATTERNS,
        **printing.PATTERNS,
        **warps.PATTERNS,
        **{op: pattern for table in own for op, pattern in table.items()},
    }


class DeviceConversion(ConversionPass):
    """Runs every conversion on a gpu.module, unless it is tied to the other kind of GPU."""

    use_bare_ptr_memref_call_conv: bool = option(default=False, help="pass each memref as one pointer")
    allowed_dialects: tuple[str, ...] = option(default=(), help="besides gpu, convert only the ops of these dialects")

    converter: ClassVar[type[DeviceConverter]]
    table: ClassVar[DevicePatterns]
    anchor = "gpu.module"

    def accepts(self, module: Operation) -> bool:
        kinds = kinds_of(module)
        return not kinds or self.converter.kind in kinds

    def options(self, index_width: int) -> LoweringOptions:
        bare = self.use_bare_ptr_memref_call_conv
        return LoweringOptions(index_width, bare_pointers=bare, private_space=self.converter.private_space)

    def _selected(self) -> DevicePatterns:
        prefixes = tuple(f"{dialect}." for dialect in ("gpu", *self.allowed_dialects)) if self.allowed_dialects else ""
        return {op: pattern for op, pattern in self.table.items() if op.name.startswith(prefixes)}

    def run(self, root: Operation, context: Context) -> None:
        if self.accepts(root):
            self.converter(root, context, self.options(self.index_width(root))).apply(self._selected())
            reconcile([op for op in root.walk() if type(op) is CastOp])

    def lowers(self) -> Collection[type[Operation]]:
        return self._selected().keys()

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        """A module that is tied to no kind of GPU is left for the kind that the request names."""
        modules = survey.ops_of(gpu.ModuleOp)
        if not modules:
            return None
        lowered = self.lowers()
        pending = {op.enclosing(gpu.ModuleOp) for op in survey.ops if type(op) in lowered}
        ties = [kinds_of(module) for module in modules if module in pending and self.accepts(module)]
        is_requested = self.converter.kind == kind_of_chip(context.gpu_arch)
        return self if ties and (is_requested or all(ties)) else None
