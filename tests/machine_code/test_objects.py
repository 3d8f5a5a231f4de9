"""emit: ["object", "header"], linked with gcc and run."""

import re

import numpy as np
import pytest

from lowerdeck.codegen.targets import TRIPLES
from lowerdeck.runtime import symbols
from lowerdeck.runtime.child.portable.builtins import builtins
from lowerdeck_api import Limits
from native_programs import STRICT, build, run_c, tool
from support import fails, lower, needs, run

pytestmark = needs("gcc")

WEIGHTS = np.random.default_rng(1).integers(-9, 9, (64, 40)).astype(np.float32)
LAYER = f"""
func.func @main(%x: tensor<?x64xf32>) -> tensor<?x40xf32> {{
  %w = arith.constant dense<"0x{WEIGHTS.tobytes().hex()}"> : tensor<64x40xf32>
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : tensor<?x64xf32>
  %empty = tensor.empty(%rows) : tensor<?x40xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x40xf32>) -> tensor<?x40xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x64xf32>, tensor<64x40xf32>)
    outs(%start : tensor<?x40xf32>) -> tensor<?x40xf32>
  return %y : tensor<?x40xf32>
}}"""
CALL_LAYER = """{
  float x[128]; lowerdeck_float_2d in = lowerdeck_float_2d_of(x, 2, 64), out;
  for (int i = 0; i < 128; i++) x[i] = (float)(i % 7);
  NAME(&out, &in);
  for (int i = 0; i < out.sizes[0] * out.sizes[1]; i++) printf("%g ", out.aligned[i]);
  free(out.allocated);
}"""
LAYER_OUTPUT = ((np.arange(128) % 7).reshape(2, 64) @ WEIGHTS).ravel().tolist()


def numbers(done):
    return [float(word) for word in done.stdout.split()]


def test_two_models_with_weights_link_into_one_program(tmp_path):
    first = build(tmp_path, LAYER, "first")
    build(tmp_path, LAYER.replace(WEIGHTS.tobytes().hex(), (-WEIGHTS).tobytes().hex()), "second")
    done = run_c(tmp_path, CALL_LAYER.replace("NAME", "first_main") + CALL_LAYER.replace("NAME", "second_main"))
    assert numbers(done) == LAYER_OUTPUT + [-each for each in LAYER_OUTPUT]
    assert "x: tensor<?x64xf32>. Row-major and contiguous, with offset 0. Only read" in first.header
    assert "The caller frees result->allocated with free()\n" in first.header
    assert first.diagnostics == []


def test_an_object_that_outgrows_the_body_is_not_in_base64(tmp_path):
    response = build(tmp_path, LAYER, limits=Limits(body_bytes=25_000))
    assert response.object is None
    assert numbers(run_c(tmp_path, CALL_LAYER.replace("NAME", "model_main"))) == LAYER_OUTPUT


def test_a_jax_export(tmp_path):
    import jax

    def model(x, counts):
        return jax.nn.softmax(jax.numpy.tanh(x @ WEIGHTS / 50)), counts + 1

    x, counts = np.linspace(-1, 1, 64, dtype=np.float32), np.uint8([1, 254])
    build(tmp_path, jax.jit(model).lower(x, counts).as_text())
    body = f"""
      float x[] = {{{", ".join(map(str, x))}}}; uint8_t counts[] = {{1, 254}};
      lowerdeck_float_1d in = lowerdeck_float_1d_of(x, 64), out;
      lowerdeck_uint8_1d before = lowerdeck_uint8_1d_of(counts, 2), after;
      model_main(&out, &after, &in, &before);
      for (int i = 0; i < 40; i++) printf("%.9g ", out.aligned[i]);
      printf("%d %d", after.aligned[0], after.aligned[1]);
      free(out.allocated); free(after.allocated);"""
    np.testing.assert_allclose(numbers(run_c(tmp_path, body)), np.concatenate(model(x, counts)), rtol=1e-4)


SIGNATURES = r"""
func.func @scalars(%flag: i1, %small: i7, %half: f16, %z: complex<f32>) -> (i1, i7, f16, complex<f32>) {
  %true = arith.constant true
  %not = arith.xori %flag, %true : i1
  %twice = arith.addi %small, %small : i7
  %sum = arith.addf %half, %half : f16
  %square = complex.mul %z, %z : complex<f32>
  return %not, %twice, %sum, %square : i1, i7, f16, complex<f32>
}
func.func @is_less(%int: i8, %class: i8) -> i1 {
  %r = arith.cmpi slt, %int, %class : i8
  return %r : i1
}
func.func @lanes(%v: vector<3xf64>) -> vector<3xf64> {
  %r = arith.addf %v, %v : vector<3xf64>
  return %r : vector<3xf64>
}
func.func @corner(%m: memref<?x?xi32, strided<[?, ?], offset: ?>>, %any: memref<*xf32>, %out: memref<index>) -> i32 {
  %c1 = arith.constant 1 : index
  %rank = memref.rank %any : memref<*xf32>
  memref.store %rank, %out[] : memref<index>
  %r = memref.load %m[%c1, %c1] : memref<?x?xi32, strided<[?, ?], offset: ?>>
  return %r : i32
}
func.func @"jit(f)/*/ ??/\0A#error \\"() -> f64 {
  %r = arith.constant 2.5 : f64
  return %r : f64
}
func.func @exp(%x: f64) -> f64 {
  %r = math.exp %x : f64
  %s = arith.addf %r, %r : f64
  return %s : f64
}
func.func @upstream(%m: memref<index>) attributes {llvm.emit_c_interface} {
  %c9 = arith.constant 9 : index
  memref.store %c9, %m[] : memref<index>
  return
}
func.func private @hidden() { return }"""


@pytest.mark.parametrize("opt_level", [0, 2])
def test_every_kind_of_parameter_and_name(tmp_path, opt_level):
    response = build(tmp_path, SIGNATURES, target={"opt_level": opt_level, "cpu": "generic"})
    body = """
      bool flag; int8_t small; uint16_t half; lowerdeck_complex_f32 z = {1, 2}, square;
      scalars(&flag, &small, &half, &square, true, -5, 0x3E00, &z);
      printf("%d %d %d %g %g %d ", flag, small, half, square.re, square.im, is_less(-1, 1));
      double v[3] = {1, 2, 3}, doubled[4] = {0, 0, 0, 7};
      lanes(doubled, v);
      int32_t cells[] = {0, 1, 2, 3, 4, 5, 6, 7}; int64_t rank;
      lowerdeck_int32_2d m = {cells, cells, 1, {2, 2}, {1, 4}};
      lowerdeck_unranked any = {2, &m};
      lowerdeck_int64_0d out = lowerdeck_int64_0d_of(&rank);
      printf("%g %g %d ", doubled[2], doubled[3], corner(&m, &any, &out));
      printf("%d %g %g %g ", (int)rank, model_jit_f_error(), model_exp(0), exp(v[0] - 1));
      _mlir_ciface_upstream(&out);
      printf("%d", (int)rank);"""
    done = run_c(tmp_path, body, prelude="void _mlir_ciface_upstream(lowerdeck_int64_0d *);")
    assert numbers(done) == [0, -10, 0x4200, -3, 4, 1, 6, 7, 6, 2, 2.5, 2, 1, 9]
    assert "hidden" not in response.header


@needs("g++")
def test_the_header_is_cpp(tmp_path):
    build(tmp_path, SIGNATURES)
    (tmp_path / "main.cpp").write_text('#include "model.h"\n#include "model.h"\nint main() { return is_less(2, 1); }')
    tool("g++", "-std=c++11", *STRICT, "main.cpp", "model.o", "-o", "main", folder=tmp_path)
    tool(tmp_path / "main")


def test_a_function_with_many_tensors(tmp_path):
    types, names = ", ".join(["tensor<1xi32>"] * 20), [f"%a{n}" for n in range(20)]
    parameters = ", ".join(f"{name}: tensor<1xi32>" for name in names)
    build(tmp_path, f"func.func @flip({parameters}) -> ({types}) {{ return {', '.join(names[::-1])} : {types} }}")
    arguments = ", ".join(f"{array} + {n}" for array in ("out", "in") for n in range(20))
    body = f"""
      int32_t cells[20]; lowerdeck_int32_1d in[20], out[20];
      for (int i = 0; i < 20; i++) {{ cells[i] = i; in[i] = lowerdeck_int32_1d_of(cells + i, 1); }}
      flip({arguments});
      for (int i = 0; i < 20; i++) {{ printf("%d ", out[i].aligned[0]); free(out[i].allocated); }}"""
    assert numbers(run_c(tmp_path, body)) == list(range(19, -1, -1))


ELEMENTS = {"I8": "i8", "I16": "i16", "I64": "i64", "Ind": "index", "F16": "f16", "BF16": "bf16", "F64": "f64"}
PRINTS = (
    "".join(
        f"""
memref.global @g{suffix} : memref<2x1x2x{type}> = dense<[[[65{"." * ("f" in type)}, 66{"." * ("f" in type)}]],
    [[67{"." * ("f" in type)}, 68{"." * ("f" in type)}]]]>
func.func private @printMemref{suffix}(memref<*x{type}>)
func.func private @show{suffix}() {{
  %m = memref.get_global @g{suffix} : memref<2x1x2x{type}>
  %u = memref.cast %m : memref<2x1x2x{type}> to memref<*x{type}>
  call @printMemref{suffix}(%u) : (memref<*x{type}>) -> ()
  return
}}"""
        for suffix, type in ELEMENTS.items()
    )
    + """
memref.global @grid : memref<2x3xf32> = dense<[[1.5, 2.0, 3.0], [4.0, 5.0, 6.0]]>
memref.global @one : memref<complex<f32>> = dense<(1.0, -2.0)>
func.func private @printMemrefC32(memref<*xcomplex<f32>>) attributes {llvm.emit_c_interface}
func.func private @printMemref2dF32(memref<2x3xf32>) attributes {llvm.emit_c_interface}
func.func private @printMemrefShapeF32(memref<*xf32>)
func.func private @verifyMemRefF32(memref<*xf32>, memref<*xf32>) -> i64 attributes {llvm.emit_c_interface}
func.func private @rtsrand(index) -> !llvm.ptr
func.func private @rtrand(!llvm.ptr, index) -> index
func.func private @rtclock() -> f64
func.func private @printFlops(f64)
func.func @main() {
"""
    + "".join(f"  call @show{suffix}() : () -> ()\n" for suffix in ELEMENTS)
    + """
  %grid = memref.get_global @grid : memref<2x3xf32>
  %copy = memref.alloc() : memref<2x3xf32>
  memref.copy %grid, %copy : memref<2x3xf32> to memref<2x3xf32>
  %left = memref.subview %grid[0, 0] [2, 2] [1, 2] : memref<2x3xf32> to memref<2x2xf32, strided<[3, 2]>>
  %right = memref.subview %copy[0, 1] [2, 2] [1, 1] : memref<2x3xf32> to memref<2x2xf32, strided<[3, 1], offset: 1>>
  %from = memref.cast %left : memref<2x2xf32, strided<[3, 2]>> to memref<*xf32>
  %to = memref.cast %right : memref<2x2xf32, strided<[3, 1], offset: 1>> to memref<*xf32>
  memref.copy %from, %to : memref<*xf32> to memref<*xf32>
  call @printMemref2dF32(%copy) : (memref<2x3xf32>) -> ()
  call @printMemrefShapeF32(%to) : (memref<*xf32>) -> ()
  %a = memref.cast %grid : memref<2x3xf32> to memref<*xf32>
  %b = memref.cast %copy : memref<2x3xf32> to memref<*xf32>
  %differ = call @verifyMemRefF32(%a, %b) : (memref<*xf32>, memref<*xf32>) -> i64
  %unlike = call @verifyMemRefF32(%a, %to) : (memref<*xf32>, memref<*xf32>) -> i64
  vector.print %differ : i64
  vector.print %unlike : i64
  %one = memref.get_global @one : memref<complex<f32>>
  %z = memref.cast %one : memref<complex<f32>> to memref<*xcomplex<f32>>
  call @printMemrefC32(%z) : (memref<*xcomplex<f32>>) -> ()
  %v = arith.constant dense<[[0.1, -2.0]]> : vector<1x2xf16>
  vector.print %v : vector<1x2xf16>
  vector.print str "100% text\\n"
  %seed = arith.constant 1000 : index
  %generator = call @rtsrand(%seed) : (index) -> !llvm.ptr
  affine.for %i = 0 to 400 {
    %highest = affine.apply affine_map<(i) -> (i * 20000000)>(%i)
    %drawn = func.call @rtrand(%generator, %highest) : (!llvm.ptr, index) -> index
    vector.print %drawn : index
  }
  %now = call @rtclock() : () -> f64
  %year = arith.constant 1.0e9 : f64
  %is_recent = arith.cmpf ogt, %now, %year : f64
  vector.print %is_recent : i1
  call @printFlops(%year) : (f64) -> ()
  return
}"""
)


def test_it_prints_what_a_run_prints(tmp_path):
    build(tmp_path, PRINTS, target={"cpu": "generic"})
    done, expected = run_c(tmp_path, "model_main();"), run(PRINTS)
    for got, wanted in ((done.stdout, expected.stdout), (done.stderr, expected.stderr)):
        assert re.sub("0x[0-9a-f]+", "", got) == re.sub("0x[0-9a-f]+", "", wanted) != ""


def test_each_built_in_is_in_the_library_or_in_libc():
    defined = set(re.findall(r"^define \w+ @(\w+)", builtins(TRIPLES[0], 64), re.MULTILINE))
    of_libc = {"abort", "aligned_alloc", "calloc", "exit", "free", "malloc", "puts", "realloc", *symbols.LIBC}
    of_libc |= {"posix_memalign", "strdup", "strndup", *symbols.STREAMS}
    assert symbols.BUILT_IN - defined == {*of_libc, *symbols.LIBM, *symbols.LIBM_COMPLEX, *symbols.GPU_RUNTIME}


ARITHMETIC = """
func.func @work(%a: i64, %b: i64, %x: f64, %n: i32) {
  %c61 = arith.constant 61 : i128
  %low = arith.extsi %a : i64 to i128
  %d = arith.extsi %b : i64 to i128
  %high = arith.shli %low, %c61 : i128
  %w = arith.muli %high, %d : i128
  %amount = arith.extui %n : i32 to i128
  %e = arith.addi %d, %amount : i128
  %0 = arith.divsi %w, %e : i128
  %1 = arith.remsi %w, %e : i128
  %2 = arith.divui %w, %e : i128
  %3 = arith.remui %w, %e : i128
  %4 = arith.fptosi %x : f64 to i128
  %5 = arith.shrsi %w, %amount : i128
  %6 = arith.shrui %w, %amount : i128
  %7 = arith.shli %w, %amount : i128
  PRINT_WIDE
  %s = arith.sitofp %w : i128 to f32
  %u = arith.uitofp %w : i128 to f64
  %q = arith.divsi %a, %b : i64
  %f = arith.sitofp %q : i64 to f64
  %p = llvm.intr.powi(%f, %n) : (f64, i32) -> f64
  %h = arith.truncf %f : f64 to f16
  %hh = arith.mulf %h, %h : f16
  %r = math.roundeven %p : f64
  vector.print %s : f32
  vector.print %u : f64
  vector.print %r : f64
  vector.print %hh : f16
  return
}""".replace(
    "PRINT_WIDE",
    "".join(
        f"%s{n} = arith.shrui %{n}, %c61 : i128\n%x{n} = arith.xori %s{n}, %{n} : i128\n"
        f"%t{n} = arith.trunci %x{n} : i128 to i64\nvector.print %t{n} : i64\n"
        for n in range(8)
    ),
)
BFLOAT = """
func.func @brain(%x: f32) -> f32 {
  %b = arith.truncf %x : f32 to bf16
  %s = arith.mulf %b, %b : bf16
  %r = arith.extf %s : bf16 to f32
  return %r : f32
}"""


def test_arithmetic_needs_no_libgcc(tmp_path):
    response = build(tmp_path, ARITHMETIC + BFLOAT, target={"cpu": "generic"})
    done = run_c(tmp_path, 'work(-1234567, 98765, -1.5e30, 5); printf("%.9g", brain(1.1f));')
    printed = run(ARITHMETIC, -1234567, 98765, -1.5e30, 5, entry="work").stdout
    assert done.stdout == f"{printed}{run(BFLOAT, 1.1, entry='brain').results[0]:.9g}"
    assert response.diagnostics == []


def test_wide_conversions_round_as_a_run_does(tmp_path):
    random = np.random.default_rng(2)
    ties = [
        (1 << top) + (odd << top - bits) + low
        for top in (70, 126)
        for bits in (24, 53)
        for odd in (1, 3)
        for low in (0, 1)
    ]
    values = [0, 1, -1, -(2**127), *ties, *(int(random.integers(-(2**62), 2**62)) << n for n in range(65))]
    body = "".join(
        f"""
        %{kind}{real} = arith.{kind}itofp %x : i128 to {real}
        %half{kind}{real} = arith.constant 0.5 : {real}
        %less{kind}{real} = arith.mulf %{kind}{real}, %half{kind}{real} : {real}
        %back{kind}{real} = arith.fpto{kind}i %less{kind}{real} : {real} to i128
        func.call @show(%back{kind}{real}) : (i128) -> ()"""
        for kind, real in (("s", "f32"), ("s", "f64"), ("u", "f64"))
    )
    ir = f"""memref.global @values : memref<{len(values)}xi128> = dense<{values}>
    func.func private @show(%x: i128) {{
      %halves = llvm.bitcast %x : i128 to vector<2xi64>
      vector.print %halves : vector<2xi64>
      return
    }}
    func.func @main() {{
      %values = memref.get_global @values : memref<{len(values)}xi128>
      affine.for %i = 0 to {len(values)} {{
        %x = affine.load %values[%i] : memref<{len(values)}xi128>{body}
      }}
      return
    }}"""
    assert b"__floattisf" in build(tmp_path, ir, target={"opt_level": 0}).object_bytes
    assert run_c(tmp_path, "model_main();").stdout == run(ir, opt_level=0).stdout


@needs("llvm-nm-22", "llvm-objdump-22")
@pytest.mark.parametrize("triple", [each for each in TRIPLES if not each.endswith(("musl", "-wasi", "64-unknown-elf"))])
def test_other_targets_need_only_the_c_library(tmp_path, triple):
    response = build(tmp_path, LAYER + ARITHMETIC, target={"triple": triple, "opt_level": 1})
    listed = [line.split()[-2:] for line in tool("llvm-nm-22", "-g", tmp_path / "model.o").splitlines()]
    named = [(kind, name.removeprefix("_" * ("apple" in triple))) for kind, name in listed]
    assert {name for kind, name in named if kind == "T"} == {"model_main", "work"}
    allowed = {*symbols.LIBC, *symbols.LIBM, "bzero", "malloc", "puts", "_fltused", "__stack_pointer"}
    assert {name for kind, name in named if kind == "U"} <= allowed
    assert WEIGHTS[-1, -4:].tobytes() in response.object_bytes  # they are packed in panels
    assert "<unknown>" not in tool("llvm-objdump-22", "-d", tmp_path / "model.o")
    assert response.diagnostics == []


def test_a_failed_assertion_shows_its_message(tmp_path):
    build(tmp_path, 'func.func @require(%ok: i1) {\n cf.assert %ok, "it must hold"\n return\n}')
    done = run_c(tmp_path, "require(true); require(false);", check=False)
    assert (done.returncode, done.stdout) == (-6, "it must hold\n")


def test_the_c_program_supplies_what_is_only_declared(tmp_path):
    ir = f"""memref.global @counts : memref<2000xi32> = dense<"0x{np.arange(2000, dtype=np.int32).tobytes().hex()}">
    func.func private @callback(i32)
    llvm.func internal @start() {{
      %one = llvm.mlir.constant(1 : i32) : i32
      func.call @callback(%one) : (i32) -> ()
      llvm.return
    }}
    llvm.mlir.global_ctors ctors = [@start], priorities = [0 : i32], data = [#llvm.zero]
    func.func @step(%i: index) {{
      %m = memref.get_global @counts : memref<2000xi32>
      %old = memref.load %m[%i] : memref<2000xi32>
      %new = arith.addi %old, %old : i32
      memref.store %new, %m[%i] : memref<2000xi32>
      call @callback(%new) : (i32) -> ()
      return
    }}"""
    (warning,) = build(tmp_path, ir).diagnostics
    assert (warning.severity, warning.code, warning.line) == ("warning", "unresolved_symbol", 5)
    done = run_c(tmp_path, "step(1999); step(1999);", prelude='void callback(int32_t n) { printf("%d ", n); }')
    assert numbers(done) == [1, 3998, 7996]


def test_arithmetic_that_only_libgcc_has_is_named():
    ir = "func.func @f(%x: f128) -> f128 {\n %y = arith.addf %x, %x : f128\n return %y : f128\n}"
    (warning,) = lower(ir, emit=["object"]).diagnostics
    assert warning.code == "unresolved_symbol"
    assert warning.message.endswith("__addtf3")


def test_what_cannot_leave_the_sandbox_is_an_error_at_its_line():
    kernel = """func.func @main(%n: index) {
      gpu.launch blocks(%a, %b, %c) in (%d = %n, %e = %n, %f = %n) threads(%g, %h, %i) in (%j = %n, %k = %n, %l = %n) {
        gpu.printf "hello"
        gpu.terminator
      }
      return
    }"""
    error = fails(kernel, emit=["object"])
    assert (error.code, error.line, "GPU runtime" in error.message) == ("unsupported", 2, True)
    load = """func.func @main(%m: memref<?xi8>, %i: index) -> i8 {
      %x = memref.load %m[%i] : memref<?xi8>
      return %x : i8
    }"""
    error = fails(load, emit=["object"], execute={"args": [[1], 0], "checks": True})
    assert (error.code, "run-time check" in error.message, error.line in (1, 2)) == ("unsupported", True, True)
