// What is copied, and why
//
// The loop updates its tensor in place. The insert after it must copy, since the old tensor is printed later.
// `lowerdeck lower --emit remarks` says so, with both lines.
//
// RUN: mlir-opt %s --one-shot-bufferize --buffer-deallocation-pipeline --convert-scf-to-cf --convert-to-llvm \
// RUN:   --reconcile-unrealized-casts | mlir-runner -e main --entry-point-result=void | FileCheck %s

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %none = arith.constant -1 : i32

  %empty = tensor.empty() : tensor<4xi32>
  %squares = scf.for %i = %c0 to %c4 step %c1 iter_args(%so_far = %empty) -> tensor<4xi32> {
    %n = arith.index_cast %i : index to i32
    %square = arith.muli %n, %n : i32
    %next = tensor.insert %square into %so_far[%i] : tensor<4xi32>
    scf.yield %next : tensor<4xi32>
  }
  %changed = tensor.insert %none into %squares[%c1] : tensor<4xi32>

  %old = vector.transfer_read %squares[%c0], %none : tensor<4xi32>, vector<4xi32>
  %new = vector.transfer_read %changed[%c0], %none : tensor<4xi32>, vector<4xi32>
  // CHECK: ( 0, 1, 4, 9 )
  vector.print %old : vector<4xi32>
  // CHECK: ( 0, -1, 4, 9 )
  vector.print %new : vector<4xi32>
  return
}
