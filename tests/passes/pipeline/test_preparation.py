"""The passes that prepare a run: what they do, and that only the trace shows them."""

import pytest

from passes.gpu.launching import launch, line_of, program, store, zeros
from passes.gpu.lowering import NVVM
from support import fails, lower, respond, transform, upstream

OUTPUTS = ["llvm_ir", "mlir", "device_code", "line_map", "optimized_llvm_ir", "trace"]
KERNEL = program(launch(f"%d = arith.addi %ti, %i1 : i32\ngpu.barrier\n%q = arith.divui %i64, %d : i32\n{store('%q')}"))
QUOTIENTS = [[64 // (thread + 1) for thread in range(32)]]


def _dividing(op, type="i32"):
    """Its result is unused, so LLVM would delete the division."""
    return f"""func.func @main(%a: {type}, %b: {type}) {{
      %fine = {op} %b, %a : {type}
      %q = {op} %a, %b : {type} // here
      %later = {op} %a, %fine : {type}
      return
    }}"""


def _names(response):
    return [step.pass_name for step in response.trace]


@pytest.mark.parametrize("opt_level", range(4))
@pytest.mark.parametrize(
    ("op", "type", "args"),
    [
        ("arith.divsi", "i32", [7, 0]),
        ("llvm.urem", "i128", [7, 0]),
        ("llvm.udiv", "vector<3xi8>", [[1, 2, 3], [1, 0, 1]]),
        ("arith.remsi", "vector<2x2xi64>", [[[1, 2], [3, 4]], [[1, 1], [1, 0]]]),
    ],
)
def test_a_division_by_zero_faults_at_its_line(op, type, args, opt_level):
    ir = _dividing(op, type)
    error = fails(ir, execute={"args": args}, target={"opt_level": opt_level})
    assert (error.code, error.line) == ("division_by_zero", line_of(ir))


@pytest.mark.parametrize(
    ("divisor", "type", "guards"),
    [
        ("3 : i8", "i8", 0),
        ("256 : i32", "i8", 1),
        ("dense<[1, -2]> : vector<2xi8>", "vector<2xi8>", 0),
        ("dense<[1, 0]> : vector<2xi8>", "vector<2xi8>", 1),
    ],
)
def test_a_constant_divisor_is_guarded_only_if_it_is_zero(divisor, type, guards):
    ir = f"""llvm.func @f(%a: {type}) {{
      %b = llvm.mlir.constant({divisor}) : {type}
      %q = llvm.sdiv %a, %b : {type}
      llvm.return
    }}"""
    assert transform(ir, "guard-divisions").count("llvm.call @__divided_by_zero") == guards


def test_a_pipeline_may_guard_divisions_itself():
    ir, pipeline = _dividing("arith.divui"), "convert-to-llvm,guard-divisions"
    assert "call void @__divided_by_zero" in lower(ir, pipeline, execute={"args": [7, 7]}, emit=["llvm_ir"]).llvm_ir
    assert fails(ir, pipeline, execute={"args": [7, 0]}).line == line_of(ir)


def test_a_program_cannot_replace_the_handler():
    ir = _dividing("arith.divui") + "\nfunc.func @__divided_by_zero() { return }"
    assert fails(ir, execute={"args": [7, 0]}).code == "symbol_conflict"


@pytest.mark.parametrize(
    ("ir", "args", "added"),
    [
        (_dividing("arith.addi"), [7, 7], []),
        (_dividing("arith.divsi"), [7, 7], ["guard-divisions"]),
        (KERNEL, [zeros(1, [32])], ["convert-gpu-to-cpu", "guard-divisions"]),
    ],
    ids=["nothing", "division", "kernel"],
)
def test_only_the_trace_shows_the_preparation(ir, args, added):
    plain, executed = lower(ir, emit=OUTPUTS), lower(ir, emit=OUTPUTS, execute={"args": args})
    assert _names(executed) == _names(plain) + added
    for output in (*OUTPUTS[:-1], "pipeline"):
        assert getattr(executed, output) == getattr(plain, output), output
    assert transform(executed.trace[-1].mlir, "") == executed.trace[-1].mlir


@pytest.mark.parametrize(
    "where", ["convert-gpu-to-cpu,gpu-module-to-binary", "gpu-module-to-binary,convert-gpu-to-cpu"]
)
def test_a_pipeline_may_convert_kernels_to_host_code_itself(where):
    pipeline = "lower-affine," + NVVM.replace("gpu-module-to-binary", where)
    response = lower(KERNEL, pipeline, emit=["mlir", "llvm_ir"], execute={"args": [zeros(1, [32])]})
    assert "define void @lowerdeck.gpu.launch.0.0(" in response.llvm_ir
    assert "nvvm." not in response.mlir.partition("gpu_to_cpu.source")[2]
    assert response.execution.args[0] == QUOTIENTS
    upstream("mlir-opt-22", text=response.mlir)


def test_a_kernel_that_is_not_lowered_is_skipped_with_a_warning():
    response = respond(KERNEL, pipeline="gpu-kernel-outlining,convert-gpu-to-cpu", emit=["mlir"])
    assert [found.code for found in response.diagnostics] == ["not_lowered"]
    assert "gpu_to_cpu" not in response.mlir
