"""Producers write straight into their destination, and pipelines that lower before they bufferize are explained."""

import pytest

from support import fails, lower, run, transform

BUFFERIZE = (
    "eliminate-empty-tensors{decompose},"
    "one-shot-bufferize{bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map}"
)
T2, T4, T6 = (f"tensor<{size}xi32>" for size in (2, 4, 6))

CONCAT_AND_PAD = f"""func.func @main(%x: {T2}) -> {T6} {{
  %zero = arith.constant 0 : i32
  %a = arith.addi %x, %x : {T2}
  %b = arith.muli %x, %x : {T2}
  %both = tensor.concat dim(0) %a, %b : ({T2}, {T2}) -> {T4}
  %r = tensor.pad %both low[1] high[1] {{ ^bb0(%i: index): tensor.yield %zero : i32 }} : {T4} to {T6}
  return %r : {T6}
}}"""

TILES = f"""func.func @main(%x: {T2}) -> {T4} {{
  %room = tensor.empty() : {T4}
  %r = scf.forall (%i) = (0) to (4) step (2) shared_outs(%out = %room) -> {T4} {{
    %int = arith.index_cast %i : index to i32
    %tile = tensor.empty() : {T2}
    %sum = linalg.map ins(%x : {T2}) outs(%tile : {T2}) (%in: i32, %old: i32) {{
      %is_first = arith.cmpi ult, %int, %in : i32
      %y = scf.if %is_first -> i32 {{
        %s = arith.addi %in, %int : i32
        scf.yield %s : i32
      }} else {{
        scf.yield %int : i32
      }}
      linalg.yield %y : i32
    }}
    scf.forall.in_parallel {{ tensor.parallel_insert_slice %sum into %out[%i][2][1] : {T2} into {T4} }}
  }}
  return %r : {T4}
}}"""

INTO_BUFFER = f"""func.func @main(%x: {T2}) -> memref<2xi32> {{
  %a = arith.addi %x, %x : {T2}
  %m = memref.alloc() : memref<2xi32>
  bufferization.materialize_in_destination %a in restrict writable %m : ({T2}, memref<2xi32>) -> ()
  return %m : memref<2xi32>
}}"""

OLD_CONTENTS_READ = f"""func.func @main(%x: {T2}) -> ({T4}, i32) {{
  %c0 = arith.constant 0 : index
  %both = tensor.concat dim(0) %x, %x : ({T2}, {T2}) -> {T4}
  %a = arith.addi %x, %x : {T2}
  %old = tensor.extract %both[%c0] : {T4}
  %r = tensor.insert_slice %a into %both[0][2][1] : {T2} into {T4}
  return %r, %old : {T4}, i32
}}"""


@pytest.mark.parametrize(
    ("ir", "result"), [(CONCAT_AND_PAD, [0, 6, 10, 9, 25, 0]), (TILES, [3, 5, 5, 7]), (INTO_BUFFER, [6, 10])]
)
def test_one_buffer_and_no_copy(ir, result):
    text = transform(ir, BUFFERIZE)
    assert (text.count("memref.alloc"), text.count("memref.copy")) == (1, 0)
    assert run(ir, [3, 5]).results == [result]


def test_the_destination_keeps_its_contents_until_they_are_read():
    assert run(OLD_CONTENTS_READ, [3, 5]).results == [[6, 10, 3, 5], 3]


def test_empty_tensor_to_alloc_tensor():
    text = transform(TILES, "empty-tensor-to-alloc-tensor")
    assert (text.count("tensor.empty"), text.count("bufferization.alloc_tensor")) == (0, 2)


@pytest.mark.parametrize("ir", [CONCAT_AND_PAD, TILES])
@pytest.mark.parametrize(
    "pipeline", ["convert-to-llvm", "convert-linalg-to-loops,convert-scf-to-cf,convert-arith-to-llvm,convert-to-llvm"]
)
def test_lowering_ahead_of_bufferization_suggests_a_pipeline_that_works(ir, pipeline):
    error = fails(ir, pipeline)
    assert error.code == "not_lowered"
    assert error.hint.startswith("add one-shot-bufferize{bufferize-function-boundaries")
    lower(ir, error.suggested_pipeline)
