"""rng_bit_generator is XLA's bit for bit; rng has the distribution that it names."""

import numpy as np
import pytest
from scipy import stats

from hlo_modules import module
from xla import assert_as_in_xla, assert_close, ours, type_of, xla

STATES = [
    ("THREE_FRY", [0x123456789ABCDEF, 2**64 - 2]),
    ("DEFAULT", [2**63 + 5, 2**64 - 1]),
    ("PHILOX", [7, 2**64 - 2, 9]),
]


def generator(algorithm, state, output):
    return f"stablehlo.rng_bit_generator %x0, algorithm = {algorithm} : ({state}) -> ({state}, {output})", state, output


@pytest.mark.parametrize(("algorithm", "words"), STATES)
def test_bits_are_xlas(algorithm, words):
    state = np.uint64(words)
    outputs = ["ui32", "3x4x2xui32", "3x5x5xui16", "3x3xui64", "0x3xui8"][:: 1 if algorithm == "THREE_FRY" else 2]
    outputs += ["3xui64"] * (algorithm == "PHILOX")
    ops = [generator(algorithm, type_of(state), f"tensor<{output}>") for output in outputs]
    assert_as_in_xla(module([type_of(state)], ops), state)


@pytest.mark.parametrize(("algorithm", "words"), STATES[:2])
def test_dynamic_shapes_give_the_same_bits(algorithm, words):
    state, type, output = np.uint64(words), "tensor<2xui64>", "tensor<?x?x3xui32>"
    attrs = f"{{rng_algorithm = #stablehlo<rng_algorithm {algorithm}>}}"
    call = f"stablehlo.custom_call @stablehlo.dynamic_rng_bit_generator(%x0, %x1) {attrs}"
    text = module([type, "tensor<3xi32>"], [(f"{call} : ({type}, tensor<3xi32>) -> ({type}, {output})", type, output)])
    expected = xla(module([type], [generator(algorithm, type, "tensor<3x5x3xui32>")]), state)
    assert_close(ours(text, state, np.int32([3, 5, 3])), expected)


def test_rng_draws_anew_from_its_distribution():
    text = """
    func.func private @draw(%a: tensor<f32>, %b: tensor<f32>, %n: tensor<1xi64>) -> tensor<?xf32> {
      %x = stablehlo.rng %a, %b, %n, distribution = UNIFORM : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<?xf32>
      return %x : tensor<?xf32>
    }
    """
    real, integer, size = "tensor<f32>", "tensor<i8>", "tensor<1xi64>"
    draw = f"func.call @draw(%x0, %x1, %x4) : ({real}, {real}, {size}) -> tensor<?xf32>", "tensor<?xf32>"
    normal = f"stablehlo.rng %x0, %x1, %x4, distribution = NORMAL : ({real}, {real}, {size}) -> tensor<?xf32>"
    whole = f"stablehlo.rng %x2, %x3, %x4, distribution = UNIFORM : ({integer}, {integer}, {size}) -> tensor<?xi8>"
    text += module([real, real, integer, integer, size], [draw, draw, (normal, draw[1]), (whole, "tensor<?xi8>")])
    bounds = np.array(-1, "f4"), np.array(3, "f4"), np.array(-100, "i1"), np.array(100, "i1")
    first, second, gaussian, integers = ours(text, *bounds, np.int64([5000]))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05
    assert stats.kstest(first, stats.uniform(-1, 4).cdf).pvalue > 0.001
    assert stats.kstest(gaussian, stats.norm(-1, 3).cdf).pvalue > 0.001
    assert set(integers) == set(range(-100, 100))
