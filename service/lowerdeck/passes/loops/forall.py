"""scf.forall as sequential loops, or as scf.parallel."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from lowerdeck.dialects import scf, tensor
from lowerdeck.dialects.tensor.building import as_index
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Operation, Region, Value, replace_all_uses
from lowerdeck.passes.base import PatternPass
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter


def _move_body(op: scf.ForallOp, indices: Sequence[Value], builder: Builder) -> list[Operation]:
    """Moves the body, and returns its terminator's insertions. An iteration reads a shared output's initial value."""
    body, end = op.body.entry, op.body.entry.terminator
    insertions = end.children()
    kept = {insertion: insertion.operands[1] for insertion in insertions}
    replace_all_uses(body.args, [*indices, *op.shared_outputs])
    for insertion, shared in kept.items():
        insertion.set_operands([insertion.operands[0], shared, *insertion.operands[2:]])
    end.detach()
    body.move_ops(builder.block, builder.before)
    body.insert(end)
    return insertions


def forall_to_for(op: scf.ForallOp, builder: Builder) -> tuple[list[scf.ForOp], Sequence[Value]]:
    """Builds the nest at the insertion point, and moves the body into it. Returns the loops and the results."""
    bounds = [[as_index(builder, item) for item in each] for each in zip(*op.bounds, strict=True)]
    loops: list[scf.ForOp] = []

    def nest(carried: Sequence[Value]) -> Sequence[Value]:
        if len(loops) == len(bounds):
            current = dict(zip(op.body.entry.args[op.rank :], carried, strict=True))
            for each in _move_body(op, [loop.induction_variable for loop in loops], builder):
                source, shared, *window = each.operands
                operands = (source, current[shared], *window)
                insertion = tensor.InsertSliceOp(each.loc, operands, (shared.type,), each.attrs, segments=each.segments)
                current[shared] = builder.insert(insertion).result
            return list(current.values())
        lower, upper, step = bounds[len(loops)]
        loops.append(loop := builder.insert(scf.ForOp.over(builder.loc, lower, upper, step, carried)))
        with builder.at(loop.body.entry):
            builder.insert(scf.YieldOp(builder.loc, nest(loop.iter_args)))
        return loop.results

    return loops, nest(op.shared_outputs)


def forall_to_parallel(op: scf.ForallOp, builder: Builder) -> scf.ParallelOp:
    """Builds the scf.parallel. The loop must have at least one dimension and no shared outputs."""
    lower, upper, step = ([as_index(builder, item) for item in items] for items in op.bounds)
    block = Block(op.body.entry.arg_types)
    attrs = {key: attr for key, attr in op.attrs.items() if key not in op.signature.attrs}
    loop = builder.build(scf.ParallelOp, attrs, lower_bound=lower, upper_bound=upper, step=step, body=Region(block))
    with builder.at(block):
        _move_body(op, block.args, builder)
        builder.insert(scf.ReduceOp(builder.loc))
    return loop


def _to_for(op: scf.ForallOp, rewriter: Rewriter) -> Replacement:
    return forall_to_for(op, rewriter)[1]


def _to_parallel(op: scf.ForallOp, rewriter: Rewriter) -> Replacement:
    if op.shared_outputs:
        hint = "run one-shot-bufferize first, or use scf-forall-to-for"
        raise op.error("cannot become an scf.parallel while it has shared tensors", code="pass_order", hint=hint)
    return forall_to_parallel(op, rewriter).results if op.rank else _to_for(op, rewriter)


class _ForallPass(PatternPass):
    def lowers(self) -> Collection[type[Operation]]:
        return (scf.ForallOp, scf.InParallelOp)


class ForallToFor(_ForallPass, name="scf-forall-to-for"):
    """Rewrites scf.forall as a nest of scf.for, which carries its shared outputs."""

    patterns = Patterns[Rewriter]({scf.ForallOp: _to_for})


class ForallToParallel(_ForallPass, name="scf-forall-to-parallel"):
    """Rewrites scf.forall on buffers as scf.parallel."""

    patterns = Patterns[Rewriter]({scf.ForallOp: _to_parallel})
