"""place-tensor-buffers: avoids a malloc each time that a small tensor is made."""

from __future__ import annotations

from collections import Counter

from lowerdeck.analysis.buffer_flow import is_buffer
from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import func, memref
from lowerdeck.dialects.memref.allocation import AllocLike
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import Channel, LoopLike
from lowerdeck.ir.operation import Operation, Use, Value
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.bufferize.deallocation.functions import is_bufferized
from lowerdeck.passes.bufferize.deallocation.passes import has_unfreed_tensors
from lowerdeck.passes.bufferize.placement.moves import Placement, move_before, put_on_stack, static_bytes
from lowerdeck.rewrite.channels import erase_invariant_channels

_MAX_BYTES = 1024
_MAX_COPIED_BYTES = 256  # about what can be copied in the time of a malloc and a free
_MAX_FRAME_BYTES = 16 * 1024
_MAX_LEVELS = 4
_ALIGNMENT = 64  # the most padding that a slot adds to the frame


class PlaceTensorBuffers(Pass, name="place-tensor-buffers"):
    """Moves the small buffers that one-shot-bufferize has allocated out of loops, and onto the stack."""

    needs_symbol_table = True

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        is_due = has_unfreed_tensors(context) and not context.has_run(PlaceTensorBuffers)
        return self if is_due and any(map(_is_small, survey.ops_of(memref.AllocOp))) else None

    def run(self, root: Operation, context: Context) -> None:
        placement = Placement(root, context.symbols)
        # A slot may itself be what an outer loop carries, which the next round finds.
        loops = [op for op in placement.flow.ops if isinstance(op, LoopLike) and op.results]
        for _ in range(_MAX_LEVELS):
            found = [(loop, each) for loop in loops for each in loop.channels() if _fits_slot(placement, loop, each)]
            if not found:
                break
            for loop, channel in found:
                _carry_in_slot(loop, channel)
            for loop in dict(found):
                erase_invariant_channels(loop, is_buffer)
            placement = Placement(root, context.symbols)
        frames: Counter[Operation | None] = Counter()
        for op in filter(_is_small, placement.allocations()):
            _leave_loops(placement, op)
            function, size = op.enclosing(func.FuncOp), int(static_bytes(op.type)) + _ALIGNMENT
            if frames[function] + size <= _MAX_FRAME_BYTES and placement.may_use_stack(op):
                frames[function] += size
                put_on_stack(op)


def _is_small(op: Operation) -> bool:
    return isinstance(op, memref.AllocOp) and is_bufferized(op) and static_bytes(op.type) <= _MAX_BYTES


def _leave_loops(placement: Placement, op: AllocLike) -> None:
    """Hoists the allocation out of loops. It is hoisted out of a branch only to get out of an enclosing loop."""
    place: Operation = op
    target = None
    while (block := place.parent) is not None and placement.may_leave(op, block) and block.parent_op is not None:
        place = block.parent_op
        target = place if isinstance(place, LoopLike) else target
    if target is not None:
        move_before(op, target)


def _fits_slot(placement: Placement, loop: LoopLike, channel: Channel) -> bool:
    """Whether each iteration yields a new small buffer, and no other alias of it or of the one that it replaces."""
    if len(channel.sources) != 2:
        return False
    (init, passed), extents = channel.sources, placement.extents
    maker = passed.value.op
    if not (isinstance(maker, memref.AllocOp) and maker.parent is passed.op.parent and _is_small(maker)):
        return False
    if static_bytes(maker.type) > _MAX_COPIED_BYTES or not all(map(extents.is_tracked, (maker.memref, init.value))):
        return False
    later = {*loop.results, *loop.regions[0].entry.args}

    def times_passed(buffer: Value) -> int:
        aliases = extents.aliases(buffer, lambda each: each is not buffer and each in later)
        return sum(len(alias.uses.get(passed.op, ())) for alias in aliases if alias is buffer or alias not in later)

    return times_passed(maker.memref) == 1 and times_passed(channel.targets[0]) == 0


def _carry_in_slot(loop: LoopLike, channel: Channel) -> None:
    """Makes each iteration copy its buffer to one allocated before the loop, and yield that one instead."""
    init, passed = channel.sources
    maker, slot = passed.value.op, init.value
    assert maker is not None
    if not _is_used_up(init):
        new = memref.AllocOp(maker.loc, (), maker.result_types, maker.attrs, segments=maker.segments)
        slot = Builder.ahead_of(loop).insert(new).memref
    Builder.ahead_of(passed.op).insert(memref.CopyOp(maker.loc, (passed.value, slot)))
    passed.set(slot)
    if loop.constant_trip_count():
        channel.targets[-1].replace_uses(slot)


def _is_used_up(init: Use) -> bool:
    """Whether the loop's initial buffer is a new allocation with no alias and no other use in or after the loop."""
    loop, buffer = init.op, init.value
    if buffer.op is None or buffer.block is not loop.parent or not _is_small(buffer.op) or len(buffer.uses[loop]) > 1:
        return False
    others = [user for user in buffer.uses if user is not loop]
    if any(user.parent is not loop.parent or loop.is_before(user) for user in others):
        return False
    return not any(is_buffer(result) for user in others for result in user.results)
