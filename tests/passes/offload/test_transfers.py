"""Where buffers live. The checks warn of host memory in a kernel, of device memory on the host, and of leaks."""

import re

import numpy as np

from passes.offload.offloading import PASSES, integers, offloaded, said
from support import encoded, lower

TYPES = """!row = tensor<8xf32>
"""
INDICES = "\n".join(f"%c{number} = arith.constant {number} : index" for number in (0, 1, 3, 8))


def test_data_stays_on_the_device_across_loops_and_calls_and_equal_kernels_are_one():
    ir = f"""{TYPES}
    func.func private @step(%x: !row, %y: !row) -> !row {{
      %r = arith.addf %x, %y : !row
      return %r : !row
    }}
    func.func @main(%x: !row) -> (!row, !row, !row) {{
      {INDICES}
      %r:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %x, %b = %x) -> (!row, !row) {{
        %next = func.call @step(%a, %b) : (!row, !row) -> !row
        scf.yield %b, %next : !row, !row
      }}
      %last = arith.addf %r#0, %r#1 : !row
      return %last, %r#1, %last : !row, !row, !row
    }}"""
    x = integers(8)
    results, _ = offloaded(ir, x)
    assert np.array_equal(results, [8 * x, 5 * x, 8 * x])
    text = lower(ir, PASSES, emit=["mlir"]).mlir
    assert text.count("gpu.func") == 1
    assert len(re.findall(r"memref\.alloc\b", text)) == 3  # the results
    assert len(re.findall(r"gpu\.memcpy %\w+, %arg0\b", text[text.index("@main") :])) == 1


def test_a_host_loop_gets_its_buffers_once_and_says_so():
    ir = f"""{TYPES} func.func @main(%x: !row) -> (!row, f32) {{
      %twice = arith.addf %x, %x : !row
      {INDICES}
      %reversed = scf.for %i = %c0 to %c8 step %c1 iter_args(%t = %twice) -> !row {{
        %from = affine.apply affine_map<(i) -> (7 - i)>(%i)
        %one = tensor.extract %x[%from] : !row
        %other = tensor.extract %t[%i] : !row
        %sum = arith.addf %one, %other : f32
        %next = tensor.insert %sum into %t[%i] : !row
        scf.yield %next : !row
      }}
      %square = arith.mulf %reversed, %reversed : !row
      %third = tensor.extract %square[%c3] : !row
      %r = tensor.insert %third into %square[%c0] : !row
      return %r, %third : !row, f32
    }}"""
    x = integers(8)
    response = lower(ir, emit=["remarks"], execute={"args": [x.tolist()], "checks": True}, target={"offload": "gpu"})
    squares = ((2 * x + x[::-1]) ** 2).tolist()
    assert response.execution.results == [[squares[3], *squares[1:]], squares[3]]
    assert not response.diagnostics
    assert [each.line for each in said(response, "not_offloaded")] == [10, 11, 13, 17, 18]
    text = lower(ir, PASSES, emit=["mlir"]).mlir
    assert "gpu." not in re.search(r"scf\.for.*?}", text, re.DOTALL)[0]


def test_the_programs_own_memrefs_and_model_state_stay_on_the_host():
    ir = f"""{TYPES}
    ml_program.global private mutable @total(dense<1.0> : !row) : !row
    func.func @main(%m: memref<8xf32>, %alias: memref<8xf32>) -> !row {{
      {INDICES}
      %x = bufferization.to_tensor %m : memref<8xf32> to !row
      %old = ml_program.global_load @total : !row
      %sum = arith.addf %old, %x : !row
      ml_program.global_store @total = %sum : !row
      bufferization.materialize_in_destination %sum in writable %m : (!row, memref<8xf32>) -> ()
      %nine = arith.constant 9.0 : f32
      memref.store %nine, %m[%c0] : memref<8xf32>
      %y = bufferization.to_tensor %m restrict : memref<8xf32> to !row
      %new = ml_program.global_load @total : !row
      %r = arith.mulf %y, %new : !row
      return %r : !row
    }}"""
    x = integers(8)
    (result,), response = offloaded(ir, x, x)
    assert np.array_equal(result, np.float32([9, *(x[1:] + 1)]) * (x + 1))
    assert len(said(response, "offloaded")) == 2


def test_a_public_function_that_is_also_called_and_a_private_entry_take_host_memory():
    ir = f"""{TYPES}
    func.func @twice(%x: !row) -> !row {{
      %r = arith.addf %x, %x : !row
      return %r : !row
    }}
    func.func private @main(%x: !row) -> (!row, !row) {{
      %square = arith.mulf %x, %x : !row
      %r = call @twice(%square) : (!row) -> !row
      return %r, %x : !row, !row
    }}"""
    x = integers(8)
    assert np.array_equal(offloaded(ir, x)[0], [2 * x * x, x])


def test_slices_of_arguments_with_any_layout_and_a_parallel_loop():
    ir = """!all = tensor<4x600xindex>
    func.func @main(%x: !all, %n: index) -> (tensor<6x602xindex>, !all) {
      %padded = tensor.pad %x low[1, 2] high[1, 0] {
        ^bb0(%i: index, %j: index):
        tensor.yield %n : index
      } : !all to tensor<6x602xindex>
      %r = scf.forall (%i) in (600) shared_outs(%out = %x) -> !all {
        %column = tensor.extract_slice %x[0, %i] [4, 1] [1, 1] : !all to tensor<4xindex>
        %twice = arith.addi %column, %column : tensor<4xindex>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %twice into %out[0, %i] [4, 1] [1, 1] : tensor<4xindex> into !all
        }
      }
      return %padded, %r : tensor<6x602xindex>, !all
    }"""
    x = integers(4, 600, dtype=int)
    pipeline = "convert-tensor-to-linalg,one-shot-bufferize{bufferize-function-boundaries},auto"
    response = lower(ir, pipeline, execute={"args": [x.tolist(), 7]}, target={"offload": "gpu"})
    assert response.execution.results == [np.pad(x, [(1, 1), (2, 0)], constant_values=7).tolist(), (2 * x).tolist()]
    assert response.execution.kernel_ms


def test_the_default_goes_by_the_device_and_the_pipeline_replays():
    ir = f"{TYPES} func.func @main(%x: !row) -> !row {{\n %r = arith.negf %x : !row\n return %r : !row\n}}"
    assert "offload-kernels" not in lower(ir, execute={"args": [encoded(integers(8))]}).pipeline
    first = lower(ir, target={"offload": "gpu", "opt_level": 0})
    assert "mgpuLaunchKernel" in first.llvm_ir
    assert lower(ir, first.pipeline, target={"offload": "gpu", "opt_level": 0}).llvm_ir == first.llvm_ir
