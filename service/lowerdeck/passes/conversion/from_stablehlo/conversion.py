"""The pass."""

from __future__ import annotations

from collections.abc import Collection

from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.arrays import FrontEnd
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS


class LegalizeToLinalg(Pass, name="stablehlo-legalize-to-linalg"):
    """Lowers StableHLO and CHLO to linalg, tensor, scf and arith."""

    needs_symbol_table = True
    ignored_options = ("enable-primitive-ops", "enable-sparse-ops", "capture-scalar-inputs")

    def run(self, root: Operation, context: Context) -> None:
        FrontEnd(root, context.symbols, LOWERINGS).run()

    def lowers(self) -> Collection[type[Operation]]:
        return LOWERINGS.keys()
