"""The ops that move and reduce elements, against NumPy, with static and with dynamic types."""

import re

import numpy as np
import pytest

from support import fails
from xla import DTYPES, assert_as_in_xla, assert_close, ours, type_of

X = np.arange(24).reshape(2, 3, 4)
STATIC_RESULTS = ("broadcast_in_dim", "reshape", "slice", "dynamic_slice", "get_dimension_size")


def program(values, ops, dynamic=()):
    """`ops` maps an op's text, up to its types, to its result. The `dynamic` values have no size in their type."""

    def spell(array, is_dynamic):
        return re.sub(r"(?<=[<x])\d+x", "?x", type_of(array)) if is_dynamic else type_of(array)

    types = {f"%{name}": spell(np.asarray(value), name in dynamic) for name, value in values.items()}
    results = [spell(np.asarray(r), dynamic and not re.match("|".join(STATIC_RESULTS), op)) for op, r in ops.items()]
    lines = [
        f"%r{i} = stablehlo.{op} : ({', '.join(types[name] for name in re.findall(r'%[a-z]+', op))}) -> {result}"
        for i, (op, result) in enumerate(zip(ops, results, strict=True))
    ]
    head = f"func.func @main({', '.join(f'{name}: {type}' for name, type in types.items())}) -> ({', '.join(results)})"
    end = f"return {', '.join(f'%r{i}' for i in range(len(ops)))} : {', '.join(results)}"
    return "\n".join([head + " {", *lines, end, "}"])


def check(values, ops, dynamic=()):
    assert_close(ours(program(values, ops, dynamic), *values.values(), checks=True), ops.values(), labels=list(ops))


def padded(x, value, low, high, interior):
    for axis, (before, after, gap) in enumerate(zip(low, high, interior, strict=True)):
        x = np.moveaxis(x, axis, 0)
        length = max(len(x) + (len(x) - 1) * gap, 0)
        wide = np.full((length + 20, *x.shape[1:]), value, x.dtype)
        wide[10 : 10 + length : gap + 1] = x
        x = np.moveaxis(wide[10 - before : 10 + length + after], 0, axis)
    return x


@pytest.mark.parametrize(
    ("name", "dynamic"), [("f32", "xwe"), ("i1", ""), ("ui4", ""), ("f8E5M2", "xwe"), ("complex<f32>", "")]
)
def test_moving_elements(name, dynamic):
    x, s = (X % 7).astype(DTYPES[name]), np.ones((), DTYPES[name])
    w, e = x[:1, 1:, :2], x[:, :0]
    updated = x.copy()
    updated[1:, 1:, :2] = w
    values = {"x": x, "w": w, "e": e, "s": s, "low": np.int8(-5), "high": np.int8(9), "huge": np.uint64(2**63)}
    ops = {
        "transpose %x, dims = [2, 0, 1]": x.transpose(2, 0, 1),
        "reverse %x, dims = [0, 2]": x[::-1, :, ::-1],
        "reverse %e, dims = [1]": e,
        "reshape %x": x.reshape(4, 6),
        "reshape %e": e.reshape(0, 5),
        "reshape %s": s.reshape(1, 1),
        "broadcast_in_dim %w, dims = [2, 3, 0]": np.broadcast_to(w.transpose(2, 0, 1)[:, None], (2, 3, 5, 2)),
        "broadcast %w, sizes = [3]": np.stack([w] * 3),
        "slice %x [1:2, 0:3:2, 1:4:2]": x[1:, ::2, 1::2],
        "slice %x [2:2, 0:3, 0:4]": x[2:],
        "dynamic_slice %x, %high, %low, %high, sizes = [1, 2, 2]": x[1:, :2, 2:],
        "dynamic_slice %x, %huge, %huge, %huge, sizes = [1, 3, 1]": x[1:, :, 3:],
        "dynamic_update_slice %x, %w, %high, %high, %low": updated,
        "dynamic_update_slice %x, %e, %high, %high, %low": x,
        "dynamic_update_slice %s, %s": s,
        "pad %x, %s, low = [1, -1, -3], high = [0, 2, -1], interior = [0, 1, 2]": padded(
            x, s, [1, -1, -3], [0, 2, -1], [0, 1, 2]
        ),
        "pad %e, %s, low = [0, 1, 0], high = [0, 1, 0], interior = [0, 3, 0]": np.full((2, 2, 4), s),
        "concatenate %x, %e, %x, dim = 1": np.concatenate([x, x], 1),
        "get_dimension_size %x, dim = 1": np.int32(3),
    }
    check(values, ops, dynamic)


def test_computed_shapes():
    x, row = X[0].astype(np.float32), np.float32([[1, 2, 3, 4]])
    vectors = {"n": [6, 2], "m": [3, 4], "start": [0, 1], "step": [2, 2], "low": [-1, 2], "gap": [1, 0]}
    values = {"x": x, "row": row, "s": np.float32(9), "k": np.int32(2)} | {k: np.int32(v) for k, v in vectors.items()}
    ops = {
        "dynamic_iota %n, dim = 0": np.indices((6, 2), np.uint8)[0],
        "dynamic_reshape %x, %n": x.reshape(6, 2),
        "dynamic_broadcast_in_dim %row, %m, dims = [0, 1]": np.broadcast_to(row, (3, 4)),
        "dynamic_broadcast_in_dim %x, %m, dims = [0, 1]": x,
        "dynamic_broadcast_in_dim %s, %n, dims = []": np.full((6, 2), 9, np.float32),
        "real_dynamic_slice %x, %start, %m, %step": x[::2, 1::2],
        "dynamic_pad %x, %s, %low, %start, %gap": padded(x, 9, [-1, 2], [0, 1], [1, 0]),
        "set_dimension_size %x, %k, dim = 1": x[:, :2],
    }
    check(values, ops, ("x", "row"))


@pytest.mark.parametrize(
    ("op", "sizes", "words"),
    [
        ("dynamic_reshape %x, %n", [5, 2], "changes the number of elements"),
        ("dynamic_iota %n, dim = 0", [-1, 2], "has a negative size"),
        ("dynamic_broadcast_in_dim %x, %n, dims = [0, 1]", [3, 8], "cannot stretch dimension 1"),
        ("slice %x [0:3, 1:5]", [0, 0], "has a limit past the end"),
        ("dynamic_pad %x, %s, %n, %n, %n", [-1, 0], "negative interior padding"),
    ],
)
def test_computed_sizes_are_checked_at_run_time(op, sizes, words):
    values = {"x": X[0], "n": np.int32(sizes), "s": np.int64(0)}
    error = fails(program(values, {op: X[0]}, "x"), execute={"args": [each.tolist() for each in values.values()]})
    assert (error.code, error.line) == ("assertion_failed", 2)
    assert words in error.message


@pytest.mark.parametrize("dynamic", ["", "xe"])
def test_reductions(dynamic):
    x = X.astype(np.uint8) * 10
    values = {"x": x, "e": x[:, :0], "one": np.uint8(1)}
    ops = {
        "reduce(%x init: %one) applies stablehlo.maximum across dimensions = [2, 0]": x.max((0, 2)),
        "reduce(%x init: %one) applies stablehlo.add across dimensions = [0, 1, 2]": x.sum(dtype=np.uint8, initial=1),
        "reduce(%x init: %one) applies stablehlo.or across dimensions = []": x | 1,
        "reduce(%e init: %one) applies stablehlo.multiply across dimensions = [1]": np.ones((2, 4), np.uint8),
        "reduce(%one init: %one) applies stablehlo.and across dimensions = []": np.uint8(1),
    }
    check(values, ops, dynamic)


def test_long_sums_are_as_accurate_as_a_tree():
    values = {"x": np.full(100_000, 0.1, np.float32), "h": np.ones(1024, DTYPES["bf16"])}
    values |= {"zero": np.float32(0), "hzero": np.zeros((), DTYPES["bf16"])}
    ops = {
        "reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]": np.float32(10_000),
        "reduce(%h init: %hzero) applies stablehlo.add across dimensions = [0]": np.array(1024, DTYPES["bf16"]),
    }
    check(values, ops)


def test_regions_promote_capture_and_call():
    ir = """
    func.func private @halve(%x: tensor<f32>) -> tensor<f32> attributes {no_inline} {
      %half = stablehlo.constant dense<0.5> : tensor<f32>
      %r = stablehlo.multiply %x, %half : tensor<f32>
      return %r : tensor<f32>
    }
    func.func @main(%x: tensor<3xui8>, %k: tensor<f32>) -> (tensor<i32>, tensor<3xf32>) {
      %zero = stablehlo.constant dense<0> : tensor<ui8>
      %sum = stablehlo.reduce(%x init: %zero) across dimensions = [0] : (tensor<3xui8>, tensor<ui8>) -> tensor<i32>
        reducer(%a: tensor<i32>, %b: tensor<i32>) {
          %s = stablehlo.add %b, %a : tensor<i32>
          stablehlo.return %s : tensor<i32>
        }
      %mapped = "stablehlo.map"(%x) <{dimensions = array<i64: 0>}> ({
      ^bb0(%a: tensor<ui8>):
        %f = stablehlo.convert %a : (tensor<ui8>) -> tensor<f32>
        %small = stablehlo.while(%y = %f) : tensor<f32> cond {
          %large = stablehlo.compare GT, %y, %k : (tensor<f32>, tensor<f32>) -> tensor<i1>
          stablehlo.return %large : tensor<i1>
        } do {
          %h = func.call @halve(%y) : (tensor<f32>) -> tensor<f32>
          stablehlo.return %h : tensor<f32>
        }
        stablehlo.return %small : tensor<f32>
      }) : (tensor<3xui8>) -> tensor<3xf32>
      return %sum, %mapped : tensor<i32>, tensor<3xf32>
    }"""
    results = ours(ir, np.uint8([200, 3, 255]), np.float32(50), checks=True)
    assert_close(results, [np.int32(458), np.float32([50, 3, 31.875])])


def test_batch_norms():
    x, v, attrs = "tensor<2x3x4xf32>", "tensor<3xf32>", "<{epsilon = 0.125 : f32, feature_index = 1}>"
    ir = f"""func.func @main(%x: {x}, %g: {x}, %s: {v}, %o: {v}) -> ({x}, {v}, {v}, {x}, {x}, {v}, {v}) {{
      %t:3 = "stablehlo.batch_norm_training"(%x, %s, %o) {attrs} : ({x}, {v}, {v}) -> ({x}, {v}, {v})
      %i = "stablehlo.batch_norm_inference"(%g, %s, %o, %t#1, %t#2) {attrs} : ({x}, {v}, {v}, {v}, {v}) -> {x}
      %d:3 = "stablehlo.batch_norm_grad"(%x, %s, %o, %t#2, %g) {attrs} : ({x}, {v}, {v}, {v}, {x}) -> ({x}, {v}, {v})
      return %t#0, %t#1, %t#2, %i, %d#0, %d#1, %d#2 : {x}, {v}, {v}, {x}, {x}, {v}, {v}
    }}"""
    noise = np.random.default_rng(2).standard_normal
    assert_as_in_xla(ir, *(noise(shape, np.float32) for shape in (X.shape, X.shape, 3, 3)), tolerance=1e-5)
