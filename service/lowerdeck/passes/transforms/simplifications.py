"""The rewrites of canonicalize that a fold cannot express. Each must leave the IR simpler, so that it ends."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import affine, arith, cf, func, llvm, scf
from lowerdeck.dialects.branches import Branch, CondBranch, Edge, Switch
from lowerdeck.dialects.semantics.integers import portable_int
from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineExpr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.operation import Operation, Region, Value
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.transforms.affine_rules import is_invalid_step
from lowerdeck.passes.transforms.stack import owns_stack_allocation
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Builder]()


def _branch(like: Operation, edge: Edge, builder: Builder) -> Replacement:
    definition: type[Branch] = llvm.BrOp if like.dialect == "llvm" else cf.BranchOp
    builder.insert(definition.to(builder.loc, edge.block, edge.values))
    return ()


@PATTERNS.on(cf.CondBranchOp, llvm.CondBrOp)
def _conditional_branch(op: CondBranch, builder: Builder) -> Replacement:
    if_true, if_false = op.edges
    condition = op.condition.constant_int
    if condition is None and if_true != if_false:
        return None
    return _branch(op, if_true if condition else if_false, builder)


@PATTERNS.on(cf.SwitchOp, llvm.SwitchOp)
def _switch(op: Switch, builder: Builder) -> Replacement:
    default, cases, flag = op.edges[0], op.cases, op.flag.constant_int
    if flag is None and any(edge != default for _, edge in cases):
        return None
    return _branch(op, next((edge for number, edge in cases if number == flag), default), builder)


@PATTERNS.on(cf.AssertOp)
def _assert(op: cf.AssertOp, builder: Builder) -> Replacement:
    return () if op.condition.constant_int else None


@PATTERNS.on(func.CallIndirectOp)
def _indirect_call(op: func.CallIndirectOp, builder: Builder) -> Replacement:
    source = op.callee.op
    if not isinstance(source, func.ConstantOp):
        return None
    call = builder.build(func.CallOp, op.attrs, callee=source.value, arguments=op.arguments, outputs=op.result_types)
    return call.results


def _run_in_place(region: Region, builder: Builder, arguments: Sequence[Value] = ()) -> Sequence[Value]:
    """Move the ops of a region with at most one block to the builder's place. Returns its terminator's operands."""
    if region.is_empty:
        return ()
    block, end = region.entry, region.entry.terminator
    for arg, value in zip(block.args, arguments, strict=True):
        arg.replace_uses(value)
    end.erase()
    block.move_ops(builder.block, builder.before)
    return end.operands


@PATTERNS.on(scf.IfOp)
def _if(op: scf.IfOp, builder: Builder) -> Replacement:
    condition = op.condition.constant_int
    return None if condition is None else _run_in_place(op.then_region if condition else op.else_region, builder)


@PATTERNS.on(affine.IfOp)
def _affine_if(op: affine.IfOp, builder: Builder) -> Replacement:
    numbers = [portable_int(operand) for operand in op.operands]
    inputs: list[AffineExpr] = [AffineDim(i) if n is None else AffineConstant(n) for i, n in enumerate(numbers)]
    dims, is_decided = op.condition.dims, True
    for constraint in op.condition.constraints:
        expr = constraint.expr.substitute(inputs[:dims], inputs[dims:])
        if not isinstance(expr, AffineConstant):
            is_decided = False
        elif expr.value < 0 or (constraint.is_equality and expr.value > 0):
            return _run_in_place(op.else_region, builder)
    return _run_in_place(op.then_region, builder) if is_decided else None


@PATTERNS.on(scf.IndexSwitchOp)
def _index_switch(op: scf.IndexSwitchOp, builder: Builder) -> Replacement:
    number = portable_int(op.arg)
    if number is None and op.cases:
        return None
    regions: dict[int | None, Region] = dict(zip(op.cases, op.case_regions, strict=True))
    return _run_in_place(regions.get(number, op.default_region), builder)


@PATTERNS.on(scf.ExecuteRegionOp)
def _execute_region(op: scf.ExecuteRegionOp, builder: Builder) -> Replacement:
    if op.no_inline or op.body.first is not op.body.last or not isinstance(op.body.entry.last, scf.YieldOp):
        return None
    return _run_in_place(op.body, builder)


@PATTERNS.on(scf.ForOp, affine.ForOp)
def _for(op: LoopLike, builder: Builder) -> Replacement:
    trips, inits = op.constant_trip_count(), [each.init.value for each in op.carried()]
    if trips == 0:
        return inits
    # A loop's stack allocations end with it; moved out, they would pile up in any loop further out.
    if trips != 1 or owns_stack_allocation(op):
        return None
    first = op.ranges()[0].lower
    assert first is not None
    index = first if isinstance(first, Value) else arith.constant(builder, first, INDEX)
    return _run_in_place(op.regions[0], builder, [index, *inits])


@PATTERNS.on(scf.ParallelOp)
def _parallel(op: scf.ParallelOp, builder: Builder) -> Replacement:
    # A step that has turned out not to be positive would no longer verify, and a valid program never gets here.
    is_undefined = any(map(is_invalid_step, op.step))
    return op.init_vals if is_undefined or op.constant_trip_count() == 0 else None


@PATTERNS.on(scf.WhileOp)
def _while(op: scf.WhileOp, builder: Builder) -> Replacement:
    if op.condition_op.condition.constant_int != 0:
        return None
    return _run_in_place(op.before, builder, op.inits)[1:]
