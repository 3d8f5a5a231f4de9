"""TOSA's syntax and verifiers."""

import numpy as np
import pytest

from support import assert_round_trips, fails, respond
from tosa_programs import const, program

ZERO, SHIFT = const(0, np.float32), const(0, np.int8)
POOL = "kernel = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>"
CONV = "acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>"


def f(*shape):
    return np.zeros(shape, np.float32)


def i(*shape):
    return np.zeros(shape, np.int32)


def test_round_trips():
    cases = [
        ("maximum", [f(2), f(1)], [f(2)], "nan_mode = IGNORE, note = 1"),
        ("argmax", [f(2, 3)], [i(2)], "axis = 1 : i32, nan_mode = #tosa.nan_mode<IGNORE>"),
        ("reshape", [f(1), []], [f()], ""),
        ("rfft2d", [f(1, 2, 4)], [f(1, 2, 3)] * 2, "local_bound = true"),
        ("conv2d", [f(1, 3, 3, 2), f(4, 2, 2, 2), f(4), ZERO, ZERO], [f(1, 2, 2, 4)], CONV),
        ("custom", [f(1)], [f(2), i(3)], 'operator_name = "a", domain_name = "b", implementation_attrs = ""'),
        ("abs", [f(1)], [f(1)], 'old = #tosa.conv_quant<input_zp = -1, weight_zp = 2>, "a b" = 1, unit'),
    ]
    branch = """tosa.variable @v {note} : tensor<2x?xf32>
    func.func @g(%c: tensor<i1>) { "tosa.cond_if"(%c) ({ "tosa.yield"() : () -> () }, { "tosa.yield"() : () -> () })
      : (tensor<i1>) -> ()
      %m = "tosa.maximum"(%c, %c) {unit} : (tensor<i1>, tensor<i1>) -> tensor<i1>
      func.return }"""
    assert_round_trips("".join(program(*case, name=f"f{n}")[0] for n, case in enumerate(cases)) + branch)


@pytest.mark.parametrize(
    ("op", "operands", "result", "attrs", "said"),
    [
        ("add", [f(2), f(3)], f(3), "", "cannot broadcast [2] with [3]"),
        ("add", [f(2), i(2)], f(2), "", "both f32 and i32"),
        ("add", [f(2), f(1)], f(3), "", "gives a tensor<2xf32>, but its result type is tensor<3xf32>"),
        ("mul", [f(2), f(2), const(1, np.int8)], f(2), "", "shift of 0 for floats"),
        ("clamp", [f(2)], f(2), "min_val = 2.0 : f32, max_val = 1.0 : f32", "min_val <= max_val"),
        ("clamp", [f(2)], f(2), "min_val = 0 : i32, max_val = 1 : i32", "bounds of type f32"),
        ("maximum", [f(2), f(2)], f(2), "nan_mode = SKIP", "PROPAGATE"),
        ("reduce_sum", [f(2)], f(1), "axis = 1 : i32", "the axis 1"),
        ("concat", [f(2, 3), f(2, 4)], f(4, 3), "axis = 0 : i32", "agree on dimension 1"),
        ("reshape", [f(2, 3), [4, -1]], f(4, 2), "", "cannot put the 6 elements"),
        ("reshape", [f(2, 3), [-1, -1]], f(3, 2), "", "only one size"),
        ("transpose", [f(2, 3)], f(3, 2), "perms = array<i32: 1, 1>", "a permutation"),
        ("pad", [f(2), [1], ZERO], f(3), "", "2 numbers in 'padding'"),
        ("matmul", [f(1, 2, 3), f(1, 4, 2), ZERO, ZERO], f(1, 2, 2), "", "the contracted size"),
        ("matmul", [f(1, 2, 2), f(1, 2, 2), ZERO, SHIFT], f(1, 2, 2), "", "a zero point of f32"),
        ("max_pool2d", [f(1, 1, 4, 1)], f(1, 1, 2, 1), POOL, "has a window of 2"),
        (
            "max_pool2d",
            [f(1, 4, 4, 1)],
            f(1, 2, 2, 1),
            POOL.replace("stride = array<i64: 2", "stride = array<i64: 0"),
            "at least 1",
        ),
        ("conv2d", [f(1, 3, 3, 2), f(4, 2, 2, 3), f(4), ZERO, ZERO], f(1, 2, 2, 4), CONV, "input channels"),
        ("conv2d", [f(1, 3, 3, 2), f(4, 2, 2, 2), f(3), ZERO, ZERO], f(1, 2, 2, 4), CONV, "output channels"),
        ("resize", [f(1, 2, 2, 1), [1, 0, 1, 1], [0, 0], [0, 0]], f(1, 2, 2, 1), "mode = BILINEAR", "positive scale"),
    ],
)
def test_verifiers_say_what_is_wrong(op, operands, result, attrs, said):
    ir, _ = program(op, operands, [result], attrs)
    error = fails(ir, "")
    assert said in f"{error.message} {error.hint}"
    assert f"tosa.{op}" in ir.splitlines()[error.line - 1]


@pytest.mark.parametrize(
    "case",
    [
        ("add", [f(2, 3), f(3)], [f(2, 3)], ""),
        ("abs", [f(0)], [f(0)], ""),
        ("max_pool2d", [f(1, 5, 4, 1)], [f(1, 2, 2, 1)], POOL),
        ("rfft2d", [f(1, 3, 4)], [f(1, 3, 3)] * 2, ""),
    ],
    ids=lambda case: case[0],
)
def test_what_only_upstream_refuses_is_a_warning(case):
    response = respond(program(*case)[0])
    assert (response.status, [each.code for each in response.diagnostics]) == ("ok", ["upstream_invalid"])


def test_a_shape_must_come_from_a_shape_op():
    ir = """func.func @f(%x: tensor<2xf32>, %s: !tosa.shape<1>) {
      %r = tosa.reshape %x, %s : (tensor<2xf32>, !tosa.shape<1>) -> tensor<2xf32>
      return
    }"""
    assert "no shape op defines" in fails(ir, "").message
