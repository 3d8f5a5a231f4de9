// Sum of squares
//
// A loop over a memref of any length. Call @sum_of_squares with a list of your own, or run @main.
//
// RUN: mlir-opt %s --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main --entry-point-result=void | FileCheck %s

func.func @sum_of_squares(%values: memref<?xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %length = memref.dim %values, %c0 : memref<?xf32>
  %sum = scf.for %i = %c0 to %length step %c1 iter_args(%partial = %zero) -> f32 {
    %x = memref.load %values[%i] : memref<?xf32>
    %square = arith.mulf %x, %x : f32
    %next = arith.addf %partial, %square : f32
    scf.yield %next : f32
  }
  return %sum : f32
}

memref.global "private" constant @sides : memref<3xf32> = dense<[3.0, 4.0, 12.0]>

func.func @main() {
  %sides = memref.get_global @sides : memref<3xf32>
  %values = memref.cast %sides : memref<3xf32> to memref<?xf32>
  %sum = call @sum_of_squares(%values) : (memref<?xf32>) -> f32
  // CHECK: 169
  vector.print %sum : f32
  return
}
