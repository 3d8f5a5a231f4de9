// A linalg.matmul on the GPU
//
// The two parallel loops of the product become the grid, and its reduction stays a loop in the kernel.
//
// RUN: mlir-opt %s --convert-linalg-to-parallel-loops --gpu-map-parallel-loops --convert-parallel-loops-to-gpu \
// RUN:   --gpu-lower-to-nvvm-pipeline \
// RUN:   | mlir-runner -e main --entry-point-result=void | FileCheck %s

memref.global constant @a : memref<2x3xf32> = dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]>
memref.global constant @b : memref<3x2xf32> = dense<[[7.0, 8.0], [9.0, 10.0], [11.0, 12.0]]>

func.func private @printMemrefF32(memref<*xf32>)

func.func @main() {
  // Memory that both the host and the GPU can reach.
  %a = gpu.alloc host_shared () : memref<2x3xf32>
  %b = gpu.alloc host_shared () : memref<3x2xf32>
  %c = gpu.alloc host_shared () : memref<2x2xf32>
  %a_values = memref.get_global @a : memref<2x3xf32>
  %b_values = memref.get_global @b : memref<3x2xf32>
  memref.copy %a_values, %a : memref<2x3xf32> to memref<2x3xf32>
  memref.copy %b_values, %b : memref<3x2xf32> to memref<3x2xf32>

  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<2x2xf32>)
  linalg.matmul ins(%a, %b : memref<2x3xf32>, memref<3x2xf32>) outs(%c : memref<2x2xf32>)

  // CHECK: [58, 64]
  // CHECK: [139, 154]
  %result = memref.cast %c : memref<2x2xf32> to memref<*xf32>
  call @printMemrefF32(%result) : (memref<*xf32>) -> ()
  gpu.dealloc %a : memref<2x3xf32>
  gpu.dealloc %b : memref<3x2xf32>
  gpu.dealloc %c : memref<2x2xf32>
  return
}
