"""Old programs on tensors run, and upgrade to text that upstream reads."""

import pytest

from support import lower, run, upstream

OF_2020 = """
func @main() -> (tensor<2x2xf32>, f32, index) {
  %c1 = constant 1 : index
  %c2 = constant 2 : index
  %one = constant 1.0 : f32
  %five = constant 5.0 : f32
  %ramp = dynamic_tensor_from_elements %c2 {
  ^bb0(%i: index, %j: index):
    %sum = addi %i, %j : index
    %int = index_cast %sum : index to i32
    %x = sitofp %int : i32 to f32
    yield %x : f32
  } : tensor<?x2xf32>
  %rows = dim %ramp, 0 : tensor<?x2xf32>
  %square = tensor_cast %ramp : tensor<?x2xf32> to tensor<2x2xf32>
  %pair = tensor_from_elements(%one, %five) : tensor<2xf32>
  %row = linalg.tensor_reshape %pair [affine_map<(i, j) -> (i, j)>] : tensor<2xf32> into tensor<1x2xf32>
  %mixed = subtensor_insert %row into %square[0][1][1] : tensor<1x2xf32> into tensor<2x2xf32>
  %ones = splat %one : tensor<2x2xf32>
  %total = addf %mixed, %ones : tensor<2x2xf32>
  %buffer = alloc() : memref<2x2xf32>
  tensor_store %total, %buffer : memref<2x2xf32>
  %loaded = tensor_load %buffer : memref<2x2xf32>
  tensor_store %ones, %buffer : memref<2x2xf32>
  %last = subtensor %loaded[1, 0][1, 2][1, 1] : tensor<2x2xf32> to tensor<2xf32>
  %corner = extract_element %last[%c1] : tensor<2xf32>
  return %loaded, %corner, %rows : tensor<2x2xf32>, f32, index
}
"""

OF_2022 = """
func.func @main(%x: tensor<?xi32>) -> (tensor<2x2xf32>, i32) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %seven = arith.constant 7 : i32
  %padded = linalg.pad_tensor %x low[0] high[1] {
  ^bb0(%i: index):
    linalg.yield %seven : i32
  } : tensor<?xi32> to tensor<?xi32>
  %rows = linalg.tensor_expand_shape %padded [[0, 1]] : tensor<?xi32> into tensor<?x2xi32>
  %flat = linalg.tensor_collapse_shape %rows [[0, 1]] : tensor<?x2xi32> into tensor<?xi32>
  %ints = linalg.init_tensor [2, 2] : tensor<2x2xi32>
  %tiles = tensor.pack %flat inner_dims_pos = [0] inner_tiles = [2] into %ints : tensor<?xi32> -> tensor<2x2xi32>
  %room = linalg.init_tensor [2, 2] : tensor<2x2xf32>
  %twice = linalg.elemwise_binary {fun = #linalg.binary_fn<add>} ins(%tiles, %seven : tensor<2x2xi32>, i32)
    outs(%room : tensor<2x2xf32>) -> tensor<2x2xf32>
  %zeros = linalg.fill(%zero, %room) : f32, tensor<2x2xf32> -> tensor<2x2xf32>
  %gram = linalg.matmul_transpose_b ins(%twice, %twice : tensor<2x2xf32>, tensor<2x2xf32>)
    outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
  %buffer = bufferization.to_memref %flat : memref<?xi32>
  %copy = memref.clone %buffer : memref<?xi32> to memref<?xi32>
  %back = bufferization.to_tensor %copy restrict : memref<?xi32>
  %first = tensor.extract %back[%c0] : tensor<?xi32>
  return %gram, %first : tensor<2x2xf32>, i32
}
"""

PROGRAMS = [(OF_2020, [], [[[2, 6], [2, 3]], 3, 2]), (OF_2022, [[1, 2, 3]], [[[145, 206], [206, 296]], 1])]
OLD_PIPELINE = (
    "func.func(linalg-bufferize,tensor-bufferize),func-bufferize,func.func(finalizing-bufferize),"
    "convert-bufferization-to-memref,convert-linalg-to-loops,convert-scf-to-std,convert-std-to-llvm"
)


@pytest.mark.parametrize("pipeline", ["auto", OLD_PIPELINE, "one-shot-bufferize{allow-return-allocs},auto"])
@pytest.mark.parametrize(("ir", "args", "results"), PROGRAMS, ids=["2020", "2022"])
def test_runs(ir, args, results, pipeline):
    assert run(ir, *args, pipeline=pipeline).results == results


@pytest.mark.parametrize("ir", [OF_2020, OF_2022], ids=["2020", "2022"])
def test_upgrades(ir):
    assert "func.func @main" in upstream("mlir-opt-22", text=lower(ir, "", emit=["upgraded"]).upgraded)
