"""The programs of docs/frameworks.md print what their last comments say.

classifier.mlir is what the page's PyTorch program wrote. Where torch-mlir is installed, it is written afresh.
"""

import importlib.util
import re
import shutil
from pathlib import Path

import pytest

from server.harness import LOWERDECK, serving

HERE = Path(__file__).parent
PAGE = (HERE.parents[1] / "docs/frameworks.md").read_text()
FROM_JAX, EXPORT, RUN_EXPORT = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def promised(program):
    return program.rpartition("# ")[2]


@pytest.fixture(scope="module")
def server():
    with serving([*LOWERDECK, "serve"]) as running:
        yield running


@pytest.fixture
def check(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOWERDECK_URL", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def check(program):
        exec(program, {})
        assert capsys.readouterr().out == promised(program)

    return check


def test_from_a_jax_function(check):
    check(FROM_JAX)


def test_from_a_pytorch_module(check):
    if importlib.util.find_spec("torch_mlir"):
        check(EXPORT)
    else:
        shutil.copy(HERE / "classifier.mlir", ".")
    check(RUN_EXPORT)
    assert promised(RUN_EXPORT) == promised(EXPORT)
