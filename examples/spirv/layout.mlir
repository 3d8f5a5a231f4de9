// SPIR-V: a struct's offsets hold byte for byte, so a scalar fits behind a vector of three
//
// RUN: mlir-opt %s --convert-spirv-to-llvm --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main --entry-point-result=void | FileCheck %s

!words = !spirv.array<4 x f32, stride=4>
!particle = !spirv.struct<(vector<3xf32> [0], f32 [12])>

func.func @main() {
  %start = spirv.Constant dense<[1.0, 2.0, 3.0, 50.0]> : tensor<4xf32> : !words
  %words = spirv.Variable init(%start) : !spirv.ptr<!words, Function>
  %view = spirv.Bitcast %words : !spirv.ptr<!words, Function> to !spirv.ptr<!particle, Function>
  %particle = spirv.Load "Function" %view : !particle

  // CHECK: ( 1, 2, 3 )
  %position = spirv.CompositeExtract %particle[0 : i32] : !particle
  vector.print %position : vector<3xf32>

  // LLVM would put this member at byte 16.
  // CHECK: 50
  %mass = spirv.CompositeExtract %particle[1 : i32] : !particle
  vector.print %mass : f32
  return
}
