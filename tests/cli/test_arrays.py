"""`lowerdeck run` with NumPy's files, and with large input."""

import json

import numpy as np
import pytest

from cli.test_cli import invoke, lowerdeck
from server.harness import needs_sandbox

MIXED = """
func.func @main(%t: tensor<?x?xf32>, %m: memref<?xi16>, %k: i16, %z: complex<f32>)
    -> (tensor<?x?xf32>, i16, complex<f32>) {
  %sum = arith.addf %t, %t : tensor<?x?xf32>
  affine.store %k, %m[0] : memref<?xi16>
  return %sum, %k, %z : tensor<?x?xf32>, i16, complex<f32>
}"""
BUMP = """
func.func @main(%m: memref<2xf32>) {
  %x = arith.constant 0.5 : f32
  affine.store %x, %m[1] : memref<2xf32>
  return
}"""


@pytest.fixture
def run(server, tmp_path):
    def run(text, *flags, here=False):
        (path := tmp_path / "input.mlir").write_text(text)
        if not here:
            done = invoke("run", path, *flags, "--url", server.url)
            return done.exit_code, done.stdout, done.stderr
        done = lowerdeck("run", path, *flags)
        return done.returncode, done.stdout, done.stderr

    return run


@needs_sandbox
@pytest.mark.parametrize("here", [True, False])
def test_arrays_of_any_layout_go_in_and_come_out(run, tmp_path, here):
    matrix = np.asfortranarray(np.random.default_rng(0).random((700, 400)), ">f4")
    np.save(tmp_path / "t.npy", matrix)
    np.savez_compressed(tmp_path / "rest.npz", m=np.int16([1, 2]), k=np.int16(-7))
    args = ("--arg", f"@{tmp_path}/t.npy", "--arg", f"@{tmp_path}/rest.npz", "--arg", "[1, 2]")
    padded = "// large enough for a blob\n" * 40_000 + MIXED
    assert run(padded, *args, "--save", tmp_path / "out.npz", here=here) == (0, "", "")
    with np.load(tmp_path / "out.npz") as saved:
        want = {"arr_0": matrix * 2, "arr_1": np.int16(-7), "arr_2": np.complex64(1 + 2j), "arg_1": np.int16([-7, 2])}
        assert list(saved) == list(want)
        for name, array in want.items():
            np.testing.assert_array_equal(saved[name], array, strict=True)


@needs_sandbox
def test_without_save_an_argument_from_a_file_is_printed(run, tmp_path):
    np.save(path := tmp_path / "m.npy", np.float32([3, 4]))
    assert run(BUMP, "--arg", f"@{path}") == (0, "args[0] = [3.0,0.5]\n", "")
    _, printed, _ = run(BUMP, "--arg", f"@{path}", "--json", "--save", path, here=True)
    assert json.loads(printed)["execution"]["args"] == [{"shape": [2], "dtype": "f32", "base64": "AABAQAAAAD8="}]
    assert np.load(path).tolist() == [3, 0.5]
    assert run(BUMP, "--arg", f"@{path}") == (0, "", "")


@needs_sandbox
@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda path: np.save(path, np.array([{}, 1])), "never unpickled"),
        (lambda path: np.save(path, np.array(["a", "b"])), "the dtype <U1"),
        (lambda path: np.save(path, np.zeros(2)), "expected dtype 'f32', got 'f64'"),
        (lambda path: np.save(path, np.zeros(3, "f4")), "expected shape 2, got shape 3"),
        (lambda path: path.write_text("[1, 2]"), "not a NumPy file"),
        (lambda path: path.write_bytes(b"\x93NUMPY\x01"), "cannot read"),
        (lambda path: path.write_bytes(b"PK\x03\x04 cut short"), "cannot read"),
        (lambda path: None, "No such file"),
    ],
)
def test_a_file_that_will_not_do_is_explained(run, tmp_path, write, words):
    write(path := tmp_path / "m.npy")
    status, _, complaint = run(BUMP, "--arg", f"@{path}")
    assert status in (1, 2)
    assert words in complaint


def test_a_large_stream_is_read_unless_it_is_no_text(server):
    text = "// large enough for a blob\n" * 80_000 + "func.func private @f()"
    flags = ("lower", "-", "--emit", "mlir", "--url", server.url)
    assert "@f" in lowerdeck(*flags, stdin=text).stdout
    assert "NUL bytes" in invoke("lower", "/dev/zero").stderr
