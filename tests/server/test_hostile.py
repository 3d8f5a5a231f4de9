"""Input that could hurt a service gets a clear answer from a real server, and the next request works."""

import random

import pytest

from server.harness import needs_sandbox

ANSWER = """\
// Größe: 答え
func.func @main() -> i32 {
\t%0 = arith.constant 42 : i32
\treturn %0 : i32
}"""

JUNK = random.Random(1).randbytes(4096).decode("latin-1")
BYTECODE = "ML\xefR\x0dMLIR22.1.0\x00\x01\x0d\x03\x01\x03"
NESTED_REGIONS = "func.func @f() {\n" + "scf.execute_region {\n" * 10_000 + "scf.yield }\n" * 10_000 + "return }"
HUGE_SPLAT = 'memref.global "public" @g : memref<1000000x1000000xf32> = dense<1.0>'
DOUBLING_TYPE = (
    "!t0 = i32\n"
    + "".join(f"!t{n + 1} = !llvm.struct<(!t{n}, !t{n})>\n" for n in range(60))
    + "func.func private @f(!t60)"
)
DOUBLING_ATTRIBUTE = (
    "#a0 = [1]\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(60)) + "module attributes {x.a = #a60} {}"
)
HUGE_MALLOC = """
func.func private @printMemrefI32(memref<*xi32>)
func.func @main(%n: index) {
  %m = memref.alloc(%n) : memref<?xi32>
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  memref.store %one, %m[%c0] : memref<?xi32>
  %u = memref.cast %m : memref<?xi32> to memref<*xi32>
  call @printMemrefI32(%u) : (memref<*xi32>) -> ()
  return
}"""
ENDLESS_PRINTING = """
func.func @main() {
  cf.br ^again
^again:
  vector.print str "%s"
  cf.br ^again
}""" % ("spam" * 250)
ENDLESS_RECURSION = """
func.func @main() {
  call @main() : () -> ()
  vector.print str "never"
  return
}"""


@pytest.fixture(autouse=True)
def the_next_request_works(server):
    yield
    assert "ret i32" in server.compile(ANSWER, cache=False)["llvm_ir"]


def error_of(response, status):
    assert response["status"] == status, response["diagnostics"]
    error = next(found for found in response["diagnostics"] if found["severity"] == "error")
    assert error["stage"] != "worker"
    assert len(error["rendered"]) < 4000
    return error


def test_empty_input_is_an_empty_module(server):
    response = server.compile("", emit=["mlir", "llvm_ir"])
    assert response["status"] == "ok"
    assert "module" in response["mlir"]
    assert "main" in error_of(server.compile("", execute={}), "compile_error")["message"]


def test_binary_junk(server):
    error = error_of(server.compile(JUNK), "compile_error")
    assert error["line"] == 1
    assert error["rendered"].replace("\n", "").isprintable()


@pytest.mark.parametrize("text", [BYTECODE, BYTECODE.replace("\xef", "\ufffd")], ids=["latin-1", "replaced"])
def test_bytecode(server, text):
    assert "bytecode" in error_of(server.compile(text), "compile_error")["message"]


@pytest.mark.parametrize(
    ("text", "limit"),
    [(NESTED_REGIONS, "200"), (HUGE_SPLAT, "limit"), (" " * (8 * 2**20 + 1), "limit")],
    ids=["nested regions", "huge splat", "long text"],
)
def test_a_passed_limit_is_named(server, text, limit):
    assert limit in error_of(server.compile(text), "limit_exceeded")["message"]


@pytest.mark.parametrize("text", [DOUBLING_TYPE, DOUBLING_ATTRIBUTE], ids=["type", "attribute"])
def test_an_alias_that_doubles(server, text):
    assert error_of(server.compile(text, emit=["mlir", "llvm_ir"]), "limit_exceeded")["line"]


@needs_sandbox
def test_huge_malloc(server):
    response = server.compile(HUGE_MALLOC, execute={"args": [2**40]})
    assert "memory" in error_of(response, "limit_exceeded")["message"]


@needs_sandbox
def test_endless_printing(server):
    response = server.compile(ENDLESS_PRINTING, execute={"timeout_s": 1})
    error_of(response, "timeout")
    assert response["execution"]["truncated"]
    assert response["execution"]["stdout"].startswith("spamspam")
    assert len(response["execution"]["stdout"]) <= 2**20


@needs_sandbox
def test_endless_recursion(server):
    assert error_of(server.compile(ENDLESS_RECURSION, execute={}), "runtime_error")["code"] == "stack_overflow"


@pytest.mark.parametrize("text", [ANSWER, ANSWER.replace("return %0", "return %1")], ids=["valid", "invalid"])
def test_a_byte_order_mark_and_crlf_change_nothing(server, text):
    clean, saved = (
        server.compile(ir, cache=False) | {"timings_ms": {}} for ir in (text, "\ufeff" + text.replace("\n", "\r\n"))
    )
    assert clean["llvm_ir"] or clean["diagnostics"][0]["line"] == 4
    assert saved == clean
