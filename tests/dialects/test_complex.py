"""The complex dialect's syntax and folds, and complex numbers among the other dialects."""

import pytest

from support import assert_round_trips, fails, lower, run, transform

UNARY = (
    *("abs", "angle", "conj", "cos", "exp", "expm1", "im", "log", "log1p"),
    *("neg", "re", "rsqrt", "sign", "sin", "sqrt", "tan", "tanh"),
)
BINARY = ["add", "atan2", "div", "mul", "pow", "sub"]


def function(body, result="!c"):
    return f"""!c = complex<f32>
    func.func @main(%z: !c, %w: !c) -> {result} {{
      {body}
      return %r : {result}
    }}"""


def test_every_op_round_trips():
    ops = [
        *(f"{op} %z {flags} : !c" for op in UNARY for flags in ("", "fastmath<nnan,contract>")),
        *(f"{op} %z, %w {flags} : !c" for op in BINARY for flags in ("", "fastmath<fast>")),
        *(f"powi %z, %n {flags} : !c, i8" for flags in ("", "fastmath<afn>")),
        *("eq %z, %w : !c", "neq %z, %w : !c", "create %x, %x : !c", "bitcast %z : !c to i64"),
        *("constant [0.1 : f32, -0.0 : f32] : !c", "constant [1.0, 0x7FF0000000000000 : f64] : complex<f64>"),
        "constant [1 : i32, 2 : i32] {number = #complex.number<:f32 0.1, -2.0>} : complex<i32>",
    ]
    body = "\n".join(f"%r{number} = complex.{op}" for number, op in enumerate(ops))
    assert_round_trips(f"!c = complex<f32>\nfunc.func @f(%z: !c, %w: !c, %x: f32, %n: i8) {{\n{body}\nreturn\n}}")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%r = complex.constant [1.0, 2.0] : !c", "a real and an imaginary part of type f32"),
        ("%r = complex.constant [1.0 : f32] : !c", "a real and an imaginary part"),
        ("%r = complex.bitcast %z : !c to i32", "cannot cast the 64 bits"),
        ("%r = complex.bitcast %z : !c to complex<i32>", "exactly one side"),
        ("%r = complex.neg %z {a = #complex.number<:i32 1, 2>} : !c", "must be floats"),
        ("%r = complex.neg %z {a = #complex.number<:f32 1.0, 2.0> : complex<f64>} : !c", "is a complex<f32>"),
        ("%c = complex.constant [1, 2] : complex<i64> %r = complex.neg %c : complex<i64>", "float parts"),
        ("%x = arith.constant 1.0 : f32 %r = complex.create %x, %x : f32", "complex"),
        ("%r = arith.constant #complex.number<:f32 1.0, 2.0>", "must be a number or dense elements"),
    ],
)
def test_invalid_ops(body, message):
    assert message in fails(function(body).replace("return %r", "return %z"), "", emit=["mlir"]).message


ZERO = "%k = complex.constant [0.0 : f32, 0.0 : f32] : !c"
ONE = "%k = complex.constant [1.0 : f32, 0.0 : f32] : !c"


@pytest.mark.parametrize(
    ("body", "folds"),
    [
        ("%x = complex.re %z : !c %y = complex.im %z : !c %r = complex.create %x, %y : !c", True),
        ("%x = complex.re %z : !c %y = complex.im %w : !c %r = complex.create %x, %y : !c", False),
        ("%a = complex.neg %z : !c %r = complex.neg %a : !c", True),
        ("%a = complex.conj %z : !c %r = complex.conj %a : !c", True),
        ("%a = complex.conj %z : !c %r = complex.neg %a : !c", False),
        ("%a = complex.bitcast %z : !c to i64 %r = complex.bitcast %a : i64 to !c", True),
        (f"{ZERO} %r = complex.sub %z, %k : !c", True),
        (f"{ZERO} %r = complex.add %z, %k : !c", False),  # -0 + 0 is 0
        (f"{ZERO} %r = complex.add %k, %z fastmath<nsz> : !c", True),
        (f"{ZERO.replace('0.0', '-0.0')} %r = complex.add %z, %k : !c", True),
        (f"{ONE} %r = complex.mul %z, %k : !c", False),
        (f"{ONE} %r = complex.div %z, %k fastmath<fast> : !c", True),
        ("%a = complex.sub %z, %w : !c %r = complex.add %a, %w : !c", False),
        ("%a = complex.sub %z, %w : !c %r = complex.add %w, %a fastmath<fast> : !c", True),
        ("%a = complex.add %z, %w : !c %r = complex.sub %a, %w fastmath<fast> : !c", True),
        ("%a = complex.log %z fastmath<fast> : !c %r = complex.exp %a fastmath<fast> : !c", True),
        ("%a = complex.exp %z fastmath<fast> : !c %r = complex.log %a fastmath<fast> : !c", False),
    ],
)
def test_folds_to_the_operand(body, folds):
    assert ("return %arg0" in transform(function(body), "canonicalize")) == folds


def test_constants_fold_through_parts_and_tensors():
    body = """%t = arith.constant dense<[(1.0, 2.0), (3.0, 4.0)]> : tensor<2x!c>
    %c1 = arith.constant 1 : index
    %e = tensor.extract %t[%c1] : tensor<2x!c>
    %x = complex.re %e : !c
    %y = complex.im %e : !c
    %r = complex.create %y, %x : !c"""
    assert "complex.constant [4.000000e+00 : f32, 3.000000e+00 : f32]" in transform(function(body), "canonicalize")


def test_bitcast_has_the_real_part_in_the_low_half():
    body = """%bits = complex.bitcast %z : !c to i64
    %one = arith.constant 1 : i64
    %next = arith.addi %bits, %one : i64
    %double = arith.bitcast %next : i64 to f64
    %r = complex.bitcast %double : f64 to !c"""
    assert run(function(body), [1, -2], [0, 0]).results == [[1 + 2**-23, -2]]


def test_the_std_dialects_spellings():
    body = """%sum = addcf %z, %w : !c
    %difference = subcf %z, %w : !c
    %x = re %sum : !c
    %y = im %difference : !c
    %r = create_complex %x, %y : !c"""
    assert run(function(body), [1, 2], [10, 20]).results == [[11, -18]]


EVERYWHERE = """
!c = complex<f32>
memref.global "private" constant @roots : memref<2x!c> = dense<[(0.0, 1.0), (-1.0, 0.0)]>
memref.global "private" @single : memref<!c> = dense<(2.0, 3.0)>
func.func private @printMemrefC32(memref<*x!c>)
func.func private @twice(%z: !c) -> !c {
  %r = complex.add %z, %z : !c
  return %r : !c
}
func.func @main(%z: !c, %pick: i1) -> (!c, tensor<2x2x!c>, tensor<2x!c>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %roots = memref.get_global @roots : memref<2x!c>
  %single = memref.get_global @single : memref<!c>
  %other = memref.load %single[] : memref<!c>
  %start = arith.select %pick, %z, %other : !c
  %turned = scf.for %i = %c0 to %c2 step %c1 iter_args(%a = %start) -> !c {
    %root = memref.load %roots[%i] : memref<2x!c>
    %b = complex.mul %a, %root : !c
    %d = func.call @twice(%b) : (!c) -> !c
    scf.yield %d : !c
  }
  %copy = memref.alloca() : memref<2x!c>
  memref.copy %roots, %copy : memref<2x!c> to memref<2x!c>
  %any = memref.cast %copy : memref<2x!c> to memref<*x!c>
  func.call @printMemrefC32(%any) : (memref<*x!c>) -> ()
  %m = arith.constant dense<[[(0.0, 1.0), (1.0, 0.0)], [(0.0, 0.0), (2.0, 0.0)]]> : tensor<2x2x!c>
  %ones = arith.constant dense<(1.0, 1.0)> : tensor<2x2x!c>
  %square = linalg.matmul ins(%m, %m : tensor<2x2x!c>, tensor<2x2x!c>) outs(%ones : tensor<2x2x!c>) -> tensor<2x2x!c>
  %pair = tensor.from_elements %z, %other : tensor<2x!c>
  %empty = tensor.empty() : tensor<2x!c>
  %full = linalg.fill ins(%z : !c) outs(%empty : tensor<2x!c>) -> tensor<2x!c>
  %ratio = linalg.div ins(%pair, %full : tensor<2x!c>, tensor<2x!c>) outs(%empty : tensor<2x!c>) -> tensor<2x!c>
  return %turned, %square, %ratio : !c, tensor<2x2x!c>, tensor<2x!c>
}"""


@pytest.mark.parametrize(("pipeline", "checks"), [("auto", False), ("auto", True), ("canonicalize,cse,auto", False)])
def test_complex_numbers_in_other_dialects(pipeline, checks):
    execution = lower(EVERYWHERE, pipeline, execute={"args": [[0, 1], False], "checks": checks}).execution
    assert execution.results == [[12, -8], [[[0, 1], [3, 2]], [[1, 1], [5, 1]]], [[1, 0], [3, -2]]]
    assert execution.stdout.endswith("[(0,1),  (-1,0)]\n")


KERNEL = """
!c = complex<f32>
func.func @main(%m: memref<2x!c>, %k: !c) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %any = memref.cast %m : memref<2x!c> to memref<*x!c>
  gpu.host_register %any : memref<*x!c>
  %i = complex.constant [0.0 : f32, 1.0 : f32] : !c
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%sx = %c2, %sy = %c1, %sz = %c1) {
    %z = memref.load %m[%tx] : memref<2x!c>
    %log = complex.log %z : !c
    %same = complex.exp %log : !c
    %scaled = complex.mul %same, %k : !c
    %r = complex.div %scaled, %i : !c
    memref.store %r, %m[%tx] : memref<2x!c>
    gpu.terminator
  }
  return
}"""


@pytest.mark.parametrize(
    "pipeline", ["auto", "convert-complex-to-libm,auto", "gpu-kernel-outlining,gpu.module(convert-gpu-to-nvvm),auto"]
)
def test_complex_numbers_in_a_kernel(pipeline):
    first, second = run(KERNEL, [[1, 2], [-3, 4]], [2, 1], pipeline=pipeline).args[0]
    assert [*first, *second] == pytest.approx([5, 0, 5, 10], abs=1e-5)


@pytest.mark.parametrize("chip", ["sm_80", "gfx90a"])
def test_a_kernel_compiles_for_each_kind_of_gpu(chip):
    kernel = KERNEL.replace("complex.log", "complex.sqrt").replace("complex.exp", "complex.sign")
    assert "main_kernel" in lower(kernel, emit=["device_code"], target={"gpu_arch": chip}).device_code[0].text
