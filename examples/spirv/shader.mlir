// SPIR-V: a compute shader that sums each workgroup's values in shared memory
//
// RUN: mlir-opt %s --lower-host-to-llvm | mlir-runner -e main --entry-point-result=void | FileCheck %s
//
// The shader also runs with no host code: set execute.entry to "sum", execute.workgroups to [2], and execute.args to
// [[1, 2, 3, 4, 5, 6, 7, 8], [0, 0]].

!buffer = !spirv.ptr<!spirv.struct<(!spirv.rtarray<i32, stride=4> [0])>, StorageBuffer>
!element = !spirv.ptr<i32, StorageBuffer>
!id = !spirv.ptr<vector<3xi32>, Input>

spirv.module @shader Logical GLSL450 {
  spirv.GlobalVariable @values bind(0, 0) : !buffer
  spirv.GlobalVariable @sums bind(0, 1) : !buffer
  spirv.GlobalVariable @total : !spirv.ptr<i32, Workgroup>
  spirv.GlobalVariable @global_id built_in("GlobalInvocationId") : !id
  spirv.GlobalVariable @group_id built_in("WorkgroupId") : !id
  spirv.GlobalVariable @index built_in("LocalInvocationIndex") : !spirv.ptr<i32, Input>

  spirv.func @sum() "None" {
    %zero = spirv.Constant 0 : i32
    %total = spirv.mlir.addressof @total : !spirv.ptr<i32, Workgroup>
    %index_address = spirv.mlir.addressof @index : !spirv.ptr<i32, Input>
    %index = spirv.Load "Input" %index_address : i32
    %leads = spirv.IEqual %index, %zero : i32

    // The first invocation clears the total, and the others wait for that.
    spirv.mlir.selection {
      spirv.BranchConditional %leads, ^clear, ^merge
    ^clear:
      spirv.Store "Workgroup" %total, %zero : i32
      spirv.Branch ^merge
    ^merge:
      spirv.mlir.merge
    }
    spirv.ControlBarrier <Workgroup>, <Workgroup>, <AcquireRelease|WorkgroupMemory>

    %global_address = spirv.mlir.addressof @global_id : !id
    %global = spirv.Load "Input" %global_address : vector<3xi32>
    %i = spirv.CompositeExtract %global[0 : i32] : vector<3xi32>
    %values = spirv.mlir.addressof @values : !buffer
    %mine = spirv.AccessChain %values[%zero, %i] : !buffer, i32, i32 -> !element
    %value = spirv.Load "StorageBuffer" %mine : i32
    %before = spirv.AtomicIAdd <Workgroup> <None> %total, %value : !spirv.ptr<i32, Workgroup>
    spirv.ControlBarrier <Workgroup>, <Workgroup>, <AcquireRelease|WorkgroupMemory>

    spirv.BranchConditional %leads, ^write, ^end
  ^write:
    %group_address = spirv.mlir.addressof @group_id : !id
    %group = spirv.Load "Input" %group_address : vector<3xi32>
    %g = spirv.CompositeExtract %group[0 : i32] : vector<3xi32>
    %sums = spirv.mlir.addressof @sums : !buffer
    %ours = spirv.AccessChain %sums[%zero, %g] : !buffer, i32, i32 -> !element
    %sum = spirv.Load "Workgroup" %total : i32
    spirv.Store "StorageBuffer" %ours, %sum : i32
    spirv.Branch ^end
  ^end:
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @sum, @global_id, @group_id, @index
  spirv.ExecutionMode @sum "LocalSize", 4, 1, 1
}

memref.global "private" constant @numbers : memref<8xi32> = dense<[1, 2, 3, 4, 5, 6, 7, 8]>
func.func private @printMemrefI32(memref<*xi32>)

func.func @main() {
  %one = arith.constant 1 : index
  %two = arith.constant 2 : index
  %values = memref.get_global @numbers : memref<8xi32>
  %sums = memref.alloca() : memref<2xi32>
  spirv.mlir.dispatch @shader::@sum[%two, %one, %one](%values, %sums : memref<8xi32>, memref<2xi32>)
  // CHECK: [10, 26]
  %unranked = memref.cast %sums : memref<2xi32> to memref<*xi32>
  call @printMemrefI32(%unranked) : (memref<*xi32>) -> ()
  return
}
