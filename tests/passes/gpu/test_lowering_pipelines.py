"""Targets, binaries, `auto` and the hints for a pipeline that stops short."""

import pytest

from passes.gpu.lowering import NVVM, device_code, keep, kernel, rows_of
from support import fails, lower, respond, transform, upstream

_LOOP = "%sum = scf.for %i = %c0 to %c3 step %c1 iter_args(%s = %t) -> index {\n%next = arith.addi %s, %i : index\n"
_PROGRAM = kernel(_LOOP + "scf.yield %next : index }\n" + keep("%sum : index"), (2, 1, 1))


def _module(name="m", targets=""):
    return f"gpu.module @{name} {targets} {{ gpu.func @k() kernel {{ gpu.barrier\n gpu.return }} }}\n"


def test_auto_sent_back_gives_the_same_code():
    first = lower(_PROGRAM)
    assert "gpu.module(convert-gpu-to-nvvm),gpu-to-llvm," in first.pipeline
    assert lower(_PROGRAM, first.pipeline).llvm_ir == first.llvm_ir


def test_upstreams_pipeline_runs_when_spelled_out():
    pipeline = """convert-nvgpu-to-nvvm,gpu-kernel-outlining,convert-vector-to-scf,lower-affine,convert-scf-to-cf,
        convert-nvvm-to-llvm,convert-func-to-llvm,expand-strided-metadata,nvvm-attach-target,convert-arith-to-llvm,
        convert-index-to-llvm,canonicalize,cse,gpu.module(convert-gpu-to-nvvm,canonicalize,cse),gpu-to-llvm,
        gpu-module-to-binary,convert-math-to-llvm,canonicalize,cse,reconcile-unrealized-casts"""
    assert rows_of(_PROGRAM, 1, 2, pipeline) == [[3, 4]]


def test_a_program_with_no_gpu_op_gets_no_gpu_pass():
    assert "gpu" not in lower("func.func @f() { return }").pipeline


def test_our_binary_and_launch_are_read_by_upstream_and_again_by_us():
    lowered = transform(_PROGRAM, "auto")
    assert "@mgpuLaunchKernel" in upstream("mlir-translate-22", "--mlir-to-llvmir", text=lowered)
    assert lower(lowered, "").llvm_ir == lower(_PROGRAM).llvm_ir


def test_kernels_get_vector_and_linalg_ops():
    body = """%tile = memref.alloca() : memref<2x2xi32>
    linalg.fill ins(%n : i32) outs(%tile : memref<2x2xi32>)
    %square = vector.transfer_read %tile[%c0, %c1], %i1 : memref<2x2xi32>, vector<2x2xi32>
    %sum = vector.multi_reduction <add>, %square, %i0 [0, 1] : vector<2x2xi32> to i32
    """ + keep("%sum : i32")
    assert rows_of(kernel(body, (3, 1, 1)), 1, 3) == [[2, 4, 6]]


def test_each_module_is_compiled_for_its_own_target_or_else_for_the_requests():
    ir = _module("a") + _module("b", '[#nvvm.target<chip = "sm_75">]') + _module("c", "[#rocdl.target]")
    ir += f"module {{ {_module('d', '[#nvvm.target]')} }}"
    codes = lower(ir, emit=["device_code"], target={"gpu_arch": "sm_90"}).device_code
    assert [(code.module, code.format) for code in codes] == [("a", "ptx"), ("b", "ptx"), ("c", "gcn"), ("d", "ptx")]
    for code, chip in zip(codes, ("sm_90", "sm_75", "gfx90a", "sm_90"), strict=True):
        assert chip in code.text


def test_auto_lowers_for_amd_when_the_request_names_such_a_chip():
    response = respond(_module(), target={"gpu_arch": "gfx942"}, emit=["mlir"])
    assert "gpu.module(convert-gpu-to-rocdl)" in response.pipeline
    assert "nvvm" not in response.pipeline


def test_targets_are_attached_by_name_and_each_gives_an_object():
    attach = "nvvm-attach-target{chip=sm_75},nvvm-attach-target{module=^b chip=sm_86 O=3 features=+ptx83}"
    codes = lower(_module("a") + _module("b"), f"{attach},{NVVM}", emit=["device_code"]).device_code
    assert [(code.module, "sm_86" in code.text, ".version 8.3" in code.text) for code in codes] == [
        *(("a", False, False), ("b", False, False), ("b", True, True))
    ]
    amd = "rocdl-attach-target{chip=gfx1030},convert-gpu-to-rocdl,gpu-module-to-binary"
    assert "gfx1030" in device_code(_module(), amd)


@pytest.mark.parametrize(
    ("ir", "pipeline", "complaint"),
    [
        (_module(), "convert-gpu-to-nvvm,rocdl-attach-target,gpu-module-to-binary", "both nvvm and rocdl"),
        (_module(), "nvvm-attach-target{module=(}", "cannot be read"),
        (_module(), "nvvm-attach-target{O=4}", "0, 1, 2 or 3"),
        (_module().replace("@k", "@k.1"), "auto", "PTX does not allow"),
    ],
)
def test_what_cannot_be_compiled_is_refused(ir, pipeline, complaint):
    assert complaint in fails(ir, pipeline).message


_FULL = ["lower-affine", *NVVM.split(",")]


@pytest.mark.parametrize(
    "missing", [name for name in _FULL if name != "reconcile-unrealized-casts"] + [",".join(_FULL)]
)
def test_the_hint_names_the_missing_pass_and_its_pipeline_works(missing):
    error = fails(_PROGRAM, ",".join(name for name in _FULL if name not in missing.split(",")), verify_each=False)
    assert error.code == "not_lowered"
    assert all(name in error.hint for name in missing.split(",") if name != "reconcile-unrealized-casts")
    assert rows_of(_PROGRAM, 1, 2, error.suggested_pipeline) == [[3, 4]]


def test_the_hint_for_an_amd_module_names_its_conversion():
    hint = fails(_module(targets="[#rocdl.target]"), "cse", emit=["device_code"]).hint
    assert hint.startswith("add gpu.module(convert-gpu-to-rocdl),gpu-module-to-binary at the end")


def test_a_device_op_on_the_host_says_where_it_belongs():
    error = fails("func.func @f() -> index {\n %t = gpu.thread_id x\n return %t : index }")
    assert (error.line, "gpu.launch" in error.hint) == (2, True)


def test_the_names_of_a_binary_keep_clear_of_the_programs_own():
    taken = "".join(f"func.func @main_kernel_{role}() {{ return }}" for role in ("load", "module", "binary"))
    assert rows_of(_PROGRAM + taken, 1, 2) == [[3, 4]]
