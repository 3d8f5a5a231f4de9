"""Turns affine.for into affine.parallel.

Legal if no two iterations conflict in memory, and each carried value is a reduction that may be reordered.
"""

from __future__ import annotations

from lowerdeck.analysis.combiners import ATOMIC_COMBINERS
from lowerdeck.analysis.dependences import Dependences
from lowerdeck.analysis.reductions import Reduction, reductions
from lowerdeck.dialects import affine
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I32, FloatType, IntegerType, TensorType
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.loops.nests import refuse_if
from lowerdeck.passes.refusal import Refusal, remarking

_READABLE_UPSTREAM = ("addf", "mulf", "maximumf", "minimumf", "addi", "muli", "andi", "ori")
_KINDS = {ATOMIC_COMBINERS[kind]: kind for kind in _READABLE_UPSTREAM}


def parallelize(loop: affine.ForOp, dependences: Dependences, *, reorder_reductions: bool = False) -> affine.ParallelOp:
    reduced = _reductions(loop, reorder_reductions)
    refuse_if(dependences.carried_by(loop))
    body, builder = loop.body.entry, Builder.ahead_of(loop)
    body.terminator.set_operands([each.operand for each in reduced])
    for each in reduced:
        each.combiner.erase()
    del body.args[1:]
    lower, upper = loop.lower_bound_map, loop.upper_bound_map
    parallel = builder.build(
        affine.ParallelOp,
        {key: attr for key, attr in loop.attrs.items() if key not in loop.signature.attrs},
        map_operands=[*loop.lower_bound_operands, *loop.upper_bound_operands],
        reductions=[_KINDS[type(each.combiner)] for each in reduced],
        lower_bounds_map=lower,
        lower_bounds_groups=DenseElementsAttr(TensorType((1,), I32), (len(lower.results),)),
        upper_bounds_map=upper,
        upper_bounds_groups=DenseElementsAttr(TensorType((1,), I32), (len(upper.results),)),
        steps=[loop.step],
        outputs=loop.result_types,
        body=loop.body.take(),
    )
    # The combiner's flags are dropped: a promise of no overflow held only for the old order.
    totals = zip(reduced, loop.inits, parallel.results, strict=True)
    loop.replace([builder.like(type(each.combiner), init, total) for each, init, total in totals])
    return parallel


def _reductions(loop: affine.ForOp, may_reorder: bool) -> list[Reduction]:
    found = reductions(loop)
    if found is None:
        raise Refusal("it carries a value that is not a reduction")
    if found and not may_reorder:
        raise Refusal("it has a reduction, which only the option parallel-reductions lets it reorder")
    for each in found:
        if type(each.combiner) not in _KINDS or not isinstance(each.operand.type, IntegerType | FloatType):
            raise Refusal(f"affine.parallel cannot reduce {each.operand.type} with '{each.combiner.name}'")
    return found


class ParallelizeAffineLoops(Pass, name="affine-parallelize"):
    """Turns each affine.for whose iterations are independent into an affine.parallel."""

    max_nested: int = option(default=-1, help="The most parallel loops to nest in each other; -1 for no limit.")
    parallel_reductions: bool = option(default=False, help="Also loops with reductions, whose order then changes.")

    def run(self, root: Operation, context: Context) -> None:
        dependences = Dependences(context.symbols)
        for loop in root.walk():
            if isinstance(loop, affine.ForOp):
                around = sum(isinstance(outer, affine.ParallelOp) for outer in loop.ancestors())
                if not 0 <= self.max_nested <= around:
                    with remarking(context, "parallelized", loop):
                        parallelize(loop, dependences, reorder_reductions=self.parallel_reductions)
