import pytest

from support import assert_round_trips, fails, needs

HEAD = "func.func @f(%m: memref<4x?xf32>, %v: memref<8xi8>, %u: memref<*xf32>, %n: index, %x: f32, %b: i8) {"
GLOBALS = """
memref.global @external : memref<2xf32>
memref.global "private" @blank : memref<2x2xindex> = uninitialized
memref.global "private" constant @table : memref<2xi32, 1> = dense<[1, 2]> {alignment = 64 : i64}
"""
EVERY_FORM = """
  %0 = memref.alloc(%n) {alignment = 16 : i64} : memref<?xf32, 1>
  %1 = memref.alloca()[%n] : memref<4xf32, strided<[1], offset: ?>>
  %2 = memref.realloc %0(%n) : memref<?xf32, 1> to memref<?xf32, 1>
  %3 = memref.realloc %v {alignment = 8 : i64} : memref<8xi8> to memref<16xi8>
  memref.dealloc %u : memref<*xf32>
  memref.alloca_scope {}
  %4 = memref.alloca_scope -> f32 { memref.alloca_scope.return %x : f32 }
  %5 = memref.get_global @table : memref<2xi32, 1>
  %6 = memref.load %m[%n, %n] {nontemporal = true} : memref<4x?xf32>
  memref.store %x, %m[%n, %n] {alignment = 4 : i64} : memref<4x?xf32>
  memref.prefetch %v[%n], write, locality<2>, instr : memref<8xi8>
  memref.copy %m, %u : memref<4x?xf32> to memref<*xf32>
  %7 = memref.atomic_rmw xori %b, %v[%n] : (i8, memref<8xi8>) -> i8
  %8 = memref.generic_atomic_rmw %v[%n] : memref<8xi8> { ^current(%c: i8): memref.atomic_yield %c : i8 } {user.note}
  %9 = memref.cast %m : memref<4x?xf32> to memref<*xf32>
  %10 = memref.memory_space_cast %u : memref<*xf32> to memref<*xf32, 3>
  %11 = memref.assume_alignment %v, 8 : memref<8xi8>
  %12:2 = memref.distinct_objects %m, %v : memref<4x?xf32>, memref<8xi8>
  %13 = memref.dim %u, %n : memref<*xf32>
  %14 = memref.rank %u : memref<*xf32>
  %15 = memref.extract_aligned_pointer_as_index %u : memref<*xf32> -> index
  %16:4 = memref.extract_strided_metadata %v : memref<8xi8> -> memref<i8>, index, index, index
  %17 = memref.subview %m[1, %n] [1, 3] [1, -1] : memref<4x?xf32> to memref<3xf32, strided<[-1], offset: ?>>
  %18 = memref.reinterpret_cast %u to offset: [2], sizes: [%n], strides: [3]
    : memref<*xf32> to memref<?xf32, strided<[3], offset: 2>>
  %19 = memref.transpose %m (i, j) -> (j, i) : memref<4x?xf32> to memref<?x4xf32, strided<[1, ?]>>
  %20 = memref.view %v[%n][%n] : memref<8xi8> to memref<?xi16>
  %21 = memref.expand_shape %m [[0], [1, 2]] output_shape [4, %n, 2] : memref<4x?xf32> into memref<4x?x2xf32>
  %22 = memref.collapse_shape %m [[0, 1]] : memref<4x?xf32> into memref<?xf32>
  %23 = memref.reshape %m(%v) : (memref<4x?xf32>, memref<8xi8>) -> memref<*xf32>
"""


@needs("mlir-opt-22")
def test_every_form_round_trips():
    assert_round_trips(f"{GLOBALS}{HEAD}{EVERY_FORM}return }}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%0 = memref.alloc() : memref<?xf32>", "1 dynamic dimension"),
        ("%0 = memref.alloca(%n, %n) : memref<?xf32>", "2 size operands"),
        ("%0 = memref.alloc()[%n] : memref<4xf32>", "1 symbol operand"),
        ("%0 = memref.alloc() {alignment = 3} : memref<4xf32>", "power of two"),
        ("%0 = memref.realloc %v : memref<8xi8> to memref<8xi16>", "one element type"),
        ("%0 = memref.alloca_scope -> f32 { memref.alloca_scope.return %n : index }", "returns (index)"),
        ("%0 = memref.get_global @table : memref<2xi32>", "is a memref<2xi32, 1>"),
        ("%0 = memref.get_global @missing : memref<2xi32>", "@missing"),
        ("%0 = memref.load %m[%n] : memref<4x?xf32>", "one index for each dimension"),
        ("memref.prefetch %v[%n], read, locality<4>, data : memref<8xi8>", "from 0 to 3"),
        ("memref.copy %m, %v : memref<4x?xf32> to memref<8xi8>", "one element type"),
        ("%0 = memref.atomic_rmw addf %b, %v[%n] : (i8, memref<8xi8>) -> i8", "works on floats"),
        ("%0 = memref.generic_atomic_rmw %v[%n] : memref<8xi8> { ^b(%c: i8): memref.atomic_yield %x : f32 }", "yields"),
        ("%0 = memref.cast %v : memref<8xi8> to memref<9xi8>", "shapes that can be equal"),
        ("%0 = memref.cast %v : memref<8xi8> to memref<8xi8, strided<[2]>>", "layouts that can be equal"),
        ("%0 = memref.cast %v : memref<8xi8> to memref<8xi8, 1>", "one memory space"),
        ("%0 = memref.memory_space_cast %v : memref<8xi8> to memref<?xi8, 1>", "only the memory space"),
        ("%0 = memref.subview %v[2] [4] [1] : memref<8xi8> to memref<4xi8>", "strided<[1], offset: 2>"),
        ("%0 = memref.subview %v[0] [5] [2] : memref<8xi8> to memref<5xi8, strided<[2]>>", "reaches index 8"),
        (
            "%0 = memref.reinterpret_cast %v to offset: [0], sizes: [2], strides: [1] : memref<8xi8> to memref<3xi8>",
            "size 2",
        ),
        ("%0 = memref.transpose %m (i, j) -> (i, i) : memref<4x?xf32> to memref<4x?xf32>", "permutation"),
        ("%0 = memref.view %v[%n][] : memref<8xi8> to memref<?xi16>", "1 dynamic dimension"),
        ("%0 = memref.expand_shape %v [[0, 1]] output_shape [3, 3] : memref<8xi8> into memref<3x3xi8>", "3x3"),
        ("%0 = memref.collapse_shape %m [[1, 0]] : memref<4x?xf32> into memref<?xf32>", "in order"),
        ("%0 = memref.reshape %m(%v) : (memref<4x?xf32>, memref<8xi8>) -> memref<?xf32>", "length 1"),
        ("%0:2 = memref.extract_strided_metadata %v : memref<8xi8> -> memref<i8>, index", "must have the results"),
    ],
)
def test_an_invalid_op_is_reported_at_its_line(line, message):
    error = fails(f"{HEAD}\n{line}\nreturn }}{GLOBALS}", "")
    assert error.line == 2
    assert message in error.message


def test_dma_is_refused_with_a_way_out():
    error = fails(f"{HEAD}\nmemref.dma_wait %v[%n], %n : memref<8xi8>\nreturn }}", "")
    assert error.line == 2
    assert "memref.copy" in error.hint
