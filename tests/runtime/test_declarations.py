"""A built-in that is declared with another type than its own is refused, unless the difference is harmless."""

import pytest

from lowerdeck.runtime.prototypes import prototypes
from lowerdeck.runtime.symbols import BUILT_IN, STREAMS
from support import EXPLICIT, fails, lower, respond, run

C_INTERFACE = " attributes {llvm.emit_c_interface}"


def calling(name, inputs, result=None, attributes=""):
    """The declaration is line 1. Nothing runs if it is refused, so the arguments need no values."""
    values = "".join(f"%a{i} = ub.poison : {type}\n" for i, type in enumerate(inputs))
    arguments, type = ", ".join(f"%a{i}" for i in range(len(inputs))), f"({', '.join(inputs)}) -> ({result or ''})"
    call = f"func.call @{name}({arguments}) : {type}"
    body = f"%r = {call}\nreturn %r : {result}" if result else f"{call}\nreturn"
    return f"func.func private @{name}{type}{attributes}\nfunc.func @main() -> ({result or ''}) {{\n{values}{body}\n}}"


def test_every_built_in_has_a_prototype():
    assert BUILT_IN - prototypes().keys() == STREAMS


@pytest.mark.parametrize(
    ("declared", "hint"),
    [
        (("sqrt", ["f32"], "f32"), "'sqrtf'"),
        (("erff", ["f64"], "f64"), "'erf'"),
        (("modf", ["f32", "!llvm.ptr"], "f32"), "'modff'"),
        (("sinl", ["f64"], "f64"), "'sin'"),
        (("sqrt", ["f64"], "f32"), "its own type"),
        (("sqrtf", ["vector<4xf32>"], "vector<4xf32>"), "its own type"),
        (("pow", ["f64"], "f64"), "its own type"),
        (("pow", ["f64", "i32"], "f64"), "its own type"),
        (("rtclock", [], "f32"), "its own type"),
        (("malloc", ["i64"], "i32"), "its own type"),
        (("printNewline", [], "i32"), "vector.print"),
        (("memcmp", ["!llvm.ptr", "!llvm.ptr", "i64"], "i64"), "its own type"),
        (("memcpy", ["memref<4xi8>", "memref<4xi8>", "index"]), "its own type"),
        (("mgpuMemset32", ["!llvm.ptr", "f32", "i64", "!llvm.ptr"]), "its own type"),
        (("printf", ["!llvm.ptr", "f32"]), "arith.extf"),
        (("printF32", ["f64"]), "'printF64'"),
        (("printF32", ["i32"], None, C_INTERFACE), "'printI32'"),
        (("printI32", ["index"]), "'printI64'"),
        (("printI64", ["i32"]), "'printI32'"),
        (("printF16", ["f16"]), "vector.print"),
        (("printMemrefF32", ["memref<*xf64>"]), "'printMemrefF64'"),
        (("printMemrefF32", ["memref<*xi32>"], None, C_INTERFACE), "'printMemrefI32'"),
        (("printMemrefF32", ["memref<2x2xf32>"]), "'printMemref2dF32' with llvm.emit_c_interface"),
        (("printMemref1dF32", ["memref<2x2xf32>"], None, C_INTERFACE), "'printMemref2dF32'"),
        (("printMemref1dF32", ["memref<*xf32>"], None, C_INTERFACE), "'printMemrefF32'"),
        (("_mlir_ciface_printMemrefF32", ["memref<*xf32>"]), "llvm.emit_c_interface"),
        (("verifyMemRefF32", ["memref<*xf64>"] * 2, "i64"), "'verifyMemRefF64'"),
        (("verifyMemRefF32", ["memref<*xf32>"], "i64"), ""),
    ],
)
def test_a_type_that_gives_garbage_is_refused(declared, hint):
    error = fails(calling(*declared), execute={})
    assert (error.code, error.line) == ("builtin_type", 1)
    assert hint in error.hint


def test_the_message_gives_both_types_under_any_pipeline():
    error = fails(calling("sqrt", ["f32"], "f32"), EXPLICIT, execute={})
    assert error.message == "the built-in 'sqrt' is (f64) -> f64, but is declared as (f32) -> f32"


def test_a_variadic_declaration_is_judged_by_its_calls():
    ir = """llvm.func @sqrt(...) -> f64
    llvm.func @main(%x: T) -> f64 {
      %r = llvm.call @sqrt(%x) vararg(!llvm.func<f64 (...)>) : (T) -> f64
      llvm.return %r : f64
    }"""
    assert run(ir.replace("T", "f64"), 9).results == [3]
    assert "is called as (f32) -> f64" in fails(ir.replace("T", "f32"), execute={"args": [9]}).message


def test_harmless_differences_run():
    ir = """
    func.func private @malloc(index) -> i64
    func.func private @free(i64) -> f32
    func.func private @putchar(i8)
    func.func private @lround(f64) -> i32
    func.func private @ldexp(i64, f64) -> f64
    func.func private @printMemrefI64(memref<*xindex>)
    func.func private @printMemrefShapeF32(memref<*xindex>)
    func.func private @cos(i1)
    func.func private @sqrt(f32) -> f32
    func.func @never_called(%x: f32) -> f32 {
      %r = call @sqrt(%x) : (f32) -> f32
      return %r : f32
    }
    func.func @main(%n: index, %c: i8, %e: i64, %x: f64, %m: memref<*xindex>) -> i32 {
      %p = call @malloc(%n) : (index) -> i64
      %ignored = call @free(%p) : (i64) -> f32
      call @putchar(%c) : (i8) -> ()
      call @printMemrefI64(%m) : (memref<*xindex>) -> ()
      call @printMemrefShapeF32(%m) : (memref<*xindex>) -> ()
      %y = call @ldexp(%e, %x) : (i64, f64) -> f64
      %r = call @lround(%y) : (f64) -> i32
      return %r : i32
    }"""
    response = lower(ir, execute={"args": [8, 65, 2, -1.3, [7]]})
    assert (response.diagnostics, response.execution.results) == ([], [-5])
    assert response.execution.stdout.startswith("A") and "[7]" in response.execution.stdout
    assert fails(ir, execute={"entry": "never_called", "args": [1]}).code == "builtin_type"


def test_a_function_of_ones_own_and_a_request_that_runs_nothing_are_not_judged():
    ir = calling("sqrt", ["f32"], "f32")
    assert lower(ir).diagnostics == []
    own = ir.replace("(f32) -> (f32)\n", "(%x: f32) -> f32 { return %x : f32 }\n", 1)
    assert lower(own, execute={}).diagnostics == []


def test_surplus_arguments_get_a_warning():
    response = respond(calling("printNewline", ["i32"]), execute={})
    assert [(each.code, each.severity) for each in response.diagnostics] == [("builtin_type", "warning")]
    assert response.execution.stdout == "\n"


def test_a_kernels_libdevice_function_is_judged_too():
    ir = """module attributes {gpu.container_module} { gpu.module @kernels {
      func.func private @__nv_sqrt(f32) -> f32
      gpu.func @k(%m: memref<f32>) kernel {
        %x = memref.load %m[] : memref<f32>
        %y = func.call @__nv_sqrt(%x) : (f32) -> f32
        memref.store %y, %m[] : memref<f32>
        gpu.return
      } }
      func.func @main(%m: memref<f32>) {
        %n = arith.constant 1 : index
        gpu.launch_func @kernels::@k blocks in (%n, %n, %n) threads in (%n, %n, %n) args(%m : memref<f32>)
        return
      } }"""
    error = fails(ir, execute={"args": [4]})
    assert (error.code, error.line, error.hint) == ("builtin_type", 2, "did you mean '__nv_sqrtf'?")
