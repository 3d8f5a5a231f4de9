"""The base of the passes that upstream runs on one function, but that must see its callers and callees here."""

from __future__ import annotations

from abc import abstractmethod

from lowerdeck.dialects import func
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import nearest_table
from lowerdeck.passes.base import Context, Pass


class WholeModulePass(Pass):
    """When nested on func.func, processes the whole module while visiting the first function."""

    def run(self, root: Operation, context: Context) -> None:
        earlier = root.prev
        while earlier is not None and not isinstance(earlier, func.FuncOp):
            earlier = earlier.prev
        if root.is_symbol_table:
            self.run_on_module(root, context)
        elif isinstance(root, func.FuncOp) and earlier is None:
            self.run_on_module(nearest_table(root), context)

    @abstractmethod
    def run_on_module(self, module: Operation, context: Context) -> None: ...
