"""Random tensor programs give NumPy's results through kernels, and pass the checks."""

import re

import pytest

from differential.test_tensor_programs import IN_PLACE, batch
from support import lower, seeds
from tensor_graphs import Graph, ProductGraph


@pytest.mark.parametrize("seed", seeds(1, 2))
def test_kernels(seed):
    graph = Graph(seed) if seed % 3 else ProductGraph(seed)
    execute = {"args": graph.args, "checks": seed % 3 == 2, "timeout_s": 30}
    target = {"offload": "gpu", "math": "auto" if seed % 4 else "strict"}
    response = lower(graph.text(), emit=[], execute=execute, target=target)
    assert response.execution.results == graph.expected
    assert not response.diagnostics


@pytest.mark.parametrize("seed", seeds(1))
def test_transfers(seed):
    """These programs have loops, branches, calls, slices and accesses to single elements."""
    text, arguments, expected = batch(range(2 * seed, 2 * seed + 2))
    if seed % 5 != 4:
        text = re.sub(r"func\.func @(?!main)", "func.func private @", text)
    fields = {"execute": {"args": arguments, "checks": True}, "target": {"offload": "gpu", "opt_level": 0}}
    response = lower(text, IN_PLACE[seed % len(IN_PLACE)], emit=[], verify_each=False, **fields)
    assert response.execution.results == [result for _, result in expected]
    assert not response.diagnostics
