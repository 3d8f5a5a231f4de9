// A matmul that a schedule tiles and vectorises
//
// RUN: mlir-opt %s --transform-interpreter --test-transform-dialect-erase-schedule \
// RUN:     --one-shot-bufferize="bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map" \
// RUN:     --convert-linalg-to-loops --convert-vector-to-scf --expand-strided-metadata --lower-affine \
// RUN:     --convert-scf-to-cf --convert-vector-to-llvm --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main --entry-point-result=void | FileCheck %s

!matrix = tensor<256x256xf32>

func.func @matmul(%a: !matrix, %b: !matrix, %c: !matrix) -> !matrix {
  %product = linalg.matmul ins(%a, %b : !matrix, !matrix) outs(%c : !matrix) -> !matrix
  return %product : !matrix
}

func.func @main() {
  %a = tensor.generate {
  ^bb0(%i: index, %j: index):
    %sum = arith.addi %i, %j : index
    %whole = arith.index_cast %sum : index to i32
    %element = arith.sitofp %whole : i32 to f32
    tensor.yield %element : f32
  } : !matrix
  %half = arith.constant 0.5 : f32
  %zero = arith.constant 0.0 : f32
  %b = tensor.splat %half : !matrix
  %c = tensor.splat %zero : !matrix
  %product = func.call @matmul(%a, %b, %c) : (!matrix, !matrix, !matrix) -> !matrix
  %last = arith.constant 255 : index
  %corner = tensor.extract %product[%last, %last] : !matrix
  // CHECK: 48960
  vector.print %corner : f32
  return
}

!op = !transform.any_op

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %matmul = transform.structured.match ops{["linalg.matmul"]} in %root : (!op) -> !op

    // A 4 x 16 tile of the result fits in the registers. The strip of %b that it reads stays in the cache.
    %tile, %loops:3 = transform.structured.tile_using_for %matmul tile_sizes [4, 16, 1] interchange = [1, 0, 2]
        : (!op) -> (!op, !op, !op, !op)
    %function = transform.get_parent_op %tile {isolated_from_above} : (!op) -> !op
    %vectorized = transform.structured.vectorize_children_and_apply_patterns %function : (!op) -> !op

    // Keep the tile in registers while the innermost loop runs.
    %hoisted = transform.structured.hoist_redundant_vector_transfers %vectorized : (!op) -> !op
    transform.apply_patterns to %hoisted {
      transform.apply_patterns.vector.lower_contraction lowering_strategy = "outerproduct"
      transform.apply_patterns.canonicalization
    } : !op
    transform.yield
  }
}
