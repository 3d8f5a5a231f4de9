"""Random dots, convolutions, gathers, scatters, window reductions and sorts, against XLA."""

import jax
import numpy as np
import pytest
from jax.extend.backend import get_backend
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir as mlir

from passes.conversion.from_stablehlo.random_windows import GENERATORS, NAMES, module, running_total, select_and_scatter
from support import encoded, run, transform


def on_xla(cases):
    backend = get_backend("cpu")
    device = backend.devices()[0]
    with jax.enable_x64():
        executable = backend.compile_and_load(module([case.for_xla or case for case in cases]), [device])
        inputs = [jax.device_put(x, device) for case in cases for x in (case.for_xla or case).inputs]
        return [np.asarray(result) for result in executable.execute(inputs)]


def as_json(x):
    if x.dtype.kind == "c":
        return np.stack([x.real, x.imag], -1)
    return x if x.dtype.kind in "biu" else x.astype(np.float64)


def as_argument(x):
    return encoded(x, NAMES[x.dtype])


def check(generate, seed, count, dynamic_share):
    rng = np.random.default_rng(seed)
    cases = [generate(rng) for _ in range(count)]
    text = module(cases, lambda: rng.random() < dynamic_share)
    results = run(text, *(as_argument(x) for case in cases for x in case.inputs), opt_level=0).results
    owners = [case for case in cases for _ in case.results]
    for case, result, expected in zip(owners, results, map(as_json, on_xla(cases)), strict=True):
        actual = np.array(result).astype(expected.dtype).reshape(expected.shape)
        np.testing.assert_array_equal(actual, expected, err_msg=module([case]))


@pytest.mark.parametrize("generate", GENERATORS)
def test_results_are_xlas(generate):
    is_slow_in_xla = generate in (running_total, select_and_scatter)
    check(generate, 0, 2 if is_slow_in_xla else 6, 0.25)


def test_both_printed_forms_mean_the_same_to_jaxlib():
    def reread(text):
        with make_ir_context():
            return str(mlir.Module.parse(text))

    rng = np.random.default_rng(2)
    text = module([generate(rng) for generate in GENERATORS for _ in range(6)])
    custom, generic = transform(text, ""), transform(text, "--mlir-print-op-generic")
    assert reread(custom) == reread(generic) == reread(text)
    assert transform(transform(reread(text), ""), "") == transform(reread(text), "")
