"""NVIDIA's real driver works under the confinement, as far as it can with no card."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from passes.gpu.launching import launch, program, store
from passes.gpu.lowering import device_code

PREFIX = Path(os.environ.get("LOWERDECK_TEST_DRIVER") or Path.home() / ".cache/lowerdeck/cuda-compat")
LIBRARIES = PREFIX / "cuda-compat"


@pytest.mark.skipif(not LIBRARIES.exists(), reason="not installed: libcuda; run scripts/install-cuda-driver.sh")
def test_the_driver_starts_and_compiles_ptx():
    command = [sys.executable, Path(__file__).with_name("confined_driver.py")]
    ptx, environment = device_code(program(launch(store("%gi")))), {"LD_LIBRARY_PATH": str(LIBRARIES)}
    done = subprocess.run(command, input=ptx, env=environment, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    # On a machine with a card, the kernel's driver may be of another version.
    assert report.pop("start") == "CUDA_ERROR_NO_DEVICE" or Path("/proc/driver/nvidia").exists()
    assert report == {"magic": "ELF", "reads other files": False}
