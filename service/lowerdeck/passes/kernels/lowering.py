"""lower-kernels."""

from __future__ import annotations

from collections.abc import Collection

from lowerdeck.analysis.aliasing import Aliasing
from lowerdeck.analysis.effects import is_trivially_dead
from lowerdeck.analysis.placement import device_code
from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import fused, linalg, memref
from lowerdeck.ir.interfaces import ViewLike
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import SymbolTable, visibility
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.fusion.forming import wants_fast_code
from lowerdeck.passes.kernels.from_buffers import is_candidate, to_kernel
from lowerdeck.passes.kernels.functions import KernelLibrary
from lowerdeck.passes.loops.affine_arithmetic import IndexRewriter
from lowerdeck.passes.loops.lower_affine import lower_misplaced_affine_ops
from lowerdeck.passes.transforms.symbol_dce import remove_dead_symbols


class LowerKernels(Pass, name="lower-kernels"):
    """Makes vectorised, tiled and parallel loops for the CPU of fused.kernel ops and large products on buffers."""

    needs_symbol_table = True

    def lowers(self) -> Collection[type[Operation]]:
        return fused.KernelOp, fused.YieldOp

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        if survey.has(fused.KernelOp):
            return self
        may_have_some = any(issubclass(each, linalg.Structured) for each in survey.classes)
        return self if may_have_some and wants_fast_code(context) and any(map(is_candidate, survey.ops)) else None

    def run(self, root: Operation, context: Context) -> None:
        builder, aliasing = IndexRewriter(root, context.symbols), Aliasing()
        on_device = device_code(root, context.symbols)
        for op in root.walk() if wants_fast_code(context) else ():
            if op not in on_device and is_candidate(op):
                to_kernel(op, builder, aliasing, context.math)
        libraries: dict[SymbolTable, KernelLibrary] = {}
        for op in root.walk():
            if isinstance(op, fused.KernelOp) and not op.results:
                table = context.symbols.around(op)
                (libraries.get(table) or libraries.setdefault(table, KernelLibrary(table, context))).replace_by_call(op)
        if repacked := {each for library in libraries.values() for each in library.repacked}:
            for op in reversed(root.walk()):
                if isinstance(op, ViewLike | memref.GetGlobalOp) and is_trivially_dead(op):
                    op.erase()
            remove_dead_symbols(root, context.symbols, lambda op: op in repacked and visibility(op) == "private")
        lower_misplaced_affine_ops(root, context.symbols)
