"""Folds ops, simplifies branches and removes dead code, until nothing changes."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from lowerdeck.analysis.channels import invariant_channels
from lowerdeck.dialects.branches import BranchLike
from lowerdeck.ir.cfg import erase_unreachable
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.transforms import affine_maps, simplifications, tensors
from lowerdeck.passes.transforms.affine_rules import binds_values, hide_forbidden_operands, may_pass_for_symbol
from lowerdeck.passes.transforms.control_flow import simplify_blocks
from lowerdeck.passes.transforms.dead_code import remove_dead_code
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter

PATTERNS = GreedyPatterns.joined(affine_maps.PATTERNS, simplifications.PATTERNS, tensors.PATTERNS)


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
                rewriter = _Canonicalizer(scope)
                if not (rewriter.run() | remove_dead_code(scope)) or 0 <= self.max_iterations <= rounds:
                    break
            scopes += [inner for inner in rewriter.isolated if inner.parent is not None]
        hide_forbidden_operands(root)


class _Canonicalizer(GreedyRewriter):
    """One round on one isolated op: the patterns, plus value propagation along branches and through regions."""

    def __init__(self, root: Operation) -> None:
        super().__init__(root, PATTERNS)
        self.isolated: list[Operation] = []
        self._with_invariants: list[Operation] = []
        self._speculatable: dict[Operation, bool] = {}

    def run(self) -> bool:
        super().run()
        # Outermost first, so that the uses of an argument move once however many loops pass it down.
        for op in reversed(self._with_invariants):
            for channel, value in list(invariant_channels(op)) if op.parent is not None else ():
                for target in channel.targets:
                    self.replace_uses(target, value)
        return self.edits > 0

    @functools.cached_property
    def _has_affine_ops(self) -> bool:
        return any(map(binds_values, self.root.walk()))

    def enters(self, op: Operation) -> bool:
        if op.is_isolated:
            self.isolated.append(op)
        return not op.is_isolated

    def may_rewrite(self, op: Operation) -> bool:
        return not (op.regions and may_pass_for_symbol(op, self._speculatable) and self._has_affine_ops)

    def leave(self, op: Operation) -> None:
        if (invariants := list(invariant_channels(op))) and self.may_rewrite(op):
            self._with_invariants.append(op)
            for channel, value in invariants:
                for result in (target for target in channel.targets if target.op is op):
                    self.replace_uses(result, value)

    def blocks_to_sweep(self, region: Region) -> Iterable[Block]:
        if region.first is region.last or (region.parent is not None and region.parent.keeps_blocks):
            return super().blocks_to_sweep(region)
        return self._reached_blocks(region)

    def _reached_blocks(self, region: Region) -> Iterator[Block]:
        """Propagates values along live edges only, so that a chain of constant branches folds in one round."""
        order = erase_unreachable(region)
        position = {block: index for index, block in enumerate(order)}
        undecided = {region.entry}  # the blocks with an incoming edge that the sweep does not see first
        for block in order:
            is_known = isinstance(block.terminator, BranchLike)
            undecided.update(to for to in block.successors if not is_known or position[to] <= position[block])
        arrivals: defaultdict[Block, list[Sequence[Value]]] = defaultdict(list)
        for block in order:
            if block not in undecided:
                if block not in arrivals:
                    continue
                for arg, *passed in zip(block.args, *arrivals[block], strict=True):
                    if len(set(passed)) == 1:
                        self.replace_uses(arg, passed[0])
            yield block
            if isinstance(block.terminator, BranchLike):
                for edge in block.terminator.edges:
                    arrivals[edge.block].append(edge.values)
        self.edits += simplify_blocks(region)
