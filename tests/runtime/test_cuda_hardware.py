"""What only a real GPU can show. The kernels of test_cpu_device.py run on it too."""

import pytest

from passes.gpu.launching import execute, failure, launch, line_of, program, require, store, zeros


@pytest.fixture(autouse=True)
def _gpu():
    require("cuda")


def _assert_the_next_job_works():
    assert execute(program(launch(store("%gi"))), zeros(1, [32]), "cuda").args == [[list(range(32))]]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (
            "%far = arith.constant 0x10000000000 : index\nmemref.store %ti, %out[%c0, %far] : memref<?x?xi32>",
            "segfault",
        ),
        ('%low = arith.cmpi ult, %t, %c5 : index\ncf.assert %low, "too high"', "assertion_failed"),
    ],
)
def test_a_fault_names_the_launch(body, code):
    ir = program(launch(body))
    status, error = failure(ir, "cuda")
    assert (status, error.code, error.line) == ("runtime_error", code, line_of(ir, "gpu.launch"))
    _assert_the_next_job_works()


def test_a_kernel_that_never_ends_is_stopped():
    body = """scf.while : () -> () {
      %v = memref.atomic_rmw addi %i1, %out[%c0, %c0] : (i32, memref<?x?xi32>) -> i32
      %always = arith.constant true
      scf.condition(%always)
    } do { scf.yield }"""
    assert failure(program(launch(body)), "cuda", timeout_s=2)[0] == "timeout"
    _assert_the_next_job_works()


def test_an_allocation_larger_than_the_gpu():
    assert failure(program("%all = gpu.alloc() : memref<1099511627776xi8>"), "cuda")[0] == "limit_exceeded"
    _assert_the_next_job_works()
