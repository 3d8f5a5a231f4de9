"""Random loop nests give the same results after any sequence of loop passes. NEST_SEEDS=FIRST:END runs other seeds."""

import os
import random

import pytest

from differential.nests import program
from lowerdeck.dialects import arith, scf
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.types import INDEX
from lowerdeck.syntax.printer import print_module
from support import parsed, run, transform

SEEDS = range(*map(int, os.environ.get("NEST_SEEDS", "0:4").split(":")))

AFFINE = [
    "affine-loop-fusion",
    "affine-loop-fusion{maximal}",
    "affine-loop-fusion{mode=producer}",
    "affine-loop-tile{tile-size=2}",
    "affine-loop-tile{tile-sizes=3,2 separate}",
    "affine-loop-unroll-jam{unroll-jam-factor=2}",
    "affine-loop-unroll-jam{unroll-jam-factor=3}",
    "affine-loop-invariant-code-motion",
    "affine-scalrep",
    "affine-parallelize{parallel-reductions}",
    "affine-parallelize{max-nested=1}",
    "affine-loop-unroll{unroll-factor=2}",
    "canonicalize",
]
SCF = ["scf-parallel-loop-fusion", "cse"]


def with_parallel_loops_reversed(ir):
    """One thread runs a parallel loop in order, which would hide a dependence."""
    module = parsed(ir)
    for loop in module.walk():
        for variable, lower, upper, step in loop.ranges() if isinstance(loop, scf.ParallelOp) else ():
            uses, builder = variable.operand_uses(), Builder.ahead_of(loop.body.entry.first)
            last = builder.like(arith.SubIOp, upper, arith.constant(builder, 1, INDEX))
            steps = builder.like(arith.DivUIOp, builder.like(arith.SubIOp, last, variable), step)
            mirrored = builder.like(arith.AddIOp, lower, builder.like(arith.MulIOp, steps, step))
            for use in uses:
                use.set(mirrored)
    return print_module(module)


@pytest.mark.parametrize("seed", SEEDS)
def test_results_do_not_change(seed):
    ir, rng = program(seed, functions=4), random.Random(seed)
    before = run(ir, opt_level=0).stdout
    assert before.count("\n") == 8
    for _ in range(2):
        passes = [*rng.choices(AFFINE, k=rng.randint(1, 4)), "lower-affine", *rng.sample(SCF, 2)]
        after = with_parallel_loops_reversed(transform(ir, ",".join(passes)))
        assert run(after, opt_level=0).stdout == before, passes
