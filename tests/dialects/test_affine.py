import pytest

from support import assert_round_trips, fails, needs

HEAD = "func.func @f(%a: i32, %x: f32, %n: index, %m: memref<?x4xf32>, %cell: memref<index>) {"

EVERY_FORM = """
  %0 = affine.apply affine_map<(d0)[s0] -> (-d0 + s0 * 2 - (d0 floordiv 3) mod 5)>(%n)[%n]
  %1 = affine.min affine_map<(d0) -> (d0 ceildiv 2, 4)>(%n) {user.note}
  %2 = affine.max affine_map<()[s0] -> (s0, -4)>()[%n]
  %3:3 = affine.delinearize_index %n into (%n, 4) : index, index, index
  %4 = affine.linearize_index disjoint [%3#0, %3#1] by (2, %n) : index
  affine.for %i = -3 to %n step 2 {
    %c0 = arith.constant 0 : index
    %rows = memref.dim %m, %c0 : memref<?x4xf32>
    %twice = arith.addi %rows, %n : index
    affine.for %j = max affine_map<(d0) -> (d0, 0)>(%i) to min affine_map<()[s0] -> (s0, 8)>()[%twice] {
      %v = affine.load %m[%i + symbol(%n), %j mod 4] : memref<?x4xf32>
      affine.store %v, %m[%j * 2 - 1, 0] {user.note} : memref<?x4xf32>
      affine.prefetch %m[%i, %j], write, locality<2>, data : memref<?x4xf32>
    } {user.note}
  }
  %5 = affine.load %cell[] : memref<index>
  %6 = affine.for %i = 0 to 4 iter_args(%u = %x) -> f32 { affine.yield %u : f32 }
  affine.if affine_set<(d0)[s0] : (d0 - s0 >= 0, d0 mod 2 == 0)>(%n)[%5] {}
  %7 = affine.if affine_set<() : (1 >= 0)>() -> i32 { affine.yield %a : i32 } else { affine.yield %a : i32 }
  affine.parallel (%i, %j) = (0, max(%n, 1)) to (min(symbol(%n), 8), %0) step (2, 1) {}
  %8:2 = affine.parallel (%i) = (0) to (4) reduce ("addf", "muli") -> (f32, i32) { affine.yield %x, %a : f32, i32 }
"""

LOADED_IN_A_LOOP = "affine.for %i = 0 to 4 { %k = affine.load %cell[] : memref<index>\n"

# Each is one or more lines, the line that is blamed, and part of the message.
INVALID = [
    ("%r = affine.apply affine_map<(d0) -> (d0, d0)>(%n)", 1, "one result"),
    ("%r = affine.apply affine_map<(d0)[s0] -> (d0)>(%n)", 1, "1 dimension and 1 symbol"),
    ("affine.for %i = 0 to 4 step 0 {}", 1, "must be positive"),
    ("affine.for %i = 0 to 4 step %n {}", 1, "is a number"),
    ("affine.for %i = 0 to affine_map<() -> (1, 2)>() {}", 1, "'min'"),
    ("affine.for %i = 0 to 4 {\naffine.for %j = 0 to %i {} }", 2, "%i as an affine symbol"),
    ("affine.for %i = 0 to 4 {\n%r = affine.apply affine_map<()[s0] -> (s0)>()[%i] }", 2, "%i as a symbol"),
    (LOADED_IN_A_LOOP + "%v = affine.load %m[%k, 0] : memref<?x4xf32> }", 2, "%k as an affine dimension"),
    (LOADED_IN_A_LOOP + "affine.if affine_set<(d0) : (d0 >= 0)>(%k) {} }", 2, "%k as an affine dimension"),
    ("%v = affine.load %m[0] : memref<?x4xf32>", 1, "needs 2 subscripts"),
    ("affine.for %i = 0 to 4 {\naffine.yield %a : i32 }", 2, "yields (i32)"),
    ("%r = affine.if affine_set<() : (1 >= 0)>() -> i32 {\naffine.yield %a : i32 }", 1, "needs an else region"),
    ("affine.parallel (%i, %j) = (0) to (4) {}", 1, "2 variables"),
    ('%r = affine.parallel (%i) = (0) to (4) reduce ("addf") -> i32 { affine.yield %a : i32 }', 1, "cannot reduce"),
    ("%r:2 = affine.delinearize_index %n into (4, 0) : index, index", 1, "positive sizes"),
    ("%r = affine.linearize_index [%n] by (2, 3, 4) : index", 1, "one fewer"),
]


@needs("mlir-opt-22")
def test_every_form_round_trips():
    assert_round_trips(f"{HEAD}{EVERY_FORM} return }}")


@pytest.mark.parametrize(("body", "line", "message"), INVALID)
def test_an_invalid_op_is_blamed_at_its_line(body, line, message):
    error = fails(f"{HEAD} {body}\nreturn }}")
    assert message in error.message
    assert error.line == line
