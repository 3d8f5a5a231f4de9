"""Runs tensor programs through kernels on the cpu device, or on the one that OFFLOAD_DEVICE names."""

import os

import numpy as np

from lowerdeck_api.arrays import from_encoded
from support import encoded, lower

DEVICE = os.environ.get("OFFLOAD_DEVICE", "cpu")
RNG = np.random.default_rng(0)
PASSES = (
    "form-kernels,one-shot-bufferize{bufferize-function-boundaries function-boundary-type-conversion="
    "identity-layout-map write-public-arguments=false},free-tensor-buffers,convert-bufferization-to-memref,"
    "offload-kernels"
)


def integers(*shape, dtype=np.float32):
    """Small ones, so that sums are exact in any order."""
    return RNG.integers(-4, 5, shape).astype(dtype)


def offloaded(ir, *arrays, checks=True, relaxed=False, emit=()):
    """The results of @main, and the response. With checks, a missing transfer or a leak is a warning."""
    execute = {
        "args": list(map(encoded, arrays)),
        "arrays": "base64",
        "device": DEVICE,
        "checks": checks and DEVICE == "cpu",
    }
    # Level 0 compiles fastest, but its math is strict.
    target = {"offload": "gpu", "opt_level": 1 if relaxed else 0}
    response = lower(ir, emit=["remarks", *emit], execute=execute, target=target, verify_each=False)
    assert not response.diagnostics, response.diagnostics[0].rendered
    return list(map(from_encoded, response.execution.results)), response


def said(response, kind):
    return [each for each in response.remarks if each.kind == kind]


def kernels(response):
    return " / ".join(each.message for each in said(response, "offloaded"))
