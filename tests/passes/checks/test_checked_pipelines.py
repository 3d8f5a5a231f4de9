"""The checks are ordinary passes, and report no false positive on the examples."""

from pathlib import Path

import pytest

from passes.checks.checking import assert_clean, checked, host, kernel, reports
from support import EXPLICIT, fails, transform

ROOT = Path(__file__).parents[3] / "examples"
FAULTY = {"overrun": "out_of_bounds", "race": "data_race"}
CORRECT = [path for path in sorted(ROOT.rglob("*.mlir")) if path.parent.name != "checks"]
OVERRUN = host(
    "%x = memref.load %m[%i] : memref<?xi32> // here\nreturn %x : i32", "%m: memref<?xi32>, %i: index", "i32"
)
NARROW = ",".join(f"convert-{each}-to-llvm{{index-bitwidth=32}}" for each in ("func", "arith"))


@pytest.mark.parametrize("path", CORRECT, ids=lambda path: path.stem)
def test_a_correct_example_is_clean_and_prints_the_same(path):
    with_checks, without = (checked(path.read_text(), checks=on, opt_level=0) for on in (True, False))
    assert with_checks.status == "ok"
    never_frees = "dealloc" not in path.read_text()
    found = [each for each in with_checks.diagnostics if not (never_frees and each.code == "leak")]
    assert [each.rendered for each in found] == [each.rendered for each in without.diagnostics]
    printed = [
        [line for line in each.execution.stdout.split("\n") if "base@" not in line] for each in (with_checks, without)
    ]
    assert printed[0] == printed[1]


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_example_is_caught(name):
    assert reports((ROOT / "checks" / f"{name}.mlir").read_text())[0] == FAULTY[name]


@pytest.mark.parametrize(
    "pipeline", [f"canonicalize,cse,{EXPLICIT}", f"finalize-memref-to-llvm{{index-bitwidth=32}},{NARROW}"]
)
def test_an_explicit_pipeline_needs_no_more_passes(pipeline):
    due = "out_of_bounds", "index -1 is outside dimension 0 of size 2", ["here"]
    assert reports(OVERRUN, [1, 2], -1, pipeline=pipeline) == due


def test_the_reported_pipeline_gives_the_same_code_again():
    ir = kernel("memref.store %v, %d[%tx] : memref<64xi32>")
    first = checked(ir, emit=["llvm_ir", "trace"], opt_level=0)
    names = [step.pass_name for step in first.trace]
    assert names[0] == "insert-checks"
    assert names[-4:] == ["lower-kernel-checks", "gpu-module-to-binary", "lower-checks", "convert-gpu-to-cpu"]
    assert "check.bounds" in first.trace[0].mlir
    assert transform(first.trace[0].mlir, "") == first.trace[0].mlir
    for is_asked in (True, False):
        again = checked(ir, pipeline=first.pipeline, checks=is_asked, emit=["llvm_ir"], opt_level=0)
        assert (again.status, again.pipeline, again.llvm_ir) == ("ok", first.pipeline, first.llvm_ir)


def test_a_short_pipeline_is_told_what_it_lacks():
    error = fails(OVERRUN, "convert-func-to-llvm", execute={"args": [[1], 0], "checks": True})
    assert error.code == "not_lowered"
    assert reports(OVERRUN, [1], 1, pipeline=error.suggested_pipeline)[0] == "out_of_bounds"
    assert assert_clean(OVERRUN, [7], 0, pipeline=error.suggested_pipeline).results == [7]


def test_a_function_too_long_to_optimise_is_still_checked():
    stores = "\n".join(f"memref.store %one, %m[%c{n % 3}] : memref<?xi32>" for n in range(1001))
    ir = host(f"{stores}\nmemref.store %one, %m[%c3] : memref<?xi32> // here", "%m: memref<?xi32>")
    assert reports(ir, [0, 0, 0]) == ("out_of_bounds", "index 3 is outside dimension 0 of size 3", ["here"])


def test_a_run_without_checks_has_none():
    response = checked(OVERRUN, [1], 0, checks=False, emit=["llvm_ir"])
    assert "check" not in response.pipeline + response.llvm_ir


def test_the_cuda_device_refuses_checks():
    error = fails(OVERRUN, execute={"args": [[1], 0], "checks": True, "device": "cuda"})
    assert (error.code, error.message) == ("unsupported", "the run-time checks work only on the cpu device")
