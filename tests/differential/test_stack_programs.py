"""Random programs print the same once their slots are values and their constants are propagated."""

import pytest

from differential.counted_loops import printed
from differential.stack_programs import program
from support import seeds, transform


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("first", ["", "lower-affine,convert-scf-to-cf,"], ids=["regions", "branches"])
def test_slots_become_values(seed, first):
    ir = program(seed)
    promoted = transform(ir, f"{first}sroa,mem2reg")
    assert "alloca" not in promoted
    propagated = transform(promoted, "sccp,control-flow-sink")
    assert propagated != promoted
    assert printed(promoted) == printed(propagated) == printed(ir)
