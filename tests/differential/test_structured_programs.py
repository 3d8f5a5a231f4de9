"""Random programs print the same under upstream and under every pipeline of ours."""

import random

import pytest

from differential.structured_programs import structured_program
from support import EXPLICIT, assert_round_trips, needs, run, transform, upstream_run

TRANSFORMS = ("canonicalize", "cse", "inline", "loop-invariant-code-motion", "symbol-dce")


def shuffled_pipeline(seed):
    """Transforms in a random order at each level: affine, scf, cf and llvm."""
    chance = random.Random(seed)
    passes = []
    for lowering in ("lower-affine", "convert-scf-to-cf", EXPLICIT):
        passes += [*chance.sample(TRANSFORMS, chance.randint(0, 4)), lowering]
    return ",".join(passes + chance.sample(TRANSFORMS, chance.randint(0, 3)))


@needs("mlir-opt-22", "mlir-runner-22")
@pytest.mark.parametrize("seed", range(8))
def test_results_match_upstream(seed):
    ir = structured_program(seed)
    expected = upstream_run(ir)
    assert expected
    assert run(ir).stdout == expected
    assert run(ir, pipeline=EXPLICIT, opt_level=0).stdout == expected


@pytest.mark.parametrize("seed", range(100, 116))
def test_transforms_change_no_result(seed):
    ir = structured_program(seed)
    assert run(ir, pipeline=shuffled_pipeline(seed), opt_level=0).stdout == run(ir, opt_level=0).stdout


@needs("mlir-opt-22")
@pytest.mark.parametrize("pipeline", [",".join(TRANSFORMS), "lower-affine,convert-scf-to-cf,canonicalize"])
def test_upstream_reads_transformed_programs(pipeline):
    assert_round_trips(transform(structured_program(1), pipeline))
