"""Random graphs of tensor ops give NumPy's results through kernels, and pass the checks. FUZZ_SEEDS asks for more."""

import os

import pytest

from support import lower
from tensor_graphs import Graph, ProductGraph

SEEDS = int(os.environ.get("FUZZ_SEEDS", "1"))


def check(graph, *, checks, **target):
    execute = {"args": graph.args, "checks": checks, "timeout_s": 30}
    response = lower(graph.text(), emit=[], execute=execute, target={"offload": "gpu", **target})
    assert response.execution.results == graph.expected
    assert not response.diagnostics


@pytest.mark.parametrize("seed", range(1, SEEDS + 1))
def test_kernels(seed):
    check(Graph(seed), checks=seed % 2 == 1, math="auto" if seed % 4 else "strict")


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_products(seed):
    check(ProductGraph(seed), checks=False)
