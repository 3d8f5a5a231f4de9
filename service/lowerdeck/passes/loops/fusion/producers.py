"""Fuses an affine nest into a later one that reads its results: each iteration first makes just what it needs.

If those slices share out the producer's iterations, it is legal while all conflicts keep their order. Iterations may be
left out only if they write to temporaries that nothing else uses, and repeated only if they are idempotent too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

from lowerdeck.analysis.dependences import Access, Dependences, accesses_in, differ
from lowerdeck.analysis.dependences.slices import Slice
from lowerdeck.dialects import affine, memref
from lowerdeck.dialects.affine.roles import Role, Roles
from lowerdeck.ir.affine import AffineConstant, Simplifier
from lowerdeck.ir.interfaces import IndexedAccess, LoopLike
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.passes.loops.fusion.adjacency import followers, move_after
from lowerdeck.passes.loops.fusion.interchange import independent_first, permute
from lowerdeck.passes.loops.nests import rectangular_band, refuse_if
from lowerdeck.passes.loops.unroll import promote_single_trip
from lowerdeck.passes.refusal import Refusal

_MAX_DEPTH = 6  # of the producer's band, and of the consumer's loops around it


def fuse_producer(producer: affine.ForOp, consumer: affine.ForOp, dependences: Dependences, tolerance: float) -> bool:
    """Goes as deep as it may. Returns False if no affine slice of the producer is smaller than all of it.

    `tolerance` is the share by which repeats may raise the work of the two nests.
    """
    band = rectangular_band(producer)[:_MAX_DEPTH]
    if not band:
        return False
    moved = followers(producer, consumer, dependences)
    hosts = _loops_around_conflicts(producer, consumer, dependences)
    refusal = None
    for depth in range(len(hosts), 0, -1):
        slice = Slice(band, hosts[:depth], dependences)
        if slice.box:
            try:
                _check(slice, dependences, tolerance)
            except Refusal as reason:
                refusal = reason
                continue
            move_after(moved, consumer)
            _insert(slice)
            return True
    if refusal is not None:
        raise refusal
    return False


def fuse_after_interchange(
    producer: affine.ForOp, consumer: affine.ForOp, dependences: Dependences, tolerance: float
) -> bool:
    """As for a sum whose reduction loop is outermost. The consumer keeps its order unless this succeeds."""
    band = rectangular_band(consumer)[:_MAX_DEPTH]
    order = independent_first(band, dependences)
    if order == sorted(order):
        return False
    permute(band, order)
    with suppress(Refusal):
        if fuse_producer(producer, consumer, dependences, tolerance):
            return True
    permute(band, [order.index(position) for position in range(len(band))])
    return False


def _loops_around_conflicts(
    producer: Operation, consumer: affine.ForOp, dependences: Dependences
) -> list[affine.ForOp]:
    """The loops of the consumer, each directly in the last, that hold all that may conflict with the producer."""
    paths = [
        [access.op, *access.op.ancestors()][::-1]
        for access in dict.fromkeys(
            second for _, second in dependences.suspects(accesses_in(producer), accesses_in(consumer))
        )
    ]
    hosts: list[affine.ForOp] = []
    for ops in list(zip(*paths, strict=False))[len(list(consumer.ancestors())) :][:_MAX_DEPTH]:
        if len(set(ops)) > 1 or not isinstance(ops[0], affine.ForOp):
            break
        hosts.append(ops[0])
    return hosts


def _check(slice: Slice, dependences: Dependences, tolerance: float) -> None:
    producer, consumer = slice.producer[0], slice.hosts[0]
    produced, repeats = accesses_in(producer), slice.repeats()
    if repeats or not slice.is_complete():
        allocates = any(op.effects & Effect.ALLOCATE for op in producer.walk())
        if allocates or not all(_is_temporary(access, producer, consumer) for access in produced if access.writes):
            raise Refusal(
                "the consumer does not need each iteration of the producer once, whose results others may read"
            )
        cut = list(slice.box)
        refuse_if(
            dependences.find(produced, produced, (producer,), lambda a, b: differ(a.iteration(*cut), b.iteration(*cut)))
        )
    if not repeats:
        refuse_if(slice.reordered())
        return
    reads = [access for access in produced if not access.writes]
    changes = [access for access in accesses_in(consumer) if access.writes]
    refuse_if(dependences.find(reads, produced, (producer,)))
    refuse_if(dependences.find(produced, changes, (producer, consumer)))
    if tolerance < math.inf and not _added_work(slice) <= tolerance:
        raise Refusal("it may repeat more of the producer's work than compute-tolerance allows")


def _is_temporary(write: Access, producer: Operation, consumer: Operation) -> bool:
    """Whether it is a plain store to a buffer that is new each time that the nests run, and that only they use."""
    buffer = write.buffer
    if buffer is None or write.op.effects is not Effect.WRITE or buffer.block is not producer.parent:
        return False
    return isinstance(buffer.op, memref.AllocOp | memref.AllocaOp) and all(
        (isinstance(user, memref.DeallocOp) and user.parent is producer.parent)
        or (_accesses(user, buffer) and not {producer, consumer}.isdisjoint(user.ancestors()))
        for user in buffer.uses
    )


def _accesses(op: Operation, buffer: Value) -> bool:
    return isinstance(op, IndexedAccess) and buffer.uses[op] == [op.buffer.position]


def _added_work(slice: Slice) -> float:
    """As a share of the work of both nests. NaN if a trip count is not constant."""
    trips = math.prod(_trips(loop) for loop in slice.hosts)
    for loop in slice.producer:
        if loop in slice.box:
            first, last = slice.box[loop].results
            span = Simplifier().expr(last - first)
            trips *= span.value + 1 if isinstance(span, AffineConstant) else math.nan
        else:
            trips *= _trips(loop)
    before = _work(slice.producer[:1])
    return (trips * _work(slice.producer[-1].children()) - before) / max(before + _work(slice.hosts[:1]), 1)


def _trips(op: Operation) -> float:
    trips = op.constant_trip_count() if isinstance(op, LoopLike) else 1
    return math.nan if trips is None else float(trips)


def _work(ops: Sequence[Operation]) -> float:
    """How many ops run, without those of control flow."""
    return sum(_trips(op) * _work(op.children()) if op.regions else not op.is_terminator for op in ops)


def _insert(slice: Slice) -> None:
    body, producer = slice.hosts[-1].body.entry, slice.producer[0]
    producer.detach()
    body.insert(producer, body.first)
    terms, roles = AffineTerms(), Roles()
    inputs = [
        (terms.symbol if roles.of(value, producer) is Role.SYMBOL else terms.dim)(value) for value in slice.inputs
    ]
    for loop, ends in slice.box.items():
        first, last = (end.substitute(inputs) for end in ends.results)
        terms.set_bounds(loop, [first], [last + 1])
    for loop in slice.box:
        promote_single_trip(loop)
