import re

import jax
import numpy as np
import pytest

from support import fails, lower, run, run_arrays, transform

SOFTMAX = """func.func @main(%x: tensor<64x200xf32>) -> tensor<64x200xf32> {
  %half = arith.constant dense<0.5> : tensor<64x200xf32>
  %scaled = arith.divf %x, %half : tensor<64x200xf32>
  %empty = tensor.empty() : tensor<64x200xf32>
  %r = linalg.softmax dimension(1) ins(%scaled : tensor<64x200xf32>) outs(%empty : tensor<64x200xf32>)
    -> tensor<64x200xf32>
  return %r : tensor<64x200xf32>
}"""

LAYER = """func.func @main(%x: tensor<32x64xf32>, %w: tensor<48x64xf32>, %b: tensor<48xf32>) -> tensor<32x6x8xf32> {
  %zero = arith.constant dense<0.0> : tensor<32x48xf32>
  %e = tensor.empty() : tensor<64x48xf32>
  %t = linalg.transpose ins(%w : tensor<48x64xf32>) outs(%e : tensor<64x48xf32>) permutation = [1, 0]
  %p = linalg.matmul ins(%x, %t : tensor<32x64xf32>, tensor<64x48xf32>) outs(%zero : tensor<32x48xf32>)
    -> tensor<32x48xf32>
  %bias = linalg.broadcast ins(%b : tensor<48xf32>) outs(%zero : tensor<32x48xf32>) dimensions = [0]
  %s = arith.addf %p, %bias : tensor<32x48xf32>
  %heads = tensor.expand_shape %s [[0], [1, 2]] output_shape [32, 6, 8] : tensor<32x48xf32> into tensor<32x6x8xf32>
  %r = math.absf %heads : tensor<32x6x8xf32>
  return %r : tensor<32x6x8xf32>
}"""


def passes(ir, **fields):
    return lower(ir, **fields).pipeline


def test_a_softmax_and_its_producer_are_one_kernel():
    fused = transform(SOFTMAX, "form-kernels")
    assert fused.count('"fused.kernel"') == 1
    assert transform(fused, "") == fused
    x = np.random.default_rng(0).standard_normal((64, 200)).astype(np.float32)
    powers = np.exp(2 * x.astype(float))
    np.testing.assert_allclose(run_arrays(fused, x)[0], powers / powers.sum(1, keepdims=True), rtol=1e-5)


def test_a_scaled_softmax_of_huge_numbers_is_finite_under_relaxed_math():
    x = np.random.default_rng(0).standard_normal((64, 200)).astype(np.float32) * 1e30
    (result,) = run_arrays(SOFTMAX.replace("divf", "mulf").replace("0.5", "0.3"), x, math="relaxed")
    assert np.array_equal(result, x == x.max(1, keepdims=True))


def test_a_layer_is_one_kernel_through_a_transpose_and_a_reshape():
    assert transform(LAYER, "form-kernels").count('"fused.kernel"') == 1
    x, w, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32) for shape in ((32, 64), (48, 64), 48))
    assert np.array_equal(run_arrays(LAYER, x, w, b)[0], abs(x @ w.T + b).reshape(32, 6, 8))
    remarks = lower(LAYER, emit=["remarks"]).remarks
    assert {(each.kind, each.line) for each in remarks} == {("fused", 5), ("fused", 8), ("tiled", 5)}


def test_small_programs_and_opt_level_0_get_plain_loops():
    assert "form-kernels" in passes(SOFTMAX)
    assert "kernels" not in passes(SOFTMAX.replace("64x200", "4x20"))
    assert "kernels" not in passes(SOFTMAX, target={"opt_level": 0})


@pytest.mark.parametrize("fusion", ["form-kernels", "linalg-fuse-elementwise-ops"])
def test_a_read_does_not_move_past_a_store_to_its_memory(fusion):
    ir = """func.func @main(%m: memref<4xi32>) -> tensor<4xi32> {
      %t = bufferization.to_tensor %m restrict : memref<4xi32> to tensor<4xi32>
      %twice = arith.addi %t, %t : tensor<4xi32>
      %c0 = arith.constant 0 : index
      %big = arith.constant 100 : i32
      memref.store %big, %m[%c0] : memref<4xi32>
      %r = arith.muli %twice, %twice : tensor<4xi32>
      return %r : tensor<4xi32>
    }"""
    assert run(ir, [1, 2, 3, 4], pipeline=f"convert-elementwise-to-linalg,{fusion},auto").results == [[4, 16, 36, 64]]


def test_a_read_does_not_move_past_an_update_that_would_then_copy():
    ir = """func.func @main(%n: index, %v: f32) -> (tensor<?xf32>, tensor<?xf32>) {
      %t = tensor.splat %v[%n] : tensor<?xf32>
      %c0 = arith.constant 0 : index
      %w = arith.addf %v, %v : f32
      %u = tensor.insert %w into %t[%c0] : tensor<?xf32>
      %a = math.sqrt %u : tensor<?xf32>
      %updated = tensor.insert %v into %u[%c0] : tensor<?xf32>
      %b = math.absf %a : tensor<?xf32>
      return %b, %updated : tensor<?xf32>, tensor<?xf32>
    }"""
    response = lower(ir, emit=["remarks"], execute={"args": [2, 8.0]})
    assert response.execution.results[0][0] == 4
    assert "copied" not in {each.kind for each in response.remarks}


def test_elementwise_fusion_takes_a_chain_and_keeps_a_shared_producer():
    ir = """func.func @main(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
      %a = math.absf %x : tensor<?xf32>
      %b = arith.negf %a : tensor<?xf32>
      %c = arith.mulf %b, %a : tensor<?xf32>
      %d = arith.addf %c, %b : tensor<?xf32>
      return %a, %d : tensor<?xf32>, tensor<?xf32>
    }"""
    fused = transform(ir, "convert-elementwise-to-linalg,linalg-fuse-elementwise-ops")
    assert fused.count("linalg.generic") == 2
    assert run(fused, [-2, 3]).results == [[2, 3], [-6, -12]]


def test_a_kernel_that_reads_no_such_array_is_refused():
    broken = re.sub(r"arrays = \[array<i64: 0", "arrays = [array<i64: 99", transform(SOFTMAX, "form-kernels"))
    assert "has no array 99" in fails(broken).message


def test_an_update_of_a_writable_tensor_reaches_its_memref():
    ir = """func.func @main(%m: memref<?xf32>, %a: tensor<?xf32>) -> memref<?xf32> {
      %t = bufferization.to_tensor %m restrict writable : memref<?xf32> to tensor<?xf32>
      %r = linalg.add ins(%a, %a : tensor<?xf32>, tensor<?xf32>) outs(%t : tensor<?xf32>) -> tensor<?xf32>
      return %m : memref<?xf32>
    }"""
    assert run(ir, [0.0, 0.0], [1.0, 2.0]).results == [[2.0, 4.0]]
    store = "bufferization.materialize_in_destination %r in writable %m : (tensor<?xf32>, memref<?xf32>) -> ()"
    assert "fused.kernel" in transform(ir.replace("return", f"{store}\nreturn"), "form-kernels")


def test_a_function_that_a_gpu_kernel_calls_keeps_its_loops():
    buffer = "memref<256x256xf32>"
    ir = f"""func.func @inner(%a: {buffer}, %c: {buffer}) {{
      linalg.matmul ins(%a, %a : {buffer}, {buffer}) outs(%c : {buffer})
      %t = bufferization.to_tensor %a restrict : {buffer} to tensor<256x256xf32>
      %r = math.exp %t : tensor<256x256xf32>
      bufferization.materialize_in_destination %r in writable %c : (tensor<256x256xf32>, {buffer}) -> ()
      return
    }}
    func.func @outer(%a: {buffer}, %c: {buffer}) {{
      call @inner(%a, %c) : ({buffer}, {buffer}) -> ()
      return
    }}
    func.func @main(%a: {buffer}, %c: {buffer}, %n: index) {{
      gpu.launch blocks(%x, %y, %z) in (%p = %n, %q = %n, %r = %n) threads(%u, %v, %w) in (%s = %n, %t = %n, %o = %n) {{
        func.call @outer(%a, %c) : ({buffer}, {buffer}) -> ()
        gpu.terminator
      }}
      return
    }}"""
    assert "__kernel" not in transform(ir, "form-kernels,one-shot-bufferize,lower-kernels")
    assert "__kernel" in transform(ir.replace("func.call", "//"), "form-kernels,one-shot-bufferize,lower-kernels")


def test_symbolic_shapes_fuse_as_fixed_ones_do():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, n"), np.float32)
    ir = jax.export.export(jax.jit(jax.nn.softmax))(shape).mlir_module()
    assert transform(ir, "stablehlo-legalize-to-linalg,form-kernels").count('"fused.kernel"') == 1
    x = np.random.default_rng(0).standard_normal((3, 45), np.float32)
    np.testing.assert_allclose(run_arrays(ir, x)[0], jax.nn.softmax(x), rtol=1e-5)
