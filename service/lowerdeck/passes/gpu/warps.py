"""Lowers the collective ops: shuffles, broadcasts and reductions."""

from __future__ import annotations

from lowerdeck.dialects import arith, gpu, llvm
from lowerdeck.dialects.gpu.device import Reduction
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I32, FloatType, scalar_of
from lowerdeck.passes.conversion.to_llvm.calls import convert_entry_block
from lowerdeck.passes.conversion.to_llvm.descriptors import resize
from lowerdeck.passes.conversion.to_llvm.elementwise import COUNTERPARTS, require_llvm_floats
from lowerdeck.passes.gpu.device import DeviceConverter, Route
from lowerdeck.passes.gpu.lanes import (
    Cluster,
    Combiner,
    combine_lanes,
    combine_warps,
    exchange,
    existing_lanes,
    first_lanes,
    lowest_lane,
)
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[DeviceConverter]()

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


def _lanes_at(op: Operation, cv: DeviceConverter) -> Value:
    """The mask of the lanes that run an op, which may be under divergent control flow."""
    return existing_lanes(cv) if "uniform" in op.attrs or op.parent in cv.converged else cv.active_lanes()


def _shuffle(
    op: gpu.ShuffleOp | gpu.RotateOp, cv: DeviceConverter, mode: str, offset: Value, width: Value
) -> Replacement:
    lane, mask = cv.lane(), cv.lane_mask
    width = cv.intrinsic("umin", (width, cv.warp_size()), I32)
    source = cv.like(_SOURCES[mode], lane, offset) if mode in _SOURCES else offset
    takes_part = cv.compare("ult", lane, width)
    valid = cv.like(llvm.AndOp, takes_part, cv.compare("ult", source, width))
    # A lane must be in the mask that it gives, so one beyond the width names only itself.
    alone = cv.like(llvm.ShlOp, cv.constant(1, mask), resize(cv, lane, mask, signed=False))
    members = cv.like(llvm.SelectOp, takes_part, first_lanes(cv, width), alone)
    source = cv.like(llvm.SelectOp, valid, source, lane)
    offset = source if mode == "idx" else cv.like(llvm.SelectOp, valid, offset, cv.word(0))
    return exchange(op, cv, cv.get(op.value), Route(mode, offset, source, members)), valid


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
    source = lowest_lane(cv, members) if op.lane is None else cv.get(op.lane)
    return exchange(op, cv, cv.get(op.value), Route("idx", source, source, members))


def named_combiner(cv: DeviceConverter, kind: str, type: Type) -> Combiner:
    definition = (_ON_FLOATS if isinstance(scalar_of(type), FloatType) else _ON_INTEGERS)[kind]
    return lambda lhs, rhs: cv.like(definition, lhs, rhs)


def _combiner(op: Reduction, cv: DeviceConverter) -> Combiner:
    """A region becomes a function, since it is needed several times and may have several blocks."""
    if op.kind is not None:
        require_llvm_floats(op)
        return named_combiner(cv, op.kind, op.value.type)
    element, name, body = cv.types.convert(op.value.type), cv.table.unused_name("__combine"), op.regions[0].take()
    type = llvm.FuncType(element, (element, element))
    cv.table.add(llvm.FuncOp.build(cv.loc, sym_name=name, function_type=type, linkage="internal", body=body))
    convert_entry_block(cv, body.entry, bare=False)
    return lambda lhs, rhs: cv.insert(llvm.CallOp.to(cv.loc, name, type, (lhs, rhs))).results[0]


@PATTERNS.on(gpu.YieldOp)
def _yield(op: gpu.YieldOp, cv: DeviceConverter) -> Replacement:
    cv.insert(llvm.ReturnOp(cv.loc, cv.get_all(op.values)))
    return ()


@PATTERNS.on(gpu.SubgroupReduceOp)
def _subgroup_reduce(op: gpu.SubgroupReduceOp, cv: DeviceConverter) -> Replacement:
    lanes = cv.lane_mask.width
    size = op.cluster_size or lanes
    if size * op.cluster_stride > lanes:
        raise op.error(
            f"has clusters that reach beyond the {lanes} lanes of a warp", hint="use a smaller size or stride"
        )
    cluster = Cluster(_lanes_at(op, cv), size, op.cluster_stride)
    return combine_lanes(op, cv, cv.get(op.value), _combiner(op, cv), cluster)[0]


@PATTERNS.on(gpu.AllReduceOp)
def _all_reduce(op: gpu.AllReduceOp, cv: DeviceConverter) -> Replacement:
    combine = _combiner(op, cv)
    warp = Cluster(existing_lanes(cv), cv.lane_mask.width)
    total, _ = combine_lanes(op, cv, cv.get(op.value), combine, warp, commutes=op.kind is not None)
    return combine_warps(cv, total, combine)
