"""`lowerdeck build`, with no server and against one."""

import subprocess

import numpy as np
import pytest

from lowerdeck_api import Client
from native_programs import run_c
from server.harness import LOWERDECK, environment, serving
from support import needs

TABLE = f"""
memref.global constant @table : memref<400000xi32> = dense<"0x{np.arange(400_000, dtype=np.int32).tobytes().hex()}">
func.func @main(%i: index) -> i32 {{
  %m = memref.get_global @table : memref<400000xi32>
  %x = memref.load %m[%i] : memref<400000xi32>
  return %x : i32
}}"""


@pytest.fixture
def lowerdeck(tmp_path):
    (tmp_path / "table.mlir").write_text(TABLE)

    def call(*arguments):
        return subprocess.run([*LOWERDECK, *arguments], cwd=tmp_path, env=environment(), capture_output=True, text=True)

    return call


@needs("gcc")
def test_build_here_and_on_a_server_that_sends_a_blob(lowerdeck, tmp_path):
    done = lowerdeck("build", "table.mlir", "-o", "table.o", "--header", "table.h")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert run_c(tmp_path, 'printf("%d", table_main(399999));').stdout == "399999"
    with serving([*LOWERDECK, "serve"], body_bytes=2**22) as server, Client(server.url) as deck:
        assert lowerdeck("build", "table.mlir", "-o", "remote.o", "--url", server.url).returncode == 0
        result = deck.compile(tmp_path / "table.mlir", emit=["object"])
        assert result.object is None
        deck.delete_blob(result.object_blob)
        assert deck.compile(tmp_path / "table.mlir", emit=["object"]).object_bytes == result.object_bytes
    assert (tmp_path / "remote.o").read_bytes() == (tmp_path / "table.o").read_bytes() == result.object_bytes


def test_a_failed_build_writes_nothing(lowerdeck, tmp_path):
    done = lowerdeck("build", "table.mlir", "-o", "table.o", "--triple", "x86_64", "--features", "avx2")
    assert (done.returncode, "in --features has no sign" in done.stderr) == (1, True)
    assert not (tmp_path / "table.o").exists()
    assert lowerdeck("build", "table.mlir", "-o", "table.mlir").returncode == 2


def test_lower_points_to_build(lowerdeck, tmp_path):
    done = lowerdeck("lower", "table.mlir", "-o", "table.o")
    assert (done.returncode, "'lowerdeck build'" in done.stderr) == (0, True)
    assert "define i32 @main" in (tmp_path / "table.o").read_text()
