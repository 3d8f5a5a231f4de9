"""Random loops visit the same values in the same order after each transform."""

import functools

import pytest

from differential.counted_loops import printed, program
from support import seeds, transform

AFFINE, SCF, BOTH = ("affine",), ("scf",), ("affine", "scf")


@functools.cache
def _reference(seed, kinds):
    ir = program(seed, kinds)
    return ir, transform(ir, ""), printed(ir)


@pytest.mark.parametrize("seed", seeds(1))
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


@pytest.mark.parametrize("seed", seeds(1))
def test_a_schedule_unrolls_scf_loops(seed):
    """A loop whose new step would not fit its type fails, and stays."""
    ir, before, expected = _reference(seed, SCF)
    schedule = """
    module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%root: !transform.any_op) {
        %loops = transform.structured.match ops{["scf.for"]} in %root : (!transform.any_op) -> !transform.any_op
        transform.sequence %loops : !transform.any_op failures(suppress) {
        ^bb0(%all: !transform.any_op):
          transform.loop.unroll %all {factor = FACTOR} : !transform.any_op
        }
        transform.yield
      }
    }""".replace("FACTOR", str(2 + seed % 2))
    after = transform(ir + schedule, "transform-interpreter,test-transform-dialect-erase-schedule")
    assert after.count("memref.store") > before.count("memref.store")
    assert printed(after) == expected
