// Keep the positive numbers, four at a time, with masks
//
// RUN: mlir-opt %s --convert-scf-to-cf --convert-vector-to-llvm --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main --entry-point-result=void | FileCheck %s

memref.global constant @numbers : memref<10xi32> = dense<[3, -1, 4, -1, -5, 9, 2, -6, 5, -3]>

func.func @main() {
  %0 = arith.constant 0 : index
  %4 = arith.constant 4 : index
  %10 = arith.constant 10 : index
  %zeros = arith.constant dense<0> : vector<4xi32>
  %numbers = memref.get_global @numbers : memref<10xi32>
  %kept = memref.alloca() : memref<10xi32>

  %total = scf.for %i = %0 to %10 step %4 iter_args(%count = %0) -> index {
    // On the last trip only two lanes are left, and the mask keeps the load inside the memref.
    %left = arith.subi %10, %i : index
    %inside = vector.create_mask %left : vector<4xi1>
    %chunk = vector.maskedload %numbers[%i], %inside, %zeros
      : memref<10xi32>, vector<4xi1>, vector<4xi32> into vector<4xi32>

    %positive = arith.cmpi sgt, %chunk, %zeros : vector<4xi32>
    vector.compressstore %kept[%count], %positive, %chunk : memref<10xi32>, vector<4xi1>, vector<4xi32>

    %ones = arith.index_castui %positive : vector<4xi1> to vector<4xindex>
    %next = vector.reduction <add>, %ones, %count : vector<4xindex> into index
    scf.yield %next : index
  }

  // CHECK: ( 3, 4, 9, 2, 5, 0, 0, 0 )
  %pad = arith.constant 0 : i32
  %filled = vector.create_mask %total : vector<8xi1>
  %result = vector.transfer_read %kept[%0], %pad, %filled : memref<10xi32>, vector<8xi32>
  vector.print %result : vector<8xi32>
  return
}
