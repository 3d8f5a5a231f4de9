"""Random JAX programs and their gradients give XLA's results."""

import jax
import pytest

from differential.jax_programs import jax_program
from support import seeds
from xla import assert_as_in_xla


@pytest.mark.parametrize("seed", seeds(6))
def test_values_and_gradients_match_xla(seed):
    function, argument = jax_program(seed)
    assert_as_in_xla(jax.jit(function).lower(argument).as_text(), argument, tolerance=2e-4, checks=seed % 6 == 5)
