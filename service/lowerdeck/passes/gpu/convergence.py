"""Finds the blocks of a kernel that all the lanes of a warp run, equally often."""

from __future__ import annotations

from collections.abc import Iterable

from lowerdeck.dialects import gpu
from lowerdeck.ir.cfg import dominator_tree, predecessors
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Value

_IDS_OF_THREADS = (gpu.ThreadIdOp, gpu.LaneIdOp, gpu.GlobalIdOp)


def converged_blocks(kernel: gpu.FuncOp) -> set[Block]:
    """Lanes part at a branch on a value that may differ between them, and meet again where all its paths join."""
    joins, parted = _joins(kernel), set[Block]()
    varying: set[Value] = set()
    pending: list[Value] = []

    def vary(values: Iterable[Value]) -> None:
        fresh = [value for value in values if value not in varying]
        varying.update(fresh)
        pending.extend(fresh)

    vary(kernel.private)
    vary(result for op in kernel.walk() if _may_vary_by_itself(op) for result in op.results)
    while pending:
        value = pending.pop()
        for user in value.uses:
            vary(user.results)
            for block, passed in zip(user.successors, user.successor_operands(), strict=True):
                vary(argument for argument, given in zip(block.args, passed, strict=False) if given is value)
            if len(user.successors) > 1 and user.operands[0] is value and user.parent and user.parent not in parted:
                join = joins.get(user.parent)
                vary(join.args if join else ())
                for block in _between(user.parent, join):
                    parted.add(block)
                    vary((*block.args, *(result for op in block.ops for result in op.results)))
    return set(kernel.body.blocks) - parted


def _may_vary_by_itself(op: Operation) -> bool:
    return isinstance(op, _IDS_OF_THREADS) or op.dialect in ("nvvm", "rocdl") or bool(op.effects & ~Effect.READ)


def _between(branch: Block, join: Block | None) -> list[Block]:
    found, seen = [branch], {join}
    for block in found:
        found += [successor for successor in dict.fromkeys(block.successors) if successor not in seen]
        seen.update(block.successors)
    return found[1:]


def _joins(kernel: gpu.FuncOp) -> dict[Block, Block]:
    """The nearest block that every path from each one goes through: its dominator, once the edges are turned round."""
    incoming = predecessors(kernel.body)
    end, mirrors = Block(), {block: Block() for block in incoming}
    end.insert(Operation(kernel.loc, successors=[mirrors[block] for block in incoming if not block.successors]))
    for block, sources in incoming.items():
        mirrors[block].insert(Operation(kernel.loc, successors=[mirrors[source] for source in sources]))
    originals = {mirror: block for block, mirror in mirrors.items()}
    tree = dominator_tree(Region(end, *originals))
    return {originals[child]: originals[join] for join in tree if join is not end for child in tree[join]}
