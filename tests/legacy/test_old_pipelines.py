"""An old pipeline lowers what it lowered when it was written."""

import subprocess
import sys

import pytest

from legacy.old_programs import GPU_2019, STD_2019
from lowerdeck.passes.pipeline.catalog import PASSES
from lowerdeck.passes.pipeline.legacy.names import OldPass
from lowerdeck.passes.pipeline.parsing import parse_pipeline
from support import fails, lower, run

LOOP = """
func @main(%m: memref<3xf32>) -> f32 {
  %c0 = constant 0 : index
  %c1 = constant 1 : index
  %n = dim %m, 0 : memref<3xf32>
  %zero = constant 0.0 : f32
  %sum = scf.for %i = %c0 to %n step %c1 iter_args(%so_far = %zero) -> f32 {
    %x = load %m[%i] : memref<3xf32>
    %next = addf %so_far, %x : f32
    scf.yield %next : f32
  }
  return %sum : f32
}"""
ANNOTATED = """
module attributes {gpu.container_module} {
  gpu.module @blobs attributes {nvvm.cubin = "GREEN", rocdl.hsaco = "RED"} {
    llvm.func @nothing(%x: !llvm.float) attributes {gpu.kernel} {
      llvm.return
    }
  }
  func @go(%n: index, %x: f32) {
    "gpu.launch_func"(%n, %n, %n, %n, %n, %n, %x) {kernel = @blobs::@nothing}
      : (index, index, index, index, index, index, f32) -> ()
    return
  }
}"""


@pytest.mark.parametrize(
    "pipeline",
    [
        "-convert-loop-to-std -convert-std-to-llvm",
        "-lower-to-llvm",
        "module(func(convert-scf-to-std),convert-std-to-llvm{use-bare-ptr-memref-call-conv=1 index-bitwidth=32})",
        "-convert-scf-to-std -std-expand -convert-memref-to-llvm -convert-std-to-llvm -reconcile-unrealized-casts",
        # convert-func-to-llvm still lowered arith and cf.
        "convert-scf-to-cf,convert-memref-to-llvm{use-opaque-pointers=1},convert-func-to-llvm,reconcile-unrealized-casts",
    ],
)
def test_old_pipelines_lower_completely(pipeline):
    response = lower(LOOP, pipeline, execute={"args": [[1.0, 2.0, 4.0]]})
    assert response.execution.results == [7.0]
    replayed = lower(LOOP, response.pipeline)
    assert replayed.llvm_ir == response.llvm_ir
    assert all(found.stage != "pipeline" for found in replayed.diagnostics)


def test_std_held_splats_too():
    assert run(STD_2019, pipeline="-lower-affine -convert-loop-to-std -convert-std-to-llvm").results[0] == 3


def test_a_modern_pipeline_runs_as_written():
    assert lower("", "convert-func-to-llvm").pipeline == "builtin.module(convert-func-to-llvm)"


def test_every_old_name_stands_for_current_passes_and_warns_once():
    for name in (name for name, definition in PASSES.items() if issubclass(definition, OldPass)):
        pipeline = parse_pipeline([name, name], 256, legacy=True)
        assert pipeline.steps and not any(isinstance(step.action, OldPass) for step in pipeline.steps)
        assert [warning.code for warning in pipeline.warnings] == ["legacy_syntax"]


def test_old_options_act():
    for pipeline in ("convert-std-to-llvm{emit-c-wrappers}", "convert-func-to-llvm{emit-c-wrappers=1}"):
        assert "@_mlir_ciface_f" in lower("func @f() { return }", pipeline).llvm_ir


@pytest.mark.parametrize("pipeline", ["convert-scf-to-std", "func(cse)", "gpu-to-llvm{gpu-binary-annotation=x}"])
def test_strict_mode_names_todays_spelling(pipeline):
    error = fails("", pipeline, legacy_syntax=False)
    assert error.code == "legacy_syntax" and "is an old spelling of" in error.message


def test_kernels_are_compiled_where_gpu_to_cubin_stood():
    pipeline = "gpu-kernel-outlining,gpu.module(strip-debuginfo,convert-gpu-to-nvvm,gpu-to-cubin),gpu-to-llvm"
    assert run(GPU_2019, pipeline=pipeline).results == [-1, -1]


def test_an_annotation_is_embedded():
    for annotation, chosen, other in (("nvvm.cubin", "GREEN", "RED"), ("rocdl.hsaco", "RED", "GREEN")):
        text = lower(ANNOTATED, f"gpu-to-llvm{{gpu-binary-annotation={annotation}}}").llvm_ir
        assert f'c"{chosen}' in text and other not in text
    assert "no string attribute 'other'" in fails(ANNOTATED, "gpu-to-llvm{gpu-binary-annotation=other}").message


def test_the_command_prints_mlir_22():
    command = [sys.executable, "-m", "lowerdeck.cli", "upgrade", "-"]
    done = subprocess.run(command, input=LOOP, capture_output=True, text=True, check=True)
    assert "%next = arith.addf %so_far, %x : f32" in done.stdout
    assert "<stdin>:2:1: warning: 'func' is an old spelling of 'func.func'" in done.stderr
    assert run(done.stdout, [1.0, 2.0, 3.0]).results == [6.0]
