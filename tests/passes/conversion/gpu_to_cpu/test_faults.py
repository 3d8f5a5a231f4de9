"""What the cpu device refuses or stops, and the line that it names."""

import pytest

from lowerdeck.codegen import gpus
from passes.gpu.launching import execute, failure, launch, line_of, program, store, zeros
from support import fails, lower, respond

LOW = "%low = arith.cmpi ult, %t, %c5 : index"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (f"{LOW}\nscf.if %low {{\ngpu.barrier // here\n}}", "thread (1, 1, 0) has finished"),
        (f"{LOW}\nscf.if %low {{\n}} else {{\ngpu.barrier // here\n}}", "thread (0, 0, 0) has finished"),
        (f"{LOW}\nscf.if %low {{\ngpu.barrier // here\n}} else {{\ngpu.barrier // there\n}}", "waits somewhere else"),
        ("scf.for %i = %c0 to %t step %c1 {\ngpu.barrier // here\n}", "thread (1, 0, 0) of block (0, 0, 0) waits"),
        (
            f"{LOW}\nscf.if %low {{\n%x, %ok = gpu.shuffle xor %ti, %i1, %i32 : i32 // here\n{store('%x')}\n}}"
            "\ngpu.barrier // there",
            "waits for its warp",
        ),
    ],
)
def test_a_divergent_barrier_is_an_error(body, words):
    ir = program(launch(body, block=(4, 8, 1)))
    status, error = failure(ir)
    assert (status, error.code, error.line) == ("runtime_error", "barrier_divergence", line_of(ir))
    assert words in error.message
    assert [note.line for note in error.notes] == ([line_of(ir, "// there")] if "// there" in ir else [])


_WILD = "%far = arith.constant 0x100000000000 : index\nmemref.store %ti, %out[%c0, %far] : memref<?x?xi32> // here"
_DIVIDE = "%zero = memref.load %out[%c0, %g] : memref<?x?xi32>\n%q = arith.divui %ti, %zero : i32 // here\n"


@pytest.mark.parametrize(
    ("body", "code", "words", "opt_level"),
    [
        (_WILD, "segfault", "", 2),
        (f"gpu.barrier\n{_WILD}", "segfault", "", 0),
        (f"%x, %ok = gpu.shuffle xor %ti, %i1, %i32 : i32\n{store('%x')}\n{_WILD}", "segfault", "", 2),
        (_DIVIDE + store("%q"), "division_by_zero", "", 2),
        (f'{LOW}\ncf.assert %low, "too high" // here', "assertion_failed", "(5, 0, 0) of block (0, 0, 0): too high", 2),
        (
            "%k = arith.constant 5000 : index\n%size = arith.addi %t, %k : index\n"
            "%m = memref.alloca(%size) : memref<?xi32> // here\n"
            "gpu.barrier\nmemref.store %ti, %m[%t] : memref<?xi32>",
            "stack_overflow",
            "16 KiB",
            0,
        ),
    ],
)
def test_a_fault_in_a_kernel_names_its_line(body, code, words, opt_level):
    ir = program(launch(body))
    status, error = failure(ir, opt_level=opt_level)
    assert (status, error.code, error.line) == ("runtime_error", code, line_of(ir))
    assert words in error.message


def test_modules_with_the_same_code_keep_their_own_lines():
    body = "%v = memref.load %out[%c0, %g] : memref<?x?xi32>\n%q = arith.subi %i2, %v : i32\n"
    body += "%r = arith.divui %i4, %q : i32 {}\n" + store("%r")
    ir = program(launch(body.format("")), launch(body.format("// here"), name="m"))
    assert failure(ir, opt_level=0)[1].line == line_of(ir)


def test_a_kernel_that_never_ends_is_stopped():
    body = """scf.while : () -> () {
      gpu.barrier
      %v = memref.atomic_rmw addi %i0, %out[%c0, %c0] : (i32, memref<?x?xi32>) -> i32
      %unset = arith.cmpi eq, %v, %i0 : i32
      scf.condition(%unset)
    } do { scf.yield }"""
    assert failure(program(launch(body)), timeout_s=0.05)[0] == "timeout"


@pytest.mark.parametrize(
    ("grid", "block", "shared", "words"),
    [
        ((1, 1, 1), (33, 32, 1), 0, "1,056 threads"),
        ((1, 1, 1), (1, 1, 65), 0, "size in z is 65"),
        ((1, 65536, 1), (1, 1, 1), 0, "size in y is 65,536"),
        ((0, 1, 1), (1, 1, 1), 0, "size in x is 0"),
        ((1, 1, 1), (1, 1, 1), 163 * 1024 + 1, "room for 166,912"),
    ],
)
def test_a_launch_that_a_gpu_would_refuse(grid, block, shared, words):
    ir = program(f"%size = arith.constant {shared} : i32", launch("", grid, block, "dynamic_shared_memory_size %size"))
    status, error = failure(ir)
    assert (status, error.code, error.line) == ("runtime_error", "invalid_launch", line_of(ir, "gpu.launch"))
    assert words in error.message


_TILE = "memref<12289xi32, #gpu.address_space<workgroup>>"
_RECURSIVE = """func.func @again(%go: i1) { // here
  gpu.barrier
  scf.if %go { func.call @again(%go) : (i1) -> () }
  return
}"""


@pytest.mark.parametrize(
    ("kernel", "prelude", "code", "words"),
    [
        (
            launch(f"memref.store %ti, %s[%t] : {_TILE}", clauses=f"workgroup(%s: {_TILE})").replace(
                "%l2)", "%l2) // here"
            ),
            "",
            "invalid_launch",
            "49,156 bytes",
        ),
        (launch(f"{LOW}\nfunc.call @again(%low) : (i1) -> ()"), _RECURSIVE, "unsupported", "recursive"),
        (
            launch("func.call @printNewline() : () -> () // here"),
            "func.func private @printNewline()",
            "unresolved_symbol",
            "used in a kernel",
        ),
        (launch('llvm.inline_asm has_side_effects "membar.gl;", "" : () -> () // here'), "", "unsupported", "PTX"),
    ],
    ids=["shared", "recursion", "host function", "assembly"],
)
def test_a_kernel_that_cannot_run_is_refused_before_the_program_starts(kernel, prelude, code, words):
    ir = program(kernel, prelude=prelude)
    status, error = failure(ir)
    assert (status, error.code, error.line) == ("compile_error", code, line_of(ir))
    assert words in error.message


def test_freeing_device_memory_twice():
    ir = program("gpu.dealloc %out : memref<?x?xi32>\ngpu.dealloc %out : memref<?x?xi32> // here")
    _, error = failure(ir)
    assert (error.code, error.line) == ("double_free", line_of(ir))


_EXPONENTIAL = program(
    launch(
        "%x = arith.constant 0.0 : f32\n%f = arith.uitofp %ti : i32 to f32\n%e = math.exp %f : f32 // here\n"
        + store("%e", element="f32"),
        block=(1, 1, 1),
    ),
    element="f32",
)


def test_without_libdevice_only_the_cpu_device_runs_math(monkeypatch):
    assert ".extern" not in lower(_EXPONENTIAL, emit=["device_code"]).device_code[0].text
    monkeypatch.setattr(gpus, "libdevice", lambda: None)
    assert execute(_EXPONENTIAL, zeros(1, [1])).args == [[[1.0]]]
    assert [found.code for found in lower(_EXPONENTIAL).diagnostics] == ["no_libdevice"]
    for request in ({"emit": ["device_code"]}, {"execute": {"args": [[[0]]], "device": "cuda"}}):
        error = fails(_EXPONENTIAL, **request)
        assert (error.code, error.line) == ("no_libdevice", line_of(_EXPONENTIAL))
        assert "'cuda' extra" in error.hint


def test_what_the_back_end_cannot_do_is_a_diagnostic():
    ir = program(
        launch(
            "%f = arith.uitofp %ti : i32 to f32\n%s = llvm.intr.sin(%f) : (f32) -> f32 // here\n"
            + store("%s", element="f32")
        ),
        element="f32",
    )
    error = fails(ir, emit=["device_code"])
    assert (error.code, error.line) == ("codegen_failed", line_of(ir))
    response = respond(_EXPONENTIAL, target={"gpu_arch": "sm_81"})
    assert [found.code for found in response.diagnostics] == ["unknown_target"]
