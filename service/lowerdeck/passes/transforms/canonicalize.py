"""Folds ops, simplifies branches and removes dead code, until nothing changes."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence

from lowerdeck.dialects.branches import BranchLike
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cfg import erase_unreachable, reverse_postorder
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.transforms.affine_rules import binds_values, hide_forbidden_operands, may_pass_for_symbol
from lowerdeck.passes.transforms.channels import replace_invariant_channels
from lowerdeck.passes.transforms.constants import ConstantPool, materialize
from lowerdeck.passes.transforms.control_flow import simplify_blocks
from lowerdeck.passes.transforms.dead_code import remove_dead_code
from lowerdeck.passes.transforms.effects import may_be_isolated
from lowerdeck.passes.transforms.simplifications import PATTERNS


class Canonicalize(Pass, name="canonicalize"):
    """Folds constants, simplifies branches and loops, and removes dead code."""

    max_iterations: int = option(default=10, help="The most rounds to spend on one function; -1 sets no limit.")

    ignored_options = (
        *("top-down", "region-simplify", "max-num-rewrites"),
        *("test-convergence", "disable-patterns", "enable-patterns"),
    )

    def run(self, root: Operation, context: Context) -> None:
        scopes = [root]
        while scopes:
            scope = scopes.pop()
            for rounds in itertools.count(1):
                sweep = _Sweep(scope)
                if not (sweep.changed | remove_dead_code(scope)) or 0 <= self.max_iterations <= rounds:
                    break
            scopes += [inner for inner in sweep.isolated if inner.parent is not None]
        hide_forbidden_operands(root)


class _Sweep:
    """Visits each op after the definitions of its operands, so a whole chain folds in one sweep.

    The rest of a block is the worklist: ops that a pattern puts ahead of the op it replaces are visited next.
    Only what flows backwards, round a loop or from uses to definitions, needs another sweep.
    """

    def __init__(self, root: Operation) -> None:
        self.root = root
        self.changed = False
        self.isolated: list[Operation] = []
        self._regions(root, None)

    @functools.cached_property
    def _has_affine_ops(self) -> bool:
        return any(map(binds_values, self.root.walk()))

    def _regions(self, parent: Operation, pool: ConstantPool | None) -> None:
        for region in parent.regions:
            if region.is_empty:
                continue
            constants = pool or ConstantPool(region.entry)
            if region.first is region.last:
                self._block(region.entry, constants)
            elif parent.keeps_blocks:
                for block in reverse_postorder(region):
                    self._block(block, constants)
            else:
                self._blocks(region, constants)
                self.changed |= simplify_blocks(region)

    def _blocks(self, region: Region, pool: ConstantPool) -> None:
        """Constants flow along the branches that are still taken, so a chain of decided branches goes at once."""
        order = erase_unreachable(region)
        position = {block: index for index, block in enumerate(order)}
        undecided = {region.entry}  # the blocks with an edge that cannot be seen ahead of their turn
        for block in order:
            is_known = isinstance(block.terminator, BranchLike)
            undecided.update(to for to in block.successors if not is_known or position[to] <= position[block])
        arrivals: defaultdict[Block, list[Sequence[Value]]] = defaultdict(list)
        for block in order:
            if block not in undecided:
                if block not in arrivals:
                    continue
                for arg, *passed in zip(block.args, *arrivals[block], strict=True):
                    if arg.uses and len(set(passed)) == 1:
                        arg.replace_uses(passed[0])
            self._block(block, pool)
            if isinstance(block.terminator, BranchLike):
                for edge in block.terminator.edges:
                    arrivals[edge.block].append(edge.values)

    def _block(self, block: Block, pool: ConstantPool) -> None:
        op = block.first
        while op is not None:
            previous, following = op.prev, op.next
            keeps_results = bool(op.regions) and may_pass_for_symbol(op) and self._has_affine_ops
            if not op.operands and op.constant_value() is not None:
                pool.adopt(op)
            elif _fold(op, pool) or (not keeps_results and _rewrite(op)):
                self.changed = True
                following = block.first if previous is None else previous.next
            elif op.is_isolated:
                self.isolated.append(op)
            elif op.regions:
                self._regions(op, None if op.keeps_constants or may_be_isolated(op) else pool)
                self.changed |= not keeps_results and replace_invariant_channels(op)
            op = following


def _fold(op: Operation, pool: ConstantPool) -> bool:
    if not op.results:
        return False
    constants = [operand.constant for operand in op.operands]
    if op.is_commutative and len(constants) == 2 and constants[0] is not None and constants[1] is None:
        op.operands = op.operands[::-1]
        constants.reverse()
    folded = op.fold(constants)
    if folded is None:
        return False
    stand_ins: list[Value | Operation] = []
    for result, item in zip(op.results, [folded] if isinstance(folded, Value | Attribute) else folded, strict=True):
        stand_in = materialize(op, item, result.type) if isinstance(item, Attribute) else item
        # Only in a graph region can an op fold to its own result.
        if stand_in is None or (isinstance(stand_in, Value) and stand_in.op is op):
            return False
        stand_ins.append(stand_in)
    op.replace([item if isinstance(item, Value) else pool.adopt(item) for item in stand_ins])
    return True


def _rewrite(op: Operation) -> bool:
    pattern = PATTERNS.get(type(op))
    replacement = None if pattern is None else pattern(op, Builder.ahead_of(op))
    if replacement is not None:
        op.replace((replacement,) if isinstance(replacement, Value) else replacement)
    return replacement is not None
