"""Accesses reach the same elements once their views are folded into them."""

from support import run, transform

BASE = "memref<4x6xi32>"
GRID = [[10 * row + column for column in range(6)] for row in range(4)]
WINDOW = "memref<3x4xi32, strided<[6, 1], offset: ?>>"
COLUMN = "memref<2xi32, strided<[?], offset: ?>>"
ROW = "memref<3xi32, strided<[1], offset: ?>>"

VIEWS = f"""
func.func @main(%m: {BASE}, %d: memref<?x?xi32>, %one: index, %two: index, %seven: index)
    -> (i32, i32, i32, i32, vector<2xi32>, vector<2xi32>, vector<2xi32>) {{
  %window = memref.subview %m[%one, 2] [3, 4] [1, 1] : {BASE} to {WINDOW}
  %column = memref.subview %window[0, %one] [2, 1] [%two, 1] : {WINDOW} to {COLUMN}
  %row = memref.subview %window[%one, 1] [1, 3] [1, 1] : {WINDOW} to {ROW}
  %flat = memref.collapse_shape %d [[0, 1]] : memref<?x?xi32> into memref<?xi32>
  %cube = memref.expand_shape %m [[0], [1, 2]] output_shape [4, 2, 3] : {BASE} into memref<4x2x3xi32>
  %line = memref.collapse_shape %m [[0, 1]] : {BASE} into memref<24xi32>
  %a = memref.load %column[%one] : {COLUMN}
  %b = memref.load %flat[%seven] : memref<?xi32>
  %c = memref.load %cube[%two, %one, %two] : memref<4x2x3xi32>
  %e = affine.load %line[%seven + 4] : memref<24xi32>
  %v = vector.load %row[%one] : {ROW}, vector<2xi32>
  %w = vector.transfer_read %row[%one], %a {{in_bounds = [true]}} : {ROW}, vector<2xi32>
  %x = vector.transfer_read %window[%one, %two], %a
    {{in_bounds = [true], permutation_map = affine_map<(i, j) -> (i)>}} : {WINDOW}, vector<2xi32>
  affine.for %i = 0 to 2 {{
    affine.store %b, %column[%i] : {COLUMN}
  }}
  vector.transfer_write %x, %row[%one] {{in_bounds = [true]}} : vector<2xi32>, {ROW}
  return %a, %b, %c, %e, %v, %w, %x : i32, i32, i32, i32, vector<2xi32>, vector<2xi32>, vector<2xi32>
}}"""


def test_every_view_goes_and_the_results_stay():
    after = transform(VIEWS, "fold-memref-alias-ops")
    assert "subview" not in after and "_shape" not in after
    before, folded = (run(ir, GRID, GRID, 1, 2, 7) for ir in (VIEWS, after))
    assert (folded.results, folded.args) == (before.results, before.args)


def test_a_transfer_that_may_leave_its_view_keeps_it():
    ir = f"""
    func.func @f(%m: {BASE}, %i: index, %pad: i32) -> vector<4xi32> {{
      %row = memref.subview %m[%i, 1] [1, 3] [1, 1] : {BASE} to {ROW}
      %v = vector.transfer_read %row[%i], %pad : {ROW}, vector<4xi32>
      return %v : vector<4xi32>
    }}"""
    assert transform(ir, "fold-memref-alias-ops") == transform(ir, "")
