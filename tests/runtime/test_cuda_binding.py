"""The cuda device's calls and error paths: the real cuda-bindings and the real confinement, on a stand-in driver."""

import os
import subprocess
from pathlib import Path

import pytest

from lowerdeck import programs
from lowerdeck.job import run_job
from lowerdeck.runtime import Sandbox
from lowerdeck.workers.engine import Engine
from lowerdeck_api import CompileRequest, ExecuteOptions, Limits
from passes.gpu.launching import launch, line_of, program
from support import needs

pytestmark = needs("cc")

LAUNCH = """module attributes {gpu.container_module} {
gpu.module @kernels {
  gpu.func @kernel(%x: i32) kernel { gpu.return }
}
func.func @main(%blocks: index) {
  %one = arith.constant 1 : index
  %four = arith.constant 4 : index
  %x = arith.constant 42 : i32
  gpu.launch_func @kernels::@kernel blocks in (%blocks, %one, %one) threads in (%four, %four, %one) // here
      dynamic_shared_memory_size %x args(%x : i32)
  return
}}"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder, secret = tmp_path_factory.mktemp("driver"), tmp_path_factory.mktemp("server") / "settings"
    secret.write_text("")
    source = Path(__file__).with_name("stand_in_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-o", folder / "libcuda.so.1", source], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
        patch.setenv("CUDA_STAND_IN_FILE", str(secret))
        patch.setenv("CUDA_STAND_IN_NODE", str(secret.with_name("node")))  # No job starts unless this gets made.
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        yield


@pytest.fixture(scope="module")
def sandbox(driver):
    with Sandbox(Limits()) as sandbox:
        yield sandbox


def on_cuda(sandbox, ir, *args, gpu_arch="sm_80", **options):
    execute = {"device": "cuda", "args": list(args), **options}
    return run_job(CompileRequest(ir=ir, execute=execute, target={"gpu_arch": gpu_arch}), Limits(), sandbox)


def calls(response):
    assert response.status == "ok", response.diagnostics
    return response.execution.stderr.splitlines()


def test_a_launch_is_timed_by_events(sandbox):
    response = on_cuda(sandbox, LAUNCH, 1)
    assert calls(response) == [
        "cuModuleLoadDataEx O4",
        "cuModuleGetFunction 2 kernel",
        "cuStreamCreate 11 flags 0",
        "cuEventCreate 21 flags 0",
        "cuEventCreate 22 flags 0",
        "cuFuncSetAttribute 3 8 42",
        "cuEventRecord 21 on 11",
        "cuLaunchKernel 3 (1 1 1) (4 4 1) 42 on 11 with 42",
        "cuEventRecord 22 on 11",
        "cuStreamSynchronize 11",
        "cuStreamDestroy 11",
        "cuCtxSynchronize",
        "cuEventElapsedTime 21 22",
    ]
    assert (response.execution.device, response.execution.kernel_ms) == ("cuda", 1.25)


def test_an_offloaded_program_waits_only_for_its_transfers(sandbox):
    ir = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %w = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
      %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %x) -> tensor<4xf32> {
        %b = arith.mulf %a, %w : tensor<4xf32>
        scf.yield %b : tensor<4xf32>
      }
      return %y : tensor<4xf32>
    }"""
    response = on_cuda(sandbox, ir, [1, 2, 3, 4], repeat=2)
    assert "cuMemPoolSetAttribute 4 4 ffffffffffffffff" in calls(response)
    letters = {"cuLaunchKernel": "k", "cuStreamSynchronize": "w", "cuCtxSynchronize": "w"}
    steps = ("t" if call == "cuMemcpyAsync 16 on 0" else letters.get(call.split()[0], "") for call in calls(response))
    assert "".join(steps).startswith("twtwkkktww")  # the constant and the argument, the kernels, the result
    assert response.execution.kernel_ms == 3 * 1.25


def test_memory_streams_and_events(sandbox):
    ir = """func.func @main(%from: memref<4xi32>, %to: memref<4xi32>) {
      %seven = arith.constant 7 : i32
      %short = arith.constant 9 : i16
      %view = memref.subview %from[1][3][1] : memref<4xi32> to memref<3xi32, strided<[1], offset: 1>>
      %any = memref.cast %view : memref<3xi32, strided<[1], offset: 1>> to memref<*xi32>
      gpu.host_register %any : memref<*xi32>
      %shared = gpu.alloc host_shared () : memref<5xi16>
      %a = gpu.wait async
      %buffer, %b = gpu.alloc async [%a] () : memref<4xi32>
      %c = gpu.memset async [%b] %buffer, %seven : memref<4xi32>, i32
      %d = gpu.memset async [%c] %shared, %short : memref<5xi16>, i16
      %e = gpu.memcpy async [%d] %buffer, %from : memref<4xi32>, memref<4xi32>
      %f = gpu.wait async [%e]
      %g = gpu.memcpy async [%f] %to, %buffer : memref<4xi32>, memref<4xi32>
      %h = gpu.dealloc async [%g] %buffer : memref<4xi32>
      gpu.wait [%h]
      gpu.host_unregister %any : memref<*xi32>
      return
    }"""
    response = on_cuda(sandbox, ir, [5, 6, 7, 8], [0] * 4)
    remaining = iter(calls(response))
    for call in (
        "cuMemHostRegister 12 from 6 flags 2",
        "cuMemAllocManaged 10 flags 1",
        "cuMemAlloc 16",
        "cuMemsetD32Async 7 4 on 11",
        "cuMemsetD16Async 9 5 on 11",
        "cuMemcpyAsync 16 on 11",
        "cuEventCreate 21 flags 2",
        "cuEventRecord 21 on 11",
        "cuStreamWaitEvent 12 21",
        "cuEventDestroy 21",
        "cuMemcpyAsync 16 on 12",
        "cuCtxSynchronize",
        "cuMemFree",
        "cuStreamDestroy 12",
        "cuMemHostUnregister from 6",
    ):
        assert call in remaining, (call, response.execution.stderr)
    assert (response.execution.args[1], response.execution.kernel_ms) == ([5, 6, 7, 8], None)


@pytest.mark.parametrize(
    ("blocks", "code", "words"),
    [
        (700, "segfault", "CUDA_ERROR_ILLEGAL_ADDRESS: the stand-in says so"),
        (701, "invalid_launch", "cuLaunchKernel failed with CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"),
        (710, "assertion_failed", "CUDA_ERROR_ASSERT"),
        (719, "cuda_error", "CUDA_ERROR_LAUNCH_FAILED"),
        (2**32 + 1, "invalid_launch", "4,294,967,297"),
    ],
)
def test_an_error_ends_the_run_at_the_launch(sandbox, blocks, code, words):
    response = on_cuda(sandbox, LAUNCH, blocks)
    (error,) = response.diagnostics
    assert (response.status, error.code, error.line) == ("runtime_error", code, line_of(LAUNCH))
    assert words in error.message
    assert response.execution.device == "cuda"


def test_code_for_a_newer_chip(sandbox):
    (error,) = on_cuda(sandbox, LAUNCH, 1, gpu_arch="sm_90").diagnostics
    assert error.code == "cuda_error"
    assert "the target is too high" in error.message
    assert "sm_86" in error.hint


def test_the_gpu_runs_out_of_memory(sandbox):
    ir = "func.func @main(%n: index) {\n%m = gpu.alloc(%n) : memref<?xi8>\nreturn\n}"
    response = on_cuda(sandbox, ir, 2**40)
    assert (response.status, response.diagnostics[0].line) == ("limit_exceeded", 2)


def test_a_kernel_that_never_ends_is_stopped_and_the_next_job_works(sandbox):
    response = on_cuda(sandbox, LAUNCH, 2, timeout_s=0.1)
    assert (response.status, response.diagnostics[0].line) == ("timeout", line_of(LAUNCH))
    assert on_cuda(sandbox, LAUNCH, 1).status == "ok"


def test_the_process_is_confined(sandbox):
    confined = calls(on_cuda(sandbox, LAUNCH, 3))
    assert {"cuLaunchKernel cannot open the file", "cuLaunchKernel may not start a program"} <= set(confined)
    with Sandbox(Limits(), unsafe_no_sandbox=True) as unconfined:
        free = calls(on_cuda(unconfined, LAUNCH, 3))
    assert {"cuLaunchKernel opens the file", "cuLaunchKernel may start a program"} <= set(free)


@pytest.mark.parametrize(("visible", "devices"), [("0", ["cpu", "cuda"]), ("", ["cpu"])])
def test_the_engine_finds_a_gpu_without_loading_the_driver_itself(driver, monkeypatch, visible, devices):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    engine = Engine(Limits(), unsafe_no_sandbox=False)
    try:
        assert engine.devices == devices
        if not visible:
            (error,) = engine.run(
                CompileRequest(ir="func.func @main() { return }", execute={"device": "cuda"})
            ).diagnostics
            assert (error.code, "CUDA_ERROR_NO_DEVICE" in error.message, "'cpu'" in error.hint) == (
                "no_device",
                True,
                True,
            )
    finally:
        engine.close()
    assert "libcuda" not in Path("/proc/self/maps").read_text()


def test_a_program_keeps_its_compiled_kernels(sandbox):
    options = ExecuteOptions(device="cuda", args=[1])
    request = CompileRequest(ir=LAUNCH, execute=options)
    _, descriptor = programs.load(request, Limits(), sandbox, None, requires_entry=False)
    with open(descriptor):
        image, single = programs.Images().open(descriptor), calls(on_cuda(sandbox, LAUNCH, 1))
        single[0] = "cuModuleLoadDataEx cubin"
        assert [calls(programs.run(image, options, Limits(), sandbox)) for _ in range(2)] == [single] * 2


def test_a_launch_with_clusters(sandbox):
    ir = LAUNCH.replace(
        "blocks in (%blocks, %one, %one)", "clusters in (%blocks, %four, %one) blocks in (%four, %four, %one)"
    )
    assert "cuLaunchKernelEx (4 4 1) (4 4 1) 42 on 11 with 42; 1 of 4 (2 4 1)" in calls(on_cuda(sandbox, ir, 2))


IN_FLIGHT = """module attributes {gpu.container_module} {
gpu.module @m {
  gpu.func @k(%x: i32) kernel { gpu.return }
}
func.func @main(%blocks: index, %trips: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %x = arith.constant 0 : i32
  %a = gpu.wait async
  %b = scf.for %i = %c0 to %trips step %c1 iter_args(%t = %a) -> !gpu.async.token {
    %u = gpu.launch_func async [%t] @m::@k blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1) args(%x : i32)
    scf.yield %u : !gpu.async.token
  }
  %c = gpu.launch_func async [%b] @m::@k blocks in (%blocks, %c1, %c1) threads in (%c1, %c1, %c1) args(%x : i32) // here
  %d = gpu.launch_func async [%c] @m::@k blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1) args(%x : i32)
  gpu.wait [%d]
  return
}}"""


def test_asynchronous_launches_do_not_each_wait(sandbox):
    response = on_cuda(sandbox, IN_FLIGHT, 1, 298)
    steps = "".join("w" if "Synchronize" in call else "k" * ("Launch" in call) for call in calls(response))
    assert steps == "k" * 256 + "w" + "k" * 44 + "ww"
    assert response.execution.kernel_ms == 300 * 1.25


@pytest.mark.parametrize("trips", [2, 300])
def test_a_fault_names_its_launch_among_those_in_flight(sandbox, trips):
    (error,) = on_cuda(sandbox, IN_FLIGHT, 700, trips).diagnostics
    assert (error.code, error.line) == ("segfault", line_of(IN_FLIGHT))
    assert "the kernel 'k' failed" in error.message


def test_memory_may_be_constant_or_registered_twice(sandbox):
    def view(name, offset):
        type = f"memref<3xi32, strided<[1], offset: {offset}>>"
        return f"""%v{name} = memref.subview %m[{offset}][3][1] : memref<4xi32> to {type}
        %{name} = memref.cast %v{name} : {type} to memref<*xi32>"""

    steps = ["register %constant", "register %a", "register %a", "register %b", "unregister %a", "unregister %b"]
    ir = f"""memref.global constant @table : memref<2xi32> = dense<[8, 9]>
    func.func @main(%m: memref<4xi32>) {{
      %table = memref.get_global @table : memref<2xi32>
      %constant = memref.cast %table : memref<2xi32> to memref<*xi32>
      {view("a", 0)} {view("b", 1)}
      {" ".join(f"gpu.host_{step} : memref<*xi32>" for step in steps)}
      return
    }}"""
    assert [call.removeprefix("cuMemHost") for call in calls(on_cuda(sandbox, ir, [1, 2, 3, 4])) if "Host" in call] == [
        "Register 8 from 8 flags 10",
        *("Register 12 from 1 flags 2", "Unregister from 1") * 2,
        *("Register 16 from 1 flags 2", "Unregister from 1"),
    ]


def using(allocation, type):
    """A kernel in which LLVM cannot do without the buffer."""
    body = f"""%m = {allocation} : {type}
    %j = memref.load %out[%c0, %t] : memref<?x?xi32>
    %at = arith.index_cast %j : i32 to index
    memref.store %ti, %m[%at] : {type}
    %v = memref.load %m[%t] : {type}
    memref.store %v, %out[%c0, %t] : memref<?x?xi32>"""
    return program(launch(body))


RECURSIVE = """func.func @f(%n: i32) -> i32 {
  %one = arith.constant 1 : i32
  %done = arith.cmpi sle, %n, %one : i32
  %r = scf.if %done -> i32 { scf.yield %n : i32 } else {
    %m = arith.subi %n, %one : i32
    %v = func.call @f(%m) : (i32) -> i32
    %q = arith.divui %n, %v : i32
    scf.yield %q : i32
  }
  return %r : i32
}"""
CALL = "%v = func.call @f(%ti) : (i32) -> i32\nmemref.store %v, %out[%c0, %t] : memref<?x?xi32>"


@pytest.mark.parametrize(
    ("ir", "limit"),
    [
        (using("memref.alloca()", "memref<1024xi32>"), "0 4096"),
        (using("memref.alloca(%n)", "memref<?xi32>"), "0 16384"),
        (program(launch(CALL), prelude=RECURSIVE), "0 16384"),
        (program(launch('gpu.printf "hello"')), f"1 {64 * Limits().output_bytes}"),
        (using("memref.alloc(%n)", "memref<?xi32>"), f"2 {min(Limits().memory_bytes, 2**31)}"),
    ],
    ids=["frame", "alloca", "recursion", "printf", "malloc"],
)
def test_the_limits_are_set_from_the_kernel(sandbox, ir, limit):
    found = [call for call in calls(on_cuda(sandbox, ir, [[0] * 32])) if call.startswith(("cuCtxSetLimit", "cuLaunch"))]
    assert found[:-1] == [f"cuCtxSetLimit {limit}"]


def test_private_memory_that_cannot_fit_is_refused(sandbox):
    ir = using("memref.alloca()", "memref<65536xi32>")
    (error,) = on_cuda(sandbox, ir, [[0] * 32]).diagnostics
    assert (error.code, error.line) == ("limit_exceeded", line_of(ir, "gpu.launch"))
    assert "262,144 bytes of private memory for each of the 204,800 threads" in error.message
