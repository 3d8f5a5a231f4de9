"""Short ways to build linalg ops, on tensors or on buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.dialects.linalg.elementwise import FillOp
from lowerdeck.dialects.linalg.generic import GenericOp, IndexOp, YieldOp
from lowerdeck.dialects.linalg.named import Named
from lowerdeck.dialects.linalg.scalars import build_body
from lowerdeck.dialects.linalg.structured import PARALLEL, REDUCTION, elements_of, implied_results, rank_of
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import NO_ATTRS, Attrs, Block, Region, Value

# Takes an element of each operand, builds at the insertion point, and returns an element for each output.
BodyBuilder = Callable[..., Value | Sequence[Value]]


def generic(
    builder: Builder,
    ins: Sequence[Value],
    outs: Sequence[Value],
    body: BodyBuilder,
    maps: Sequence[AffineMap] | None = None,
) -> Sequence[Value]:
    """The maps are identities unless they are given. A loop that no output's map uses is a reduction."""
    maps = maps or [AffineMap.identity(rank_of(outs[0]))] * (len(ins) + len(outs))
    kept = {loop for map in maps[len(ins) :] for loop in map.used_dims}
    block = Block(elements_of([*ins, *outs]))
    op = builder.build(
        GenericOp,
        inputs=list(ins),
        outputs=list(outs),
        indexing_maps=maps,
        iterator_types=[PARALLEL if loop in kept else REDUCTION for loop in range(maps[0].dims)],
        tensors=implied_results(outs),
        body=Region(block),
    )
    with builder.at(block):
        yielded = body(*block.args)
        builder.insert(YieldOp(builder.loc, (yielded,) if isinstance(yielded, Value) else yielded))
    return op.results


def named(
    builder: Builder, definition: type[Named], ins: Sequence[Value], out: Value, attrs: Attrs = NO_ATTRS
) -> Value:
    """Builds a named op. Returns its result on tensors, and its output operand on buffers."""
    body = Region(Block(elements_of([*ins, out])))
    op = definition(builder.loc, (*ins, out), implied_results([out]), attrs, (body,), (), (len(ins), 1))
    build_body(op, op.compute)
    builder.insert(op)
    return op.results[0] if op.results else out


def fill(builder: Builder, value: Value, out: Value) -> Value:
    return named(builder, FillOp, [value], out)


def loop_indices(builder: Builder, loops: int) -> list[Value]:
    """Inside a body."""
    return [builder.build(IndexOp, dim=loop).result for loop in range(loops)]
