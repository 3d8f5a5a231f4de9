"""Target features, source lines in assembly, the vectoriser's remarks, and the steps that precede machine code."""

import re
import subprocess

import llvmlite.binding as llvm
import pytest

from lowerdeck.codegen.features import known_features
from lowerdeck.codegen.targets import TRIPLES
from support import fails, lower, needs, upstream

LOOPS = """\
func.func @scale(%m: memref<?xf32>, %n: index) {
  affine.for %i = 0 to %n {
    %x = affine.load %m[%i] : memref<?xf32>
    %y = arith.mulf %x, %x : f32  // é \x1b /* ; .error "no" \\
    affine.store %y, %m[%i] : memref<?xf32>
  }
  return
}
func.func @main(%m: memref<?xf32>, %n: index, %zero: f32) -> f32 {
  %r = affine.for %i = 0 to %n iter_args(%sum = %zero) -> f32 {
    %x = affine.load %m[%i] : memref<?xf32>
    %next = arith.addf %sum, %x : f32
    affine.yield %next : f32
  }
  return %r : f32
}"""
AVX2 = {"triple": "x86_64", "cpu": "x86-64", "features": "+avx2, -fma"}


def test_features_choose_the_instructions():
    assert "%ymm" in lower(LOOPS, emit=["assembly"], target=AVX2).assembly
    assert "%ymm" not in lower(LOOPS, emit=["assembly"], target={**AVX2, "features": "+avx2,-avx"}).assembly
    assert "vsetvli" in lower(LOOPS, emit=["assembly"], target={"triple": "riscv64", "features": "+v"}).assembly


@pytest.mark.parametrize(
    ("features", "words"),
    [("+avx3", "did you mean 'avx"), ("avx2", "write '+avx2'"), ("+neon", "unknown feature"), ("-sse2", "cannot be")],
)
def test_a_bad_feature_is_an_error(features, words):
    error = fails(LOOPS, target={"triple": "x86_64", "features": features})
    assert (error.code, words in error.rendered) == ("unknown_target", True)


def test_a_run_needs_its_features_on_the_host():
    host, execute = llvm.get_host_cpu_features(), {"args": [[1, 2], 2, 0]}
    known = known_features(llvm.get_triple_parts(llvm.get_process_triple()).Arch)
    absent = next(name for name in known if host.get(name) is False)
    error = fails(LOOPS, execute=execute, target={"features": f"+{absent}"})
    assert (error.code, f"'{absent}'" in error.message) == ("foreign_target", True)
    assert lower(LOOPS, execute=execute, target={"features": f"-{absent}"}).execution.results == [3]


@needs("llc-22")
@pytest.mark.parametrize("architecture", ["x86_64", "aarch64", "riscv64", "riscv32", "wasm32"])
def test_llvm_knows_each_listed_feature(architecture):
    command = ["llc-22", f"-mtriple={architecture}", "-mattr=help"]
    listed = subprocess.run(command, input="", capture_output=True, text=True, check=False).stderr
    assert set() < set(known_features(architecture)) <= set(re.findall(r"^  (\S+) +- ", listed, re.MULTILINE))


@pytest.mark.parametrize("triple", TRIPLES)
def test_assembly_quotes_the_source_and_still_assembles(triple):
    assembly = lower(LOOPS, emit=["assembly"], target={"triple": triple, "opt_level": 1}).assembly
    assert re.search(r"(?m)^\t(#|##|//|;) line 12: %next = arith.addf %sum, %x : f32\n\t\S*add", assembly)
    assert r"line 4: %y = arith.mulf %x, %x : f32 // é \x1b" in assembly
    assert not re.search(r"\.loc\b|debug_|Ltmp", assembly)
    features = ["-mattr=+m,+a,+f,+d,+c"] * triple.startswith("riscv")
    upstream("llvm-mc-22", f"-triple={triple}", *features, "-filetype=null", text=assembly)


def test_optimized_ir_has_no_line_table():
    assert "!dbg" not in lower(LOOPS, emit=["optimized_llvm_ir", "assembly"]).optimized_llvm_ir


def test_remarks_say_which_loops_were_vectorised_and_why_not():
    response = lower(LOOPS, emit=["remarks"], target=AVX2)
    done, missed = response.remarks
    assert (done.kind, done.line, "with width 8" in done.message) == ("vectorized", 2, True)
    assert (missed.kind, missed.line, "fastmath<reassoc>" in missed.message) == ("not_vectorized", 10, True)
    assert (response.llvm_ir, response.diagnostics) == (None, [])


def test_remarks_need_a_lowered_module_and_a_level_that_vectorises():
    assert lower(LOOPS, "lower-affine", emit=["remarks"]).remarks == []
    assert lower(LOOPS, emit=["remarks"], target={"opt_level": 1}).remarks == []


def test_shared_nests_are_traced_and_each_has_its_remark():
    loop = """  affine.for %i = 0 to %n {
    %x = affine.load %m[%i] : memref<?xf32>
    %y = arith.mulf %x, %x : f32
    affine.store %y, %m[%i] : memref<?xf32>
  }\n"""
    ir = f"func.func @f(%m: memref<?xf32>, %n: index) {{\n{loop * 66}  return\n}}"
    response = lower(ir, emit=["remarks", "trace"], target=AVX2)
    assert [(each.kind, each.line) for each in response.remarks] == [("vectorized", 2 + 5 * n) for n in range(66)]
    assert response.trace[-1].pass_name == "llvm-outline-loops"
    assert "outline" not in response.pipeline


def test_the_trace_shows_booleans_being_scalarized():
    ir = "func.func @f(%v: vector<1xi1>) -> vector<1xi1> { return %v : vector<1xi1> }"
    assert lower(ir, emit=["trace", "assembly"]).trace[-1].pass_name == "llvm-scalarize-boolean-arguments"
    assert lower(ir, emit=["trace", "llvm_ir"]).trace[-1].pass_name != "llvm-scalarize-boolean-arguments"
