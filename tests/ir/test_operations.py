"""Uses, the order of ops in a block, and ops' declared effects."""

import random
from itertools import pairwise

import pytest

from lowerdeck.dialects import arith
from lowerdeck.ir import ordering
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Effect, Operation, Use
from lowerdeck.ir.types import I32
from lowerdeck.syntax.registry import OPS
from support import parsed

LOC = Location.at(1, 1)


def test_a_use_knows_its_position_through_every_edit():
    a, b, c = Block([I32] * 3).args
    op = Operation(LOC, (a, b, a))
    assert a.operand_uses() == [Use(op, 0), Use(op, 2)]
    a.replace_uses(b)
    assert (a.uses, sorted(b.uses[op])) == ({}, [0, 1, 2])
    Use(op, 1).set(c)
    assert (op.operands, b.uses, c.uses) == ((b, c, b), {op: [0, 2]}, {op: [1]})
    op.erase()
    assert b.uses == c.uses == {}


@pytest.mark.parametrize("stride", [4, 1 << 32])
def test_order_is_right_under_random_edits(stride, monkeypatch):
    monkeypatch.setattr(ordering, "_ORDER_STRIDE", stride)
    rng, block, ops = random.Random(1), Block(), []
    for _ in range(3000):
        place = rng.choice([0, len(ops), len(ops) // 2, rng.randint(0, len(ops))])
        op = Operation(LOC)
        if ops and rng.random() < 0.2:
            op = ops.pop(rng.randrange(len(ops)))
            op.detach()
            place = min(place, len(ops))
        block.insert(op, ops[place] if place < len(ops) else None)
        ops.insert(place, op)
        if rng.random() < 0.7:
            other = rng.randrange(len(ops))
            assert op.is_before(ops[other]) == (place < other)
    assert all(first.is_before(second) for first, second in pairwise(ops))


def test_inserting_at_one_place_renumbers_few_ops():
    block = Block()
    block.insert(first := Operation(LOC))
    block.insert(last := Operation(LOC))
    renumbered = 0
    for step in range(4000):
        block.insert(op := Operation(LOC), last)
        assert first.is_before(op)
        if step % 100 == 0:
            before = [each.block_order for each in block.ops]
        elif step % 100 == 1:
            renumbered += sum(old != each.block_order for old, each in zip(before, block.ops, strict=False))
    assert renumbered < 40 * 100


def test_effects_by_operand():
    module = parsed("""
    func.func @f(%a: memref<4xf32>, %b: memref<4xf32>, %i: index, %x: f32) {
      memref.copy %a, %b : memref<4xf32> to memref<4xf32>
      affine.store %x, %a[%i] : memref<4xf32>
      %v = vector.transfer_read %a[%i], %x : memref<4xf32>, vector<4xf32>
      linalg.copy ins(%a : memref<4xf32>) outs(%b : memref<4xf32>)
      call @f(%a, %b, %i, %x) : (memref<4xf32>, memref<4xf32>, index, f32) -> ()
      memref.dealloc %a : memref<4xf32>
      return
    }""")
    read, write, none = Effect.READ, Effect.WRITE, Effect.NONE
    ops = module.children()[0].children()[:-1]
    assert [[op.effect_on(i) for i in range(len(op.operands))] for op in ops] == [
        [read, write],
        [none, write, none],
        [read, none, none],
        [read, write],
        [Effect.UNKNOWN] * 4,
        [Effect.FREE],
    ]
    assert [op.effects for op in ops[:3]] == [read | write, write, read]
    assert arith.AddIOp.effects is none


def test_every_op_implements_the_hooks_of_its_interfaces():
    abstract = [
        f"{name}: {key}"
        for name, definition in OPS.items()
        for key in dir(definition)
        if getattr(next(vars(base)[key] for base in definition.__mro__ if key in vars(base)), "__isabstractmethod__", 0)
    ]
    assert abstract == []
