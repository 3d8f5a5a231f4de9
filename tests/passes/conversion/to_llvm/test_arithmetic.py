"""The lowerings of arith, math, index and ub. Their results on edge values are in tests/differential."""

import math
import re

import pytest

from lowerdeck.passes.conversion.to_llvm.elementwise import MAX_UNROLLED
from support import EXPLICIT, fails, lower, run, transform


def function(op, operand, result=None, name="main"):
    """The op is on line 2."""
    result = result or operand
    return f"func.func @{name}(%x: {operand}) -> {result} {{\n%r = {op}\nreturn %r : {result}\n}}"


def test_flags_reach_llvm():
    ir = """
    func.func @main(%i: i64, %x: vector<2x2xf32>, %d: f64) -> (i32, vector<2x2xi1>, f64) {
      %sum = arith.addi %i, %i overflow<nsw, nuw> : i64
      %half = arith.divsi %sum, %i exact : i64
      %low = arith.trunci %half overflow<nsw> : i64 to i32
      %square = arith.mulf %x, %x fastmath<contract> : vector<2x2xf32>
      %root = math.sqrt %square fastmath<ninf> : vector<2x2xf32>
      %less = arith.cmpf olt, %root, %x fastmath<nnan> : vector<2x2xf32>
      %error = math.erf %d fastmath<afn> : f64
      return %low, %less, %error : i32, vector<2x2xi1>, f64
    }"""
    text = lower(ir).llvm_ir
    assert re.search("add (nsw nuw|nuw nsw) i64", text)
    for expected in ("sdiv exact", "trunc nsw", "fmul contract", "call ninf", "fcmp nnan olt", "call afn double @erf"):
        assert expected in text


@pytest.mark.parametrize("pipeline", ["auto", EXPLICIT, "convert-math-to-llvm,convert-func-to-llvm"])
@pytest.mark.parametrize("name", ["expm1", "log1p"])
def test_accuracy_near_zero(name, pipeline):
    (result,) = run(function(f"math.{name} %x : f64", "f64"), 1e-20, pipeline=pipeline).results
    assert result == 1e-20


@pytest.mark.parametrize(
    ("base", "exponent", "expected"),
    [
        (-1.0, 2**62 + 1, -1.0),
        (0.5, 2**32, 0.0),
        (2.0, -149, 2.0**-149),
        (1 + 2.0**-23, 10**7, math.exp(10**7 * math.log1p(2.0**-23))),
    ],
)
def test_float_power_of_a_long_exponent(base, exponent, expected):
    ir = """func.func @main(%x: f32, %n: i64) -> f64 {
      %r = math.fpowi %x, %n : f32, i64
      %wide = arith.extf %r : f32 to f64
      return %wide : f64
    }"""
    assert run(ir, base, exponent).results == [pytest.approx(expected, rel=1e-7, abs=0)]


def test_integer_power_inside_a_loop_not_yet_lowered():
    ir = """func.func @main(%base: i32, %count: i32) -> i32 {
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %sum = scf.for %i = %zero to %count step %one iter_args(%partial = %zero) -> i32 : i32 {
        %power = math.ipowi %base, %i : i32
        %again = math.ipowi %power, %one : i32
        %next = arith.addi %partial, %again : i32
        scf.yield %next : i32
      }
      return %sum : i32
    }"""
    assert transform(ir, "convert-math-to-llvm").count("llvm.func") == 1
    assert run(ir, 3, 5, pipeline=f"convert-math-to-funcs,{EXPLICIT}").results == [1 + 3 + 9 + 27 + 81]


def test_vectors_of_no_and_of_three_dimensions():
    ir = """func.func @main(%which: i1) {
      %point = arith.constant dense<8.0> : vector<f32>
      %root = math.cbrt %point : vector<f32>
      vector.print %root : vector<f32>
      %cube = arith.constant dense<[[[1, -2]], [[3, -4]]]> : vector<2x1x2xi8>
      %low, %high = arith.mului_extended %cube, %cube : vector<2x1x2xi8>
      %chosen = arith.select %which, %low, %high : vector<2x1x2xi8>
      vector.print %chosen : vector<2x1x2xi8>
      return
    }"""
    assert re.findall(r"-?\d+", run(ir, True).stdout) == ["2", "1", "4", "9", "16"]


def test_poison_and_unreachable():
    ir = """func.func @main(%x: i32, %never: i1) -> i32 {
      cf.cond_br %never, ^dead, ^live
    ^dead:
      ub.unreachable
    ^live:
      %p = ub.poison : i32
      %unused = ub.poison : memref<?xf32>
      %r = arith.select %never, %p, %x : i32
      return %r : i32
    }"""
    assert run(ir, 7, False, pipeline=EXPLICIT).results == [7]


def test_small_floats_move_as_their_bits():
    ir = """func.func @main(%which: i1) -> i8 {
      %one = arith.constant 1.0 : f8E4M3FN
      %other = arith.constant -2.0 : f8E4M3FN
      %chosen = arith.select %which, %one, %other : f8E4M3FN
      %bits = arith.bitcast %chosen : f8E4M3FN to i8
      return %bits : i8
    }"""
    assert run(ir, True).results == [0b0_0111_000]


@pytest.mark.parametrize(
    ("narrow", "option", "inputs", "expected"),
    [
        ("f4E2M1FN", "include-f4e2m1", [0.25, 0.75, -2.5, 3.5, 5.1, 99.0], [0, 1, -2, 4, 6, 6]),
        ("bf16", "include-bf16", [257.0, 259.0, -257.5, 3.4e38, 1.0, 0.0], [256, 260, -258, math.inf, 1, 0]),
    ],
)
def test_expanded_float_casts_round_to_even(narrow, option, inputs, expected):
    ir = f"""func.func @main(%x: vector<6xf32>) {{
      %small = arith.truncf %x : vector<6xf32> to vector<6x{narrow}>
      %back = arith.extf %small : vector<6x{narrow}> to vector<6xf32>
      vector.print %back : vector<6xf32>
      return
    }}"""
    expand = f"arith-expand{{{option}=true}}"
    assert "arith.truncf" not in transform(ir, expand)
    printed = run(ir, inputs, pipeline=f"{expand},convert-to-llvm").stdout
    assert [float(number) for number in printed.strip("()\n").split(",")] == expected


ROWS, LANES = f"vector<{MAX_UNROLLED + 1}x2xf32>", f"vector<{MAX_UNROLLED + 1}xf32>"
HUGE = "vector<1000000x1000000xi8>"


@pytest.mark.parametrize(
    ("ir", "code"),
    [
        (function("arith.truncf %x upward : f128 to f80", "f128", "f80"), "unsupported"),
        (function("arith.index_cast %x : memref<i8> to memref<index>", "memref<i8>", "memref<index>"), "unsupported"),
        (function(f"arith.negf %x : {ROWS}", ROWS), "limit_exceeded"),
        (function(f"math.erf %x : {LANES}", LANES), "limit_exceeded"),
        (function(f"arith.constant dense<0> : {HUGE}", HUGE), "limit_exceeded"),
        (function("math.erf %x : f64", "f64", name="erf"), "symbol_conflict"),
        (function("math.erf %x : f32", "f32") + "func.func private @erff(i8)", "symbol_conflict"),
    ],
)
def test_refusals_point_at_the_op(ir, code):
    error = fails(ir)
    assert (error.code, error.line) == (code, 2)
