"""The gpu ops in which threads work together: shuffles, broadcasts and reductions.

Nothing here assumes a subgroup size. If the target lacks the best op, a more general one is used.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from lowerdeck.analysis.combiners import combiner, neutral
from lowerdeck.dialects import arith, gpu, spirv
from lowerdeck.dialects.spirv import groups
from lowerdeck.dialects.spirv.attributes import GROUP_OPERATION, SCOPE
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I1, I32, FloatType, VectorType, bit_width, scalar_of
from lowerdeck.passes.conversion.to_spirv.constructs import count_up, iterate, when
from lowerdeck.passes.conversion.to_spirv.kernels import built_in, workgroup_barrier, workgroup_extents
from lowerdeck.passes.conversion.to_spirv.regions import write_region
from lowerdeck.passes.conversion.to_spirv.target import GROUP_OPERATIONS
from lowerdeck.passes.conversion.to_spirv.writer import Writer, pattern
from lowerdeck.rewrite.walk import Replacement

Reducer = Callable[[str, Value], Value]  # takes a kind that SPIR-V has an op for, and a scalar or a native vector

_SHUFFLES = {"xor": groups.ShuffleXorOp, "up": groups.ShuffleUpOp, "down": groups.ShuffleDownOp}
_SOURCES = {"xor": arith.XOrIOp, "up": arith.SubIOp, "down": arith.AddIOp}
_BALLOT = VectorType((4,), I32)


def _make(
    w: Writer,
    definition: type[groups.GroupOp],
    type: Type,
    *raws: Value,
    scope: str = "Subgroup",
    operation: str | None = None,
) -> Value:
    w.require("GroupNonUniformClustered" if operation == "ClusteredReduce" else definition.capability)
    attrs = {"execution_scope": SCOPE.wrap(scope)}
    attrs |= {} if operation is None else {"group_operation": GROUP_OPERATION.wrap(operation)}
    return w.make(definition.name.removeprefix("spirv."), *raws, type=type, attrs=attrs)


def _id(w: Writer, name: str) -> Value:
    return w.wrap(built_in(w, name, I32), I32)


def _lane(w: Writer) -> Value:
    return _id(w, "SubgroupLocalInvocationId")


# Shuffles and broadcasts.


def _exchange(w: Writer, definition: type[groups.Exchange], value: Value, *selectors: Value) -> Value:
    def read(w: Writer, type: Type, part: Value) -> Value:
        return w.wrap(_make(w, definition, w.raw(part).type, w.raw(part), *map(w.raw, selectors)), type)

    return w.lanewise(read, value.type, value)


def _if_within(w: Writer, width: Value, source: Value, received: Value, own: Value) -> Replacement:
    """As on the other targets, a lane keeps its own value unless it and its source are both below the width."""
    width = w.apply(arith.MinUIOp, width, _id(w, "SubgroupSize"))
    valid = w.compare("ult", w.apply(arith.MaxUIOp, _lane(w), source), width)
    return w.select(valid, received, own), valid


@pattern(gpu.ShuffleOp)
def _shuffle(op: gpu.ShuffleOp, w: Writer) -> Replacement:
    source = w.apply(_SOURCES[op.mode], _lane(w), op.offset) if op.mode in _SOURCES else op.offset
    if op.mode in _SHUFFLES and w.target.has(_SHUFFLES[op.mode].capability):
        received = _exchange(w, _SHUFFLES[op.mode], op.value, op.offset)
    else:
        received = _exchange(w, groups.ShuffleOp, op.value, source)
    return _if_within(w, op.width, source, received, op.value)


@pattern(gpu.RotateOp)
def _rotate(op: gpu.RotateOp, w: Writer) -> Replacement:
    offset, width = w.constant(op.offset, I32), w.constant(op.width, I32)
    source = w.apply(arith.AndIOp, w.apply(arith.AddIOp, _lane(w), offset), op.width - 1)
    if w.target.has(groups.RotateOp.capability) and op.width <= w.target.subgroup_size:
        received = _exchange(w, groups.RotateOp, op.value, offset, width)
    else:
        received = _exchange(w, groups.ShuffleOp, op.value, source)
    return _if_within(w, width, source, received, op.value)


@pattern(gpu.SubgroupBroadcastOp)
def _broadcast(op: gpu.SubgroupBroadcastOp, w: Writer) -> Replacement:
    """MLIR has no GroupNonUniformBroadcastFirst. Before version 1.5, a broadcast takes only a constant lane."""
    source, target = op.lane, w.target
    if source is None:
        active = _make(w, groups.BallotOp, _BALLOT, w.number(1, I1))
        source = w.wrap(_make(w, groups.FindLSBOp, I32, active), I32)
    is_constant, can_shuffle = w.raw(source).constant_int is not None, target.has(groups.ShuffleOp.capability)
    can_broadcast = is_constant or (not can_shuffle and target.vce.version >= groups.DYNAMIC_BROADCAST_SINCE)
    if can_broadcast and (target.has(groups.BroadcastOp.capability) or not can_shuffle):
        return _exchange(w, groups.BroadcastOp, op.value, source)
    return _exchange(w, groups.ShuffleOp, op.value, source)


# Reductions.


def _definition(family: Sequence[type[groups.Reduction]], kind: str, type: Type) -> type[groups.Reduction] | None:
    return next((op for op in family if op.kind == kind and op.operand_type.accepts(type)), None)


def _by_instruction(
    w: Writer, family: Sequence[type[groups.Reduction]], scope: str, cluster: int | None, kind: str, value: Value
) -> Value:
    """A narrow integer is sign-extended, which keeps both its signed and its unsigned order."""
    raw = w.raw(value)
    if (definition := _definition(family, kind, raw.type)) is None:
        raw = w.signed(value)
        definition = _definition(family, kind, raw.type)
    assert definition is not None
    operation, sizes = ("Reduce", ()) if cluster is None else ("ClusteredReduce", (w.number(cluster),))
    total = _make(w, definition, raw.type, raw, *sizes, scope=scope, operation=operation)
    is_integer = scalar_of(raw.type) is not I1 and not isinstance(scalar_of(raw.type), FloatType)
    return w.fit(total, value.type) if is_integer else w.wrap(total, value.type)


def _in_subgroup(w: Writer, cluster: int | None = None) -> Reducer:
    return partial(_by_instruction, w, groups.NON_UNIFORM_REDUCTIONS, "Subgroup", cluster)


def _uniformly(w: Writer, kind: str | None, scope: str) -> Reducer | None:
    """Uses a Group op, which every invocation must execute, if the target has one for this kind."""
    needed = "GroupUniformArithmeticKHR" if kind == "mul" else "Groups"
    if kind in (None, "and", "or", "xor") or not w.target.has(needed) or not any(map(w.target.has, GROUP_OPERATIONS)):
        return None
    return partial(_by_instruction, w, groups.UNIFORM_REDUCTIONS, scope, None)


def _strided(w: Writer, size: int, stride: int, kind: str, value: Value) -> Value:
    """SPIR-V's clusters are contiguous. The interleaved ones take turns, while the other lanes contribute nothing."""
    own_turn = w.apply(arith.AndIOp, _lane(w), stride - 1)
    nothing = neutral({"minnumf": "minimumf", "maxnumf": "maximumf"}.get(kind, kind), value.type)

    def turn(state: Sequence[Value]) -> Sequence[Value]:
        is_due = w.compare("eq", state[0], own_turn)
        return [w.select(is_due, _in_subgroup(w, size * stride)(kind, w.select(is_due, value, nothing)), state[1])]

    return count_up(w, [w.constant(bound, I32) for bound in (0, stride, 1)], [value], turn)[0]


def _ordered_bits(w: Writer, bits: Value) -> Value:
    """Maps a float's bits to a signed integer of the same order, with -0.0 below 0.0. It is its own inverse."""
    sign = w.apply(arith.ShRSIOp, bits, bit_width(bits.type) - 1)
    return w.apply(arith.XOrIOp, bits, w.apply(arith.ShRUIOp, sign, 1))


def _reduce(reducer: Reducer, kind: str, w: Writer, type: Type, value: Value) -> Value:
    """SPIR-V's FMin and FMax leave open what NaNs and signed zeros give, so those are handled here."""
    is_max = kind.startswith("max")
    if kind in ("minimumf", "maximumf"):
        # The extreme integer wins, and maps back to a NaN.
        winner = neutral("minsi" if is_max else "maxsi", (key := _ordered_bits(w, w.bits(value))).type)
        total = reducer("maxsi" if is_max else "minsi", w.select(w.compare("ord", value, value), key, winner))
        return w.cast(arith.BitcastOp, _ordered_bits(w, total), scalar_of(type))
    if kind in ("minnumf", "maxnumf"):
        is_number = w.compare("ord", value, value)
        total = reducer(kind, w.select(is_number, value, -math.inf if is_max else math.inf))
        return w.select(reducer("maxui", is_number), total, math.nan)
    return reducer(kind, value)


def _reduce_all_lanes(w: Writer, reducer: Reducer, kind: str, value: Value) -> Value:
    return w.lanewise(partial(_reduce, reducer, kind), value.type, value)


@pattern(gpu.SubgroupReduceOp)
def _subgroup_reduce(op: gpu.SubgroupReduceOp, w: Writer) -> Replacement:
    size, stride = op.cluster_size, op.cluster_stride
    assert op.kind is not None
    if size is None:
        reducer = (op.uniform and _uniformly(w, op.kind, "Subgroup")) or _in_subgroup(w)
    elif size * stride > w.target.subgroup_size:
        why = f"has clusters that reach beyond the {w.target.subgroup_size} lanes of the target's subgroups"
        raise op.error(why, hint="use a smaller size or stride")
    else:
        reducer = _in_subgroup(w, size) if stride == 1 else partial(_strided, w, size, stride)
    return _reduce_all_lanes(w, reducer, op.kind, op.value)


@pattern(gpu.AllReduceOp)
def _all_reduce(op: gpu.AllReduceOp, w: Writer) -> Replacement:
    """By one op if the target has it; otherwise in workgroup memory, with a slot for each subgroup or invocation."""
    kind, value = op.kind, op.value
    if kind is not None and (reducer := _uniformly(w, kind, "Workgroup")):
        return _reduce_all_lanes(w, reducer, kind, value)

    def combine(lhs: Value, rhs: Value) -> Value:
        if kind is None:
            return write_region(w, op.body, (lhs, rhs), op.result_types)[0]
        return w.apply(combiner(kind, value.type), lhs, rhs)

    if kind is not None and w.target.has(groups.NonUniformReduction.capability):
        total, is_elected = _reduce_all_lanes(w, _in_subgroup(w), kind, value), _make(w, groups.ElectOp, I1)
        return _tree(w, total, _id(w, "SubgroupId"), _id(w, "NumSubgroups"), w.wrap(is_elected, I1), combine)
    count = reduce(partial(w.apply, arith.MulIOp), workgroup_extents(w))
    index = built_in(w, "LocalInvocationIndex", w.target.id_type)
    return _tree(w, value, w.fit(index, I32), count, w.constant(1, I1), combine)


def _tree(
    w: Writer, value: Value, index: Value, count: Value, owns_slot: Value, combine: Callable[[Value, Value], Value]
) -> Value:
    """Combines `count` slots of workgroup memory. It pairs neighbours, so `combine` need not commute."""
    cell = w.raw(value).type
    type = spirv.PointerType(spirv.ArrayType(w.unit.max_invocations, cell), "Workgroup")
    array = w.address_of(w.unit.variable(("partial results", cell), w.op, "__partial_results__", type=type))

    def slot(position: Value) -> Value:
        return w.make("AccessChain", array, w.raw(position), type=spirv.PointerType(cell, "Workgroup"))

    def read(position: Value) -> Value:
        return w.wrap(w.load(slot(position)), value.type)

    def level(state: Sequence[Value]) -> Sequence[Value]:
        partner, doubled = w.apply(arith.AddIOp, index, state[0]), w.apply(arith.ShLIOp, state[0], 1)
        is_left = w.compare("eq", w.apply(arith.AndIOp, index, w.apply(arith.SubIOp, doubled, 1)), 0)
        combines = w.apply(arith.AndIOp, w.apply(arith.AndIOp, owns_slot, is_left), w.compare("ult", partner, count))
        when(w, combines, lambda: w.store(slot(index), w.raw(combine(read(index), read(partner)))))
        workgroup_barrier(w)
        return [doubled]

    when(w, owns_slot, lambda: w.store(slot(index), w.raw(value)))
    workgroup_barrier(w)
    iterate(w, [w.constant(1, I32)], lambda state: w.compare("ult", state[0], count), level)
    total = read(w.constant(0, I32))
    workgroup_barrier(w)  # the next reduction reuses the slots
    return total
