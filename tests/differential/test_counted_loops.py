"""Random loops visit the same values in the same order after each transform."""

import functools

import pytest

from differential.counted_loops import SEEDS, printed, program
from support import transform

AFFINE, SCF, BOTH = ("affine",), ("scf",), ("affine", "scf")


@functools.cache
def _reference(seed, kinds):
    ir = program(seed, kinds)
    return ir, transform(ir, ""), printed(ir)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("kinds", "pipeline"),
    [
        (AFFINE, "affine-loop-unroll"),
        (AFFINE, "affine-loop-unroll{unroll-factor=3 cleanup-unroll}"),
        (BOTH, "affine-loop-unroll{unroll-factor=-1 unroll-num-reps=2}"),
        (AFFINE, "affine-loop-normalize{promote-single-iter}"),
        (AFFINE, "affine-loop-coalescing"),
        (AFFINE, "affine-loop-unroll{unroll-factor=2},affine-loop-normalize,affine-simplify-structures"),
        (SCF, "affine-loop-coalescing"),
        (SCF, "scf-for-loop-peeling{skip-partial=false}"),
        (SCF, "scf-for-loop-peeling{peel-front}"),
        (BOTH, "scf-for-to-while,sccp,control-flow-sink"),
    ],
)
def test_a_pass_keeps_the_trips(seed, kinds, pipeline):
    ir, before, expected = _reference(seed, kinds)
    assert seed or transform(ir, pipeline) != before  # another seed may give the pass nothing to do
    assert printed(ir, pipeline) == expected
