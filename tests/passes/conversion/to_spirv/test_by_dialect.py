"""The passes to SPIR-V for one dialect each, and the Vulkan runner's pipeline."""

import random
import re

import pytest

from passes.conversion.to_spirv.both_ways import TARGETS, program
from support import fails, lower, run, transform, upstream

DIALECTS = ["arith", "math", "index", "ub", "complex", "vector", "tensor", "memref", "func", "cf", "scf"]
BACK = "reconcile-unrealized-casts,convert-spirv-to-llvm"
OWN = "#spirv.storage_class<Function>"
EVERY_DIALECT = f"""
module attributes {{spirv.target_env = #spirv.target_env<#spirv.vce<{TARGETS["bare"]}>, #spirv.resource_limits<>>}} {{
func.func private @bump(%m: memref<2x4xi32, {OWN}>, %i: index, %b: i8) -> i8 {{
  %row = memref.subview %m[1, 0][1, 4][1, 1] : memref<2x4xi32, {OWN}> to memref<4xi32, strided<[1], offset: 4>, {OWN}>
  %wide = arith.extui %b : i8 to i32
  memref.store %wide, %row[%i] : memref<4xi32, strided<[1], offset: 4>, {OWN}>
  %step = arith.constant 100 : i8
  %next = arith.addi %b, %step : i8
  return %next : i8
}}
func.func @main(%n: i32, %x: f32) -> f32 {{
  %c0 = index.constant 0
  %c1 = arith.constant 1 : index
  %c4 = index.constant 4
  %m = memref.alloca() : memref<2x4xi32, {OWN}>
  %first = arith.trunci %n : i32 to i8
  %last = scf.for %i = %c0 to %c4 step %c1 iter_args(%b = %first) -> i8 {{
    %is_low = arith.cmpi slt, %b, %first : i8
    %chosen = scf.if %is_low -> i8 {{
      %half = arith.divsi %b, %first : i8
      scf.yield %half : i8
    }} else {{
      scf.yield %b : i8
    }}
    %next = func.call @bump(%m, %i, %chosen) : (memref<2x4xi32, {OWN}>, index, i8) -> i8
    scf.yield %next : i8
  }}
  %at = scf.while (%k = %c4) : (index) -> index {{
    %less = index.sub %k, %c1
    %more = index.cmp ugt(%less, %c1)
    scf.condition(%more) %less : index
  }} do {{
  ^bb0(%k: index):
    scf.yield %k : index
  }}
  %stored = memref.load %m[%c1, %at] : memref<2x4xi32, {OWN}>
  %table = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %item = tensor.extract %table[%at, %c0] : tensor<2x2xf32>
  %root = math.sqrt %x : f32
  %z = complex.create %root, %item : complex<f32>
  %w = complex.constant [0.5 : f32, 8.0 : f32] : complex<f32>
  %im = complex.im %z : complex<f32>
  %re = complex.re %w : complex<f32>
  %whole = arith.sitofp %stored : i32 to f32
  %five = vector.from_elements %root, %im, %re, %whole, %x : vector<5xf32>
  %squares = arith.mulf %five, %five : vector<5xf32>
  %sum = vector.reduction <add>, %squares : vector<5xf32> into f32
  %any = ub.poison : i8
  %is_negative = arith.cmpi slt, %last, %first : i8
  cf.cond_br %is_negative, ^negative(%last, %any : i8, i8), ^done(%sum : f32)
^negative(%byte: i8, %unused: i8):
  %offset = arith.sitofp %byte : i8 to f32
  %total = arith.addf %sum, %offset : f32
  cf.br ^done(%total : f32)
^done(%result: f32):
  return %result : f32
}}
}}
"""


def passes(dialects):
    return ",".join(f"convert-{dialect}-to-spirv" for dialect in dialects)


def dialects_in(text):
    return set(re.findall(r'"(\w+)\.[\w.]+"\(', transform(text, "--mlir-print-op-generic"))) - {"builtin"}


@pytest.mark.parametrize("seed", range(4))
def test_in_any_order_they_convert_all_and_keep_the_result(seed):
    converted = transform(EVERY_DIALECT, passes(random.Random(seed).sample(DIALECTS, len(DIALECTS))))
    assert dialects_in(converted) == {"spirv"}
    assert "conversion_cast" not in converted
    arguments = (3 + 40 * seed, 16.0)
    due = run(EVERY_DIALECT.replace(f", {OWN}", ""), *arguments, opt_level=0).results
    assert run(converted, *arguments, pipeline=BACK, opt_level=0).results == due


def test_each_alone_removes_its_dialect_and_upstream_reads_the_result():
    outputs = [transform(EVERY_DIALECT, passes([dialect])) for dialect in DIALECTS]
    for dialect, output in zip(DIALECTS, outputs, strict=True):
        with_it = {"scf": {"arith", "index", "memref", "func"}, "tensor": {"arith"}}.get(dialect, set())
        assert dialects_in(output) == {*DIALECTS, "spirv"} - {dialect, *with_it}
    upstream("mlir-opt-22", "--split-input-file", text="// -----\n".join(outputs))


def test_ahead_of_convert_gpu_to_spirv():
    body = """%x = memref.load %m[%i] : memref<2xf32>
        %j = index.add %i, %c4
        %n = arith.index_cast %j : index to i8
        %y = math.fpowi %x, %n : f32, i8
        %row = vector.broadcast %y : f32 to vector<6xf32>
        %z = vector.reduction <add>, %row : vector<6xf32> into f32
        memref.store %z, %m[%i] : memref<2xf32>"""
    pipeline = passes(["math", "index", "vector"])
    ir = program({"m": "memref<2xf32>"}, body, "bare", threads=2)
    done = run(ir, [2, -2], pipeline=f"gpu.module({pipeline}),spirv-cpu-pipeline", opt_level=0)
    assert done.args == [pytest.approx([96, -192])]


@pytest.mark.parametrize(
    ("body", "pipeline", "words"),
    [
        ("arith.addi %b, %b : i8", "convert-arith-to-spirv{emulate-lt-32-bit-scalar-types=0}", "is off"),
        ("arith.extsi %b : i8 to i64", "convert-arith-to-spirv", "Int64"),
        ("memref.load %m[] : memref<f32>", "convert-memref-to-spirv", "no SPIR-V storage class"),
        ("func.constant @f : (i8, memref<f32>) -> ()", "convert-func-to-spirv", "function pointers"),
    ],
)
def test_what_cannot_be_converted_stays_with_a_remark(body, pipeline, words):
    ir = EVERY_DIALECT.split("func.func")[0] + f"func.func @f(%b: i8, %m: memref<f32>) {{\n%r = {body}\nreturn\n}} }}"
    response = lower(ir, pipeline, emit=["mlir", "remarks"])
    assert response.mlir == transform(ir, "")
    assert words in response.remarks[0].message


def test_the_vulkan_runners_pipeline():
    fill = "func.func private @fillResource1DInt(memref<?xi32>, i32)"
    body = (
        "%x = memref.load %m[%i] : memref<2xi32>\n%y = arith.muli %x, %x : i32\nmemref.store %y, %m[%i] : memref<2xi32>"
    )
    call = """%any = memref.cast %m : memref<2xi32> to memref<?xi32>
      %seven = arith.constant 7 : i32
      func.call @fillResource1DInt(%any, %seven) : (memref<?xi32>, i32) -> ()
      gpu.launch_func"""
    ir = program({"m": "memref<2xi32>"}, body, "bare", blocks=2).replace("gpu.launch_func", call)
    ir = ir.replace("func.func @main", f"{fill}\nfunc.func @main")
    assert run(ir, [0, 0], pipeline="--test-vulkan-runner-pipeline=spirv-webgpu-prepare").args == [[49, 49]]
    assert "(memref<?xi32>, i32) -> ()" in fails(fill.replace(", i32", ""), "define-vulkan-fills").message
