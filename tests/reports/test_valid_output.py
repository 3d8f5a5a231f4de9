"""A pass that makes an operand constant leaves IR that still verifies."""

import pytest

from support import run, transform

GUARDED = """
func.func private @count(%go: i1, %step: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %trips = scf.if %go -> index {
    STEP
    %sum = scf.parallel (%i) = (%c0) to (%c9) step (%used) init (%c0) -> index {
      scf.reduce(%c1 : index) {
      ^bb0(%a: index, %b: index):
        %both = arith.addi %a, %b : index
        scf.reduce.return %both : index
      }
    }
    scf.yield %sum : index
  } else {
    scf.yield %c0 : index
  }
  return %trips : index
}
func.func @main(%never: i1) -> (index, index) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %always = arith.constant true
  %none = call @count(%never, %c0) : (i1, index) -> index
  %some = call @count(%always, %c4) : (i1, index) -> index
  return %none, %some : index, index
}"""


@pytest.mark.parametrize(
    "pipeline",
    [
        'inline{default-pipeline=""}',
        "inline{default-pipeline=cse}",
        'inline{default-pipeline=""},lower-affine',
        'inline{default-pipeline=""},affine-expand-index-ops',
        "inline",
    ],
)
@pytest.mark.parametrize("by_affine", [False, True])
def test_a_step_of_zero_in_a_loop_that_never_runs(pipeline, by_affine):
    ir = GUARDED.replace("STEP", "%used = affine.linearize_index [%c0, %step] by (2, 8) : index" if by_affine else "")
    ir = ir if by_affine else ir.replace("%used", "%step")
    assert run(transform(ir, pipeline), False).results == [0, 3]


def test_a_subview_at_the_variable_of_an_affine_loop():
    ir = """func.func @main(%grid: memref<3x2xi32>) {
      affine.for %i = 0 to 3 {
        %row = memref.subview %grid[%i, 0] [1, 2] [1, 1] : memref<3x2xi32> to memref<2xi32, strided<[1], offset: ?>>
        %number = arith.index_cast %i : index to i32
        affine.store %number, %row[1] : memref<2xi32, strided<[1], offset: ?>>
      }
      return
    }"""
    assert run(transform(ir, "expand-strided-metadata"), [[7, 7]] * 3).args == [[[7, 0], [7, 1], [7, 2]]]


def test_the_size_of_an_expanded_view_stays_an_affine_symbol():
    ir = """func.func @main(%grid: memref<2x4xi32>, %n: index) {
      %c0 = arith.constant 0 : index
      affine.for %i = 0 to 2 {
        %row = memref.subview %grid[%i, 0] [1, %n] [1, 1] : memref<2x4xi32> to memref<?xi32, strided<[1], offset: ?>>
        %size = memref.dim %row, %c0 : memref<?xi32, strided<[1], offset: ?>>
        affine.for %j = 0 to %size {
          %number = arith.index_cast %j : index to i32
          affine.store %number, %row[%j] : memref<?xi32, strided<[1], offset: ?>>
        }
      }
      return
    }"""
    assert run(transform(ir, "expand-strided-metadata"), [[7] * 4] * 2, 3).args[0] == [[0, 1, 2, 7]] * 2
