"""Simplifies and lowers bufferization.dealloc."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial, reduce

from lowerdeck.analysis.aliasing import Aliasing
from lowerdeck.dialects import arith, bufferization, memref, scf
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import AllocationLike
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I1, MemRefType
from lowerdeck.passes.base import Context, Pass, PatternPass
from lowerdeck.passes.bufferize.deallocation.emission import address_of
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter

PATTERNS = Patterns[Rewriter]()


def _whole(builder: Builder, buffer: Value) -> Value:
    """The buffer's base allocation, since memref.dealloc is undefined on a view."""
    type = buffer.type
    if isinstance(buffer.op, AllocationLike) or not (isinstance(type, MemRefType) and type.layout and type.strided):
        return buffer
    parts = memref.ExtractStridedMetadataOp.part_types(type)
    return builder.insert(memref.ExtractStridedMetadataOp(builder.loc, (buffer,), parts)).results[0]


def free_now(builder: Builder, buffer: Value, condition: Value | None) -> None:
    if condition is None or condition.constant_int:
        builder.insert(memref.DeallocOp(builder.loc, (_whole(builder, buffer),)))
    elif condition.constant_int is None:
        choice = builder.insert(scf.IfOp.on(builder.loc, condition, has_else=False))
        with builder.at(choice.then_region.entry):
            free_now(builder, buffer, None)
            builder.build(scf.YieldOp, values=[])


def free_later(builder: Builder, buffer: Value, condition: Value | None) -> None:
    _dealloc(builder, [(_whole(builder, buffer), condition or arith.constant(builder, 1, I1))], [])


def _dealloc(builder: Builder, pairs: Sequence[tuple[Value, Value]], retained: Sequence[Value]) -> Sequence[Value]:
    memrefs, conditions = [buffer for buffer, _ in pairs], [condition for _, condition in pairs]
    fields = {"memrefs": memrefs, "conditions": conditions, "retained": list(retained)}
    return builder.build(bufferization.DeallocOp, {}, **fields, ownerships=[I1] * len(retained)).results


def _any(builder: Builder, flags: Sequence[Value]) -> Value:
    return reduce(partial(builder.like, arith.OrIOp), flags) if flags else arith.constant(builder, 0, I1)


@PATTERNS.on(bufferization.DeallocOp)
def _lower(op: bufferization.DeallocOp, builder: Builder) -> Replacement:
    address = cache(partial(address_of, builder))
    pairs = list(zip(op.memrefs, op.conditions, strict=True))

    @cache
    def same(first: Value, second: Value) -> Value:
        return arith.compare(builder, "eq", address(first), address(second))

    def is_owned(buffer: Value, among: Sequence[tuple[Value, Value]]) -> list[Value]:
        return [builder.like(arith.AndIOp, same(other, buffer), condition) for other, condition in among]

    results = [_any(builder, is_owned(buffer, pairs)) for buffer in op.retained]
    for number, (buffer, condition) in enumerate(pairs):
        spared = [*(same(buffer, other) for other in op.retained), *is_owned(buffer, pairs[:number])]
        if spared:
            false = arith.constant(builder, 0, I1)
            free_now(builder, buffer, builder.like(arith.SelectOp, _any(builder, spared), false, condition))
        else:
            free_now(builder, buffer, condition)
    for condition in op.conditions:
        if condition.op is not None and condition.constant is not None and len(condition.uses) == 1:
            condition.op.erase()
    return results


class LowerDeallocations(PatternPass, name="bufferization-lower-deallocations"):
    """Rewrites bufferization.dealloc as comparisons of addresses, and memref.dealloc."""

    patterns = PATTERNS


class SimplifyDeallocations(Pass, name="buffer-deallocation-simplification"):
    """Removes from each bufferization.dealloc the alias tests whose outcome is known statically."""

    def run(self, root: Operation, context: Context) -> None:
        aliasing = Aliasing()
        for op in root.walk():
            if isinstance(op, bufferization.DeallocOp):
                _simplify(op, aliasing)


def _simplify(op: bufferization.DeallocOp, aliasing: Aliasing) -> None:
    builder = Builder.ahead_of(op)
    if len(op.operands) == 2 and op.conditions and op.conditions[0].constant_int != 0:
        return
    groups: dict[Value, list[tuple[Value, Value]]] = {}
    for buffer, condition in zip(op.memrefs, op.conditions, strict=True):
        if condition.constant_int != 0:
            groups.setdefault(aliasing.base(buffer), []).append((buffer, condition))
    pairs = [(group[0][0], _any(builder, [condition for _, condition in group])) for group in groups.values()]
    owned: dict[Value, list[Value]] = {aliasing.base(buffer): [] for buffer in op.retained}
    uncertain = []
    for buffer, condition in pairs:
        base = aliasing.base(buffer)
        rivals = [other for other in owned if aliasing.may_alias(base, other)]
        if rivals == [base]:
            owned[base].append(condition)
        elif rivals or any(other is not base and aliasing.may_alias(base, other) for other in groups):
            uncertain.append((buffer, condition))
        else:
            _dealloc(builder, [(buffer, condition)], [])
    retained = {aliasing.base(buffer): buffer for buffer in op.retained}
    # A memref known to be retained must still keep the undecided memrefs from freeing its allocation.
    tested = [base for base in owned if any(aliasing.may_alias(base, buffer) for buffer, _ in uncertain)]
    if uncertain:
        for base, flag in zip(tested, _dealloc(builder, uncertain, [retained[base] for base in tested]), strict=True):
            owned[base].append(flag)
    op.replace([_any(builder, owned[aliasing.base(buffer)]) for buffer in op.retained])
