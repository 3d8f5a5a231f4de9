// Views share their buffer
//
// Every second column of a matrix, transposed, is copied out with no loop in the source.
//
// RUN: mlir-opt %s --expand-strided-metadata --lower-affine --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main --entry-point-result=void | FileCheck %s

!columns = memref<2x2xi32, strided<[4, 2], offset: 1>>
!flipped = memref<2x2xi32, strided<[2, 4], offset: 1>>

memref.global "private" constant @matrix : memref<2x4xi32> = dense<[[1, 2, 3, 4], [5, 6, 7, 8]]>
func.func private @printMemrefI32(memref<*xi32>)

func.func @main() {
  %matrix = memref.get_global @matrix : memref<2x4xi32>
  %columns = memref.subview %matrix[0, 1] [2, 2] [1, 2] : memref<2x4xi32> to !columns
  %flipped = memref.transpose %columns (i, j) -> (j, i) : !columns to !flipped
  %copy = memref.alloca() : memref<2x2xi32>
  memref.copy %flipped, %copy : !flipped to memref<2x2xi32>
  %any = memref.cast %copy : memref<2x2xi32> to memref<*xi32>
  // CHECK: 2, 6
  // CHECK-NEXT: 4, 8
  call @printMemrefI32(%any) : (memref<*xi32>) -> ()
  return
}
