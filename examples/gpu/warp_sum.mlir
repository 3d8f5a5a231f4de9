// GPU: three ways for threads to add up their numbers
//
// RUN: mlir-opt %s --gpu-lower-to-nvvm-pipeline | mlir-runner -e main --entry-point-result=void | FileCheck %s

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0 : i32
  %counter = gpu.alloc() : memref<1xi32>
  gpu.memset %counter, %zero : memref<1xi32>, i32

  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %c64, %ny = %c1, %nz = %c1) {
    %one = arith.constant 1 : i32
    %five = arith.constant 5 : i32
    %width = arith.constant 32 : i32
    %mine = arith.index_cast %tx : index to i32

    // The 32 lanes of a warp swap sums with partners 1, 2, 4, 8 and 16 lanes away.
    %of_warp = scf.for %round = %zero to %five step %one iter_args(%sum = %mine) -> i32 : i32 {
      %distance = arith.shli %one, %round : i32
      %theirs, %valid = gpu.shuffle xor %sum, %distance, %width : i32
      %next = arith.addi %sum, %theirs : i32
      scf.yield %next : i32
    }

    // One op does it for the whole block.
    %of_block = gpu.all_reduce add %mine uniform {} : (i32) -> i32

    // An atomic update works across blocks too.
    %before = memref.atomic_rmw addi %mine, %counter[%c0] : (i32, memref<1xi32>) -> i32
    gpu.barrier
    %counted = memref.load %counter[%c0] : memref<1xi32>

    %is_first = arith.cmpi eq, %tx, %c0 : index
    scf.if %is_first {
      // CHECK: warp 496, block 2016, counter 2016
      gpu.printf "warp %d, block %d, counter %d\n", %of_warp, %of_block, %counted : i32, i32, i32
    }
    gpu.terminator
  }
  gpu.dealloc %counter : memref<1xi32>
  return
}
