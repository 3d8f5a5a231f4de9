"""The math passes that have upstream's names."""

import numpy as np
import pytest

import ulps
from support import EXPLICIT, fails, run, transform
from vector_math import assert_within, evaluate, line


def function(body, type="f32"):
    return f"func.func @main(%x: {type}, %y: {type}) -> {type} {{\n{body.replace('T', type)}\nreturn %r : {type}\n}}"


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_expanded_rounding_is_exact(dtype):
    halves = (np.arange(-32, 32) / 2).astype(dtype)
    x = np.concatenate(
        [halves, 2.0 ** np.finfo(dtype).nmant + halves, ulps.sample(dtype, 512, np.random.default_rng(0))]
    )
    lines = list(map(line, ("ceil", "round", "roundeven")))
    expanded, kept = (
        evaluate(lines, x, x, pipeline=passes, math="strict") for passes in ("math-expand-ops,auto", "auto")
    )
    np.testing.assert_array_equal(expanded, kept)
    assert (np.signbit(expanded) == np.signbit(kept))[~np.isnan(kept)].all()


def test_expanded_functions_are_close():
    x, y = np.float32([-3, -0.75, 0.5, 0.9, 1.5, 2, 7, 0]), np.float32([3, 2, 0, -1.5, 4, -1, 0.5, 2])
    names = ["sinh", "cosh", "tanh", "tan", "asinh", "acosh", "atanh", "exp2", "powf"]
    others = {
        "%r = math.fma %x, %y, %x : T": x * y + x,
        "%r = math.clampf %y to [%x, %x] : T": x,
        "%k = math.absf %x : T\n %r = math.rsqrt %k : T": [*(abs(x[:-1]) ** -0.5), np.inf],
        "%k = arith.fptosi %y : T to vector<8xi8>\n %r = math.fpowi %x, %k : T, vector<8xi8>": x ** np.trunc(y),
    }
    due = [ulps.reference(name, x, *[y] * (name in ulps.BINARY)) for name in names] + list(others.values())
    got = evaluate([*map(line, names), *others], x, y, pipeline="test-expand-math,auto", math="strict")
    np.testing.assert_allclose(got, due, rtol=1e-6)


def test_only_the_named_ops_are_expanded():
    ir = function("%s = math.sinh %x : T\n %r = math.cosh %s : T", "tensor<4xf32>")
    text = transform(ir, "math-expand-ops{ops=sinh}")
    assert ("math.sinh" in text, "math.cosh" in text, "math.exp" in text) == (False, True, True)
    assert "sinh" in fails(ir, "math-expand-ops{ops=sinhh}").hint


@pytest.mark.parametrize("width", [1, 7, 64])
@pytest.mark.parametrize("name", ["math-expand-ops", "convert-math-to-funcs{convert-ctlz}"])
def test_leading_zeros_without_the_intrinsic(name, width):
    numbers = [0, *(number for bits in range(width) for number in (1 << bits, (2 << bits) - 1))]
    ir = f"""
    func.func @main(%numbers: memref<?xi64>) {{
      affine.for %i = 0 to {len(numbers)} {{
        %long = affine.load %numbers[%i] : memref<?xi64>
        %wide = arith.extui %long : i64 to i65
        %number = arith.trunci %wide : i65 to i{width}
        %zeros = math.ctlz %number : i{width}
        %count = arith.extui %zeros : i{width} to i65
        %short = arith.trunci %count : i65 to i32
        vector.print %short : i32
      }}
      return
    }}"""
    assert "ctlz" not in transform(ir, name)
    printed = run(ir, numbers, pipeline=f"{name},auto").stdout.split()
    assert printed == [str(width - each.bit_length()) for each in numbers]


def test_the_options_of_convert_math_to_funcs_pick_its_ops():
    ir = function("%n = arith.fptosi %y : T to i16\n %z = math.ctlz %n : i16\n %r = math.fpowi %x, %z : T, i16")
    for options, left in [("", "ctlz"), ("convert-ctlz min-width-of-fpowi-exponent=17", "fpowi")]:
        text = transform(ir, f"convert-math-to-funcs{{{options}}}")
        assert [name for name in ("ctlz", "fpowi") if f"math.{name}" in text] == [left]


def test_polynomial_approximation():
    x = np.float32([-89, np.pi, 0, 0.1, 0.75, 1, 2.5, 14])
    names = ["exp", "sin", "cos", "log", "log2", "tanh", "erf", "cbrt"]
    pipeline = "test-math-polynomial-approximation"
    got = evaluate(list(map(line, names)), x, x, pipeline=f"{pipeline},auto", math="strict")
    assert (got[0, 0], got[1, 1]) == (0, 0)
    for name, row in zip(names, got, strict=True):
        assert_within(64 if name in ("sin", "cos") else 4, row[2:], ulps.reference(name, x[2:]))
    assert "math.exp" in transform(function(line("exp"), "f64"), pipeline)


def test_uplifting_needs_the_flag_on_both_ops():
    body = "%p = arith.mulf %x, %x fastmath<contract> : T\n %r = arith.addf %y, %p {} : T"
    assert "fma" not in transform(function(body.format("")), "math-uplift-to-fma")
    ir = function(body.format("fastmath<fast>"))
    assert "mulf" not in transform(ir, "math-uplift-to-fma")
    assert run(ir, 4097.0, -(2.0**24), pipeline=f"math-uplift-to-fma,{EXPLICIT}").results == [8193.0]


def test_sine_and_cosine_of_one_value_are_fused():
    ir = function("%c = math.cos %x : T\n %o = math.sin %y : T\n %s = math.sin %x : T\n %r = arith.subf %s, %c : T")
    text = transform(ir, "math-sincos-fusion")
    assert (text.count("math.sincos"), text.count("math.sin "), text.count("math.cos")) == (1, 1, 0)
    assert run(ir, 0.0, 1.0, pipeline="math-sincos-fusion,auto").results == [-1.0]


@pytest.mark.parametrize(("name", "three", "type"), [("powf", "3.0", "f32"), ("ipowi", "3", "i32")])
def test_small_powers_are_simplified(name, three, type):
    ir = function(f"%k = arith.constant {three} : T\n %r = math.{name} %x, %k : T", type)
    assert "math." not in transform(ir, "test-math-algebraic-simplification")
    assert run(ir, -2, 0, pipeline="test-math-algebraic-simplification,auto").results == [-8]
