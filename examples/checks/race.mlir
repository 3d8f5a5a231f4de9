// Checks: a race that passes by luck
//
// This kernel has a bug. Run it with checks on, and the report names both threads and both lines.
// Without them it prints the right answer on the cpu device, where thread 0 happens to run first.
//
// RUN: mlir-opt %s --gpu-lower-to-nvvm-pipeline | mlir-runner -e main --entry-point-result=void | FileCheck %s
// XFAIL: checks

!slot = memref<1xindex, #gpu.address_space<workgroup>>

// Thread 0 works out a base, and each thread adds its own number to it.
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c63 = arith.constant 63 : index
  %c64 = arith.constant 64 : index
  %out = gpu.alloc host_shared () : memref<64xindex>
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c64, %ny = %c1, %nz = %c1) workgroup(%shared : !slot) {
    %is_first = arith.cmpi eq, %tx, %c0 : index
    scf.if %is_first {
      %thousand = arith.constant 1000 : index
      memref.store %thousand, %shared[%c0] : !slot
    }
    // The bug: a gpu.barrier belongs here.
    %base = memref.load %shared[%c0] : !slot
    %sum = arith.addi %base, %tx : index
    memref.store %sum, %out[%tx] : memref<64xindex>
    gpu.terminator
  }
  %last = memref.load %out[%c63] : memref<64xindex>
  // CHECK: 1063
  vector.print %last : index
  gpu.dealloc %out : memref<64xindex>
  return
}
