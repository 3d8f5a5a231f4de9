// A dot product in the MLIR of early 2020
//
// No current mlir-opt reads this: the std and loop dialects are gone, and so are both passes.
// It runs as it is, with a warning for each old spelling. Upgrade it to see today's.
//
// RUN: mlir-opt %s -convert-loop-to-std -convert-std-to-llvm | mlir-runner -e main --entry-point-result=void | FileCheck %s

func @print_f32(f32)
func @print_newline()

func @dot(%a: memref<?xf32, offset: ?, strides: [?]>, %b: memref<?xf32, offset: ?, strides: [?]>) -> f32 {
  %c0 = constant 0 : index
  %c1 = constant 1 : index
  %zero = constant 0.0 : f32
  %n = dim %a, 0 : memref<?xf32, offset: ?, strides: [?]>
  %sum = loop.for %i = %c0 to %n step %c1 iter_args(%so_far = %zero) -> (f32) {
    %x = load %a[%i] : memref<?xf32, offset: ?, strides: [?]>
    %y = load %b[%i] : memref<?xf32, offset: ?, strides: [?]>
    %product = mulf %x, %y : f32
    %next = addf %so_far, %product : f32
    loop.yield %next : f32
  }
  return %sum : f32
}

func @main() {
  %c0 = constant 0 : index
  %c1 = constant 1 : index
  %c2 = constant 2 : index
  %c4 = constant 4 : index
  %c8 = constant 8 : index
  %numbers = alloc() : memref<8xf32>
  loop.for %i = %c0 to %c8 step %c1 {
    %whole = index_cast %i : index to i32
    %x = sitofp %whole : i32 to f32
    store %x, %numbers[%i] : memref<8xf32>
  }
  %evens = subview %numbers[%c0][%c4][%c2] : memref<8xf32> to memref<?xf32, offset: ?, strides: [?]>
  %odds = subview %numbers[%c1][%c4][%c2] : memref<8xf32> to memref<?xf32, offset: ?, strides: [?]>
  %result = call @dot(%evens, %odds)
    : (memref<?xf32, offset: ?, strides: [?]>, memref<?xf32, offset: ?, strides: [?]>) -> f32

  // 0*1 + 2*3 + 4*5 + 6*7
  // CHECK: 68
  call @print_f32(%result) : (f32) -> ()
  call @print_newline() : () -> ()
  dealloc %numbers : memref<8xf32>
  return
}
