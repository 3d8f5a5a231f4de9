"""Random graphs of tensor ops give NumPy's results when fused. FUZZ_SEEDS asks for more of them."""

import os

import pytest

from support import lower
from tensor_graphs import Graph, ProductGraph

SEEDS = int(os.environ.get("FUZZ_SEEDS", "12"))


def check(graph, pipeline, **target):
    response = lower(graph.text(), pipeline, emit=[], execute={"args": graph.args}, target=target)
    assert response.execution.results == graph.expected


@pytest.mark.parametrize("seed", range(SEEDS))
def test_kernels(seed):
    check(Graph(seed), "form-kernels,auto", math="auto" if seed % 4 else "strict")


@pytest.mark.parametrize("seed", range(SEEDS, SEEDS + SEEDS // 2))
def test_elementwise_fusion(seed):
    check(Graph(seed), "linalg-fuse-elementwise-ops,auto", opt_level=0)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_products(seed):
    check(ProductGraph(seed), "auto")
