// GPU: a matrix product in tiles, with shared memory and barriers
//
// RUN: mlir-opt %s --gpu-lower-to-nvvm-pipeline | mlir-runner -e main --entry-point-result=void | FileCheck %s

!matrix = memref<?x?xf32>
!tile = memref<16x16xf32, #gpu.address_space<workgroup>>

module attributes {gpu.container_module} {
  gpu.module @kernels {
    // Each block of 16 x 16 threads computes one tile of c.
    gpu.func @matmul(%a: !matrix, %b: !matrix, %c: !matrix, %n: index)
        workgroup(%a_tile: !tile, %b_tile: !tile) kernel {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c16 = arith.constant 16 : index
      %zero = arith.constant 0.0 : f32
      %x = gpu.thread_id x
      %y = gpu.thread_id y
      %column = gpu.global_id x
      %row = gpu.global_id y
      %total = scf.for %start = %c0 to %n step %c16 iter_args(%so_far = %zero) -> f32 {
        // Each thread fetches one element of each tile ...
        %a_column = arith.addi %start, %x : index
        %b_row = arith.addi %start, %y : index
        %a_element = memref.load %a[%row, %a_column] : !matrix
        %b_element = memref.load %b[%b_row, %column] : !matrix
        memref.store %a_element, %a_tile[%y, %x] : !tile
        memref.store %b_element, %b_tile[%y, %x] : !tile
        gpu.barrier
        // ... and then uses 32 that the block has fetched.
        %sum = scf.for %k = %c0 to %c16 step %c1 iter_args(%partial = %so_far) -> f32 {
          %left = memref.load %a_tile[%y, %k] : !tile
          %right = memref.load %b_tile[%k, %x] : !tile
          %product = arith.mulf %left, %right : f32
          %next = arith.addf %partial, %product : f32
          scf.yield %next : f32
        }
        // No thread may overwrite the tiles while another still reads them.
        gpu.barrier
        scf.yield %sum : f32
      }
      memref.store %total, %c[%row, %column] : !matrix
      gpu.return
    }
  }

  // The matrices are square, and their size is a multiple of 16.
  func.func @matmul(%a: !matrix, %b: !matrix, %c: !matrix) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c16 = arith.constant 16 : index
    %n = memref.dim %a, %c0 : !matrix
    %tiles = arith.divui %n, %c16 : index
    %device_a = gpu.alloc(%n, %n) : !matrix
    %device_b = gpu.alloc(%n, %n) : !matrix
    %device_c = gpu.alloc(%n, %n) : !matrix
    gpu.memcpy %device_a, %a : !matrix, !matrix
    gpu.memcpy %device_b, %b : !matrix, !matrix
    gpu.launch_func @kernels::@matmul blocks in (%tiles, %tiles, %c1) threads in (%c16, %c16, %c1)
        args(%device_a : !matrix, %device_b : !matrix, %device_c : !matrix, %n : index)
    gpu.memcpy %c, %device_c : !matrix, !matrix
    gpu.dealloc %device_a : !matrix
    gpu.dealloc %device_b : !matrix
    gpu.dealloc %device_c : !matrix
    return
  }

  // With a[i][j] = i + j, element [i][j] of its square is 32 i j + 496 (i + j) + 10416.
  func.func @main() {
    %n = arith.constant 32 : index
    %a = memref.alloc(%n, %n) : !matrix
    %c = memref.alloc(%n, %n) : !matrix
    affine.for %i = 0 to 32 {
      affine.for %j = 0 to 32 {
        %sum = arith.addi %i, %j : index
        %integer = arith.index_cast %sum : index to i32
        %element = arith.sitofp %integer : i32 to f32
        affine.store %element, %a[%i, %j] : !matrix
      }
    }
    call @matmul(%a, %a, %c) : (!matrix, !matrix, !matrix) -> ()
    %first = affine.load %c[0, 0] : !matrix
    %other = affine.load %c[31, 2] : !matrix
    // CHECK: 10416
    vector.print %first : f32
    // CHECK-NEXT: 28768
    vector.print %other : f32
    memref.dealloc %a : !matrix
    memref.dealloc %c : !matrix
    return
  }
}
