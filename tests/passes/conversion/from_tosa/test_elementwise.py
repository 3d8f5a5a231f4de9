"""Elementwise ops, casts and rescale, against the specification's formulas in NumPy."""

import itertools
import math

import numpy as np
import pytest

from support import fails, run, transform
from tosa_programs import Operand, check, const, program, random

F = np.array([-2.5, -0.5, 0.25, 1.5, 3.0], np.float32)
P = np.abs(F)
I = np.array([-2147483648, -7, 0, 5, 2147483647], np.int32)  # noqa: E741
J = np.array([3, 2, 31, 1, 4], np.int32)
A, B = np.array([False, False, True, True]), np.array([False, True, False, True])
NANS = np.array([np.nan, 1, np.nan, 5], np.float32), np.array([2, np.nan, np.nan, 3], np.float32)

PLAIN = {
    "abs": ([I], np.abs(I)),
    "bitwise_not": ([I], ~I),
    "ceil": ([F], np.ceil(F)),
    "floor": ([F], np.floor(F)),
    "clz": ([I], np.int32([0, 0, 32, 29, 1])),
    "cos": ([F], np.cos(F)),
    "sin": ([F], np.sin(F)),
    "erf": ([F], np.float32([math.erf(x) for x in F])),
    "exp": ([F], np.exp(F)),
    "log": ([P], np.log(P)),
    "rsqrt": ([P], 1 / np.sqrt(P)),
    "reciprocal": ([F], 1 / F),
    "sigmoid": ([F], 1 / (1 + np.exp(-F))),
    "tanh": ([F], np.tanh(F)),
    "identity": ([F], F),
    "logical_not": ([A], ~A),
    "logical_and": ([A, B], A & B),
    "logical_or": ([A, B], A | B),
    "logical_xor": ([A, B], A ^ B),
    "add": ([I, J], I + J),
    "sub": ([F, P], F - P),
    "pow": ([P, F], P**F),
    "bitwise_and": ([I, J], I & J),
    "bitwise_or": ([I, J], I | J),
    "bitwise_xor": ([I, J], I ^ J),
    "intdiv": ([I, J], np.trunc(I / J).astype(np.int32)),
    "logical_left_shift": ([I, J], I << J),
    "logical_right_shift": ([I, J], (I.view(np.uint32) >> J).astype(np.int32)),
    "equal": ([F, P], F == P),
    "greater": ([I, J], I > J),
    "greater_equal": ([F, P], F >= P),
    "maximum": (NANS, np.maximum(*NANS)),
    "minimum": (NANS, np.minimum(*NANS)),
    "select": ([I > 0, F, P], np.where(I > 0, F, P)),
}


@pytest.mark.parametrize("op", PLAIN)
def test_plain_ops(op):
    operands, expected = PLAIN[op]
    check(op, operands, expected, tolerance=1e-6 if expected.dtype == np.float32 else 0)


def test_nans_can_be_ignored():
    check("maximum", NANS, np.fmax(*NANS), "nan_mode = IGNORE")
    check("minimum", NANS, np.fmin(*NANS), "nan_mode = IGNORE")
    bounds = "min_val = 2.0 : f32, max_val = 4.0 : f32"
    check("clamp", NANS[:1], np.float32([np.nan, 2, np.nan, 4]), bounds)
    check("clamp", NANS[:1], np.float32([2, 2, 2, 4]), f"{bounds}, nan_mode = IGNORE")


def test_unsigned_elements_compare_as_unsigned():
    x = np.uint8([0, 100, 200, 255])
    check("clamp", [x], x.clip(90, 210), "min_val = 90 : ui8, max_val = 210 : ui8")
    check("cast", [x], x.astype(np.float32))


def test_dynamic_sizes_of_one_are_broadcast():
    ir, _ = program("select", [random((2, 3)) > 0, random((2, 3)), random((2, 3))], [random((2, 3))], dynamic=True)
    for shapes in [((1, 3), (2, 1), (1, 1)), ((2, 3), (2, 3), (2, 3)), ((1, 1), (1, 1), (4, 2))]:
        c, x, y = (random(shape, seed=seed) for seed, shape in enumerate(shapes))
        assert run(ir, (c > 0).tolist(), x.tolist(), y.tolist(), opt_level=0).results == [
            np.where(c > 0, x, y).tolist()
        ]
    error = fails(ir, execute={"args": [[[True, False]], [[1, 2, 3]], [[1]]]})
    assert (error.code, error.line) == ("assertion_failed", 2)


def test_sizes_of_one_origin_need_no_broadcast():
    type = "tensor<?x8xf32>"
    adds = "".join(f"%v{i + 1} = tosa.add %v{i}, %v0 : ({type}, {type}) -> {type} " for i in range(40))
    lowered = transform(f"func.func @f(%v0: {type}) -> {type} {{ {adds} return %v40 : {type} }}", "tosa-to-linalg")
    assert (lowered.count("linalg.generic"), lowered.count("scf.if"), lowered.count("cf.assert")) == (40, 0, 0)


def test_a_dynamic_size_is_broadcast_to_a_static_one():
    ir = """func.func @main(%a: tensor<?xi32>, %b: tensor<2x3xi32>) -> tensor<2x3xi32> {
      %r = tosa.sub %a, %b : (tensor<?xi32>, tensor<2x3xi32>) -> tensor<2x3xi32>
      return %r : tensor<2x3xi32>
    }"""
    b = random((2, 3), np.int32)
    for a, pipeline in itertools.product(([7], [1, 2, 3]), ("auto", "tosa-make-broadcastable,auto")):
        assert run(ir, a, b.tolist(), pipeline=pipeline, opt_level=0).results == [(a - b).tolist()]


def test_rank_0_and_empty_tensors():
    check("add", [np.array(2, np.int32), np.array(3, np.int32)], np.array(5, np.int32))
    check("add", [np.zeros((2, 0), np.int32), np.ones((2, 1), np.int32)], np.zeros((2, 0), np.int32))


@pytest.mark.parametrize("rounds", [False, True])
def test_arithmetic_right_shift(rounds):
    x, n = np.int8([-128, -3, -1, 3, 127, 5]), np.int8([7, 1, 1, 1, 7, 0])
    expected = (x.astype(int) + rounds * ((1 << n.astype(int)) >> 1)) >> n
    check("arithmetic_right_shift", [x, n], expected.astype(np.int8), f"round = {str(rounds).lower()}")


def test_mul_widens_and_shifts():
    x = np.int8([-128, 127, 5])
    check("mul", [x, x, const(0, np.int8)], x.astype(np.int32) ** 2)
    expected = ((I.astype(np.int64) * I[::-1] + (1 << 30)) >> 31).astype(np.int32)
    check("mul", [I, I[::-1], const(31, np.int8)], expected)
    check("mul", [I, J, np.int8([0])], I * J)


def test_negate_saturates_about_its_zero_points():
    x = np.int8([-128, -5, 0, 127])
    for zero_points in ([const(0, np.int8)] * 2, [np.int8([-20]), np.int8([100])], [np.int8([-128])] * 2):
        middle = sum(int(getattr(each, "array", each)[0]) for each in zero_points)
        check("negate", [x, *zero_points], (middle - x.astype(int)).clip(-128, 127).astype(np.int8))


def test_casts():
    x = np.float32([0.5, 1.5, 2.5, -2.5, 300, -300, np.inf, 3e9])
    for dtype in (np.int8, np.uint8, np.int32):
        check("cast", [x], np.rint(x.astype(float)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype))
    check("cast", [np.float16([2.5, 65504, -np.inf])], np.int16([2, 32767, -32768]))
    check("cast", [np.int32([256, 0, 385])], np.array([True, False, True]))
    check("cast", [np.int32([256, -1, 385])], np.int8([0, -1, -127]))
    check("cast", [A], A.astype(np.float32))


def test_tables():
    x, table = np.int8([-128, -1, 0, 127]), random((256,), np.int8, -128, 128)
    check("table", [x, table], table[x.astype(int) + 128])
    x, table = np.int16([-32768, -129, 0, 77, 32767]), random((513,), np.int16, -9000, 9000)
    index, wide = (x.astype(int) + 32768) >> 7, table.astype(np.int32)
    check("table", [x, table], (wide[index] << 7) + (wide[index + 1] - wide[index]) * (x & 127), dynamic=True)


def scale(value, multiplier, shift, double_round=False):
    value, multiplier, shift = (np.asarray(each, np.int64) for each in (value, multiplier, shift))
    nudge = np.where(double_round & (shift > 31), np.where(value >= 0, 1 << 30, -(1 << 30)), 0)
    return (value * multiplier + (1 << shift - 1) + nudge) >> shift


def rescale_attrs(mode="SINGLE_ROUND", *true):
    flags = ("scale32", "per_channel", "input_unsigned", "output_unsigned")
    return ", ".join([f"rounding_mode = {mode}", *(f"{flag} = {str(flag in true).lower()}" for flag in flags)])


@pytest.mark.parametrize("mode", ["SINGLE_ROUND", "DOUBLE_ROUND", "INEXACT_ROUND"])
def test_rescale_per_channel(mode):
    x, multiplier, shift = (
        random((40, 3), np.int32, -600, 600),
        np.int32([1 << 30, 1518500250, 1 << 30]),
        np.int8([31, 33, 32]),
    )
    expected = (scale(x, multiplier, shift, mode == "DOUBLE_ROUND") - 9).clip(-128, 127).astype(np.int8)
    operands = [x, multiplier, shift, const(0, np.int32), const(-9, np.int8)]
    check("rescale", operands, expected, rescale_attrs(mode, "scale32", "per_channel"), dynamic=mode == "DOUBLE_ROUND")


def test_rescale_unsigned_and_48_bits():
    x, unit = np.uint8([0, 127, 200, 255]), [const(1 << 30, np.int32), const(30, np.int8)]
    attrs = rescale_attrs("SINGLE_ROUND", "scale32", "input_unsigned")
    for dtype in (np.uint8, np.int8):
        zero_point = const(np.uint8(200).view(dtype), dtype)
        check("rescale", [x.view(dtype), *unit, zero_point, const(0, np.int16)], x.astype(np.int16) - 200, attrs)
    attrs = rescale_attrs("SINGLE_ROUND", "scale32", "output_unsigned")
    operands = [np.int16([-300, -100, 100, 300]), *unit, const(0, np.int16), const(-128, np.int8)]
    check("rescale", operands, np.uint8([0, 28, 228, 255]).view(np.int8), attrs)
    x = np.int64([-(1 << 47), 123456789012, (1 << 47) - 1])
    operands = [Operand(x, "i48"), const(32767, np.int16), const(40, np.int8), const(0, int, "i48"), const(0, np.int32)]
    check("rescale", operands, scale(x, 32767, 40).astype(np.int32), rescale_attrs())


def test_apply_scale_on_scalars_vectors_and_tensors():
    operands = [np.int32([-1001, 77777]), np.int32([1 << 30, 1234567890]), np.int8([32, 40])]
    expected = scale(*operands, double_round=True).astype(np.int32)
    ir, args = program("apply_scale", operands, [expected], "rounding_mode = DOUBLE_ROUND")
    assert run(ir, *args).results == run(ir.replace("tensor", "vector"), *args).results == [expected.tolist()]
    scalar = ir.replace("tensor<2xi32>", "i32").replace("tensor<2xi8>", "i8")
    assert run(scalar, *(arg[0] for arg in args)).results == [expected[0]]


def test_block_scaled_formats():
    grid = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, -6])
    data, scales = np.resize(grid, (1, 2, 64)), np.float32([[[0.25, 8], [1, 2**-20]]])
    x, attrs = data * scales.repeat(32, -1), "block_size = BLOCK_SIZE_32"
    parts = [Operand(data, "f4E2M1FN"), Operand(scales, "f8E8M0FNU")]
    check("cast_to_block_scaled", [x], parts, attrs)
    check("cast_from_block_scaled", parts, x, attrs, dynamic=True)
    check("matmul_t_block_scaled", parts * 2, x @ x.transpose(0, 2, 1), attrs, tolerance=1e-6)
