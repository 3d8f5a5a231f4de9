"""Random graphs of tensor ops give NumPy's results through kernels, and pass the checks. FUZZ_SEEDS asks for more."""

import os

import pytest

from support import lower
from tensor_graphs import Graph


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_SEEDS", "2"))))
def test_kernels(seed):
    graph, target = Graph(seed), {"offload": "gpu", "math": "auto" if seed % 4 else "strict"}
    response = lower(graph.text(), emit=[], execute={"args": graph.args, "checks": True}, target=target)
    assert response.execution.results == graph.expected
    assert not response.diagnostics
