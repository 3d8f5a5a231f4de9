"""Products of narrow integers, two at a time.

x86 multiplies pairs of 16-bit integers and adds each pair's products in one instruction, while a 32-bit product is
slow. So each factor becomes two neighbouring factors in one `i32`, and the depth is halved. Sums wrap as before.
"""

from __future__ import annotations

from dataclasses import replace

from lowerdeck.dialects import arith, fused, vector
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.operation import Block, Value
from lowerdeck.ir.types import I16, I32, VectorType, bit_width
from lowerdeck.passes.fusion.contractions import contraction_of
from lowerdeck.passes.fusion.nests import Loop
from lowerdeck.passes.kernels.emitter import Emitter
from lowerdeck.passes.kernels.streams import FlatKernel, Stage


def _fits_16_bits(factor: Value) -> bool:
    if not isinstance(factor.op, arith.ExtSIOp | arith.ExtUIOp) or factor.type is not I32:
        return False
    return bit_width(factor.op.operands[0].type) + isinstance(factor.op, arith.ExtUIOp) <= 16


def in_pairs(builder: Emitter, kernel: FlatKernel) -> FlatKernel | None:
    """Its product is right only if `multiply_pairs` stands for the multiplication."""
    stage = next((stage for stage in kernel.stages if stage.reductions), None)
    if stage is None or (found := contraction_of(stage.nest)) is None:
        return None
    single = stage.reductions[-1]
    if not isinstance(single.size, int) or single.size % 2 or not all(_fits_16_bits(each.value) for each in found):
        return None
    pair, body, (total,) = Loop(single.size // 2, True), Block(), stage.nest.writes
    inner, halves = Builder(stage.nest.loc, body), []
    paired = Stage(
        replace(stage.nest, body=body, reads={}, writes={}), stage.parallel, [*stage.reductions[:-1], pair], {}
    )
    for half in range(2):
        cloner = Cloner()
        for argument, access in stage.nest.reads.items():
            cloner.values[argument] = copy = body.add_argument(argument.type)
            paired.nest.reads[copy] = access
            paired.streams[copy] = stage.streams[argument].restarted(builder, single, half, {pair: 2})
        for op in stage.nest.needed_for(each.value for each in found)[0]:
            inner.insert(cloner.op(op))
        halves.append([cloner.values[each.value] for each in found])
    mask, shift = (arith.constant(inner, number, I32) for number in (0xFFFF, 16))
    lhs, rhs = (
        inner.like(arith.OrIOp, inner.like(arith.AndIOp, low, mask), inner.like(arith.ShLIOp, high, shift))
        for low, high in zip(*halves, strict=True)
    )
    old = body.add_argument(I32)
    paired.nest.writes[old], paired.streams[old] = stage.nest.writes[total], stage.streams[total]
    inner.insert(fused.YieldOp(inner.loc, [inner.like(arith.AddIOp, old, inner.like(arith.MulIOp, lhs, rhs))]))
    return replace(kernel, stages=[paired if each is stage else each for each in kernel.stages])


def multiply_pairs(builder: Builder, lhs: Value, rhs: Value) -> Value:
    """In the form that LLVM selects `pmaddwd` for."""
    count = 2 * lhs.type_as(VectorType).size
    halves = (builder.value(vector.BitCastOp, (each,), VectorType((count,), I16)) for each in (lhs, rhs))
    products = builder.like(
        arith.MulIOp, *(builder.value(arith.ExtSIOp, (each,), VectorType((count,), I32)) for each in halves)
    )
    return builder.like(
        arith.AddIOp, *builder.build(vector.DeinterleaveOp, source=products, evens=lhs.type, odds=lhs.type).results
    )
