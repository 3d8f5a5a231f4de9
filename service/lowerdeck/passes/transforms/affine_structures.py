"""Simplifies the maps and sets of affine ops, and removes the conditionals that they decide."""

from __future__ import annotations

from lowerdeck.analysis.dependences import Instance, solver
from lowerdeck.analysis.dependences.instances import System
from lowerdeck.dialects import affine
from lowerdeck.ir.affine import NEVER, IntegerSet
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.loops.counted import restore_affine_rules
from lowerdeck.passes.transforms import affine_maps, simplifications
from lowerdeck.passes.transforms.dead_code import erase_unused_ops
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter

_CONTROL = GreedyPatterns({kind: simplifications.PATTERNS[kind] for kind in (affine.IfOp, affine.ForOp)})


def _never_holds(op: affine.IfOp) -> bool:
    """Whether the constraints contradict each other, or the bounds of the loops around."""
    system = System((op,))
    Instance(system, op.then_region.entry.terminator)
    return bool(solver.is_empty(system.relation()))


class SimplifyAffineStructures(Pass, name="affine-simplify-structures"):
    """Simplifies affine maps and sets, and removes the branches that they decide."""

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            if isinstance(op, affine.IfOp) and op.operands and _never_holds(op):
                op.set_attr("condition", IntegerSet(0, 0, (NEVER,)))
                op.set_operands(())
        GreedyRewriter(root, GreedyPatterns.joined(affine_maps.PATTERNS, _CONTROL)).run()
        erase_unused_ops(root)
        restore_affine_rules(root, context.symbols)
