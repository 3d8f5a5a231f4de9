// A matmul in vector tiles that overhang the matrices
//
// RUN: mlir-opt %s --convert-vector-to-scf --lower-affine --convert-scf-to-cf --convert-vector-to-llvm \
// RUN:   --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main --entry-point-result=void | FileCheck %s

memref.global constant @a : memref<3x3xf32> = dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]>
memref.global constant @b : memref<3x5xf32> = dense<[
  [1.0, 0.0, 0.0, 1.0, 2.0],
  [0.0, 1.0, 0.0, 1.0, 2.0],
  [0.0, 0.0, 1.0, 1.0, 2.0]
]>

#matmul = {
  indexing_maps = [
    affine_map<(m, n, k) -> (m, k)>,
    affine_map<(m, n, k) -> (k, n)>,
    affine_map<(m, n, k) -> (m, n)>
  ],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @main() {
  %a = memref.get_global @a : memref<3x3xf32>
  %b = memref.get_global @b : memref<3x5xf32>
  %c = memref.alloca() : memref<3x5xf32>
  %pad = arith.constant 0.0 : f32
  %zeros = arith.constant dense<0.0> : vector<2x4xf32>

  // No size is a multiple of its tile. Past the edge, a read gives the padding and a write does nothing.
  affine.for %m = 0 to 3 step 2 {
    affine.for %n = 0 to 5 step 4 {
      %tile = affine.for %k = 0 to 3 step 2 iter_args(%sum = %zeros) -> vector<2x4xf32> {
        %x = vector.transfer_read %a[%m, %k], %pad : memref<3x3xf32>, vector<2x2xf32>
        %y = vector.transfer_read %b[%k, %n], %pad : memref<3x5xf32>, vector<2x4xf32>
        %next = vector.contract #matmul %x, %y, %sum : vector<2x2xf32>, vector<2x4xf32> into vector<2x4xf32>
        affine.yield %next : vector<2x4xf32>
      }
      vector.transfer_write %tile, %c[%m, %n] : vector<2x4xf32>, memref<3x5xf32>
    }
  }

  // CHECK: ( ( 1, 2, 3, 6, 12 ), ( 4, 5, 6, 15, 30 ), ( 7, 8, 9, 24, 48 ) )
  %0 = arith.constant 0 : index
  %product = vector.transfer_read %c[%0, %0], %pad : memref<3x5xf32>, vector<3x5xf32>
  vector.print %product : vector<3x5xf32>
  return
}
