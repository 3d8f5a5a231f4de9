"""Moves an op into the one branch that uses it, so that the other branches do not pay for it.

It is legal for a pure op. Nothing sinks into a loop, where it would run more often.
"""

from __future__ import annotations

from lowerdeck.analysis.effects import is_pure
from lowerdeck.ir.cfg import reverse_postorder
from lowerdeck.ir.interfaces import LoopLike, RegionBranch
from lowerdeck.ir.operation import Operation, Region
from lowerdeck.ir.types import INDEX, MemRefType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.loops.counted import restore_affine_rules
from lowerdeck.passes.transforms.affine_rules import binds_values


def sink_into_branches(root: Operation) -> None:
    keeps_symbols = any(map(binds_values, root.walk()))
    pending = list(root.regions)
    while pending:
        region = pending.pop()
        # Users come first, so that a whole chain follows its last op.
        ops = [op for block in reverse_postorder(region) for op in block.ops]
        for op in reversed(ops):
            branch = None if keeps_symbols and _is_symbol_by_position(op) else _only_using_branch(op, region)
            if branch is not None and is_pure(op):
                op.detach()
                branch.entry.insert(op, branch.entry.first)
            else:
                pending += op.regions


def _is_symbol_by_position(op: Operation) -> bool:
    """Any index at the top of a function is a valid affine symbol, as is the size of any buffer there."""
    gives_index = any(type is INDEX or isinstance(type, MemRefType) for type in op.result_types)
    return gives_index and (bool(op.regions) or any(type is not INDEX for type in op.operand_types))


def _only_using_branch(op: Operation, home: Region) -> Region | None:
    found = {_branch_around(user, home) for result in op.results for user in result.uses}
    return found.pop() if len(found) == 1 else None


def _branch_around(user: Operation, home: Region) -> Region | None:
    """The region around `user` that belongs to an op in `home` and runs at most once."""
    region = None
    while user.parent is not None and user.parent.parent is not home and user.parent_op is not None:
        region, user = user.parent.parent, user.parent_op
    runs_once = isinstance(user, RegionBranch) and not isinstance(user, LoopLike) and not user.is_allocation_scope
    return region if runs_once else None


class ControlFlowSink(Pass, name="control-flow-sink"):
    """Moves pure ops into the one conditional region that uses them."""

    def run(self, root: Operation, context: Context) -> None:
        sink_into_branches(root)
        restore_affine_rules(root, context.symbols)
