// Edge detection with linalg: a convolution, a ReLU and a reduction
//
// RUN: mlir-opt %s --convert-linalg-to-loops --lower-affine --convert-scf-to-cf --convert-to-llvm \
// RUN:   --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main --entry-point-result=void | FileCheck %s

memref.global constant @image : memref<4x5xf32> = dense<[
  [0.0, 0.0, 9.0, 9.0, 0.0],
  [0.0, 0.0, 9.0, 9.0, 0.0],
  [0.0, 5.0, 5.0, 0.0, 0.0],
  [0.0, 5.0, 5.0, 0.0, 0.0]]>
memref.global constant @rising : memref<2x2xf32> = dense<[[-1.0, 1.0], [-1.0, 1.0]]>

func.func private @printMemrefF32(memref<*xf32>)

func.func @main() {
  %zero = arith.constant 0.0 : f32
  %image = memref.get_global @image : memref<4x5xf32>
  %filter = memref.get_global @rising : memref<2x2xf32>

  // A named op adds to its output, so that starts at zero.
  %edges = memref.alloca() : memref<3x4xf32>
  linalg.fill ins(%zero : f32) outs(%edges : memref<3x4xf32>)
  linalg.conv_2d ins(%image, %filter : memref<4x5xf32>, memref<2x2xf32>) outs(%edges : memref<3x4xf32>)

  // Keep the rising edges only, in place.
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      outs(%edges : memref<3x4xf32>) {
  ^bb0(%edge: f32):
    %kept = arith.maximumf %edge, %zero : f32
    linalg.yield %kept : f32
  }

  %columns = memref.alloca() : memref<4xf32>
  linalg.fill ins(%zero : f32) outs(%columns : memref<4xf32>)
  linalg.reduce { arith.addf } ins(%edges : memref<3x4xf32>) outs(%columns : memref<4xf32>) dimensions = [0]

  // CHECK: [15, 27, 0, 0]
  %result = memref.cast %columns : memref<4xf32> to memref<*xf32>
  call @printMemrefF32(%result) : (memref<*xf32>) -> ()
  return
}
