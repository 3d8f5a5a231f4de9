// SPIR-V: a GPU kernel on bytes, for a target that has only 32-bit integers
//
// RUN: mlir-opt %s --spirv-cpu-pipeline | mlir-runner -e main --entry-point-result=void | FileCheck %s
//
// The target has no Int8, so four bytes share a word and the arithmetic is done in 32 bits. The results are still
// those of i8. To read the shader, use the pipeline convert-gpu-to-spirv,spirv-lower-abi-attrs,spirv-update-vce.

module attributes {
  gpu.container_module,
  spirv.target_env = #spirv.target_env<#spirv.vce<v1.3, [Shader], []>, #spirv.resource_limits<>>
} {
  gpu.module @kernels {
    // Doubles each byte, which wraps around, and takes the signed remainder by 7.
    gpu.func @scramble(%bytes: memref<4xi8>) kernel
        attributes {spirv.entry_point_abi = #spirv.entry_point_abi<workgroup_size = [4, 1, 1]>} {
      %i = gpu.global_id x
      %seven = arith.constant 7 : i8
      %byte = memref.load %bytes[%i] : memref<4xi8>
      %twice = arith.addi %byte, %byte : i8
      %rest = arith.remsi %twice, %seven : i8
      memref.store %rest, %bytes[%i] : memref<4xi8>
      gpu.return
    }
  }

  memref.global "private" @data : memref<4xi8> = dense<[5, -5, 67, -98]>

  func.func @main() {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %bytes = memref.get_global @data : memref<4xi8>
    gpu.launch_func @kernels::@scramble blocks in (%c1, %c1, %c1) threads in (%c4, %c1, %c1)
        args(%bytes : memref<4xi8>)
    %all = vector.load %bytes[%c0] : memref<4xi8>, vector<4xi8>
    // CHECK: ( 3, -3, -3, 4 )
    vector.print %all : vector<4xi8>
    return
  }
}
