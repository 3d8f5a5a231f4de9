"""Random graphs of tensor ops give NumPy's results when fused."""

import pytest

from support import lower, seeds
from tensor_graphs import Graph, ProductGraph


def check(graph, pipeline, **target):
    response = lower(graph.text(), pipeline, emit=[], execute={"args": graph.args}, target=target)
    assert response.execution.results == graph.expected


@pytest.mark.parametrize("seed", seeds(12))
def test_kernels(seed):
    check(Graph(seed), "form-kernels,auto", math="auto" if seed % 4 else "strict")


@pytest.mark.parametrize("seed", seeds(12, 18))
def test_elementwise_fusion(seed):
    check(Graph(seed), "linalg-fuse-elementwise-ops,auto", opt_level=0)


@pytest.mark.parametrize("seed", seeds(6))
def test_products(seed):
    check(ProductGraph(seed), "auto")
