// A dense layer on tensors
//
// relu(x * weights + bias). Tensors are values: nothing here says where they are stored, or what is copied.
//
// RUN: mlir-opt %s --convert-elementwise-to-linalg --one-shot-bufferize=bufferize-function-boundaries \
// RUN:   --buffer-deallocation-pipeline --convert-linalg-to-loops --convert-scf-to-cf --convert-to-llvm \
// RUN:   --reconcile-unrealized-casts | mlir-runner -e main --entry-point-result=void | FileCheck %s

func.func @layer(%x: tensor<2x3xf32>, %weights: tensor<3x2xf32>, %bias: tensor<2xf32>) -> tensor<2x2xf32> {
  %empty = tensor.empty() : tensor<2x2xf32>
  %start = linalg.broadcast ins(%bias : tensor<2xf32>) outs(%empty : tensor<2x2xf32>) dimensions = [0]
  %sum = linalg.matmul ins(%x, %weights : tensor<2x3xf32>, tensor<3x2xf32>)
                       outs(%start : tensor<2x2xf32>) -> tensor<2x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x2xf32>
  %relu = arith.maximumf %sum, %zeros : tensor<2x2xf32>
  return %relu : tensor<2x2xf32>
}

func.func @main() {
  %x = arith.constant dense<[[1.0, 2.0, 3.0], [-1.0, 0.0, 1.0]]> : tensor<2x3xf32>
  %weights = arith.constant dense<[[1.0, -1.0], [0.5, 0.0], [2.0, -2.0]]> : tensor<3x2xf32>
  %bias = arith.constant dense<[0.5, 4.0]> : tensor<2xf32>
  %y = call @layer(%x, %weights, %bias) : (tensor<2x3xf32>, tensor<3x2xf32>, tensor<2xf32>) -> tensor<2x2xf32>

  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %all = vector.transfer_read %y[%c0, %c0], %zero : tensor<2x2xf32>, vector<2x2xf32>
  // CHECK: ( ( 8.5, 0 ), ( 1.5, 3 ) )
  vector.print %all : vector<2x2xf32>
  return
}
