// Matrix product with affine loops
//
// RUN: mlir-opt %s --lower-affine --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main --entry-point-result=void | FileCheck %s

func.func @matmul(%a: memref<2x3xf32>, %b: memref<3x2xf32>) -> memref<2x2xf32> {
  %zero = arith.constant 0.0 : f32
  %c = memref.alloc() : memref<2x2xf32>
  affine.for %i = 0 to 2 {
    affine.for %j = 0 to 2 {
      %sum = affine.for %k = 0 to 3 iter_args(%partial = %zero) -> f32 {
        %x = affine.load %a[%i, %k] : memref<2x3xf32>
        %y = affine.load %b[%k, %j] : memref<3x2xf32>
        %next = math.fma %x, %y, %partial : f32
        affine.yield %next : f32
      }
      affine.store %sum, %c[%i, %j] : memref<2x2xf32>
    }
  }
  return %c : memref<2x2xf32>
}

memref.global "private" constant @a : memref<2x3xf32> = dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]>
memref.global "private" constant @b : memref<3x2xf32> = dense<[[7.0, 8.0], [9.0, 10.0], [11.0, 12.0]]>
func.func private @printMemrefF32(memref<*xf32>)

func.func @main() {
  %a = memref.get_global @a : memref<2x3xf32>
  %b = memref.get_global @b : memref<3x2xf32>
  %c = call @matmul(%a, %b) : (memref<2x3xf32>, memref<3x2xf32>) -> memref<2x2xf32>
  %any = memref.cast %c : memref<2x2xf32> to memref<*xf32>
  // CHECK: 58, 64
  // CHECK-NEXT: 139, 154
  call @printMemrefF32(%any) : (memref<*xf32>) -> ()
  memref.dealloc %c : memref<2x2xf32>
  return
}
