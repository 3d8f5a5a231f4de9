"""Group ops in a shader that is launched. A subgroup is a warp, and a workgroup is a block.

An op with the Subgroup scope involves the active lanes. One with the Workgroup scope goes through shared memory and
barriers, so the device reports it if only some invocations execute it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from lowerdeck.analysis.combiners import neutral
from lowerdeck.dialects import llvm, nvvm
from lowerdeck.dialects.spirv import groups
from lowerdeck.ir.attributes import FALSE
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I1, I32, I64, FloatType, bit_width, scalar_of
from lowerdeck.passes.conversion.from_spirv.converter import unsupported
from lowerdeck.passes.conversion.from_spirv.device import MAX_INVOCATIONS, KernelConverter
from lowerdeck.passes.gpu import lanes
from lowerdeck.passes.gpu.device import Route
from lowerdeck.passes.gpu.warps import named_combiner
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[KernelConverter]()

_SCANS = ("InclusiveScan", "ExclusiveScan")
_FLOAT_IDENTITIES = {"add": 0.0, "mul": 1.0, "minnumf": math.inf, "maxnumf": -math.inf}

Mover = Callable[[Value], Value]


def _operation(op: groups.Reduction | groups.BitCountOp) -> str:
    known = ("Reduce", *_SCANS, *["ClusteredReduce"] * isinstance(op, groups.NonUniformReduction))
    if op.group_operation not in known:
        raise unsupported(op, f"has the group operation {op.group_operation}", f"use one of {', '.join(known)}")
    return op.group_operation


def _cluster_size(op: groups.NonUniformReduction | groups.RotateOp, cv: KernelConverter) -> int:
    size = nvvm.WARP_SIZE if op.cluster_size is None else cv.get(op.cluster_size).constant_int
    if size is None or size > nvvm.WARP_SIZE:
        raise unsupported(op, "has clusters larger than a subgroup", f"use a size of up to {nvvm.WARP_SIZE}")
    return size


def _word(cv: KernelConverter, integer: Value) -> Value:
    return cv.resize(integer, I32, is_signed=False)


# Reductions and scans.


@PATTERNS.on(*groups.UNIFORM_REDUCTIONS, *groups.NON_UNIFORM_REDUCTIONS)
def _reduce(op: groups.Reduction, cv: KernelConverter) -> Replacement:
    value, operation = cv.get(op.value), _operation(op)
    combine, constant = named_combiner(cv, op.kind, value.type), partial(cv.emitter.constant, type=value.type)
    if isinstance(op, groups.NonUniformReduction) and operation == "ClusteredReduce":
        return lanes.combine_lanes(op, cv, value, combine, lanes.Cluster(cv.active_lanes(), _cluster_size(op, cv)))[0]
    is_workgroup, is_scan = op.execution_scope == "Workgroup", operation in _SCANS
    warp = lanes.Cluster(lanes.existing_lanes(cv) if is_workgroup else cv.active_lanes(), nvvm.WARP_SIZE)
    nothing = constant(neutral(op.kind, value.type)) if is_scan else None
    seed = value if operation == "InclusiveScan" else nothing
    total, prefix = lanes.combine_lanes(op, cv, value, combine, warp, seed=seed)
    if is_workgroup:
        total = lanes.combine_warps(cv, total, combine, seed=nothing)
        prefix = None if prefix is None else combine(total, prefix)
    if prefix is None:
        return total
    if operation == "ExclusiveScan" and isinstance(scalar_of(value.type), FloatType):
        # The neutral elements are -0.0 and NaN, but the first invocation gets SPIR-V's identity.
        is_first = cv.test("eq", cv.thread_number(), 0) if is_workgroup else _is_lowest(cv, warp.members)
        return cv.select(is_first, constant(_FLOAT_IDENTITIES[op.kind]), prefix)
    return prefix


# Votes and ballots.


def _is_lowest(cv: KernelConverter, members: Value) -> Value:
    return cv.test("eq", cv.lane(), lanes.lowest_lane(cv, members))


@PATTERNS.on(groups.ElectOp)
def _elect(op: groups.ElectOp, cv: KernelConverter) -> Replacement:
    if op.execution_scope == "Subgroup":
        return _is_lowest(cv, cv.active_lanes())
    cv.barrier()
    return cv.test("eq", cv.thread_number(), 0)


def _vote(cv: KernelConverter, kind: str, members: Value, condition: Value) -> Value:
    type = I32 if kind == "ballot" else I1
    return cv.build(nvvm.VoteOp, kind=kind, mask=members, predicate=condition, result=type).result


@PATTERNS.on(groups.AllOp, groups.AnyOp)
def _all_or_any(op: groups.Vote, cv: KernelConverter) -> Replacement:
    return _vote(cv, "all" if type(op) is groups.AllOp else "any", cv.active_lanes(), cv.get(op.value))


@PATTERNS.on(groups.AllEqualOp)
def _all_equal(op: groups.AllEqualOp, cv: KernelConverter) -> Replacement:
    value, members = cv.get(op.value), cv.active_lanes()
    source = lanes.lowest_lane(cv, members)
    first = lanes.exchange(op, cv, value, Route("idx", source, source, members))
    same = cv.test("oeq" if isinstance(scalar_of(value.type), FloatType) else "eq", value, first)
    return _vote(cv, "all", members, cv.total(llvm.AndOp, cv.lanes(same)))


def _check_ballot(op: groups.GroupOp, type: Type) -> None:
    if op.execution_scope != "Subgroup":
        raise unsupported(op, "works on the ballot of a workgroup", "use the Subgroup scope")
    if bit_width(type) != I32.width:
        raise op.error(f"needs a ballot of four 32-bit integers, not {type}")


@PATTERNS.on(groups.BallotOp, groups.SubgroupBallotOp)
def _ballot(op: groups.BallotOp | groups.SubgroupBallotOp, cv: KernelConverter) -> Replacement:
    _check_ballot(op, op.result.type)
    mask = _vote(cv, "ballot", cv.active_lanes(), cv.get(op.value))
    return cv.composite(cv.result_type(), [mask, *[cv.word(0)] * 3])


@PATTERNS.on(groups.FindLSBOp, groups.FindMSBOp, groups.BitCountOp)
def _query_ballot(op: groups.BallotQuery, cv: KernelConverter) -> Replacement:
    _check_ballot(op, op.value.type)
    mask = cv.component(cv.get(op.value), 0)
    if isinstance(op, groups.BitCountOp):
        if (operation := _operation(op)) in _SCANS:
            mask = cv.arith(llvm.AndOp, mask, cv.lanes_below(inclusive=operation == "InclusiveScan"))
        answer = cv.intrinsic("ctpop", (mask,), I32)
    elif type(op) is groups.FindLSBOp:
        answer = lanes.lowest_lane(cv, mask)
    else:
        zeros = cv.intrinsic("ctlz", (mask,), I32, {"is_zero_poison": FALSE})
        answer = cv.arith(llvm.SubOp, cv.word(I32.width - 1), zeros)
    return cv.resize(answer, cv.result_type(), is_signed=False)


# Reading another invocation's value.


def _members(type: Type) -> Sequence[Type]:
    """The members of a composite; for an array, only enough to exceed the limit on a value's size."""
    if isinstance(type, llvm.ArrayType):
        return [type.element] * min(type.size, lanes.MAX_WORDS + 1)
    return type.fields if isinstance(type, llvm.StructType) else ()


def _check_size(op: Operation, type: Type) -> None:
    parts = [type]
    for part in parts:
        parts += _members(part)
        if len(parts) > lanes.MAX_WORDS + 1:
            raise lanes.too_large(op)


def _map_words(op: Operation, cv: KernelConverter, value: Value, move: Mover) -> Value:
    """Extends `lanes.map_words` to pointers, arrays and structs."""
    type = value.type
    if isinstance(type, llvm.PointerType):
        address = lanes.map_words(op, cv, cv.value(llvm.PtrToIntOp, (value,), I64), move)
        return cv.value(llvm.IntToPtrOp, (address,), type)
    if not isinstance(type, llvm.ArrayType | llvm.StructType):
        return lanes.map_words(op, cv, value, move)
    members = [cv.extract(value, index) for index in range(len(_members(type)))]
    return cv.composite(type, [_map_words(op, cv, member, move) for member in members])


def _within_subgroup(cv: KernelConverter, source: Value) -> Mover:
    source = cv.arith(llvm.AndOp, source, nvvm.WARP_SIZE - 1)
    return partial(cv.exchange, route=Route("idx", source, source, cv.active_lanes()))


def _within_workgroup(cv: KernelConverter, source: Value) -> Mover:
    own, words = cv.thread_number(), cv.shared_address(cv.scratch)
    count = cv.intrinsic("umin", (cv.thread_count(), cv.word(MAX_INVOCATIONS)), I32)
    source = cv.select(cv.test("ult", source, count), source, own)

    def move(word: Value) -> Value:
        cv.store(word, cv.gep(words, I32, own))
        cv.barrier()
        received = cv.load(cv.gep(words, I32, source), I32)
        cv.barrier()
        return received

    return move


def _read_from(op: groups.Exchange, cv: KernelConverter, source: Value, scope: str) -> Value:
    """Where `source` is inactive or out of range the result is undefined; here it is some invocation's value."""
    _check_size(op, cv.result_type())
    move = (_within_workgroup if scope == "Workgroup" else _within_subgroup)(cv, source)
    return _map_words(op, cv, cv.get(op.value), move)


@PATTERNS.on(groups.GroupBroadcastOp, groups.BroadcastOp, groups.ShuffleOp)
def _read_by_id(op: groups.Exchange, cv: KernelConverter) -> Replacement:
    *inner, source = (_word(cv, id) for id in cv.lanes(cv.get(op.selector)))
    for axis, id in reversed(list(zip("xy", inner, strict=False))):
        source = cv.arith(llvm.AddOp, cv.arith(llvm.MulOp, source, cv.register(f"ntid.{axis}")), id)
    return _read_from(op, cv, source, op.execution_scope)


_RELATIVE: dict[type[Operation], type[Operation]] = {
    groups.ShuffleXorOp: llvm.XOrOp,
    groups.ShuffleUpOp: llvm.SubOp,
    groups.ShuffleDownOp: llvm.AddOp,
}


@PATTERNS.on(*_RELATIVE)
def _shuffle(op: groups.Shuffle, cv: KernelConverter) -> Replacement:
    own = cv.thread_number() if op.execution_scope == "Workgroup" else cv.lane()
    return _read_from(op, cv, cv.arith(_RELATIVE[type(op)], own, _word(cv, cv.get(op.selector))), op.execution_scope)


@PATTERNS.on(groups.RotateOp)
def _rotate(op: groups.RotateOp, cv: KernelConverter) -> Replacement:
    """With either scope, a rotation stays within a subgroup."""
    lane, last = cv.lane(), _cluster_size(op, cv) - 1
    within = cv.arith(llvm.AndOp, cv.arith(llvm.AddOp, lane, _word(cv, cv.get(op.selector))), last)
    return _read_from(op, cv, cv.arith(llvm.OrOp, within, cv.arith(llvm.AndOp, lane, ~last)), "Subgroup")


@PATTERNS.on(groups.QuadSwapOp)
def _quad_swap(op: groups.QuadSwapOp, cv: KernelConverter) -> Replacement:
    flipped = cv.arith(llvm.AddOp, _word(cv, cv.get(op.selector)), 1)
    return _read_from(op, cv, cv.arith(llvm.XOrOp, cv.lane(), flipped), "Subgroup")
