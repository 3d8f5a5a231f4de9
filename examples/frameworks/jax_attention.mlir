// Attention, exported from JAX and fused
//
// @attention is jax.jit(attention).lower(q, k, v).as_text() for this function; @main is added to call it.
//
//   def attention(q, k, v):
//       scores = q @ k.T / 8
//       weights = jnp.exp(scores - scores.max(axis=1, keepdims=True))
//       return (weights / weights.sum(axis=1, keepdims=True)) @ v
//
// RUN: mlir-opt %s --stablehlo-legalize-to-linalg --one-shot-bufferize=bufferize-function-boundaries \
// RUN:   --buffer-deallocation-pipeline --convert-linalg-to-loops --convert-scf-to-cf --convert-to-llvm \
// RUN:   --reconcile-unrealized-casts | mlir-runner -e main --entry-point-result=void | FileCheck %s

func.func public @attention(%arg0: tensor<128x64xf32>, %arg1: tensor<128x64xf32>, %arg2: tensor<128x64xf32>) -> (tensor<128x64xf32> {jax.result_info = "result"}) {
  %0 = stablehlo.transpose %arg1, dims = [1, 0] : (tensor<128x64xf32>) -> tensor<64x128xf32>
  %1 = stablehlo.dot_general %arg0, %0, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<128x64xf32>, tensor<64x128xf32>) -> tensor<128x128xf32>
  %cst = stablehlo.constant dense<8.000000e+00> : tensor<f32>
  %2 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<128x128xf32>
  %3 = stablehlo.divide %1, %2 : tensor<128x128xf32>
  %cst_0 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %4 = stablehlo.reduce(%3 init: %cst_0) applies stablehlo.maximum across dimensions = [1] : (tensor<128x128xf32>, tensor<f32>) -> tensor<128xf32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0] : (tensor<128xf32>) -> tensor<128x1xf32>
  %6 = stablehlo.broadcast_in_dim %5, dims = [0, 1] : (tensor<128x1xf32>) -> tensor<128x128xf32>
  %7 = stablehlo.subtract %3, %6 : tensor<128x128xf32>
  %8 = stablehlo.exponential %7 : tensor<128x128xf32>
  %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %9 = stablehlo.reduce(%8 init: %cst_1) applies stablehlo.add across dimensions = [1] : (tensor<128x128xf32>, tensor<f32>) -> tensor<128xf32>
  %10 = stablehlo.broadcast_in_dim %9, dims = [0] : (tensor<128xf32>) -> tensor<128x1xf32>
  %11 = stablehlo.broadcast_in_dim %10, dims = [0, 1] : (tensor<128x1xf32>) -> tensor<128x128xf32>
  %12 = stablehlo.divide %8, %11 : tensor<128x128xf32>
  %13 = stablehlo.dot_general %12, %arg2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<128x128xf32>, tensor<128x64xf32>) -> tensor<128x64xf32>
  return %13 : tensor<128x64xf32>
}

func.func @main() {
  %ones = arith.constant dense<1.0> : tensor<128x64xf32>
  %rows = stablehlo.iota dim = 0 : tensor<128x64xf32>
  %mixed = call @attention(%ones, %ones, %rows)
      : (tensor<128x64xf32>, tensor<128x64xf32>, tensor<128x64xf32>) -> tensor<128x64xf32>

  // Equal scores give the mean of the rows.
  %c0 = arith.constant 0 : index
  %first = tensor.extract %mixed[%c0, %c0] : tensor<128x64xf32>
  // CHECK: 63.5
  vector.print %first : f32
  return
}
