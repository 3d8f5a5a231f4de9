"""The control-flow graph of a region: order, reachability and dominance."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from lowerdeck.ir.operation import Block, Region

Edges = Callable[[Block], Sequence[Block]]


def reverse_postorder(region: Region) -> list[Block]:
    """The reachable blocks, each after all its dominators."""
    if region.first is region.last:
        return region.blocks
    order = []
    seen = {region.entry}
    stack = [(region.entry, reversed(region.entry.successors))]
    while stack:
        block, successors = stack[-1]
        for successor in successors:
            if successor not in seen:
                seen.add(successor)
                stack.append((successor, reversed(successor.successors)))
                break
        else:
            order.append(block)
            stack.pop()
    return order[::-1]


def predecessors(region: Region) -> dict[Block, list[Block]]:
    """One entry per edge, so a block that branches twice to another is listed twice."""
    found: dict[Block, list[Block]] = {block: [] for block in region.blocks}
    for block in found:
        for successor in block.successors:
            found[successor].append(block)
    return found


def erase_unreachable(region: Region) -> list[Block]:
    """Erase the blocks that control never reaches. Returns the rest in reverse postorder."""
    if region.first is region.last:
        return [] if region.first is None else [region.first]
    order = reverse_postorder(region)
    blocks = region.blocks
    if len(order) < len(blocks):
        reachable = set(order)
        for block in blocks:
            if block not in reachable:
                block.erase()
    return order


def dominator_tree(region: Region) -> dict[Block, list[Block]]:
    """Each reachable block's children, in the order of the region."""
    incoming = predecessors(region)
    parents = immediate_dominators(region.entry, lambda block: block.successors, incoming.__getitem__)
    children: dict[Block, list[Block]] = {block: [] for block in (region.entry, *parents)}
    for block in incoming:
        if block in parents:
            children[parents[block]].append(block)
    return children


def immediate_dominators(root: Block, outgoing: Edges, incoming: Edges) -> dict[Block, Block]:
    """The immediate dominator of each block reachable from `root` (Lengauer-Tarjan with path compression)."""
    blocks, parent = _depth_first(root, outgoing)
    number = {block: index for index, block in enumerate(blocks)}
    semi, label, dominator = (list(range(len(blocks))) for _ in range(3))
    ancestor = [-1] * len(blocks)
    buckets: list[list[int]] = [[] for _ in blocks]

    def lowest_on_path(node: int) -> int:
        path = []
        top = node
        while ancestor[top] >= 0 and ancestor[ancestor[top]] >= 0:
            path.append(top)
            top = ancestor[top]
        for step in reversed(path):
            above = ancestor[step]
            if semi[label[above]] < semi[label[step]]:
                label[step] = label[above]
            ancestor[step] = ancestor[above]
        return label[node]

    for node in range(len(blocks) - 1, 0, -1):
        for predecessor in incoming(blocks[node]):
            if predecessor in number:
                semi[node] = min(semi[node], semi[lowest_on_path(number[predecessor])])
        buckets[semi[node]].append(node)
        ancestor[node] = parent[node]
        for waiting in buckets[parent[node]]:
            lowest = lowest_on_path(waiting)
            dominator[waiting] = lowest if semi[lowest] < semi[waiting] else parent[node]
        buckets[parent[node]].clear()
    for node in range(1, len(blocks)):
        if dominator[node] != semi[node]:
            dominator[node] = dominator[dominator[node]]
    return {blocks[node]: blocks[dominator[node]] for node in range(1, len(blocks))}


def _depth_first(root: Block, outgoing: Edges) -> tuple[list[Block], list[int]]:
    """The reachable blocks in preorder, and the position of each one's parent in that search."""
    blocks: list[Block] = []
    parents = []
    seen = set()
    stack = [(root, 0)]
    while stack:
        block, parent = stack.pop()
        if block not in seen:
            seen.add(block)
            stack += [(successor, len(blocks)) for successor in reversed(outgoing(block))]
            blocks.append(block)
            parents.append(parent)
    return blocks, parents


def dominance_scopes(region: Region) -> Iterator[tuple[Block, bool]]:
    """Yield `(block, True)`, then the same for the blocks that it dominates, then `(block, False)`."""
    if region.first is None:
        return
    children = {region.first: []} if region.first is region.last else dominator_tree(region)
    stack = [(region.first, True)]
    while stack:
        block, entering = stack.pop()
        yield block, entering
        if entering:
            stack.append((block, False))
            stack += [(child, True) for child in reversed(children[block])]
