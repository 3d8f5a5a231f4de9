"""Samples land on the lines that do the work. The bounds are loose, since the machine may be busy."""

import json
import subprocess
import sys

import pytest

from support import fails, lower

LOOPS = """func.func @main(%n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %one = arith.constant 1.0 : f64
  %out = memref.alloc() : memref<8xf64>
  scf.parallel (%t) = (%c0) to (%c8) step (%c1) {
    %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %one) -> f64 {
      %y = math.cos %x : f64
      scf.yield %y : f64
    }
    memref.store %r, %out[%t] : memref<8xf64>
  }
  %start = memref.load %out[%c1] : memref<8xf64>
  %s = scf.for %i = %c0 to %n step %c1 iter_args(%x = %start) -> f64 {
    %y = math.cos %x : f64
    scf.yield %y : f64
  }
  return %s : f64
}"""


@pytest.mark.parametrize("threads", [1, 3])
def test_time_in_a_library_goes_to_the_line_that_called_it(threads):
    execution = lower(LOOPS, execute={"args": [400_000], "profile": True, "threads": threads}).execution
    assert execution.results == [pytest.approx(0.7390851)]
    shares = {each.line: each.share for each in execution.profile}
    assert shares[9] > shares[16] > 0
    assert sum(shares.values()) == pytest.approx(1, abs=0.01)


def test_a_shared_kernel_is_charged_to_each_op():
    type = "tensor<256x256xf32>"
    dots = [f"%x{n + 1} = stablehlo.dot %x{n}, %x0 : ({type}, {type}) -> {type}" for n in range(3)]
    ir = "\n".join([f"func.func @main(%x0: {type}) -> {type} {{", *dots, f"return %x3 : {type} }}"])
    options = {"args": [[[0] * 256] * 256], "profile": True, "repeat": 60, "arrays": "base64"}
    shares = {each.line: each.share for each in lower(ir, execute=options).execution.profile}
    assert min(shares[line] for line in (2, 3, 4)) > 0.1


def test_a_profiled_run_still_times_out_at_its_line():
    error = fails(LOOPS, execute={"args": [10**12], "profile": True, "timeout_s": 0.05})
    assert error.code == "timeout"
    assert error.line in range(7, 13)


def test_there_is_no_profile_unless_it_is_asked_for():
    assert lower(LOOPS, execute={"args": [1]}).execution.profile is None


def test_the_command_quotes_the_hottest_line(tmp_path):
    (file := tmp_path / "loops.mlir").write_text(LOOPS)
    command = [sys.executable, "-m", "lowerdeck.cli", "run", file, "--arg", "200000", "--profile", "--threads", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == pytest.approx(0.7390851)
    assert done.stderr.splitlines()[1].endswith(" 9  %y = math.cos %x : f64")
