"""Post-dominators and divergence, against their definitions on random control-flow graphs."""

import random

import pytest

from lowerdeck.analysis.divergence import Divergence
from lowerdeck.analysis.post_dominance import immediate_post_dominators
from lowerdeck.dialects import llvm
from lowerdeck.dialects.branches import Edge
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Region
from lowerdeck.ir.types import I1

LOC = Location.at(1, 1)


def _random_body(seed):
    """The entry's first argument is to be varying, and its second uniform."""
    rng = random.Random(seed)
    blocks = [Block([I1, I1]), *(Block() for _ in range(rng.randint(2, 9)))]
    for block in blocks:
        kind = rng.random()
        if block is blocks[-1] or kind < 0.1:
            block.insert(llvm.ReturnOp(LOC))
        elif kind < 0.2:
            block.insert(llvm.UnreachableOp(LOC))
        else:
            targets = (Edge(rng.choice(blocks[1:])) for _ in range(2))
            block.insert(llvm.CondBrOp.on(LOC, rng.choice(blocks[0].args), *targets))
    return Region(*blocks)


def _reached(starts, avoiding=None):
    found = [block for block in dict.fromkeys(starts) if block is not avoiding]
    for block in found:
        found += [each for each in dict.fromkeys(block.successors) if each is not avoiding and each not in found]
    return found


def _returns(block, avoiding=None):
    return any(isinstance(each.last, llvm.ReturnOp) for each in _reached([block], avoiding))


@pytest.mark.parametrize("seed", range(4))
def test_both_analyses_follow_their_definitions(seed):
    for body in map(_random_body, range(100 * seed, 100 * seed + 100)):
        strict = {
            block: {other for other in body.blocks if other is not block and not _returns(block, other)}
            for block in filter(_returns, body.blocks)
        }
        joins = {block: max(found, key=lambda each: len(strict[each])) for block, found in strict.items() if found}
        assert immediate_post_dominators(body) == joins

        varying = body.entry.args[0]
        sources = [block for block in body.blocks if varying in block.terminator.operands]
        divergent = {block for source in sources for block in _reached(source.successors, joins.get(source))}
        assert Divergence(body, lambda op: False, [varying]).divergent == divergent


def test_a_join_of_uniform_values_varies_only_after_a_divergent_branch():
    entry, join = Block([I1, I1, I1]), Block([I1])
    condition, first, second = entry.args
    entry.insert(llvm.CondBrOp.on(LOC, condition, Edge(join, [first]), Edge(join, [second])))
    join.insert(llvm.ReturnOp(LOC))
    body = Region(entry, join)
    assert Divergence(body, lambda op: False).varying == set()
    assert Divergence(body, lambda op: False, [condition]).varying == {condition, join.args[0]}
    assert Divergence(body, lambda op: False, [second]).varying == {second, join.args[0]}
