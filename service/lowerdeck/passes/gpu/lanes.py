"""Exchanges, reductions and scans across the lanes of a warp and the warps of a block, for gpu and spirv ops alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowerdeck.dialects import llvm
from lowerdeck.dialects.branches import Edge
from lowerdeck.ir.attributes import FALSE
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I32, FloatType, IntegerType, VectorType, bit_width, scalar_of
from lowerdeck.passes.conversion.to_llvm.descriptors import resize
from lowerdeck.passes.conversion.to_llvm.memref.loops import Loop, with_branches
from lowerdeck.passes.gpu.device import DeviceConverter, Route

Combiner = Callable[[Value, Value], Value]

MAX_WORDS = 256  # of one value that lanes exchange
_MAX_WARPS = 32


class Cluster(NamedTuple):
    """Groups of `size` lanes that lie `stride` apart. Only the lanes in the mask `members` take part."""

    members: Value
    size: int
    stride: int = 1


def too_large(op: Operation) -> LimitExceeded:
    return LimitExceeded(f"'{op.name}' passes the limit of {4 * MAX_WORDS} bytes for each lane", op.loc)


def map_words(op: Operation, cv: DeviceConverter, value: Value, move: Callable[[Value], Value]) -> Value:
    """Applies `move` to each 32-bit word of a number or a 1-D vector."""
    type = value.type
    if not isinstance(scalar_of(type), IntegerType | FloatType):
        raise op.error(f"cannot pass {op.operands[0].type} between lanes", code="unsupported_type", hint="use numbers")
    bits = IntegerType(bit_width(type) * (type.size if isinstance(type, VectorType) else 1))
    count = -(-bits.width // 32)
    if count > MAX_WORDS:
        raise too_large(op)
    padded = resize(cv, _bitcast(cv, value, bits), IntegerType(32 * count), signed=False)
    words = _bitcast(cv, padded, I32 if count == 1 else VectorType((count,), I32))
    if count == 1:
        words = move(words)
    for position in map(cv.word, range(count if count > 1 else 0)):
        word = move(cv.value(llvm.ExtractElementOp, (words, position), I32))
        words = cv.value(llvm.InsertElementOp, (words, word, position), words.type)
    return _bitcast(cv, resize(cv, _bitcast(cv, words, padded.type), bits), type)


def exchange(op: Operation, cv: DeviceConverter, value: Value, route: Route) -> Value:
    return map_words(op, cv, value, lambda word: cv.exchange(word, route))


def _bitcast(cv: DeviceConverter, value: Value, type: Type) -> Value:
    return value if value.type is type else cv.value(llvm.BitcastOp, (value,), type)


def first_lanes(cv: DeviceConverter, count: Value) -> Value:
    """The mask of the first `count` lanes, or of all if there are fewer. `count` is at least one."""
    mask = cv.lane_mask
    missing = cv.intrinsic("usub.sat", (cv.word(mask.width), count), I32)
    return cv.like(llvm.LShrOp, cv.constant(-1, mask), resize(cv, missing, mask, signed=False))


def existing_lanes(cv: DeviceConverter) -> Value:
    """The last warp of a block may be partial."""
    size = cv.warp_size()
    left = cv.like(llvm.SubOp, cv.thread_count(), cv.like(llvm.MulOp, cv.warp_number(), size))
    return first_lanes(cv, cv.intrinsic("umin", (left, size), I32))


def lowest_lane(cv: DeviceConverter, lanes: Value) -> Value:
    return resize(cv, cv.intrinsic("cttz", (lanes,), lanes.type, {"is_zero_poison": FALSE}), I32)


def combine_lanes(
    op: Operation,
    cv: DeviceConverter,
    value: Value,
    combine: Combiner,
    cluster: Cluster,
    *,
    commutes: bool = True,
    seed: Value | None = None,
) -> tuple[Value, Value | None]:
    """The cluster's total, and for a scan the total of the lower lanes combined with `seed`.

    This is a butterfly in which any lanes may be inactive. Every lane of a group holds the group's total. At each step
    it reads the neighbouring group's total from that group's first active lane, and the two groups merge.
    """
    lane, mask, (members, size, stride) = cv.lane(), cv.lane_mask, cluster
    group, distance = 1, stride  # the mask of the group that starts at lane 0, and the distance to its neighbour
    while distance < size * stride:
        start = cv.like(llvm.AndOp, cv.like(llvm.XOrOp, lane, cv.word(distance)), cv.word(~(distance - stride)))
        neighbours = cv.like(llvm.ShlOp, cv.constant(group, mask), resize(cv, start, mask, signed=False))
        present = cv.like(llvm.AndOp, neighbours, members)
        exists = cv.compare("ne", present, cv.constant(0, mask))
        source = cv.like(llvm.SelectOp, exists, lowest_lane(cv, present), lane)
        lhs, rhs = value, exchange(op, cv, value, Route("idx", source, source, members))
        if seed is not None:
            seed = cv.like(llvm.SelectOp, cv.compare("ult", source, lane), combine(rhs, seed), seed)
        if not commutes:
            is_lower = cv.compare("ult", lane, source)
            lhs, rhs = cv.like(llvm.SelectOp, is_lower, lhs, rhs), cv.like(llvm.SelectOp, is_lower, rhs, lhs)
        value = cv.like(llvm.SelectOp, exists, combine(lhs, rhs), value)
        group, distance = group | group << distance, 2 * distance
    return value, seed


def combine_warps(cv: DeviceConverter, total: Value, combine: Combiner, *, seed: Value | None = None) -> Value:
    """Combines every warp's `total` through shared memory; for a scan, `seed` with those of the lower warps only."""
    type = total.type
    totals = cv.shared_memory("__warp_totals", llvm.ArrayType(_MAX_WARPS, type), None)

    def across_warps() -> Sequence[Value]:
        storing, stored = cv.new_block(), cv.new_block()
        cv.insert(llvm.CondBrOp.on(cv.loc, cv.compare("eq", cv.lane(), cv.word(0)), Edge(storing), Edge(stored)))
        cv.move_to(storing)
        cv.store(total, cv.gep(totals, type, cv.warp_number()))
        cv.insert(llvm.BrOp.to(cv.loc, stored))
        cv.move_to(stored)
        cv.barrier()
        if seed is None:
            count = cv.like(llvm.SubOp, cv.warp_count(), cv.word(1))
            initial, terms = cv.load(totals, type), cv.gep(totals, type, 1)
        else:
            count, initial, terms = cv.warp_number(), seed, totals
        loop = Loop(cv, resize(cv, count, cv.index_type), initial)
        result = loop.end(combine(loop.carried[0], cv.load(cv.gep(terms, type, loop.index), type)))
        cv.barrier()  # in a loop, the next trip writes the totals again
        return result

    return with_branches(cv, "all_reduce", across_warps)[0]
