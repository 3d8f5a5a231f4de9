"""Ops in which threads work together: shuffles and reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.dialects import arith, gpu, llvm
from lowerdeck.dialects.branches import Edge
from lowerdeck.dialects.gpu.device import Reduction
from lowerdeck.ir.attributes import FALSE
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I32, FloatType, IntegerType, VectorType, bit_width, scalar_of
from lowerdeck.passes.conversion.to_llvm.calls import convert_entry_block
from lowerdeck.passes.conversion.to_llvm.descriptors import resize
from lowerdeck.passes.conversion.to_llvm.elementwise import COUNTERPARTS, require_llvm_floats
from lowerdeck.passes.conversion.to_llvm.memref.loops import Loop, with_branches
from lowerdeck.passes.gpu.device import DeviceConverter, Route
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[DeviceConverter]()

Combiner = Callable[[Value, Value], Value]

_MAX_WORDS = 256  # of one value that lanes exchange
_MAX_WARPS = 32
_SOURCES: dict[str, type[Operation]] = {"xor": llvm.XOrOp, "up": llvm.SubOp, "down": llvm.AddOp}
_ON_INTEGERS: dict[str, type[Operation]] = {
    "add": llvm.AddOp,
    "mul": llvm.MulOp,
    "and": llvm.AndOp,
    "or": llvm.OrOp,
    "xor": llvm.XOrOp,
    "minsi": COUNTERPARTS[arith.MinSIOp],
    "minui": COUNTERPARTS[arith.MinUIOp],
    "maxsi": COUNTERPARTS[arith.MaxSIOp],
    "maxui": COUNTERPARTS[arith.MaxUIOp],
}
_ON_FLOATS: dict[str, type[Operation]] = {
    "add": llvm.FAddOp,
    "mul": llvm.FMulOp,
    **{f"{name}f": llvm.INTRINSICS[name] for name in ("minnum", "maxnum", "minimum", "maximum")},
}


def _exchange(op: Operation, cv: DeviceConverter, value: Value, route: Route) -> Value:
    """Of a number or a row of any size. Lanes trade 32 bits at a time."""
    type = value.type
    if not isinstance(scalar_of(type), IntegerType | FloatType):
        raise op.error(f"cannot pass {op.operands[0].type} between lanes", code="unsupported_type", hint="use numbers")
    bits = IntegerType(bit_width(type) * (type.size if isinstance(type, VectorType) else 1))
    count = -(-bits.width // 32)
    if count > _MAX_WORDS:
        raise LimitExceeded(f"'{op.name}' passes the limit of {4 * _MAX_WORDS} bytes for each lane", op.loc)
    padded = resize(cv, _bitcast(cv, value, bits), IntegerType(32 * count), signed=False)
    words = _bitcast(cv, padded, I32 if count == 1 else VectorType((count,), I32))
    if count == 1:
        words = cv.exchange(words, route)
    for position in map(cv.word, range(count if count > 1 else 0)):
        word = cv.exchange(cv.value(llvm.ExtractElementOp, (words, position), I32), route)
        words = cv.value(llvm.InsertElementOp, (words, word, position), words.type)
    return _bitcast(cv, resize(cv, _bitcast(cv, words, padded.type), bits), type)


def _bitcast(cv: DeviceConverter, value: Value, type: Type) -> Value:
    return value if value.type is type else cv.value(llvm.BitcastOp, (value,), type)


def _first_lanes(cv: DeviceConverter, count: Value) -> Value:
    """A mask of so many lanes, which is at least one. More than there are means all."""
    mask = cv.lane_mask
    missing = cv.intrinsic("usub.sat", (cv.word(mask.width), count), I32)
    return cv.like(llvm.LShrOp, cv.constant(-1, mask), resize(cv, missing, mask, signed=False))


def _existing_lanes(cv: DeviceConverter) -> Value:
    """The last warp of a block may be partial."""
    size = cv.warp_size()
    left = cv.like(llvm.SubOp, cv.thread_count(), cv.like(llvm.MulOp, cv.warp_number(), size))
    return _first_lanes(cv, cv.intrinsic("umin", (left, size), I32))


def _lanes_at(op: Operation, cv: DeviceConverter) -> Value:
    """The lanes that run an op which need not be uniform."""
    return _existing_lanes(cv) if "uniform" in op.attrs or op.parent in cv.converged else cv.active_lanes()


def _lowest_lane(cv: DeviceConverter, lanes: Value) -> Value:
    return resize(cv, cv.intrinsic("cttz", (lanes,), lanes.type, {"is_zero_poison": FALSE}), I32)


def _shuffle(
    op: gpu.ShuffleOp | gpu.RotateOp, cv: DeviceConverter, mode: str, offset: Value, width: Value
) -> Replacement:
    lane, mask = cv.lane(), cv.lane_mask
    width = cv.intrinsic("umin", (width, cv.warp_size()), I32)
    source = cv.like(_SOURCES[mode], lane, offset) if mode in _SOURCES else offset
    takes_part = cv.compare("ult", lane, width)
    valid = cv.like(llvm.AndOp, takes_part, cv.compare("ult", source, width))
    # A lane must be in the mask that it gives, so one beyond the width keeps to itself.
    alone = cv.like(llvm.ShlOp, cv.constant(1, mask), resize(cv, lane, mask, signed=False))
    members = cv.like(llvm.SelectOp, takes_part, _first_lanes(cv, width), alone)
    source = cv.like(llvm.SelectOp, valid, source, lane)
    offset = source if mode == "idx" else cv.like(llvm.SelectOp, valid, offset, cv.word(0))
    return _exchange(op, cv, cv.get(op.value), Route(mode, offset, source, members)), valid


@PATTERNS.on(gpu.ShuffleOp)
def _plain_shuffle(op: gpu.ShuffleOp, cv: DeviceConverter) -> Replacement:
    return _shuffle(op, cv, op.mode, cv.get(op.offset), cv.get(op.width))


@PATTERNS.on(gpu.RotateOp)
def _rotate(op: gpu.RotateOp, cv: DeviceConverter) -> Replacement:
    source = cv.like(llvm.AndOp, cv.like(llvm.AddOp, cv.lane(), cv.word(op.offset)), cv.word(op.width - 1))
    return _shuffle(op, cv, "idx", source, cv.word(op.width))


@PATTERNS.on(gpu.SubgroupBroadcastOp)
def _broadcast(op: gpu.SubgroupBroadcastOp, cv: DeviceConverter) -> Replacement:
    members = _lanes_at(op, cv)
    source = _lowest_lane(cv, members) if op.lane is None else cv.get(op.lane)
    return _exchange(op, cv, cv.get(op.value), Route("idx", source, source, members))


def _combiner(op: Reduction, cv: DeviceConverter) -> Combiner:
    """A region becomes a function, since it is needed several times and may have several blocks."""
    if op.kind is not None:
        require_llvm_floats(op)
        definition = (_ON_FLOATS if isinstance(scalar_of(op.value.type), FloatType) else _ON_INTEGERS)[op.kind]
        return lambda lhs, rhs: cv.like(definition, lhs, rhs)
    element, name, body = cv.types.convert(op.value.type), cv.table.unused_name("__combine"), op.regions[0].take()
    type = llvm.FuncType(element, (element, element))
    cv.table.add(llvm.FuncOp.build(cv.loc, sym_name=name, function_type=type, linkage="internal", body=body))
    convert_entry_block(cv, body.entry, bare=False)
    return lambda lhs, rhs: cv.insert(llvm.CallOp.to(cv.loc, name, type, (lhs, rhs))).results[0]


@PATTERNS.on(gpu.YieldOp)
def _yield(op: gpu.YieldOp, cv: DeviceConverter) -> Replacement:
    cv.insert(llvm.ReturnOp(cv.loc, cv.get_all(op.values)))
    return ()


def _reduce_lanes(
    op: Reduction, cv: DeviceConverter, combine: Combiner, members: Value, size: int, stride: int
) -> Value:
    """A butterfly that allows any lanes to be missing.

    All the lanes of a group hold its total. At each step, they take the total of the neighbouring group from the
    first of its lanes that is there, and the two groups become one.
    """
    value, lane, mask = cv.get(op.value), cv.lane(), cv.lane_mask
    group, distance = 1, stride  # the lanes of the group that starts at lane 0, and how far off its neighbour is
    while distance < size * stride:
        start = cv.like(llvm.AndOp, cv.like(llvm.XOrOp, lane, cv.word(distance)), cv.word(~(distance - stride)))
        neighbours = cv.like(llvm.ShlOp, cv.constant(group, mask), resize(cv, start, mask, signed=False))
        present = cv.like(llvm.AndOp, neighbours, members)
        exists = cv.compare("ne", present, cv.constant(0, mask))
        source = cv.like(llvm.SelectOp, exists, _lowest_lane(cv, present), lane)
        lhs, rhs = value, _exchange(op, cv, value, Route("idx", source, source, members))
        if op.kind is None:  # a region need not commute, so the lower lanes go first
            is_lower = cv.compare("ult", lane, source)
            lhs, rhs = cv.like(llvm.SelectOp, is_lower, lhs, rhs), cv.like(llvm.SelectOp, is_lower, rhs, lhs)
        value = cv.like(llvm.SelectOp, exists, combine(lhs, rhs), value)
        group, distance = group | group << distance, 2 * distance
    return value


@PATTERNS.on(gpu.SubgroupReduceOp)
def _subgroup_reduce(op: gpu.SubgroupReduceOp, cv: DeviceConverter) -> Replacement:
    lanes = cv.lane_mask.width
    size = op.cluster_size or lanes
    if size * op.cluster_stride > lanes:
        raise op.error(
            f"has clusters that reach beyond the {lanes} lanes of a warp", hint="use a smaller size or stride"
        )
    return _reduce_lanes(op, cv, _combiner(op, cv), _lanes_at(op, cv), size, op.cluster_stride)


@PATTERNS.on(gpu.AllReduceOp)
def _all_reduce(op: gpu.AllReduceOp, cv: DeviceConverter) -> Replacement:
    """Each warp leaves its total in shared memory, and each thread combines those."""
    combine = _combiner(op, cv)
    total = _reduce_lanes(op, cv, combine, _existing_lanes(cv), cv.lane_mask.width, 1)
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
        others = resize(cv, cv.like(llvm.SubOp, cv.warp_count(), cv.word(1)), cv.index_type)
        second = cv.gep(totals, type, 1)
        loop = Loop(cv, others, cv.load(totals, type))
        result = loop.end(combine(loop.carried[0], cv.load(cv.gep(second, type, loop.index), type)))
        cv.barrier()  # in a loop, the next trip writes the totals again
        return result

    return with_branches(cv, "all_reduce", across_warps)
