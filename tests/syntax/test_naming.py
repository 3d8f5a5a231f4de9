"""Values are printed under upstream's names."""

import re

import pytest

from support import transform, upstream

PROGRAM = """
ml_program.global private @"2 odd/é"(dense<1> : tensor<2xi32>) : tensor<2xi32>
func.func @f(%n: index, %t: tensor<4xf32>, %s: tensor<f32>, %x: i8) {
  %a = arith.constant -42 : i32
  %b = arith.constant true
  %c = arith.constant 1.0 : f32
  %d = arith.constant 1.0 : f32
  %e = index.constant 3
  %g = ml_program.global_load_const @"2 odd/é" : tensor<2xi32>
  scf.for %i = %n to %n step %n {
    %inner = arith.constant 1.0 : f32
    %sum = arith.addi %i, %i : index
  }
  %m = memref.alloc() : memref<2x2xf32>
  %parts:6 = memref.extract_strided_metadata %m : memref<2x2xf32> -> memref<f32>, index, index, index, index, index
  %lo, %hi = arith.mului_extended %x, %x : i8
  %mapped = linalg.map ins(%t, %t : tensor<4xf32>, tensor<4xf32>) outs(%t : tensor<4xf32>) (%p: f32, %q: f32, %o: f32) {
    linalg.yield %q : f32
  }
  %r:2 = linalg.reduce ins(%t, %t : tensor<4xf32>, tensor<4xf32>) outs(%s, %s : tensor<f32>, tensor<f32>)
      dimensions = [0] (%p: f32, %q: f32, %u: f32, %v: f32) {
    linalg.yield %p, %q : f32, f32
  }
  %id = gpu.thread_id y
  %one = spirv.Constant 1 : i32
  %row = spirv.Constant dense<1.0> : vector<2xf32>
  %size = shape.const_size 2
  cf.br ^next(%n : index)
^next(%k: index):
  %pair:2 = scf.execute_region -> (index, index) { scf.yield %k, %k : index, index }
  return
}
func.func @g(%y: f32) {
  %c = arith.constant 1.0 : f32
  %z = arith.addf %y, %c : f32
  return
}
"""


def names(text):
    return re.findall(r"%[\w$.#-]+", text)


def test_names():
    assert names(transform(PROGRAM, ""))[4:9] == ["%c-42_i32", "%true", "%cst", "%cst_0", "%idx3"]


@pytest.mark.parametrize("flags", [[], ["--mlir-print-op-generic"]])
def test_upstream_gives_the_same(flags):
    assert names(transform(PROGRAM, " ".join(flags))) == names(upstream("mlir-opt-22", *flags, text=PROGRAM))
