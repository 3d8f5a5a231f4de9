"""linalg-fuse-elementwise-ops: inlining alone, where the result is a linalg.generic again."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.effects import is_trivially_dead
from lowerdeck.dialects import affine, linalg, tensor
from lowerdeck.dialects.linalg.structured import PARALLEL, REDUCTION
from lowerdeck.ir.affine import AffineExpr, AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import destination_of
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Use, Value
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.fusion.composition import Read, inline
from lowerdeck.passes.fusion.nests import Access, Kernel, Nest
from lowerdeck.passes.fusion.policy import MAX_OPS
from lowerdeck.passes.fusion.reading import is_movement, is_nest, is_plain_array, nest_of, unsized_loop, view_nest
from lowerdeck.passes.fusion.timeline import Timeline, shares_memory


def fuse_producers(consumer: linalg.Structured, timeline: Timeline, context: Context) -> Operation:
    """Inlines the producers that nothing else needs, and fills and splats. Returns the op that has the results now."""
    nest, fused = nest_of(consumer, unsized_loop, keeps_units=True), dict.fromkeys([consumer], None)
    is_changed, is_done = False, False
    while not is_done and len(fused) < MAX_OPS:
        is_done = True
        for argument, read in list(nest.reads.items()):
            maker = None if read.array is None or not argument.uses else read.array.op
            if maker is None or (producer := _producer(maker, fused)) is None:
                continue
            sources = [*(each.array for each in producer.reads.values() if each.array), *producer.captured()]
            is_near = maker.parent is consumer.parent and timeline.may_delay(sources, maker, consumer)
            if (is_near or not any(map(is_plain_array, sources))) and _inline(nest, argument, producer):
                is_changed, is_done = True, False
                fused.update(dict.fromkeys([maker] if isinstance(maker, linalg.Structured) else []))
            producer.body.erase()
    if not is_changed:
        nest.body.erase()
        return consumer
    made = _as_generic(Builder.ahead_of(consumer), nest, [_place(each, fused) for each in consumer.destinations()])
    consumer.replace(made.results)
    for op in list(fused)[1:]:
        context.remark("fused", f"'{op.name}' is fused into the op that uses its result", op.loc)
        if is_trivially_dead(op) and op.parent is not None:
            op.erase()
    return made


def _producer(maker: Operation, fused: dict[linalg.Structured, None]) -> Nest | None:
    if not isinstance(maker, linalg.Structured):
        return view_nest(maker, lambda *axis: axis) if maker.constant_value() is not None else None
    has_no_other_user = all(user in fused for result in maker.results for user in result.uses)
    is_fill = not any(map(is_plain_array, maker.ins))
    if (
        REDUCTION in maker.iterators()
        or not is_nest(maker)
        or not (has_no_other_user or (is_fill and is_movement(maker)))
    ):
        return None
    nest = nest_of(maker, unsized_loop, keeps_units=True)
    if nest.reductions:
        nest.body.erase()
    return None if nest.reductions else nest


def _plain_loops(accesses: Sequence[Access]) -> set[object]:
    return {each.loop for access in accesses if access.array is not None for each in access.subscripts}


def _inline(nest: Nest, argument: Value, producer: Nest) -> bool:
    """A linalg op takes each loop's size from a subscript that is that loop alone, and all such must agree."""
    read = nest.reads[argument]
    is_plain = all(each.loop or not each.terms for source in producer.reads.values() for each in source.subscripts)
    if (None in _plain_loops([read]) and not is_plain) or len(nest.ops) + len(producer.ops) > MAX_OPS:
        return False
    inline(Read(Kernel(nest.parallel, [nest]), nest, argument), producer)
    if not _plain_loops([*nest.reads.values(), *nest.writes.values()]).issuperset(nest.loops):
        assert read.array is not None
        place = destination_of(read.array)
        nest.element(Access(read.array if place is None else place.value, read.subscripts), argument)
    return True


def _place(destination: Use, fused: dict[linalg.Structured, None]) -> Value:
    """A destination that only gives a shape should not keep its producer alive."""
    value = destination.value
    is_summed = destination.effect & Effect.READ
    while not is_summed and value.op in fused and (earlier := destination_of(value)) is not None:
        value = earlier.value
    return value


def _as_generic(builder: Builder, nest: Nest, outs: Sequence[Value]) -> linalg.GenericOp:
    dims, body, end = {loop: number for number, loop in enumerate(nest.loops)}, nest.body, nest.body.terminator
    with builder.at(body, body.first):
        for argument, (array, subscripts) in nest.reads.items():
            if array is None:
                argument.replace_uses(_position(builder, subscripts[0].to_expr(dims), len(dims)))
    accesses = {argument: each for argument, each in (nest.reads | nest.writes).items() if each.array is not None}
    body.args = list(accesses)
    body.insert(linalg.YieldOp(end.loc, end.operands))
    end.erase()
    return builder.build(
        linalg.GenericOp,
        inputs=[read.array for read in nest.reads.values() if read.array is not None],
        outputs=list(outs),
        indexing_maps=[
            AffineMap(len(dims), 0, tuple(each.to_expr(dims) for each in at)) for _, at in accesses.values()
        ],
        iterator_types=[REDUCTION if loop.is_reduction else PARALLEL for loop in nest.loops],
        tensors=[each.type for each in outs],
        body=Region(body),
    )


def _position(builder: Builder, expr: AffineExpr, loops: int) -> Value:
    map, used = AffineMap(loops, 0, (expr,)).drop_unused_inputs(range(loops))
    indices = [builder.build(linalg.IndexOp, dim=loop).result for loop in used]
    return indices[0] if map.is_identity else builder.value(affine.ApplyOp, indices, INDEX, {"map": map})


class FuseElementwiseOps(Pass, name="linalg-fuse-elementwise-ops"):
    """Computes elementwise linalg ops on tensors inside the op that uses them."""

    def run(self, root: Operation, context: Context) -> None:
        timelines: dict[Block, Timeline] = {}
        ops, is_shared = root.walk(), shares_memory(root)
        for op in ops:
            while isinstance(op, tensor.DimOp) and isinstance(op.source.op, linalg.Structured):
                Use(op, 0).set(op.source.op.outs[op.source.op.results.index(op.source)])
        for op in reversed(ops):
            if isinstance(op, linalg.Structured) and op.results and op.parent is not None and is_nest(op):
                if op.parent not in timelines:
                    timelines[op.parent] = Timeline(op.parent, shares_memory=is_shared)
                fuse_producers(op, timelines[op.parent], context)
