"""What the random programs do not reach: special numbers, layouts in memory, the stack, and pass orders."""

import math
import re

import numpy as np
import pytest

from support import EXPLICIT, assert_round_trips, lower, run, transform

UNROLLED = f"lower-vector-mask,lower-vector-multi-reduction,convert-vector-to-scf,{EXPLICIT}"
# The vector ops go first, while the loops around them can still hold only one block.
VECTORS_FIRST = "convert-vector-to-llvm,lower-affine,convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts"


def main(body, globals=""):
    indices = "".join(f"%c{number} = arith.constant {number} : index\n" for number in range(5))
    return f"{globals}\nfunc.func @main() {{\n{indices}{body}\nreturn\n}}"


def printed(body, globals="", **options):
    return run(main(body, globals), **options).stdout.splitlines()


@pytest.mark.parametrize("element", ["f16", "bf16", "f32", "f64", "f80", "f128"])
def test_masked_lanes_change_no_float_reduction(element):
    kinds = ["add", "mul", "minnumf", "maxnumf", "minimumf", "maximumf"]
    row = f"vector<3x{element}>"
    narrow, widen = ("truncf", "extf") if element in ("f16", "bf16", "f32") else ("extf", "truncf")
    convert = {name: "bitcast" if element == "f64" else name for name in (narrow, widen)}
    steps = "\n".join(
        f"%{kind} = vector.mask %m {{ vector.reduction <{kind}>, %v, %acc : {row} into {element} }}"
        f" : vector<3xi1> -> {element}\n%wide_{kind} = arith.{convert[widen]} %{kind} : {element} to f64"
        for kind in kinds
    )
    ir = f"""func.func @main(%x: vector<3xf64>, %start: f64, %m: vector<3xi1>) -> vector<6xf64> {{
      %v = arith.{convert[narrow]} %x : vector<3xf64> to {row}
      %acc = arith.{convert[narrow]} %start : f64 to {element}
      {steps}
      %all = vector.from_elements {", ".join(f"%wide_{kind}" for kind in kinds)} : vector<6xf64>
      return %all : vector<6xf64>
    }}"""
    assert run(ir, ["nan", -2, -4], -1, [False, True, True]).results == [[-7, -8, -4, -1, -4, -1]]
    assert run(ir, ["nan", 2, 1], 3, [True, True, False]).results == [["nan", "nan", 2, 3, "nan", "nan"]]
    zeros = run(ir, [1, 1, -1], -0.0, [False] * 3).results[0]
    assert [(zero, math.copysign(1, zero)) for zero in zeros] == [(0, -1)] * 6


def test_a_float_sum_goes_in_order_unless_asked():
    ir = """func.func @main(%v: vector<2x4xf32>, %acc: f32) -> f32 {
      %sum = vector.multi_reduction <add>, %v, %acc [0, 1] : vector<2x4xf32> to f32
      return %sum : f32
    }"""
    for pipeline in ("auto", UNROLLED):
        assert run(ir, [[1, 1, 1, 1], [1, -(2**24), 1, 1]], 2**24, pipeline=pipeline).results == [2]
    assert "reassoc" not in lower(ir).llvm_ir
    assert "reassoc" in lower(ir, f"convert-vector-to-llvm{{reassociate-fp-reductions}},{EXPLICIT}").llvm_ir


@pytest.mark.parametrize("cpu", [None, "x86-64"])
def test_fma_rounds_once(cpu):
    ir = """func.func @main(%a: vector<2xf32>, %c: vector<2xf32>) -> vector<2xf32> {
      %r = vector.fma %a, %a, %c : vector<2xf32>
      return %r : vector<2xf32>
    }"""
    assert run(ir, [4097, 3], [-(4097**2 - 1), 1], cpu=cpu).results == [[1, 10]]


def test_zero_dimensional_vectors():
    body = """
    %m = memref.alloca() : memref<f32>
    %x = arith.constant 3.0 : f32
    %v = vector.broadcast %x : f32 to vector<f32>
    %w = vector.fma %v, %v, %v : vector<f32>
    vector.transfer_write %w, %m[] : vector<f32>, memref<f32>
    %r = vector.transfer_read %m[], %x : memref<f32>, vector<f32>
    %l = vector.load %m[] : memref<f32>, vector<f32>
    %pair = vector.shuffle %l, %v [1, 0] : vector<f32>, vector<f32>
    %zip = vector.interleave %r, %v : vector<f32> -> vector<2xf32>
    %t = vector.transpose %r, [] : vector<f32> to vector<f32>
    %sum = vector.reduction <add>, %t : vector<f32> into f32
    %i = vector.insert %sum, %v[] : f32 into vector<f32>
    %e = vector.extract %i[] : f32 from vector<f32>
    %square = vector.shape_cast %i : vector<f32> to vector<1x1xf32>
    %set = vector.create_mask %c2 : vector<i1>
    %clear = vector.constant_mask [0] : vector<i1>
    %steps = vector.step : vector<3xindex>
    """
    shown = {"pair": "2xf32", "zip": "2xf32", "square": "1x1xf32", "set": "i1", "clear": "i1", "steps": "3xindex"}
    body += "".join(f"vector.print %{name} : vector<{type}>\n" for name, type in shown.items())
    body += "vector.print %e : f32"
    expected = ["( 3, 12 )", "( 12, 3 )", "( ( 12 ) )", "( 1 )", "( 0 )", "( 0, 1, 2 )", "12"]
    assert printed(body) == printed(body, pipeline=f"canonicalize,{UNROLLED}") == expected
    assert_round_trips(main(body))


@pytest.mark.parametrize("shape", [(16, 16), (13, 7), (33, 3), (3, 33), (5, 6, 9)])
def test_large_transposes(shape):
    array = np.arange(math.prod(shape)).reshape(shape)
    source, result = (f"vector<{'x'.join(map(str, sizes))}xi32>" for sizes in (shape, shape[::-1]))
    ir = f"""func.func @main(%v: {source}) -> {result} {{
      %t = vector.transpose %v, {list(range(len(shape)))[::-1]} : {source} to {result}
      return %t : {result}
    }}"""
    assert run(ir, array.tolist()).results == [array.T.tolist()]


def test_a_position_out_of_bounds_touches_no_memory():
    ir = """func.func @main(%v: vector<2x2xi32>, %i: index, %j: index) -> i32 {
      %x = vector.extract %v[%i, %j] : i32 from vector<2x2xi32>
      %w = vector.insert %x, %v[%j, %i] : i32 into vector<2x2xi32>
      %y = vector.extract %w[0, 1] : i32 from vector<2x2xi32>
      return %y : i32
    }"""
    assert run(ir, [[1, 2], [3, 4]], 1, 0).results == [3]
    assert len(run(ir, [[1, 2], [3, 4]], 2**40, -(2**40), opt_level=0).results) == 1


def test_accesses_assume_only_the_alignment_of_an_element():
    ir = """func.func @f(%m: memref<?x?xf32>, %i: index) {
      %v = vector.load %m[%i, %i] : memref<?x?xf32>, vector<16xf32>
      %w = vector.load %m[%i, %i] {alignment = 64} : memref<?x?xf32>, vector<2x16xf32>
      vector.transfer_write %v, %m[%i, %i] : vector<16xf32>, memref<?x?xf32>
      return
    }"""
    assert re.findall(r"align (\d+)", lower(ir).llvm_ir) == ["4", "64", "4", "4"]


@pytest.mark.parametrize("pipeline", ["auto", EXPLICIT, VECTORS_FIRST])
def test_a_type_cast_reaches_the_elements_where_they_are(pipeline):
    body = """
    %m = memref.get_global @m : memref<2x3xi32>
    %whole = vector.type_cast %m : memref<2x3xi32> to memref<vector<2x3xi32>>
    %rows = vector.type_cast %m : memref<2x3xi32> to memref<2xvector<3xi32>>
    %row = memref.load %rows[%c1] : memref<2xvector<3xi32>>
    %twice = arith.addi %row, %row : vector<3xi32>
    vector.store %twice, %rows[%c0] : memref<2xvector<3xi32>>, vector<3xi32>
    %all = memref.load %whole[] : memref<vector<2x3xi32>>
    vector.print %all : vector<2x3xi32>

    %slot = memref.alloca() : memref<vector<2x3xi32>>
    memref.store %all, %slot[] : memref<vector<2x3xi32>>
    %parts = vector.type_cast %slot : memref<vector<2x3xi32>> to memref<2xvector<3xi32>>
    %last = vector.load %parts[%c1] : memref<2xvector<3xi32>>, vector<3xi32>
    vector.print %last : vector<3xi32>
    """
    globals = "memref.global @m : memref<2x3xi32> = dense<[[1, 2, 3], [4, 5, 6]]>"
    assert printed(body, globals, pipeline=pipeline) == ["( ( 8, 10, 12 ), ( 4, 5, 6 ) )", "( 4, 5, 6 )"]


@pytest.mark.parametrize("pipeline", ["auto", VECTORS_FIRST])
def test_transfers_on_a_memref_of_vectors(pipeline):
    body = """
    %m = memref.alloca() : memref<3xvector<2xi32>>
    %v = arith.constant dense<[[1, 2], [3, 4]]> : vector<2x2xi32>
    %pad = arith.constant dense<[8, 9]> : vector<2xi32>
    scf.for %i = %c0 to %c4 step %c2 {
      vector.transfer_write %v, %m[%i] : vector<2x2xi32>, memref<3xvector<2xi32>>
      %r = vector.transfer_read %m[%i], %pad : memref<3xvector<2xi32>>, vector<2x2xi32>
      vector.print %r : vector<2x2xi32>
      %one = vector.transfer_read %m[%i], %pad : memref<3xvector<2xi32>>, vector<2xi32>
      %many = vector.broadcast %one : vector<2xi32> to vector<9x2xi32>
      vector.print %many : vector<9x2xi32>
    }
    """
    many = f"( {', '.join(['( 1, 2 )'] * 9)} )"
    assert printed(body, pipeline=pipeline) == ["( ( 1, 2 ), ( 3, 4 ) )", many, "( ( 1, 2 ), ( 8, 9 ) )", many]
    assert_round_trips(main(body))


@pytest.mark.parametrize("pipeline", ["auto", UNROLLED])
def test_a_long_loop_does_not_grow_the_stack(pipeline):
    body = """
    %m = memref.get_global @m : memref<3x5xi32>
    %pad = arith.constant 0 : i32
    %ones = arith.constant dense<1> : vector<4x8xi32>
    affine.for %i = 0 to 200000 {
      %t = vector.transfer_read %m[%c1, %c1], %pad : memref<3x5xi32>, vector<4x8xi32>
      %u = arith.addi %t, %ones : vector<4x8xi32>
      vector.transfer_write %u, %m[%c1, %c1] : vector<4x8xi32>, memref<3x5xi32>
    }
    affine.for %i = 0 to 1 {
      %v = affine.vector_load %m[%i + 2, 0] : memref<3x5xi32>, vector<2xi32>
      affine.vector_store %v, %m[%i, %i + 2] : memref<3x5xi32>, vector<2xi32>
    }
    %top = affine.vector_load %m[0, 0] : memref<3x5xi32>, vector<5xi32>
    vector.print %top : vector<5xi32>
    """
    globals = "memref.global @m : memref<3x5xi32> = dense<0>"
    assert printed(body, globals, pipeline=pipeline, opt_level=0) == ["( 0, 0, 0, 200000, 0 )"]
    assert_round_trips(main(body, globals))


@pytest.mark.parametrize("pipeline", ["auto", f"cse,canonicalize,loop-invariant-code-motion,{UNROLLED}"])
def test_a_masked_op_is_not_taken_for_its_unmasked_twin(pipeline):
    gather = (
        "vector.gather %m[%c0][%at], %own, %v : memref<4xi32>, vector<4xindex>, vector<4xi1>, vector<4xi32>"
        " into vector<4xi32>"
    )
    body = f"""
    %m = memref.get_global @m : memref<4xi32>
    %v = arith.constant dense<[1, 2, 3, 4]> : vector<4xi32>
    %others = arith.constant dense<-1> : vector<4xi32>
    %own = arith.constant dense<[true, false, true, false]> : vector<4xi1>
    %at = vector.step : vector<4xindex>
    %mask = vector.create_mask %c2 : vector<4xi1>
    %all = vector.reduction <add>, %v : vector<4xi32> into i32
    %some = vector.mask %mask {{ vector.reduction <add>, %v : vector<4xi32> into i32 }} : vector<4xi1> -> i32
    %plain = {gather}
    %masked = vector.mask %mask {{ {gather} }} : vector<4xi1> -> vector<4xi32>
    %empty = vector.mask %mask, %others {{ vector.yield %v : vector<4xi32> }} : vector<4xi1> -> vector<4xi32>
    vector.print %all : i32
    vector.print %some : i32
    vector.print %plain : vector<4xi32>
    vector.print %masked : vector<4xi32>
    vector.print %empty : vector<4xi32>
    """
    globals = "memref.global @m : memref<4xi32> = dense<[10, 20, 30, 40]>"
    expected = ["10", "3", "( 10, 2, 30, 4 )", "( 10, 2, 0, 0 )", "( 1, 2, -1, -1 )"]
    assert printed(body, globals, pipeline=pipeline) == expected
    assert_round_trips(main(body, globals))


def test_each_rewrite_leaves_what_it_says():
    ir = """func.func @f(%m: memref<?x?x?xf32>, %i: index, %x: f32, %mask: vector<2x3x4xi1>, %acc: vector<3xf32>)
        -> vector<3xf32> {
      %v = vector.mask %mask {
        vector.transfer_read %m[%i, %i, %i], %x : memref<?x?x?xf32>, vector<2x3x4xf32>
      } : vector<2x3x4xi1> -> vector<2x3x4xf32>
      %r = vector.multi_reduction <add>, %v, %acc [0, 2] : vector<2x3x4xf32> to vector<3xf32>
      return %r : vector<3xf32>
    }"""

    def reads(options):
        return re.findall(r"transfer_read.*, (\S+)", transform(ir, f"lower-vector-mask,convert-vector-to-scf{options}"))

    assert reads("") == ["vector<4xf32>"] * 6
    assert reads("{target-rank=2}") == ["vector<3x4xf32>"] * 2
    assert transform(ir, "lower-vector-multi-reduction").count("arith.addf") == 8
    by_rows = transform(ir, "lower-vector-multi-reduction{lowering-strategy=inner-reduction}")
    assert by_rows.count("vector.reduction") == 6


def test_folds_see_through_a_round_trip():
    ir = """func.func @f(%v: vector<2x3xf32>, %x: f32) -> (vector<2x3xf32>, f32, f32) {
      %t = vector.transpose %v, [1, 0] : vector<2x3xf32> to vector<3x2xf32>
      %u = vector.transpose %t, [1, 0] : vector<3x2xf32> to vector<2x3xf32>
      %flat = vector.shape_cast %u : vector<2x3xf32> to vector<6xf32>
      %back = vector.shape_cast %flat : vector<6xf32> to vector<2x3xf32>
      %e:6 = vector.to_elements %back : vector<2x3xf32>
      %w = vector.from_elements %e#0, %e#1, %e#2, %e#3, %e#4, %e#5 : vector<2x3xf32>
      %with = vector.insert %x, %v[1, 2] : f32 into vector<2x3xf32>
      %y = vector.extract %with[1, 2] : f32 from vector<2x3xf32>
      %all = vector.broadcast %x : f32 to vector<4xf32>
      %z = vector.extract %all[3] : f32 from vector<4xf32>
      return %w, %y, %z : vector<2x3xf32>, f32, f32
    }"""
    folded = transform(ir, "canonicalize")
    assert "vector." not in folded
    assert "return %arg0, %arg1, %arg1" in folded
