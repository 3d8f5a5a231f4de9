"""Elementwise ops on every element type, against XLA. One program holds all the ops of a type."""

import ml_dtypes
import numpy as np
import pytest

from xla import DTYPES, assert_as_in_xla, assert_close, ours, type_of

INTEGERS = ["i2", "ui4", "i8", "ui64"]
FLOATS = ["bf16", "f32", "f8E4M3FNUZ"]
DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def edge_values(name):
    dtype = DTYPES[name]
    if name == "i1":
        return np.array([False, True])
    if name.startswith("complex"):
        return np.array([0, 1, -1.5 + 2j, 1 - 2j, 0.25j, -3 - 0.5j, 300.7 + 1j], dtype)
    if "int" in dtype.name:
        info = ml_dtypes.iinfo(dtype)
        picks = {info.min, info.min + 1, -3, -1, 0, 1, 2, 3, info.bits - 1, info.bits, info.max // 3, info.max}
        return np.array(sorted(each for each in picks if info.min <= each <= info.max), object).astype(dtype)
    top = float(ml_dtypes.finfo(dtype).max)
    return np.array([0, -0.0, 0.5, -0.5, 1, -1.5, 2.5, 3, -130.7, 257, 2**31, top, np.inf, -np.inf, np.nan]).astype(
        dtype
    )


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def program(args, ops):
    """`ops` maps the text of an op on %a and %b, up to its types, to the type of its result."""
    parameters = ", ".join(f"%{name}: {type_of(each)}" for name, each in zip("ab", args, strict=False))
    lines = [
        f"%r{i} = stablehlo.{op} : ({', '.join([type_of(args[0])] * op.count('%'))}) -> {result}"
        for i, (op, result) in enumerate(ops.items())
    ]
    types, names = ", ".join(ops.values()), ", ".join(f"%r{i}" for i in range(len(ops)))
    return "\n".join([f"func.func @main({parameters}) -> ({types}) {{", *lines, f"return {names} : {types}", "}"])


def check(args, ops, tolerance=0.0):
    assert_as_in_xla(program(args, ops), *args, tolerance=tolerance, labels=list(ops))


def same_typed(x, unary, binary):
    return dict.fromkeys(
        [*(f"{op} %a" for op in unary.split()), *(f"{op} %a, %b" for op in binary.split())], type_of(x)
    )


def comparisons(x, kind="", directions=DIRECTIONS):
    return {f"compare {direction}, %a, %b{kind}": f"tensor<{x.size}xi1>" for direction in directions}


def test_booleans():
    x, y = pairs(edge_values("i1"))
    check([x, y], same_typed(x, "not", "and or xor add multiply maximum minimum") | comparisons(x))


@pytest.mark.parametrize("name", INTEGERS)
def test_integers(name):
    x, y = pairs(edge_values(name))
    binary = "add subtract multiply divide remainder maximum minimum and or xor"
    shifts = "shift_left shift_right_logical shift_right_arithmetic"
    unary = "negate not popcnt count_leading_zeros" + " abs sign" * (name[0] == "i")
    check([x, y], same_typed(x, unary, f"{binary} {shifts}") | comparisons(x))


def test_integer_powers():
    x, y = pairs(np.int32([-3, -2, 0, 1, 2, 5, 31]))
    check([x, y], same_typed(x, "", "power"))


@pytest.mark.parametrize("name", FLOATS)
def test_exact_float_functions(name):
    x, y = pairs(edge_values(name))
    unary = "abs negate sign ceil floor round_nearest_afz round_nearest_even real imag"
    ops = same_typed(x, unary, "add subtract multiply") | comparisons(x) | {"is_finite %a": f"tensor<{x.size}xi1>"}
    check([x, y], ops | comparisons(x, ", TOTALORDER"))


@pytest.mark.parametrize(("name", "tolerance"), [("f16", 2e-3), ("f64", 1e-13), ("complex<f32>", 1e-5)])
def test_approximate_functions(name, tolerance):
    values = edge_values(name)
    x, y = pairs(values[1:-1] if name.startswith("complex") else values)
    unary = "sqrt rsqrt exponential exponential_minus_one log log_plus_one logistic sine cosine tan tanh sign negate"
    ops = same_typed(x, unary, "add subtract multiply divide power")
    check(
        [x, y],
        ops | ({} if name.startswith("complex") else same_typed(x, "cbrt", "atan2 remainder maximum minimum")),
        tolerance,
    )


def test_complex_parts_and_order():
    x, y = pairs(edge_values("complex<f64>"))
    parts = dict.fromkeys(("abs %a", "real %a", "imag %a"), type_of(x.real))
    check([x, y], parts | comparisons(x, directions=("EQ", "NE")), 1e-15)
    ops = comparisons(x, directions=("LT", "GE")) | same_typed(x, "cbrt", "maximum")
    assert_close(ours(program([x, y], ops), x, y), [x < y, x >= y, x ** (1 / 3), np.maximum(x, y)], 1e-14)


@pytest.mark.parametrize("source", ["i1", "i4", "ui64", "f16", "f64", "complex<f32>"])
def test_conversions(source):
    x = edge_values(source)
    targets = ["i1", "ui2", "i8", "ui32", "i64", "bf16", "f32", "f8E4M3FN", "f8E8M0FNU", "f4E2M1FN", "complex<f64>"]
    ops = {f'convert %a {{to = "{name}"}}': f"tensor<{x.size}x{name}>" for name in targets}
    check([x], ops)


def test_bitcasts_across_widths():
    x = np.random.default_rng(0).integers(1, 0x70, (2, 4), np.uint8).astype(np.uint16) * 257
    types = ["2x4xf16", "2x4xi16", "2x4x2xi8", "2x4x2xf8E5M2", "2x4x4xui4", "2xf64", "2xi64"]
    check([x], {f"bitcast_convert %a {{n = {i}}}": f"tensor<{type}>" for i, type in enumerate(types)})
    z = np.array(1.5 - 2.25j)
    (halves,) = ours(program([z], {"bitcast_convert %a": "tensor<2xcomplex<f32>>"}), z)
    assert halves.tobytes() == z.tobytes()


@pytest.mark.parametrize("name", ["f16", "f32"])
def test_reduce_precision(name):
    noise = np.random.default_rng(1).standard_normal(64) * 2.0 ** np.arange(-13, 19, 0.5)
    x = np.concatenate([edge_values(name), noise.astype(DTYPES[name])])
    formats = ("e5m10", "e8m7", "e4m3", "e2m1", "e1m2", "e11m52")
    check([x], {f"reduce_precision %a, format = {format}": type_of(x) for format in formats})


def test_a_nan_needs_a_mantissa_bit():
    x = np.float32([np.nan, 3, -1.4])
    ir = program([x], {"reduce_precision %a, format = e8m0": type_of(x)})
    assert_close(ours(ir, x), [np.float32([np.inf, 2, -1])])


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_select_and_clamp_take_scalars_too(shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    t = type_of(x)
    mask = t.replace("f32", "i1")
    ir = f"""func.func @main(%x: {t}, %s: tensor<f32>, %p: tensor<i1>) -> ({t}, {t}, {t}) {{
      %two = stablehlo.constant dense<2.0> : {t}
      %low = stablehlo.compare LT, %x, %two : ({t}, {t}) -> {mask}
      %a = stablehlo.select %low, %two, %x : {mask}, {t}
      %b = stablehlo.select %p, %two, %x : tensor<i1>, {t}
      %c = stablehlo.clamp %s, %x, %two : (tensor<f32>, {t}, {t}) -> {t}
      return %a, %b, %c : {t}, {t}, {t}
    }}"""
    assert_as_in_xla(ir, x, np.float32(0.5), np.False_)
