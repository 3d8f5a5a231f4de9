"""The command line, with no server and against one."""

import json
import re
import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from lowerdeck.cli import app
from server.harness import LOWERDECK, environment, needs_sandbox

SCALE = """\
func.func @scale(%m: memref<2xf32>, %k: f32) -> i64 {
  affine.for %i = 0 to 2 {
    %x = affine.load %m[%i] : memref<2xf32>
    %y = arith.mulf %x, %k : f32
    affine.store %y, %m[%i] : memref<2xf32>
  }
  vector.print %k : f32
  %big = arith.constant 9007199254740993 : i64
  return %big : i64
}
"""
BROKEN = "func.func @f() -> i32 {\n  return %missing : i32\n}\n"


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "scale.mlir"
    path.write_text(SCALE)
    return path


def lowerdeck(*arguments, stdin=None):
    """In a process of its own, as a command that compiles limits its own memory."""
    command = [*LOWERDECK, *map(str, arguments)]
    return subprocess.run(command, input=stdin, env=environment(), capture_output=True, text=True)


def invoke(*arguments, **settings):
    """In this process, which is quicker, for commands that do not compile here."""
    return CliRunner().invoke(app, list(map(str, arguments)), env={"NO_PROXY": "127.0.0.1"} | settings)


def test_lower_prints_the_same_here_and_through_a_server(server, source):
    here, there = lowerdeck("lower", source), invoke("lower", source, "--url", server.url)
    assert (here.returncode, here.stderr, there.exit_code) == (0, "", 0)
    assert "@scale(" in here.stdout
    assert here.stdout == there.stdout


def test_math_and_the_gpu_are_chosen_by_flags(server, source):
    def lower(ir, *flags):
        source.write_text(ir)
        done = invoke("lower", source, "--url", server.url, *flags)
        assert done.exit_code == 0, done.output
        return done.stdout

    tanh = "func.func @f(%x: !t) -> !t {\n  %y = math.tanh %x : !t\n  return %y : !t\n}"
    scalar, tensor = f"!t = f32\n{tanh}", f"!t = tensor<?xf32>\n{tanh}"
    assert "tanh" in lower(scalar)
    assert "tanh" not in lower(scalar, "--math", "relaxed")
    assert "tanh" not in lower(tensor)
    assert "tanh" in lower(tensor, "--math", "strict")
    kernel = tensor.replace("tanh", "absf")
    assert ".target sm_75" in lower(kernel, "--offload", "gpu", "--gpu-arch", "sm_75", "--emit", "device_code")


OVERWRITE = """\
func.func @main(%t: tensor<2xcomplex<f32>>, %z: complex<f32>) -> tensor<2xcomplex<f32>> {
  %c0 = arith.constant 0 : index
  %r = tensor.insert %z into %t[%c0] : tensor<2xcomplex<f32>>
  return %r : tensor<2xcomplex<f32>>
}
"""


@needs_sandbox
def test_run_takes_tensors_and_complex_numbers():
    done = lowerdeck("run", "-", "--arg", "[[1, 2], [3, 4]]", "--arg", "[0.1, -1]", stdin=OVERWRITE)
    assert (done.returncode, done.stdout) == (0, "[[0.10000000149011612,-1.0],[3.0,4.0]]\n")


def test_run_prints_the_times_of_its_repeats():
    done = lowerdeck("run", "-", "--arg", "[[1, 2], [3, 4]]", "--arg", "[0, 1]", "--repeat", "9", stdin=OVERWRITE)
    assert (done.returncode, done.stdout) == (0, "[[0.0,1.0],[3.0,4.0]]\n")
    assert re.fullmatch(r"9 calls: median \S+ ms \(quartiles \S+ to \S+, range \S+ to \S+\)\n", done.stderr)


def test_lower_prints_remarks():
    done = lowerdeck("lower", "-", "--emit", "remarks", stdin=OVERWRITE)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("<stdin>:3:8: remark: %t is copied")


def test_a_diagnostic_shows_the_line_and_a_caret():
    done = lowerdeck("lower", "-", stdin=BROKEN)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("<stdin>:2:")
    assert "return %missing" in done.stderr
    assert "^" in done.stderr


def test_pipeline_emit_and_output(server, source, tmp_path):
    output = tmp_path / "out.mlir"
    done = invoke("lower", source, "-p", "--lower-affine", "--emit", "mlir", "-o", output, "--url", server.url)
    assert (done.exit_code, done.stdout) == (0, "")
    assert "scf.for" in output.read_text()
    trace = invoke("lower", source, "-p", "cse,lower-affine", "--emit", "trace", LOWERDECK_URL=server.url)
    assert trace.stdout.count("// ----- after") == 2


def test_outputs_that_are_data_are_printed_as_json(server, source):
    done = invoke("lower", source, "--emit", "signatures", "--url", server.url)
    assert json.loads(done.stdout)[0]["results"] == ["i64"]


def test_a_failure_leaves_the_output_file_alone(server, source):
    assert invoke("lower", source, "-p", "no-such-pass", "-o", source, "--url", server.url).exit_code == 1
    assert source.read_text() == SCALE


@needs_sandbox
def test_run_prints_output_results_and_changed_arguments(source, tmp_path):
    (tmp_path / "data.json").write_text("[1.0, 2.5]\r\n", encoding="utf-8-sig")
    done = lowerdeck("run", source, "--entry", "scale", "--arg", f"@{tmp_path}/data.json", "--arg", "-2")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "-2\n9007199254740993\nargs[0] = [-2.0,-5.0]\n"


@needs_sandbox
def test_run_prints_json(server, source):
    done = invoke("run", source, "--entry", "scale", "--arg", "[1, -1]", "--arg", "inf", "--json", "--url", server.url)
    assert json.loads(done.stdout)["execution"]["args"] == [["inf", "-inf"], "inf"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"ML\xefR\x0dMLIR22", "is MLIR bytecode"),
        ("\n// größe".encode("latin-1"), ":2: byte 0xf6 is not UTF-8"),
        (SCALE.encode("utf-16"), ":1: byte 0xff is not UTF-8"),
        (bytes(2**20), "NUL bytes"),
    ],
    ids=["bytecode", "latin-1", "utf-16", "binary"],
)
def test_an_unreadable_file_is_explained(source, content, words):
    source.write_bytes(content)
    done = invoke("lower", source)
    assert done.exit_code == 1
    assert words in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["lower", "--emit", "ptx"], "llvm_ir"),
        (["lower", "--url", "not a url"], "URL is not valid"),
        (["run", "--arg", "[1,"], "is not JSON"),
        (["run", "--arg", "null"], "execute.args[0]"),
        (["run", "--arg", "@absent.json"], "cannot read absent.json"),
        (["run", "--timeout", "0"], "greater than 0"),
    ],
)
def test_misuse(source, arguments, words):
    done = invoke(*arguments, source)
    assert done.exit_code == 2
    assert words in done.stderr


def test_a_missing_file_or_a_bad_setting_is_misuse(source):
    absent, bad = invoke("lower", source.with_name("absent")), invoke("lower", source, LOWERDECK_NESTING="deep")
    assert (absent.exit_code, bad.exit_code) == (2, 2)
    assert "No such file" in absent.stderr
    assert "LOWERDECK_NESTING" in bad.stderr


def test_a_refusal_by_the_server_is_shown(server, source):
    done = invoke("run", source, "--device", "cuda", "--url", server.url)
    assert done.exit_code == 2
    assert "no CUDA worker" in done.stderr


def test_an_unreachable_server(source):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = invoke("lower", source, "--url", f"http://127.0.0.1:{deaf.getsockname()[1]}")
    assert done.exit_code == 2
    assert "cannot reach" in done.stderr


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = lowerdeck("serve", "--port", taken.getsockname()[1])
    assert done.returncode == 2
    assert "already in use" in done.stderr


@pytest.mark.parametrize(
    ("module", "spared"),
    [("lowerdeck.cli", {"fastapi", "httpx", "llvmlite"}), ("lowerdeck.server.serve", {"lowerdeck.job", "llvmlite"})],
)
def test_only_what_is_needed_is_imported(module, spared):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert not spared & set(loaded.split())


def test_hints_name_flags_here_and_through_a_server_but_json_names_fields(server, source):
    here, there = lowerdeck("run", source), invoke("run", source, "--url", server.url, "--json")
    assert "hint: set --entry to one of: scale" in here.stderr
    assert there.stderr == here.stderr
    assert json.loads(there.stdout)["diagnostics"][0]["hint"] == "set execute.entry to one of: scale"


def test_passes_and_dialects_are_listed(server):
    assert invoke("passes").stdout == invoke("passes", "--url", server.url).stdout
    assert "\nlower-affine " in invoke("passes").stdout
    assert "index-bitwidth=<int>" in invoke("passes", "convert-to-llvm").stdout
    assert "\nscf.for " in invoke("dialects", "scf").stdout
    missing = invoke("passes", "lower-afine")
    assert (missing.exit_code, "did you mean 'lower-affine'" in missing.stderr) == (2, True)
