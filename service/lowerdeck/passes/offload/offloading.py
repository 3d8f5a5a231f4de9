"""offload-kernels."""

from __future__ import annotations

from lowerdeck.analysis.survey import Survey
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import SymbolTable
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.offload.launchers import Launchers
from lowerdeck.passes.offload.residency import Residency
from lowerdeck.passes.offload.selection import Selection, is_from_tensors
from lowerdeck.passes.offload.transfers import Transfers


class OffloadKernels(Pass, name="offload-kernels"):
    """Makes GPU kernels of fused.kernel ops and of the linalg ops that were on tensors, and moves their buffers."""

    needs_symbol_table = True

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        is_due = context.offloads and not context.has_run(OffloadKernels)
        return self if is_due and any(map(is_from_tensors, survey.ops)) else None

    def run(self, root: Operation, context: Context) -> None:
        selection = Selection(root)
        residency = Residency(root, context, selection)
        for op in selection.copies:
            if is_from_tensors(op) and residency.on_device.isdisjoint(op.operands):
                selection.on_host[op] = "it copies between buffers that are both there"
        first_of_each = {(op.loc.source, op.loc.token): op for op in reversed(selection.on_host)}
        for op in reversed(first_of_each.values()):
            context.remark("not_offloaded", f"this runs on the host: {selection.on_host[op]}", op.loc)
        Transfers(selection, residency, context.symbols).insert()
        launchers: dict[SymbolTable, Launchers] = {}
        for op in selection.work:
            if (table := context.symbols.around(op)) not in launchers:
                launchers[table] = Launchers(table, op, context)
            context.remark("offloaded", f"this runs on the GPU, as {launchers[table].replace_by_call(op)}", op.loc)
