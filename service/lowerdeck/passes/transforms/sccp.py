"""Replaces the values that `analysis/constants.py` finds to be constant. Branches stay, for `canonicalize`."""

from __future__ import annotations

from lowerdeck.analysis.constants import Constants
from lowerdeck.analysis.effects import is_observable
from lowerdeck.dialects import scf, vector
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.transforms.affine_rules import hide_forbidden_operands
from lowerdeck.rewrite.constants import materialize


class PropagateConstants(Pass, name="sccp"):
    """Propagates constants along the branches, regions and calls that can run."""

    def run(self, root: Operation, context: Context) -> None:
        found = Constants(root, context.symbols, context.entry)

        def replace(value: Value, like: Operation, block: Block, before: Operation | None) -> bool:
            attribute = found.known.get(value)
            constant = None if attribute is None else materialize(like, attribute, value.type)
            if constant is not None and value.uses:
                block.insert(constant, before)
                value.replace_uses(constant.results[0])
            return constant is not None

        for op in root.walk():
            if op is not root and (op.parent not in found.reached or op.constant_value() is not None):
                continue
            if op.parent is not None and op.results and _may_hold_constants(op.parent):
                replaced = [replace(result, op, op.parent, op) for result in op.results]
                if all(replaced) and _is_unobservable(op, found):
                    op.erase()
                    continue
            for block in (block for region in op.regions for block in region.blocks):
                for argument in reversed(block.args):
                    replace(argument, op, block, block.first)
        hide_forbidden_operands(root)


def _may_hold_constants(block: Block) -> bool:
    return not isinstance(block.parent_op, vector.MaskOp)


def _is_unobservable(op: Operation, found: Constants) -> bool:
    """Only what can run counts. A loop that never comes back to its condition terminates."""
    return not any(
        inner.after.entry in found.reached if isinstance(inner, scf.WhileOp) else is_observable(inner)
        for inner in op.walk()
        if inner.parent in found.reached
    )
