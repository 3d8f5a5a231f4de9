"""Moves transfers that are the same in every iteration out of sequential loops.

A read moves ahead of the loop. A read and a later write of the same elements become a value that the loop carries.
This is legal if the loop runs at least once, and nothing else in it may write those elements or, for a pair, read them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lowerdeck.analysis.bounds import IndexBounds
from lowerdeck.analysis.dependences import Access, Conflict, Dependences, accesses_in
from lowerdeck.dialects import affine, arith, scf, vector
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import Carried, LoopLike
from lowerdeck.ir.operation import Effect, Operation, Use, Value
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.linalg import shaped
from lowerdeck.passes.linalg.overlaps import is_same_view, may_overlap
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.vector.patterns.transfers import TRANSFERS, Transfer, is_plain

Read = vector.TransferReadOp
Write = vector.TransferWriteOp
_ACCUMULATING = (vector.ContractOp, vector.OuterProductOp, vector.MultiReductionOp)


def hoist_transfers(root: Operation, dependences: Dependences) -> list[tuple[Operation, Refusal]]:
    """Works from the innermost loops outwards. Returns each invariant read that had to stay, with the reason."""
    refused: list[tuple[Operation, Refusal]] = []
    for op in reversed(root.walk()[1:]):
        if isinstance(op, scf.ForOp | affine.ForOp):
            loop: LoopLike = op
            for read in [inner for inner in op.children() if isinstance(inner, Read)]:
                try:
                    loop = _hoist(read, loop, dependences)
                except Refusal as refusal:
                    refused.append((read, refusal))
    return refused


def _hoist(read: Read, loop: LoopLike, dependences: Dependences) -> LoopLike:
    """Returns the loop, or the one that replaces it."""
    carried = next((each for each in loop.carried() if each.argument is read.base and read.is_on_tensor), None)
    write = next((op for op in _following(read) if isinstance(op, Write) and _is_same_place(read, op)), None)
    if read.is_on_tensor and (carried is None or not _is_only_update(carried, read, write)):
        carried = write = None
    addressing = [*read.operands, *(write.operands[1:] if write else ())]
    needed = _invariant_ops([value for value in addressing if not carried or value is not carried.argument], loop)
    if needed is None:
        return loop
    if not _runs(loop):
        raise Refusal("its loop may have no iterations")
    if not read.is_on_tensor:
        _check_accesses(read, write, loop, dependences)
    if write is not None and not _has_all_lanes(read) and not _stays_in_lanes(read.result, write):
        raise Refusal("its padding would be read again in every iteration")
    for op in (*needed, read):
        op.detach()
        Builder.ahead_of(loop).insert(op)
    return loop if write is None else _carry(read, write, loop, carried)


def _following(op: Operation) -> Iterator[Operation]:
    while op.next is not None:
        yield (op := op.next)


def _is_same_place(read: Read, write: Write) -> bool:
    one, other = ((list(map(known, op.indices)), op.permutation_map, op.vector_type, op.mask) for op in (read, write))
    is_same = read.base is write.base if read.is_on_tensor else is_same_view(read.base, write.base)
    return is_same and one == other and is_plain(read)


def _is_only_update(carried: Carried, read: Read, write: Write | None) -> bool:
    if write is None or set(carried.argument.uses) != {read, write}:
        return False
    return write.results[0].operand_uses() == [carried.yielded]


def _invariant_ops(values: Sequence[Value], loop: LoopLike) -> list[Operation] | None:
    """The ops of the body that compute the values, in order. None if one of the values varies."""
    body, found, pending = loop.regions[0].entry, set[Operation](), list(values)
    while pending:
        value = pending.pop()
        if value.block is body and value.op not in found:
            if value.op is None or value.op.regions or value.op.effects is not Effect.NONE:
                return None
            found.add(value.op)
            pending += value.op.operands
    return [op for op in body.ops if op in found]


def _runs(loop: LoopLike) -> bool:
    (steps,), bounds = loop.ranges(), IndexBounds()
    if (trips := loop.constant_trip_count()) is not None or steps.lower is None or steps.upper is None:
        return bool(trips)
    lower, upper = bounds.of(steps.lower), bounds.of(steps.upper)
    return lower.low >= 0 and lower.high < upper.low


def _check_accesses(read: Read, write: Write | None, loop: LoopLike, dependences: Dependences) -> None:
    own = Access(read, read.base, writes=False)
    for other in accesses_in(*loop.children()):
        if other.op in (read, write) or not (other.writes or write) or _are_apart(read, other.op, dependences):
            continue
        buffers = [other.buffer]
        if isinstance(other.op.parent_op, vector.MaskOp):  # it claims any effect, only to stay under its mask
            effects = Effect.READ | Effect.WRITE if write else Effect.WRITE
            is_touching = other.op.signature.effects & effects
            buffers = [each for each in other.op.operands if is_touching and isinstance(each.type, MemRefType)]
        if any(buffer is None or may_overlap(read.base, buffer, dependences) for buffer in buffers):
            conflict = Conflict(own, other, "may touch the same elements")
            raise Refusal(str(conflict), notes=conflict.notes)


def _extent(op: Transfer, dim: int) -> tuple[int, int]:
    """The lowest index that the transfer may touch in one dimension, and the highest."""
    start, width = IndexBounds().of(op.indices[dim]), dict(zip(op.memref_dims, op.vector_type.shape, strict=False))
    return start.low, start.high + width.get(dim, 1) - 1


def _are_apart(read: Read, other: Operation, dependences: Dependences) -> bool:
    if not (isinstance(other, TRANSFERS) and other.base is read.base and dependences.buffers.is_injective(read.base)):
        return False
    extents = [(_extent(read, dim), _extent(other, dim)) for dim in range(len(read.indices))]
    return any(one[1] < two[0] or two[1] < one[0] for one, two in extents)


def _has_all_lanes(read: Read) -> bool:
    def is_inside(dim: int) -> bool:
        return (extent := _extent(read, dim))[0] >= 0 and extent[1] < shaped.size_range(read.base, dim).low

    dims = zip(read.memref_dims, read.in_bounds, strict=True)
    return read.mask is None and all(is_promised or dim is None or is_inside(dim) for dim, is_promised in dims)


def _stays_in_lanes(value: Value, write: Write) -> bool:
    """Whether each lane of the value affects nothing but the same lane of what is written."""
    seen, pending = {value}, [value]
    while pending:
        for use in pending.pop().operand_uses():
            if (reached := _same_lanes(use, write)) is None:
                return False
            pending += [each for each in reached if each not in seen]
            seen.update(reached)
    return True


def _same_lanes(use: Use, write: Write) -> Sequence[Value] | None:
    op, owner = use.op, use.op.parent_op
    if op is write:
        return () if use.position == 0 else None
    if isinstance(op, arith.Elementwise | vector.FMAOp):
        return op.results if op.is_speculatable() else None
    if isinstance(op, _ACCUMULATING) and op.acc is not None and use.position == len(op.operands) - 1:
        return op.results
    if isinstance(owner, vector.MaskOp) and op.is_terminator:
        return owner.results
    loop = owner if op.is_terminator else op
    for carried in loop.carried() if isinstance(loop, scf.ForOp | affine.ForOp) else ():
        if use in (carried.init, carried.yielded):
            return carried.argument, carried.result
    return None


def _carry(read: Read, write: Write, loop: LoopLike, tensor: Carried | None) -> LoopLike:
    """The read is ahead of the loop already. A tensor that the loop carried is now passed along unchanged."""
    body = loop.regions[0].entry
    if tensor is not None:
        Use(read, 0).set(tensor.init.value)
        tensor.yielded.set(tensor.argument)
    read.result.replace_uses(body.add_argument(read.result.type))
    body.terminator.set_operands((*body.terminator.operands, write.value))
    segments = (*loop.segments[:-1], loop.segments[-1] + 1) if loop.segments else loop.segments
    operands, types = (*loop.operands, read.result), (*loop.result_types, read.result.type)
    new = type(loop)(loop.loc, operands, types, loop.attrs, (loop.regions[0].take(),), (), segments)
    Builder.ahead_of(loop).insert(new)
    write.detach()
    Builder.ahead_of(loop).insert(write)
    write.set_operands((new.results[-1], read.base, *write.operands[2:]))
    if tensor is not None:
        tensor.result.replace_uses(write.results[0])
    loop.replace(new.results[:-1])
    return new
