"""test-vector-scan-lowering."""

from __future__ import annotations

from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.vector.patterns.shapes import LOWER_SCAN
from lowerdeck.rewrite.greedy import GreedyRewriter


class LowerVectorScan(Pass, name="test-vector-scan-lowering"):
    """Rewrites vector.scan as arith ops on slices."""

    def run(self, root: Operation, context: Context) -> None:
        GreedyRewriter(root, LOWER_SCAN).run()
