// A step of gradient descent, exported from JAX
//
// @descend is jax.jit(descend).lower(w, x, y).as_text() for this function; @main is added to call it.
//
//   def descend(w, x, y):
//       return w - 0.125 * jax.grad(lambda w: jnp.sum((x @ w - y) ** 2))(w)
//
// RUN: mlir-opt %s --stablehlo-legalize-to-linalg --one-shot-bufferize=bufferize-function-boundaries \
// RUN:   --buffer-deallocation-pipeline --convert-linalg-to-loops --convert-scf-to-cf --convert-to-llvm \
// RUN:   --reconcile-unrealized-casts | mlir-runner -e main --entry-point-result=void | FileCheck %s

func.func public @descend(%arg0: tensor<2xf32>, %arg1: tensor<3x2xf32>, %arg2: tensor<3xf32>) -> (tensor<2xf32> {jax.result_info = "result"}) {
  %0 = stablehlo.dot_general %arg1, %arg0, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<3x2xf32>, tensor<2xf32>) -> tensor<3xf32>
  %1 = stablehlo.subtract %0, %arg2 : tensor<3xf32>
  %cst = stablehlo.constant dense<2.000000e+00> : tensor<f32>
  %2 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<3xf32>
  %3 = stablehlo.multiply %2, %1 : tensor<3xf32>
  %cst_0 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
  %4 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<3xf32>
  %5 = stablehlo.multiply %4, %3 : tensor<3xf32>
  %6 = stablehlo.dot_general %5, %arg1, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT] : (tensor<3xf32>, tensor<3x2xf32>) -> tensor<2xf32>
  %cst_1 = stablehlo.constant dense<1.250000e-01> : tensor<f32>
  %7 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<2xf32>
  %8 = stablehlo.multiply %7, %6 : tensor<2xf32>
  %9 = stablehlo.subtract %arg0, %8 : tensor<2xf32>
  return %9 : tensor<2xf32>
}

func.func @main() {
  %w = arith.constant dense<1.0> : tensor<2xf32>
  %x = arith.constant dense<[[1.0, 0.0], [0.0, 2.0], [1.0, 1.0]]> : tensor<3x2xf32>
  %y = arith.constant dense<[2.0, 1.0, 3.0]> : tensor<3xf32>
  %next = call @descend(%w, %x, %y) : (tensor<2xf32>, tensor<3x2xf32>, tensor<3xf32>) -> tensor<2xf32>

  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %all = vector.transfer_read %next[%c0], %zero : tensor<2xf32>, vector<2xf32>
  // CHECK: ( 1.5, 0.75 )
  vector.print %all : vector<2xf32>
  return
}
