#!/usr/bin/env bash
# Runs the GPU tests, examples and benchmark on this machine's NVIDIA card. It fails, and does not skip, without one.
# Needs the project's environment, with the `dev` extra and jax[cuda13]. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

python - <<'PYTHON'
import sys

from lowerdeck.runtime import Sandbox
from lowerdeck_api import Limits

with Sandbox(Limits()) as sandbox:
    sys.exit(sandbox.cuda_problem())
PYTHON
python -m pytest -rs tests/passes/gpu tests/passes/conversion/gpu_to_cpu tests/runtime/test_cuda_*.py "$@"
OFFLOAD_DEVICE=cuda python -m pytest -rs tests/passes/offload "$@"
python -m benchmarks.offload
