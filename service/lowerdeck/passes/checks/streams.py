"""Replaces the tokens of asynchronous gpu ops with the checker's own.

Lowered streams order more than tokens do: two ops that depend on one token share a stream. So each asynchronous op
becomes a synchronous one between check.begin and check.end, and the checker sees exactly the order that was written.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import check, func, gpu
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.ir.attributes import UNIT
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Effect, Operation, Value

_HAS_STREAMS = "check.streams"


def has_streams(op: Operation) -> bool:
    """Whether it is part of a program whose accesses must also be checked against asynchronous work."""
    return any(_HAS_STREAMS in each.attrs for each in (op, *op.ancestors()))


def instrument_streams(root: Operation, ops: Sequence[Operation]) -> None:
    queued = [op for op in ops if isinstance(op, gpu.AsyncOp) and (op.token or op.dependencies)]
    if _are_serial(queued) or any(map(_exposes_stream, ops)):
        return
    root.set_attr(_HAS_STREAMS, UNIT)
    for op in queued:
        builder = Builder.ahead_of(op)
        builder.build(check.BeginOp if op.token else check.WaitOp, dependencies=op.dependencies)
        results = [] if isinstance(op, gpu.WaitOp) else [*builder.insert(_synchronous(op)).results]
        op.replace([*results, builder.build(check.EndOp, token=gpu.TOKEN).token] if op.token else results)


def _synchronous(op: gpu.AsyncOp) -> Operation:
    operands, types = op.operands[len(op.dependencies) :], op.result_types[: -1 if op.token else None]
    segments = (0, *op.segments[1:]) if op.segments else ()
    return type(op)(op.loc, operands, types, op.attrs, [region.take() for region in op.regions], (), segments)


def _are_serial(queued: Sequence[gpu.AsyncOp]) -> bool:
    """Whether the next op with an effect after each asynchronous one depends on it. Then nothing can overlap."""
    return all(op.token is None or _is_awaited_next(op, op.token) for op in queued)


def _is_awaited_next(op: Operation, token: Value) -> bool:
    following = op.next
    while following is not None and following.effects is Effect.NONE:
        following = following.next
    return isinstance(following, gpu.AsyncOp) and token in following.dependencies


def _exposes_stream(op: Operation) -> bool:
    """Whether a token is used as a runtime stream, which the checker's tokens are not."""
    if isinstance(op, func.FuncOp):
        return op.is_declaration and gpu.TOKEN in (*op.type.inputs, *op.type.results)
    if isinstance(op, gpu.LaunchFuncOp):
        return op.stream is not None
    return isinstance(op, CastOp) and gpu.TOKEN in (*op.operand_types, *op.result_types)
