// A classifier on 8-bit integers, in TOSA
//
// The product is summed in 32 bits. Each of the two inputs then gets the class with the highest score.
//
// RUN: mlir-opt %s --tosa-to-linalg-named --tosa-to-linalg --tosa-to-tensor --tosa-to-arith \
// RUN:   --one-shot-bufferize=bufferize-function-boundaries --buffer-deallocation-pipeline \
// RUN:   --convert-linalg-to-loops --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main --entry-point-result=void | FileCheck %s

func.func @classify(%x: tensor<1x2x2xi8>) -> tensor<1x2xi32> {
  %weights = "tosa.const"() <{values = dense<[[[100, -50, 10], [-80, 90, 20]]]> : tensor<1x2x3xi8>}> : () -> tensor<1x2x3xi8>
  %bias = "tosa.const"() <{values = dense<[[[0, 0, 500]]]> : tensor<1x1x3xi32>}> : () -> tensor<1x1x3xi32>
  %zero_point = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %product = tosa.matmul %x, %weights, %zero_point, %zero_point
      : (tensor<1x2x2xi8>, tensor<1x2x3xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x2x3xi32>
  %scores = tosa.add %product, %bias : (tensor<1x2x3xi32>, tensor<1x1x3xi32>) -> tensor<1x2x3xi32>
  %classes = tosa.argmax %scores {axis = 2 : i32} : (tensor<1x2x3xi32>) -> tensor<1x2xi32>
  return %classes : tensor<1x2xi32>
}

func.func @main() {
  %x = arith.constant dense<[[[-20, 100], [10, 10]]]> : tensor<1x2x2xi8>
  %classes = call @classify(%x) : (tensor<1x2x2xi8>) -> tensor<1x2xi32>

  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %all = vector.transfer_read %classes[%c0, %c0], %zero : tensor<1x2xi32>, vector<2xi32>
  // CHECK: ( 1, 2 )
  vector.print %all : vector<2xi32>
  return
}
