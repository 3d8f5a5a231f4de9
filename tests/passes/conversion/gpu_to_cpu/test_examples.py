"""The GPU examples print what their CHECK lines say, on each device, and NVIDIA's assembler takes their PTX."""

import subprocess
from pathlib import Path

import pytest

from lit.checking import file_check
from passes.gpu.launching import require
from support import lower, needs

EXAMPLES = sorted((Path(__file__).parents[4] / "examples" / "gpu").glob("*.mlir"))
pytestmark = pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_output(path, device):
    printed = lower(path.read_text(), execute={"device": require(device)}).execution.stdout
    assert not file_check(path, printed).findings


@needs("ptxas")
def test_ptx(path, tmp_path):
    (code,) = lower(path.read_text(), emit=["device_code"]).device_code
    assert ".entry" in code.text
    command = ["ptxas", "-arch=sm_80", "-o", tmp_path / "cubin", "/dev/stdin"]
    subprocess.run(command, input=code.text, text=True, check=True)
