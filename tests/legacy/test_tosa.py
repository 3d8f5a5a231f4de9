"""TOSA as it was written before version 1.0."""

import numpy as np
import pytest

from support import fails, lower, run, upstream
from tosa_programs import const, program, random

X, Q = random((2, 3)), random((1, 2, 2, 1), np.int8)
WIDE = np.int32(Q)
WINDOW = "kernel = [1, 1], pad = [0, 0, 0, 0], stride = [1, 1]"
RESCALE = "input_zp = 1 : i32, output_zp = -2 : i32, multiplier = array<i32: 1073741824>, shift = array<i8: 29>"

CASES = [
    ("reshape", [X], X.reshape(3, 2), "new_shape = array<i64: -1, 2>"),
    ("slice", [X], X[1:, :2], "start = [1, 0], size = [1, 2]"),
    ("tile", [X], np.tile(X, (2, 1)), "multiples = array<i64: 2, 1>"),
    ("transpose", [X, const([1, 0], np.int64)], X.T, ""),
    ("pad", [X, const([[1, 0], [0, 2]], np.int32)], np.pad(X, [(1, 0), (0, 2)]), ""),
    ("pad", [X, [1, 0, 0, 0], np.array(7, np.float32)], np.pad(X, [(1, 0), (0, 0)], constant_values=7), ""),
    ("mul", [WIDE, WIDE], (WIDE * WIDE + 2) >> 2, "shift = 2 : i8"),
    ("div", [WIDE * 3, WIDE * 0 + 3], WIDE, ""),
    ("reduce_prod", [X], X.prod(1, keepdims=True), "axis = 1 : i64"),
    ("clamp", [X], X.clip(-1, 0.5), "min_fp = -1.0 : f32, max_fp = 0.5 : f32, min_int = 0, max_int = 0"),
    ("clamp", [Q], Q.clip(0), "min_fp = 0.0 : f32, max_fp = 0.0 : f32, min_int = 0, max_int = 2147483647"),
    ("maximum", [X * np.nan, X], X, 'nan_mode = "IGNORE"'),
    ("negate", [Q], 5 - Q, "quantization_info = #tosa.unary_quant<input_zp = 2, output_zp = 3>"),
    ("matmul", [X[None], X.T[None]], (X @ X.T)[None], ""),
    ("avg_pool2d", [Q], Q - 1, f"{WINDOW}, quantization_info = {{input_zp = 1 : i32, output_zp = 0 : i32}}"),
    (
        "conv2d",
        [Q, np.int8([[[[5]]]]), np.int32([7])],
        (WIDE + 1) * 3 + 7,
        f"{WINDOW.replace('kernel', 'dilation')}, quantization_info = #tosa.conv_quant<input_zp = -1, weight_zp = 2>",
    ),
    ("rescale", [Q], (Q - 1) * 2 - 2, f"{RESCALE}, scale32 = true, double_round = false, per_channel = false"),
    ("resize", [Q], Q, 'scale = array<i64: 1, 1, 1, 1>, offset = [0, 0], border = [0, 0], mode = "NEAREST_NEIGHBOR"'),
]


def old_program(op, operands, expected, attrs, name="main"):
    ir, args = program(op, operands, [expected], attrs, name=name)
    return ir.replace("<{values =", "<{value ="), args


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_old_forms_keep_their_meaning(case):
    ir, args = old_program(*case)
    assert run(ir, *args, opt_level=0).results == [case[2].tolist()]


def test_upstream_reads_the_upgrade():
    branch = """func.func @g(%c: tensor<i1>) -> tensor<i1> {
      %r = tosa.cond_if %c -> (tensor<i1>) { tosa.yield %c : tensor<i1> } else { tosa.yield %c : tensor<i1> }
      return %r : tensor<i1>
    }"""
    ir = "".join(old_program(*case, name=f"f{number}")[0] for number, case in enumerate(CASES)) + branch
    assert "tosa.cond_if" in upstream("mlir-opt-22", text=lower(ir, "", emit=["upgraded"]).upgraded)


def test_a_permutation_must_be_a_constant():
    assert fails(old_program("transpose", [X, np.int32([1, 0])], X.T, "")[0]).code == "legacy_conflict"
