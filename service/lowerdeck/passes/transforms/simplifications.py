"""The rewrites of canonicalize that a fold cannot express."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import affine, arith, cf, func, llvm, scf
from lowerdeck.dialects.branches import Branch, CondBranch, Edge, Switch
from lowerdeck.dialects.semantics.integers import portable_int
from lowerdeck.ir.affine import ALWAYS, NEVER
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.operation import Operation, Region, Value
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.transforms.affine_rules import is_invalid_step
from lowerdeck.passes.transforms.stack import owns_stack_allocation
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter
from lowerdeck.rewrite.walk import Replacement

PATTERNS = GreedyPatterns()


def _branch(like: Operation, edge: Edge, rewriter: GreedyRewriter) -> Replacement:
    definition: type[Branch] = llvm.BrOp if like.dialect == "llvm" else cf.BranchOp
    rewriter.insert(definition.to(rewriter.loc, edge.block, edge.values))
    return ()


@PATTERNS.on(cf.CondBranchOp, llvm.CondBrOp)
def _conditional_branch(op: CondBranch, rewriter: GreedyRewriter) -> Replacement:
    if_true, if_false = op.edges
    condition = op.condition.constant_int
    if condition is None and if_true != if_false:
        return None
    return _branch(op, if_true if condition else if_false, rewriter)


@PATTERNS.on(cf.SwitchOp, llvm.SwitchOp)
def _switch(op: Switch, rewriter: GreedyRewriter) -> Replacement:
    default, cases, flag = op.edges[0], op.cases, op.flag.constant_int
    if flag is None and any(edge != default for _, edge in cases):
        return None
    return _branch(op, next((edge for number, edge in cases if number == flag), default), rewriter)


@PATTERNS.on(cf.AssertOp)
def _assert(op: cf.AssertOp, rewriter: GreedyRewriter) -> Replacement:
    return () if op.condition.constant_int else None


@PATTERNS.on(func.CallIndirectOp)
def _indirect_call(op: func.CallIndirectOp, rewriter: GreedyRewriter) -> Replacement:
    source = op.callee.op
    if not isinstance(source, func.ConstantOp):
        return None
    call = rewriter.build(func.CallOp, op.attrs, callee=source.value, arguments=op.arguments, outputs=op.result_types)
    return call.results


def _run_in_place(region: Region, rewriter: GreedyRewriter, arguments: Sequence[Value] = ()) -> Sequence[Value]:
    return () if region.is_empty else rewriter.inline_block(region.entry, arguments)


@PATTERNS.on(scf.IfOp)
def _if(op: scf.IfOp, rewriter: GreedyRewriter) -> Replacement:
    condition = op.condition.constant_int
    return None if condition is None else _run_in_place(op.then_region if condition else op.else_region, rewriter)


@PATTERNS.on(affine.IfOp)
def _affine_if(op: affine.IfOp, rewriter: GreedyRewriter) -> Replacement:
    if op.condition.constraints not in ((ALWAYS,), (NEVER,)):
        return None
    return _run_in_place(op.then_region if ALWAYS in op.condition.constraints else op.else_region, rewriter)


@PATTERNS.on(scf.IndexSwitchOp)
def _index_switch(op: scf.IndexSwitchOp, rewriter: GreedyRewriter) -> Replacement:
    number = portable_int(op.arg)
    if number is None and op.cases:
        return None
    regions: dict[int | None, Region] = dict(zip(op.cases, op.case_regions, strict=True))
    return _run_in_place(regions.get(number, op.default_region), rewriter)


@PATTERNS.on(scf.ExecuteRegionOp)
def _execute_region(op: scf.ExecuteRegionOp, rewriter: GreedyRewriter) -> Replacement:
    if op.no_inline or op.body.first is not op.body.last or not isinstance(op.body.entry.last, scf.YieldOp):
        return None
    return _run_in_place(op.body, rewriter)


@PATTERNS.on(scf.ForOp, affine.ForOp)
def _for(op: LoopLike, rewriter: GreedyRewriter) -> Replacement:
    trips, inits = op.constant_trip_count(), [each.init.value for each in op.carried()]
    if trips == 0:
        return inits
    # A loop's stack allocations end with it; moved out, they would pile up in any loop further out.
    if trips != 1 or owns_stack_allocation(op):
        return None
    first = op.ranges()[0].lower
    assert first is not None
    index = first if isinstance(first, Value) else arith.constant(rewriter, first, INDEX)
    return _run_in_place(op.regions[0], rewriter, [index, *inits])


@PATTERNS.on(scf.ParallelOp)
def _parallel(op: scf.ParallelOp, rewriter: GreedyRewriter) -> Replacement:
    # A step that has turned out not to be positive would no longer verify, and a valid program never gets here.
    is_undefined = any(map(is_invalid_step, op.step))
    return op.init_vals if is_undefined or op.constant_trip_count() == 0 else None


@PATTERNS.on(scf.WhileOp)
def _while(op: scf.WhileOp, rewriter: GreedyRewriter) -> Replacement:
    if op.condition_op.condition.constant_int != 0:
        return None
    return _run_in_place(op.before, rewriter, op.inits)[1:]
