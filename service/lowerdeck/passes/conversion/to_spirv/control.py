"""The scf dialect, and calls."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from lowerdeck.dialects import func, memref, scf, spirv
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.ir.operation import Operation, Region, Value
from lowerdeck.ir.types import INDEX, AnyMemRefType
from lowerdeck.passes.conversion.to_spirv.constructs import Slots, count_up, deeper, repeat, switch, when
from lowerdeck.passes.conversion.to_spirv.regions import write_block, write_region
from lowerdeck.passes.conversion.to_spirv.writer import Writer, pattern
from lowerdeck.rewrite.walk import Replacement


def _write_into(results: Slots, w: Writer, region: Region) -> None:
    results.set(write_region(w, region, (), w.op.result_types))


@pattern(scf.IfOp)
def _if(op: scf.IfOp, w: Writer) -> Replacement:
    results = Slots(w, op.result_types)
    when(w, op.condition, *(partial(_write_into, results, w, region) for region in op.regions if not region.is_empty))
    return results.get()


@pattern(scf.IndexSwitchOp)
def _switch(op: scf.IndexSwitchOp, w: Writer) -> Replacement:
    results = Slots(w, op.result_types)
    regions = zip(op.cases, op.case_regions, strict=True)
    cases = [(w.compare("eq", op.arg, case), partial(_write_into, results, w, region)) for case, region in regions]
    switch(w, cases, partial(_write_into, results, w, op.default_region))
    return results.get()


@pattern(scf.ExecuteRegionOp, memref.AllocaScopeOp)
def _execute(op: Operation, w: Writer) -> Replacement:
    with deeper(w):
        return write_region(w, op.regions[0], (), op.result_types)


@pattern(scf.ForOp)
def _for(op: scf.ForOp, w: Writer) -> Replacement:
    trip = partial(write_region, w, op.body, results=op.result_types)
    return count_up(w, op.operands[:3], op.init_args, trip, is_unsigned=op.unsigned_cmp)


@pattern(scf.WhileOp)
def _while(op: scf.WhileOp, w: Writer) -> Replacement:
    state, results, condition = Slots(w, op.operand_types), Slots(w, op.result_types), op.condition_op

    def before() -> Value:
        w.bind(op.before.entry.args, state.get())
        write_block(w, op.before.entry)
        results.set(condition.args)
        return condition.condition

    state.set(op.inits)
    repeat(w, before, lambda: state.set(write_region(w, op.after, condition.args, op.operand_types)))
    return results.get()


@pattern(scf.ParallelOp, scf.ForallOp)
def _in_order(op: scf.ParallelOp | scf.ForallOp, w: Writer) -> Replacement:
    """Serialized: one invocation runs every iteration."""
    body = op.body.entry
    dimensions = [
        [w.constant(item, INDEX) if isinstance(item, int) else item for item in bounds]
        for bounds in zip(*op.bounds, strict=True)
    ]

    def nest(counters: Sequence[Value], carried: Sequence[Value]) -> Sequence[Value]:
        if len(counters) < len(dimensions):
            return count_up(w, dimensions[len(counters)], carried, lambda state: nest([*counters, state[0]], state[1:]))
        w.bind(body.args, counters)
        end = write_block(w, body)
        reductions = zip(end.regions, carried, end.operands, strict=True) if carried else ()
        return [write_region(w, region, pair, [pair[0].type])[0] for region, *pair in reductions]

    return nest((), op.init_vals if isinstance(op, scf.ParallelOp) else ())


@pattern(func.CallOp)
def _call(op: func.CallOp, w: Writer) -> Replacement:
    """Inlines a callee that takes a memref or returns several values, which a SPIR-V call cannot do."""
    callee = w.unit.source.get(op.callee)
    if not isinstance(callee, FunctionLike) or callee.is_declaration:
        raise w.refuse(f"calls @{op.callee}, which has no body to convert to SPIR-V", "define it in the gpu.module")
    types = (*op.operand_types, *op.result_types)
    if len(op.results) > 1 or any(isinstance(type, AnyMemRefType) or w.is_split(type) for type in types):
        with deeper(w):
            return write_region(w, callee.body, op.operands, op.result_types)
    if callee not in w.unit.called:
        w.unit.called.add(callee)
        w.unit.pending.append(callee)
    results = [w.target.carrier(type) for type in op.result_types]
    operands, attrs = [w.raw(operand) for operand in op.operands], {"callee": op.attrs["callee"]}
    call = w.builder.insert(spirv.FunctionCallOp(op.loc, operands, results, attrs))
    return [w.wrap(raw, type) for raw, type in zip(call.results, op.result_types, strict=True)]
