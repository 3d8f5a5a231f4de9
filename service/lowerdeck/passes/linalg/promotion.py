"""Gives a structured op dense local copies of its buffers. That is legal if no output overlaps another operand."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects import affine, linalg, memref, scf
from lowerdeck.dialects.linalg.building import fill, named
from lowerdeck.dialects.linalg.elementwise import CopyOp
from lowerdeck.dialects.linalg.structured import rank_of
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor.building import static_shape
from lowerdeck.ir.affine import AffineDim
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.linalg import padding, shaped
from lowerdeck.passes.linalg.overlaps import check_overlaps
from lowerdeck.passes.refusal import Refusal, Unwise


@dataclass(frozen=True)
class Storage:
    on_stack: bool = False  # if its size has a constant bound
    to_bounds: bool = True  # a buffer has the constant bound of each size, where there is one
    alignment: int | None = None
    space: Attribute | None = None


def promote(
    op: linalg.Structured,
    positions: Collection[int],
    dependences: Dependences,
    storage: Storage,
    *,
    full_tiles: Collection[int] = (),
) -> None:
    """If all the buffers are in `full_tiles` and zeros are neutral, the op works on whole buffers of static size."""
    buffers = [position for position, type in enumerate(op.operand_types) if isinstance(type, MemRefType)]
    if op.results or not set(positions) <= set(buffers):
        raise Refusal("each operand to promote must be a buffer")
    if any(inner.effects is not Effect.NONE and not inner.is_speculatable() for inner in op.body.entry.ops[:-1]):
        raise Unwise("its body may touch the buffers itself")
    check_overlaps(op, dependences)
    ranges, builder, zeros = shaped.loop_ranges(op), Builder.ahead_of(op), padding.zeros(op)
    is_full = storage.to_bounds and set(buffers) <= {*positions} & {*full_tiles} and _may_run_to_bounds(op)
    after, operands = Builder(op.loc, builder.block, op.next), list(op.operands)
    for position in sorted(set(positions)):
        source, subscripts = op.operands[position], op.maps()[position].results
        sizes, element = shaped.sizes_of(builder, source), shaped.element_of(source)
        bounds = [
            (ranges[at.position] if isinstance(at, AffineDim) else shaped.size_range(source, dim)).high
            for dim, at in enumerate(subscripts)
        ]
        room: list[Mixed] = [
            bound if storage.to_bounds and bound <= padding.MAX_BOUND else size
            for bound, size in zip(bounds, sizes, strict=True)
        ]
        buffer = _allocate(op, MemRefType(static_shape(room), element, None, storage.space), room, storage)
        view = buffer if room == sizes else shaped.slice_of(builder, buffer, [0] * rank_of(source), sizes)
        if is_full and view is not buffer:
            fill(builder, padding.padding_value(builder, zeros[position], element), buffer)
        if position < op.input_count or op.body.entry.args[position].uses or not op.maps()[position].is_permutation:
            named(builder, CopyOp, [source], view)
        if position >= op.input_count:
            named(after, CopyOp, [view], source)
        if isinstance(buffer.op, memref.AllocOp):
            after.insert(memref.DeallocOp(op.loc, (buffer,)))
        operands[position] = buffer if is_full else view
    op.set_operands(operands)


def _may_run_to_bounds(op: linalg.Structured) -> bool:
    ranges = shaped.loop_ranges(op)
    if any(size.high > padding.MAX_BOUND for size in ranges) or not all(
        map.is_projected_permutation for map in op.maps()
    ):
        return False
    try:
        padding.check_padding(
            op, [loop for loop, size in enumerate(ranges) if size.constant is None], padding.zeros(op)
        )
    except Unwise:
        return False
    return True


def _allocate(user: Operation, type: MemRefType, sizes: list[Mixed], storage: Storage) -> Value:
    """A stack slot goes outside the sequential loops, so that they do not grow the stack."""
    on_stack, place = storage.on_stack and type.has_static_shape, user
    while on_stack and isinstance(place.parent_op, scf.ForOp | scf.IfOp | affine.ForOp | affine.IfOp | scf.WhileOp):
        place = place.parent_op
    dynamic, definition = (
        [size for size in sizes if isinstance(size, Value)],
        memref.AllocaOp if on_stack else memref.AllocOp,
    )
    return (
        Builder.ahead_of(place)
        .build(definition, dynamic_sizes=dynamic, alignment=storage.alignment, memref=type)
        .results[0]
    )
