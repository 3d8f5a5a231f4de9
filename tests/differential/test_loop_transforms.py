"""Random loop nests give the same results after any sequence of loop passes."""

import random
from contextlib import suppress

import pytest

from differential.nests import program
from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects import arith, scf
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.loops.fusion.siblings import fuse_siblings
from lowerdeck.passes.loops.jam import unroll_and_jam
from lowerdeck.passes.refusal import Refusal
from lowerdeck.syntax.printer import print_module
from support import parsed, run, seeds, transform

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
    "affine-loop-normalize",
    "affine-loop-coalescing",
    "affine-simplify-structures",
    "affine-super-vectorize{virtual-vector-size=4}",
    "sccp",
    "canonicalize",
]
SCF = ["scf-for-loop-peeling", "scf-parallel-loop-tiling{parallel-loop-tile-sizes=2}", "fold-memref-alias-ops", "cse"]


def jam_and_fuse_scf_loops(module, rng):
    """As a schedule would."""
    dependences = Dependences()
    for loop in module.walk():
        if isinstance(loop, scf.ForOp) and loop.parent is not None and rng.random() < 0.3:
            later = [op for op in loop.parent.ops if isinstance(op, scf.ForOp) and loop.is_before(op)]
            with suppress(Refusal):
                if later:
                    fuse_siblings(*rng.sample([loop, rng.choice(later)], 2), dependences)
                elif len(loop.walk()) < 100:
                    unroll_and_jam(loop, rng.choice([2, 3]), dependences)


def reverse_parallel_loops(module):
    """One thread runs a parallel loop in order, which would hide a dependence."""
    for loop in module.walk():
        for variable, lower, upper, step in loop.ranges() if isinstance(loop, scf.ParallelOp) else ():
            uses, builder = variable.operand_uses(), Builder.ahead_of(loop.body.entry.first)
            last = builder.like(arith.SubIOp, upper, arith.constant(builder, 1, INDEX))
            steps = builder.like(arith.DivUIOp, builder.like(arith.SubIOp, last, variable), step)
            mirrored = builder.like(arith.AddIOp, lower, builder.like(arith.MulIOp, steps, step))
            for use in uses:
                use.set(mirrored)


@pytest.mark.parametrize("seed", seeds(3))
def test_results_do_not_change(seed):
    ir, rng = program(seed, functions=4), random.Random(seed)
    before = run(ir, opt_level=0).stdout
    assert before.count("\n") == 8
    for _ in range(2):
        passes = [
            *rng.choices(AFFINE, k=rng.randint(1, 4)),
            "lower-affine",
            rng.choice(SCF),
            "scf-parallel-loop-fusion",
        ]
        module = parsed(transform(ir, ",".join(passes)))
        if rng.random() < 0.4:
            jam_and_fuse_scf_loops(module, rng)
        reverse_parallel_loops(module)
        assert run(print_module(module), opt_level=0).stdout == before, passes
